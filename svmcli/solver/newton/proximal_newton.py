"""A proximal point method whose subproblems are solved by semismooth Newton steps.

Each step solves the KKT equations on the free variables, and so updates the active set. The proximal term
δ/2·‖t − center‖² makes those equations solvable for a singular K, and makes the primal smooth, so that an
exact line search descends at every step. Moving the center and reducing δ removes the term's effect.
"""

from dataclasses import dataclass

import numpy as np

from svmcli.errors import InseparableError, Option
from svmcli.kernels.gram import GramMatrix
from svmcli.solver.counters import get_counters
from svmcli.solver.kkt import DualIterate, evaluate_kkt_conditions
from svmcli.solver.newton.kkt_system import (
    FeatureSpaceSystem,
    KKTSystem,
    NewtonDirection,
    NewtonEquations,
    RowSpaceSystem,
    has_few_features,
)
from svmcli.solver.projection import find_piecewise_linear_root
from svmcli.solver.standard_form import EQUALITY_ROUNDING, StandardForm
from svmcli.utils.arrays import Floats, Indices, Mask

MAX_PROXIMAL_ITERATIONS = 60  # Enough to reduce δ from its initial value to its minimum.
MAX_NEWTON_STEPS = 300  # For one center; it stops cycling that rounding error causes.
MAX_DIAGONAL_RATIO = 1e3  # To the median; a row with a larger Kᵢᵢ gets a proportionally larger δ.
MIN_ROW_SPACE_WEIGHT = 1e-14  # δ/Kᵢᵢ; a smaller δ is lost when it is added to the diagonal.
MIN_FEATURE_SPACE_WEIGHT = 1e-28  # Its square, because QR does not square the condition number.
INITIAL_WEIGHT_FACTOR = 0.3  # The initial δ lets the worst violator cross its box.
MAX_MULTIPLIER_GROWTH = 1e3  # Times the largest multiplier, it replaces the width of a very wide box.
FAILURE_WEIGHT_FACTOR = 30  # Increases δ after a failed factorisation.
SLOW_CONVERGENCE_RATIO = 0.3  # Of successive violations. δ is kept below it, which keeps the factorisation.
INITIAL_VIOLATION_FACTOR = 15  # Times the target: about two iterations away, so the first δ is kept.
# (Newton steps at most, factor on δ): an easier subproblem permits a larger reduction.
WEIGHT_REDUCTIONS = ((2, 0.01), (12, 0.1), (MAX_NEWTON_STEPS, 0.3))
INEXACT_DECREMENT_RATIO = 0.1  # To the proximal term; a center that will move again needs no more accuracy.
MIN_APPROXIMATE_STEP_LENGTH = 0.6  # A long step shows that the active set is nearly correct,
MAX_APPROXIMATE_CROSSING_FRACTION = 0.25  # as do few crossings for each free variable.
RANK_TOLERANCE = 1e-12  # Relative eigenvalues of E_F E_Fᵀ below this are rounding error.

INSEPARABLE_MESSAGE = (
    t"the classes are not separable by this kernel, so there is no hard margin. Use a finite {Option('C')}."
)


@dataclass(frozen=True)
class NewtonResult:
    iterate: DualIterate
    linear_residual: Floats  # p − Kβ


def solve_proximal_newton(
    form: StandardForm,
    gram: GramMatrix,
    initial: DualIterate,
    linear_residual: Floats,
    target: float,
    extra_iteration: bool = False,
) -> NewtonResult:
    """Reduce the KKT violation to `target`; an infinite `target` requests an approximate minimum.

    `gram` has a row for each variable, and `linear_residual` is p − Kβ at `initial`. Near working precision,
    an `extra_iteration` after reaching `target` leaves only rounding error.
    """
    return _ProximalNewton(form, gram, initial, linear_residual).solve(target, extra_iteration)


def compute_diagonal_scaling(gram: GramMatrix) -> tuple[float, Floats]:
    """Return the largest Kᵢᵢ without outliers, and each row's Kᵢᵢ as a multiple of it, at least 1."""
    diagonal = np.abs(gram.diagonal)
    scale = float(min(diagonal.max(), MAX_DIAGONAL_RATIO * np.median(diagonal) or np.inf)) or 1.0
    return scale, np.maximum(diagonal / scale, 1.0)


class _ProximalNewton:
    def __init__(
        self, form: StandardForm, gram: GramMatrix, initial: DualIterate, linear_residual: Floats
    ) -> None:
        t = self.center = initial.t
        self.form, self.runtime = form, gram.runtime
        gradient = linear_residual - form.diagonal * t
        estimate, _, violation = evaluate_kkt_conditions(form, t, gradient, initial.multipliers)
        self.multipliers = estimate if initial.multipliers is None else initial.multipliers
        self.residual = linear_residual - self.multipliers @ form.equalities
        kernel_scale, self.scaling = compute_diagonal_scaling(gram)
        features = gram.feature_matrix if has_few_features(gram) else None
        self.is_row_space, self.returns_w = features is None, features is not None and initial.w is not None
        self.system: KKTSystem = (
            RowSpaceSystem(gram, form.equalities, t)
            if features is None
            else FeatureSpaceSystem(features, form.equalities, t, initial.w)
        )
        self.min_weight = (
            MIN_ROW_SPACE_WEIGHT if self.is_row_space else MIN_FEATURE_SPACE_WEIGHT
        ) * kernel_scale
        max_step = MAX_MULTIPLIER_GROWTH * np.abs(t).max() or MAX_MULTIPLIER_GROWTH / kernel_scale
        box_width = min(float((form.upper - form.lower).mean()), max_step)
        is_strictly_convex = (form.diagonal > self.min_weight * self.scaling).all()
        weight = max(INITIAL_WEIGHT_FACTOR * violation / box_width, self.min_weight)
        self._set_proximal_weight(0.0 if is_strictly_convex else weight)

    def _set_proximal_weight(self, weight: float) -> None:
        self.proximal_weight, self.curvature = weight, self.form.diagonal + weight * self.scaling

    def solve(self, target: float, extra_iteration: bool) -> NewtonResult:
        form, previous_violation = self.form, 0.0
        for _ in range(MAX_PROXIMAL_ITERATIONS):
            try:
                t, step_count, is_exact = self._solve_subproblem(target)
            except np.linalg.LinAlgError:
                self.min_weight = FAILURE_WEIGHT_FACTOR * max(self.proximal_weight, self.min_weight)
                self._set_proximal_weight(self.min_weight)
                continue
            violation, self.center = self._compute_violation(t), t
            if form.has_hard_constraints and t.any() and self.system.is_null_vector(t):
                raise InseparableError(INSEPARABLE_MESSAGE)
            has_converged = is_exact and violation <= target
            if not self.proximal_weight or (has_converged and not (extra_iteration and violation)):
                break
            extra_iteration = extra_iteration and not has_converged
            if violation > SLOW_CONVERGENCE_RATIO * (previous_violation or INITIAL_VIOLATION_FACTOR * target):
                factor = next(factor for max_steps, factor in WEIGHT_REDUCTIONS if step_count <= max_steps)
                self._set_proximal_weight(max(self.proximal_weight * factor, self.min_weight))
            previous_violation = violation
        w = self.system.point if self.returns_w else None
        iterate = DualIterate(form.restore_equalities(self.center), w, self.multipliers)
        return NewtonResult(iterate, self.residual + self.multipliers @ form.equalities)

    def _compute_violation(self, t: Floats) -> float:
        """Return the KKT violation that the proximal term causes at a subproblem's minimum `t`."""
        displacement = self.scaling * (t - self.center)
        return self.proximal_weight * float(max(displacement.max(), 0.0) - min(displacement.min(), 0.0))

    def _clip_to_box(self, values: Floats) -> Floats:
        return np.minimum(np.maximum(values, self.form.lower), self.form.upper)

    def _solve_subproblem(self, target: float) -> tuple[Floats, int, bool]:
        """Return t for the current center, the step count, and whether a full step kept the active set."""
        center_term = self.proximal_weight * self.scaling * self.center
        for step_count in range(1, MAX_NEWTON_STEPS + 1):
            self.runtime.check_deadline()
            get_counters().newton_steps += 1
            unprojected = (self.residual + center_term) / self.curvature
            t = self._clip_to_box(unprojected)
            is_free = t == unprojected
            equations, is_consistent = self._build_equations(t, np.flatnonzero(is_free))
            direction = self.system.compute_direction(equations)
            residual_step = -direction.fitted_step - direction.multiplier_step @ self.form.equalities
            unprojected_step = residual_step / self.curvature
            after_full_step = unprojected + unprojected_step
            is_crossing = self._clip_to_box(after_full_step) != np.where(is_free, after_full_step, t)
            slope = direction.slope + float(direction.multiplier_step @ equations.equality_residual)
            if not is_crossing.any() or slope >= 0:
                self._apply_step(direction, residual_step, 1.0)
                if not is_consistent:
                    continue
                # The solved coefficients are more accurate than residuals divided by a tiny δ.
                free_values = self.system.point if self.is_row_space else after_full_step
                return self._clip_to_box(np.where(is_free, free_values, t)), step_count, True
            length = self._search_line(
                equations, unprojected, residual_step, is_crossing, slope, direction.curvature
            )
            self._apply_step(direction, residual_step, length)
            if self.proximal_weight:
                displacement = t - self.center
                proximal_term = self.proximal_weight * (self.scaling * displacement) @ displacement
                can_stop = (
                    -slope <= INEXACT_DECREMENT_RATIO * proximal_term and self._compute_violation(t) > target
                )
            else:
                can_stop = (
                    target == np.inf
                    and length > MIN_APPROXIMATE_STEP_LENGTH
                    and is_crossing.sum() <= MAX_APPROXIMATE_CROSSING_FRACTION * len(equations.free_indices)
                )
            # Only an exact minimum can show that a hard-margin dual is unbounded.
            if is_consistent and can_stop and not self.form.has_hard_constraints:
                return self._clip_to_box(unprojected + length * unprojected_step), step_count, False
        return t, MAX_NEWTON_STEPS, False

    def _search_line(
        self,
        equations: NewtonEquations,
        unprojected: Floats,
        residual_step: Floats,
        is_crossing: Mask,
        slope: float,
        curvature: float,
    ) -> float:
        """Return the step length in [0, 1] that minimises the piecewise quadratic primal objective."""
        interior = equations.free_indices[~is_crossing[equations.free_indices]]
        curvature += float(residual_step[interior] ** 2 @ (1 / self.curvature[interior]))
        crossing = np.flatnonzero(is_crossing)
        t, weight = equations.t[crossing], residual_step[crossing]
        lower, upper = self.form.lower[crossing] - t, self.form.upper[crossing] - t
        length = find_piecewise_linear_root(
            unprojected[crossing] - t,
            weight / self.curvature[crossing],
            lower,
            upper,
            weight,
            slope,
            curvature,
        )
        return min(max(length, 0.0), 1.0)

    def _apply_step(self, direction: NewtonDirection, residual_step: Floats, length: float) -> None:
        self.system.point += length * direction.point_step
        self.multipliers = self.multipliers + length * direction.multiplier_step
        self.residual += length * residual_step

    def _build_equations(self, t: Floats, free: Indices) -> tuple[NewtonEquations, bool]:
        """Also return whether the free variables alone can satisfy the equalities."""
        equalities = self.form.equalities[:, free]
        equality_residual = self.form.totals - self.form.equalities @ t
        eigenvalues, eigenvectors = np.linalg.eigh(equalities @ equalities.T)
        null_basis = eigenvectors[:, eigenvalues <= RANK_TOLERANCE * eigenvalues.max(initial=0.0)]
        damping, is_consistent = null_basis @ null_basis.T, True
        if null_basis.size:
            inconsistency = np.abs(damping @ equality_residual).max()
            is_consistent = bool(inconsistency <= EQUALITY_ROUNDING * np.abs(t).sum())
            if is_consistent:
                equality_residual -= damping @ equality_residual
            else:
                # Make the multiplier step long enough to free a variable; the line search shortens it.
                max_distance = np.abs(self.residual).max() + self.curvature.max() * (
                    np.abs(t).max() + inconsistency
                )
                damping *= inconsistency / (2 * max_distance)
        return NewtonEquations(t, free, self.curvature, equality_residual, damping), is_consistent
