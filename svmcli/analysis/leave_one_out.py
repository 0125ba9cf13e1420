"""The change in f(xᵢ) when row i is left out, computed without refitting.

If no other row changes its status, the free rows F keep solving H(β, b) = constant, where
H = [[K_FF + diag d, Eᵀ], [E, 0]]. Then f(xᵢ) decreases by βᵢSᵢ², where Sᵢ is the row's span: its distance in
feature space from the affine hull of the other free rows. For the squared loss this is exact.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from svmcli.solver.kkt import Certificate
from svmcli.solver.program import QuadraticProgram
from svmcli.utils.arrays import Floats, Indices
from svmcli.utils.lapack import factorize_cholesky, invert_lower_triangle

# Keeps H invertible if free rows are duplicates; a fraction of max Kᵢᵢ.
RELATIVE_JITTER = 1e-11
# A row with a higher leverage is the only one that determines some unpenalized term.
MAX_LEVERAGE = 1 - 1e-9


@dataclass(frozen=True)
class _KKTFactorization:
    row_indices: Indices  # F
    inverse_cholesky: Floats  # L⁻¹, where LLᵀ = K_FF + diag d
    # The QR factors of L⁻¹Eᵀ.
    q: Floats
    r: Floats

    def compute_inverse_factor(self) -> Floats:
        """Return Z, such that ZᵀZ is the block of H⁻¹ for the rows F."""
        projection = self.q @ (self.q.T @ self.inverse_cholesky)
        return np.subtract(self.inverse_cholesky, projection, out=projection)


def find_free_rows(program: QuadraticProgram, certificate: Certificate) -> Indices:
    form = program.form
    return np.setdiff1d(form.row_indices[form.is_free(certificate.t)], np.flatnonzero(certificate.bounded))


def compute_span_changes(program: QuadraticProgram, certificate: Certificate) -> Floats | None:
    """Return βᵢSᵢ² for each row; None if a single free row determines some unpenalized term."""
    form, gram = program.form, program.gram
    jitter = RELATIVE_JITTER * float(gram.diagonal.max())
    factors = _factorize_kkt_matrix(program, find_free_rows(program, certificate), jitter)
    if factors is None:
        return None
    free, bounded = factors.row_indices, np.flatnonzero(certificate.bounded)
    squared_spans = np.zeros(len(gram))
    squared_spans[free] = 1 / _sum_column_squares(factors.compute_inverse_factor()) - form.diagonal[free]
    projected = factors.inverse_cholesky @ gram.block(free, bounded)
    correction = factors.q.T @ projected - solve_triangular(factors.r, form.equalities[:, bounded], trans="T")
    squared_spans[bounded] = (
        gram.diagonal[bounded] - _sum_column_squares(projected) + _sum_column_squares(correction)
    )
    return certificate.beta * np.maximum(squared_spans, 0)


def compute_exact_residuals(program: QuadraticProgram, basis_features: Floats | None) -> Floats | None:
    """Return yᵢ − f(xᵢ) for the squared-loss machine fitted without row i, which is βᵢ/(H⁻¹)ᵢᵢ.

    Leaving out row i also removes column i of `basis_features`: its basis function under the ridge operator.
    """
    factors = _factorize_kkt_matrix(program, np.arange(len(program.gram)), 0.0)
    if factors is None:
        return None
    factor = factors.compute_inverse_factor()
    beta, inverse_diagonal = (factor @ program.form.linear) @ factor, _sum_column_squares(factor)
    if basis_features is None:
        return beta / inverse_diagonal
    # Sherman-Morrison: subtracting φφᵀ from the kernel matrix is a rank-one update of H⁻¹.
    transformed = factor @ basis_features
    cross_term, denominator = np.einsum("ij,ij->j", factor, transformed), 1 - _sum_column_squares(transformed)
    numerator = denominator * beta + cross_term * (beta @ basis_features)
    return numerator / (denominator * inverse_diagonal + cross_term**2)


def _factorize_kkt_matrix(
    program: QuadraticProgram, rows: Indices, jitter: float
) -> _KKTFactorization | None:
    """Return None if H is singular, or would be without one of `rows`."""
    unpenalized = program.form.equalities[:, rows].T
    term_count = unpenalized.shape[1]
    if term_count and (
        len(rows) <= term_count
        or np.linalg.matrix_rank(unpenalized) < term_count
        or _sum_column_squares(np.linalg.qr(unpenalized)[0].T).max() > MAX_LEVERAGE
    ):
        return None
    matrix = program.gram.block(rows, rows)
    if len(rows):
        matrix.flat[:: len(rows) + 1] += np.maximum(program.form.diagonal[rows], jitter)
        try:
            cholesky = factorize_cholesky(matrix)
        except np.linalg.LinAlgError:
            return None
        program.gram.runtime.check_deadline()
        matrix = invert_lower_triangle(cholesky)
        program.gram.runtime.check_deadline()
    return _KKTFactorization(rows, matrix, *np.linalg.qr(matrix @ unpenalized))


def _sum_column_squares(matrix: Floats) -> Floats:
    return np.einsum("ij,ij->j", matrix, matrix)
