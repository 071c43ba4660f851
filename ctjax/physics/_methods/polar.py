"""An image's spectrum on polar rays, by interpolating a padded FFT.

Everything here is in pixel units, so one set of tables serves every pixel size, centre and scanner.
They cover one octant: the other three of the half turn are mirror images, and ride along as columns.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
import scipy.sparse

from ctjax.physics._methods.sparse import SparseMatrix, padded_length
from ctjax.physics.numerics import fft_rows, materialise

TAPS = 4
BETA = 8.8  # the Kaiser-Bessel shape that errs least at twofold oversampling


def radial_samples(shape: tuple[int, int], margin: int) -> tuple[float, np.ndarray]:
    """A projection's period in pixels, and its frequencies in cycles/pixel up to the spectrum's corner."""
    period = float(np.hypot(*shape)) + margin
    return period, np.arange(int(period * 0.5**0.5)) / period


def angles_rad(n_angles: int) -> np.ndarray:
    """Even angles on a full turn, half a step off the axes so that mirrored octants share none."""
    return (np.arange(n_angles) + 0.5) * 2 * np.pi / n_angles


class _Tables(NamedTuple):
    size: int
    select: SparseMatrix  # the FFT's half plane -> (cell of the octant, mirror image)
    sign: np.ndarray  # -1 where that takes a complex conjugate
    interpolate: SparseMatrix  # cells -> polar samples


def _taper(x: np.ndarray) -> np.ndarray:
    """What interpolating the spectrum does to the image, at `x` in widths of the padded one."""
    z = np.sqrt(BETA**2 - (np.pi * TAPS * x) ** 2)
    return np.sinh(z) / z * BETA / np.sinh(BETA)


def _taps(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights that err least over the image, given the taper (Fessler and Sutton 2003).

    The Kaiser-Bessel window's own would leave 3 HU in the corners of a field that is full of water.
    """
    first, x = np.ceil(at - TAPS / 2), np.linspace(-0.25, 0.25, 65)[:, None]
    offsets = np.linspace(TAPS / 2 - 1, TAPS / 2, 257)
    waves = np.exp(2j * np.pi * x * np.arange(TAPS)) / _taper(x)
    table = np.linalg.lstsq(waves, np.exp(2j * np.pi * x * offsets))[0].real
    weights = np.stack([np.interp(at - first, offsets, row) for row in table], 1)
    return (first[:, None] + np.arange(TAPS)).astype(np.int32), weights


def _matrix(weights: np.ndarray, columns: np.ndarray, n_columns: int) -> scipy.sparse.csr_array:
    starts = np.arange(len(weights) + 1) * weights[0].size
    return scipy.sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape=(len(weights), n_columns))


@functools.lru_cache(maxsize=8)
def _tables(shape: tuple[int, int], margin: int, n_angles: int) -> _Tables:
    size = 2 * scipy.fft.next_fast_len(max(shape), real=True)
    theta, rho = angles_rad(n_angles)[: n_angles // 8], radial_samples(shape, margin)[1]
    kx, ky = np.outer(np.cos(theta), rho).ravel(), np.outer(np.sin(theta), rho).ravel()
    (ix, wx), (iy, wy) = _taps(kx * size), _taps(ky * size)
    wy *= (np.sinc(kx) * np.sinc(ky))[:, None]  # a pixel is a square, not a point

    width = size + 2 * TAPS
    cell = (iy[:, :, None] + TAPS) * width + ix[:, None, :] + TAPS
    uses = np.bincount(cell.ravel())
    used = np.flatnonzero(uses)
    used = used[np.argsort(padded_length(uses[used]), kind="stable")]  # spares the transpose a shuffle
    number = np.zeros(len(uses), np.int32)
    number[used] = np.arange(len(used))
    interpolate = _matrix(wy[:, :, None] * wx[:, None, :], number[cell], len(used))

    y, x = used // width - TAPS, used % width - TAPS
    column, row = np.stack([x, y, -y, -x], 1) % size, -np.stack([y, x, x, y], 1)  # rows run down, y runs up
    sign = np.where(column > size // 2, -1, 1)
    source = (sign * column % size * size + sign * row % size).ravel()
    select = _matrix(np.ones((source.size, 1)), source, size * (size // 2 + 1))
    signs = np.stack([np.ones_like(sign), sign], -1).reshape(-1, 8).astype(np.int8)
    return _Tables(size, SparseMatrix(select), signs, SparseMatrix(interpolate))


def _pad_around_origin(rows: jax.Array, size: int) -> jax.Array:
    before, after = jnp.split(rows, [rows.shape[1] // 2], 1)
    return jnp.concatenate([after, jnp.zeros((len(rows), size - rows.shape[1]), rows.dtype), before], 1)


def polar_spectrum(image: jax.Array, margin: int, n_angles: int) -> tuple[jax.Array, jax.Array]:
    """Real and imaginary parts, each (angle of half a turn, frequency), about pixel `shape // 2`."""
    rows, columns = image.shape
    size, select, sign, interpolate = _tables((rows, columns), margin, n_angles)
    down, along = (1 / _taper((np.arange(n) - n // 2) / size).astype(image.dtype) for n in image.shape)
    image = image * down[:, None] * along[None]
    across = fft_rows(jnp.fft.rfft, _pad_around_origin(image, size))
    spectrum = fft_rows(jnp.fft.fft, _pad_around_origin(materialise(across.T), size))  # (column, row)
    cells = select(jnp.stack([spectrum.real, spectrum.imag], -1).reshape(-1, 2))
    cells = cells.reshape(-1, 8) * sign
    octants = interpolate(cells).reshape(n_angles // 8, -1, 8)
    octants = materialise(octants.transpose(2, 0, 1))
    real, imaginary = (
        jnp.concatenate([a, b[::-1], c, d[::-1]]) for a, b, c, d in (octants[0::2], octants[1::2])
    )
    return real, imaginary
