"""Draws FBP's noise straight into the image, with each point's own strength and direction of streaks.

One white field is filtered once for each angular harmonic, and the results are blended point by point. That
costs a few FFTs and no projector, and a patch costs only its own size.
"""

import functools
import itertools
from typing import Any

import numpy as np

from ctjax.physics.arrays import Array, compiled, dot, for_each, hats, namespace
from ctjax.physics.photons import root
from ctjax.simulation.rays import ANGLES_RAD, through
from ctjax.simulation.source import Source

type Shape = tuple[int, int]

_CACHED_PIXELS = 2**16  # NumPy is fastest on this many at a time
_UNIT = 2**15 * (2 / 3) ** 0.5


@functools.lru_cache(maxsize=32)
def field_shape(shape: Shape) -> Shape:
    """Of the periodic field that an image is cut from: quick to transform, and not too small."""
    rows, columns = (
        next(m for m in itertools.count(max(n, 32)) if m % 2 == 0 and 30**12 % m == 0) for n in shape
    )
    return rows, columns


@compiled("shape")
def white(key: Any, draws: Array, shape: Shape) -> Array:
    """(draw, row, 2 x frequency): real and imaginary parts in turn, each of variance 1/2 times `_UNIT`^2.

    They are uniform, which is cheapest, and each pixel is the sum of so many that it is Gaussian. With a JAX
    key, each number in `draws` always gives the same field.
    """
    rows, columns = field_shape(shape)
    if isinstance(key, np.random.Generator):
        size = len(draws) * rows * (columns + 2)
        numbers: Array = key.integers(2**64, size=size // 4, dtype=np.uint64).view(np.int16)
    else:
        import jax

        size = rows * (columns // 2 + 1)
        bits = for_each(lambda i: jax.random.bits(jax.random.fold_in(key, i), (size,), "uint32"), draws)
        numbers = jax.lax.bitcast_convert_type(bits, np.int16)
    return numbers.reshape(len(draws), rows, columns + 2).astype(np.float32)


def rays_at_knots(
    source: Source, inverse: Array, corner_mm: Array, pixel_mm: Array, shape: Shape, harmonics: int
) -> Array:
    """(slice, angle, knot, knot): `inverse` at even knots over an image. Few harmonics need few of both."""
    apart, every = (8, 1) if harmonics > 2 else (16, 2)
    down, across = (
        corner_mm[i] - source.centre_mm[i] + np.linspace(0, n - 1, n // apart + 2, dtype="f4") * pixel_mm[i]
        for i, n in enumerate(shape)
    )
    return through(inverse, source.bin_mm, down[:, None], across[None], every)


def between_knots(values: Array, shape: Shape) -> Array:
    """(..., knot, knot) to (..., row, column)."""
    rows, columns = (_spread(n, knots) for n, knots in zip(shape, values.shape[-2:], strict=True))
    tall = dot(rows, values)
    return dot(tall.reshape(-1, tall.shape[-1]), columns.T).reshape(*tall.shape[:-1], -1)


@functools.lru_cache(maxsize=32)
def _spread(count: int, knots: int) -> np.ndarray:
    return hats(np.linspace(0, knots - 1, count), knots)


def painted(white: Array, spectrum: Array, variance: Array, shape: Shape, harmonics: int) -> Array:
    """(slice, row, column) of noise.

    Args:
        white: As from `white`.
        spectrum: A quadrant, whose mean is 1.
        variance: (slice, angle, knot, knot), in HU^2: a point's, if all its rays were as this one.
    """
    xp, (rows, columns) = namespace(white, spectrum, variance), field_shape(shape)
    down, across, waves = _frequencies((rows, columns), len(spectrum), harmonics)
    amplitude = root(dot(dot(down, spectrum), across.T)) / _UNIT
    filters, weights = (amplitude[None] * waves).astype(np.float32), _weights(variance, harmonics)
    if xp is np:
        import scipy.fft  # faster than NumPy's, and slow to import

        noise, size = np.empty((len(white), *shape), np.float32), max(_CACHED_PIXELS // (rows * columns), 1)
        for part in (slice(start, start + size) for start in range(0, len(white), size)):
            noise[part] = _blended(
                scipy.fft, white[part].view(np.complex64), filters, weights[:, part], shape
            )
        return noise
    return for_each(
        lambda x, own: _blended(xp.fft, x[:, ::2] + 1j * x[:, 1::2], filters, own, shape),
        white,
        weights.swapaxes(0, 1),
    )


def _blended(fft: Any, white: Array, filters: Array, weights: Array, shape: Shape) -> Array:
    noise = 0
    for one, weight in zip(filters, weights, strict=True):
        field = fft.irfft2(white * one[(None,) * (white.ndim - 2)], field_shape(shape), norm="ortho")
        weight = between_knots(weight, shape)
        weight *= field[..., : shape[0], : shape[1]]
        noise += weight
    return noise


def _waves(angles_rad: np.ndarray, harmonics: int) -> np.ndarray:
    """(wave, ...): orthonormal over half a turn."""
    turning = [2**0.5 * f(2 * m * angles_rad) for m in range(1, harmonics + 1) for f in (np.cos, np.sin)]
    return np.stack([np.ones_like(angles_rad), *turning]).astype(np.float32)


@functools.lru_cache(maxsize=4)
def _frequencies(shape: Shape, size: int, harmonics: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrices that take a quadrant to a real FFT's half plane, and the waves there."""
    down, across = np.fft.fftfreq(shape[0]), np.fft.rfftfreq(shape[1])
    rows, columns = (hats(np.abs(f) * 2 * (size - 1), size) for f in (down, across))
    columns[[0, -1]] *= 2  # a real FFT drops half of what these hold
    return rows, columns, _waves(np.arctan2(down[:, None], across).astype(np.float32), harmonics)


def _weights(variance: Array, harmonics: int) -> Array:
    """(wave, slice, knot, knot): the amplitude's harmonics, scaled up for those that are left out."""
    count, angles, *knots = variance.shape
    waves = _waves(ANGLES_RAD[:: len(ANGLES_RAD) // angles], harmonics)
    weights = dot(waves, (variance if harmonics == 1 else root(variance)).reshape(count, angles, -1))
    weights = weights.swapaxes(0, 1).reshape(-1, count, *knots)
    if harmonics == 1:  # the one whose square has the variance's own, and so its strength of streaks
        xp = namespace(weights)
        lacking = root(weights[0] ** 2 - (weights[1:] ** 2).sum(0))
        weights = xp.concatenate([weights[:1] + lacking[None], weights[1:]]) / (weights[:1] + 1e-20)
    return weights * root(variance.mean(1) / ((weights**2).sum(0) + 1e-20))[None]
