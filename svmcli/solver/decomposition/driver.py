"""The `working-set` route: initialisation, the kernel cache, and the choice of precision."""

from functools import cached_property

import numpy as np

from svmcli.kernels.cache import CachedGramMatrix, precompute_gram
from svmcli.kernels.gram import GramMatrix
from svmcli.solver.decomposition.initialization import initialize_solver
from svmcli.solver.decomposition.osqp_blocks import OsqpBlockSolver
from svmcli.solver.decomposition.state import SolverState, SubproblemSolver
from svmcli.solver.decomposition.working_set import WorkingSetSolver
from svmcli.solver.kkt import Certificate, DualIterate
from svmcli.solver.newton.kkt_system import has_few_features
from svmcli.solver.newton.polishing import refine_solution
from svmcli.solver.program import QuadraticProgram
from svmcli.utils.arrays import Floats

MAX_UNCACHED_ENTRY_COST = 150  # From about 100 features, reading an entry is faster than computing it.
CACHE_MEMORY_FRACTION = 2 / 3  # The working set's own rows take the rest.
MAX_SINGLE_PRECISION_ATTEMPTS = 4  # If this many checks fail, float32 rounding is the likely cause.
MIN_SINGLE_PRECISION_TOLERANCE = 5e-7  # A few float32 rounding errors.
INITIAL_COST, INITIAL_TOLERANCE = 35, 0.01  # Enough of the active set for polishing to start from.
GAP_SAFETY_FACTOR = 0.5  # Aims below the predicted violation, to save a check.
MIN_TIGHTENING_FACTOR = 0.01  # A longer extrapolation from the gap is unreliable.
PARTIAL_PROBLEM_TOLERANCE = 0.03  # Violators among the excluded variables would undo further accuracy.


def tighten_tolerance(violation: float, gap: float, max_gap: float) -> float:
    """Return the violation at which the gap, which is roughly proportional to it, is within `max_gap`."""
    return violation * max(MIN_TIGHTENING_FACTOR, GAP_SAFETY_FACTOR * max_gap / gap)


def _make_subproblem_solver(method: str, memory_bytes: int) -> SubproblemSolver:
    if method != "smo":
        return OsqpBlockSolver(memory_bytes)
    from svmcli.solver.decomposition.smo import SmoSolver

    return SmoSolver()


class DecompositionSolver:
    def __init__(self, program: QuadraticProgram, method: str, max_gap: float = np.inf) -> None:
        """`method` is "osqp", "smo", or for few features "newton", which uses OSQP only on a sample."""
        self.program, self.method, self.max_gap, self.attempt_count = program, method, max_gap, 0
        memory_bytes = program.gram.runtime.memory_bytes
        is_costly = program.gram.evaluates_kernel and program.gram.entry_cost > MAX_UNCACHED_ENTRY_COST
        self.cache_bytes = int(CACHE_MEMORY_FRACTION * memory_bytes) if is_costly else 0
        memory_bytes -= self.cache_bytes
        self.subproblem_solver = _make_subproblem_solver(method, memory_bytes)
        self.working_set_solver = WorkingSetSolver(
            self.subproblem_solver, memory_bytes, program.violation_scale, prefers_newton=method == "newton"
        )

    @cached_property
    def gram(self) -> GramMatrix:
        # Unbounded multipliers can grow too large for single precision.
        gram = self.program.gram.to_float64() if self.program.form.has_hard_constraints else self.program.gram
        if not self.cache_bytes:
            return gram
        # OSQP's blocks read most rows; SMO needs only those whose variables change.
        precomputed = None if self.method == "smo" else precompute_gram(gram, self.cache_bytes)
        return precomputed or CachedGramMatrix.from_gram(gram, self.cache_bytes)

    def compute_initial_iterate(self, t: Floats) -> DualIterate:
        """Descend briefly from the feasible `t`, for the starting point of polishing."""
        form = self.program.form
        state = SolverState.from_point(form, self.gram, t)
        scale = self.program.violation_scale(state.compute_multipliers())
        self.subproblem_solver.solve(state, scale, INITIAL_TOLERANCE * scale, INITIAL_COST)
        return DualIterate(form.restore_equalities(state.t))

    def compute_iterate(self, certificate: Certificate | None, tolerance: float) -> DualIterate:
        """Reduce the violation to `tolerance`, starting from `certificate` or from a new initial point."""
        program, form = self.program, self.program.form
        self.attempt_count += 1
        if certificate is None:
            t, active_indices = initialize_solver(
                form, self.gram, program.violation_scale, self.subproblem_solver, self.method == "newton"
            )
            state = SolverState.from_point(form, self.gram, t, active_indices)
            if len(active_indices) < len(form) and not has_few_features(program.gram):
                tolerance = max(tolerance, PARTIAL_PROBLEM_TOLERANCE)
        else:
            if self.attempt_count > MAX_SINGLE_PRECISION_ATTEMPTS:
                if has_few_features(program.gram):
                    return refine_solution(program, certificate, tolerance)
                # An infinite cost selects Newton's method wherever it fits in memory.
                self.gram, self.working_set_solver.cost_per_decade = self.gram.to_float64(), np.inf
            elif tolerance < MIN_SINGLE_PRECISION_TOLERANCE:
                self.gram = self.gram.to_float64()
            t, active_indices = certificate.t.copy(), np.arange(len(form))
            gradient = program.compute_gradient(certificate)
            state = SolverState(form, self.gram.take(form.row_indices), t, gradient)
        self.working_set_solver.solve(state, tolerance)
        # Continuing saves a KKT check that would fail. Without a linear term, the optimum may be 0.
        has_gap_estimate = len(active_indices) == len(form) and form.linear.any()
        if has_gap_estimate and (gap := state.estimate_relative_gap()) > self.max_gap:
            tighter_tolerance = tighten_tolerance(tolerance, gap, self.max_gap)
            self.working_set_solver.solve(state, max(tighter_tolerance, MIN_SINGLE_PRECISION_TOLERANCE))
        t[active_indices] = state.t
        return DualIterate(form.restore_equalities(form.cancel_paired_variables(t)))
