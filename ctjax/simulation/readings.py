"""What the scanner reads for one slab, and the images that each part of it makes."""

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np

from ctjax.data.volume import AIR_HU, Volume
from ctjax.physics import dose as doses
from ctjax.physics.beam import Beam, Hardened
from ctjax.physics.geometry import FanBeam
from ctjax.physics.kernels import Kernel
from ctjax.physics.projector import project, reconstructor
from ctjax.physics.scanning import corrected, expose, sharpened
from ctjax.physics.units import MU_WATER, hu_to_mu
from ctjax.simulation.acquisition import READING_MM, Acquisition, source_grid
from ctjax.simulation.slabs import Slab, average
from ctjax.simulation.target import Target

_FULL, _INSERTED, _ANATOMY, _BEAM = range(
    4
)  # the parts of a sinogram; the two noises are also random streams


def white_noise(key: jax.Array, scanner: FanBeam, slabs: Iterable[Slab]) -> Callable[[Slab, int], jax.Array]:
    """(slab, stream) -> unit noise (view, channel). Slabs share the noise of the stretch that they share."""
    edges = np.unique(
        np.round([slab.z_mm + side * slab.thickness_mm / 2 for slab in slabs for side in (-1, 1)], 2)
    )

    @functools.lru_cache(maxsize=32)
    def cell(index: int, stream: int) -> jax.Array:
        return _draw(key, 2 * index + stream, (scanner.n_views, scanner.n_channels))

    def noise(slab: Slab, stream: int) -> jax.Array:
        lengths = np.diff(edges.clip(slab.z_mm - slab.thickness_mm / 2, slab.z_mm + slab.thickness_mm / 2))
        cells = np.flatnonzero(lengths > 0.02 * lengths.max())  # not the slivers that rounded positions leave
        weights = np.sqrt(lengths[cells] / lengths[cells].sum()).tolist()
        return functools.reduce(
            jnp.add, (w * cell(i, stream) for i, w in zip(cells.tolist(), weights, strict=True))
        )

    return noise


@functools.partial(jax.jit, static_argnums=2)
def _draw(key: jax.Array, number: int, shape: tuple[int, int]) -> jax.Array:
    return jax.random.normal(jax.random.fold_in(key, number), shape)


_incident_photons = jax.jit(doses.incident_photons)


@jax.jit
def _noise(
    sinogram: jax.Array, photons: jax.Array, white: jax.Array, scale: float, dose: float | None
) -> jax.Array:
    """The full dose's own noise, or what `dose` has on top of it."""
    sd = (
        doses.noise_variance(sinogram, photons) ** 0.5
        if dose is None
        else doses.inserted_sd(sinogram, photons, dose)
    )
    return sd * white * scale


@jax.jit
def _beam_photons(
    ideal: jax.Array, photons: jax.Array, exposed: Hardened, scanner: FanBeam, beam: Beam
) -> jax.Array:
    """Photons that give the `ideal` sinogram the beam's pattern of noise, at the strength that it had."""
    slope = jax.jvp(lambda p: corrected(p, scanner, beam), (exposed.sinogram,), (jnp.ones_like(ideal),))[1]
    bowtie = jnp.broadcast_to(doses.bowtie(scanner), ideal.shape)
    gain = exposed.flux / bowtie * jnp.exp(jnp.clip(ideal - exposed.sinogram, -30, 30)) / slope**2
    weight = jnp.abs(ideal) * doses.noise_variance(ideal, photons) + 1e-30
    return photons * gain * jnp.exp(-(weight * jnp.log(gain)).sum() / weight.sum())


class Readings:
    """One slab's sinogram and noise, each made when a target first needs it and then shared."""

    def __init__(self, volume: Volume, acquisition: Acquisition, slab: Slab, white: Callable) -> None:
        self.volume, self.acquisition, self.slab, self.white = volume, acquisition, slab, white
        self.hu = average(volume, slab)
        self.reconstructors: dict[tuple, Callable] = {}

    @functools.cached_property
    def sinogram(self) -> jax.Array:
        return project(hu_to_mu(self.hu), source_grid(self.volume), self.acquisition.scanner)

    @functools.cached_property
    def photons(self) -> jax.Array:
        central = float(self.acquisition.photons[list(self.slab.slices)] @ self.slab.weights)
        scanner, beam = self.acquisition.scanner, self.acquisition.beam
        photons = _incident_photons(self.sinogram, scanner, central)
        return _beam_photons(self.sinogram, photons, self.exposed, scanner, beam) if beam else photons

    @functools.cached_property
    def exposed(self) -> Hardened:
        scanner, beam, clinical = (
            self.acquisition.scanner,
            self.acquisition.beam,
            not self.acquisition.noise_free,
        )
        assert beam is not None
        return expose(hu_to_mu(self.hu), source_grid(self.volume), scanner, beam, compensate=clinical)

    def _part(self, part: int, dose: float | None) -> jax.Array:
        scanner, beam, grid = self.acquisition.scanner, self.acquisition.beam, source_grid(self.volume)
        if part == _ANATOMY:
            return corrected(self.exposed.sinogram, scanner, beam) if beam else self.sinogram
        if part == _BEAM:  # only what the beam changes, so that no round trip touches the rest
            ideal = (
                self.sinogram
                if self.acquisition.noise_free
                else project(sharpened(hu_to_mu(self.hu), grid, scanner), grid, scanner)
            )
            return self._part(_ANATOMY, None) - ideal
        scale = (READING_MM / self.slab.thickness_mm) ** 0.5
        return _noise(self.sinogram, self.photons, self.white(self.slab, part), scale, dose)

    def _reconstruct(
        self, part: int, target: Target, kernel: Kernel, dose: float | None = None
    ) -> np.ndarray:
        """In HU above air."""
        n = target.protocol.every_nth_view
        if (part, dose, n) not in self.reconstructors:
            sinogram, scanner = self._part(part, dose), self.acquisition.scanner
            self.reconstructors[part, dose, n] = (
                reconstructor(sinogram, scanner)
                if n == 1  # fewer views get a scanner's streaks, which only the direct method gives
                else reconstructor(sinogram[::n], scanner.every_nth_view(n), method="direct")
            )
        return np.asarray(self.reconstructors[part, dose, n](target.grid, kernel)) * (1000 / MU_WATER)

    def full_dose_hu(self, target: Target) -> np.ndarray:
        if target.protocol.every_nth_view > 1:
            hu = self._reconstruct(_ANATOMY, target, target.anatomy_window) + AIR_HU
        else:
            hu = np.asarray(target.anatomy(self.hu))
            hu = hu + self._reconstruct(_BEAM, target, target.anatomy_window) if self.acquisition.beam else hu
        return hu + self._missing_hu(_FULL, target)

    def _missing_hu(self, part: int, target: Target, dose: float | None = None) -> np.ndarray | float:
        window = functools.partial(target.missing_window, slab=self.slab)
        return self._reconstruct(part, target, window, dose) if target.lacks_noise(self.slab) else 0.0

    def inserted_hu(self, target: Target, measured: Volume | None) -> np.ndarray | float:
        dose = float(target.protocol.dose)
        if (
            measured is not None
            and dose == measured.header.dose_fraction
            and target.protocol.every_nth_view == 1
        ):
            real = np.asarray(target.anatomy(average(measured, self.slab) - self.hu + AIR_HU)) - AIR_HU
            return real + self._missing_hu(_INSERTED, target, dose)
        return 0.0 if dose == 1 else self._reconstruct(_INSERTED, target, target.kernel, dose)
