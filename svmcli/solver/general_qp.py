"""The `general-qp` route: OSQP solves any convex QP, polishing refines it, and its own data certify it."""

import functools
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from formulations.matrices import ProblemMatrices, compile_matrices
from svmcli.errors import NotReachedError
from svmcli.solver.counters import count_work
from svmcli.solver.general_certificate import (
    RAY_TOLERANCE,
    GeneralCertificate,
    certify_point,
    check_divergence,
    compute_max_norm,
)
from svmcli.solver.newton.augmented_lagrangian import iterate_multiplier_method
from svmcli.solver.newton.polishing import MAX_SNAP_ERROR_FACTOR, SNAP_TOLERANCE
from svmcli.solver.osqp_backend import ITERATE_STATUSES, ProblemData
from svmcli.utils.arrays import Floats, Matrix
from svmcli.utils.parallel import run_interruptibly
from svmcli.utils.runtime import Runtime
from svmcli.utils.solver_stats import SolverStats

OSQP_TOLERANCE = 1e-6  # Enough to identify the active set for polishing.
OSQP_STRIDE = 100  # Iterations between updates of ρ, each of which may factorise again.
MAX_OSQP_STRIDES = 10
MAX_OSQP_WORK = 10**8  # Iterations times nonzeros; after these, Newton's method gains digits faster.
MAX_IN_PROCESS_WORK = 10**9  # A costlier factorisation can block Ctrl-C and the deadline for seconds.
EQUILIBRATION_STEPS = 10
MAX_ITERATE_NORM = 1e60  # Without an optimum the iterates grow geometrically, and would overflow.
TARGET_ERROR = 1e-11
ACCEPTABLE_ERROR = 1e-8  # Below this, an iteration without progress shows that rounding error dominates.


@dataclass(frozen=True)
class GeneralSolution:
    x: Floats
    multipliers: Floats
    primal: float
    dual: float
    gap: float
    violation: float
    stats: SolverStats


def solve_problem(problem: cp.Problem, tol: float = 1e-9, runtime: Runtime | None = None) -> GeneralSolution:
    """Solve `problem`, and set the `value` of its variables and the `dual_value` of its constraints."""
    matrices = compile_matrices(problem)
    solution = solve_general_qp(matrices, tol, runtime or Runtime())
    return assign_solution(problem, matrices, solution)


def assign_solution(
    problem: cp.Problem, matrices: ProblemMatrices, solution: GeneralSolution
) -> GeneralSolution:
    """Set the values of `problem`, and return `solution` with the sign of the declared objective."""
    for variable in problem.variables():
        columns = matrices.columns.get(variable.id, slice(0))
        variable.save_value(solution.x[columns].reshape(variable.shape, order="F"))
    for constraint in problem.constraints:
        rows = matrices.rows.get(constraint.id, slice(0))
        constraint.dual_variables[0].save_value(
            solution.multipliers[rows].reshape(constraint.shape, order="F")
        )
    sign = 1 if isinstance(problem.objective, cp.Minimize) else -1
    return replace(solution, primal=sign * solution.primal, dual=sign * solution.dual)


def solve_general_qp(matrices: ProblemMatrices, tol: float, runtime: Runtime) -> GeneralSolution:
    """Return a solution polished to working precision, whose violation and gap are at most `tol`.

    Raise `NoSolutionError` if the problem is infeasible or unbounded, else `NotReachedError` on failure.
    """
    is_finite = np.isfinite(matrices.h)
    scaled, column_scales, row_scales = _equilibrate_matrices(matrices.drop_vacuous_rows())
    with count_work() as counters:
        x, y, iteration_count = _run_osqp(scaled, runtime)
        counters.osqp_iterations += iteration_count
        counters.used_osqp_solution = iteration_count > 0
        best = _polish_point(scaled, x, y, runtime)
    if not best.error <= tol:
        _check_solvability(scaled, runtime)
        raise NotReachedError(
            f"the solver stopped at a KKT violation of {best.violation:.1e} and a relative gap of "
            f"{best.gap:.1e}, above the tolerance {tol:g}."
        )
    multipliers = np.zeros(len(is_finite))
    multipliers[is_finite] = row_scales * best.y
    stats = counters.build_stats("osqp", False)
    return GeneralSolution(
        column_scales * best.x, multipliers, best.primal, best.dual, best.gap, best.violation, stats
    )


def _check_solvability(matrices: ProblemMatrices, runtime: Runtime) -> None:
    """Raise if a Farkas certificate exists. The iterates of a badly scaled problem may not approach one."""
    p, a, count = matrices.p, matrices.a, matrices.equality_count
    signs = -sparse.eye_array(len(matrices.h), format="csr")[count:]
    y_ray = _project_onto_cone(-matrices.h, a.T, signs, runtime)
    x_ray = _project_onto_cone(-matrices.q, sparse.vstack([p, a[:count]]), a[count:], runtime)
    check_divergence(matrices, x_ray, y_ray)


def _project_onto_cone(point: Floats, equalities: Matrix, inequalities: Matrix, runtime: Runtime) -> Floats:
    """Return the nearest x with equalities @ x = 0 and inequalities @ x ≤ 0, or 0 if it is negligible."""
    a, identity = (
        sparse.csr_array(sparse.vstack([equalities, inequalities])),
        sparse.eye_array(len(point), format="csr"),
    )
    if not (a.nnz and point.any()):
        return point
    cone = ProblemMatrices(identity, -point, 0.0, a, np.zeros(a.shape[0]), equalities.shape[0], {}, {})
    scaled, column_scales, _ = _equilibrate_matrices(cone)
    x = column_scales * _polish_point(scaled, *_run_osqp(scaled, runtime)[:2], runtime).x
    return x * (compute_max_norm(x) > RAY_TOLERANCE * compute_max_norm(point))


def _equilibrate_matrices(matrices: ProblemMatrices) -> tuple[ProblemMatrices, Floats, Floats]:
    """Scale rows and columns to a largest entry near 1 (Ruiz). Powers of two add no rounding error."""
    size = len(matrices.q)
    entries = sparse.vstack([matrices.p, matrices.a]).tocoo()
    magnitudes, scales = np.abs(entries.data), np.ones(entries.shape[0])
    for _ in range(EQUILIBRATION_STEPS):
        scaled, largest = magnitudes * scales[entries.row] * scales[entries.col], np.zeros(len(scales))
        np.maximum.at(largest, entries.row, scaled)
        np.maximum.at(largest, entries.col, scaled)
        scales /= np.sqrt(np.where(largest > 0, largest, 1.0))
    columns, rows = np.split(np.exp2(np.round(np.log2(scales))), [size])
    p = sparse.csr_array(matrices.p * columns * columns[:, None])
    a = sparse.csr_array(matrices.a * columns * rows[:, None])
    return replace(matrices, p=p, q=matrices.q * columns, a=a, h=matrices.h * rows), columns, rows


def _run_osqp(matrices: ProblemMatrices, runtime: Runtime) -> tuple[Floats, Floats, int]:
    p, a, h = matrices.p, matrices.a, matrices.h
    lower = np.where(np.arange(len(h)) < matrices.equality_count, h, -np.inf)
    stride_count = int(np.clip(MAX_OSQP_WORK // (OSQP_STRIDE * (p.nnz + a.nnz + 1)), 1, MAX_OSQP_STRIDES))
    data = ProblemData(sparse.csc_matrix(p), matrices.q, sparse.csc_matrix(a), lower, h)
    solve = functools.partial(_find_last_iterate, data, stride_count)
    work = min(np.square(counts, dtype=float).sum() for counts in (np.diff(a.indptr), np.bincount(a.indices)))
    runtime.report_progress("OSQP on the whole problem")
    return run_interruptibly(solve, runtime) if work > MAX_IN_PROCESS_WORK else solve()


def _find_last_iterate(data: ProblemData, stride_count: int) -> tuple[Floats, Floats, int]:
    """Return OSQP's last finite x and multipliers, else zeros, and its iteration count."""
    x, y, iteration_count = np.zeros(len(data.q)), np.zeros(len(data.upper)), 0
    for result in data.run_osqp(OSQP_TOLERANCE, OSQP_STRIDE, stride_count):
        iteration_count += result.info.iter
        if result.info.status_val in ITERATE_STATUSES and np.isfinite(np.r_[result.x, result.y]).all():
            x, y = result.x, result.y
    return x, y, iteration_count


def _polish_point(matrices: ProblemMatrices, x: Floats, y: Floats, runtime: Runtime) -> GeneralCertificate:
    previous = best = certify_point(matrices, x, y)
    for point in iterate_multiplier_method(matrices, best.x, best.y, runtime):
        if not compute_max_norm(np.r_[point]) < MAX_ITERATE_NORM:
            break
        certificate = certify_point(matrices, *point)
        has_stalled = best.error < ACCEPTABLE_ERROR and certificate.error > best.error / 2
        best = min(best, certificate, key=lambda candidate: candidate.error)
        if best.error <= TARGET_ERROR or has_stalled:
            break
        if best.error > ACCEPTABLE_ERROR:
            check_divergence(matrices, certificate.x - previous.x, certificate.y - previous.y)
        previous = certificate
    # Exact zeros make a sparse w sparse, and satisfy a sign constraint exactly.
    x, y = (np.where(np.abs(v) > SNAP_TOLERANCE * compute_max_norm(v), v, 0.0) for v in (best.x, best.y))
    snapped = certify_point(matrices, x, y)
    return snapped if snapped.error <= max(best.error, TARGET_ERROR * MAX_SNAP_ERROR_FACTOR) else best
