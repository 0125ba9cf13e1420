"""ν-classification: the margin ρ is a variable, and ν bounds the fraction of margin errors.

The costs c are the row weights. The classifier is f/ρ, which is SVMC's at C = 1/ρ.
"""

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
from formulations.display import BIAS_CONSTRAINT, Constraint, make_box, make_nonnegative

TASK = "classification"


def primal(phi: Array, y: Array, c: Array, nu: float, bias: bool = True) -> Primal:
    """min ½‖w‖² + Σ cᵢ(ξᵢ − νρ)  subject to  yᵢf(xᵢ) ≥ ρ − ξᵢ,  ξᵢ ≥ 0"""
    w, b, f = make_affine_model(phi, bias)
    xi, rho = cp.Variable(len(y), name="xi"), cp.Variable(name="rho")
    margin = cp.multiply(y, f) >= rho - xi
    problem = make_problem(cp.sum_squares(w) / 2 + c @ xi - nu * c.sum() * rho, margin, xi >= 0)
    return Primal(problem, w, b, {"alpha": margin})


def dual(quadratic: QuadraticForm, y: Array, c: Array, nu: float, bias: bool = True) -> Dual:
    """min ½βᵀKβ  subject to  0 ≤ αᵢ ≤ cᵢ,  Σ βᵢ = 0,  Σ αᵢ = ν Σ cᵢ (multiplier ρ),  where βᵢ = yᵢαᵢ"""
    alpha = cp.Variable(len(y), name="alpha")
    beta = cp.multiply(y, alpha)
    equalities = [*make_bias_constraint(beta, bias), nu * c.sum() - cp.sum(alpha) == 0]
    return Dual(make_problem(quadratic(beta) / 2, alpha >= 0, alpha <= c, *equalities), beta, equalities)


MARGIN = Constraint("yᵢfᵢ ≥ ρ − ξᵢ", "αᵢ", "yᵢfᵢ − ρ + ξᵢ")
FORMULAS = replace(
    svmc.FORMULAS,
    primal="½‖w‖² + Σ cᵢ(ξᵢ − νρ)",
    constraints=(MARGIN, make_nonnegative("ξᵢ", "μᵢ")),
    stationarity=svmc.FORMULAS.stationarity | {"ρ": "Σ αᵢ = ν Σ cᵢ"},
    dual="½βᵀKβ",
    dual_constraints=(
        *make_box("αᵢ", MARGIN.constraint_slack, "ξᵢ"),
        BIAS_CONSTRAINT,
        Constraint("Σ αᵢ = ν Σ cᵢ", "ρ", "ν Σ cᵢ − Σ αᵢ"),
    ),
    slacks={"ξᵢ": "max(0, ρ − yᵢfᵢ)"},
    free_vector_bias="ρyᵢ − gᵢ",
    loss="",
    remark="This machine takes $ν$ in place of $λ$, and finds its margin $ρ$. The classifier that fit saves "
    "is $f/ρ$, which is the hinge loss's at $C = 1/ρ$.",
)
