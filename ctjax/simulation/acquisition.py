"""How a volume was scanned, as far as scanning it again needs to know."""

import dataclasses
import math
import warnings

import jax
import numpy as np
from numpy.typing import ArrayLike

from ctjax.data.exclusions import DataWarning
from ctjax.data.volume import Volume, no_pixels
from ctjax.physics.beam import Beam
from ctjax.physics.geometry import GE_LIGHTSPEED, SCANNERS, SIEMENS_FLASH, FanBeam
from ctjax.physics.kernels import Kernel
from ctjax.simulation import measuring
from ctjax.simulation.fitting import Evidence
from ctjax.simulation.measuring import ROUTINE_NOISE_HU, Measurement
from ctjax.simulation.source import RAY_MM_A_VIEW, Source


@dataclasses.dataclass(frozen=True, eq=False)
class Acquisition:
    """A pytree: what `simulate` needs of a scan besides its pixels.

    Attributes:
        source: The arrays that were measured.
        photons: (slice,), at full dose: a reading's count in air on the central ray, for a 3 mm slice.
        layout: The volume without its pixels.
        scanner: Whose views and beam `every_nth_view` and `kvp` change.
        kernel: The source's own.
        evidence: What the measurement rests on.
        noise_free: The volume is a phantom, so its full-dose noise and the scanner's blur are still to come.
        beam: The physics to scan it with again, where a protocol has no `kvp`.
    """

    source: Source
    photons: np.ndarray
    layout: Volume
    scanner: FanBeam
    kernel: Kernel
    evidence: Evidence
    noise_free: bool = False
    beam: Beam | None = None

    def at_kvp(self, kvp: float | None) -> Acquisition:
        """With the default `Beam` at `kvp`, if there is one."""
        return dataclasses.replace(self, beam=Beam(kvp)) if kvp else self


jax.tree_util.register_dataclass(
    Acquisition, ["source", "photons"], [field.name for field in dataclasses.fields(Acquisition)[2:]]
)


def estimate_acquisition(
    volume: Volume,
    *,
    scanner: FanBeam | str | None = None,
    photons: ArrayLike | None = None,
    source_kernel: Kernel | None = None,
) -> Acquisition:
    """Measures a clinical scan from its own noise. `photons` is one number, or one a slice."""
    scanner = _scanner(volume, scanner)
    found = measuring.measure(volume, kernel=source_kernel, photons=photons, sampling=_sampling(scanner))
    if photons is None and not found.evidence.region:
        warnings.warn(
            "The scan has no noise to measure its dose by, so its full dose is taken to be a routine one "
            f"({ROUTINE_NOISE_HU} HU of noise at 3 mm, D30). Set photons to choose another.",
            DataWarning,
            stacklevel=2,
        )
    return _acquisition(volume, scanner, found)


def unmeasured_acquisition(volume: Volume, *, scanner: FanBeam | str | None = None) -> Acquisition:
    """Enough for protocols that add no noise."""
    measuring.check_hu(volume)
    return _acquisition(volume, _scanner(volume, scanner), measuring.unmeasured(volume))


def phantom_acquisition(
    volume: Volume, *, scanner: FanBeam | str | None = None, noise_hu: float = ROUTINE_NOISE_HU
) -> Acquisition:
    """For a noise-free volume: the full dose gives `noise_hu` in its tissue at 3 mm and D30."""
    if not 0 < noise_hu < math.inf:
        raise ValueError(f"noise_hu must be a positive number, not {noise_hu}.")
    scanner = _scanner(volume, scanner)
    found = measuring.phantom(volume, noise_hu, scanner.ray_mm * scanner.aperture)
    return dataclasses.replace(_acquisition(volume, scanner, found), noise_free=True)


def _acquisition(volume: Volume, scanner: FanBeam, found: Measurement) -> Acquisition:
    layout = dataclasses.replace(volume, hu=no_pixels(volume.hu.shape), padding=None)
    photons = found.photons * _sampling(scanner)
    return Acquisition(found.source, photons, layout, scanner, found.kernel, found.evidence)


def _sampling(scanner: FanBeam) -> float:
    """The photons a reading that this scanner needs, for each that Siemens' needs to be as noisy."""
    return scanner.ray_mm / scanner.n_views / RAY_MM_A_VIEW


def _scanner(volume: Volume, scanner: FanBeam | str | None) -> FanBeam:
    """The chosen or likeliest one."""
    if isinstance(scanner, str):
        if scanner.lower() not in SCANNERS:
            raise ValueError(f"There is no scanner {scanner!r}: use {' or '.join(SCANNERS)}.")
        return SCANNERS[scanner.lower()]
    maker, distance = (volume.header.manufacturer or "").upper().split(), volume.header.source_iso_mm
    return scanner or (
        GE_LIGHTSPEED if "GE" in maker or distance == GE_LIGHTSPEED.source_iso_mm else SIEMENS_FLASH
    )
