"""Regression with Huber's loss: r² while |r| ≤ δ, then 2δ|r| − δ²."""

from dataclasses import replace

import cvxpy as cp

from formulations import rn
from formulations.base import (
    Array,
    Dual,
    Primal,
    QuadraticForm,
    make_affine_model,
    make_bias_constraint,
    make_problem,
)
from formulations.display import BIAS_CONSTRAINT, Constraint

TASK = "regression"


def primal(phi: Array, y: Array, c: Array, delta: float, bias: bool = True) -> Primal:
    """min ½‖w‖² + Σ cᵢ huber(eᵢ)  subject to  yᵢ − f(xᵢ) = eᵢ"""
    w, b, f = make_affine_model(phi, bias)
    e = cp.Variable(len(y), name="e")
    residual = y - f - e == 0
    problem = make_problem(cp.sum_squares(w) / 2 + c @ cp.huber(e, delta), residual)
    return Primal(problem, w, b, {"beta": residual})


def dual(quadratic: QuadraticForm, y: Array, c: Array, delta: float, bias: bool = True) -> Dual:
    """min ½βᵀKβ + Σ βᵢ²/(4cᵢ) − yᵀβ  subject to  |βᵢ| ≤ 2cᵢδ,  Σ βᵢ = 0"""
    beta = cp.Variable(len(y), name="beta")
    box = [beta >= -2 * c * delta, beta <= 2 * c * delta]
    equalities = make_bias_constraint(beta, bias)
    objective = quadratic(beta) / 2 + (1 / (4 * c)) @ cp.square(beta) - y @ beta
    return Dual(make_problem(objective, *box, *equalities), beta, equalities)


FORMULAS = replace(
    rn.FORMULAS,
    primal="½‖w‖² + Σ cᵢ(eᵢ² − max(0, |eᵢ| − δ)²)",
    stationarity={"b": "Σ βᵢ = 0", "eᵢ": "βᵢ = 2cᵢ max(−δ, min(eᵢ, δ))"},
    dual_constraints=(
        Constraint("βᵢ ≥ −2cᵢδ", "max(0, −eᵢ − δ)", "βᵢ + 2cᵢδ"),
        Constraint("βᵢ ≤ 2cᵢδ", "max(0, eᵢ − δ)", "2cᵢδ − βᵢ"),
        BIAS_CONSTRAINT,
    ),
    loss="(yᵢ − fᵢ)² − max(0, |yᵢ − fᵢ| − δ)²",
)
