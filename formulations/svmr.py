"""Support vector regression: residuals inside a tube of half-width ε have zero loss."""

import cvxpy as cp

from formulations.base import (
    Array,
    Dual,
    Primal,
    QuadraticForm,
    make_affine_model,
    make_bias_constraint,
    make_problem,
)
from formulations.display import BIAS_CONSTRAINT, Constraint, Formulas, make_box, make_nonnegative

TASK = "regression"


def primal(phi: Array, y: Array, c: Array, epsilon: float, bias: bool = True) -> Primal:
    """min ½‖w‖² + Σ cᵢ(ξᵢ + ξ*ᵢ)  subject to  f(xᵢ) − yᵢ ≤ ε + ξᵢ,  yᵢ − f(xᵢ) ≤ ε + ξ*ᵢ,  ξ, ξ* ≥ 0"""
    w, b, f = make_affine_model(phi, bias)
    xi, xi_star = cp.Variable(len(y), name="xi"), cp.Variable(len(y), name="xi_star")
    upper = f - y <= epsilon + xi
    lower = y - f <= epsilon + xi_star
    problem = make_problem(cp.sum_squares(w) / 2 + c @ (xi + xi_star), upper, lower, xi >= 0, xi_star >= 0)
    return Primal(problem, w, b, {"alpha": upper, "alpha_star": lower})


def dual(quadratic: QuadraticForm, y: Array, c: Array, epsilon: float, bias: bool = True) -> Dual:
    """min ½βᵀKβ + ε Σ(αᵢ + α*ᵢ) − yᵀβ  subject to  0 ≤ αᵢ, α*ᵢ ≤ cᵢ,  Σ βᵢ = 0,  where β = α* − α"""
    alpha, alpha_star = cp.Variable(len(y), name="alpha"), cp.Variable(len(y), name="alpha_star")
    beta = alpha_star - alpha
    box = [alpha >= 0, alpha <= c, alpha_star >= 0, alpha_star <= c]
    equalities = make_bias_constraint(beta, bias)
    objective = quadratic(beta) / 2 + epsilon * cp.sum(alpha + alpha_star) - y @ beta
    return Dual(make_problem(objective, *box, *equalities), beta, equalities)


UPPER = Constraint("fᵢ − yᵢ ≤ ε + ξᵢ", "αᵢ", "ε + ξᵢ − fᵢ + yᵢ")
LOWER = Constraint("yᵢ − fᵢ ≤ ε + ξ*ᵢ", "α*ᵢ", "ε + ξ*ᵢ + fᵢ − yᵢ")
FORMULAS = Formulas(
    primal="½‖w‖² + Σ cᵢ(ξᵢ + ξ*ᵢ)",
    constraints=(UPPER, LOWER, make_nonnegative("ξᵢ", "μᵢ"), make_nonnegative("ξ*ᵢ", "μ*ᵢ")),
    stationarity={"b": "Σ βᵢ = 0", "ξᵢ": "μᵢ = cᵢ − αᵢ", "ξ*ᵢ": "μ*ᵢ = cᵢ − α*ᵢ"},
    beta="α*ᵢ − αᵢ",
    dual="½βᵀKβ + ε Σ(αᵢ + α*ᵢ) − Σ yᵢβᵢ",
    dual_constraints=(
        *make_box("αᵢ", UPPER.constraint_slack, "ξᵢ"),
        *make_box("α*ᵢ", LOWER.constraint_slack, "ξ*ᵢ"),
        BIAS_CONSTRAINT,
    ),
    slacks={"ξᵢ": "max(0, fᵢ − yᵢ − ε)", "ξ*ᵢ": "max(0, yᵢ − fᵢ − ε)"},
    measure=("residual", "yᵢ − fᵢ"),
    region_labels=("inside the tube", "exactly on the tube's edge", "outside the tube"),
    free_vector_bias="yᵢ − gᵢ − ε sign(βᵢ)",
    loss="max(0, |yᵢ − fᵢ| − ε)",
)
