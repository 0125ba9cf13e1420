"""Operations on dense and sparse matrices. SciPy is imported on demand, since dense prediction needs none."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from svmcli.utils.arrays import Floats, Indices, Matrix

DENSITY_SAMPLE_SIZE = 32


def to_dense(x: Matrix) -> Floats:
    return x if isinstance(x, np.ndarray) else x.toarray()


def stack_rows(blocks: Sequence[Matrix]) -> Matrix:
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    from scipy.sparse import vstack

    return vstack(blocks, format="csr")


def compute_squared_norms(x: Matrix) -> Floats:
    return np.einsum("ij,ij->i", x, x) if isinstance(x, np.ndarray) else x.multiply(x).sum(axis=1)


def compute_pivoted_cholesky(matrix: Floats, tolerance: float) -> tuple[Floats, Indices]:
    """Return L and a permutation p with LLᵀ ≈ matrix[p][:, p].

    The factorization stops at the first pivot below `tolerance` times the largest diagonal entry.
    """
    from svmcli.utils.lapack import factorize_pivoted_cholesky

    return factorize_pivoted_cholesky(matrix, tolerance * matrix.diagonal().max())


def has_many_zeros(x: Floats) -> bool:
    """Return whether more than a third of the values in a sample of rows are zero."""
    sample = x[:: len(x) // DENSITY_SAMPLE_SIZE + 1]
    return bool(3 * np.count_nonzero(sample) < 2 * sample.size)


def find_duplicate_rows(x: Matrix, labels: Floats | None = None) -> Indices:
    """Return, for each row, the index of the first row with equal values and label. NaN equals NaN in `x`."""
    first = unresolved = np.arange(x.shape[0])
    labels = np.zeros(len(first)) if labels is None else labels
    if isinstance(x, np.ndarray):
        # Equal rows have equal random projections. Only groups with a collision need a bytewise comparison.
        direction = np.random.default_rng(0).random(x.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            projections = np.einsum("ij,j->i", np.ascontiguousarray(x), direction) + labels
        _, group_first, group = np.unique(projections, return_index=True, return_inverse=True)
        first = group_first[group]
        later = np.flatnonzero(first != unresolved)
        differs = (x[later] != x[first[later]]).any(axis=1) | (labels[later] != labels[first[later]])
        unresolved = np.flatnonzero(np.isin(first, first[later[differs]]))
    keys = zip(_iter_row_bytes(x[unresolved]), labels[unresolved].tolist(), strict=True)
    first_by_key: dict[tuple[bytes, float], int] = {}
    first[unresolved] = list(map(first_by_key.setdefault, keys, unresolved.tolist(), strict=True))
    return first


def find_unique_rows(x: Floats) -> tuple[Indices, Indices]:
    """Return the first index of each distinct row, in lexicographic order, and each row's index in that."""
    first, inverse = np.unique(find_duplicate_rows(x), return_inverse=True)
    order = np.lexsort(x[first].T[::-1])
    return first[order], np.argsort(order)[inverse]


def _iter_row_bytes(x: Matrix) -> Iterator[bytes]:
    if isinstance(x, np.ndarray):
        return ((row + 0.0).tobytes() for row in x)  # Adding 0.0 turns -0.0 into 0.0.
    x = x.sorted_indices()
    x.eliminate_zeros()
    spans = itertools.starmap(slice, itertools.pairwise(x.indptr))
    return (x.indices[span].tobytes() + x.data[span].tobytes() for span in spans)
