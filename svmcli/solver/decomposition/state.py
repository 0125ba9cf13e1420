"""A feasible point and its gradient on a subset of the variables, with the others fixed."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from svmcli.kernels.gram import GramMatrix
from svmcli.solver.kkt import compute_losses, evaluate_kkt_conditions, mask_gradient_at_bounds
from svmcli.solver.standard_form import StandardForm
from svmcli.utils.arrays import Floats, Indices, Mask


def sample_priority_keys(violations: Floats, rng: np.random.Generator) -> Floats:
    """Return keys whose largest are a sample without replacement, weighted by the squared violation."""
    return violations / np.sqrt(rng.standard_exponential(len(violations)))


@dataclass(frozen=True)
class KKTResiduals:
    max_violation: float
    multipliers: Floats
    violations: Floats  # Of each variable; negative at a bound whose KKT condition holds strictly.
    is_free: Mask
    violators: Indices  # The violating variables that are at a bound.
    maximal_violating_pairs: list[int]  # Two variables for each group.


@dataclass
class SolverState:
    form: StandardForm
    gram: GramMatrix  # With a row for each variable.
    t: Floats
    gradient: Floats  # p − Kβ − d∘t

    @classmethod
    def from_point(
        cls, form: StandardForm, gram: GramMatrix, t: Floats, indices: Indices | None = None
    ) -> Self:
        """Return the state at `t` on `indices`, by default all. `gram` has a row for each data row."""
        gram, indices = gram.take(form.row_indices), np.arange(len(form)) if indices is None else indices
        linear_residual = form.linear[indices] - gram.matvec(t, indices, single_precision=True)
        return cls(
            form.take(indices, t),
            gram.take(indices),
            t[indices],
            linear_residual - (form.diagonal * t)[indices],
        )

    def compute_multipliers(self) -> Floats:
        return evaluate_kkt_conditions(self.form, self.t, self.gradient)[0]

    def compute_residuals(self) -> KKTResiduals:
        form, indices = self.form, np.arange(len(self.t))
        multipliers, _, max_violation = evaluate_kkt_conditions(form, self.t, self.gradient)
        gradient_up, gradient_low = mask_gradient_at_bounds(
            form, self.t, self.gradient - form.apply_multipliers(multipliers)
        )
        violations, is_free = np.maximum(gradient_up, -gradient_low), gradient_up == gradient_low
        pairs = [
            indices[members][index]
            for members in form.group_members
            for index in (gradient_up[members].argmax(), gradient_low[members].argmin())
        ]
        violators = np.flatnonzero((violations > 0) & ~is_free)
        return KKTResiduals(max_violation, multipliers, violations, is_free, violators, pairs)

    def estimate_relative_gap(self) -> float:
        """Return the relative duality gap, from `gradient`. The state must have all the variables."""
        form, t = self.form, self.t
        residual = self.gradient + form.diagonal * t - form.apply_multipliers(self.compute_multipliers())
        gap = compute_losses(form, residual).sum() - t @ (residual - form.diagonal * t / 2)
        return float(gap / (abs(t @ (form.linear + self.gradient) / 2 + gap) or np.inf))

    def extract_subproblem(self, indices: Indices) -> SolverState:
        if len(indices) == len(self.t):
            return replace(self, t=self.t.copy(), gradient=self.gradient.copy())
        form = self.form.take(indices, self.t)
        return SolverState(form, self.gram.take(indices), self.t[indices], self.gradient[indices])

    def merge_subproblem(self, indices: Indices, subproblem: SolverState) -> None:
        """Copy the subproblem's variables, and update the gradient of the others with one kernel product."""
        step, is_outside = np.zeros(len(self.t)), np.ones(len(self.t), bool)
        step[indices], is_outside[indices] = subproblem.t - self.t[indices], False
        if is_outside.any():
            self.gradient[is_outside] -= self.gram.matvec(
                step, np.flatnonzero(is_outside), single_precision=True
            )
        self.t[indices], self.gradient[indices] = subproblem.t, subproblem.gradient


class SubproblemSolver(Protocol):
    """Minimises over one working set: OSQP on blocks, or SMO.

    Costs are formulas for the milliseconds on a typical core, never measured, so that a fit is deterministic.
    """

    violator_count: int  # In a working set of cheap kernel entries; enough to amortise the gradient update.
    # Of the violation. The next working set undoes further accuracy, less so with a stable active set.
    unstable_target_fraction: float
    stable_target_fraction: float
    max_cost: float  # For one working set.
    min_cost_per_violator: float
    # Of a low-rank f, in violation scales. With a larger error, starting without it is faster.
    max_initial_error: float

    def solve(self, state: SolverState, scale: float, target: float, max_cost: float) -> float:
        """Reduce the violation of `state` toward `target`, and return the cost. `scale` is that of f."""
