"""Presolve: rows with equal features and targets are merged into one row with their total weight."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from svmcli.solver.program import QuadraticProgram, WarmStart
from svmcli.solver.standard_form import StandardForm
from svmcli.utils.arrays import Floats, Indices
from svmcli.utils.linalg import find_unique_rows

MAX_UNIQUE_FRACTION = 0.75  # With more unique rows, merging saves less than the second KKT check costs.


def has_conflicting_duplicates(program: QuadraticProgram) -> bool:
    """Return whether one point has variables unbounded in both directions, as with two different labels."""
    form = program.form
    points = program.gram.point_indices[form.row_indices]
    return bool(np.isin(points[form.upper == np.inf], points[form.lower == -np.inf]).any())


@dataclass(frozen=True)
class DuplicateRowReduction:
    reduced_program: QuadraticProgram  # Its standard form is reduced, but its `arguments` are not.
    form: StandardForm  # Of the original program.
    reduced_indices: Indices  # The reduced variable of each original variable.
    fractions: Floats  # Each original variable's fraction of its reduced variable.
    unique_rows: Indices

    @classmethod
    def from_program(cls, program: QuadraticProgram) -> Self | None:
        """Return None if there are too few duplicate rows."""
        form, points, row_count = program.form, program.gram.point_indices, len(program.gram)
        if np.count_nonzero(np.bincount(points)) > MAX_UNIQUE_FRACTION * row_count:
            return None
        # The target determines a row's linear term or, for ν-classification, the sign of its bound.
        keys = np.c_[np.sign(form.upper[:row_count]), form.linear[:row_count], points]
        unique_rows, inverse = find_unique_rows(keys)
        if len(unique_rows) > MAX_UNIQUE_FRACTION * row_count:
            return None
        indices = inverse[form.row_indices] + len(unique_rows) * (np.arange(len(form)) // row_count)
        weights = form.upper - form.lower
        if not np.isfinite(weights).all():
            weights = 1 / form.diagonal if form.diagonal.all() else np.ones(len(form))
        if not weights.all():
            return None  # A derived dual can have fixed variables.
        fractions = weights / np.bincount(indices, weights)[indices]
        dual = program.compiled_dual.select_rows(unique_rows)
        reduced_form = replace(
            dual.form,
            lower=np.bincount(indices, form.lower),
            upper=np.bincount(indices, form.upper),
            diagonal=np.bincount(indices, form.diagonal * fractions**2),
        )
        reduced = replace(
            program, compiled_dual=replace(dual, form=reduced_form), gram=program.gram.take(unique_rows)
        )
        return cls(reduced, form, indices, fractions, unique_rows)

    def reduce_warm_start(self, warm_start: WarmStart) -> WarmStart:
        fitted = None if warm_start.fitted is None else warm_start.fitted[self.unique_rows]
        return WarmStart(np.bincount(self.reduced_indices, warm_start.t), fitted)

    def expand_solution(self, t: Floats) -> Floats:
        """Return the original variables. Those of a bounded reduced variable are exactly at their bounds."""
        reduced_form, form, indices = self.reduced_program.form, self.form, self.reduced_indices
        is_at_bound = [(t == reduced_form.lower)[indices], (t == reduced_form.upper)[indices]]
        expanded = np.clip(t[indices] * self.fractions, form.lower, form.upper)
        return form.restore_equalities(np.select(is_at_bound, [form.lower, form.upper], expanded))
