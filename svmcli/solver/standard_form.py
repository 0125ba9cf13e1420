"""The standard form to which every declared dual reduces.

    minimise  ½ βᵀKβ + ½ Σ dⱼtⱼ² − pᵀt    subject to    l ≤ t ≤ u,   Et = Δ

Each variable tⱼ is one of the declared multipliers, signed so that βᵢ is the sum of row i's variables.
Throughout the solver, `gradient` is that of the negated objective: p − Kβ − d∘t.
The arrays of a stack of forms of equal size have a leading axis. SMO and the KKT check accept such a stack.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from svmcli.solver.projection import project_onto_box_hyperplane
from svmcli.utils.arrays import Floats, Indices, Mask

SMALL_MULTIPLIER_RATIO = 1e-3  # To the largest free one. Its Kᵢᵢ may be huge, so it is corrected less.
MIN_PROJECTION_WEIGHT = 1e-30  # Keeps the breakpoints of the projection finite.
EQUALITY_ROUNDING = 1e-13  # A residual of Et = Δ below this fraction of ‖t‖₁ is rounding error.


@dataclass(frozen=True)
class EqualityGroups:
    """The equalities restated as a partition of the variables into groups, each with a fixed sum."""

    labels: Indices  # Of each variable's group.
    columns: Floats  # Column g is the column of E that all variables of group g share.
    sums: Floats

    @cached_property
    def multiplier_transform(self) -> Floats:
        """Maps the multipliers of the group sums to those of the equalities."""
        return np.linalg.inv(self.columns.T)

    @cached_property
    def members(self) -> list[Indices | slice]:
        if len(self.sums) == 1:
            return [slice(None)]
        return [np.flatnonzero(self.labels == group) for group in range(len(self.sums))]


@dataclass(frozen=True)
class StandardForm:
    linear: Floats  # p
    diagonal: Floats  # d
    lower: Floats
    upper: Floats
    equalities: Floats  # E
    totals: Floats  # Δ
    row_indices: Indices  # The data row of each variable.

    def __len__(self) -> int:
        return int(self.linear.shape[-1])

    @property
    def equality_count(self) -> int:
        return int(self.totals.shape[-1])

    @property
    def row_count(self) -> int:
        return int(self.row_indices.max()) + 1

    @cached_property
    def groups(self) -> EqualityGroups | None:
        """None if there are no equalities, or if they are not equivalent to group sums."""
        count = self.equality_count
        equalities = np.moveaxis(self.equalities, -2, 0).reshape(count, self.linear.size)
        labels, columns = np.full(self.linear.size, -1), []
        for group in range(count):
            columns.append(equalities[:, np.argmin(labels)])
            labels[(equalities == columns[-1][:, None]).all(axis=0)] = group
        if count == 0 or labels.min() < 0 or (count > 1 and np.linalg.matrix_rank(columns) < count):
            return None
        matrix = np.transpose(columns)
        return EqualityGroups(
            labels.reshape(self.linear.shape), matrix, np.linalg.solve(matrix, self.totals.T).T
        )

    @property
    def group_members(self) -> list[Indices | slice]:
        """The variables of each group; without groups, all the variables as one set."""
        return self.groups.members if self.groups else [slice(None)]

    @property
    def is_decomposable(self) -> bool:
        """Whether a step on a pair of variables, or on one, can preserve the equalities."""
        return self.groups is not None or not self.equality_count

    @property
    def has_hard_constraints(self) -> bool:
        """Whether the primal has constraints without slack variables, so that the dual may be unbounded."""
        return bool((np.isinf(self.upper - self.lower) & (self.diagonal == 0)).any())

    @property
    def has_no_bounds(self) -> bool:
        """If so, the KKT conditions are one linear system."""
        return bool(np.isinf(self.lower).all() and np.isinf(self.upper).all())

    @property
    def has_zero_threshold(self) -> bool:
        """Whether p = 0 and Σt = Δ. Free variables then have f = 0, where any error decides the sign."""
        return self.equality_count == 1 and not self.linear.any() and bool((self.equalities == 1).all())

    def sum_by_row(self, values: Floats) -> Floats:
        """Sum the `values` of each row's variables. For t, the result is β."""
        return np.bincount(self.row_indices, values) if values.ndim == 1 else values  # A stack has one each.

    def apply_multipliers(self, multipliers: Floats) -> Floats:
        """Return Eᵀ @ multipliers."""
        return (multipliers[..., None] * self.equalities).sum(axis=-2)

    def is_free(self, t: Floats) -> Mask:
        return (t > self.lower) & (t < self.upper)

    def project(self, t: Floats, weights: Floats | None = None) -> Floats:
        """Return the nearest feasible point. Each variable moves in proportion to its entry of `weights`.

        Equalities that form no groups are ignored; Newton's method enforces them.
        """
        projected = np.clip(t, self.lower, self.upper)
        weights = np.ones(len(t)) if weights is None else weights
        if self.groups:
            for members, total in zip(self.groups.members, self.groups.sums, strict=True):
                lower, upper = self.lower[members], self.upper[members]
                projected[members] = project_onto_box_hyperplane(
                    t[members], lower, upper, total, weights[members]
                )
        return projected

    def restore_equalities(self, t: Floats) -> Floats:
        """Remove rounding error from the equalities, moving only free variables if they suffice."""
        t, free = t.copy(), np.flatnonzero(self.is_free(t))
        if len(free):
            magnitudes = np.abs(t[free])
            weights = magnitudes / (SMALL_MULTIPLIER_RATIO * magnitudes.max() or 1.0)
            t[free] = self.take(free, t).project(t[free], np.clip(weights, MIN_PROJECTION_WEIGHT, 1.0))
        is_violated = np.abs(self.equalities @ t - self.totals) > EQUALITY_ROUNDING * np.abs(t).sum()
        return self.project(t) if is_violated.any() else t

    def cancel_paired_variables(self, t: Floats) -> Floats:
        """Return the same β with at most one non-zero variable a row, if the equalities depend only on β."""
        count = self.row_count
        if len(self) == count or not np.array_equal(self.equalities[:, :count], self.equalities[:, count:]):
            return t
        lower, upper = self.lower.reshape(-1, count), self.upper.reshape(-1, count)
        if len(lower) != 2 or not ((lower == 0) & (upper[::-1] == 0)).any(axis=0).all():
            return t  # The variables of a derived dual need not have opposite signs.
        return np.clip(self.sum_by_row(t)[self.row_indices], self.lower, self.upper)

    def stack(self, indices: Indices, is_padding: Mask, totals: Floats) -> StandardForm:
        """Return a form for each row of `indices`, in which the padding variables are fixed at 0."""
        lower, upper = (np.where(is_padding, 0.0, bound[indices]) for bound in (self.lower, self.upper))
        equalities, rows = np.moveaxis(self.equalities[:, indices], 0, 1), np.arange(indices.shape[1])
        return StandardForm(
            self.linear[indices], self.diagonal[indices], lower, upper, equalities, totals, rows
        )

    def take(self, indices: Indices, t: Floats | None = None) -> StandardForm:
        """Restrict the form to `indices`. In the equalities, the other variables are fixed at `t` or at 0."""
        totals = self.totals
        if t is not None:
            fixed = t.copy()
            fixed[indices] = 0.0
            totals = totals - self.equalities @ fixed
        vectors = (self.linear, self.diagonal, self.lower, self.upper)
        linear, diagonal, lower, upper = (vector[indices] for vector in vectors)
        equalities = self.equalities.take(indices, axis=1)
        return StandardForm(linear, diagonal, lower, upper, equalities, totals, self.row_indices[indices])
