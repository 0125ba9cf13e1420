"""Classification with the squared hinge loss: in the dual, c adds to the diagonal and is no bound."""

from dataclasses import replace

import cvxpy as cp

from formulations import svmc
from formulations.base import (
    Array,
    Dual,
    Primal,
    QuadraticForm,
    make_affine_model,
    make_bias_constraint,
    make_problem,
)
from formulations.display import BIAS_CONSTRAINT, make_nonnegative

TASK = "classification"


def primal(phi: Array, y: Array, c: Array, bias: bool = True) -> Primal:
    """min ½‖w‖² + Σ cᵢξᵢ²  subject to  yᵢf(xᵢ) ≥ 1 − ξᵢ"""
    w, b, f = make_affine_model(phi, bias)
    xi = cp.Variable(len(y), name="xi")
    margin = cp.multiply(y, f) >= 1 - xi
    return Primal(make_problem(cp.sum_squares(w) / 2 + c @ cp.square(xi), margin), w, b, {"alpha": margin})


def dual(quadratic: QuadraticForm, y: Array, c: Array, bias: bool = True) -> Dual:
    """min ½βᵀKβ + Σ αᵢ²/(4cᵢ) − Σ αᵢ  subject to  αᵢ ≥ 0,  Σ βᵢ = 0,  where βᵢ = yᵢαᵢ"""
    alpha = cp.Variable(len(y), name="alpha")
    beta = cp.multiply(y, alpha)
    equalities = make_bias_constraint(beta, bias)
    objective = quadratic(beta) / 2 + (1 / (4 * c)) @ cp.square(alpha) - cp.sum(alpha)
    return Dual(make_problem(objective, alpha >= 0, *equalities), beta, equalities)


FORMULAS = replace(
    svmc.FORMULAS,
    primal="½‖w‖² + Σ cᵢξᵢ²",
    constraints=(svmc.MARGIN,),
    stationarity={"b": "Σ βᵢ = 0", "ξᵢ": "αᵢ = 2cᵢξᵢ"},
    dual="½βᵀKβ + Σ αᵢ²/(4cᵢ) − Σ αᵢ",
    dual_constraints=(make_nonnegative("αᵢ", svmc.MARGIN.constraint_slack), BIAS_CONSTRAINT),
    free_vector_bias="yᵢ − gᵢ − βᵢ/(2cᵢ)",
    loss="max(0, 1 − yᵢfᵢ)²",
)
