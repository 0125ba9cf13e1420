"""The only module that calls OSQP. It does not import CVXPY, so a worker process starts quickly."""

import contextlib
import functools
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import osqp
import scipy.sparse
from osqp import ext_builtin

from svmcli.solver.counters import get_counters
from svmcli.utils.arrays import Floats
from svmcli.utils.parallel import run_interruptibly
from svmcli.utils.runtime import Runtime

if TYPE_CHECKING:
    import cvxpy as cp

Status = osqp.SolverStatus
UNFINISHED_STATUSES = (Status.OSQP_SOLVED_INACCURATE, Status.OSQP_MAX_ITER_REACHED)
ITERATE_STATUSES = (Status.OSQP_SOLVED, *UNFINISHED_STATUSES)
UNBOUNDED_VALUES = {Status.OSQP_PRIMAL_INFEASIBLE: np.inf, Status.OSQP_DUAL_INFEASIBLE: -np.inf}

INFINITY = 1e29  # Just below OSQP's own infinity, and finite in arithmetic.
INFEASIBILITY_TOLERANCE = 1e-12  # OSQP's default reports badly scaled feasible problems as infeasible.
BLOCK_INFEASIBILITY_TOLERANCE = 1e-30  # Disables the test: x = 0 is feasible in every block.
MAX_BLOCK_ITERATIONS = 40  # An inexact step suffices, since the next block changes the gradient.
BLOCK_CHECK_INTERVAL = 10  # A termination check costs about as much as an iteration.
BLOCK_SOLVER_CACHE_SIZE = 64  # A few block sizes for each thread.
ESTIMATE_TOLERANCE = 1e-9  # Well below the tolerance of the primal check.
ESTIMATE_STRIDE = 50  # Iterations between error estimates and updates of ρ.
MAX_ESTIMATE_STRIDES = 40  # A problem in slack variables alone is separable, and needs far fewer.
STATIONARITY_TOLERANCE = 1e-4  # The relative dual residual up to which a first-order error bound holds.

# While it iterates, OSQP replaces the SIGINT handler and saves the previous one in a C global.
# Concurrent calls would leave OSQP's handler installed.
_solve_lock = threading.Lock()
_stdout_lock = threading.Lock()


class _ThreadFilteredStream:
    """Discards what the creating thread writes, and forwards all else to `stream`."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._thread_id = stream, threading.get_ident()

    def write(self, text: str) -> int:
        is_discarded = threading.get_ident() == self._thread_id or self._stream is None
        return len(text) if is_discarded else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@dataclass(frozen=True)
class ProblemData:
    """min ½xᵀPx + qᵀx  subject to  lower ≤ Ax ≤ upper"""

    p: scipy.sparse.csc_matrix
    q: Floats
    a: scipy.sparse.csc_matrix
    lower: Floats
    upper: Floats

    def run_osqp(self, tolerance: float, stride: int, stride_count: int) -> Iterator[Any]:
        """Yield OSQP's result every `stride` iterations until it terminates; nothing if its set-up fails."""
        solver = osqp.OSQP(algebra="builtin")
        try:
            # A failed set-up prints to stdout regardless of `verbose`.
            with _stdout_lock, contextlib.redirect_stdout(_ThreadFilteredStream(sys.stdout)):
                solver.setup(
                    scipy.sparse.csc_matrix(scipy.sparse.triu(self.p)),
                    self.q,
                    self.a,
                    self.lower,
                    self.upper,
                    verbose=False,
                    eps_abs=tolerance,
                    eps_rel=tolerance,
                    eps_prim_inf=INFEASIBILITY_TOLERANCE,
                    eps_dual_inf=INFEASIBILITY_TOLERANCE,
                    max_iter=stride,
                    adaptive_rho=stride_count > 1,  # Otherwise it would refactorise after the last iteration.
                    adaptive_rho_interval=stride,
                )
        except osqp.OSQPException:
            return
        for _ in range(stride_count):
            with _solve_lock:
                result = solver.solve(raise_error=False)
            if _forward_interrupt(result.info.status_val):
                continue
            # OSQP copies a bound method of its C object into `info`, which a worker could not pickle.
            result.info = SimpleNamespace(
                **{name: value for name, value in vars(result.info).items() if not callable(value)}
            )
            yield result
            if result.info.status_val not in UNFINISHED_STATUSES:
                return


def _compile_problem(problem: cp.Problem) -> tuple[ProblemData, Callable[[Any], None]]:
    """Return the matrices of `problem`, and a function that sets its values from an OSQP result."""
    data, chain, inverse_data = problem.get_problem_data("OSQP")
    a = scipy.sparse.csc_matrix(scipy.sparse.vstack([data["A"], data["F"]]))
    lower, upper = np.r_[data["b"], np.full(len(data["G"]), -np.inf)], np.r_[data["b"], data["G"]]
    # Unlike `unpack_results`, `unpack` emits no warning for an inaccurate solution.
    return (
        ProblemData(data["P"], data["q"], a, lower, upper),
        lambda result: problem.unpack(chain.invert(result, inverse_data)),
    )


def iterate_problem(
    problem: cp.Problem,
    tolerance: float,
    max_iterations: int,
    stride: int,
    worker_runtime: Runtime | None = None,
) -> Iterator[int]:
    """Run OSQP, and every `stride` iterations set the values of `problem` and yield the iteration count.

    It stops early at `tolerance`, or if OSQP finds no optimum or cannot factorise. With `worker_runtime`,
    OSQP runs in a worker process, because its factorisation cannot be interrupted.
    """
    (data, set_values), iteration_count = _compile_problem(problem), 0
    run_osqp = functools.partial(data.run_osqp, tolerance, stride, -(-max_iterations // stride))
    results: Iterable[Any] = (
        run_interruptibly(lambda: list(run_osqp()), worker_runtime) if worker_runtime else run_osqp()
    )
    for result in results:
        iteration_count += result.info.iter
        get_counters().osqp_iterations += result.info.iter
        if result.info.status_val in ITERATE_STATUSES:
            set_values(result)
            yield iteration_count


def estimate_optimal_value(problem: cp.Problem, bound_error: float) -> tuple[float, float] | None:
    """Return the optimal value and a first-order bound on its error; None if OSQP does not converge.

    The error comes from residuals recomputed here, and from `bound_error`, the uncertainty of each
    constraint's right-hand side.
    """
    (data, set_values), best_result, best_error = _compile_problem(problem), None, np.inf
    for result in data.run_osqp(ESTIMATE_TOLERANCE, ESTIMATE_STRIDE, MAX_ESTIMATE_STRIDES):
        if result.info.status_val in UNBOUNDED_VALUES:
            return UNBOUNDED_VALUES[result.info.status_val], 0.0
        if result.info.status_val not in ITERATE_STATUSES:
            break
        gradient = data.p @ result.x + data.q
        dual_residual = np.abs(gradient + data.a.T @ result.y)
        slack = np.minimum(data.upper, INFINITY) - data.a @ result.x
        violation = np.maximum(-slack, data.lower - data.upper + slack).clip(0)
        error = 2 * float(
            np.abs(result.y) @ (np.abs(slack) + bound_error)
            + dual_residual @ np.abs(result.x)
            + np.abs(gradient).max() * violation.sum()
        )
        is_stationary = (
            dual_residual.max() <= STATIONARITY_TOLERANCE * np.abs(gradient).max() + ESTIMATE_TOLERANCE
        )
        if is_stationary and error < best_error:
            best_result, best_error = result, error
    if best_result is None:
        return None
    set_values(best_result)
    return float(problem.objective.value), best_error


def _forward_interrupt(status: int) -> bool:
    """Return whether OSQP caught a SIGINT. If so, deliver it to the process's own handler."""
    if status == Status.OSQP_SIGINT:
        signal.raise_signal(signal.SIGINT)
    return bool(status == Status.OSQP_SIGINT)


class BlockSolver:
    """min ½xᵀHx − gᵀx over a box, with Σx = 0 if `has_equality`. Solves share one symbolic factorisation."""

    def __init__(self, size: int, has_equality: bool) -> None:
        equality_count = int(has_equality)
        self.size, self._equality_zeros = size, np.zeros(equality_count)
        # The row-major lower triangle equals the column-major upper triangle, which OSQP stores.
        self._triangle_indices = np.flatnonzero(np.tri(size))
        # A in column-major order: each variable's bound, then its coefficient in the equality.
        self._constraint_values = np.ones(size * (1 + equality_count))
        settings = ext_builtin.OSQPSettings()
        ext_builtin.osqp_set_default_settings(settings)
        settings.verbose = settings.scaling = settings.adaptive_rho = settings.check_dualgap = 0
        settings.rho, settings.eps_abs, settings.eps_rel = 1.0, 1.0, 0.0
        settings.max_iter, settings.check_termination = MAX_BLOCK_ITERATIONS, BLOCK_CHECK_INTERVAL
        settings.eps_prim_inf = settings.eps_dual_inf = BLOCK_INFEASIBILITY_TOLERANCE
        patterns = np.triu(np.eye(size) + 1), np.r_[np.eye(size), np.ones((equality_count, size))]
        p, a = (ext_builtin.CSC(scipy.sparse.csc_matrix(pattern)) for pattern in patterns)
        bounds = np.r_[np.ones(size), self._equality_zeros]
        self._solver = ext_builtin.OSQPSolver(
            p, np.zeros(size), a, -bounds, bounds, len(bounds), size, settings
        )

    def solve(
        self, hessian: Floats, gradient: Floats, lower: Floats, upper: Floats, rho: Floats, tolerance: float
    ) -> Floats:
        """Return the last iterate before its projection onto the box. `rho` has each variable's ρ."""
        # Rescaling the block, instead of changing ρ and the tolerance, saves a factorisation.
        solver, zeros = self._solver, self._equality_zeros
        scale, sqrt_min_rho = rho**-0.5, float(rho.min()) ** 0.5
        variable_scale = sqrt_min_rho / (scale * tolerance)
        gradient = gradient * scale * (sqrt_min_rho / tolerance)
        if len(zeros):
            self._constraint_values[1::2] = scale * sqrt_min_rho
        hessian_values = (hessian * scale * scale[:, None]).take(self._triangle_indices)
        solver.update_data_mat(P_x=hessian_values, P_i=None, A_x=self._constraint_values, A_i=None)
        solver.update_data_vec(
            q=-gradient,
            l=np.concatenate([np.maximum(lower * variable_scale, -INFINITY), zeros]),
            u=np.concatenate([np.minimum(upper * variable_scale, INFINITY), zeros]),
        )
        is_bound_active = np.where(gradient > 0, upper, lower) == 0
        solver.warm_start(np.zeros(self.size), np.concatenate([gradient * is_bound_active, zeros]))
        with _solve_lock:
            solver.solve()
        _forward_interrupt(solver.info.status_val)
        get_counters().osqp_iterations += solver.info.iter
        solution = solver.solution
        return (solution.x + solution.y[: self.size]) / variable_scale


@functools.lru_cache(maxsize=BLOCK_SOLVER_CACHE_SIZE)
def _get_thread_block_solver(size: int, has_equality: bool, thread_id: int) -> BlockSolver:
    return BlockSolver(size, has_equality)


def get_block_solver(size: int, has_equality: bool) -> BlockSolver:
    return _get_thread_block_solver(size, has_equality, threading.get_ident())
