"""ν-regression: the tube's half-width ε is a variable, and ν bounds the fraction of rows outside it."""

from dataclasses import replace

import cvxpy as cp

from formulations import svmr
from formulations.base import (
    Array,
    Dual,
    Primal,
    QuadraticForm,
    make_affine_model,
    make_bias_constraint,
    make_problem,
)
from formulations.display import Constraint

TASK = "regression"


def primal(phi: Array, y: Array, c: Array, nu: float, bias: bool = True) -> Primal:
    """min ½‖w‖² + Σ cᵢ(νε + ξᵢ + ξ*ᵢ)  subject to  −ε − ξ*ᵢ ≤ f(xᵢ) − yᵢ ≤ ε + ξᵢ,  ξ, ξ* ≥ 0"""
    w, b, f = make_affine_model(phi, bias)
    epsilon = cp.Variable(name="epsilon")
    xi, xi_star = cp.Variable(len(y), name="xi"), cp.Variable(len(y), name="xi_star")
    upper, lower = f - y <= epsilon + xi, y - f <= epsilon + xi_star
    objective = cp.sum_squares(w) / 2 + nu * c.sum() * epsilon + c @ (xi + xi_star)
    problem = make_problem(objective, upper, lower, xi >= 0, xi_star >= 0)
    return Primal(problem, w, b, {"alpha": upper, "alpha_star": lower})


def dual(quadratic: QuadraticForm, y: Array, c: Array, nu: float, bias: bool = True) -> Dual:
    """min ½βᵀKβ − yᵀβ  subject to  0 ≤ αᵢ, α*ᵢ ≤ cᵢ,  Σ βᵢ = 0,  Σ(αᵢ + α*ᵢ) = ν Σ cᵢ (multiplier ε)"""
    alpha, alpha_star = cp.Variable(len(y), name="alpha"), cp.Variable(len(y), name="alpha_star")
    beta = alpha_star - alpha
    box = [alpha >= 0, alpha <= c, alpha_star >= 0, alpha_star <= c]
    equalities = [*make_bias_constraint(beta, bias), cp.sum(alpha + alpha_star) - nu * c.sum() == 0]
    return Dual(make_problem(quadratic(beta) / 2 - y @ beta, *box, *equalities), beta, equalities)


SUM_CONSTRAINT = Constraint("Σ(αᵢ + α*ᵢ) = ν Σ cᵢ", "ε", "Σ(αᵢ + α*ᵢ) − ν Σ cᵢ")
FORMULAS = replace(
    svmr.FORMULAS,
    primal="½‖w‖² + Σ cᵢ(νε + ξᵢ + ξ*ᵢ)",
    stationarity=svmr.FORMULAS.stationarity | {"ε": SUM_CONSTRAINT.relation},
    dual="½βᵀKβ − Σ yᵢβᵢ",
    dual_constraints=(*svmr.FORMULAS.dual_constraints, SUM_CONSTRAINT),
    loss="",
    remark="This machine finds its own $ε$. Given that $ε$, it is SVMR, with the same $C$ and $λ$.",
)
