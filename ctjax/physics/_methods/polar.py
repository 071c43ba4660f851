"""An image's spectrum on polar rays, by interpolating a padded FFT, and the transpose of that.

Everything here is in pixel units, so one set of tables serves every pixel size, centre and scanner.
They cover one octant: the other three of the half turn are mirror images, and ride along as lanes.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
import scipy.sparse

from ctjax.physics._methods.linear import linear_pair
from ctjax.physics._methods.sparse import SparseMatrix, length_class, padded_rows, weighted_sum
from ctjax.physics.numerics import fft_rows, materialise, place, take

TAPS = 4
BETA = 8.8  # the Kaiser-Bessel shape that errs least at twofold oversampling
_USES = (6, 10, 16, 64)  # of a cell by samples, which crowd at the origin
_MIRRORED = np.array([False, True, False, True])[:, None]  # these octants run backwards


def radial_samples(shape: tuple[int, int], margin: int) -> tuple[float, np.ndarray]:
    """A projection's period in pixels, and its frequencies in cycles/pixel up to the spectrum's corner."""
    period = float(np.hypot(*shape)) + margin
    return period, np.arange(int(period * 0.5**0.5)) / period


def angles_rad(n_angles: int) -> np.ndarray:
    """Even angles on a full turn, half a step off the axes so that mirrored octants share none."""
    return (np.arange(n_angles) + 0.5) * 2 * np.pi / n_angles


def _taper(x: np.ndarray) -> np.ndarray:
    """What interpolating the spectrum does to the image, at `x` in widths of the padded one."""
    z = np.sqrt(BETA**2 - (np.pi * TAPS * x) ** 2)
    return np.sinh(z) / z * BETA / np.sinh(BETA)


def _taps(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first cell, and the weights that err least over the image, given the taper (Fessler, Sutton 2003).

    The Kaiser-Bessel window's own would leave 3 HU in the corners of a field that is full of water.
    """
    first, x = np.ceil(at - TAPS / 2), np.linspace(-0.25, 0.25, 65)[:, None]
    offsets = np.linspace(TAPS / 2 - 1, TAPS / 2, 257)
    waves = np.exp(2j * np.pi * x * np.arange(TAPS)) / _taper(x)
    table = np.linalg.lstsq(waves, np.exp(2j * np.pi * x * offsets))[0].real
    weights = np.stack([np.interp(at - first, offsets, row) for row in table], 1, dtype=np.float32)
    return first.astype(np.int32), weights


def _transposed(weights: np.ndarray, columns: np.ndarray, n_columns: int) -> scipy.sparse.csr_array:
    starts = np.arange(len(weights) + 1, dtype=np.int32) * weights[0].size
    return scipy.sparse.csc_array(
        (weights.ravel(), columns.ravel(), starts), (n_columns, len(weights))
    ).tocsr()


def _around_origin(x: jax.Array, size: int) -> jax.Array:
    """Pads the rows to `size`, with their middle entry first."""
    return place(x, -(x.shape[1] // 2), size) + place(x, size - x.shape[1] // 2, size)


def _from_origin(x: jax.Array, size: int) -> jax.Array:
    """The transpose of `_around_origin`."""
    return place(x, size // 2, size) + place(x, size // 2 - x.shape[1], size)


def _in_order(octants: jax.Array) -> jax.Array:
    """(part, frequency, octant, angle), from the order of the tables to that of the turn, or back."""
    return jnp.where(_MIRRORED[None, None], octants[..., ::-1], octants)


@functools.lru_cache(maxsize=8)
class Polar:
    """The spectrum is (real or imaginary, frequency, angle of half a turn), about pixel `shape // 2`."""

    def __init__(self, shape: tuple[int, int], margin: int, n_angles: int) -> None:
        self.shape, self.n_angles = shape, n_angles
        self.size = size = 2 * scipy.fft.next_fast_len(max(shape), real=True)
        self.gains = [1 / _taper((np.arange(n) - n // 2) / size).astype(np.float32) for n in shape]
        theta, rho = angles_rad(n_angles)[: n_angles // 8], radial_samples(shape, margin)[1]
        kx, ky = np.outer(rho, np.cos(theta)).ravel(), np.outer(rho, np.sin(theta)).ravel()
        (ix, wx), (iy, wy) = _taps(kx * size), _taps(ky * size)
        wy *= (np.sinc(kx) * np.sinc(ky))[:, None]  # a pixel is a square, not a point
        self.weights = np.einsum("ni,nj->nij", wy, wx).reshape(len(kx), -1)
        x, y, self.cells = _cells(ix, iy, size)
        column = np.stack([x, y, -y, -x], 1) % size
        row = -np.stack([y, x, x, y], 1)  # rows run down, and y runs up
        sign = np.where(column > size // 2, np.int8(-1), np.int8(1))  # the FFT holds only half the plane
        self.sources = sign * column % size * size + sign * row % size
        self.signs = np.stack([np.ones_like(sign), sign], -1)  # (cell, octant, part)
        self._forward, self._transpose = jax.jit(self._sample), jax.jit(self._spread)  # traced once

    def spectrum(self, image: jax.Array) -> jax.Array:
        return linear_pair(self._forward, self._transpose, image)

    def transpose(self, spectrum: jax.Array) -> jax.Array:
        return linear_pair(self._transpose, self._forward, spectrum)

    def _untapered(self, image: jax.Array) -> jax.Array:
        return image * self.gains[0][:, None] * self.gains[1][None]

    def _sample(self, image: jax.Array) -> jax.Array:
        across = fft_rows(jnp.fft.rfft, _around_origin(self._untapered(image), self.size))
        plane = fft_rows(jnp.fft.fft, _around_origin(across.T, self.size))  # (column, row)
        found = take(plane.ravel(), self.sources)[..., None]
        cells = jnp.where(np.array([[[True, False]]]), found.real, found.imag) * self.signs
        samples = materialise(weighted_sum(materialise(cells).reshape(-1, 8), self.cells, self.weights))
        octants = _in_order(samples.reshape(-1, self.n_angles // 8, 4, 2).transpose(3, 0, 2, 1))
        return materialise(octants).reshape(2, -1, self.n_angles // 2)

    @functools.cached_property
    def _to_cells(self) -> SparseMatrix:
        return SparseMatrix(_transposed(self.weights, self.cells, len(self.sources)), _USES)

    @functools.cached_property
    def _to_plane(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Two cells for each entry of the FFT, and a row of the others, which only those on a seam have.

        Where there is none, they point past the last cell.
        """
        none = self.sources.size
        uses = _transposed(np.ones((none, 1), np.int8), self.sources, self.size * (self.size // 2 + 1))
        counts, cells = np.diff(uses.indptr), np.append(uses.indices, [none, none]).astype(np.int32)
        two = np.stack([np.where(counts > k, cells[uses.indptr[:-1] + k], none) for k in (0, 1)])
        others = padded_rows(uses[np.flatnonzero(counts > 2)], max(counts.max(), 3), none)[0][:, 2:]
        row = (np.cumsum(counts > 2) * (counts > 2)).astype(np.int32)
        return two, row, np.pad(others, ((1, 0), (0, 0)), constant_values=none)

    def _spread(self, spectrum: jax.Array) -> jax.Array:
        octants = materialise(_in_order(spectrum.reshape(2, -1, 4, self.n_angles // 8)))
        cells = self._to_cells(octants.transpose(1, 3, 2, 0).reshape(-1, 8)) * self.signs.reshape(-1, 8)
        flat, (two, row, others) = (
            materialise(jnp.pad(cells, ((0, 1), (0, 0)))).ravel(),
            materialise(self._to_plane),
        )

        def values(index: jax.Array | np.ndarray) -> jax.Array:
            return jax.lax.complex(take(flat, 2 * index), take(flat, 2 * index + 1))

        plane = values(two[0]) + values(two[1]) + take(materialise(values(others).sum(1)), row)
        once = np.arange(self.size // 2 + 1) % (self.size // 2) == 0  # irfft counts the other columns twice
        across = _from_origin(fft_rows(jnp.fft.ifft, plane.reshape(-1, self.size)), self.shape[0]).T
        image = fft_rows(jnp.fft.irfft, across * np.where(once, 1.0, 0.5)[None])
        return self._untapered(_from_origin(image, self.shape[1])) * self.size**2


def _cells(ix: np.ndarray, iy: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The x and y of the cells that samples use, and (sample, tap) their numbers."""
    width, taps = size + 2 * TAPS, np.arange(TAPS, 2 * TAPS, dtype=np.int32)
    cell = (iy * width + ix)[:, None] + (taps[:, None] * width + taps).ravel()
    uses = np.bincount(cell.ravel())
    used = np.flatnonzero(uses).astype(np.int32)
    y, x = np.divmod(used, width)
    # In order of their uses, which spares the transpose a shuffle, then in strips, which stay in the cache.
    order = np.lexsort((x.astype(np.int16), y.astype(np.int16) // 8, length_class(uses[used], _USES)))
    number = np.zeros(len(uses), np.int32)
    number[used[order]] = np.arange(len(used))
    return x[order] - TAPS, y[order] - TAPS, number[cell]
