"""Runs the KKT check on given multipliers, and states each violated condition in the machine's own terms."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from svmcli.analysis.verification.result import MachineVerification, Violation
from svmcli.kernels.offset import compute_offset_bias
from svmcli.solver.kkt import (
    FEASIBILITY_TOLERANCE,
    Certificate,
    DualIterate,
    Expansion,
    KKTChecker,
    certify_iterate,
    mask_gradient_at_bounds,
)
from svmcli.solver.program import QuadraticProgram
from svmcli.solver.standard_form import StandardForm
from svmcli.training.context import Subproblem
from svmcli.training.operator_network import OperatorNetworkTrainer
from svmcli.training.qp import QPTrainer
from svmcli.utils.arrays import Floats, Indices, Mask

# A row's location if its measure is below the required value, and if it is above.
_REGIONS = {
    "classification": ("inside the margin or misclassified", "beyond the margin"),
    "unsupervised": ("outside the region", "strictly inside the region"),
}


class _FixedMultiplierForm(StandardForm):
    """On this form the KKT check uses the iterate's equality multipliers, and does not estimate them."""

    groups = None
    has_zero_threshold = False


@dataclass(frozen=True)
class ConditionChecker:
    """Checks the optimality conditions of one machine."""

    trainer: QPTrainer
    subproblem: Subproblem

    @cached_property
    def problem(self) -> QuadraticProgram:
        return self.trainer.build_problem(self.subproblem)

    @cached_property
    def row_numbers(self) -> Indices:
        return self.trainer.context.dataset.row_numbers[self.subproblem.row_indices]

    @property
    def task(self) -> str:
        return self.trainer.context.dataset.schema.task

    @property
    def has_bias(self) -> bool:
        """If so, b is the multiplier of the first equality."""
        return self.trainer.context.options.bias and self.problem.form.equality_count > 0

    @property
    def kernel_offset(self) -> float:
        return self.problem.compiled_dual.kernel_offset

    @property
    def _bias_equality_count(self) -> int:
        """The number of leading equalities whose multipliers are terms of f."""
        if self.trainer.context.options.formulation:
            return int(self.has_bias)
        return self.problem.form.equality_count - bool(self.trainer.context.spec.multiplier_name)

    @property
    def symbol(self) -> str:
        """The name in messages of a row's multiplier, which is `signs` times β."""
        return "coefficient" if self.task == "regression" else "alpha"

    @cached_property
    def signs(self) -> Floats:
        return self.subproblem.y if self.task == "classification" else np.ones(len(self.subproblem.y))

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The lower and the upper bound of β."""
        form = self.problem.form
        return form.sum_by_row(form.lower), form.sum_by_row(form.upper)

    @cached_property
    def kkt_checker(self) -> KKTChecker:
        arrays = (getattr(self.problem.form, field.name) for field in fields(StandardForm))
        return KKTChecker(_FixedMultiplierForm(*arrays), self.problem.gram)

    def compute_certificate(self, iterate: DualIterate, expansion: Expansion | None = None) -> Certificate:
        """Return the certificate at the iterate's own equality multipliers."""
        if expansion is None:
            return self.kkt_checker.check(iterate)
        return certify_iterate(self.kkt_checker.form, iterate, self.problem.gram.diagonal, expansion)

    def split_coefficients(self, beta: Floats) -> Floats:
        """Return t for `beta`. A row's variables fill in order, and the first takes what exceeds them all."""
        form, remainder, parts = self.problem.form, beta, []
        for lower, upper in zip(
            form.lower.reshape(-1, len(beta)), form.upper.reshape(-1, len(beta)), strict=True
        ):
            parts.append(np.clip(remainder, lower, upper))
            remainder = remainder - parts[-1]
        is_outside = (beta < self.bounds[0]) | (beta > self.bounds[1])
        parts[0] = np.where(is_outside, beta - sum(parts[1:]), parts[0])
        return np.concatenate(parts)

    def compute_padding(self, t: Floats) -> Floats:
        """Return equal α and α* that complete nu-svr's Σ(α + α*) = νΣc. They are optimal only if ε = 0."""
        form, beta = self.problem.form, self.problem.form.sum_by_row(t)
        if self.trainer.context.spec.multiplier_name != "epsilon":
            return np.zeros(len(t))
        capacity = np.maximum(self.bounds[1] - np.abs(beta), 0.0)[form.row_indices]
        shortfall = max(abs(form.totals[-1]) - np.abs(beta).sum(), 0.0)
        fraction = min(shortfall / capacity.sum(), 1.0) if capacity.any() else 0.0
        return np.where(form.upper > 0, capacity, -capacity) * fraction

    def compute_bias(self, certificate: Certificate) -> float:
        """Return b for the uncentred features and target."""
        trainer = self.trainer
        if not self.has_bias:
            return compute_offset_bias(self.kernel_offset, certificate.beta, certificate.w) + 0.0
        if isinstance(trainer, OperatorNetworkTrainer):
            return trainer.reduction.recover_expansion(self.subproblem.y, certificate).b
        shift = 0.0 if trainer.origin is None else float(certificate.w @ trainer.origin)
        return float(certificate.multipliers[0]) + trainer.target_offset - shift

    def convert_objective(self, value: float) -> float:
        """Convert from the standard form's units to those of the declared primal."""
        dual = self.problem.compiled_dual
        return dual.objective_scale * value + dual.objective_offset

    def summarize(self, certificate: Certificate, violations: list[Violation]) -> MachineVerification:
        """The dual objective is evaluated even at an infeasible point, where it is not a bound."""
        if certificate.dual == -np.inf:
            form, t = self.problem.form, certificate.t
            squared_norm = certificate.beta @ self.problem.gram.matvec(certificate.beta)
            dual = float(t @ (form.linear - form.diagonal * t / 2) - squared_norm / 2)
            certificate = replace(certificate, dual=dual)
        return MachineVerification(
            self.subproblem.classes,
            self.convert_objective(certificate.primal),
            self.convert_objective(certificate.dual),
            certificate.gap,
            self.compute_bias(certificate),
            violations,
        )

    def find_bound_violations(self, beta: Floats, tolerances: Floats | float) -> list[Violation]:
        nearest = np.clip(beta, *self.bounds)
        violations = []
        for index in np.flatnonzero(np.abs(beta - nearest) > tolerances).tolist():
            value, bound = self.signs[index] * beta[index], self.signs[index] * nearest[index] + 0.0
            relation = "above its upper" if value > bound else "below its lower"
            message = f"{self.symbol} = {value:.6g} is {relation} bound, {bound:.6g}."
            violations.append(self.make_violation("bounds", index, abs(value - bound), message))
        return violations

    def find_implied_bias_violations(
        self, certificate: Certificate, b: float, allowance: float
    ) -> list[Violation]:
        """Without `has_bias`, b is 0, or if it is penalised a multiple of Σβ."""
        expected = self.compute_bias(certificate)
        if abs(b - expected) <= allowance:
            return []
        return [Violation("bias", None, abs(b - expected), f"b must be {expected:.6g}, not {b:.6g}.")]

    def find_equality_violations(self, t: Floats, tolerances: Floats | float = 0.0) -> list[Violation]:
        """`tolerances` bounds the error of each entry of `t`."""
        form, violations = self.problem.form, []
        allowances = np.abs(form.equalities) @ (tolerances + FEASIBILITY_TOLERANCE * np.abs(t))
        totals = form.equalities @ t
        for index in np.flatnonzero(np.abs(totals - form.totals) > allowances):
            actual, expected = float(totals[index]), float(form.totals[index]) + 0.0
            if index >= self._bias_equality_count:
                terms = "alpha" if self.symbol == "alpha" else "|coefficient|"
                actual, expected = np.sign(expected) * actual, abs(expected)
            elif index == 0 and self.has_bias:
                terms = "y*alpha" if self.task == "classification" else self.symbol
            else:
                terms = f"{self.symbol} times the unpenalised function {index + 1}"
            message = f"The sum of {terms} over the rows is {actual:.6g}, but must be {expected:.6g}."
            violations.append(Violation("equality", None, abs(actual - expected), message))
        return violations

    def compute_row_violations(self, certificate: Certificate) -> Floats:
        """Return the change of each row's f that its multiplier requires."""
        form, t = self.problem.form, certificate.t
        gradient = self.problem.compute_gradient(certificate) - form.apply_multipliers(
            certificate.multipliers
        )
        up, low = (g.reshape(-1, len(self.signs)) for g in mask_gradient_at_bounds(form, t, gradient))
        increase, decrease = up.max(axis=0, initial=0.0), low.min(axis=0, initial=0.0)
        return np.where(increase > -decrease, increase, decrease)

    def find_violated_rows(self, certificate: Certificate, tolerance: float) -> Mask:
        threshold = tolerance * self.problem.violation_scale(certificate.multipliers)
        return ~(np.abs(self.compute_row_violations(certificate)) <= threshold)

    def describe_rows(self, certificate: Certificate, is_violated: Mask) -> list[Violation]:
        """Return a violation for each row in `is_violated`, the largest first."""
        form, changes = self.problem.form, self.compute_row_violations(certificate)
        count = self._bias_equality_count
        f = certificate.fitted + certificate.multipliers[:count] @ form.equalities[:count, : len(changes)]
        if self.task == "regression":
            name, measures, changes = "y - f(x)", self.problem.arguments["y"] - f, -changes
        else:
            name = "y*f(x)" if self.task == "classification" else "f(x)"
            measures, changes = self.signs * f, self.signs * changes
        indices = np.flatnonzero(is_violated)
        return [
            self._describe_row(index, certificate.beta[index], name, measures[index], changes[index])
            for index in indices[np.argsort(-np.abs(changes[indices]), kind="stable")]
        ]

    def _describe_row(self, index: int, beta: float, name: str, actual: float, change: float) -> Violation:
        form, (lower, upper) = self.problem.form, self.bounds
        # Rounding to the terms' precision shows an expected 0 as 0.
        scale = max(abs(actual), abs(change))
        expected, actual = (round(value / scale, 10) * scale + 0.0 for value in (actual + change, actual))
        relation, is_quadratic = ">= " if change > 0 else "<= ", form.diagonal[index] > 0
        if beta == 0 and (len(form) > len(lower) or 0 in (lower[index], upper[index])):
            condition, reason = "margin", "so the row is not a support vector, and"
        elif beta in (lower[index], upper[index]):
            condition, reason = "complementary slackness", "which is at its bound, so"
        elif is_quadratic:
            condition, reason, relation = "stationarity", "which is proportional to the row's error, so", ""
        else:
            condition, reason, relation = "complementary slackness", "which is at no bound, so", ""
        message = (
            f"{self.symbol} = {self.signs[index] * beta + 0.0:.6g}, {reason} {name} must be "
            f"{relation}{expected:.6g}, but it is {actual:.6g}"
        )
        if self.task in _REGIONS and condition != "stationarity":
            message += f": the row is {_REGIONS[self.task][int(change < 0)]}"
        return self.make_violation(condition, index, abs(change), message + ".")

    def find_gap_violations(self, certificate: Certificate, tolerance: float) -> list[Violation]:
        """Return none at an infeasible point, whose dual objective is not a bound."""
        if certificate.dual == -np.inf or (gap := self.problem.compute_gap(certificate)) <= tolerance:
            return []
        message = (
            f"The primal objective, {self.convert_objective(certificate.primal):.8g}, and the dual "
            f"objective, {self.convert_objective(certificate.dual):.8g}, must be equal."
            if np.isfinite(certificate.primal)
            else "f does not separate the classes, so it has no primal objective under a hard margin."
        )
        return [Violation("gap", None, gap, message)]

    def make_violation(self, condition: str, index: int, size: float, message: str) -> Violation:
        return Violation(condition, int(self.row_numbers[index]), float(size), message)
