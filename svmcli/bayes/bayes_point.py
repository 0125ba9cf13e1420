"""The Bayes point: the centre of mass of version space, the unit vectors w with no training error."""

import numpy as np
from scipy.linalg import solve_triangular

from formulations import svmc
from svmcli.bayes.billiard import estimate_center_of_mass
from svmcli.errors import NoSolutionError, Option
from svmcli.kernels.gram import DenseGramMatrix
from svmcli.solver.dispatch import solve_program
from svmcli.solver.program import QuadraticProgram
from svmcli.utils.arrays import Floats
from svmcli.utils.linalg import compute_pivoted_cholesky
from svmcli.utils.runtime import Runtime

RANK_TOLERANCE = 1e-13  # Smaller pivots of the normalised kernel matrix are rounding error.
EMPTY_VERSION_SPACE_MESSAGE = (
    t"no classifier with this kernel separates the classes, so version space is empty. "
    t"Soften the boundary with a smaller {Option('C')}, such as the default 1."
)


def compute_bayes_point(
    kernel_matrix: Floats, y: Floats, tol: float, seed: int, runtime: Runtime
) -> tuple[Floats, dict[str, float]]:
    """Return the Bayes point's expansion coefficients and diagnostics. `kernel_matrix` is overwritten."""
    norms = np.sqrt(np.maximum(kernel_matrix.diagonal(), 0.0))
    if not norms.all():
        raise NoSolutionError(EMPTY_VERSION_SPACE_MESSAGE)
    kernel_matrix /= norms
    kernel_matrix /= norms[:, None]
    beta = _solve_hard_margin_svm(kernel_matrix, y, tol, runtime)
    constraint_normals, order = compute_pivoted_cholesky(kernel_matrix, RANK_TOLERANCE)
    svm_weights = beta[order] @ constraint_normals
    radius = 1 / float(np.linalg.norm(svm_weights))
    constraint_normals *= y[order, None]
    if not (constraint_normals @ svm_weights > 0).all():
        raise NoSolutionError(EMPTY_VERSION_SPACE_MESSAGE)
    runtime.check_deadline()
    rank = len(svm_weights)
    if rank == len(y):  # The factorization is then exact, and its product would take cubic time.
        cosines = np.take(kernel_matrix[order], order, axis=1, out=kernel_matrix, mode="clip")
        cosines *= y[order]
        cosines *= y[order, None]
    else:
        cosines = np.matmul(constraint_normals, constraint_normals.T, out=kernel_matrix)
    center = estimate_center_of_mass(constraint_normals, cosines, svm_weights * radius, seed, runtime)

    coefficients = np.zeros(len(y))
    # √rank is about the norm of a standard normal w, which puts f on the scale of the kernel.
    coefficients[order[:rank]] = solve_triangular(
        constraint_normals[:rank], center.w * rank**0.5, trans="T", lower=True
    )
    cosine = min(float(center.w @ svm_weights * radius / np.linalg.norm(center.w)), 1.0)
    return coefficients * y / norms, {
        "ball_radius": radius,
        "degrees_from_svm": float(np.degrees(np.arccos(cosine))),
        "standard_error_degrees": center.standard_error_degrees,
        "bounces": center.bounce_count,
    }


def _solve_hard_margin_svm(kernel_matrix: Floats, y: Floats, tol: float, runtime: Runtime) -> Floats:
    """Return β of the SVM without bias. If diag K = 1, its w is the centre of the largest inscribed ball."""
    arguments = {"y": y, "c": np.full(len(y), np.inf), "bias": False}
    program = QuadraticProgram.from_formulation(
        svmc, arguments, DenseGramMatrix.from_array(kernel_matrix, runtime)
    )
    try:
        return solve_program(program, tol).certificate.beta
    except NoSolutionError:
        raise NoSolutionError(EMPTY_VERSION_SPACE_MESSAGE) from None
