"""Solids as signed distances on a canvas: lofted outlines, ellipsoids and tubes."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.interpolate import CubicSpline

from ctjax.phantoms.canvas import FAR_MM, Canvas, resample

_LATTICE_MM = 2.0  # outlines are smooth, so their distances are tabulated this coarsely
_MARGIN_MM = 14.0  # how far outside a solid its distance still matters to its neighbours


def spline(points: np.ndarray, n: int, *, closed: bool = False) -> np.ndarray:
    """`n` points along a smooth curve through `points` (point, coordinate)."""
    if closed:
        points = np.vstack([points, points[:1]])
    # Centripetal knots keep the curve from looping at sharp turns.
    knots = np.r_[0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1) ** 0.5)]
    curve = CubicSpline(knots, points, bc_type="periodic" if closed else "natural")
    return curve(np.linspace(0, knots[-1], n, endpoint=not closed))


def outward_normals(outline: np.ndarray) -> np.ndarray:
    """Unit normals (point, 2) of a closed outline that runs either way round."""
    tangent = np.roll(outline, -1, axis=0) - np.roll(outline, 1, axis=0)
    normal = tangent[:, ::-1] * (1, -1) / np.linalg.norm(tangent, axis=1, keepdims=True)
    return normal * np.sign(np.sum(normal * outline))


class Loft:
    """A solid through closed outlines (point, 2) at given heights.

    Past the end outlines it closes with radius `cap_mm`, or, by default, runs on unchanged.
    """

    def __init__(self, outlines: dict[float, np.ndarray], *, cap_mm: float = np.inf) -> None:
        self.heights = sorted(outlines)
        self.outlines = [spline(outlines[z], 12 * len(outlines[z]), closed=True) for z in self.heights]
        self.cap_mm = cap_mm
        points = np.vstack(self.outlines)
        self.low, self.high = points.min(0) - _MARGIN_MM, points.max(0) + _MARGIN_MM
        self._table = functools.cache(self._tabulate)

    def crop(self, canvas: Canvas) -> Canvas:
        return canvas.crop(self.low, self.high)

    def __call__(self, canvas: Canvas) -> np.ndarray:
        """The distance on a canvas; beyond the solid's box, that at the box's edge."""
        table = self._section(canvas.z)
        rows = ((canvas.y[:, 0] - self.low[1]) / _LATTICE_MM).clip(0, table.shape[0] - 1)
        cols = ((canvas.x[0] - self.low[0]) / _LATTICE_MM).clip(0, table.shape[1] - 1)
        return resample(table, rows, cols)

    def _section(self, z: float) -> np.ndarray:
        level = float(np.interp(z, self.heights, range(len(self.heights))))
        below, weight = int(level), level % 1
        if weight:
            return (1 - weight) * self._table(below) + weight * self._table(below + 1)
        return self._table(below) + float(z - self.heights[below]) ** 2 / (2 * self.cap_mm)

    def _tabulate(self, index: int) -> np.ndarray:
        """Distance to the tangent at the nearest point, which is exact between the points too."""
        outline = self.outlines[index].astype(np.float32)
        x, y = (
            np.arange(low, high + _LATTICE_MM, _LATTICE_MM, dtype=np.float32)[:, None]
            for low, high in zip(self.low, self.high, strict=True)
        )
        across = (x - outline[:, 0]) ** 2
        nearest = np.stack([(across + row).argmin(1) for row in (y - outline[:, 1]) ** 2])
        normal = outward_normals(outline).astype(np.float32)
        offset = np.sum(normal * outline, axis=1)
        return x.T * normal[nearest, 0] + y * normal[nearest, 1] - offset[nearest]


def ellipsoid(offsets: Sequence[np.ndarray | float], radii: Sequence[np.ndarray | float]) -> np.ndarray:
    """Distance to an ellipse or ellipsoid, accurate near its surface, from offsets along its axes."""
    squares = [(offset / radius) ** 2 + 1e-9 for offset, radius in zip(offsets, radii, strict=True)]
    level = np.sqrt(sum(squares))
    slope = np.sqrt(sum(square / radius**2 for square, radius in zip(squares, radii, strict=True)))
    return np.asarray(level * (level - 1) / slope)


@dataclasses.dataclass(frozen=True)
class Tubes:
    """A union of tapered segments, each from `starts` to `ends` (segment, 4): x, y, z and radius."""

    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def along(cls, paths: Iterable[np.ndarray]) -> Tubes:
        """Tubes that follow paths (point, 4)."""
        starts, ends = zip(*((path[:-1], path[1:]) for path in paths), strict=True)
        return cls(np.vstack(starts), np.vstack(ends))

    def __call__(self, canvas: Canvas, *, margin_mm: float = 2.0) -> np.ndarray:
        """The distance on a canvas, right up to `margin_mm` outside the tubes."""
        shape = np.full((canvas.y.size, canvas.x.size), FAR_MM, np.float32)
        reach = np.maximum(self.starts, self.ends)[:, 3:] + max(margin_mm, canvas.pixel_mm)
        low = np.minimum(self.starts, self.ends)[:, :3] - reach
        high = np.maximum(self.starts, self.ends)[:, :3] + reach
        cut = (low[:, 2] < canvas.z) & (canvas.z < high[:, 2])
        bounds = np.stack([low[cut], high[cut]], axis=1)
        rows = canvas.y[:, 0].searchsorted(bounds[..., 1]).tolist()
        cols = canvas.x[0].searchsorted(bounds[..., 0]).tolist()
        starts, steps = self.starts[cut].tolist(), (self.ends - self.starts)[cut].tolist()
        for (r0, r1), (c0, c1), start, step in zip(rows, cols, starts, steps, strict=True):
            part = shape[r0:r1, c0:c1]
            np.minimum(part, _segment(canvas.x[:, c0:c1], canvas.y[r0:r1], canvas.z, start, step), out=part)
        return shape


def _segment(x: np.ndarray, y: np.ndarray, z: float, start: list[float], step: list[float]) -> np.ndarray:
    x, y, z = x - start[0], y - start[1], z - start[2]
    dx, dy, dz, taper = step
    length2 = dx * dx + dy * dy + dz * dz + 1e-9
    along = x * dx + (y * dy + z * dz)
    share = np.minimum(np.maximum(along / length2, 0), 1)
    square = x * x + (y * y + z * z) + share * (share * length2 - 2 * along)
    return np.sqrt(np.abs(square)) - (start[3] + taper * share)
