"""The Newton systems of a general QP: a sparse LU, and a dense Schur complement for the border."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, lu_solve
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import SuperLU, splu

from svmcli.utils.arrays import Floats, Indices, Mask

MAX_SPARSE_COUNT = 16  # A row or column with more nonzeros is treated as dense.
# A border of variables needs a matrix product in every step; one of constraints can often reuse it.
VARIABLE_BORDER_COST = 2
MAX_CACHED_INACTIVE_FRACTION = 0.1

type LinearSolver = Callable[[Floats], Floats]


class BorderedSystem:
    """The matrix [[P, Aᵀ], [A, 0]]. The border is the unknowns without which it is sparse."""

    def __init__(self, p: sparse.csr_array, a: sparse.csr_array) -> None:
        self._p, self._a, is_border = p, a, _select_border(p, a)
        self._border, self._interior = np.flatnonzero(is_border), np.flatnonzero(~is_border)
        matrix = sparse.vstack([sparse.hstack([p, a.T.tocsr()]), _pad_columns(a, len(is_border))], "csr")
        self._corner = matrix[self._border][:, self._border]
        matrix = matrix[self._interior]
        self._interior_block, self._coupling = matrix[:, self._interior], matrix[:, self._border]
        self._cached_key: tuple[np.ndarray, ...] = ()
        self._cached_product = np.zeros((0, 0))

    def factorize_matrix(self, diagonal: Floats, is_included: Mask) -> LinearSolver:
        """Return the solver of the matrix plus `diagonal`, with the excluded unknowns fixed at 0."""
        in_border, in_interior = is_included[self._border], is_included[self._interior]
        border, interior = self._border[in_border], self._interior[in_interior]
        block = self._interior_block[in_interior][:, in_interior] + sparse.diags_array(diagonal[interior])
        sparse_factor = splu(block.tocsc())
        schur = self._corner[in_border][:, in_border].toarray()
        schur.flat[:: len(border) + 1] += diagonal[border]
        self._subtract_interior(schur, block, sparse_factor, np.flatnonzero(in_interior), in_border)
        # The transpose of the symmetric matrix is in Fortran order, so LAPACK does not copy it.
        dense_factor = lapack.dgetrf(schur.T, overwrite_a=True)[:2] if len(border) else (schur, border)

        def solve_once(rhs: Floats) -> Floats:
            solution = np.zeros(len(rhs))
            solution[interior] = sparse_factor.solve(rhs[interior])
            reduced_rhs = rhs[border] - (solution[self._interior] @ self._coupling)[in_border]
            solution[border] = lu_solve(dense_factor, reduced_rhs, check_finite=False)
            solution[interior] -= sparse_factor.solve((self._coupling @ solution[self._border])[in_interior])
            return solution

        def solve_with_refinement(rhs: Floats) -> Floats:
            solution = solve_once(rhs)
            x, y = np.split(solution, [self._p.shape[0]])
            product = np.r_[self._p @ x + y @ self._a, self._a @ x] + diagonal * solution
            return solution + solve_once(rhs - product)

        return solve_with_refinement

    def _subtract_interior(
        self, schur: Floats, block: sparse.csr_array, factor: SuperLU, interior: Indices, in_border: Mask
    ) -> None:
        """Subtract Bᵀ block⁻¹ B from `schur`, where B is the coupling of `interior` with the border."""
        counts = np.diff(self._coupling.indptr)[interior]
        if not counts.any():
            return
        dense_rows = np.flatnonzero(counts > MAX_SPARSE_COUNT)
        sparse_rows = np.flatnonzero((counts > 0) & (counts <= MAX_SPARSE_COUNT))
        inverse, split = _invert_on_rows(block, factor, np.r_[dense_rows, sparse_rows]), len(dense_rows)
        sparse_part = self._coupling[interior[sparse_rows]][:, in_border]
        product = (sparse_part.T @ (inverse[split:, split:] @ sparse_part)).tocoo()
        schur[product.row, product.col] -= product.data
        if (cross_inverse := inverse[split:, :split]).nnz:
            dense_part = self._coupling[interior[dense_rows]].toarray()[:, in_border]
            cross_product = (sparse_part.T @ cross_inverse) @ dense_part
            schur -= cross_product + cross_product.T
        schur -= self._multiply_dense_rows(interior[dense_rows], inverse[:split, :split], in_border)

    def _multiply_dense_rows(self, rows: Indices, inverse: sparse.csr_array, in_border: Mask) -> Floats:
        """Return Bᵀ inverse B for the `rows` of the coupling B. The last product is cached."""
        # Including a few inactive constraints keeps the product valid when they become active.
        columns = in_border | (np.count_nonzero(~in_border) <= MAX_CACHED_INACTIVE_FRACTION * len(in_border))
        key = rows, columns, inverse.indices, inverse.data
        if not (self._cached_key and all(map(np.array_equal, key, self._cached_key, strict=True))):
            coupling = self._coupling[rows].toarray().compress(columns, axis=1)
            is_dense = inverse.nnz * MAX_SPARSE_COUNT > len(rows) ** 2
            weighted = (inverse.toarray() if is_dense else inverse) @ coupling
            self._cached_key, self._cached_product = key, coupling.T @ weighted
        product, is_selected = self._cached_product, in_border[columns]
        return product if is_selected.all() else product[is_selected].compress(is_selected, axis=1)


def _pad_columns(matrix: sparse.csr_array, column_count: int) -> sparse.csr_array:
    return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], column_count))


def _select_border(p: sparse.csr_array, a: sparse.csr_array) -> Mask:
    """Return a small set of variables and constraints without which the system is sparse."""
    pattern = a.astype(bool).astype(np.float32)

    def complete_border(columns: Mask) -> Mask:
        rows = pattern @ ~columns > MAX_SPARSE_COUNT
        return np.r_[columns | (~rows @ pattern + np.diff(p.indptr) > MAX_SPARSE_COUNT), rows]

    is_dense_column = pattern.sum(axis=0) > MAX_SPARSE_COUNT
    variables, constraints = complete_border(is_dense_column), complete_border(is_dense_column & False)
    # The first rows of a triangular phi are sparse, but in the interior they would change the block of w.
    constraints[a.shape[1] :] |= pattern @ (is_dense_column & ~constraints[: a.shape[1]]) > 0
    return variables if VARIABLE_BORDER_COST * variables.sum() <= constraints.sum() else constraints


def _invert_on_rows(matrix: sparse.csr_array, factor: SuperLU, rows: Indices) -> sparse.csr_array:
    """Return the principal submatrix of the inverse on `rows`.

    The inverse is block diagonal by connected component, so one right-hand side serves a row of each.
    """
    component_count, labels = connected_components(matrix, directed=False)
    labels, order = labels[rows], np.argsort(labels[rows], kind="stable")
    ranks = np.empty(len(rows), np.intp)
    ranks[order] = np.arange(len(rows)) - np.searchsorted(labels[order], labels[order])
    rhs = np.zeros((matrix.shape[0], ranks.max() + 1), order="F")
    rhs[rows, ranks] = 1.0
    membership = sparse.csr_array(
        (np.ones(len(rows)), labels, np.arange(len(rows) + 1)), (len(rows), component_count)
    )
    inverse = membership @ membership.T
    inverse.data = factor.solve(rhs)[rows.repeat(np.diff(inverse.indptr)), ranks[inverse.indices]]
    return inverse
