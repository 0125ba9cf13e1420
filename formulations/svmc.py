"""Support vector classification, for labels y = ±1. Infinite costs give the hard margin."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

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

TASK = "classification"


def primal(phi: Array, y: Array, c: Array, bias: bool = True) -> Primal:
    """min ½‖w‖² + Σ cᵢξᵢ  subject to  yᵢf(xᵢ) ≥ 1 − ξᵢ,  ξᵢ ≥ 0"""
    w, b, f = make_affine_model(phi, bias)
    if np.isinf(c).all():  # The hard margin has no slacks.
        margin = cp.multiply(y, f) >= 1
        problem = make_problem(cp.sum_squares(w) / 2, margin)
    else:
        xi = cp.Variable(len(y), name="xi")
        margin = cp.multiply(y, f) >= 1 - xi
        problem = make_problem(cp.sum_squares(w) / 2 + c @ xi, margin, xi >= 0)
    return Primal(problem, w, b, {"alpha": margin})


def dual(quadratic: QuadraticForm, y: Array, c: Array, bias: bool = True) -> Dual:
    """min ½βᵀKβ − Σ αᵢ  subject to  0 ≤ αᵢ ≤ cᵢ,  Σ βᵢ = 0,  where βᵢ = yᵢαᵢ"""
    alpha = cp.Variable(len(y), name="alpha")
    beta = cp.multiply(y, alpha)
    equalities = make_bias_constraint(beta, bias)
    objective = quadratic(beta) / 2 - cp.sum(alpha)
    problem = make_problem(objective, alpha >= 0, alpha <= c, *equalities)
    return Dual(problem, beta, equalities)


# Training uses only the functions above. `explain` typesets the formulas below.
MARGIN = Constraint("yᵢfᵢ ≥ 1 − ξᵢ", "αᵢ", "yᵢfᵢ − 1 + ξᵢ")
FORMULAS = Formulas(
    primal="½‖w‖² + Σ cᵢξᵢ",
    constraints=(MARGIN, make_nonnegative("ξᵢ", "μᵢ")),
    stationarity={"b": "Σ βᵢ = 0", "ξᵢ": "μᵢ = cᵢ − αᵢ"},
    beta="yᵢαᵢ",
    dual="½βᵀKβ − Σ αᵢ",
    dual_constraints=(*make_box("αᵢ", MARGIN.constraint_slack, "ξᵢ"), BIAS_CONSTRAINT),
    slacks={"ξᵢ": "max(0, 1 − yᵢfᵢ)"},
    measure=("margin", "yᵢfᵢ"),
    region_labels=("beyond the margin", "exactly on the margin", "short of the margin"),
    free_vector_bias="yᵢ − gᵢ",
    loss="max(0, 1 − yᵢfᵢ)",
)
HARD_MARGIN_FORMULAS = replace(
    FORMULAS,
    primal="½‖w‖²",
    constraints=(Constraint("yᵢfᵢ ≥ 1", "αᵢ", "yᵢfᵢ − 1"),),
    stationarity={"b": "Σ βᵢ = 0"},
    dual_constraints=(make_nonnegative("αᵢ", "yᵢfᵢ − 1"), BIAS_CONSTRAINT),
    slacks={},
    loss="",
    remark="The hard margin is the limit $λ → 0$ of the hinge loss plus $λ‖w‖²$: no row may have any loss, "
    "and only the penalty is left to minimise.",
)
