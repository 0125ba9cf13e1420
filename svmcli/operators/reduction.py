"""Reduction of a network with kernel matrix K and penalty matrix D to a dual in G = K D⁻¹ K."""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy.linalg
from scipy.sparse import diags_array

from svmcli.errors import NoSolutionError
from svmcli.kernels.factorization import is_positive_definite
from svmcli.kernels.gram import DenseGramMatrix, GramMatrix, LinearGramMatrix
from svmcli.operators.null_space import NullSpaceBasis
from svmcli.solver.kkt import Certificate
from svmcli.utils.arrays import Floats, Matrix
from svmcli.utils.lapack import factorize_pivoted_cholesky, invert_lower_triangle
from svmcli.utils.runtime import Runtime

# The limits of a reduction that stores K: it holds up to four float64 matrices of that size.
MAX_DENSE_ROW_COUNT = 6000
BYTES_PER_MATRIX_ENTRY = 32
# Relative to the norm of D, an eigenvalue below this is zero.
ZERO_EIGENVALUE_TOLERANCE = 1e-13
# Relative to the norm of D, an eigenvalue below minus this is not rounding error.
NEGATIVE_EIGENVALUE_TOLERANCE = 1e-9
# A negative eigenvalue measures the rounding error; positive ones up to this multiple of it are also zero.
ROUNDING_ERROR_MARGIN = 10
# A null vector v of D is unpenalised only if ‖Kv‖ exceeds this fraction of ‖K‖. Otherwise its penalty is
# too small to compute rather than zero, and v is excluded from the expansion.
MIN_NULL_IMAGE_NORM = 1e-5
# A detrended target below this fraction of the target is rounding error.
ZERO_TARGET_TOLERANCE = 1e-14
# Forming G = ΦΦᵀ squares the condition number, but with more features than this a solve in w is too slow.
MAX_FEATURE_COUNT = 500
# Above this, D is factorised by Cholesky if possible, which is many times faster than diagonalising it.
MAX_DIAGONALIZED_ROWS = 300
PRODUCT_BLOCK_ROWS = 768  # Large enough for BLAS; one block takes at most 0.2 s.


@dataclass(frozen=True)
class Expansion:
    """f = Σ aⱼk(xⱼ, ·) + b + Tγ"""

    a: Floats
    b: float
    gamma: Floats
    fitted: Floats


@dataclass(frozen=True)
class Reduction:
    kernel_gram: GramMatrix  # K
    gram: GramMatrix  # G
    null_space: NullSpaceBasis  # Of the columns T and KN.
    features: Floats | None = None  # Φ, with ΦΦᵀ = G. None if D = K, so that a = β.
    inverse_sqrt_penalty: Matrix = None  # Maps w to a.
    penalty_null_vectors: Floats | None = None  # N

    def detrend_target(self, y: Floats) -> Floats:
        """Remove the null-space component of `y`, which affects only b and γ but would cost precision."""
        residual = self.null_space.project_out(y)
        is_nonzero = np.abs(residual).max() > ZERO_TARGET_TOLERANCE * np.abs(y).max()
        return residual if is_nonzero else np.zeros(len(y))

    def build_arguments(self, y: Floats, costs: Floats, epsilon: float | None) -> dict[str, Any]:
        """Return the keyword arguments of `formulations.operator_network`."""
        return {"y": self.detrend_target(y), "c": costs, "free": self.null_space.basis, "epsilon": epsilon}

    def recover_expansion(self, y: Floats, certificate: Certificate) -> Expansion:
        trend = y - self.detrend_target(y) + self.null_space.basis @ certificate.multipliers
        fitted = certificate.fitted + trend
        a = certificate.beta
        if self.features is not None:
            w = certificate.beta @ self.features if certificate.w is None else certificate.w
            a = self.inverse_sqrt_penalty @ w
        if self.gram is not self.kernel_gram:
            trend = fitted - self.kernel_gram.matvec(a)
        b, gamma = self.null_space.fit_coefficients(trend)
        if self.penalty_null_vectors is None:
            return Expansion(a, b, gamma, fitted)
        gamma, null_coefficients = np.split(gamma, [len(gamma) - self.penalty_null_vectors.shape[1]])
        return Expansion(a + self.penalty_null_vectors @ null_coefficients, b, gamma, fitted)


def reduce_green_kernel(gram: GramMatrix, null_space: NullSpaceBasis, is_conditional: bool) -> Reduction:
    """Reduce D = K. A conditionally positive definite K is projected onto Tᵀβ = 0, where it is convex."""
    if not is_conditional:
        return Reduction(gram, gram, null_space)
    projected = DenseGramMatrix.from_array(null_space.project_matrix(gram.to_array()), gram.runtime)
    return Reduction(gram, projected, null_space)


def check_convexity(reduction: Reduction) -> None:
    """Raise `NoSolutionError` unless G is positive semidefinite up to the rounding error of K."""
    matrix, max_entry = reduction.gram.to_array(), float(np.abs(reduction.kernel_gram.to_array()).max())
    if not is_positive_definite(matrix, NEGATIVE_EIGENVALUE_TOLERANCE * max_entry):
        _validate_spectrum(np.linalg.eigvalsh(matrix), max_entry)


def reduce_ridge_penalty(gram: GramMatrix, null_space: NullSpaceBasis, weights: Floats) -> Reduction:
    """Reduce D = diag(1 / weights): a row of weight 2 equals two rows that each take half its coefficient."""
    return _reduce_to_features(gram, null_space, gram.to_array(), diags_array(np.sqrt(weights)))


def reduce_general_penalty(
    gram: GramMatrix, penalty: Floats, columns: Floats, has_bias: bool, is_conditional: bool
) -> Reduction:
    """Reduce D = `penalty`, with T = `columns`. If `is_conditional`, constrain the expansion to Tᵀa = 0."""
    kernel_matrix, given_null_space = gram.to_array(), NullSpaceBasis.from_columns(columns, has_bias)
    if len(penalty) > MAX_DIAGONALIZED_ROWS:
        reduction = _reduce_by_cholesky(gram, kernel_matrix, penalty, given_null_space, is_conditional)
        if reduction is not None:
            return reduction
    if is_conditional:
        feasible_basis = scipy.linalg.null_space(given_null_space.basis.T)
        eigenvalues, eigenvectors = np.linalg.eigh(feasible_basis.T @ penalty @ feasible_basis)
        eigenvectors = feasible_basis @ eigenvectors
    else:
        eigenvalues, eigenvectors = np.linalg.eigh(penalty)
    gram.runtime.check_deadline()
    penalty_norm = _validate_spectrum(eigenvalues, float(np.abs(penalty).max()))
    is_penalized = eigenvalues > max(
        ZERO_EIGENVALUE_TOLERANCE * penalty_norm, -ROUNDING_ERROR_MARGIN * eigenvalues.min(initial=0.0)
    )
    inverse_sqrt = eigenvectors[:, is_penalized] / np.sqrt(eigenvalues[is_penalized])
    inverse_sqrt = inverse_sqrt if inverse_sqrt.size else np.zeros((len(kernel_matrix), 1))
    null_vectors = eigenvectors[:, ~is_penalized]
    null_vectors = null_vectors @ _compute_row_space(
        given_null_space.project_out(kernel_matrix @ null_vectors),
        MIN_NULL_IMAGE_NORM * float(np.linalg.norm(kernel_matrix)),
    )
    null_space = NullSpaceBasis.from_columns(np.hstack([columns, kernel_matrix @ null_vectors]), has_bias)
    reduction = _reduce_to_features(gram, null_space, kernel_matrix, inverse_sqrt)
    return replace(reduction, penalty_null_vectors=null_vectors)


def _reduce_by_cholesky(
    gram: GramMatrix, kernel_matrix: Floats, penalty: Floats, null_space: NullSpaceBasis, is_conditional: bool
) -> Reduction | None:
    """Use D = LLᵀ. Return None if D may be indefinite, or may have a null vector that K does not have."""
    max_entry, diagonal = max(penalty.max(), -penalty.min()), penalty.diagonal()
    min_pivot = ZERO_EIGENVALUE_TOLERANCE * max_entry
    if not is_conditional and np.count_nonzero(penalty) == len(penalty) and diagonal.min() > min_pivot:
        return _reduce_to_features(gram, null_space, kernel_matrix, diags_array(diagonal**-0.5))
    if is_conditional:
        penalty, kernel_matrix = null_space.project_matrix(penalty), null_space.project_matrix(kernel_matrix)
    factor, order = factorize_pivoted_cholesky(penalty, min_pivot)
    gram.runtime.check_deadline()
    rank = factor.shape[1]
    others, other_factor = order[rank:], factor[rank:]
    remainder = penalty.take(others, axis=0).take(others, axis=1) - other_factor @ other_factor.T
    if not rank or np.linalg.norm(remainder) > NEGATIVE_EIGENVALUE_TOLERANCE * max_entry:
        return None
    inverse_sqrt = np.zeros(factor.shape)
    if rank <= MAX_FEATURE_COUNT:  # The pseudoinverse gives the expansion of least norm, as eigenvectors do.
        q, r = np.linalg.qr(factor)
        inverse_sqrt[order] = q @ invert_lower_triangle(r.T)
        others, other_factor = order, factor
    else:  # The expansion uses only the pivot rows.
        inverse_sqrt[order[:rank]] = invert_lower_triangle(factor[:rank].copy(order="F")).T
    inverse_sqrt = null_space.project_out(inverse_sqrt) if is_conditional else inverse_sqrt
    reduction = _reduce_to_features(gram, null_space, kernel_matrix, inverse_sqrt)
    # The images under K of vectors that span the null space of D.
    images = null_space.project_out(kernel_matrix.take(others, axis=1)) - reduction.features @ other_factor.T
    max_image_norm = MIN_NULL_IMAGE_NORM * np.linalg.norm(kernel_matrix)
    return reduction if np.linalg.norm(images) <= max_image_norm else None


def _compute_row_space(matrix: Floats, tolerance: float) -> Floats:
    """Return, as columns, the right singular vectors whose singular values exceed `tolerance`."""
    if np.linalg.norm(matrix) <= tolerance:  # Skips the SVD if D = K.
        return np.empty((matrix.shape[1], 0))
    _, singular_values, right_vectors = np.linalg.svd(matrix, full_matrices=False)
    return right_vectors[singular_values > tolerance].T


def _validate_spectrum(eigenvalues: Floats, max_entry: float) -> float:
    """Return the norm of D. Raise `NoSolutionError` if an eigenvalue is negative relative to that norm."""
    norm = max(float(np.abs(eigenvalues).max(initial=0.0)), max_entry)
    if eigenvalues.min(initial=0.0) < -NEGATIVE_EIGENVALUE_TOLERANCE * norm:
        raise NoSolutionError(
            f"D has the eigenvalue {eigenvalues[0]:.1e}, so the penalty is not convex. "
            "The kernel may be indefinite, but D must be positive semidefinite."
        )
    return norm


def _reduce_to_features(
    kernel_gram: GramMatrix, null_space: NullSpaceBasis, kernel_matrix: Floats, inverse_sqrt_penalty: Matrix
) -> Reduction:
    features = null_space.project_out(
        kernel_matrix @ inverse_sqrt_penalty
        if isinstance(inverse_sqrt_penalty, np.ndarray)
        else kernel_matrix * inverse_sqrt_penalty.diagonal()
    )
    gram = (
        DenseGramMatrix.from_array(_multiply_by_transpose(features, kernel_gram.runtime), kernel_gram.runtime)
        if features.shape[1] > MAX_FEATURE_COUNT
        else LinearGramMatrix.from_features(features, kernel_gram.runtime)
    )
    return Reduction(kernel_gram, gram, null_space, features, inverse_sqrt_penalty)


def _multiply_by_transpose(features: Floats, runtime: Runtime) -> Floats:
    """Return ΦΦᵀ by blocks, which threads share, and between which the deadline is checked."""
    product = np.empty((len(features), len(features)))

    def multiply_block(starts: tuple[int, ...]) -> None:
        rows, columns = (slice(start, start + PRODUCT_BLOCK_ROWS) for start in starts)
        product[rows, columns] = block = features[rows] @ features[columns].T
        product[columns, rows] = block.T

    starts = range(0, len(features), PRODUCT_BLOCK_ROWS)
    list(runtime.map_in_threads(multiply_block, list(combinations_with_replacement(starts, 2))))
    return product
