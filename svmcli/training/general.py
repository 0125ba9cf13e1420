"""Trains a user's primal that has no dual in the standard form, on an exact factor of the kernel matrix."""

import math
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from formulations.base import Primal
from formulations.matrices import ProblemMatrices, compile_matrices, rewrite_problem
from svmcli.errors import FormulationError, LimitError, NotReachedError, Option
from svmcli.kernels.factorization import ENTRY_ROUNDING, compute_exact_factor
from svmcli.kernels.gram import GramMatrix
from svmcli.model.model import GENERAL_ROUTE, Machine, OptimalityCertificate
from svmcli.solver.dispatch import MAX_WHOLE_ROWS, MIN_WHOLE_BYTES
from svmcli.solver.general_qp import GeneralSolution, assign_solution, solve_general_qp
from svmcli.solver.probing import get_product_matrix
from svmcli.training.context import Subproblem
from svmcli.training.trainer import SubproblemResult
from svmcli.training.user_problem import UserProblem
from svmcli.utils.arrays import Floats
from svmcli.utils.linalg import compute_pivoted_cholesky
from svmcli.utils.runtime import Runtime

MAX_FEATURE_ROWS = 20_000  # With a feature matrix. The number of Newton steps grows with the rows.
LIMIT_DESCRIPTION = (
    f"{MAX_WHOLE_ROWS:,} rows; with a linear or low-rank kernel {MAX_FEATURE_ROWS:,}, "
    f"if rows x features is at most {MAX_WHOLE_ROWS**2:,}"
)
BYTES_PER_ENTRY = 250  # Measured: the copies of phi in CVXPY, in OSQP and in a Newton step.
BYTES_PER_NONZERO = 200  # The same for the compiled matrices, which may repeat phi or have other dense terms.
MIN_LIFTED_WIDTH = 20  # The copies of a narrower phi cost less than a further variable for each row.
MIN_OFFSET_RATIO = 100  # To the standard deviation; OSQP's scaling handles a smaller ratio.
NEGLIGIBLE_COEFFICIENT = 1e-13  # Relative to the largest.
EXPANSION_TOLERANCE = 1e-8  # Of f, up to which the multipliers count as the coefficients of w.


def _uses_features(problem: UserProblem, gram: GramMatrix) -> bool:
    """Whether phi is the feature matrix itself; a wide one is replaced by a factor of K if that is valid."""
    features = gram.feature_matrix
    return features is not None and (features.feature_count <= len(gram) or problem.uses_components)


def build_features(problem: UserProblem, gram: GramMatrix) -> Floats:
    features = gram.feature_matrix
    return features.to_array() if features and _uses_features(problem, gram) else compute_exact_factor(gram)


def estimate_general_memory(problem: UserProblem, gram: GramMatrix) -> int:
    return BYTES_PER_ENTRY * len(gram) * _count_columns(problem, gram)


def _count_columns(problem: UserProblem, gram: GramMatrix) -> int:
    features = gram.feature_matrix
    return features.feature_count if features and _uses_features(problem, gram) else len(gram)


def check_general_limits(problem: UserProblem, gram: GramMatrix, kernel_name: str) -> None:
    path, row_count = problem.declaration.path, len(gram)
    if kernel_name != "linear" and problem.uses_components:
        raise FormulationError(
            t"{path}: the primal uses individual components of w or columns of phi, which have no meaning "
            t"for the {kernel_name} kernel. Use {Option('kernel', 'linear')}, or write it in phi @ w."
        )
    is_large = row_count * _count_columns(problem, gram) > MAX_WHOLE_ROWS**2 or row_count > MAX_FEATURE_ROWS
    if row_count > MAX_WHOLE_ROWS and is_large:
        advice = t"" if gram.feature_matrix else t", or give {Option('rank')}"
        raise LimitError(
            t"{path} is solved as a general QP: {row_count:,} rows exceed the limit of {LIMIT_DESCRIPTION}. "
            t"Fit a sample{advice}."
        )
    _check_memory(problem, gram, estimate_general_memory(problem, gram))


def _check_memory(problem: UserProblem, gram: GramMatrix, required_bytes: int) -> None:
    memory_bytes = gram.runtime.memory_bytes
    if required_bytes > max(memory_bytes, MIN_WHOLE_BYTES):
        raise LimitError(
            t"{problem.declaration.path} is solved as a general QP: {len(gram):,} rows require "
            t"{math.ceil(required_bytes / 10**6):,} MB, and {Option('memory')} is "
            t"{memory_bytes / 10**6:,.10g} MB."
        )


def train_general(
    problem: UserProblem, subproblem: Subproblem, gram: GramMatrix, tol: float
) -> SubproblemResult:
    """The machine has w if `gram` has a feature matrix, and otherwise the coefficients of its expansion."""
    phi = build_features(problem, gram)
    uses_features, primal = _uses_features(problem, gram), problem.declare_primal(phi)
    primal, definition = (primal, None) if uses_features else _lift_primal(primal, phi)
    with problem.attribute_errors():
        matrices = compile_matrices(primal.problem)
    _check_memory(problem, gram, BYTES_PER_NONZERO * (matrices.a.nnz + matrices.p.nnz))
    with problem.attribute_errors():
        solution = _solve_centered(primal, matrices, phi, subproblem.y, tol, gram.runtime)
    solution = assign_solution(primal.problem, matrices, solution)
    multipliers = np.delete(solution.multipliers, [] if definition is None else matrices.rows[definition.id])
    w: Floats | None = np.array(primal.w.value)
    b, fitted = np.asarray(primal.b.value).item(), phi @ primal.w.value
    coefficients: Floats = np.zeros(len(gram))
    violation = solution.violation
    if not uses_features:
        scale = max(np.abs(fitted).max(), np.abs(subproblem.y).max()) or 1.0
        coefficients = _read_coefficients(problem, primal, phi, multipliers)
        if np.abs(gram.matvec(coefficients) - fitted).max() > EXPANSION_TOLERANCE * scale:
            coefficients = _interpolate_values(gram, fitted)
        expected, fitted = fitted, gram.matvec(coefficients)
        violation = max(violation, float(np.abs(fitted - expected).max() / scale))
        if violation > tol:
            raise NotReachedError(
                f"{problem.declaration.path}: no kernel expansion reproduces the solution to the tolerance "
                f"{tol:g}; the error is {violation:.1e}. The objective needs a penalty on w."
            )
        w = gram.feature_matrix.compute_weights(coefficients) if gram.feature_matrix else None
    support = np.flatnonzero(coefficients)
    certificate = OptimalityCertificate(
        form="primal",
        route=GENERAL_ROUTE,
        primal=solution.primal,
        dual=solution.dual,
        gap=solution.gap,
        kkt_violation=violation,
        b_interval=(b, b),
        alpha=np.abs(coefficients[support]),
        slack=np.zeros(len(support)),
        bounded=np.zeros(len(support), bool),
        solver_stats=solution.stats,
    )
    rows = subproblem.row_indices[support]
    return SubproblemResult(
        Machine(subproblem.classes, rows, coefficients[support], b, w, certificate), fitted + b
    )


def _lift_primal(primal: Primal, phi: Floats) -> tuple[Primal, cp.Constraint | None]:
    """Substitute a variable for phi @ w. Return the new primal, and the constraint that defines it, if any.

    The matrices then hold one copy of phi however often the primal uses f, and it is in every Newton system.
    """
    fitted = cp.Variable(len(phi))

    def substitute_product(node: Any) -> cp.Expression | None:
        matrix = get_product_matrix(node, primal.w)
        if matrix is None or matrix.shape != phi.shape:
            return None
        signs = np.sign(np.vecdot(matrix, phi))  # For (y[:, None] * phi) @ w.
        return cp.multiply(signs, fitted) if np.array_equal(matrix, signs[:, None] * phi) else None

    problem = rewrite_problem(primal.problem, substitute_product)
    if phi.shape[1] < MIN_LIFTED_WIDTH or fitted.id not in {variable.id for variable in problem.variables()}:
        return primal, None
    definition = sparse.csr_array(phi) @ primal.w - fitted == 0
    return replace(
        primal, problem=cp.Problem(problem.objective, [*problem.constraints, definition])
    ), definition


def find_large_offsets(values: Floats) -> Floats:
    """Return the mean of each column that is far from 0, such as a timestamp, and 0 for the others."""
    mean = values.mean(axis=0)
    return np.where(np.abs(mean) > MIN_OFFSET_RATIO * values.std(axis=0), mean, 0.0)


def _solve_centered(
    primal: Primal, matrices: ProblemMatrices, phi: Floats, y: Floats, tol: float, runtime: Runtime
) -> GeneralSolution:
    """Substitute b = b′ + offset(y) − ⟨offset(phi), w⟩, which removes the cancellation in phi @ w + b − y."""
    b = matrices.columns[primal.b.id].start if isinstance(primal.b, cp.Variable) else None
    if b is None or matrices.p[b, b]:
        return solve_general_qp(matrices, tol, runtime)
    offsets, y_offset = np.zeros(len(matrices.q)), float(find_large_offsets(y))
    offsets[matrices.columns[primal.w.id]] = find_large_offsets(phi)
    b_column, b_cost = matrices.a[:, [b]], matrices.q[b]
    centered = replace(
        matrices,
        q=matrices.q - b_cost * offsets,
        r=matrices.r + b_cost * y_offset,
        a=matrices.a - b_column @ sparse.csr_array([offsets]),
        h=matrices.h - b_column @ np.array([y_offset]),
    )
    solution = solve_general_qp(centered, tol, runtime)
    solution.x[b] += y_offset - offsets @ solution.x
    return solution


def _read_coefficients(problem: UserProblem, primal: Primal, phi: Floats, multipliers: Floats) -> Floats:
    """Return the β of stationarity, w = Φᵀβ, which is as sparse as the multipliers.

    With the identity as phi, the Lagrangian's linear term in w is a multiple of β itself. Return zeros if
    the constraints then differ in number.
    """
    identity_primal, matrices = problem.compile_primal(np.eye(len(phi)))
    if len(matrices.h) != len(multipliers):
        return np.zeros(len(phi))
    beta = (matrices.q + multipliers @ matrices.a)[matrices.columns[identity_primal.w.id]]
    beta[np.abs(beta) <= NEGLIGIBLE_COEFFICIENT * np.abs(beta).max()] = 0.0
    direction = beta @ phi
    return beta * (direction @ primal.w.value) / (direction @ direction or 1.0)


def _interpolate_values(gram: GramMatrix, values: Floats) -> Floats:
    """Return coefficients with K @ coefficients = values, which must lie in the range of K."""
    factor, order = compute_pivoted_cholesky(gram.to_array(), ENTRY_ROUNDING)
    pivots, coefficients = order[: factor.shape[1]], np.zeros(len(gram))
    w = solve_triangular(factor[: len(pivots)], values[pivots], lower=True)
    coefficients[pivots] = solve_triangular(factor[: len(pivots)], w, trans="T", lower=True)
    return coefficients
