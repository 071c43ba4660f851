"""How many photons get through the patient. That changes slowly, so a few coarse parallel rays serve."""

import functools

import numpy as np
import scipy.ndimage
import scipy.sparse

from ctjax.data.noise import TISSUE_HU
from ctjax.data.volume import AIR_HU, Volume
from ctjax.physics import photons
from ctjax.physics.arrays import Array, namespace
from ctjax.physics.units import hu_to_mu

# Of the rays' normals, from across toward down. None lies along the pixels' diagonals, where they beat.
ANGLES_RAD = ((np.arange(32) + 0.5) * np.pi / 32).astype(np.float32)
_CELLS = 64  # a side of the image
_MARGIN = 24  # cells around it, for a patient who goes on beyond it
_BINS = 161
_SOURCE_ISO_MM = 570.0
_TURNING_MM = 210.0  # fitted to the streaks of real scans
_DEEPEST = 15.0
_ELECTRONIC, _MOST_ELECTRONIC = 135.0, 0.25  # photons squared a reading, and over the quantum variance


def in_plane_mm(volume: Volume, point_mm: tuple[float, ...] | None) -> np.ndarray:
    """How far down and across from the first pixel an LPS (x, y) lies; by default the image's centre."""
    if point_mm is None:
        return (np.array(volume.hu.shape[1:]) - 1) / 2 * volume.pixel_mm
    corner = volume.positions_mm[len(volume.hu) // 2]
    return np.linalg.solve(volume.orientation[::-1, :2].T, np.subtract(point_mm[:2], corner[:2]))


def off_centre_mm(volume: Volume) -> np.ndarray:
    """The image's centre, down and across from the isocentre."""
    return in_plane_mm(volume, None) - in_plane_mm(volume, volume.header.isocenter_mm)


def cut_share(volume: Volume) -> float:
    """The share of the field's edge that runs through the patient: near 1 in a crop."""
    middle = len(volume.hu) // 2
    seen = np.ones(volume.hu.shape[1:], bool) if volume.padding is None else ~volume.padding[middle]
    inner = scipy.ndimage.minimum_filter(seen, 3, mode="constant")
    edge = inner & ~scipy.ndimage.minimum_filter(inner, 3, mode="constant")
    return float((volume.hu[middle][edge] > TISSUE_HU).mean()) if edge.any() else 1.0


def attenuation(volume: Volume) -> tuple[np.ndarray, float]:
    """(slice, angle, bin): 1 / the photons detected, for each on the central ray in air; and a bin's mm."""
    bin_mm = float(np.multiply(volume.hu.shape[1:], volume.pixel_mm).max()) / _CELLS
    rows, columns = (
        _binning(n, mm / bin_mm) for n, mm in zip(volume.hu.shape[1:], volume.pixel_mm, strict=True)
    )
    cells = hu_to_mu(np.stack([rows @ (hu - AIR_HU) @ columns.T for hu in volume.hu]) + AIR_HU).clip(0)
    if (reach := min(250 * cut_share(volume), 120) / bin_mm) > 1:
        seen = np.ones_like(volume.hu[0]) if volume.padding is None else ~volume.padding[len(cells) // 2]
        cells = _continued(cells, rows @ seen @ columns.T > 0.98, reach)
    sinogram = (_projector() @ cells.reshape(len(cells), -1).T).T.reshape(-1, len(ANGLES_RAD), _BINS) * bin_mm
    distance_mm = (np.arange(_BINS) - _BINS // 2) * bin_mm + _along(*off_centre_mm(volume))[:, None]
    profile = photons.bowtie(np.arcsin((distance_mm / _SOURCE_ISO_MM).clip(-1, 1))).astype(np.float32)
    sinogram = sinogram.clip(max=_DEEPEST)
    return np.exp(sinogram) / photons.flux(sinogram, profile), bin_mm


def through(sinograms: Array, bin_mm: Array, down_mm: Array, across_mm: Array, every: int = 1) -> Array:
    """(..., angle, *points): of `every` few angles, what the rays give to points, from the image's centre."""
    xp = namespace(sinograms, bin_mm, down_mm, across_mm)
    bins = xp.clip(xp.round(_along(down_mm, across_mm) / bin_mm).astype(int) + _BINS // 2, 0, _BINS - 1)
    starts = (np.arange(len(ANGLES_RAD)) * _BINS).reshape(-1, *[1] * (bins.ndim - 1))
    found = xp.take(sinograms.reshape(*sinograms.shape[:-2], -1), (starts + bins)[::every], axis=-1)
    # The gantry turns during a view, which smooths a ray's noise the farther along it a point lies.
    kept = 1 / (1 + (_along(across_mm, -down_mm)[::every] / _TURNING_MM) ** 2)
    return found * xp.broadcast_to(kept.astype(np.float32), found.shape)


def electronic_variance(inverse: Array) -> Array:
    """What is left of it in a scan's images, since scanners smooth the readings that it would swamp."""
    return _ELECTRONIC / (1 + _ELECTRONIC / _MOST_ELECTRONIC * inverse)


def variance(inverse: Array) -> Array:
    return photons.variance(inverse, electronic_variance(inverse))


def inserted_variance(inverse: Array, dose: Array) -> Array:
    return photons.inserted_variance(inverse, dose, electronic_variance(inverse))


def photons_for(inverse: np.ndarray, mean_variance: np.ndarray | float) -> np.ndarray:
    """The photons at which the rays (..., ray) have this mean variance."""
    count = inverse.mean(-1) / mean_variance
    for _ in range(3):  # electronic noise is a small share, so this settles at once
        count = count * variance(inverse / count[..., None]).mean(-1) / mean_variance
    return count


def _along(down: Array, across: Array) -> Array:
    """(angle, *points): each ray's distance from the origin."""
    angles = ANGLES_RAD.reshape(-1, *[1] * np.ndim(down))
    return np.sin(angles) * down[None] + np.cos(angles) * across[None]


def _binning(n: int, width: float) -> np.ndarray:
    """(cell, pixel): how much of each cell each pixel fills."""
    edges = (np.arange(n + 1) - n / 2) * width + _CELLS / 2 + _MARGIN
    return np.diff((edges - np.arange(_CELLS + 2 * _MARGIN)[:, None]).clip(0, 1)).astype(np.float32)


def _continued(cells: np.ndarray, seen: np.ndarray, reach: float) -> np.ndarray:
    """Tissue that the field cuts off still attenuates. The more is cut, the farther it is taken to go on."""
    distance, nearest = scipy.ndimage.distance_transform_edt(~seen, return_indices=True)
    beyond = np.minimum(cells[:, *nearest], hu_to_mu(0)) * (1.5 - distance / reach).clip(0, 1)
    return np.where(seen, cells, np.maximum(cells, beyond)).astype(np.float32)


@functools.cache
def _projector() -> scipy.sparse.csc_array:
    """(angle x bin, cell): each cell is shared between its two nearest rays."""
    side = _CELLS + 2 * _MARGIN
    at = (_along(*(np.indices((side, side)).reshape(2, -1) - (side - 1) / 2)) + _BINS // 2).T
    below = at.astype(int) + np.arange(len(ANGLES_RAD)) * _BINS
    weights, rays = np.stack([1 - at % 1, at % 1], -1), np.stack([below, below + 1], -1)
    starts = np.arange(len(at) + 1) * rays[0].size
    shape = (len(ANGLES_RAD) * _BINS, len(at))
    return scipy.sparse.csc_array((weights.ravel().astype(np.float32), rays.ravel(), starts), shape)
