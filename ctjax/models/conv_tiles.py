"""2-D convolutions as matrix products over tiles of the input, in chunks that stay in a CPU's cache.

In Winograd's F(4 x 4, 3 x 3) a 6 x 6 tile gives 4 x 4 outputs with a quarter of the multiplications.
In im2col a tile is one window. Arrays are (batch, row, col, channel), padded by half the window.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_IM2COL_TILES = 1024
_WINOGRAD_TILES = 128
_FILLER = -(2**10)
"""A row so far before the first that a tile there reads only the zero padding."""


def im2col_kernel_gradient(x: jax.Array, dy: jax.Array, window: Sequence[int], stride: int) -> jax.Array:
    """The gradient of an ungrouped kernel, given the output's."""
    padded, tops = _tile(x, window, window, stride, _IM2COL_TILES)
    dy = dy.reshape(-1, *dy.shape[2:])
    dy = jnp.pad(dy, ((0, tops.size - len(dy)), (0, 0), (0, 0))).reshape(len(tops), -1, dy.shape[2])

    def term(tops: jax.Array, dy: jax.Array) -> jax.Array:
        return jnp.einsum("ti,to->io", _windows(padded, tops, window, stride), dy)

    return _sum(term, tops, dy).reshape(*window, x.shape[3], -1)


def winograd(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A 3 x 3 convolution with stride 1, grouped or not."""
    batch, rows, cols, channels = x.shape
    groups = channels // kernel.shape[2]
    weights = _transform(_KERNEL, kernel.reshape(9, kernel.shape[2], groups, -1).swapaxes(1, 2))
    padded, tops = _tile(x, (3, 3), (6, 6), 4, _WINOGRAD_TILES)

    def chunk(tops: jax.Array) -> jax.Array:
        y = _transform(_OUTPUT, _transform(_INPUT, _squares(padded, tops, range(6), groups)) @ weights)
        return y.reshape(4, 4, groups, len(tops), -1, y.shape[3]).transpose(3, 0, 4, 1, 2, 5)

    whole_rows, whole_cols = padded.shape[1] - 2, padded.shape[2] - 2
    y = _map(chunk, tops, padded).reshape(-1, whole_cols, kernel.shape[3])
    return y[: batch * whole_rows].reshape(batch, whole_rows, whole_cols, -1)[:, :rows, :cols]


def winograd_kernel_gradient(x: jax.Array, dy: jax.Array, groups: int) -> jax.Array:
    """The gradient of `winograd`'s kernel, given the output's."""
    (x, tops), (dy, _) = (_tile(array, (3, 3), (6, 6), 4, 2 * _WINOGRAD_TILES) for array in (x, dy))

    def term(tops: jax.Array) -> jax.Array:
        inputs = _transform(_INPUT, _squares(x, tops, range(6), groups))
        outputs = _transform(_OUTPUT.T, _squares(dy, tops, range(1, 5), groups))
        return jnp.einsum("pgti,pgto->pgio", inputs, outputs)

    return _transform(_KERNEL.T, _sum(term, tops)).swapaxes(1, 2).reshape(3, 3, -1, dy.shape[3])


def _toom_cook() -> list[np.ndarray]:
    """Winograd's transforms: polynomials evaluated at five points and infinity, then interpolated."""
    points = np.array([0, 1, -1, 0.5, -2])
    inputs, kernel, output = (np.vstack([np.vander(points, n, True), np.eye(n)[-1]]) for n in (6, 3, 4))
    return [np.kron(matrix, matrix) for matrix in (np.linalg.inv(inputs).T, kernel, output.T)]


_INPUT, _KERNEL, _OUTPUT = _toom_cook()


def _transform(matrix: np.ndarray, tiles: jax.Array) -> jax.Array:
    return jnp.tensordot(matrix.astype(tiles.dtype), tiles, 1)


def _tile(
    x: jax.Array, window: Sequence[int], tile: Sequence[int], step: int, per_chunk: int
) -> tuple[jax.Array, jax.Array]:
    """`x` padded to whole tiles, and (chunk, row of tiles): each top row, counted through the whole batch."""
    rows, cols = counts = [-(-size // step) for size in x.shape[1:3]]
    margins = [
        (side // 2, max(0, (count - 1) * step + extent - size - side // 2))
        for size, side, extent, count in zip(x.shape[1:3], window, tile, counts, strict=True)
    ]
    padded = jnp.pad(x, ((0, 0), *margins, (0, 0)))
    tops = np.add.outer(np.arange(len(x)) * padded.shape[1], np.arange(rows) * step).ravel()
    chunks = math.ceil(len(tops) / max(1, per_chunk // cols))
    tops = np.pad(tops, (0, -len(tops) % chunks), constant_values=_FILLER)
    return padded, jnp.asarray(tops.reshape(chunks, -1), jnp.int32)


def _windows(padded: jax.Array, tops: jax.Array, window: Sequence[int], stride: int) -> jax.Array:
    """(tile, window row * window col * channel). Each row of a window is one run of memory."""
    width, channels = padded.shape[2:]
    lefts = np.arange(0, width - window[1] + 1, stride) * channels
    rows = jnp.maximum(tops[:, None, None] + np.arange(window[0])[None, None], 0)
    starts = jnp.stack(jnp.broadcast_arrays(rows, lefts[None, :, None]), -1).reshape(-1, 2)
    runs = lax.gather(
        padded.reshape(-1, width * channels),
        _store(starts, tops),
        lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(0,), start_index_map=(0, 1)),
        slice_sizes=(1, window[1] * channels),
        mode="promise_in_bounds",
    )
    return _store(runs, tops).reshape(-1, math.prod(window) * channels)


def _squares(padded: jax.Array, tops: jax.Array, span: range, groups: int) -> jax.Array:
    """(pixel of a tile, group, tile, channel of a group): rows and columns `span` of each 6 x 6 tile."""
    width, channels = padded.shape[2:]
    corners = tops[:, None] * width + np.arange(0, width - 2, 4)[None]
    offsets = np.add.outer(np.array(span) * width, span)
    pixels = jnp.maximum(corners.reshape(1, 1, -1) + offsets.reshape(-1, 1, 1), 0)
    index = _store(pixels * groups + np.arange(groups).reshape(1, -1, 1), tops)
    return _store(padded.reshape(-1, channels // groups).at[index].get(mode="promise_in_bounds"), tops)


def _store(x: jax.Array, tops: jax.Array) -> jax.Array:
    """`x`, written to memory: a gather that is fused with its neighbours is not vectorised.

    jaxlib 0.10 drops `optimization_barrier` before it fuses, but it cannot see through an update in place.
    """
    return x.at[(tops[:1],) + (0,) * (x.ndim - 1)].add(0, mode="clip")


def after(x: jax.Array, array: jax.Array) -> jax.Array:
    """`array`, but not until `x` is ready.

    XLA starts whatever it can when a program starts, so every layer's buffers would be in memory at once, and
    on a CPU fresh memory costs more than the arithmetic that fills it.
    """
    return jnp.where(x[tuple(size // 2 for size in x.shape)] < -jnp.inf, 0, array)


def _map(chunk: Callable[[jax.Array], jax.Array], tops: jax.Array, x: jax.Array) -> jax.Array:
    """`lax.map` over chunks of `x`, two at a time, since XLA gives a small batched product only one core."""
    output = jnp.full((len(tops), *jax.eval_shape(chunk, tops[0]).shape), after(x, jnp.ones((), x.dtype)))

    def fill(i: jax.Array, output: jax.Array) -> jax.Array:
        return lax.dynamic_update_index_in_dim(output, chunk(tops[i]), i, 0)

    return lax.fori_loop(0, len(tops), fill, output, unroll=2)


def _sum(term: Callable[..., jax.Array], *chunks: Any) -> jax.Array:
    zeros = jnp.zeros_like(jax.eval_shape(term, *(array[0] for array in chunks)))
    return lax.scan(lambda total, chunk: (total + term(*chunk), None), zeros, chunks)[0]
