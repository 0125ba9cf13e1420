"""The minimum enclosing ball in feature space, with centre w and squared radius R² = ‖w‖² + 2b.

`squared_norms` holds ‖φ(xᵢ)‖² = Kᵢᵢ. In terms of b, ‖φ(xᵢ) − w‖² ≤ R² is linear. The optimum is R²/2.
"""

import cvxpy as cp

from formulations.base import Array, Dual, Primal, QuadraticForm, make_problem


def primal(phi: Array, squared_norms: Array) -> Primal:
    """min ½‖w‖² + b  subject to  ⟨w, φ(xᵢ)⟩ + b ≥ ½Kᵢᵢ"""
    w, b = cp.Variable(phi.shape[1], name="w"), cp.Variable(name="b")
    enclosure = phi @ w + b >= squared_norms / 2
    return Primal(make_problem(cp.sum_squares(w) / 2 + b, enclosure), w, b, {"u": enclosure})


def dual(quadratic: QuadraticForm, squared_norms: Array) -> Dual:
    """min ½uᵀKu − ½ Σ uᵢKᵢᵢ  subject to  0 ≤ uᵢ ≤ 1,  Σ uᵢ = 1"""
    u = cp.Variable(len(squared_norms), name="u")
    sum_constraint = cp.sum(u) - 1 == 0
    objective = quadratic(u) / 2 - squared_norms @ u / 2
    return Dual(make_problem(objective, u >= 0, u <= 1, sum_constraint), u, [sum_constraint])
