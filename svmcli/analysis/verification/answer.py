"""Verifies one machine's multipliers, and optionally b, as a person wrote them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from svmcli.analysis.verification.conditions import ConditionChecker
from svmcli.analysis.verification.result import MachineVerification, Violation
from svmcli.analysis.verification.rounding import fit_equality_multipliers, maximize_dual_in_box
from svmcli.data.solution_file import WrittenNumber
from svmcli.solver.kkt import Certificate, DualIterate, evaluate_kkt_conditions
from svmcli.training.qp import QPTrainer
from svmcli.utils.arrays import Floats

ZERO_BIAS = 1e-10  # Relative to the scale of f; a smaller b is rounding error.


@dataclass(frozen=True)
class Answer:
    beta: Floats
    errors: Floats  # The rounding error allowed in each entry of `beta`.
    b: WrittenNumber | None

    def scale_values(self, factor: float, relative_error: float = 0.0) -> Answer:
        b = self.b and WrittenNumber(
            factor * self.b.value, factor * (self.b.rounding_error + relative_error * abs(self.b.value))
        )
        return Answer(factor * self.beta, factor * (self.errors + relative_error * np.abs(self.beta)), b)


class _UncenteredTrainer(QPTrainer):
    """Unless Σβ = 0, centring would change f and the dual objective from those of a hand calculation."""

    origin = None
    target_offset = 0.0


def verify_answer(checker: ConditionChecker, answer: Answer) -> tuple[MachineVerification, float]:
    """Return the result in the convention that suits the answer best, and the factor from it to the dual."""
    context, results = checker.trainer.context, []
    for factor, expected_margin_error in _list_conventions(checker, answer):
        scaled = answer.scale_values(factor, expected_margin_error or 0.0)
        result, certificate = _verify_scaled_answer(checker, scaled)
        if expected_margin_error is not None and not result.violations:
            margin = float(certificate.multipliers[-1]) / factor
            if abs(margin - 1) > expected_margin_error + context.options.tol:
                continue
        if scaled.b and not (checker.has_bias or result.violations):
            allowance = scaled.b.rounding_error + context.options.tol * context.target_std
            result = replace(
                result,
                violations=checker.find_implied_bias_violations(certificate, scaled.b.value, allowance),
            )
        if not result.violations:
            return result, factor
        results.append((result, factor))
    return min(results, key=lambda pair: len(pair[0].violations))


def _list_conventions(checker: ConditionChecker, answer: Answer) -> list[tuple[float, float | None]]:
    """Return the factors from each usual scaling of the multipliers to the declared one.

    Each comes with its relative error if it is inferred from the answer, and so must give ρ = 1.
    """
    context, total = checker.trainer.context, float(np.abs(answer.beta).sum())
    conventions: list[tuple[float, float | None]] = [(1.0, None)]
    if checker.task == "unsupervised":
        conventions.append((abs(checker.problem.form.totals[-1]), None))  # Σα = 1
    elif context.spec.has_variable_margin:
        declared_total = abs(checker.problem.form.totals[-1])
        conventions.append((declared_total / context.parameters["nu"], None))  # Σα = ν
        if total:
            conventions.append((declared_total / total, float(answer.errors[answer.beta != 0].sum()) / total))
    return conventions


def _verify_scaled_answer(
    checker: ConditionChecker, answer: Answer
) -> tuple[MachineVerification, Certificate]:
    tol, (lower, upper) = checker.trainer.context.options.tol, checker.bounds
    bound_violations = checker.find_bound_violations(answer.beta, answer.errors)
    # A rounded bound, such as 0.33 for C = 1/3, stands for the bound.
    candidates = np.stack([np.zeros(len(lower)), lower, upper])
    nearest = candidates[np.abs(candidates - answer.beta).argmin(axis=0), np.arange(len(lower))]
    t = checker.split_coefficients(
        np.where(np.abs(nearest - answer.beta) <= answer.errors, nearest, answer.beta)
    )
    closest = wrong_bias = None
    for point in () if bound_violations else _iter_candidate_points(checker, answer, t):
        closest = _certify_point(checker, point, answer.b)
        if checker.problem.compute_error(closest) <= tol:
            return checker.summarize(closest, []), closest
        if answer.b and checker.problem.compute_error(unbiased := _certify_point(checker, point)) <= tol:
            wrong_bias = _certify_point(checker, point, WrittenNumber(answer.b.value, 0.0)), unbiased
    if wrong_bias:
        return _explain_wrong_bias(checker, *wrong_bias), wrong_bias[0]

    errors = np.where(t != 0, answer.errors[checker.problem.form.row_indices], 0.0)
    equality_violations = checker.find_equality_violations(t, errors)
    if closest is None and not (equality_violations or bound_violations):
        equality_violations = checker.find_equality_violations(t)
    if equality_violations and type(checker.trainer) is QPTrainer:
        checker = replace(checker, trainer=_UncenteredTrainer(checker.trainer.context))
    given = _certify_point(checker, t, answer.b and WrittenNumber(answer.b.value, 0.0))
    is_violated = checker.find_violated_rows(given, tol) & (lower <= given.beta) & (given.beta <= upper)
    # Rounding explains the violation of a row that the best point of the box satisfies.
    if closest and (is_persistent := is_violated & checker.find_violated_rows(closest, tol)).any():
        is_violated = is_persistent
    violations = [
        *bound_violations,
        *equality_violations,
        *checker.describe_rows(given, is_violated),
        *checker.find_gap_violations(given, tol),
    ]
    if not violations and closest:
        given = closest
        violations = checker.describe_rows(given, checker.find_violated_rows(given, tol))
        violations += checker.find_gap_violations(given, tol) or checker.find_equality_violations(given.t)
    return checker.summarize(given, violations), given


def _iter_candidate_points(checker: ConditionChecker, answer: Answer, t: Floats) -> Iterator[Floats]:
    """Yield feasible points that round to the answer: the answer itself, then the best one."""
    problem, padding, tol = checker.problem, checker.compute_padding(t), checker.trainer.context.options.tol
    boxes = [(t, *(checker.split_coefficients(answer.beta + sign * answer.errors) for sign in (-1, 1)))]
    if padding.any():  # Both of a row's variables are then nonzero, and share its rounding error.
        errors = answer.errors[problem.form.row_indices] / 2
        boxes.append((t + padding, t + padding - errors, t + padding + errors))
    for center, lower, upper in boxes:
        if not checker.find_equality_violations(center):
            yield center
        if (best := maximize_dual_in_box(problem, center, lower, upper, tol)) is not None:
            yield best


def _certify_point(checker: ConditionChecker, t: Floats, b: WrittenNumber | None = None) -> Certificate:
    """Return the certificate at the best equality multipliers; with `b`, at the best that rounds to it."""
    problem, form = checker.problem, checker.problem.form
    certificate = checker.compute_certificate(DualIterate(t))
    if form.groups:
        gradient = problem.compute_gradient(certificate)
        multipliers, intervals, _ = evaluate_kkt_conditions(form, t, gradient)
    else:
        multipliers = fit_equality_multipliers(problem, certificate)
        intervals = np.c_[multipliers, multipliers]
    certificate = checker.compute_certificate(DualIterate(t, multipliers=multipliers))
    if b and checker.has_bias:
        given = multipliers[0] + b.value - checker.compute_bias(certificate)
        first = np.clip(np.clip(given, *intervals[0]), given - b.rounding_error, given + b.rounding_error)
        multipliers = fit_equality_multipliers(problem, certificate, float(first))
        certificate = checker.compute_certificate(DualIterate(t, multipliers=multipliers))
    return replace(certificate, intervals=intervals)


def _explain_wrong_bias(
    checker: ConditionChecker, given: Certificate, optimal: Certificate
) -> MachineVerification:
    tol, b = checker.trainer.context.options.tol, checker.compute_bias(given)
    ends = optimal.intervals[0] - optimal.multipliers[0] + checker.compute_bias(optimal)
    low, high = np.where(
        np.abs(ends) < ZERO_BIAS * checker.problem.violation_scale(given.multipliers), 0, ends
    )
    expected = f"{low:.6g}" if f"{low:.6g}" == f"{high:.6g}" else f"from {low:.6g} to {high:.6g}"
    message = f"The multipliers are optimal, but b must be {expected}, not {b:.6g}."
    violations = [
        Violation("bias", None, float(abs(b - np.clip(b, low, high))), message),
        *checker.describe_rows(given, checker.find_violated_rows(given, tol)),
        *checker.find_gap_violations(given, tol),
    ]
    return checker.summarize(given, violations)
