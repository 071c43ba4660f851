"""Fields tabulated once on the left half of a standard head, and read at any points of either half."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from ctjax.phantoms.canvas import Canvas, Paintable
from ctjax.phantoms.shapes import Tubes, ellipsoid, spline

STEP_MM = 2.0
_LOW_MM, _SHAPE = (0.0, -120.0, -100.0), (49, 114, 97)  # x, y and z
_STRIDES = (1, _SHAPE[0], _SHAPE[0] * _SHAPE[1])
_CORNERS = (np.indices((2, 2, 2)).reshape(3, 8).T @ _STRIDES).astype(np.int32)
_AXES = [low + STEP_MM * np.arange(n, dtype=np.float32) for low, n in zip(_LOW_MM, _SHAPE, strict=True)]
X, Y, Z = _AXES[0][None, None], _AXES[1][None, :, None], _AXES[2][:, None, None]


@dataclasses.dataclass
class Points(Paintable):
    """Scattered samples (point,) in the atlas's frame, each with its own edge width."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    pixel_mm: np.ndarray
    layers: dict[str, np.ndarray]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.layers[name]

    def __setitem__(self, name: str, layer: np.ndarray) -> None:
        self.layers[name] = layer

    def sheet(self, offset: np.ndarray, half_mm: np.ndarray | float) -> np.ndarray:
        """The share of each pixel in a sheet about `offset` = 0; right for one thinner than a pixel too."""
        return self.coverage(offset - half_mm) - self.coverage(offset + half_mm)

    def blend(self, name: str, value: np.ndarray | float, share: np.ndarray) -> None:
        self[name] = self[name] + share * (value - self[name])

    def distance(self, center: Sequence[float]) -> np.ndarray:
        return np.sqrt((self.x - center[0]) ** 2 + (self.y - center[1]) ** 2 + (self.z - center[2]) ** 2)


class Table:
    """Named fields (z, y, x) on the lattice. Past its bounds they run on unchanged."""

    def __init__(self, **fields: np.ndarray) -> None:
        self.names = list(fields)
        columns = [np.broadcast_to(field, _SHAPE[::-1]).ravel() for field in fields.values()]
        self.values = np.stack(columns, axis=1, dtype=np.float32)

    def __call__(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> dict[str, np.ndarray]:
        """Trilinear samples. As a sparse product, all the fields share one pass over memory."""
        cell, (u, v, w) = _locate(x, y, z)
        weights, indices = np.empty((len(cell), 8), np.float32), np.empty((len(cell), 8), np.int32)
        columns = [a * b for a, b in itertools.product((1 - u, u), (1 - v, v))]
        for corner, (a, b) in enumerate(itertools.product(columns, (1 - w, w))):
            np.multiply(a, b, out=weights[:, corner])
            np.add(cell, _CORNERS[corner], out=indices[:, corner])
        starts = np.arange(0, weights.size + 1, 8, dtype=np.int32)
        matrix = sparse.csr_array((weights.ravel(), indices.ravel(), starts), (len(cell), len(self.values)))
        return dict(zip(self.names, (matrix @ self.values).T.copy(), strict=True))

    def rough(self, name: str, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        """One field at a corner of each point's cell."""
        return self.values[:, self.names.index(name)][_locate(x, y, z)[0]]


def _locate(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each point's cell, as a flat index, and its fractional place in it along x, y and z."""
    cell, fractions = np.zeros(x.shape, np.float32), []
    for position, low, n, stride in zip((np.abs(x), y, z), _LOW_MM, _SHAPE, _STRIDES, strict=True):
        index = ((position - low) * (1 / STEP_MM)).clip(0, n - 1.001)
        whole = np.floor(index)
        fractions.append(index - whole)
        cell += whole * stride
    return cell.astype(np.int32), fractions


def egg(center: Sequence[float], radii: Sequence[float], *, lean: float = 0.0) -> np.ndarray:
    """An ellipsoid on the lattice, whose x grows by `lean` for each millimetre towards the back."""
    y = Y - center[1]
    return ellipsoid((X - center[0] - lean * y, y, Z - center[2]), radii)


def tubes(*paths: Sequence[tuple[float, float, float, float]]) -> np.ndarray:
    """Smooth tubes on the lattice, along paths of (x, y, z, radius)."""
    shape = Tubes.along(spline(np.array(path, float), 2 * len(path) - 1) for path in paths)
    return _by_plane(lambda canvas: shape(canvas, margin_mm=26.0))


def noise(scale_mm: float) -> np.ndarray:
    """Smooth unit-variance texture on the lattice. Each scale is another field."""
    return _by_plane(lambda canvas: canvas.noise(scale_mm))


def _by_plane(draw: Callable[[Canvas], np.ndarray]) -> np.ndarray:
    return np.stack([draw(Canvas(X[0], Y[0], z, STEP_MM, {})) for z in _AXES[2].tolist()])
