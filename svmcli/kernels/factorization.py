"""Factorisations of a Gram matrix: the semidefiniteness test and an exact factor."""

import numpy as np

from svmcli.errors import LimitError, Message, NoSolutionError, Option
from svmcli.kernels.functions import Kernel
from svmcli.kernels.gram import DenseGramMatrix, GramMatrix
from svmcli.utils.arrays import Floats
from svmcli.utils.lapack import compute_negative_eigenpairs, factorize_cholesky
from svmcli.utils.linalg import compute_pivoted_cholesky

MAX_VALIDATED_ROWS = 10_000  # The test is a Cholesky factorisation, which takes cubic time.
VALIDATION_BYTES_PER_ENTRY = 16  # The matrix and its factor, in float64.
ENTRY_ROUNDING = 1e-13  # Of a computed entry, relative to the largest.
FILE_ROUNDING = 1e-5  # Of an entry that a file stores with five or six digits.
SMALL_FEATURE_COUNT = 100  # Up to this many features are kept even if they outnumber the rows.
NEGLIGIBLE_FACTOR_ENTRY = 1e-18  # Relative; smaller entries would give OSQP slow subnormal numbers.

_PSD_ADVICE = (
    t"Use {Option('kernel', 'rbf')}, or a machine that accepts any kernel: "
    t"rvm, or rn with {Option('operator', 'ridge')}."
)


def is_positive_definite(matrix: Floats, shift: float) -> bool:
    """Test matrix + shift·I."""
    shifted = matrix.copy()
    shifted.flat[:: len(matrix) + 1] += shift
    try:
        factorize_cholesky(shifted)
    except np.linalg.LinAlgError:
        return False
    return True


def validate_psd(gram: GramMatrix, kernel: Kernel) -> tuple[GramMatrix, list[Message]]:
    """Return a positive semidefinite `gram` and warnings, or raise `NoSolutionError`: the dual is not convex.

    Negative eigenvalues of a precomputed matrix are set to 0 if the file's rounding explains them.
    """
    if kernel.is_psd:
        return gram, []
    _check_validation_limits(gram, kernel)
    values = gram.to_array()
    max_entry = float(np.abs(values).max()) or 1.0
    if is_positive_definite(values, ENTRY_ROUNDING * max_entry * len(values) ** 0.5):
        return DenseGramMatrix.from_array(values, gram.runtime), []
    file_error = FILE_ROUNDING * max_entry * len(values) ** 0.5
    if kernel.name != "precomputed" or not is_positive_definite(values, file_error):
        raise NoSolutionError(
            t"the {kernel.name} kernel is not positive semidefinite on these rows, so the problem is not "
            t"convex and no optimum can be certified. {_PSD_ADVICE}"
        )
    eigenvalues, eigenvectors = compute_negative_eigenpairs(values)
    projected = values - (eigenvectors * eigenvalues) @ eigenvectors.T
    return DenseGramMatrix.from_array(projected, gram.runtime), [
        f"Raised the kernel's eigenvalues from {eigenvalues[0]:.1e} to 0; the file's rounding explains them."
    ]


def _check_validation_limits(gram: GramMatrix, kernel: Kernel) -> None:
    reason = f"the {kernel.name} kernel must be tested for being positive semidefinite"
    if len(gram) > MAX_VALIDATED_ROWS:
        raise LimitError(
            t"{reason}: {len(gram):,} rows exceed the maximum of {MAX_VALIDATED_ROWS:,}. {_PSD_ADVICE}"
        )
    check_matrix_memory(gram, VALIDATION_BYTES_PER_ENTRY, reason, t" {_PSD_ADVICE}")


def check_matrix_memory(gram: GramMatrix, bytes_per_entry: int, reason: str, advice: Message = "") -> None:
    """Raise `LimitError` if `bytes_per_entry` for each entry of `gram` exceeds the memory limit."""
    required_bytes, memory_bytes = bytes_per_entry * len(gram) ** 2, gram.runtime.memory_bytes
    if required_bytes > memory_bytes:
        raise LimitError(
            t"{reason}: {len(gram):,} rows require {-(-required_bytes // 10**6):,} MB, and "
            t"{Option('memory')} is {memory_bytes / 10**6:,.10g} MB.{advice}"
        )


def compute_exact_factor(gram: GramMatrix) -> Floats:
    """Return Φ with ΦΦᵀ = K: the feature matrix unless it is wide, else a pivoted Cholesky factor."""
    features = gram.feature_matrix
    if features is not None and features.feature_count <= max(len(gram), SMALL_FEATURE_COUNT):
        return features.to_array()
    factor, order = compute_pivoted_cholesky(gram.to_array(), ENTRY_ROUNDING)
    factor[np.abs(factor) < NEGLIGIBLE_FACTOR_ENTRY * factor.max(initial=0.0)] = 0.0
    return factor[np.argsort(order)] if factor.size else np.zeros((len(gram), 1))
