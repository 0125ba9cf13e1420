"""The operator network f = Ka + Tγ, penalised by ‖Pf‖² = aᵀDa, where Dᵢⱼ = ⟨Pk(xᵢ, ·), Pk(xⱼ, ·)⟩.

K need only be symmetric. The columns of T, here `free`, are the unpenalised functions, the constant first.
With w = √D a, the penalty is ‖w‖² and the features are phi = K/√D, so the dual's matrix is G = K D⁻¹ K.
Stationarity is Da = Kβ: the expansion's coefficients are a = D⁻¹Kβ, not β.
If D is singular with null space N, its pseudo-inverse serves, and the columns KN join T.

The loss is squared, or ε-insensitive if `epsilon` is given.
"""

from dataclasses import replace

import cvxpy as cp

from formulations import rn, svmr
from formulations.base import Array, Dual, Primal, QuadraticForm, make_problem
from formulations.display import Constraint, Formulas


def primal(phi: Array, y: Array, c: Array, free: Array, epsilon: float | None = None) -> Primal:
    """min ½aᵀDa + Σ cᵢ·loss(yᵢ − f(xᵢ))  where  f = Ka + Tγ"""
    w = cp.Variable(phi.shape[1], name="w")
    f, b = phi @ w, cp.Constant(0.0)
    if free.size:
        gamma = cp.Variable(free.shape[1], name="gamma")
        f, b = f + free @ gamma, gamma[0]
    penalty = cp.sum_squares(w) / 2
    if epsilon is None:
        e = cp.Variable(len(y), name="e")
        residual = y - f - e == 0
        return Primal(make_problem(penalty + c @ cp.square(e), residual), w, b, {"beta": residual})
    xi, xi_star = cp.Variable(len(y), name="xi"), cp.Variable(len(y), name="xi_star")
    upper, lower = f - y <= epsilon + xi, y - f <= epsilon + xi_star
    problem = make_problem(penalty + c @ (xi + xi_star), upper, lower, xi >= 0, xi_star >= 0)
    return Primal(problem, w, b, {"alpha": upper, "alpha_star": lower})


def dual(quadratic: QuadraticForm, y: Array, c: Array, free: Array, epsilon: float | None = None) -> Dual:
    """The dual of RN or of SVMR with G = K D⁻¹ K in place of K, and Tᵀβ = 0 in place of Σ βᵢ = 0"""
    if epsilon is None:
        base = rn.dual(quadratic, y, c, bias=False)
    else:
        base = svmr.dual(quadratic, y, c, epsilon, bias=False)
    orthogonality = [term @ base.beta == 0 for term in free.T]
    problem = make_problem(base.problem.objective.expr, *base.problem.constraints, *orthogonality)
    return Dual(problem, base.beta, orthogonality)


def make_formulas(base: Formulas, has_trend: bool) -> Formulas:
    """Return RN's or SVMR's formulas with an operator's penalty, and optionally an unpenalised trend."""
    trend = (Constraint("Tᵀβ = 0", "γ", "Tᵀβ"),) if has_trend else ()
    return replace(
        base,
        model="f(x) = Σ aᵢk(xᵢ, x) + b" + (" + ⟨γ, x⟩" if has_trend else ""),
        penalty="aᵀDa",
        primal=base.primal.replace("‖w‖²", "aᵀDa"),
        expansion=("a", "Da = Kβ"),
        stationarity=base.stationarity | {constraint.multiplier: constraint.relation for constraint in trend},
        dual=base.dual.replace("βᵀKβ", "βᵀGβ"),
        dual_constraints=(*base.dual_constraints, *trend),
    )
