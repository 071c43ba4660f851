"""Filters slices and samples them on another grid, as products with cosines. The edges are mirrors."""

import functools
from typing import NamedTuple

import numpy as np

from ctjax.physics.arrays import Array, compiled, dot, namespace


class Axis(NamedTuple):
    """New pixel i lies at the old index `first + i * step`."""

    count: int  # type: ignore[assignment]
    first: float = 0.0
    step: float = 1.0

    @property
    def indices(self) -> np.ndarray:
        return self.first + np.arange(self.count) * self.step


def cycles_per_pixel(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Down and across: where `filtered` wants its response."""
    down, across = (np.arange(n, dtype=np.float32) / (2 * n) for n in shape[-2:])
    return down[:, None], across[None]


def filtered(images: Array, response: Array, axes: tuple[Axis, Axis] | None = None) -> Array:
    """(..., row, column) times `response`, sampled on `axes`. What lies outside the images is 0."""
    old = [Axis(n) for n in images.shape[-2:]]
    if namespace(images, response) is np and all(
        _is_crop(*pair) for pair in zip(axes or old, old, strict=True)
    ):
        import scipy.fft  # three times as fast as NumPy's products, and slow to import

        spectrum = scipy.fft.dctn(images, axes=(-2, -1))
        spectrum *= response
        whole = scipy.fft.idctn(spectrum, axes=(-2, -1), overwrite_x=True)
        return whole[..., *(slice(int(axis.first), int(axis.first) + axis.count) for axis in axes or old)]
    bases = [_cosines(own.count, axis) for own, axis in zip(old * 2, (*old, *(axes or old)), strict=True)]
    return _products(images, response, *bases)


def _is_crop(axis: Axis, old: Axis) -> bool:
    return axis.step == 1 and axis.first % 1 == 0 and 0 <= axis.first <= old.count - axis.count


@functools.lru_cache(maxsize=16)
def _cosines(n: int, axis: Axis) -> np.ndarray:
    """(pixel, frequency): the orthonormal cosine transform of `n` pixels, wherever `axis` samples it."""
    at, k = axis.indices[:, None] + 0.5, np.arange(n)
    return (np.cos(np.pi / n * at * k) * np.sqrt((2 - (k == 0)) / n) * ((at >= 0) & (at <= n))).astype("f4")


@compiled()
def _products(images: Array, response: Array, down: Array, across: Array, rows: Array, cols: Array) -> Array:
    spectrum = dot(down.T, dot(images, across))
    return dot(dot(rows, spectrum * namespace(spectrum).broadcast_to(response, spectrum.shape)), cols.T)


def resample_mask(mask: np.ndarray, axes: tuple[Axis, Axis]) -> np.ndarray:
    """Like `filtered` for a (row, column) mask, which is True outside."""
    rows, columns = (
        np.floor(axis.indices + 1.5).clip(0, n + 1).astype(int)
        for axis, n in zip(axes, mask.shape, strict=True)
    )
    return np.pad(mask, 1, constant_values=True)[np.ix_(rows, columns)]
