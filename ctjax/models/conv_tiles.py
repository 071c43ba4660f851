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

from ctjax.physics.numerics import materialise, take

_IM2COL_TILES = 1024
_WINOGRAD_TILES = 256
_FILLER = -(2**10)
"""A row so far before the first that a tile there reads only the zero padding."""


def im2col_kernel_gradient(x: jax.Array, dy: jax.Array, window: Sequence[int], stride: int) -> jax.Array:
    """The gradient of an ungrouped kernel, given the output's, from the windows of a few images at a time."""
    (batch, rows, cols, outputs), channels = dy.shape, x.shape[3]
    count = max(n for n in range(1, max(_IM2COL_TILES // (rows * cols), 1) + 1) if batch % n == 0)
    x = jnp.pad(x, ((0, 0), *[(side // 2, side // 2) for side in window], (0, 0)))
    # Each row of a window is one run of memory.
    x, runs = x.reshape(*x.shape[:2], -1), (1, window[0], window[1] * channels)
    corners = np.indices((count, rows, cols)).reshape(3, -1).T * (1, stride, stride * channels)
    axes = lax.GatherDimensionNumbers(
        offset_dims=(1, 2), collapsed_slice_dims=(0,), start_index_map=(0, 1, 2)
    )

    def term(x: jax.Array, dy: jax.Array) -> jax.Array:
        windows = materialise(lax.gather(x, corners, axes, runs, mode="promise_in_bounds"))
        return windows.reshape(len(corners), -1).T @ dy.reshape(-1, outputs)

    return _sum(term, *(a.reshape(-1, count, *a.shape[1:]) for a in (x, dy))).reshape(*window, -1, outputs)


def winograd(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A 3 x 3 convolution with stride 1, grouped or not."""
    batch, rows, cols, channels = x.shape
    groups = channels // kernel.shape[2]
    weights = _transform(_KERNEL, kernel.reshape(9, kernel.shape[2], groups, -1).swapaxes(1, 2))
    padded, tops = _tile(x)

    def chunk(tops: jax.Array) -> jax.Array:
        y = _transform(_OUTPUT, _transform(_INPUT, _squares(padded, tops, range(6), groups)) @ weights)
        return y.reshape(4, 4, groups, len(tops), -1, y.shape[3]).transpose(3, 0, 4, 1, 2, 5)

    whole_rows, whole_cols = padded.shape[1] - 2, padded.shape[2] - 2
    y = _map(chunk, tops, padded).reshape(-1, whole_cols, kernel.shape[3])
    return y[: batch * whole_rows].reshape(batch, whole_rows, whole_cols, -1)[:, :rows, :cols]


def winograd_kernel_gradient(x: jax.Array, dy: jax.Array, groups: int) -> jax.Array:
    """The gradient of `winograd`'s kernel, given the output's."""
    (x, tops), (dy, _) = _tile(x), _tile(dy)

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


def _tile(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`x` padded to whole tiles, and (chunk, row of tiles): each top row, counted through the whole batch."""
    rows, cols = (-(-size // 4) for size in x.shape[1:3])
    padded = jnp.pad(x, ((0, 0), *[(1, 1 + -size % 4) for size in x.shape[1:3]], (0, 0)))
    tops = np.add.outer(np.arange(len(x)) * padded.shape[1], np.arange(rows) * 4).ravel()
    chunks = math.ceil(len(tops) / max(1, _WINOGRAD_TILES // cols))
    tops = np.pad(tops, (0, -len(tops) % chunks), constant_values=_FILLER)
    return padded, jnp.asarray(tops.reshape(chunks, -1), jnp.int32)


def _squares(padded: jax.Array, tops: jax.Array, span: range, groups: int) -> jax.Array:
    """(pixel of a tile, group, tile, channel of a group): rows and columns `span` of each 6 x 6 tile."""
    width, channels = padded.shape[2:]
    corners = tops[:, None] * width + np.arange(0, width - 2, 4)[None]
    offsets = np.add.outer(np.array(span) * width, span)
    pixels = jnp.maximum(corners.reshape(1, 1, -1) + offsets.reshape(-1, 1, 1), 0)
    index = pixels * groups + np.arange(groups).reshape(1, -1, 1)
    return take(padded.reshape(-1, channels // groups), index)


def after(x: jax.Array, array: jax.Array) -> jax.Array:
    """`array`, but not until `x` is ready.

    XLA starts whatever it can when a program starts, so every layer's buffers would be in memory at once, and
    on a CPU fresh memory costs more than the arithmetic that fills it.
    """
    return jnp.where(x[tuple(size // 2 for size in x.shape)] < -jnp.inf, 0, array)


def _map(chunk: Callable[[jax.Array], jax.Array], tops: jax.Array, x: jax.Array) -> jax.Array:
    """`lax.map` over chunks of `x`."""
    output = jnp.full((len(tops), *jax.eval_shape(chunk, tops[0]).shape), after(x, jnp.ones((), x.dtype)))

    def fill(i: jax.Array, output: jax.Array) -> jax.Array:
        return lax.dynamic_update_index_in_dim(output, chunk(tops[i]), i, 0)

    return lax.fori_loop(0, len(tops), fill, output, unroll=_together(len(tops)))


def _sum(term: Callable[..., jax.Array], *chunks: Any) -> jax.Array:
    zeros = jnp.zeros_like(jax.eval_shape(term, *(array[0] for array in chunks)))
    unroll = _together(len(chunks[0]))
    return lax.scan(lambda total, chunk: (total + term(*chunk), None), zeros, chunks, unroll=unroll)[0]


def _together(chunks: int) -> int:
    """Chunks in one step of a loop. XLA gives each only one core, but each also has to be compiled."""
    return 4 if chunks >= 16 else 1
