"""The Gram matrix K + κ of a machine whose b is penalised, and so is the weight of a constant feature."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from svmcli.kernels.gram import GramMatrix, LinearGramMatrix, RowWriter
from svmcli.utils.arrays import Floats, Indices


def add_kernel_offset(gram: GramMatrix, offset: float) -> GramMatrix:
    """Return `gram` plus `offset` in every entry. A feature matrix gains the last column √offset."""
    if (features := gram.feature_matrix) is None:
        return OffsetGramMatrix(gram.point_indices, gram.runtime, gram, offset)
    rows, column = features.get_rows(np.arange(len(gram))), np.full((len(gram), 1), offset**0.5)
    x = sparse.hstack([rows, column], "csr") if sparse.issparse(rows) else np.c_[rows, column]
    return LinearGramMatrix.from_features(x, gram.runtime)


def compute_offset_bias(offset: float, beta: Floats, w: Floats | None) -> float:
    """Return the b that a solution on the result of `add_kernel_offset` contains."""
    return float(offset * beta.sum() if w is None else offset**0.5 * w[-1])


@dataclass(frozen=True)
class OffsetGramMatrix(GramMatrix):
    source: GramMatrix  # Its `point_indices` and `runtime` are ignored.
    offset: float

    @cached_property
    def _gram(self) -> GramMatrix:
        return replace(self.source, point_indices=self.point_indices, runtime=self.runtime)

    @property
    def diagonal(self) -> Floats:
        return self._gram.diagonal + self.offset

    @property
    def entry_cost(self) -> float:
        return self.source.entry_cost

    @property
    def working_dtype(self) -> np.dtype:
        return self.source.working_dtype

    def to_float64(self) -> GramMatrix:
        return replace(self, source=self.source.to_float64())

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return self._gram.block(rows, columns) + self.offset

    def matvec(
        self, coefficients: Floats, rows: Indices | None = None, single_precision: bool = False
    ) -> Floats:
        return self._gram.matvec(coefficients, rows, single_precision) + self.offset * coefficients.sum()

    def make_row_writer(self) -> RowWriter:
        write_source_rows = self._gram.make_row_writer()

        def write_rows(rows: Indices, out: Floats, slots: Indices) -> None:
            write_source_rows(rows, out, slots)
            for slot in slots:
                out[slot] += self.offset

        return write_rows

    def fill_array(self, out: Floats) -> None:
        self._gram.fill_array(out)
        out += self.offset
