"""The whole denoiser as one function of arrays: the network, and the guards that keep anatomy from it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ctjax.data.noise import TISSUE_HU
from ctjax.models.kinds import Denoiser
from ctjax.physics.numerics import matmul

_MOST_MEDIANS = 8  # 5.4 standard deviations of Gaussian noise
_AGREE_HU = 3.0  # slices that differ by much less are averaged, which moves nothing by over 1.3 HU


@dataclasses.dataclass(frozen=True)
class Guarded:
    """A denoiser as users get it.

    Attributes:
        keeps_coarse: Whether what is coarse comes from the scan itself.
        tile: The longest side that passes through the network at once, which bounds its memory.
    """

    network: Denoiser
    keeps_coarse: bool
    tile: int

    def __call__(self, operands: tuple[Any, Any, Any], slices_hu: jax.Array) -> jax.Array:
        """(variables, sigma in pixels (2,), strength), (batch, 3 slices, row, col) -> (batch, row, col)."""
        variables, sigma, strength = operands
        apply: Callable[..., Any] = functools.partial(self.network.apply, variables, train=False)
        for axis in (1, 2):
            apply = functools.partial(_in_tiles, apply, self, axis)
        middle = slices_hu[:, 1]
        change = apply(jnp.moveaxis(slices_hu, 1, -1))[..., 0] - middle
        if self.network.noise_free:
            change = jax.vmap(_limited)(middle, change)
        if self.keeps_coarse:
            change += jnp.where(change == 0, 0, _coarse_correction(slices_hu, change, sigma))
        return middle + strength * change


def _limited(slice_hu: jax.Array, change: jax.Array) -> jax.Array:
    """A change that is far above the slice's usual one is fine detail, and not noise."""
    sizes = jnp.abs(change[::3, ::3])
    counted = (sizes > 0) & (slice_hu[::3, ::3] > TISSUE_HU)
    most = _MOST_MEDIANS * _median(jnp.where(counted, sizes, jnp.inf).ravel(), counted.sum())
    return jnp.clip(change, -most, most)


def _median(x: jax.Array, count: jax.Array) -> jax.Array:
    """Of the `count` lowest of positive floats, which have the order of their bits. A sort takes 4 ms."""
    bits, ranks = lax.bitcast_convert_type(x, jnp.int32), jnp.stack([jnp.maximum(count - 1, 0), count]) // 2

    def try_bit(i: jax.Array, found: jax.Array) -> jax.Array:
        higher = found | 1 << 30 - i
        return jnp.where((bits < higher[:, None]).sum(1) <= ranks, higher, found)

    found = lax.fori_loop(0, 31, try_bit, jnp.zeros(2, jnp.int32))
    return x[jnp.argmax(bits == found[:, None], 1)].mean()


def _coarse_correction(slices_hu: jax.Array, change: jax.Array, sigma: jax.Array) -> jax.Array:
    """Takes what is coarse from the scan itself.

    CT noise has little power at that scale, but a faint lesion has much, and a network dims it.
    """
    apart = jnp.diff(slices_hu, 2, axis=1)[:, 0] / 3  # their mean, less the middle
    down, across = (_gaussian(sigma[i], size) for i, size in enumerate(change.shape[1:]))
    undone, apart = (matmul(down, matmul(x, across)) for x in (-change, apart))
    return undone + apart * jnp.exp(-jnp.minimum((apart / _AGREE_HU) ** 2, 30))


def _gaussian(sigma: jax.Array, size: int) -> jax.Array:
    """The symmetric matrix of a Gaussian filter with mirrored edges."""
    index = jnp.arange(size)
    taps = jnp.fft.irfft(jnp.exp(-0.5 * jnp.minimum(np.pi * sigma * index / size, 6) ** 2), 2 * size)
    return taps[jnp.abs(index[:, None] - index)] + taps[index[:, None] + index + 1]


def _in_tiles(apply: Callable[..., jax.Array], guarded: Guarded, axis: int, x: jax.Array) -> jax.Array:
    """`apply(x)`, from pieces of an axis that start at whole cells and overlap by the network's reach."""
    size, cell = x.shape[axis], guarded.network.cell
    if size <= guarded.tile:
        return apply(x)

    def whole_cells(length: float) -> int:
        return int(-(-length // cell)) * cell

    core, reach = whole_cells(size / -(-size // guarded.tile)), whole_cells(guarded.network.reach)
    starts = np.arange(0, size, core)
    firsts = np.minimum(starts - reach, whole_cells(size) - core - 2 * reach).clip(0)  # so most share a shape
    tiles: list[jax.Array] = []
    for length, same in itertools.groupby(firsts.tolist(), lambda first: min(core + 2 * reach, size - first)):
        cut = functools.partial(lax.dynamic_slice_in_dim, x, slice_size=length, axis=axis)
        tiles.extend(lax.map(lambda first, cut=cut: apply(cut(first)), np.array(list(same))))
    kept = zip(tiles, (starts - firsts).tolist(), np.minimum(core, size - starts).tolist(), strict=True)
    return jnp.concatenate([lax.slice_in_dim(tile, at, at + n, axis=axis) for tile, at, n in kept], axis)
