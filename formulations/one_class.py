"""The one-class machine: f ≥ 0 on all but a fraction ν of the rows. It ignores y.

The costs c are the row weights, which is LIBSVM's scaling. The usual offset ρ is −b.
"""

import cvxpy as cp

from formulations.base import Array, Dual, Primal, QuadraticForm, make_affine_model, make_problem
from formulations.display import Constraint, Formulas, make_box, make_nonnegative


def primal(phi: Array, y: Array, c: Array, nu: float) -> Primal:
    """min ½‖w‖² + Σ cᵢ(ξᵢ + νb)  subject to  f(xᵢ) ≥ −ξᵢ,  ξᵢ ≥ 0"""
    w, b, f = make_affine_model(phi, bias=True)
    xi = cp.Variable(len(c), name="xi")
    region = f >= -xi
    problem = make_problem(cp.sum_squares(w) / 2 + c @ xi + nu * c.sum() * b, region, xi >= 0)
    return Primal(problem, w, b, {"alpha": region})


def dual(quadratic: QuadraticForm, y: Array, c: Array, nu: float) -> Dual:
    """min ½αᵀKα  subject to  0 ≤ αᵢ ≤ cᵢ,  Σ αᵢ = ν Σ cᵢ"""
    alpha = cp.Variable(len(c), name="alpha")
    sum_constraint = cp.sum(alpha) - nu * c.sum() == 0
    problem = make_problem(quadratic(alpha) / 2, alpha >= 0, alpha <= c, sum_constraint)
    return Dual(problem, alpha, [sum_constraint])


REGION = Constraint("fᵢ ≥ −ξᵢ", "αᵢ", "fᵢ + ξᵢ")
FORMULAS = Formulas(
    primal="½‖w‖² + Σ cᵢ(ξᵢ + νb)",
    constraints=(REGION, make_nonnegative("ξᵢ", "μᵢ")),
    stationarity={"b": "Σ αᵢ = ν Σ cᵢ", "ξᵢ": "μᵢ = cᵢ − αᵢ"},
    beta="αᵢ",
    dual="½βᵀKβ",
    dual_constraints=(
        *make_box("αᵢ", REGION.constraint_slack, "ξᵢ"),
        Constraint("Σ αᵢ = ν Σ cᵢ", "b", "Σ αᵢ − ν Σ cᵢ"),
    ),
    slacks={"ξᵢ": "max(0, −fᵢ)"},
    measure=("value", "fᵢ"),
    region_labels=("inside the region", "on the boundary of the region", "outside the region"),
    free_vector_bias="−gᵢ",
    remark="This machine takes $ν$ in place of $λ$. Its loss $max(0, −fᵢ)$ is a hinge at zero, and the term "
    "in $b$ rewards a tight region.",
)
