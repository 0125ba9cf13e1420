"""Derives the Wolfe dual of a quadratic program.

The primal  min ½xᵀPx + qᵀx + r  subject to  Ax ≤ h  has the Wolfe dual

    max r − ½xᵀPx − hᵀλ  subject to  Px + q + Aᵀλ = 0,  λ ≥ 0,

where the multiplier of an equality is free. A variable whose block of P is diagonal and positive is
eliminated through its stationarity condition. For w, that condition is w = Σ βᵢφ(xᵢ).
"""

from collections.abc import Collection
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from formulations.base import Primal
from formulations.matrices import ProblemMatrices, compile_matrices


@dataclass(frozen=True)
class WolfeDual:
    problem: cp.Problem
    # By name, each multiplier and its constraint; None for a constraint that CVXPY adds for an atom.
    multipliers: dict[str, tuple[cp.Variable, cp.Constraint | None]]
    # By a primal variable's name: the equality whose `dual_value` it is, or its value in the multipliers.
    stationarity: dict[str, cp.Constraint]
    eliminated: dict[str, cp.Expression]


def dualize(primal: Primal | cp.Problem) -> cp.Problem:
    """Return the Wolfe dual. It has the primal's optimal value, and is maximised if the primal is minimised.

    It has a variable for each constraint, of the same shape and equal to its `dual_value`. The name is the
    constraint's key in `Primal.multipliers`, else its label, else `multiplier_N` for the Nth constraint.
    Raise `ValueError` unless the primal is a convex quadratic program.
    """
    return derive_dual(primal).problem


def derive_dual(primal: Primal | cp.Problem) -> WolfeDual:
    """Return the problem of `dualize`, and its correspondence with the primal."""
    problem, named = (primal, {}) if isinstance(primal, cp.Problem) else (primal.problem, primal.multipliers)
    try:
        matrices = compile_matrices(problem)
    except ValueError as error:
        raise ValueError(f"the primal {error}") from None
    multipliers = _declare_multipliers(problem, named, matrices)
    stacked = cp.hstack([cp.vec(variable, "F") for variable, _ in multipliers.values()] or [np.zeros(0)])
    is_finite = np.isfinite(matrices.h)
    objective = cp.Constant(matrices.r) - (
        np.where(is_finite, matrices.h, 0.0) @ stacked if multipliers else 0
    )
    constraints = [] if is_finite.all() else [stacked[~is_finite] == 0]
    for (variable, _), rows in zip(multipliers.values(), matrices.rows.values(), strict=True):
        if rows.start >= matrices.equality_count:
            constraints.append(variable >= 0)

    p, diagonal = matrices.p, matrices.p.diagonal()
    is_coupled = np.diff(p.indptr) > (diagonal != 0)
    blocks = _name_primal_variables(problem, matrices)
    is_retained = np.zeros(len(diagonal), bool)
    for _, columns in blocks.values():
        is_retained[columns] = is_coupled[columns].any() or not diagonal[columns].all()
    retained = np.flatnonzero(is_retained & (diagonal != 0))
    if len(retained):
        x = cp.Variable(len(retained), name="x")
        objective -= cp.quad_form(x, cp.psd_wrap(p[retained][:, retained].toarray())) / 2

    stationarity, eliminated = {}, {}
    for name, (shape, columns) in blocks.items():
        gradient = cp.Constant(matrices.q[columns])
        if multipliers:
            gradient = gradient + matrices.a[:, columns].T @ stacked
        if not is_retained[columns].any():
            objective -= cp.sum_squares(cp.multiply(diagonal[columns] ** -0.5, gradient)) / 2
            eliminated[name] = cp.reshape(-gradient / diagonal[columns], shape, "F")
            continue
        if diagonal[columns].any():
            gradient = gradient + p[columns][:, retained] @ x
        stationarity[name] = cp.reshape(-gradient, shape, "F") == 0
    sense = cp.Maximize(objective) if isinstance(problem.objective, cp.Minimize) else cp.Minimize(-objective)
    dual = cp.Problem(sense, [*constraints, *stationarity.values()])
    return WolfeDual(dual, multipliers, stationarity, eliminated)


def _declare_multipliers(
    problem: cp.Problem, named: dict[str, cp.Constraint], matrices: ProblemMatrices
) -> dict[str, tuple[cp.Variable, cp.Constraint | None]]:
    """Return them in the order of the rows of `matrices`."""
    names = {item.id: name for name, item in named.items()}
    declared = {
        item.id: (names.get(item.id) or item.label or f"multiplier_{number}", item)
        for number, item in enumerate(problem.constraints, 1)
    }
    multipliers: dict[str, tuple[cp.Variable, cp.Constraint | None]] = {}
    auxiliary_names = (f"auxiliary_{number}" for number in range(1, len(matrices.rows) + 1))
    for constraint_id, rows in matrices.rows.items():
        name, constraint = declared.get(constraint_id) or (next(auxiliary_names), None)
        name = _make_unique(name, multipliers)
        shape = rows.stop - rows.start if constraint is None else constraint.shape
        multipliers[name] = cp.Variable(shape, name=name), constraint
    return multipliers


def _name_primal_variables(
    problem: cp.Problem, matrices: ProblemMatrices
) -> dict[str, tuple[tuple[int, ...], np.ndarray]]:
    """Return the shape and the columns of each declared variable, and of those that CVXPY adds."""
    indices, blocks = np.arange(len(matrices.q)), dict[str, tuple[tuple[int, ...], np.ndarray]]()
    is_auxiliary = np.ones(len(indices), bool)
    for variable in problem.variables():
        if columns := matrices.columns.get(variable.id):
            blocks[_make_unique(variable.name(), blocks)] = variable.shape, indices[columns]
            is_auxiliary[columns] = False
    is_linear = matrices.p.diagonal() == 0
    for name, mask in (("auxiliary", is_auxiliary & is_linear), ("squared", is_auxiliary & ~is_linear)):
        if mask.any():
            blocks[_make_unique(name, blocks)] = (int(mask.sum()),), indices[mask]
    return blocks


def _make_unique(name: str, names: Collection[str]) -> str:
    return _make_unique(f"{name}'", names) if name in names else name
