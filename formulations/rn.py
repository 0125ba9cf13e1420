"""The regularization network: squared loss, so no bounds in the dual and no sparsity."""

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
from formulations.display import BIAS_CONSTRAINT, Constraint, Formulas

TASK = "regression"


def primal(phi: Array, y: Array, c: Array, bias: bool = True) -> Primal:
    """min ½‖w‖² + Σ cᵢeᵢ²  subject to  yᵢ − f(xᵢ) = eᵢ"""
    w, b, f = make_affine_model(phi, bias)
    e = cp.Variable(len(y), name="e")
    residual = y - f - e == 0
    return Primal(make_problem(cp.sum_squares(w) / 2 + c @ cp.square(e), residual), w, b, {"beta": residual})


def dual(quadratic: QuadraticForm, y: Array, c: Array, bias: bool = True) -> Dual:
    """min ½βᵀKβ + Σ βᵢ²/(4cᵢ) − yᵀβ  subject to  Σ βᵢ = 0"""
    beta = cp.Variable(len(y), name="beta")
    equalities = make_bias_constraint(beta, bias)
    objective = quadratic(beta) / 2 + (1 / (4 * c)) @ cp.square(beta) - y @ beta
    return Dual(make_problem(objective, *equalities), beta, equalities)


FORMULAS = Formulas(
    primal="½‖w‖² + Σ cᵢeᵢ²",
    constraints=(Constraint("yᵢ − fᵢ = eᵢ", "βᵢ", "yᵢ − fᵢ − eᵢ"),),
    stationarity={"b": "Σ βᵢ = 0", "eᵢ": "βᵢ = 2cᵢeᵢ"},
    beta="βᵢ",
    dual="½βᵀKβ + Σ βᵢ²/(4cᵢ) − Σ yᵢβᵢ",
    dual_constraints=(BIAS_CONSTRAINT,),
    slacks={"eᵢ": "yᵢ − fᵢ"},
    measure=("residual", "yᵢ − fᵢ"),
    region_labels=("", "exactly on the curve", "off the curve"),
    free_vector_bias="yᵢ − gᵢ − βᵢ/(2cᵢ)",
    loss="(yᵢ − fᵢ)²",
)
