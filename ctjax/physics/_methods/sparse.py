"""A fixed sparse matrix that is applied, and transposed, by gathers alone."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ctjax.physics._methods.linear import linear_pair
from ctjax.physics.numerics import materialise, take

UNROLLED = 16  # XLA fuses this many gathers into one pass; longer rows are summed in pieces


def padded_length(counts: np.ndarray) -> np.ndarray:
    """Rows are padded to one of a few lengths, so that each length is one dense gather."""
    lengths = np.array([1, 2, 4, 6, 8, 12, 16, 32, *4 ** np.arange(3, 12)])
    return lengths[np.searchsorted(lengths, counts)]


class _Rows:
    """The rows of a matrix in groups of one length, as (term, piece, row) columns and weights."""

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        counts = np.diff(matrix.indptr)
        lengths = padded_length(counts)
        self.groups = []
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            slot = np.arange(length, dtype=np.int32).reshape(min(length, UNROLLED), -1, 1)
            entry = np.maximum(matrix.indptr[rows] + np.minimum(slot, counts[rows] - 1), 0)
            weights = matrix.data[entry] * (slot < counts[rows])
            self.groups.append((matrix.indices[entry].astype(np.int32), weights.astype(np.float32)))
        in_order = (np.diff(lengths) >= 0).all()
        self.place = None if in_order else np.argsort(np.argsort(lengths, kind="stable")).astype(np.int32)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = materialise(x)
        y = jnp.concatenate([_weighted_sum(x, *group) for group in self.groups])
        return y if self.place is None else materialise(take(materialise(y), self.place))


def _weighted_sum(x: jax.Array, columns: np.ndarray, weights: np.ndarray) -> jax.Array:
    terms = [
        take(x, column.ravel()) * weight.reshape(-1, 1)
        for column, weight in zip(columns, weights, strict=True)
    ]
    pieces = materialise(functools.reduce(jnp.add, terms))
    return pieces.reshape(*columns.shape[1:], -1).sum(0)


class SparseMatrix:
    """`matrix(x)` multiplies `x` of shape (column, anything); its derivatives are as fast."""

    def __init__(self, matrix: scipy.sparse.sparray) -> None:
        self._forward, self._transpose = _Rows(matrix.tocsr()), _Rows(matrix.T.tocsr())

    def __call__(self, x: jax.Array) -> jax.Array:
        return linear_pair(self._forward, self._transpose, x)
