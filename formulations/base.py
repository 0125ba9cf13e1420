"""The return types of `primal` and `dual`, and the helpers that the formulations share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
from numpy.typing import NDArray

type Array = NDArray[Any]
# Maps β to βᵀKβ. A dual takes this instead of K, so that it can be compiled without forming K.
type QuadraticForm = Callable[[cp.Expression], Any]


@dataclass(frozen=True)
class Primal:
    problem: cp.Problem
    w: cp.Variable
    b: cp.Expression = field(default_factory=lambda: cp.Constant(0.0))
    # Maps the name of each dual variable to the constraint whose multiplier it is.
    multipliers: dict[str, cp.Constraint] = field(default_factory=dict)


@dataclass(frozen=True)
class Dual:
    problem: cp.Problem
    beta: cp.Expression
    # Each is written `expression == 0`, so that its multiplier is a free primal variable; b's comes first.
    equalities: list[cp.Constraint] = field(default_factory=list)


def make_affine_model(phi: Array, bias: bool) -> tuple[cp.Variable, cp.Expression, cp.Expression]:
    """Return the variables w and b, and the values f = phi @ w + b."""
    w = cp.Variable(phi.shape[1], name="w")
    b = cp.Variable(name="b") if bias else cp.Constant(0.0)
    return w, b, phi @ w + b


def make_bias_constraint(beta: cp.Expression, bias: bool) -> list[cp.Constraint]:
    """Return the stationarity condition in b, Σ βᵢ = 0, or no constraint if `bias` is false."""
    return [cp.sum(beta) == 0] if bias else []


def make_problem(objective: cp.Expression, *constraints: cp.Constraint) -> cp.Problem:
    return cp.Problem(cp.Minimize(objective), list(constraints))


def gram_form(gram: Array) -> QuadraticForm:
    """Return the quadratic form of `gram`, which the caller knows to be positive semidefinite."""
    return lambda beta: cp.quad_form(beta, cp.psd_wrap(gram))
