"""The KKT check: b, the violation and the duality gap, recomputed in float64 independently of any solver."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from svmcli.kernels.gram import GramMatrix
from svmcli.solver.standard_form import StandardForm
from svmcli.utils.arrays import Floats, Mask

EPS = float(np.finfo(float).eps)
SUM_ROUNDING = 16 * EPS  # The error of a float64 sum, relative to the sum of its terms' magnitudes.
MAX_RESIDUAL_ROUNDING = 1e-7  # Relative to the targets; a larger residual never counts as rounding error.
KERNEL_RELATIVE_ERROR = 1e-11  # Bounds the difference between two float64 evaluations of a kernel value.
FEASIBILITY_TOLERANCE = 1e-11  # The relative residual of Et = Δ up to which t gives a dual bound.


@dataclass(frozen=True)
class DualIterate:
    """A solver's t, optionally with its own w and multipliers. Any values give a valid primal bound."""

    t: Floats
    w: Floats | None = None
    multipliers: Floats | None = None


@dataclass(frozen=True)
class Certificate:
    t: Floats
    beta: Floats
    w: Floats | None  # Only if the Gram matrix has a feature matrix.
    fitted: Floats  # f − b at each row.
    squared_norm: float  # ‖w‖²
    multipliers: Floats  # Of the equalities; b is the first.
    intervals: Floats  # The lowest and highest value of each multiplier that the KKT conditions allow.
    slack: Floats
    bounded: Mask
    primal: float
    dual: float
    violation: float
    rounding_error: float  # The largest residual that counts as zero.

    @property
    def gap(self) -> float:
        difference = abs(self.primal - self.dual)
        if not np.isfinite(difference):
            return np.inf
        return difference / (abs(self.primal) or abs(self.dual)) if difference else 0.0


def mask_gradient_at_bounds(form: StandardForm, t: Floats, gradient: Floats) -> tuple[Floats, Floats]:
    """Return the gradient where a variable can increase (else −∞), and where it can decrease (else ∞)."""
    return np.where(t < form.upper, gradient, -np.inf), np.where(t > form.lower, gradient, np.inf)


def estimate_equality_multipliers(gradient_up: Floats, gradient_low: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the estimate of a group sum's multiplier, its lower bound and its upper bound."""
    low, high, is_free = gradient_up.max(axis=-1), gradient_low.min(axis=-1), gradient_up == gradient_low
    free_count, free_sum = (
        np.count_nonzero(is_free, axis=-1),
        np.where(is_free, gradient_up, 0.0).sum(axis=-1),
    )
    # Without a free variable, the estimate is the interval's midpoint, or its finite end.
    has_low, has_high = low > -np.inf, high < np.inf
    end_sum = np.where(has_low, low, 0.0) + np.where(has_high, high, 0.0)
    count = np.where(free_count, free_count, 1 + (has_low & has_high))
    return np.where(free_count, free_sum, end_sum) / count, low, high


def evaluate_kkt_conditions(
    form: StandardForm, t: Floats, gradient: Floats, multipliers: Floats | None = None
) -> tuple[Floats, Floats, float]:
    """Return the equality multipliers, the interval of each, and the largest KKT violation.

    The given `multipliers` are used only for equalities that form no groups.
    """
    if form.groups is None:
        multipliers = np.zeros(form.totals.shape) if multipliers is None else multipliers
        gradient_up, gradient_low = mask_gradient_at_bounds(
            form, t, gradient - form.apply_multipliers(multipliers)
        )
        violation = np.maximum(gradient_up, -gradient_low).max(axis=-1, initial=0.0)
        return multipliers, np.stack([multipliers, multipliers], axis=-1), violation.tolist()
    gradient_up, gradient_low = (
        masked[..., None, :] for masked in mask_gradient_at_bounds(form, t, gradient)
    )
    if form.equality_count > 1:
        is_member = form.groups.labels[..., None, :] == np.arange(form.equality_count)[:, None]
        gradient_up, gradient_low = (
            np.where(is_member, gradient_up, -np.inf),
            np.where(is_member, gradient_low, np.inf),
        )
    estimate, low, high = estimate_equality_multipliers(gradient_up, gradient_low)
    transform, ends = form.groups.multiplier_transform, np.sort(np.stack([low, high], axis=-1))
    with np.errstate(invalid="ignore"):
        intervals = np.sort(transform[:, :, None] * ends[..., None, :, :]).sum(axis=-2)
    return estimate @ transform.T, intervals, (low - high).max(axis=-1, initial=0.0).tolist()


def _choose_inclusive_bias(
    form: StandardForm, t: Floats, gradient: Floats, f_error: Floats, estimate: float
) -> tuple[Floats, Floats]:
    """Return b and its interval, such that f > 0 despite `f_error` on every row below its upper bound."""
    gradient_up, gradient_low = mask_gradient_at_bounds(form, t, gradient)
    low, high = (gradient_up + f_error).max(), gradient_low.min()
    return np.array([max(estimate, low)]), np.sort([[low, high]])


def compute_losses(form: StandardForm, residual: Floats) -> Floats:
    """Return each variable's primal loss: max of t·r − ½dt² over its box, or 0 for a hard constraint."""
    maximizer = np.where(residual > 0, form.upper, form.lower)
    if (is_quadratic := form.diagonal > 0).any():
        np.divide(residual, form.diagonal, out=maximizer, where=is_quadratic)
        maximizer = np.clip(maximizer, form.lower, form.upper)
    maximizer[np.isinf(maximizer)] = 0.0
    return maximizer * (residual - form.diagonal * maximizer / 2)


class Expansion(NamedTuple):
    fitted: Floats  # f − b
    w: Floats | None
    # ‖w‖² at the primal point and at the dual point; arrays for a stack.
    primal_norm: Any
    dual_norm: Any

    @classmethod
    def from_product(cls, beta: Floats, fitted: Floats) -> Self:
        squared_norm = np.maximum(np.vecdot(beta, fitted), 0.0)
        return cls(fitted, None, squared_norm, squared_norm)


def certify_iterate(
    form: StandardForm, iterate: DualIterate, kernel_diagonal: Floats, expansion: Expansion
) -> Certificate:
    """For a stack of forms, each field of the result has an entry for each form."""
    t, rows, beta = iterate.t, form.row_indices, form.sum_by_row(iterate.t)
    fitted, w, primal_norm, dual_norm = expansion
    # Cauchy-Schwarz bounds on the terms summed for each f, and so on its rounding error.
    feature_norms = np.sqrt(np.abs(kernel_diagonal))
    dual_norm_bound = np.vecdot(feature_norms, np.abs(beta))
    f_magnitude = feature_norms * (dual_norm_bound if w is None else np.sqrt(primal_norm))[..., None]
    linear_residual = form.linear - fitted.take(rows, axis=-1)
    gradient = linear_residual - form.diagonal * t
    multipliers, intervals, violation = evaluate_kkt_conditions(form, t, gradient, iterate.multipliers)
    if form.has_zero_threshold:
        f_error = SUM_ROUNDING * f_magnitude + KERNEL_RELATIVE_ERROR * np.abs(fitted)
        multipliers, intervals = _choose_inclusive_bias(form, t, gradient, f_error[rows], multipliers[0])
    offset, has_linear_term = form.apply_multipliers(multipliers), form.linear.any()
    residual = linear_residual - offset
    target_scale = np.abs(form.linear if has_linear_term else offset).max(axis=-1, keepdims=True)
    rounding = SUM_ROUNDING * (f_magnitude.take(rows, axis=-1) + target_scale)
    rounding = np.minimum(rounding, MAX_RESIDUAL_ROUNDING * target_scale)
    residual[(np.abs(residual) <= rounding) & (form.diagonal == 0)] = 0.0
    equality_term = np.vecdot(multipliers, form.totals)
    primal = primal_norm / 2 + compute_losses(form, residual).sum(axis=-1) + equality_term
    if form.has_hard_constraints:
        # Dividing w and b by the smallest functional margin makes them feasible.
        margin = (1 - residual / form.linear).min(axis=-1)
        primal = np.where(margin > 0, primal / np.where(margin > 0, margin, 1.0) ** 2, np.inf)
    dual = np.vecdot(t, form.linear - offset - form.diagonal * t / 2) + equality_term - dual_norm / 2
    if not has_linear_term:
        # Then w = 0 has the primal objective 0, which a dual point with a negligible norm attains.
        is_zero = dual_norm <= SUM_ROUNDING * dual_norm_bound**2
        primal, dual, primal_norm = (np.where(is_zero, 0.0, value) for value in (primal, dual, primal_norm))
    slack = np.abs(residual) * np.where(residual > 0, form.upper > 0, form.lower < 0)
    is_at_bound = (beta >= form.sum_by_row(form.upper)) | (beta <= form.sum_by_row(form.lower))
    return Certificate(
        t=t,
        beta=beta,
        w=w,
        fitted=fitted,
        squared_norm=primal_norm.tolist(),
        multipliers=multipliers,
        intervals=intervals,
        slack=form.sum_by_row(slack),
        bounded=(beta != 0) & is_at_bound,
        primal=primal.tolist(),
        dual=np.where(_is_feasible(form, t), dual, -np.inf).tolist(),
        violation=violation,
        rounding_error=rounding.max(axis=-1).tolist(),
    )


def _is_feasible(form: StandardForm, t: Floats) -> Mask:
    residual = np.abs(np.matvec(form.equalities, t) - form.totals)
    satisfies_equalities = residual <= FEASIBILITY_TOLERANCE * np.matvec(np.abs(form.equalities), np.abs(t))
    return np.asarray(
        ((form.lower <= t) & (t <= form.upper)).all(axis=-1) & satisfies_equalities.all(axis=-1)
    )


class KKTChecker:
    """Certifies iterates of one problem. It caches Kβ, so a later check computes only the change."""

    def __init__(self, form: StandardForm, gram: GramMatrix) -> None:
        self.form, self.gram = form, gram
        self._beta, self._fitted = np.zeros(len(gram)), np.zeros(len(gram))

    def set_cached_product(self, beta: Floats, fitted: Floats) -> None:
        """`fitted` must be Kβ from a float64 check on the same Gram matrix."""
        self._beta, self._fitted = beta, fitted

    def check(self, iterate: DualIterate) -> Certificate:
        beta = self.form.sum_by_row(iterate.t)
        return certify_iterate(
            self.form, iterate, self.gram.diagonal, self._evaluate_expansion(beta, iterate.w)
        )

    def _evaluate_expansion(self, beta: Floats, w: Floats | None) -> Expansion:
        if (features := self.gram.feature_matrix) is not None:
            dual_w = features.compute_weights(beta)
            w = dual_w if w is None else w
            return Expansion(features.apply_weights(w), w, w @ w, dual_w @ dual_w)
        change = beta - self._beta
        # An update by a change larger than β would have more rounding error than a new product.
        if np.count_nonzero(change) < np.count_nonzero(beta) and np.abs(change).sum() <= np.abs(beta).sum():
            fitted = self._fitted + self.gram.matvec(change)
        else:
            fitted = self.gram.matvec(beta)
        self.set_cached_product(beta, fitted)
        return Expansion.from_product(beta, fitted)
