"""How a volume was scanned, as far as making its twins needs to know."""

import dataclasses
import math
import warnings

import numpy as np
import scipy.ndimage

from ctjax.data.exclusions import DataWarning
from ctjax.data.volume import Volume
from ctjax.physics.beam import Beam
from ctjax.physics.geometry import GE_LIGHTSPEED, SCANNERS, SIEMENS_FLASH, FanBeam, Grid
from ctjax.physics.kernels import Kernel, kernel_name
from ctjax.simulation import noise_fit

READING_MM = 3.0  # photon counts are those of a slice this thick
ROUTINE_NOISE_HU = 10.8  # Huber's full dose, at 3 mm and D30
_SAMPLE_MM = 5.0  # tube current changes slowly along the patient, so it is measured this far apart


@dataclasses.dataclass(frozen=True, eq=False)
class Acquisition:
    """How a volume was scanned.

    Attributes:
        scanner: Wide enough for the patient.
        kernel: The source's own.
        photons: (slice,), at full dose: a reading's count in air on the central ray, for a 3 mm slice.
        noise_free: The volume is a phantom, so its full-dose noise and the scanner's blur are still to come.
        tops_up: Whether a thinner or sharper slice gets the full-dose noise that the source lacks.
        beam: The physics to scan it with again; without one, a single energy and no blur.
    """

    scanner: FanBeam
    kernel: Kernel
    photons: np.ndarray
    noise_free: bool = False
    tops_up: bool = True
    beam: Beam | None = None

    def at_kvp(self, kvp: float | None) -> Acquisition:
        """With the default `Beam` at `kvp`, if there is one."""
        return dataclasses.replace(self, beam=Beam(kvp)) if kvp else self


def in_plane_mm(volume: Volume, point_mm: tuple[float, ...] | None) -> np.ndarray:
    """How far down and across from the first pixel an LPS (x, y) lies; by default the image's centre."""
    if point_mm is None:
        return (np.array(volume.hu.shape[1:]) - 1) / 2 * volume.pixel_mm
    corner = volume.positions_mm[len(volume.hu) // 2]
    return np.linalg.solve(volume.orientation[::-1, :2].T, np.subtract(point_mm[:2], corner[:2]))


def scanner_grid(volume: Volume, shape: tuple[int, int], pixel_mm: float, centre_mm: np.ndarray) -> Grid:
    """The grid around `centre_mm` (as from `in_plane_mm`), seen from the isocentre."""
    down, across = centre_mm - in_plane_mm(volume, volume.header.isocenter_mm)
    return Grid(shape, pixel_mm, (across, -down))


def source_grid(volume: Volume) -> Grid:
    """Oblong pixels count as squares of their area, which bends the rays a little but no anatomy."""
    rows, columns = volume.hu.shape[1:]
    return scanner_grid(
        volume, (rows, columns), math.sqrt(math.prod(volume.pixel_mm)), in_plane_mm(volume, None)
    )


def estimate_acquisition(
    volume: Volume, *, scanner: FanBeam | str | None = None, photons: float | None = None
) -> Acquisition:
    """Measures a clinical scan's kernel and, unless `photons` is given, its photons from its own noise."""
    scanner, grid = _scanner(volume, scanner), source_grid(volume)
    found = {i: p for i in _samples(volume) if (p := noise_fit.flat_patches(volume.hu[i], grid, scanner))}
    claimed = kernel_name(volume.header.kernel)
    kernel = noise_fit.fit_kernel(list(found.values()), grid.pixel_mm, claimed) if found else claimed or "D30"
    if photons is not None:
        return Acquisition(scanner, kernel, np.full(len(volume.hu), _positive("photons", photons)))
    routine = _routine_photons(volume, scanner, ROUTINE_NOISE_HU)
    scale = volume.thickness_mm / READING_MM
    counts = {
        i: noise_fit.fit_photons(
            patches._replace(power=patches.power * scale), kernel, grid.pixel_mm, scanner
        )
        for i, patches in found.items()
    }
    if counts and np.median([count / routine[i] for i, count in counts.items()]) < 200:
        return Acquisition(scanner, kernel, _along_z(volume, counts))
    warnings.warn(
        "The scan has no noise to measure its dose by, so its full dose is taken to be a routine one "
        f"({ROUTINE_NOISE_HU} HU of noise at 3 mm, D30). Set photons to choose another.",
        DataWarning,
        stacklevel=2,
    )
    return Acquisition(scanner, claimed or "D30", routine, tops_up=False)


def unmeasured_acquisition(volume: Volume, *, scanner: FanBeam | str | None = None) -> Acquisition:
    """Enough for protocols that keep the dose, the kernel and the slices, and so add no noise."""
    return Acquisition(_scanner(volume, scanner), "ramp", np.ones(len(volume.hu)), tops_up=False)


def phantom_acquisition(
    volume: Volume, *, scanner: FanBeam | str | None = None, noise_hu: float = ROUTINE_NOISE_HU
) -> Acquisition:
    """For a noise-free volume: the full dose gives `noise_hu` in its tissue at 3 mm and D30."""
    scanner = _scanner(volume, scanner)
    return Acquisition(
        scanner, "D30", _routine_photons(volume, scanner, _positive("noise_hu", noise_hu)), True
    )


def _positive(name: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value}.")
    return float(value)


def _samples(volume: Volume, apart_mm: float = _SAMPLE_MM) -> list[int]:
    return np.unique((volume.z_mm - volume.z_mm[0] + 0.01) // apart_mm, return_index=True)[1].tolist()


def _routine_photons(volume: Volume, scanner: FanBeam, noise_hu: float) -> np.ndarray:
    grid, slices = source_grid(volume), _samples(volume, 4 * _SAMPLE_MM)
    return _along_z(
        volume, {i: noise_fit.photons_for_noise(volume.hu[i], grid, scanner, noise_hu, "D30") for i in slices}
    )


def _along_z(volume: Volume, counts: dict[int, float]) -> np.ndarray:
    """Smooths the counts of some slices over their neighbours, and gives one to every slice."""
    z, logs = volume.z_mm[list(counts)], np.log(list(counts.values()))
    nearness = np.exp(-0.5 * ((z[:, None] - z) / _SAMPLE_MM) ** 2)
    return np.exp(np.interp(volume.z_mm, z, nearness @ logs / nearness.sum(1)))


def _scanner(volume: Volume, scanner: FanBeam | str | None) -> FanBeam:
    """The chosen or likeliest scanner, with more channels if the patient is wider than its fan."""
    if isinstance(scanner, str):
        if scanner.lower() not in SCANNERS:
            raise ValueError(f"There is no scanner {scanner!r}: use {' or '.join(SCANNERS)}.")
        scanner = SCANNERS[scanner.lower()]
    if scanner is None:
        maker, distance = (volume.header.manufacturer or "").upper().split(), volume.header.source_iso_mm
        scanner = GE_LIGHTSPEED if "GE" in maker or distance == GE_LIGHTSPEED.source_iso_mm else SIEMENS_FLASH
    grid = source_grid(volume)
    solid = scipy.ndimage.binary_erosion(volume.hu.max(0) > -500)
    radius = np.hypot(np.asarray(grid.x_mm), np.asarray(grid.y_mm)[:, None])[solid].max(initial=0)
    while float(scanner.radius_mm) < min(radius, 0.8 * scanner.source_iso_mm):
        scanner = dataclasses.replace(
            scanner, n_channels=scanner.n_channels + 2 * max(scanner.n_channels // 16, 1)
        )
    return scanner
