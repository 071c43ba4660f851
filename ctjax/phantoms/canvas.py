"""One axial plane that shapes are painted on, with partial volume at their edges.

A shape is a signed distance in mm, negative inside. Positions are LPS: x runs to the patient's left
along a row, y to the back along a column, and z to the head.
"""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

FAR_MM = 30.0  # stands for "nothing near" in a distance
_NOISE_SIGMA = 2.0  # in lattice cells: smooth enough that linear interpolation shows no lattice


class Paintable:
    """Samples with named layers, on which an edge is `pixel_mm` wide. Painting changes layer "hu"."""

    pixel_mm: float | np.ndarray
    layers: dict[str, np.ndarray]

    def coverage(self, shape: np.ndarray) -> np.ndarray:
        """The share of each pixel that lies inside the shape."""
        share = shape * (-1 / self.pixel_mm)
        share += 0.5
        return share.clip(0, 1, out=share)

    def paint(self, shape: np.ndarray, hu: np.ndarray | float, *, opacity: float = 1.0) -> None:
        change = hu - self.layers["hu"]
        change *= self.coverage(shape)
        self.layers["hu"] += change if opacity == 1 else opacity * change


@dataclasses.dataclass(frozen=True)
class Canvas(Paintable):
    """Pixel centres `x` (1, col) and `y` (row, 1) at height `z`, and named (row, col) layers.

    Painting changes layer "hu" in place. Layer "room" is the shape of the space still free.
    """

    x: np.ndarray
    y: np.ndarray
    z: float
    pixel_mm: float
    layers: dict[str, np.ndarray]
    texture_seed: int = 0

    def window(self, low: ArrayLike, high: ArrayLike) -> tuple[slice, slice]:
        """The rows and columns between two (x, y) corners."""
        (x0, y0), (x1, y1) = np.asarray(low)[:2], np.asarray(high)[:2]
        return slice(*self.y[:, 0].searchsorted((y0, y1))), slice(*self.x[0].searchsorted((x0, x1)))

    def crop(self, low: ArrayLike, high: ArrayLike) -> Canvas:
        """A view of the part between two (x, y) corners: painting it paints this canvas."""
        rows, cols = self.window(low, high)
        layers = {name: layer[rows, cols] for name, layer in self.layers.items()}
        return dataclasses.replace(self, x=self.x[:, cols], y=self.y[rows], layers=layers)

    def claim(self, shape: np.ndarray, *, gap_mm: float, round_mm: float = 6.0) -> np.ndarray:
        """Mould a shape to the free space, as soft organs press on their neighbours, and occupy it."""
        room = self.layers["room"]
        shape = intersect(shape, room + gap_mm, round_mm)
        np.maximum(room, -shape, out=room)
        return shape

    def noise(self, scale_mm: float) -> np.ndarray:
        """Smooth unit-variance texture, a function of position. Each scale is another field."""
        table, cells_per_mm = _noise_table(), _NOISE_SIGMA / scale_mm
        x0, y0, z0 = _noise_origin(self.texture_seed, scale_mm)
        plane = _interpolate(table, np.array([self.z * cells_per_mm + z0]), axis=0)[0]
        return resample(plane, self.y[:, 0] * cells_per_mm + y0, self.x[0] * cells_per_mm + x0)


Painter = Callable[[Canvas], None]


def intersect(a: np.ndarray, b: np.ndarray | float, round_mm: float) -> np.ndarray:
    """The intersection of two shapes, with its corners rounded."""
    overlap = (round_mm - np.abs(a - b)).clip(0, round_mm)
    overlap *= overlap
    overlap *= 0.25 / round_mm
    overlap += np.maximum(a, b)
    return overlap


def unite(a: np.ndarray, b: np.ndarray, round_mm: float) -> np.ndarray:
    """The union of two shapes, with its creases filled."""
    return -intersect(-a, -b, round_mm)


def resample(table: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """Bilinear samples of a periodic table on a grid of fractional indices."""
    return _interpolate(_interpolate(table, cols, axis=1), rows, axis=0)


def _interpolate(table: np.ndarray, index: np.ndarray, *, axis: int) -> np.ndarray:
    below = np.floor(index).astype(int)
    weight = (index - below).astype(np.float32).reshape(-1, *[1] * (table.ndim - axis - 1))
    low, high = (table.take((below + step) % table.shape[axis], axis=axis) for step in (0, 1))
    high -= low
    high *= weight
    high += low
    return high


@functools.cache
def _noise_table() -> np.ndarray:
    white = np.random.default_rng(0).standard_normal((64, 128, 128), dtype=np.float32)
    smooth = ndimage.gaussian_filter(white, _NOISE_SIGMA, mode="wrap")
    return smooth / smooth.std()


@functools.lru_cache(maxsize=256)
def _noise_origin(seed: int, scale_mm: float) -> list[float]:
    return np.random.default_rng([seed, round(1000 * scale_mm)]).uniform(0, 128, 3).tolist()
