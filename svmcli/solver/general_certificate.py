"""The KKT check of a general QP, from its matrices alone. The matrices must be equilibrated."""

from dataclasses import dataclass

import numpy as np

from formulations.matrices import ProblemMatrices
from svmcli.errors import NoSolutionError
from svmcli.solver.kkt import SUM_ROUNDING
from svmcli.utils.arrays import Floats

# Where every term of a condition vanishes, its residual is compared with this fraction of the largest term.
MIN_RELATIVE_SCALE = 1e-6
MAX_POINT_SCALE = 1e4  # Times max(|q|, |h|). It bounds the rounding allowance that a large x adds.
RAY_TOLERANCE = 1e-9  # The relative residual up to which a direction proves that there is no optimum.
MIN_RAY_SLOPE = 1e-6  # The relative change of the objective along such a direction.


class InfeasibleError(NoSolutionError):
    """No point satisfies the constraints."""


class UnboundedError(NoSolutionError):
    """The objective has no lower bound."""


@dataclass(frozen=True)
class GeneralCertificate:
    x: Floats
    y: Floats  # The multipliers; those of inequalities are non-negative.
    primal: float
    dual: float  # The Wolfe dual's objective.
    # Each is relative to the magnitudes of the terms in its condition.
    infeasibility: float
    stationarity: float
    complementarity: float
    gap: float

    @property
    def violation(self) -> float:
        return max(self.infeasibility, self.stationarity, self.complementarity)

    @property
    def error(self) -> float:
        return max(self.violation, self.gap)


def clip_inequalities(matrices: ProblemMatrices, values: Floats) -> Floats:
    """Return `values`, one for each constraint, with the negative ones of inequalities set to 0."""
    count = matrices.equality_count
    return np.concatenate([values[:count], np.maximum(values[count:], 0.0)])


def compute_max_norm(values: Floats) -> float:
    return float(np.abs(values).max(initial=0.0))


def certify_point(matrices: ProblemMatrices, x: Floats, y: Floats) -> GeneralCertificate:
    p, q, a, h = matrices.p, matrices.q, matrices.a, matrices.h
    y, magnitudes = clip_inequalities(matrices, y), abs(a)
    quadratic, residual = float(x @ (p @ x)) / 2, a @ x - h
    gradient, gradient_terms = p @ x + q + y @ a, abs(p) @ np.abs(x) + np.abs(q) + np.abs(y) @ magnitudes
    primal, dual = matrices.r + quadratic + float(q @ x), matrices.r - quadratic - float(h @ y)

    # Minimising the Lagrangian exactly in the variables with curvature adds their residual to the gap.
    curvature, is_curved = p.diagonal(), matrices.is_separably_curved
    dual += float(gradient[is_curved] @ (x[is_curved] - gradient[is_curved] / (2 * curvature[is_curved])))

    residual_terms = magnitudes @ np.abs(x) + np.abs(h)
    # At an optimum of 0 without active constraints, every term of the gradient is rounding error of x.
    gradient_rounding = SUM_ROUNDING * compute_max_norm(curvature) * compute_max_norm(x)
    dual_scale = max(compute_max_norm(gradient_terms), gradient_rounding) or 1.0
    primal_scale = compute_max_norm(residual_terms[(y != 0) | (residual > 0)])
    primal_scale = max(primal_scale, compute_max_norm(x), SUM_ROUNDING * dual_scale)
    primal_scale = min(primal_scale, MAX_POINT_SCALE * (compute_max_norm(np.r_[q, h]) or 1.0))
    # Residuals within the rounding error of their terms count as zero.
    residual[np.abs(residual) <= SUM_ROUNDING * (residual_terms + primal_scale)] = 0.0
    gradient[np.abs(gradient) <= SUM_ROUNDING * gradient_terms] = 0.0
    objective_rounding = SUM_ROUNDING * (
        abs(matrices.r) + primal_scale * (np.abs(q).sum() + gradient_rounding) + np.abs(h) @ np.abs(y)
    )
    objective_scale = max(abs(primal), abs(dual), objective_rounding / MIN_RELATIVE_SCALE) or 1.0
    infeasibility = clip_inequalities(matrices, residual) / (
        residual_terms + primal_scale * MIN_RELATIVE_SCALE
    )
    stationarity = gradient / (gradient_terms + dual_scale * MIN_RELATIVE_SCALE)
    return GeneralCertificate(
        x,
        y,
        primal,
        dual,
        compute_max_norm(infeasibility),
        compute_max_norm(stationarity),
        float(np.abs(y) @ np.abs(residual)) / objective_scale,
        float(max(abs(primal - dual) - objective_rounding, 0.0) / objective_scale),
    )


def check_divergence(matrices: ProblemMatrices, x_step: Floats, y_step: Floats) -> None:
    """Raise if a step between iterates is a Farkas certificate of infeasibility or of unboundedness."""
    p, q, a, h = matrices.p, matrices.q, matrices.a, matrices.h
    y_step = clip_inequalities(matrices, y_step)
    is_ascent = h @ y_step < -MIN_RAY_SLOPE * (np.abs(h) @ np.abs(y_step))
    if is_ascent and compute_max_norm(y_step @ a) <= RAY_TOLERANCE * compute_max_norm(y_step):
        raise InfeasibleError("the problem is infeasible: no point satisfies all its constraints.")
    ray_residual = compute_max_norm(np.r_[p @ x_step, clip_inequalities(matrices, a @ x_step)])
    is_descent = q @ x_step < -MIN_RAY_SLOPE * (np.abs(q) @ np.abs(x_step))
    if is_descent and ray_residual <= RAY_TOLERANCE * compute_max_norm(x_step):
        raise UnboundedError("the problem is unbounded: its objective has no optimum.")
