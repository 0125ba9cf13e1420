"""Polishing of a general QP: the proximal method of multipliers, with semismooth Newton steps.

Each iteration minimises  ½xᵀPx + qᵀx + σ/2·‖x − center‖² + ‖u₊‖²/(2ρ),  where u = y + ρ(Ax − h), and takes
u₊ as the next y. From OSQP's solution, a few steps identify the active set. Unlike a single solve of the
active set's equations, this also converges for a degenerate problem, such as a linear program.
"""

from collections.abc import Iterator

import numpy as np

from formulations.matrices import ProblemMatrices
from svmcli.solver.counters import get_counters
from svmcli.solver.general_certificate import clip_inequalities
from svmcli.solver.newton.bordered_system import BorderedSystem
from svmcli.solver.projection import find_piecewise_linear_root
from svmcli.utils.arrays import Floats
from svmcli.utils.runtime import Runtime

MAX_ITERATIONS = 60
MAX_NEWTON_STEPS = 50  # For one center.
# ρ and 1/σ, in units of the ratio of multipliers to variables.
INITIAL_PENALTY, MAX_PENALTY = 10.0, 1e8
PROXIMAL_FACTOR = 1e-2
# (Newton steps at most, factor on the penalty): an easier subproblem permits a larger increase.
PENALTY_FACTORS = ((2, 100.0), (10, 10.0), (20, 3.0), (MAX_NEWTON_STEPS - 1, 1.0), (MAX_NEWTON_STEPS, 0.1))


def iterate_multiplier_method(
    matrices: ProblemMatrices, x: Floats, y: Floats, runtime: Runtime
) -> Iterator[tuple[Floats, Floats]]:
    """Yield successive (x, y), starting from the given ones."""
    p, q, a, h = matrices.p, matrices.q, matrices.a, matrices.h
    system, penalty = BorderedSystem(p, a), INITIAL_PENALTY
    lower = np.where(np.arange(len(h)) < matrices.equality_count, -np.inf, 0.0)
    curvature = p.diagonal() * matrices.is_separably_curved
    x_scale = np.abs(x).mean() or 1.0
    y_scale = np.abs(np.r_[y, p @ x]).sum() / len(x) or np.abs(q).mean() or 1.0
    for _ in range(MAX_ITERATIONS):
        # A constraint on all the rows has a far larger multiplier than the others, and needs a larger ρ.
        rho = penalty * np.maximum(np.abs(y), y_scale) / x_scale
        # σ only adds the missing curvature. The block of w is then constant, so `system` can reuse it.
        min_curvature = PROXIMAL_FACTOR * y_scale / (x_scale * penalty)
        sigma = np.maximum(min_curvature - curvature, 0.0)
        diagonal = np.r_[sigma, -1 / rho]
        # Updating these, instead of recomputing them, keeps ρ from amplifying the rounding error of Ax.
        u, gradient = y + rho * (a @ x - h), p @ x + q
        for step_count in range(1, MAX_NEWTON_STEPS + 1):  # noqa: B007
            runtime.report_progress(f"Newton step {get_counters().newton_steps}")
            get_counters().newton_steps += 1
            is_active = u > lower
            solve_system = system.factorize_matrix(diagonal, np.r_[np.ones(len(x), bool), is_active])
            solution = solve_system(np.r_[-gradient - (u * is_active) @ a, np.zeros(len(h))])
            del solve_system  # Frees the factors before the next ones are computed.
            step = solution[: len(x)]
            u_step = np.where(is_active, solution[len(x) :], rho * (a @ step))
            gradient_step = p @ step + sigma * step
            is_exact, length = np.array_equal(u + u_step > lower, is_active), 1.0
            if not is_exact:
                length = find_piecewise_linear_root(
                    u, u_step, lower, np.inf + h, u_step / rho, gradient @ step, gradient_step @ step
                )
            if not (length > 0 and np.isfinite(solution).all()):
                break
            x, u, gradient = x + length * step, u + length * u_step, gradient + length * gradient_step
            if is_exact:
                break
        y = clip_inequalities(matrices, u)
        yield x, y
        factor = next(factor for max_steps, factor in PENALTY_FACTORS if step_count <= max_steps)
        penalty = min(penalty * factor, MAX_PENALTY)
