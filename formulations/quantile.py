"""Quantile regression: the pinball loss has slope τ for targets above f and 1 − τ for those below."""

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
from formulations.display import BIAS_CONSTRAINT, Constraint, make_nonnegative

TASK = "regression"


def primal(phi: Array, y: Array, c: Array, quantile: float, bias: bool = True) -> Primal:
    """min ½‖w‖² + Σ cᵢ((1 − τ)ξᵢ + τξ*ᵢ)  subject to  yᵢ − f(xᵢ) = ξ*ᵢ − ξᵢ,  ξ, ξ* ≥ 0"""
    w, b, f = make_affine_model(phi, bias)
    xi, xi_star = cp.Variable(len(y), name="xi"), cp.Variable(len(y), name="xi_star")
    residual = y - f - (xi_star - xi) == 0
    objective = cp.sum_squares(w) / 2 + c @ ((1 - quantile) * xi + quantile * xi_star)
    return Primal(make_problem(objective, residual, xi >= 0, xi_star >= 0), w, b, {"beta": residual})


def dual(quadratic: QuadraticForm, y: Array, c: Array, quantile: float, bias: bool = True) -> Dual:
    """min ½βᵀKβ − yᵀβ  subject to  (τ − 1)cᵢ ≤ βᵢ ≤ τcᵢ,  Σ βᵢ = 0"""
    beta = cp.Variable(len(y), name="beta")
    box = [beta >= (quantile - 1) * c, beta <= quantile * c]
    equalities = make_bias_constraint(beta, bias)
    return Dual(make_problem(quadratic(beta) / 2 - y @ beta, *box, *equalities), beta, equalities)


FORMULAS = replace(
    rn.FORMULAS,
    primal="½‖w‖² + Σ cᵢ((1 − τ)ξᵢ + τξ*ᵢ)",
    constraints=(
        Constraint("yᵢ − fᵢ = ξ*ᵢ − ξᵢ", "βᵢ", "yᵢ − fᵢ − ξ*ᵢ + ξᵢ"),
        make_nonnegative("ξᵢ", "μᵢ"),
        make_nonnegative("ξ*ᵢ", "μ*ᵢ"),
    ),
    stationarity={"b": "Σ βᵢ = 0", "ξᵢ": "μᵢ = (1 − τ)cᵢ + βᵢ", "ξ*ᵢ": "μ*ᵢ = τcᵢ − βᵢ"},
    dual="½βᵀKβ − Σ yᵢβᵢ",
    dual_constraints=(
        Constraint("βᵢ ≥ (τ − 1)cᵢ", "ξᵢ", "βᵢ − (τ − 1)cᵢ"),
        Constraint("βᵢ ≤ τcᵢ", "ξ*ᵢ", "τcᵢ − βᵢ"),
        BIAS_CONSTRAINT,
    ),
    slacks={"ξᵢ": "max(0, fᵢ − yᵢ)", "ξ*ᵢ": "max(0, yᵢ − fᵢ)"},
    free_vector_bias="yᵢ − gᵢ",
    loss="max(τ(yᵢ − fᵢ), (τ − 1)(yᵢ − fᵢ))",
)
