"""Compaction of a sparse matrix whose columns are mostly empty, so that cost follows the stored values."""

from typing import Self

import msgspec
import numpy as np

from svmcli.errors import ModelError
from svmcli.utils.arrays import Indices, Matrix

_MIN_COLUMN_COUNT = 10_000


class StoredColumns(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The columns that hold a training value, and one empty column, `remainder`.

    `remainder` receives the norm of a new row's values in the empty columns. Inner products with the
    training rows and Euclidean distances to them are therefore those of the full matrix.
    """

    column_count: int
    indices: tuple[int, ...]  # Ascending, from 0. They include `remainder`.
    remainder: int

    def __post_init__(self) -> None:
        if self.remainder not in self.indices or (np.diff([-1, *self.indices, self.column_count]) <= 0).any():
            raise ModelError("stored column indices must ascend below column_count and include remainder")

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> Self | None:
        """Return None unless the CSR `matrix` is wide and has more columns than values."""
        if matrix.shape[1] <= max(_MIN_COLUMN_COUNT, matrix.nnz):
            return None
        used = np.unique(matrix.indices)
        remainder = int(np.setdiff1d(np.arange(len(used) + 1), used)[0])
        return cls(matrix.shape[1], tuple(np.union1d(used, [remainder]).tolist()), remainder)

    def compact(self, matrix: Matrix) -> Matrix:
        from scipy.sparse import coo_array, csr_array

        entries, indices = coo_array(matrix), np.array(self.indices)
        columns = np.minimum(np.searchsorted(indices, entries.col), len(indices) - 1)
        is_stored = (indices[columns] == entries.col) & (entries.col != self.remainder)
        norms = np.zeros(matrix.shape[0])
        np.hypot.at(norms, entries.row[~is_stored], entries.data[~is_stored])
        norm_rows = np.flatnonzero(norms)
        coordinates = (
            np.r_[entries.row[is_stored], norm_rows],
            np.r_[columns[is_stored], np.full(len(norm_rows), self.indices.index(self.remainder))],
        )
        values = np.r_[entries.data[is_stored], norms[norm_rows]]
        return csr_array((values, coordinates), shape=(matrix.shape[0], len(indices)))


def expand_columns(x: Matrix, indices: Indices, column_count: int) -> Matrix:
    """Return a CSR matrix whose column `indices[j]` is column j of `x`."""
    from scipy.sparse import csr_array

    x = csr_array(x)
    return csr_array((x.data, indices[x.indices], x.indptr), shape=(x.shape[0], column_count))
