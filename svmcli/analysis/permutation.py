"""The rows that change when one feature is permuted, for each feature of a dense or sparse matrix."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from svmcli.data.schema import Schema
from svmcli.utils.arrays import Floats, Indices, Matrix

MAX_BLOCK_VALUES = 2**20  # Stored values and decision values of a sparse block, beyond its last feature.


class PermutedBlock(NamedTuple):
    """Row k of `x` is row `row_indices[k]` with feature `feature_indices[k]` permuted.

    `feature_indices` is ascending, and all rows of a feature are in one block.
    """

    feature_indices: Indices
    row_indices: Indices
    x: Matrix


def iter_permuted_blocks(
    x: Matrix, schema: Schema, permutation: Indices, machine_count: int
) -> Iterator[PermutedBlock]:
    """Row i receives the feature of row `permutation[i]`. Rows that are not yielded are unchanged."""
    if isinstance(x, np.ndarray):
        return _iter_dense_blocks(x, schema, permutation)
    return _iter_sparse_blocks(x, schema, permutation, machine_count)


def _iter_dense_blocks(x: Floats, schema: Schema, permutation: Indices) -> Iterator[PermutedBlock]:
    for feature_index, columns in enumerate(schema.encoded_slices.values()):
        values = x[permutation, columns]
        if len(row_indices := np.flatnonzero((values != x[:, columns]).any(axis=1))):
            permuted_x = x[row_indices]
            permuted_x[:, columns] = values[row_indices]
            yield PermutedBlock(np.full(len(row_indices), feature_index), row_indices, permuted_x)


def _iter_sparse_blocks(
    x: Matrix, schema: Schema, permutation: Indices, machine_count: int
) -> Iterator[PermutedBlock]:
    """A stored value changes at most two rows: the one that has it, and the one that receives it."""
    row_count, row_sizes = x.shape[0], np.diff(x.indptr)
    widths = [feature.encoded_width for feature in schema.features]
    feature_by_column = np.repeat(np.arange(len(widths)), widths)
    source_rows = np.repeat(np.arange(row_count), row_sizes)
    changed_rows = np.array([source_rows, np.argsort(permutation)[source_rows]])
    keys = np.unique(feature_by_column[x.indices] * row_count + changed_rows)
    feature_indices, row_indices = np.divmod(keys, row_count)

    def mask_entries(rows: Matrix, features: Indices, keep_feature: bool) -> Matrix:
        """Keep only the feature `features[k]` of row k, or only its other features."""
        is_in_feature = feature_by_column[rows.indices] == np.repeat(features, np.diff(rows.indptr))
        rows.data[is_in_feature != keep_feature] = 0
        return rows

    sizes = row_sizes[row_indices] + row_sizes[permutation[row_indices]] + machine_count
    feature_starts = find_run_starts(feature_indices)
    block_starts = feature_starts[find_run_starts(np.cumsum(sizes)[feature_starts] // MAX_BLOCK_VALUES)]
    for start, stop in itertools.pairwise([*block_starts, len(keys)]):
        features, rows = feature_indices[start:stop], row_indices[start:stop]
        retained = mask_entries(x[rows], features, keep_feature=False)
        received = mask_entries(x[permutation[rows]], features, keep_feature=True)
        yield PermutedBlock(features, rows, retained + received)


def find_run_starts(values: Indices) -> Indices:
    """Return the index at which each run of equal, non-negative `values` starts."""
    return np.flatnonzero(np.diff(values, prepend=-1))
