"""The outer loop of decomposition: shrinking, working-set selection and the choice of subproblem solver."""

import math
from dataclasses import dataclass, field

import numpy as np

from svmcli.kernels.gram import GramMatrix
from svmcli.solver.decomposition.state import (
    KKTResiduals,
    SolverState,
    SubproblemSolver,
    sample_priority_keys,
)
from svmcli.solver.kkt import DualIterate
from svmcli.solver.newton.kkt_system import estimate_newton_cost, has_few_features
from svmcli.solver.newton.proximal_newton import solve_proximal_newton
from svmcli.solver.program import ViolationScale
from svmcli.utils.arrays import Floats, Indices

MAX_ITERATIONS = 200  # After these the KKT check recomputes the gradient, whose float32 error accumulates.
SHRINKING_MARGIN = 3  # Times the working set or the violators: the variables that may still change.
MIN_SHRINKING_RATIO = 2  # A smaller reduction does not pay for reconstructing the gradient.
PARTIAL_REDUCTION = 10  # Of the violation, before the excluded variables are examined again.

MIN_NEAR_VIOLATOR_COUNT = 400  # The variables that the step is most likely to turn into violators.
NEAR_VIOLATOR_DIVISOR = 7  # Their number grows with the number of variables that change.
RANDOM_VARIABLE_COUNT = 150  # These constrain f in regions where the working set has no other rows.
MIN_WORKING_SET_SIZE = 512  # At any memory limit; a few blocks.
SMALL_PROBLEM_SIZE = 2000  # Up to this size, selection saves less than it costs,
MAX_OMITTED_RATIO = 1.2  # and likewise if the problem is barely larger than the working set.
MAX_SINGLE_PASS_SIZE = 6000  # A working set of all variables up to this size counts as stable.
STABLE_VIOLATOR_FRACTION = 0.2  # Of the free variables; with fewer violators the active set is stable.

STALL_DECAY = 0.7  # After a Newton solve, so that the subproblem solver is eventually tried again.
MIN_SUBPROBLEM_COST = 35  # Amortises the kernel values of a working set, even if Newton's method is cheaper.
MIN_PROGRESS_RATIO = 1.02  # Keeps the estimated convergence rate finite.


@dataclass
class WorkingSetSolver:
    subproblem_solver: SubproblemSolver
    memory_bytes: int
    violation_scale: ViolationScale
    prefers_newton: bool = False  # If so, the subproblem solver runs only where Newton's method fails.
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    # The subproblem solver identifies the active set quickly, but can converge slowly near the optimum.
    # These two statistics decide when Newton's method is cheaper.
    cost_per_decade: float = 0.0  # For a tenfold reduction of the violation, in the last subproblem.
    stalled_cost: float = 0.0  # Since the number of violators last halved.
    has_run: bool = False  # Whether the subproblem solver has run, and so set the two statistics.

    def solve(self, state: SolverState, tolerance: float) -> None:
        """Reduce the scaled violation of `state` to `tolerance`, in at most `MAX_ITERATIONS` iterations."""
        reference_violator_count = None
        for _ in range(MAX_ITERATIONS):
            residuals = state.compute_residuals()
            scale = self.violation_scale(residuals.multipliers)
            violation = residuals.max_violation / scale
            if violation <= tolerance:
                return
            state.gram.runtime.report_progress(f"violation {violation:.1e}, target {tolerance:.1e}")
            free_count, violator_count = int(residuals.is_free.sum()), len(residuals.violators)
            if reference_violator_count is None:
                reference_violator_count = violator_count
            elif violator_count <= reference_violator_count / 2:
                reference_violator_count, self.stalled_cost = violator_count, 0.0
            sample_size, size = self._compute_sizes(state.gram, free_count, violator_count)
            shrunk_size = max(SHRINKING_MARGIN * size, free_count + SHRINKING_MARGIN * violator_count)
            if MIN_SHRINKING_RATIO * shrunk_size <= len(state.t):
                indices = self._shrink_problem(residuals, shrunk_size)
                subproblem = state.extract_subproblem(indices)
                self.solve(subproblem, max(tolerance, violation / PARTIAL_REDUCTION))
            else:
                indices = self._select_working_set(residuals, sample_size, size)
                subproblem = state.extract_subproblem(indices)
                is_stable = (
                    violator_count <= STABLE_VIOLATOR_FRACTION * free_count
                    or len(indices) == len(state.t) <= MAX_SINGLE_PASS_SIZE
                )
                self._solve_subproblem(
                    subproblem, tolerance * scale, residuals.max_violation, scale, is_stable
                )
            if np.array_equal(subproblem.t, state.t[indices]):
                return
            state.merge_subproblem(indices, subproblem)

    def _compute_sizes(self, gram: GramMatrix, free_count: int, violator_count: int) -> tuple[int, int]:
        """Return the number of violators to sample, and the size of the working set."""
        if has_few_features(gram) and (self.prefers_newton or self.has_run):
            return violator_count, free_count + 2 * violator_count + MIN_NEAR_VIOLATOR_COUNT
        base_count = self.subproblem_solver.violator_count
        max_sample_size = base_count + min(int(gram.entry_cost), base_count)
        sample_size = min(violator_count, max(max_sample_size, free_count))
        near_count = max(MIN_NEAR_VIOLATOR_COUNT, (2 * sample_size + free_count) // NEAR_VIOLATOR_DIVISOR)
        size = free_count + sample_size + near_count
        max_size = max(math.isqrt(self.memory_bytes // gram.working_dtype.itemsize), MIN_WORKING_SET_SIZE)
        if len(gram) <= min(max_size, max(MAX_OMITTED_RATIO * size, SMALL_PROBLEM_SIZE)):
            return violator_count, len(gram)
        return (sample_size, size) if size <= max_size else (sample_size * max_size // size + 1, max_size)

    def _shrink_problem(self, residuals: KKTResiduals, size: int) -> Indices:
        """Return `size` variables, excluding those whose bounds are most strongly active."""
        priority = np.where(residuals.is_free, np.inf, residuals.violations)
        priority[self.rng.integers(len(priority), size=RANDOM_VARIABLE_COUNT)] = np.inf
        return _find_largest(priority, size)

    def _select_working_set(self, residuals: KKTResiduals, sample_size: int, size: int) -> Indices:
        """Return the free variables, a sample of the violators, and the variables nearest to violating."""
        violations, violators = residuals.violations, residuals.violators
        priority = np.where(residuals.is_free, violations, -np.abs(violations))
        sample = _find_largest(sample_priority_keys(violations[violators], self.rng), sample_size)
        priority[violators[sample]] = residuals.max_violation
        priority[self.rng.integers(len(priority), size=RANDOM_VARIABLE_COUNT)] = residuals.max_violation
        priority[residuals.maximal_violating_pairs] = np.inf
        return _find_largest(priority, size)

    def _solve_subproblem(
        self, state: SolverState, target: float, violation: float, scale: float, is_stable: bool
    ) -> None:
        """Reduce `violation` toward `target`: only partly unless the active set `is_stable`."""
        residuals, gram, size = state.compute_residuals(), state.gram, len(state.t)
        free_count, violator_count = int(residuals.is_free.sum()), len(residuals.violators)
        solver, newton_cost = (
            self.subproblem_solver,
            estimate_newton_cost(gram, free_count + violator_count // 2, self.memory_bytes),
        )
        expected_cost = (
            self.cost_per_decade * math.log10(violation / target) if is_stable else self.stalled_cost / 2
        )
        min_cost = solver.min_cost_per_violator * violator_count
        if has_few_features(gram):
            # At most one variable for each feature stays free, and low-rank steps are half as effective.
            min_cost = (
                2 * solver.min_cost_per_violator * (violator_count + max(free_count - gram.entry_cost, 0))
            )
        is_too_large = gram.working_dtype.itemsize * size**2 > self.memory_bytes and has_few_features(gram)
        is_newton_cheaper = self.has_run and (max(expected_cost, min_cost) > newton_cost or is_too_large)
        if self.prefers_newton or is_newton_cheaper:
            self.stalled_cost *= STALL_DECAY
            if (
                _try_newton_solve(state, target if is_stable else max(target, violation / PARTIAL_REDUCTION))
                or is_too_large
            ):
                return
        stable_fraction = solver.stable_target_fraction if size > SMALL_PROBLEM_SIZE else 0.0
        partial_target = max(
            target, (stable_fraction if is_stable else solver.unstable_target_fraction) * violation
        )
        cost = solver.solve(
            state, scale, partial_target, min(max(newton_cost, MIN_SUBPROBLEM_COST), solver.max_cost)
        )
        final_violation = max(state.compute_residuals().max_violation, target / PARTIAL_REDUCTION)
        self.cost_per_decade = cost / math.log10(
            max(residuals.max_violation / final_violation, MIN_PROGRESS_RATIO)
        )
        self.stalled_cost, self.has_run = self.stalled_cost + cost, True


def _try_newton_solve(state: SolverState, target: float) -> bool:
    """Update `state` and return True, unless rounding error keeps Newton's method from descending."""
    form = state.form
    gram = state.gram if has_few_features(state.gram) else state.gram.precompute()
    linear_residual = state.gradient + form.diagonal * state.t
    new_t = solve_proximal_newton(form, gram, DualIterate(state.t), linear_residual, target).iterate.t
    step = new_t - state.t
    gradient_change = gram.matvec(step) + form.diagonal * step
    offset = state.compute_residuals().multipliers @ form.equalities
    if not step @ (state.gradient - offset - gradient_change / 2) > 0:
        return False
    state.t, state.gradient = new_t, state.gradient - gradient_change
    return True


def _find_largest(values: Floats, count: int) -> Indices:
    """Return the sorted indices of the `count` largest `values`."""
    if not 0 < count < len(values):
        return np.arange(min(count, len(values)))
    return np.sort(np.argpartition(values, -count)[-count:])
