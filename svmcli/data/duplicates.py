"""Detection of copied rows, which would leak from the training rows into the test rows of a fold."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from svmcli.utils.arrays import Floats, Indices, Matrix
from svmcli.utils.linalg import find_duplicate_rows

_MAX_EXPECTED_COUNT = 0.5  # A row that chance produces more often than this is not a copy.
_MAX_DISCRETE_VALUES = 20
_MAX_DISCRETE_COPIES = 20
_MAX_COPY_FRACTION = 0.1
_MAX_COLUMNS = 200  # Further columns could only lower a row's probability.


def find_copied_rows(x: Matrix, y: Floats) -> Indices:
    """Return, for each row, the index of the first row that it copies, or its own index.

    A copy equals another row in `x` and `y`, and is improbable under independent columns. So the
    repeated rows of a table with few possible rows are not copies.
    """
    row_count = len(y)
    first, inverse, counts = np.unique(find_duplicate_rows(x, y), return_inverse=True, return_counts=True)
    if len(first) == row_count:
        return np.arange(row_count)
    expected_counts = np.full(len(first), float(row_count))
    for values in itertools.chain(_iter_columns(x), [y]):
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        match_counts = np.bincount(codes)[codes[first]]
        # In a continuous column, a row's own copies are no evidence that its value is common.
        expected_counts *= (match_counts - counts * (len(distinct) > _MAX_DISCRETE_VALUES)) / row_count
    is_copied = (
        (expected_counts < _MAX_EXPECTED_COUNT)
        & (counts <= _MAX_COPY_FRACTION * row_count)
        & ((counts <= _MAX_DISCRETE_COPIES) | (expected_counts == 0))
    )
    return np.where(is_copied[inverse], first[inverse], np.arange(row_count))


def merge_groups(groups: Indices, originals: Indices) -> Indices:
    """Join the `groups` that hold copies of one row, unless that leaves fewer than half of them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    distinct, codes = np.unique(groups, return_inverse=True)
    edges = coo_array((np.ones(len(codes)), (codes, codes[originals])), shape=(len(distinct),) * 2)
    component_count, components = connected_components(edges, directed=False)
    return components[codes].astype(np.intp) if 2 * component_count >= len(distinct) else groups


def _iter_columns(x: Matrix) -> Iterator[Floats]:
    """Yield up to `_MAX_COLUMNS` columns, those with the most nonzero values first."""
    columns = np.argsort(-(x != 0).sum(axis=0), kind="stable")[:_MAX_COLUMNS]
    for column in columns:
        yield x[:, column] if isinstance(x, np.ndarray) else x[:, [column]].toarray().ravel()
