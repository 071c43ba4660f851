"""A fixed sparse matrix that is applied by gathers alone: XLA's scatter is ten times slower."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ctjax.physics.numerics import materialise, take

UNROLLED = 16  # XLA fuses this many gathers into one pass; longer rows are summed in pieces


def length_class(counts: np.ndarray, lengths: tuple[int, ...]) -> np.ndarray:
    """Rows are padded to one of a few lengths. Each is one dense gather, and one more kernel to compile."""
    return np.searchsorted(lengths, counts).astype(np.int8)


def weighted_sum(x: jax.Array, columns: np.ndarray, weights: np.ndarray) -> jax.Array:
    """Sums of rows of `x` (entry, lane), by `columns` and `weights` (row, term)."""
    # Behind a barrier, or XLA would fold each term's slice into a table of its own, slowly.
    x, index, weight = materialise((x, jnp.asarray(columns), jnp.asarray(weights)))
    terms = [take(x, index[:, k]) * weight[:, k : k + 1] for k in range(columns.shape[1])]
    return functools.reduce(jnp.add, terms)


def padded_rows(matrix: scipy.sparse.csr_array, length: int, unused: int = 0) -> list[np.ndarray]:
    """Columns and weights, each (row, term). Weights of 0 in the column `unused` fill the rows."""
    filled = np.arange(length, dtype=np.int32) < np.diff(matrix.indptr)[:, None]
    columns, weights = np.full(filled.shape, unused, np.int32), np.zeros(filled.shape, np.float32)
    columns[filled], weights[filled] = matrix.indices, matrix.data
    return [columns, weights]


class SparseMatrix:
    """`matrix(x)` multiplies `x` (column, lane). The rows must come in the order of their `length_class`."""

    def __init__(self, matrix: scipy.sparse.csr_array, lengths: tuple[int, ...]) -> None:
        counts = np.diff(matrix.indptr)
        ends = np.cumsum(np.bincount(length_class(counts, lengths)))
        self.tables: dict[int, list[np.ndarray]] = {}  # by terms a piece: columns and weights
        self.groups: list[tuple[int, int, int, int]] = []  # terms, first piece, pieces a row, rows
        for start, end in itertools.pairwise(np.unique([0, *ends])):
            terms = min(longest := int(counts[start:end].max()), UNROLLED)
            tables = padded_rows(matrix[start:end], longest + -longest % terms)
            tables = [x.reshape(len(x), -1, terms).swapaxes(0, 1).reshape(-1, terms) for x in tables]
            before = self.tables.get(terms, [x[:0] for x in tables])
            self.tables[terms] = [np.concatenate(parts) for parts in zip(before, tables, strict=True)]
            self.groups.append((terms, len(before[0]), -(-longest // terms), end - start))

    def __call__(self, x: jax.Array) -> jax.Array:
        pieces = {terms: materialise(weighted_sum(x, *tables)) for terms, tables in self.tables.items()}
        return jnp.concatenate(
            [
                pieces[terms][first : first + count * rows].reshape(count, rows, -1).sum(0)
                for terms, first, count, rows in self.groups
            ]
        )
