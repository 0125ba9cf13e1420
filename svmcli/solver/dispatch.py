"""Selects a route by the problem's size and structure, and runs it until the KKT check passes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from svmcli.errors import InseparableError, LimitError, NotReachedError, Option, OptionError
from svmcli.kernels.factorization import check_matrix_memory
from svmcli.kernels.gram import GramMatrix
from svmcli.solver.counters import count_work, get_counters
from svmcli.solver.decomposition.driver import DecompositionSolver, tighten_tolerance
from svmcli.solver.decomposition.initialization import make_feasible_point
from svmcli.solver.full_problem import OsqpSolution, solve_full_problem
from svmcli.solver.kkt import Certificate, DualIterate, KKTChecker
from svmcli.solver.linear_system import ConjugateGradientSolver
from svmcli.solver.newton.kkt_system import NEWTON_BYTES_PER_ENTRY, has_few_features
from svmcli.solver.newton.polishing import ACCEPTABLE_ERROR, POLISHING_TOLERANCE, polish_solution
from svmcli.solver.newton.proximal_newton import INSEPARABLE_MESSAGE
from svmcli.solver.presolve import DuplicateRowReduction, has_conflicting_duplicates
from svmcli.solver.primal_check import PrimalPoint
from svmcli.solver.program import QuadraticProgram, WarmStart
from svmcli.solver.standard_form import StandardForm
from svmcli.utils.solver_stats import SolverStats

MAX_POLISHED_ROWS = 1000  # Up to this size, polishing adds little to the time of a command.
MAX_WHOLE_VARIABLES = {"auto": 200, "dual": 1000}  # By `form`. Above 200, the working set is faster.
# OSQP is the default up to these row counts; above them, another method is several times faster.
MAX_OSQP_ROWS, MAX_OSQP_LINEAR_ROWS = 10_000, 5000
MAX_COUPLED_WHOLE_ROWS = 1000  # The same limit for a dual without bounds, or with ungrouped equalities.
MAX_WHOLE_ROWS = 2000  # OSQP's sparse factorisation of a dense matrix takes cubic time.
WHOLE_BYTES_PER_ENTRY = 160  # Measured: the copies of K in CVXPY, in OSQP and in its factor.
MIN_WHOLE_BYTES = 10**7  # Negligible beside the interpreter, so it is allowed under any memory limit.
MAX_LINEAR_PRIMAL_ROWS = 50_000  # With few features, the primal's KKT matrix is sparse.
MAX_REFINED_ROWS = 100_000  # Above this, refining a direct solve beyond `tol` takes seconds.
MAX_CHOLESKY_ROWS = 3000  # Above this, conjugate gradients are faster.
MAX_UNDECOMPOSABLE_ROWS = 6000  # Newton's method, the only option there, takes cubic time for each step.
MAX_CHECK_COUNT = 14  # Enough for a few attempts in float32 and then in float64.
INITIAL_TOLERANCE_FACTOR = 0.9  # Leaves a margin for float32 error in the solver's own gradient.
NEAR_TARGET_FACTOR = 3  # Within this multiple of its target, the violation predicts the gap.


@dataclass(frozen=True)
class Solution:
    certificate: Certificate
    violation: float  # Divided by the program's violation scale.
    form: str
    route: str
    stats: SolverStats
    warm_start: WarmStart
    osqp_primal_point: PrimalPoint | None


def solve_program(
    program: QuadraticProgram,
    tol: float,
    *,
    polish: bool | None = None,
    form: str = "auto",
    route: str = "auto",
    solver: str = "auto",
    warm_start: WarmStart | None = None,
    is_subproblem: bool = False,
) -> Solution:
    """Return a solution whose violation and gap are within `tol`, or raise `NotReachedError`.

    `polish` requests working precision; by default up to `MAX_POLISHED_ROWS`. Direct routes always polish.
    `is_subproblem` marks one of the many fits of a search, for which the default is the fastest method.
    """
    if program.form.has_hard_constraints and has_conflicting_duplicates(program):
        raise InseparableError(INSEPARABLE_MESSAGE)
    method = select_method(program, solver, is_subproblem)
    route = select_route(program, method, form, route, warm_start is not None)
    if (method, route) == ("smo", "working-set") or len(program.gram) > MAX_OSQP_ROWS:
        program = replace(program, gram=program.gram.with_runtime(uses_numba=True))
    form = "primal" if form == "primal" else "dual"
    polish = len(program.gram) <= MAX_POLISHED_ROWS if polish is None else polish
    polish = polish or _is_direct_route(program, route)
    if polish and program.gram.evaluates_kernel:
        program = replace(program, gram=program.gram.precompute())
    checker = KKTChecker(program.form, program.gram)
    with count_work() as counters:
        osqp_solution = solve_full_problem(program, form) if route == "whole" else None
        if polish:
            initial = _select_polishing_start(program, checker, osqp_solution, method, route, warm_start)
            certificate = polish_solution(
                program,
                checker,
                initial,
                tol if len(program.gram) > MAX_REFINED_ROWS else min(tol, ACCEPTABLE_ERROR),
            )
        elif route == "linear-system":
            certificate = _iterate_to_tolerance(
                program, checker, ConjugateGradientSolver(program).compute_iterate, tol
            )
        else:
            iterate = _presolve(program, checker, tol, method, warm_start)
            compute_iterate = DecompositionSolver(program, method, tol).compute_iterate
            certificate = _iterate_to_tolerance(program, checker, compute_iterate, tol, iterate)
    violation = program.compute_violation(certificate)
    if not program.compute_error(certificate) <= tol:
        raise NotReachedError(
            t"the solver stopped at a KKT violation of {violation:.1e} and a relative gap of "
            t"{program.compute_gap(certificate):.1e}, above the tolerance {tol:g}: rounding error prevents "
            t"further progress.{' ' if program.advice else ''}{program.advice}"
        )
    is_scalable = bool(certificate.bounded.any() or program.form.totals.any())
    return Solution(
        certificate,
        violation,
        form,
        route,
        counters.build_stats(method, program.form.has_no_bounds),
        WarmStart(certificate.t, certificate.fitted, is_scalable),
        osqp_solution.primal_point if osqp_solution else None,
    )


def estimate_required_memory(form: StandardForm, row_count: int) -> int:
    """Return the bytes below which `select_route` raises `LimitError`."""
    return 0 if form.is_decomposable else NEWTON_BYTES_PER_ENTRY * row_count**2


def select_method(program: QuadraticProgram, solver: str = "auto", is_subproblem: bool = False) -> str:
    """Resolve `solver` to "osqp", "smo", "newton" (for few features) or "direct" (the KKT equations)."""
    if solver != "auto":
        return solver
    form, gram = program.form, program.gram
    if form.has_no_bounds or not form.is_decomposable:
        return "osqp" if len(gram) <= MAX_COUPLED_WHOLE_ROWS and not is_subproblem else "direct"
    max_osqp_rows = MAX_OSQP_ROWS if gram.feature_matrix is None else MAX_OSQP_LINEAR_ROWS
    if len(gram) <= max_osqp_rows:
        return "smo" if is_subproblem and gram.runtime.uses_numba else "osqp"
    return "newton" if has_few_features(gram) else "smo"


def select_route(
    program: QuadraticProgram,
    method: str,
    form: str = "auto",
    route: str = "auto",
    has_warm_start: bool = False,
) -> str:
    """Return the name of the route, or raise `LimitError` if the program is too large for it."""
    row_count, variable_count = len(program.gram), len(program.form)
    if form == "primal" or route == "whole":
        _check_whole_route_size(
            program, form, Option("form", form) if form == "primal" else Option("route", route)
        )
        return "whole"
    if not program.form.is_decomposable:
        reason = "this machine requires the full kernel matrix"
        if row_count > MAX_UNDECOMPOSABLE_ROWS:
            raise LimitError(
                f"{reason}: {row_count:,} rows exceed the maximum of {MAX_UNDECOMPOSABLE_ROWS:,}."
            )
        check_matrix_memory(program.gram, NEWTON_BYTES_PER_ENTRY, reason)
        if method == "smo":
            raise OptionError(t"{Option('solver', method)} cannot keep this machine's equalities; remove it.")
        if method == "osqp":
            _check_whole_route_size(program, form, Option("solver", method))
        return (
            "whole" if method == "osqp" or variable_count <= MAX_WHOLE_VARIABLES["dual"] else "linear-system"
        )
    if route == "working-set" or method == "smo":
        return "working-set"
    is_small = variable_count <= MAX_WHOLE_VARIABLES[form] or (
        method == "osqp" and program.form.has_no_bounds and row_count <= MAX_COUPLED_WHOLE_ROWS
    )
    if is_small and not has_warm_start and _fits_whole_route(program.gram, row_count):
        return "whole"
    return "linear-system" if method == "direct" else "working-set"


def _fits_whole_route(gram: GramMatrix, column_count: float) -> bool:
    return WHOLE_BYTES_PER_ENTRY * len(gram) * column_count <= max(gram.runtime.memory_bytes, MIN_WHOLE_BYTES)


def _check_whole_route_size(program: QuadraticProgram, form: str, option: Option) -> None:
    gram, row_count = program.gram, len(program.gram)
    column_count = gram.entry_cost if form == "primal" and has_few_features(gram) else row_count
    reason, advice = t"{option} gives OSQP the whole problem", t"Remove {option}; the model is the same."
    if row_count * column_count > MAX_WHOLE_ROWS**2 or row_count > MAX_LINEAR_PRIMAL_ROWS:
        raise LimitError(
            t"{reason}: {row_count:,} rows exceed the maximum of {MAX_WHOLE_ROWS:,} "
            t"({MAX_LINEAR_PRIMAL_ROWS:,} for a linear primal with few features). {advice}"
        )
    if not _fits_whole_route(gram, column_count):
        required_mb = math.ceil(WHOLE_BYTES_PER_ENTRY * row_count * column_count / 10**6)
        raise LimitError(
            t"{reason}: {row_count:,} rows require {required_mb:,} MB, and {Option('memory')} is "
            t"{gram.runtime.memory_bytes / 10**6:,.10g} MB. {advice}"
        )


def _is_direct_route(program: QuadraticProgram, route: str) -> bool:
    """Return whether the route factorises the KKT equations, and so polishes at no further cost."""
    gram = program.gram
    fits_in_memory = NEWTON_BYTES_PER_ENTRY * len(gram) ** 2 <= gram.runtime.memory_bytes
    can_factorize = has_few_features(gram) or (len(gram) <= MAX_CHOLESKY_ROWS and fits_in_memory)
    return (
        route == "whole" or (route == "linear-system" and can_factorize) or not program.form.is_decomposable
    )


def _select_polishing_start(
    program: QuadraticProgram,
    checker: KKTChecker,
    osqp_solution: OsqpSolution | None,
    method: str,
    route: str,
    warm_start: WarmStart | None,
) -> Certificate:
    """Return the solver's iterate, unless the cold start is better, as on an ill-conditioned K."""
    form, counters = program.form, get_counters()
    cold_start = checker.check(DualIterate(make_feasible_point(form)))
    if osqp_solution:
        certificate = checker.check(osqp_solution.iterate)
        # `certificate.dual` is −∞ until polishing has enforced equalities that form no groups.
        objective = (
            certificate.t @ (form.linear - form.diagonal * certificate.t / 2) - certificate.squared_norm / 2
        )
        counters.used_osqp_solution = bool(objective >= cold_start.dual)
        return certificate if counters.used_osqp_solution else cold_start
    if route == "working-set":
        t = cold_start.t if warm_start is None else form.project(warm_start.t)
        certificate = checker.check(DecompositionSolver(program, method).compute_initial_iterate(t))
        if certificate.dual >= cold_start.dual:
            return certificate
        counters.osqp_decrease = counters.smo_decrease = 0.0
    return cold_start


def _presolve(
    program: QuadraticProgram, checker: KKTChecker, tol: float, method: str, warm_start: WarmStart | None
) -> DualIterate | None:
    """Return the solution with duplicate rows merged, else the warm start made feasible, else None."""
    form = program.form
    warm_start = warm_start and warm_start.snap_to_bounds(form)
    if warm_start and warm_start.fitted is not None:
        checker.set_cached_product(form.sum_by_row(warm_start.t), warm_start.fitted)
    if reduction := DuplicateRowReduction.from_program(program):
        solution = solve_program(
            reduction.reduced_program,
            max(tol / 2, POLISHING_TOLERANCE),
            polish=False,
            route="working-set",
            solver=method,
            warm_start=warm_start and reduction.reduce_warm_start(warm_start),
        )
        return DualIterate(reduction.expand_solution(solution.certificate.t))
    return (
        DualIterate(form.restore_equalities(np.clip(warm_start.t, form.lower, form.upper)))
        if warm_start
        else None
    )


def _iterate_to_tolerance(
    program: QuadraticProgram,
    checker: KKTChecker,
    compute_iterate: Callable[[Certificate | None, float], DualIterate],
    tol: float,
    initial_iterate: DualIterate | None = None,
) -> Certificate:
    """Alternate `compute_iterate` with the KKT check, which also gives it a float64 gradient."""
    target = INITIAL_TOLERANCE_FACTOR * tol
    certificate = checker.check(initial_iterate or compute_iterate(None, target))
    for _ in range(MAX_CHECK_COUNT):
        if program.compute_error(certificate) <= tol:
            break
        violation, gap = program.compute_violation(certificate), program.compute_gap(certificate)
        if gap > tol and violation < NEAR_TARGET_FACTOR * target:
            target = tighten_tolerance(min(target, violation), gap, tol)
        certificate = checker.check(compute_iterate(certificate, target))
    return certificate
