"""A fixed sparse matrix that is applied, and transposed, by gathers alone."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ctjax.physics.linear import linear_pair
from ctjax.physics.numerics import materialise, take

UNROLLED = 32  # longer rows are few, and unrolling them would only slow compilation


def padded_length(counts: np.ndarray) -> np.ndarray:
    """Rows are padded to one of a few lengths, so that each length is one dense gather."""
    lengths = np.array([1, 2, 4, 6, 8, 12, 16, 24, 32, *4 ** np.arange(3, 12)])
    return lengths[np.searchsorted(lengths, counts)]


class _Rows:
    """The rows of a matrix in groups of one length, as (length, row) columns and weights."""

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        counts = np.diff(matrix.indptr)
        lengths = np.minimum(padded_length(counts), counts.max())
        self.groups = []
        for length in np.unique(lengths):
            rows, slot = np.flatnonzero(lengths == length), np.arange(length)[:, None]
            entry = np.maximum(matrix.indptr[rows] + np.minimum(slot, counts[rows] - 1), 0)
            weights = matrix.data[entry] * (slot < counts[rows])
            self.groups.append((matrix.indices[entry].astype(np.int32), weights.astype(np.float32)))
        in_order = (np.diff(lengths) >= 0).all()
        self.place = None if in_order else np.argsort(np.argsort(lengths, kind="stable")).astype(np.int32)

    def __call__(self, x: jax.Array) -> jax.Array:
        groups, place = self.groups, self.place
        x = materialise(x)
        parts = [materialise(_weighted_sum(x, columns, weights.astype(x.dtype))) for columns, weights in groups]
        y = jnp.concatenate(parts)
        return y if place is None else materialise(take(materialise(y), place))


def _weighted_sum(x: jax.Array, columns: jax.Array, weights: jax.Array) -> jax.Array:
    if len(columns) > UNROLLED:
        return (take(x, columns) * weights[..., None]).sum(0)
    terms = [take(x, columns[i]) * weights[i][:, None] for i in range(len(columns))]
    return functools.reduce(jnp.add, terms)


class SparseMatrix:
    """`matrix(x)` multiplies `x` of shape (column, anything); its derivatives are as fast."""

    def __init__(self, matrix: scipy.sparse.sparray) -> None:
        self._forward, self._transpose = _Rows(matrix.tocsr()), _Rows(matrix.T.tocsr())

    def __call__(self, x: jax.Array) -> jax.Array:
        return linear_pair(self._forward, self._transpose, x)
