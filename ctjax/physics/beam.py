"""What a real tube and detector do to line integrals: hardening, its correction, and blur."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

from ctjax.physics import photons, spectra
from ctjax.physics.geometry import FanBeam
from ctjax.physics.numerics import fft_rows, materialise
from ctjax.physics.units import MU_WATER, hu_to_mu
from ctjax.physics.views import DENSE_VIEWS, arc_of

SOFT_TISSUE_HU = 100.0  # anything denser holds bone
_BOWTIE_MM = (0, 36, 13)  # the correction is calibrated at these thicknesses, as for linspace
_FWHM = 2.3548  # of a Gaussian, in standard deviations


@dataclasses.dataclass(frozen=True)
class Beam:
    """A tube and its filters. It is static under `jit`. The defaults stand for CatSim's.

    Attributes:
        kvp: From 80 to 140, or None for one energy, the one that defines HU.
        aluminium_mm: All flat filtration, the tube's window included.
        bowtie: Whether there is a large body bowtie, of aluminium.
        focal_spot_mm: Full width at half maximum of a Gaussian spot.
        rotation_blur: Whether a view is the mean over the angle that the gantry turns during it.
    """

    kvp: float | None = 120.0
    aluminium_mm: float = 8.0
    bowtie: bool = True
    focal_spot_mm: float = 1.0
    rotation_blur: bool = True

    def __post_init__(self) -> None:
        for name, (least, most) in {
            "kvp": (80, 140),
            "aluminium_mm": (1, 50),
            "focal_spot_mm": (0, 10),
        }.items():
            value = getattr(self, name)
            if not (value is None and name == "kvp") and not least <= value <= most:
                raise ValueError(f"{name} must be from {least} to {most}, not {value}.")


jax.tree_util.register_static(Beam)


class Hardened(NamedTuple):
    """Each is (..., view, channel)."""

    sinogram: jax.Array  # -log of the detector's signal over its signal in air
    flux: (
        jax.Array
    )  # the photons at one energy that would be as noisy, for each detected in the centre in air


def bone_mu(mu: jax.Array) -> jax.Array:
    """The part of `mu` that is bone's. From soft tissue to cortical bone a voxel is a mixture of the two."""
    soft, bone = hu_to_mu(SOFT_TISSUE_HU), float(spectra.reference_per_mm()[1])
    return jnp.minimum(bone * jnp.maximum(mu - soft, 0) / (bone - soft), jnp.maximum(mu, 0))


def bowtie_mm(scanner: FanBeam, beam: Beam) -> jax.Array:
    return materialise(beam.bowtie * photons.bowtie_mm(scanner.gamma_rad()))


def _spectrum(beam: Beam) -> spectra.Spectrum:
    assert beam.kvp is not None
    return spectra.spectrum(float(beam.kvp), float(beam.aluminium_mm))


def _detected(spectrum: spectra.Spectrum, thickness_mm: Any) -> Any:
    """(energy, channel) photons in air."""
    xp = thickness_mm.__array_namespace__()
    return spectrum.detected[:, None] * xp.exp(-spectrum.aluminium_per_mm[:, None] * thickness_mm[None])


@jax.jit
def harden(total: jax.Array, bone: jax.Array, scanner: FanBeam, beam: Beam) -> Hardened:
    """From the line integrals of `mu` and of `bone_mu`, for a detector that adds up energy."""
    spectrum = _spectrum(beam)
    detected = _detected(spectrum, bowtie_mm(scanner, beam))
    centre = _detected(spectrum, np.array([2.5 * beam.bowtie])).sum()
    energy = detected * spectrum.kev[:, None]
    shares = materialise(energy / energy.sum(0, keepdims=True))
    # Relative to the hardest energy, which always gets through, so that metal does not give log(0).
    hardest = (total - bone) * spectrum.water[-1] + bone * spectrum.bone[-1]
    signal = squares = jnp.zeros_like(total)
    for share, kev, water, of_bone in zip(shares, spectrum.kev, spectrum.water, spectrum.bone, strict=True):
        softer = (total - bone) * (water - spectrum.water[-1]) + bone * (of_bone - spectrum.bone[-1])
        passed = jnp.broadcast_to(share, total.shape) * jnp.exp(jnp.minimum(-softer, 20))
        signal, squares = signal + passed, squares + passed * kev
    return Hardened(
        hardest - jnp.log(signal), jnp.broadcast_to(energy.sum(0) / centre, total.shape) * signal / squares
    )


@functools.lru_cache(maxsize=16)
def _calibration(beam: Beam) -> np.ndarray:
    """(power, bowtie thickness): polynomials that give water's ideal line integral over its hardened one."""
    spectrum, ideal = _spectrum(beam), MU_WATER * np.linspace(2, 700, 100)
    energy = _detected(spectrum, np.linspace(*_BOWTIE_MM)) * spectrum.kev[:, None]
    hardened = -np.log(np.exp(-np.outer(ideal, spectrum.water)) @ (energy / energy.sum(0)))
    return np.stack([np.polyfit(_bounded(p), ideal / p, 4) for p in hardened.T], 1)


def _bounded(p: Any) -> Any:
    """A polynomial in this stays tame behind metal, far outside its calibration."""
    return p / (abs(p) + 8)


@jax.jit
def correct_water(sinogram: jax.Array, scanner: FanBeam, beam: Beam) -> jax.Array:
    """Takes each channel's hardened line integrals of water to their ideal values. Bone still streaks."""
    thickness_mm, ratio = bowtie_mm(scanner, beam), jnp.zeros_like(sinogram)
    for coefficients in _calibration(beam):
        each = materialise(jnp.interp(thickness_mm, jnp.linspace(*_BOWTIE_MM), coefficients))
        ratio = ratio * _bounded(sinogram) + jnp.broadcast_to(each, sinogram.shape)
    return sinogram * ratio


@jax.jit
def blur(sinogram: jax.Array, scanner: FanBeam, beam: Beam) -> jax.Array:
    """By the focal spot and the gantry's turn. Sparse views are taken one at a time, with the gantry still.

    A source that is moved sideways sees what a turned gantry would with other channels. So the spot blurs
    along one slanted line in the sinogram, which gives every depth in the patient its own width.
    """
    arc = arc_of(
        np.arange(scanner.n_views) * 2 * np.pi / scanner.n_views
        if scanner.angles_rad is None
        else scanner.beta_rad
    )
    pad, turning = 16, scanner.n_views >= DENSE_VIEWS
    sides = [(pad, scipy.fft.next_fast_len(n + 2 * pad, real=True) - n - pad) for n in sinogram.shape[-2:]]
    if scanner.coverage != "short":  # a full turn is periodic, and padding it would leave a seam
        sides[0] = (0, 0)
    per_view = np.fft.fftfreq(scanner.n_views + sum(sides[0]))[None] * turning
    per_channel = np.fft.rfftfreq(scanner.n_channels + sum(sides[1]))[:, None]
    spot_rad = beam.focal_spot_mm / _FWHM / scanner.source_iso_mm
    channels = (scanner.source_detector_mm - scanner.source_iso_mm) / scanner.channel_mm
    cycles = spot_rad * (per_view / (arc.step_rad + 1e-9) - per_channel * channels)
    response = jnp.exp(-2 * (np.pi * cycles) ** 2) * np.sinc(per_view * beam.rotation_blur)

    def one(views: jax.Array) -> jax.Array:
        views = jnp.pad(views[arc.order], sides, "edge")
        spectrum = fft_rows(jnp.fft.fft, fft_rows(jnp.fft.rfft, views).T) * response
        views = fft_rows(jnp.fft.irfft, fft_rows(jnp.fft.ifft, spectrum).T, views.shape[1])
        return views[sides[0][0] :][: scanner.n_views, pad : pad + scanner.n_channels][arc.order.argsort()]

    return jax.lax.map(one, sinogram.reshape(-1, *sinogram.shape[-2:])).reshape(sinogram.shape)
