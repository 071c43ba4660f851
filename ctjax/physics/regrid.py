"""Filters a slice and samples it on another grid. It can blur anatomy, but never sharpens it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

from ctjax.data.volume import AIR_HU
from ctjax.physics.numerics import fft_rows

_MIRRORED = 24  # pixels around the image, so that the filter does not wrap around


def _padded(n: int) -> int:
    return scipy.fft.next_fast_len(n + 2 * _MIRRORED, real=True)


def cycles_per_pixel(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Down and across: where `blur` wants its response."""
    down, across = np.fft.fftfreq(_padded(shape[0])), np.fft.rfftfreq(_padded(shape[1]))
    return down.astype(np.float32)[:, None], across.astype(np.float32)[None]


def blur_response(
    shape: tuple[int, ...],
    old_pixel_mm: tuple[float, float],
    new_pixel_mm: tuple[float, float],
    window: Callable[[np.ndarray], np.ndarray],
    aperture_mm: float = 0.0,
) -> np.ndarray:
    """What `blur` multiplies by: `window`, and what the new pixel and aperture blur beyond the old pixel."""
    down, across = (f / mm for f, mm in zip(cycles_per_pixel(shape), old_pixel_mm, strict=True))
    radius = np.hypot(down, across)
    rows, columns = (
        np.sinc(np.clip(f * new, -1, 1)) / np.sinc(f * old)
        for f, old, new in zip((down, across), old_pixel_mm, new_pixel_mm, strict=True)
    )
    footprint = np.minimum(rows * columns * np.sinc(np.minimum(radius * aperture_mm, 1)), 1)
    return (footprint * window(radius)).astype(np.float32)


@jax.jit
def blur(hu: jax.Array, response: jax.Array) -> jax.Array:
    padded = jnp.pad(hu, [(_MIRRORED, _padded(n) - n - _MIRRORED) for n in hu.shape], mode="symmetric")
    spectrum = fft_rows(jnp.fft.fft, fft_rows(jnp.fft.rfft, padded).T) * response.T
    blurred = fft_rows(jnp.fft.irfft, fft_rows(jnp.fft.ifft, spectrum).T, padded.shape[1])
    return blurred[_MIRRORED : _MIRRORED + hu.shape[0], _MIRRORED : _MIRRORED + hu.shape[1]]


@functools.partial(jax.jit, static_argnums=1)
def resample(hu: jax.Array, shape: tuple[int, int], first: jax.Array, step: jax.Array) -> jax.Array:
    """Pixel (i, j) of the result is the source at index `first + (i, j) * step`; outside it there is air."""
    translation = 0.5 - (first + 0.5) / step
    moved = jax.image.scale_and_translate(
        hu - AIR_HU, shape, (0, 1), 1 / step, translation, "lanczos5", False
    )
    return moved + AIR_HU


def resample_padding(padding: Any, shape: tuple[int, int], first: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Like `resample` for a mask, which is True outside the source."""
    rows, columns = (
        np.floor(first[axis] + np.arange(shape[axis]) * step[axis] + 1.5)
        .clip(0, padding.shape[axis] + 1)
        .astype(int)
        for axis in (0, 1)
    )
    return np.pad(padding, 1, constant_values=True)[np.ix_(rows, columns)]
