"""Block coordinate descent on a working set: OSQP solves blocks of about 100 variables."""

import numpy as np

from svmcli.kernels.cache import RowCache
from svmcli.solver.counters import get_counters
from svmcli.solver.decomposition.state import SolverState, sample_priority_keys
from svmcli.solver.kkt import mask_gradient_at_bounds
from svmcli.solver.osqp_backend import get_block_solver
from svmcli.solver.projection import project_onto_box_hyperplane
from svmcli.utils.arrays import Floats, Indices

BLOCK_SIZE = 112  # Balances OSQP's cubic factorisation against the gradient update.
SMALL_BLOCK_SIZE = 80  # The same balance for a small problem, whose gradient update is cheap.
MAX_SMALL_PROBLEM_SIZE, MAX_SMALL_FREE_COUNT = 2500, 200  # The limits of such a problem.
MAX_RETAINED_FRACTION = 0.4  # Of a block; overlap couples successive blocks, and the rest is new.
NEIGHBOR_INTERVAL, SEED_COUNT = 3, 8  # Localised error is the smaller part, and needs few clusters.
MIN_RELATIVE_DISTANCE = 2e-3  # Squared, relative to Kᵢᵢ; it keeps the priority of a seed finite.

BLOCK_TOLERANCE = 0.03  # Of the violation; later blocks would undo further accuracy.
MAX_PREFETCH_SIZE = 8000  # Above this, the rows of one block are already an efficient batch.
DENSE_FREE_FRACTION = 0.25  # With more free variables, most rows of K will be needed.
DIAGONAL_SAMPLE_STRIDE = 8  # A sample suffices for the typical Kᵢᵢ.
MIN_AVERAGED_FREE_COUNT = 20  # The mean gradient of fewer free variables is a noisy estimate of b.
INITIAL_RHO_FACTOR = 0.7  # ρ relates gradients to steps: about one violation scale across the box.
MIN_RELATIVE_RHO, MAX_RELATIVE_RHO = 1e-3, 100  # To Kᵢᵢ; ADMM converges slowly outside this range.
RHO_INCREASE = 3  # After a rejected block: a larger ρ keeps the iterates nearer the box.
RHO_DECAY = 0.9  # After an accepted block; slow, so that rejections stay rare.
BLOCK_COST, BLOCK_COST_PER_VARIABLE = 1.1, 1.2e-4  # OSQP, and the gradient update.
BASE_BLOCK_COUNT, MAX_EXTRA_BLOCKS = 80, 250  # Further blocks gain less than a new working set.
EXTRA_BLOCKS_PER_ENTRY = 2.5e-6  # A larger working set costs more to set up, and is used for longer.
MIN_RELATIVE_CURVATURE = 1e-12  # Keeps the SMO step finite for duplicate rows.


class BlockSelector:
    """Samples violating variables, because the largest violators tend to be redundant neighbors.

    Every `NEIGHBOR_INTERVAL`-th block instead takes the kernel-space neighbors of `SEED_COUNT` sampled
    variables, to reduce localised error.
    """

    def __init__(self, cache: RowCache, kernel_scale: float, rng: np.random.Generator) -> None:
        self.cache, self.rng, self.block_count = cache, rng, 0
        self.diagonal, self.min_distance = cache.gram.diagonal, MIN_RELATIVE_DISTANCE * kernel_scale
        self.is_new = np.zeros(len(cache.gram), bool)  # Whether a variable entered in the last block.

    def select_block(
        self, violation_up: Floats, violation_down: Floats, variables: Indices, free_count: int
    ) -> Indices:
        """The violations are those of increasing and of decreasing each of `variables`; −∞ at a bound."""
        has_many_free = free_count > MAX_SMALL_FREE_COUNT
        size = BLOCK_SIZE if has_many_free or len(variables) > MAX_SMALL_PROBLEM_SIZE else SMALL_BLOCK_SIZE
        if len(variables) <= size:
            return variables
        self.block_count += 1
        priority = np.maximum(violation_up, violation_down)
        violators = (priority > 0).nonzero()[0]
        if len(violators) > size:
            violations = priority[violators]
            keys = sample_priority_keys(violations, self.rng)
            if self.block_count % NEIGHBOR_INTERVAL == 0 and has_many_free:
                keys = (violations + violations.max()) / self._compute_seed_distances(
                    variables[violators], keys
                )
            else:
                is_free = violation_up[violators] == -violation_down[violators]
                retained = (self.is_new[variables[violators]] & is_free).nonzero()[0]
                keys[retained[: int(size * MAX_RETAINED_FRACTION)]] = keys.max()
            priority[violators] = keys
        priority[violation_up.argmax()] = priority[violation_down.argmax()] = np.inf
        block = variables[priority.argpartition(-size)[-size:]]
        entering = block[~self.is_new[block]]
        self.is_new[:] = False
        self.is_new[entering] = True
        return block

    def _compute_seed_distances(self, variables: Indices, keys: Floats) -> Floats:
        """Return each variable's squared feature-space distance to the nearest seed."""
        seeds = variables[keys.argpartition(-SEED_COUNT)[-SEED_COUNT:]]
        nearest = (self.diagonal[seeds, None] - 2 * self.cache.get_block(seeds, variables)).min(axis=0)
        return np.maximum(self.diagonal[variables] + nearest, 0) + self.min_distance


class OsqpBlockSolver:
    """A `SubproblemSolver` that runs block coordinate descent."""

    violator_count = 1450
    unstable_target_fraction = 0.4
    stable_target_fraction = 0.05
    max_cost = np.inf  # `solve` limits the block count.
    min_cost_per_violator = BLOCK_COST / BLOCK_SIZE
    max_initial_error = 3.0

    def __init__(self, memory_bytes: int) -> None:
        self.memory_bytes, self.rng = memory_bytes, np.random.default_rng(0)

    def solve(self, state: SolverState, scale: float, target: float, max_cost: float) -> float:
        size = len(state.t)
        block_cost = BLOCK_COST + BLOCK_COST_PER_VARIABLE * size
        max_block_count = BASE_BLOCK_COUNT + min(size**2 * EXTRA_BLOCKS_PER_ENTRY, MAX_EXTRA_BLOCKS)
        descent = BlockCoordinateDescent(state, scale, self.memory_bytes, self.rng)
        return block_cost * descent.solve(target, int(min(max_cost / block_cost, max_block_count)) + 1)


class BlockCoordinateDescent:
    def __init__(
        self, state: SolverState, violation_scale: float, memory_bytes: int, rng: np.random.Generator
    ) -> None:
        self.state, self.form = state, state.form
        self.has_equality = self.form.groups is not None
        self.cache = RowCache(state.gram, memory_bytes)
        if len(state.t) <= MAX_PREFETCH_SIZE:
            self._prefetch_rows()
        diagonal = state.gram.diagonal
        self.kernel_scale = float(np.median(diagonal[::DIAGONAL_SAMPLE_STRIDE])) or 1.0
        self.diagonal_scaling = np.maximum(diagonal / self.kernel_scale, 1.0)
        self.selector = BlockSelector(self.cache, self.kernel_scale, rng)
        rho = INITIAL_RHO_FACTOR * violation_scale / float((self.form.upper - self.form.lower).mean())
        self.max_rho = MAX_RELATIVE_RHO * self.kernel_scale
        self.min_rho = self.rho = min(max(rho, MIN_RELATIVE_RHO * self.kernel_scale), self.max_rho)

    def _prefetch_rows(self) -> None:
        free = np.flatnonzero(self.form.is_free(self.state.t))
        if not (len(free) > DENSE_FREE_FRACTION * len(self.form) and self.cache.try_load_all()):
            self.cache.load_rows(free[: self.cache.capacity])

    def solve(self, target: float, max_block_count: int) -> int:
        """Solve blocks until the violation is within `target`, and return their count."""
        state, groups, block_count = self.state, self.form.group_members, 0
        indices = np.arange(len(self.form))
        while True:
            gradient_up, gradient_low = mask_gradient_at_bounds(self.form, state.t, state.gradient)
            violations = [
                self._compute_violation(gradient_up[members], gradient_low[members]) for members in groups
            ]
            violation = max(violations)
            if violation <= target or block_count == max_block_count:
                return block_count
            state.gram.runtime.check_deadline()
            members = groups[violations.index(violation)]
            gradient_up, gradient_low = gradient_up[members], gradient_low[members]
            free_gradient = gradient_up[gradient_up == gradient_low]
            free_count, multiplier = len(free_gradient), 0.0
            if self.has_equality:
                has_mean = free_count > MIN_AVERAGED_FREE_COUNT
                multiplier = (
                    free_gradient.sum() / free_count if has_mean else gradient_up.max() - violation / 2
                )
            block = self.selector.select_block(
                gradient_up - multiplier, multiplier - gradient_low, indices[members], free_count
            )
            self._solve_block(block, multiplier, BLOCK_TOLERANCE * violation)
            block_count += 1

    def _compute_violation(self, gradient_up: Floats, gradient_low: Floats) -> float:
        low, high = float(gradient_up.max()), float(gradient_low.min())
        return max(low - high, 0.0) if self.has_equality else max(low, -high, 0.0)

    def _solve_block(self, block: Indices, multiplier: float, tolerance: float) -> None:
        """Take the better of OSQP's step and a single SMO step, so that every block descends."""
        state, form = self.state, self.form
        hessian, diagonal = self.cache.get_block(block, block), form.diagonal[block]
        hessian.flat[:: len(block) + 1] += diagonal
        t, lower, upper = state.t[block], form.lower[block], form.upper[block]
        gradient, scaling = state.gradient[block] - multiplier, self.diagonal_scaling[block]

        solver = get_block_solver(len(block), self.has_equality)
        new_t = t + solver.solve(hessian, gradient, lower - t, upper - t, self.rho * scaling, tolerance)
        decrease = -np.inf
        if np.isfinite(new_t).all():
            new_t = (
                project_onto_box_hyperplane(new_t, lower, upper, t.sum(), 1 / scaling)
                if self.has_equality
                else new_t.clip(lower, upper)
            )
            decrease = float((new_t - t) @ (gradient - hessian @ (new_t - t) / 2))
        smo_t, smo_decrease = self._compute_smo_step(hessian, gradient, t, lower, upper)
        counters = get_counters()
        if decrease >= smo_decrease:
            counters.accepted_block_count += 1
            counters.osqp_decrease += decrease
            self.rho = max(self.min_rho, RHO_DECAY * self.rho)
        else:
            counters.smo_iterations += 1
            counters.smo_decrease += smo_decrease
            new_t, self.rho = smo_t, min(RHO_INCREASE * self.rho, self.max_rho)

        step = new_t - t
        changed = step.nonzero()[0]
        state.t[block] = new_t
        state.gradient -= self.cache.combine_rows(block[changed], step[changed])
        state.gradient[block] -= diagonal * step

    def _compute_smo_step(
        self, hessian: Floats, gradient: Floats, t: Floats, lower: Floats, upper: Floats
    ) -> tuple[Floats, float]:
        """Minimise over the maximal violating pair or variable. Return the new t and the decrease."""
        up, down = np.where(t < upper, gradient, -np.inf), np.where(t > lower, -gradient, -np.inf)
        moves = [(up.argmax(), 1.0, upper), (down.argmax(), -1.0, lower)]
        if not self.has_equality:
            del moves[int(up.max() >= down.max())]
        slope = sum(sign * gradient[i] for i, sign, _ in moves)
        curvature = sum(sign_i * sign_j * hessian[i, j] for i, sign_i, _ in moves for j, sign_j, _ in moves)
        length = slope / max(curvature, MIN_RELATIVE_CURVATURE * self.kernel_scale)
        length = min(length, *(abs(bound[i] - t[i]) for i, _, bound in moves))
        new_t = t.copy()
        for i, sign, bound in moves:
            new_t[i] = bound[i] if length >= abs(bound[i] - t[i]) else t[i] + sign * length
        return new_t, length * (slope - curvature * length / 2)
