"""Sampling slices, tilted or unevenly spaced as they may be, at the points of another grid."""

import numpy as np

from ctjax.data.limits import excess
from ctjax.data.planes import AXIAL, Planes


def even_planes(source: Planes, step_mm: float | None = None) -> Planes:
    """An even grid on the patient's own axes that spans the source."""
    steps, spans = np.diff(source.z_mm), source.spans_mm
    if step_mm is None:  # the lower quartile: fine enough for the thin slices, yet blind to one odd step
        step_mm = float(np.quantile(steps, 0.25, method="higher")) if len(steps) else source.thickness_mm
    low = source.positions_mm.min(axis=0) + np.minimum(spans, 0).sum(axis=0)
    high = source.positions_mm.max(axis=0) + np.maximum(spans, 0).sum(axis=0)
    shape = tuple(int(n + 0.5) + 1 for n in (high - low)[::-1] / (step_mm, *source.pixel_mm))
    if too_many := excess(shape):
        raise ValueError(f"The regular grid would have {too_many}. Give a larger step_mm.")
    positions_mm = low + np.outer(np.arange(shape[0]), [0, 0, step_mm])
    return Planes(shape, positions_mm, np.array(AXIAL), source.pixel_mm, source.thickness_mm)


def locate(source: Planes, target: Planes, first_mm: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Finds the points of the target's plane that starts at `first_mm`.

    Returns their fractional (slice, row, col) in the source, clipped to it, and which lie outside it.
    Each broadcasts to the plane's shape.
    """
    tiny_mm = 1e-3 * min(source.pixel_mm)

    def along(direction: np.ndarray) -> np.ndarray:
        # Terms that vanish are left out, so that plain gantry tilt costs a row of work and not a plane.
        steps = target.orientation[::-1] @ direction * target.pixel_mm
        terms = [i * step for i, step in zip(np.indices(target.shape[1:], sparse=True), steps, strict=True)]
        return sum((t for t in terms if np.abs(t).max() > tiny_mm), np.full((1, 1), first_mm @ direction))

    depth, z_mm = along(source.normal), source.z_mm
    # An end slice stands for half its thickness, or half a step, beyond its centre.
    reach = np.maximum(np.diff(z_mm)[[0, -1]] if len(z_mm) > 1 else 0, [source.thickness_mm] * 2)
    ends = [z_mm[0] - reach[0], *z_mm, z_mm[-1] + reach[1]]
    indices = [np.interp(depth, ends, np.arange(-1, len(z_mm) + 1))]
    for direction, size_mm in zip(source.orientation[::-1], source.pixel_mm, strict=True):
        starts = source.positions_mm @ direction
        start = np.interp(depth, z_mm, starts) if np.ptp(starts) > tiny_mm else starts[0]
        indices.append((along(direction) - start) / size_mm)
    inside = [np.clip(index, 0, n - 1) for index, n in zip(indices, source.shape, strict=True)]
    beyond = [np.abs(index - clipped) > 0.501 for index, clipped in zip(indices, inside, strict=True)]
    return inside, beyond[0] | beyond[1] | beyond[2]


def nearest(array: np.ndarray, indices: list[np.ndarray]) -> np.ndarray:
    return array[tuple(np.rint(index).astype(int) for index in indices)]


def linear(array: np.ndarray, indices: list[np.ndarray], fixed: tuple[np.ndarray, ...] = ()) -> np.ndarray:
    """Interpolates an axis at a time; an axis with whole indices costs one gather and not two."""
    if not indices:
        return array[fixed]
    index, *rest = indices
    if np.abs(index - np.rint(index)).max() < 1e-3:
        return linear(array, rest, (*fixed, np.rint(index).astype(int)))
    below, above = (linear(array, rest, (*fixed, end(index).astype(int))) for end in (np.floor, np.ceil))
    return below + (index % 1).astype(np.float32) * (above - below)
