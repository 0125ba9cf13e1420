"""Tests a declared dual against its primal, by solving both on one small problem."""

import cvxpy as cp
import numpy as np

from formulations.base import Dual, Primal
from svmcli.errors import FormulationError
from svmcli.solver.general_certificate import InfeasibleError, UnboundedError
from svmcli.solver.general_qp import solve_problem
from svmcli.solver.standard_form import StandardForm
from svmcli.utils.arrays import Floats
from svmcli.utils.runtime import Runtime

SOLVER_TOLERANCE = 1e-8
TOLERANCE = 1e-6  # Far above the error of the solutions, and far below a mistaken coefficient.
W_TOLERANCE = 1e-4  # The error of w can be the square root of that of the objective.


def check_dual(
    primal: Primal,
    dual: Dual,
    phi: Floats,
    derived: StandardForm | None,
    is_expansion: bool,
    runtime: Runtime,
) -> float:
    """Return the relative duality gap, or raise `FormulationError` with the first condition that fails.

    `derived` is the standard form of the primal's true dual, if it has one. `is_expansion`: whether the
    primal's optimum satisfies w = Φᵀβ, which a constraint on w can prevent.
    """
    primal_value = _solve_with_sign(primal.problem, cp.Minimize, runtime)
    try:
        dual_value = _solve_with_sign(dual.problem, cp.Maximize, runtime)
    except InfeasibleError:
        raise _make_error("feasibility", "no point satisfies its constraints", "their signs") from None
    except UnboundedError:
        detail = f"it is unbounded, but the primal optimum is {primal_value:.8g}"
        raise _make_error(
            "weak duality", detail, "for a missing bound or equality, or a wrong sign"
        ) from None
    w, beta = np.asarray(primal.w.value), np.asarray(dual.beta.value)
    if derived is not None:
        _check_dual_feasibility(derived, beta)
    gap = (primal_value - dual_value) / (max(abs(primal_value), abs(dual_value), TOLERANCE))
    values = (
        f"its optimum gives the bound {dual_value + 0.0:.8g}, but the primal optimum is {primal_value:.8g}"
    )
    if gap < -TOLERANCE:
        raise _make_error(
            "weak duality", values, "for a missing or loose constraint, or a wrong sign or factor"
        )
    if gap > TOLERANCE:
        raise _make_error(
            "strong duality", values, "for a bound that is too tight, or a wrong sign or factor"
        )
    error = np.abs(beta @ phi - w).max()
    if (
        is_expansion
        and error > W_TOLERANCE * np.abs(w).max() + TOLERANCE * (np.abs(beta) @ np.abs(phi)).max()
    ):
        detail = f"phi.T @ beta differs from the primal's w by {error:.3g}"
        raise _make_error("stationarity in w", detail, "the sign and scale of Dual.beta")
    return abs(gap)


def _solve_with_sign(problem: cp.Problem, sense: type, runtime: Runtime) -> float:
    value = solve_problem(problem, SOLVER_TOLERANCE, runtime).primal
    return value if isinstance(problem.objective, sense) else -value


def _check_dual_feasibility(form: StandardForm, beta: Floats) -> None:
    lower, upper = form.sum_by_row(form.lower), form.sum_by_row(form.upper)
    excess = np.maximum(lower - beta, beta - upper)
    scale = max(np.abs(beta).max(), TOLERANCE)
    if excess[row := excess.argmax()] > TOLERANCE * scale:
        detail = (
            f"its solution has beta = {beta[row]:.6g} on a row whose loss allows only "
            f"{lower[row]:.6g} to {upper[row]:.6g}"
        )
        raise _make_error("dual feasibility", detail, "the bounds and the sign of Dual.beta")
    for total in form.totals:
        if abs(beta.sum() - total) > TOLERANCE * scale * len(beta):
            detail = f"its solution has sum(beta) = {beta.sum():.6g}, but b requires {total:.6g}"
            raise _make_error("stationarity in b", detail, "for a missing equality")


def _make_error(condition: str, detail: str, advice: str) -> FormulationError:
    return FormulationError(f"the declared dual fails {condition}: {detail}. Check {advice}.")
