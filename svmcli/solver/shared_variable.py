"""Derives the standard form from a primal whose rows share one further variable ρ, as in a ν-machine.

At a fixed ρ the primal is separable by row. If ρ only translates the pieces of the losses, then p and the
objective's constant are affine in ρ, which makes ρ the multiplier of a second equality. The losses are convex
in ρ, so if they are this affine function at three values, they are so on the interval of those values.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from svmcli.solver.canonicalization import CompiledDual
from svmcli.solver.derived_dual import derive_standard_form
from svmcli.solver.probing import RowProblem
from svmcli.utils.arrays import Floats, Mask

TOLERANCE = 1e-11  # Relative to the largest entry of an array of the form.


@dataclass(frozen=True)
class SharedVariable:
    declared: RowProblem
    column: int  # In `declared.matrices`.

    def derive_at(self, value: float) -> CompiledDual | None:
        """Return the dual of the primal with ρ = `value`, and without the bounds on ρ."""
        matrices, is_kept = self.declared.matrices, ~self.is_bound
        is_other = np.arange(len(matrices.q)) != self.column
        fixed = replace(
            matrices,
            p=matrices.p + sparse.diags_array(1.0 - is_other),  # The unused column then has the optimum 0.
            q=matrices.q * is_other,
            r=matrices.r + matrices.q[self.column] * value,
            a=(matrices.a * is_other).tocsr()[is_kept],
            h=(matrices.h - value * self.coefficients)[is_kept],
        )
        fixed.a.eliminate_zeros()
        return derive_standard_form(self.declared, fixed)

    def is_feasible(self, value: float) -> bool:
        return bool((value * self.coefficients <= self.declared.matrices.h)[self.is_bound].all())

    @cached_property
    def coefficients(self) -> Floats:
        return self.declared.matrices.a[:, [self.column]].toarray().ravel()

    @cached_property
    def is_bound(self) -> Mask:
        """For each constraint, whether it is an inequality in ρ alone."""
        matrices = self.declared.matrices
        is_inequality = np.arange(len(matrices.h)) >= matrices.equality_count
        return is_inequality & (np.diff(matrices.a.indptr) == 1) & (self.coefficients != 0)


@dataclass(frozen=True)
class SharedVariableDual:
    """`compiled` is the primal's dual only if `is_exact_near` holds at its solution."""

    compiled: CompiledDual
    variable: SharedVariable
    multiplier_scale: float  # The multiplier of the second equality is this multiple of ρ.

    def is_exact_near(self, multiplier: float) -> bool:
        """Return whether the primal equals that of `compiled` around `multiplier`, and so has its optimum."""
        value = multiplier / self.multiplier_scale
        return (
            value > 0
            and self.variable.is_feasible(value)
            and all(map(self.matches_at, (value / 2, 2 * value)))
        )

    def matches_at(self, value: float) -> bool:
        actual, compiled, multiplier = (
            self.variable.derive_at(value),
            self.compiled,
            value * self.multiplier_scale,
        )
        form = compiled.form
        if actual is None or len(actual.form) != len(form):
            return False
        linear_term = compiled.objective_scale * form.totals[1] * multiplier
        offset_error = abs(actual.objective_offset - compiled.objective_offset - linear_term)
        offset_scale = abs(compiled.objective_scale * form.totals[1]) * (
            multiplier + np.abs(form.linear).max()
        )
        pairs = [(getattr(actual.form, name), getattr(form, name)) for name in ("diagonal", "lower", "upper")]
        pairs.append((actual.form.linear, form.linear - multiplier * form.equalities[1]))
        return offset_error <= TOLERANCE * (offset_scale + abs(compiled.objective_offset)) and all(
            np.allclose(left, right, 0, TOLERANCE * np.abs(right).max(where=np.isfinite(right), initial=0.0))
            for left, right in pairs
        )


def derive_shared_variable_dual(declared: RowProblem) -> SharedVariableDual | None:
    """Return None unless b is free, and ρ translates all pieces by one distance, some in each direction."""
    if not (variable := _find_shared_variable(declared)):
        return None
    h = declared.matrices.h
    step = float(np.exp2(np.ceil(np.log2(np.abs(h).max(where=np.isfinite(h), initial=0.0) or 1.0))))
    first = variable.derive_at(step)
    second = first and variable.derive_at(2 * step)
    if not (first and second and first.form.equality_count) or len(first.form) != len(second.form):
        return None
    translation = first.form.linear - second.form.linear
    if not (distance := float(np.abs(translation).max())) or first.form.has_hard_constraints:
        return None
    linear = first.form.linear + translation
    linear[np.abs(linear) <= TOLERANCE * distance] = 0.0
    offset_change = second.objective_offset - first.objective_offset
    form = replace(
        first.form,
        linear=linear,
        equalities=np.r_[first.form.equalities, [np.sign(translation)]],
        totals=np.r_[first.form.totals, offset_change / (first.objective_scale * distance)],
    )
    compiled = replace(first, form=form, objective_offset=first.objective_offset - offset_change)
    dual = SharedVariableDual(compiled, variable, distance / step)
    return dual if form.groups and dual.matches_at(2 * step) else None


def _find_shared_variable(declared: RowProblem) -> SharedVariable | None:
    """Return the only scalar variable, other than b, that is in a constraint for every row and not in P."""
    matrices = declared.matrices
    counts = np.bincount(matrices.a.indices, minlength=len(matrices.q))
    columns = [
        span.start
        for variable in declared.problem.variables()
        if variable.size == 1 and variable is not declared.b and (span := matrices.columns.get(variable.id))
        if counts[span.start] >= declared.fitted.size and not matrices.p[[span.start]].nnz
    ]
    return SharedVariable(declared, columns[0]) if len(columns) == 1 else None
