"""Resampling of tilted or unevenly spaced slices to an even grid on the patient's own axes."""

import dataclasses

import numpy as np

from ctjax.data.limits import excess
from ctjax.data.volume import AIR_HU, AXIAL, ROUNDING_MM, Volume, evenly_spaced


def regular(volume: Volume, *, step_mm: float | None = None) -> Volume:
    """See `Volume.regular`. Interpolation is linear; flips and quarter turns are exact."""
    if step_mm is not None and not 0 < step_mm < np.inf:
        raise ValueError(f"step_mm must be positive, not {step_mm}.")
    volume = face_up(volume)
    if step_mm is None and is_upright(volume) and evenly_spaced(volume.positions_mm):
        return volume
    x, y, z = _axes_mm(volume, step_mm or _fine_step_mm(volume))
    hu, padding = np.empty((len(z), len(y), len(x)), np.float32), np.empty((len(z), len(y), len(x)), bool)
    for k, height in enumerate(z):
        hu[k], padding[k] = _sample(volume, *_indices(volume, x, y, height))
    positions = np.column_stack([np.full_like(z, x[0]), np.full_like(z, y[0]), z])
    return dataclasses.replace(
        volume,
        hu=hu,
        positions_mm=positions,
        orientation=np.array(AXIAL),
        padding=padding if padding.any() else None,
    )


def is_upright(volume: Volume) -> bool:
    """Whether the slices are straight above each other, with rows and columns on the patient's axes."""
    drift_mm = np.ptp(volume.positions_mm[:, :2], axis=0).max()
    return bool(np.allclose(volume.orientation, AXIAL, rtol=0, atol=1e-4) and drift_mm <= ROUNDING_MM)


def face_up(volume: Volume) -> Volume:
    """Flips and transposes prone, feet-first or sideways slices to the nearest of head first, supine."""
    if abs(volume.orientation[0, 1]) > abs(volume.orientation[0, 0]):
        volume = _rearranged(volume, volume.positions_mm, volume.orientation[::-1], transpose=True)
    for axis, direction in ((2, 0), (1, 1)):
        if volume.orientation[direction, direction] < 0:
            span_mm = (volume.hu.shape[axis] - 1) * volume.pixel_mm[axis - 1] * volume.orientation[direction]
            orientation = volume.orientation.copy()
            orientation[direction] *= -1
            volume = _rearranged(volume, volume.positions_mm + span_mm, orientation, flip=axis)
    return volume


def _rearranged(
    volume: Volume, positions_mm: np.ndarray, orientation: np.ndarray, transpose: bool = False, flip: int = 0
) -> Volume:
    """Mirrors every slice. That turns the normal over, so the slices' order is reversed too."""

    def mirror(array: np.ndarray) -> np.ndarray:
        return (array.swapaxes(1, 2) if transpose else np.flip(array, flip))[::-1]

    return dataclasses.replace(
        volume,
        hu=mirror(volume.hu),
        positions_mm=positions_mm[::-1],
        pixel_mm=volume.pixel_mm[::-1] if transpose else volume.pixel_mm,
        orientation=orientation + 0.0,  # no negative zeros
        padding=None if volume.padding is None else mirror(volume.padding),
    )


def _fine_step_mm(volume: Volume) -> float:
    """The lower quartile of the steps: fine enough for the thin slices, yet blind to one odd step."""
    steps = np.diff(volume.z_mm)
    return float(np.quantile(steps, 0.25, method="higher")) if len(steps) else volume.thickness_mm


def _axes_mm(volume: Volume, step_mm: float) -> list[np.ndarray]:
    """The x, y and z of an even grid that spans the volume."""
    spans = volume.orientation * ((np.array(volume.hu.shape[1:]) - 1) * volume.pixel_mm)[::-1, None]
    low = volume.positions_mm.min(axis=0) + np.minimum(spans, 0).sum(axis=0)
    high = volume.positions_mm.max(axis=0) + np.maximum(spans, 0).sum(axis=0)
    spacing = np.array([volume.pixel_mm[1], volume.pixel_mm[0], step_mm])
    counts = np.floor((high - low) / spacing + 0.5) + 1
    if too_many := excess(tuple(int(count) for count in counts[::-1])):
        raise ValueError(f"The regular grid would have {too_many}. Give a larger step_mm.")
    return [start + size * np.arange(count) for start, size, count in zip(low, spacing, counts, strict=True)]


def _indices(volume: Volume, x: np.ndarray, y: np.ndarray, z: float) -> list[np.ndarray]:
    """Fractional (slice, row, col) of an axial plane's points; each broadcasts to (y, x)."""

    def along(direction: np.ndarray) -> np.ndarray:
        # Terms that vanish are left out, so that plain gantry tilt costs a row of work and not a plane.
        terms = (x[None, :] * direction[0], y[:, None] * direction[1])
        return sum((t for t in terms if np.abs(t).max() > 1e-3), np.full((1, 1), z * direction[2]))

    depth, z_mm = along(volume.normal), volume.z_mm
    # An end slice stands for half its thickness, or half a step, beyond its centre.
    reach = np.maximum(np.diff(z_mm)[[0, -1]] if len(z_mm) > 1 else 0, [volume.thickness_mm] * 2)
    ends = [z_mm[0] - reach[0], *z_mm, z_mm[-1] + reach[1]]
    indices = [np.interp(depth, ends, np.arange(-1, len(z_mm) + 1))]
    for direction, size_mm in zip(volume.orientation[::-1], volume.pixel_mm, strict=True):
        starts = volume.positions_mm @ direction
        start = np.interp(depth, z_mm, starts) if np.ptp(starts) > 1e-3 else starts[0]
        indices.append((along(direction) - start) / size_mm)
    return indices


def _sample(volume: Volume, *indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Trilinear HU at fractional indices, and where they fall on padding or outside the scan."""
    shape = volume.hu.shape
    inside = [np.clip(index, 0, n - 1) for index, n in zip(indices, shape, strict=True)]
    beyond = [np.abs(index - clipped) > 0.501 for index, clipped in zip(indices, inside, strict=True)]
    outside = beyond[0] | beyond[1] | beyond[2]
    if volume.padding is not None:
        outside = outside | volume.padding[tuple(np.rint(index).astype(int) for index in inside)]
    return np.where(outside, np.float32(AIR_HU), _interpolate(volume.hu, inside, ())), outside


def _interpolate(hu: np.ndarray, indices: list[np.ndarray], fixed: tuple[np.ndarray, ...]) -> np.ndarray:
    """Linear interpolation, an axis at a time; an axis with whole indices costs one gather and not two."""
    if not indices:
        return hu[fixed]
    index, *rest = indices
    if np.abs(index - np.rint(index)).max() < 1e-3:
        return _interpolate(hu, rest, (*fixed, np.rint(index).astype(int)))
    below, above = (_interpolate(hu, rest, (*fixed, end(index).astype(int))) for end in (np.floor, np.ceil))
    return below + (index % 1).astype(np.float32) * (above - below)
