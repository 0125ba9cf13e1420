"""Recomputes one saved machine's certificate from its coefficients, its b and the data."""

from dataclasses import replace

import numpy as np

from svmcli.analysis.verification.conditions import ConditionChecker
from svmcli.analysis.verification.general_program import verify_general_machine
from svmcli.analysis.verification.result import MachineVerification, Violation
from svmcli.analysis.verification.rounding import fit_equality_multipliers
from svmcli.errors import ModelError
from svmcli.model.model import GENERAL_ROUTE, Machine
from svmcli.solver.dispatch import solve_program
from svmcli.solver.kkt import KERNEL_RELATIVE_ERROR, SUM_ROUNDING, Certificate, DualIterate, Expansion
from svmcli.training import general
from svmcli.training.low_rank import LowRankTrainer
from svmcli.training.operator_network import OperatorNetworkTrainer
from svmcli.training.user_trainer import UserTrainer
from svmcli.utils.arrays import Floats

BOUND_ROUNDING = 1e-12  # Relative; saving divides the coefficients by ρ, and bounds are products of weights.
RECORD_TOLERANCE = 1e-7  # Between a recorded objective or violation and the recomputed one.
LOW_RANK_TOLERANCE_FACTOR = 0.1  # For the dual bound of a low-rank model, relative to the model's `tol`.


def verify_machine(checker: ConditionChecker, machine: Machine) -> MachineVerification:
    """The machine's `support` must index the dataset's rows."""
    trainer, tol = checker.trainer, checker.trainer.context.options.tol
    if (
        isinstance(trainer, UserTrainer)
        and machine.certificate
        and machine.certificate.route == GENERAL_ROUTE
    ):
        w = _recover_general_weights(checker, trainer, machine)
        return verify_general_machine(trainer, checker.subproblem, machine, w)
    violations: list[Violation] = []
    if isinstance(trainer, LowRankTrainer):
        certificate = _certify_low_rank(checker, trainer, machine)
        tol *= 1 + LOW_RANK_TOLERANCE_FACTOR
    else:
        if isinstance(trainer, OperatorNetworkTrainer):
            certificate, violations = _certify_operator_network(checker, trainer, machine)
        else:
            certificate = _certify_expansion(checker, machine)
        violations += [
            *checker.find_bound_violations(certificate.beta, 0.0),
            *checker.find_equality_violations(certificate.t),
            *_find_row_violations(checker, machine, certificate),
        ]
    if not checker.has_bias:
        allowance = _estimate_rounding_error(checker, machine, certificate) if checker.kernel_offset else 0.0
        violations += checker.find_implied_bias_violations(certificate, machine.b, allowance)
    violations += checker.find_gap_violations(certificate, tol)
    violations = violations or _compare_with_record(checker, machine, certificate)
    return replace(checker.summarize(certificate, violations), b=machine.b)


def _get_margin(checker: ConditionChecker, machine: Machine) -> float:
    """Return ρ, by which the saved f is divided."""
    return machine.diagnostics.get("rho", 1.0) if checker.trainer.context.spec.has_variable_margin else 1.0


def _build_multipliers(checker: ConditionChecker, machine: Machine) -> Floats:
    """Return the equality multipliers for the trainer's centred features and target."""
    trainer, multipliers = checker.trainer, []
    if checker.has_bias:
        shift = 0.0 if trainer.origin is None or machine.w is None else machine.w @ trainer.origin
        multipliers.append((machine.b + shift - trainer.target_offset) * _get_margin(checker, machine))
    if name := trainer.context.spec.multiplier_name:
        multipliers.append(machine.diagnostics.get(name, 0.0))
    return np.array(multipliers)


def _scatter_coefficients(checker: ConditionChecker, machine: Machine, values: Floats) -> Floats:
    """Return `values` by the subproblem's rows."""
    rows = checker.subproblem.row_indices
    if not np.isin(machine.support, rows).all():
        raise ModelError("a machine of the model has a vector of a class outside its pair.")
    return np.bincount(np.searchsorted(rows, machine.support), values, len(rows)).astype(float)


def _build_variables(checker: ConditionChecker, beta: Floats) -> Floats:
    form, t = checker.problem.form, checker.split_coefficients(beta)
    for bound in (form.lower, form.upper):
        t = np.where(np.abs(t - bound) <= BOUND_ROUNDING * np.abs(beta)[form.row_indices], bound, t)
    return t + checker.compute_padding(t) if checker.find_equality_violations(t) else t


def _certify_expansion(checker: ConditionChecker, machine: Machine) -> Certificate:
    margin = _get_margin(checker, machine)
    t = _build_variables(checker, _scatter_coefficients(checker, machine, margin * machine.coefficients))
    return _certify_saved_point(checker, machine, t, None if machine.w is None else margin * machine.w)


def _certify_saved_point(
    checker: ConditionChecker, machine: Machine, t: Floats, w: Floats | None
) -> Certificate:
    if w is not None and checker.kernel_offset:
        w = np.r_[w, machine.b / checker.kernel_offset**0.5]
    multipliers = _build_multipliers(checker, machine)
    if len(multipliers) < checker.problem.form.equality_count:  # The ρ of a user's primal is not saved.
        certificate = checker.compute_certificate(DualIterate(t, w))
        multipliers = fit_equality_multipliers(checker.problem, certificate, *multipliers)
    return checker.compute_certificate(DualIterate(t, w, multipliers))


def _certify_operator_network(
    checker: ConditionChecker, trainer: OperatorNetworkTrainer, machine: Machine
) -> tuple[Certificate, list[Violation]]:
    """The machine holds the expansion a and |β|, and its b and w hold the unpenalised terms."""
    context, reduction, y = trainer.context, trainer.reduction, checker.subproblem.y
    a = _scatter_coefficients(checker, machine, machine.coefficients)
    terms, linear_part = reduction.kernel_gram.matvec(a), 0.0 if machine.w is None else context.x @ machine.w
    is_linear = context.kernel.name == "linear"
    f = machine.b + linear_part + (0.0 if is_linear else terms)
    if (features := reduction.features) is None:
        beta, expansion = a, Expansion.from_product(a, reduction.gram.matvec(a))
    else:
        assert machine.certificate
        w = a / reduction.inverse_sqrt_penalty.diagonal()
        magnitudes = _scatter_coefficients(checker, machine, machine.certificate.alpha)
        beta = _recover_signs(trainer, magnitudes, y - f, w)
        dual_w = beta @ features
        expansion = Expansion(features @ w, w, w @ w, dual_w @ dual_w)
    trend, basis = f - expansion.fitted - (y - reduction.detrend_target(y)), reduction.null_space.basis
    multipliers = np.linalg.lstsq(basis, trend)[0]
    error, violations = float(np.abs(trend - basis @ multipliers).max()), []
    error = max(error, float(np.abs(terms - linear_part).max()) if is_linear else 0.0)
    # The terms of a spline's expansion are far larger than their sum.
    magnitude = np.abs(f).max() + np.abs(a).sum() * np.abs(reduction.gram.diagonal).max()
    if error > RECORD_TOLERANCE * context.target_std + KERNEL_RELATIVE_ERROR * magnitude:
        violations.append(Violation("stationarity", None, error, "w does not match the coefficients."))
    iterate = DualIterate(_build_variables(checker, beta), multipliers=multipliers)
    return checker.compute_certificate(iterate, expansion), violations


def _recover_signs(
    trainer: OperatorNetworkTrainer, magnitudes: Floats, residuals: Floats, w: Floats
) -> Floats:
    """β has the sign of the residual. Where that is 0, as for ε = 0, stationarity Φᵀβ = w gives the sign."""
    context, reduction = trainer.context, trainer.reduction
    is_ambiguous = (magnitudes > 0) & (np.abs(residuals) <= context.options.tol * context.target_std)
    beta = np.copysign(magnitudes, residuals)
    if (
        is_ambiguous.any()
        and context.parameters.get("epsilon", np.inf) <= 2 * context.options.tol * context.target_std
    ):
        assert reduction.features is not None
        columns = np.c_[reduction.features, reduction.null_space.basis]
        target = np.r_[w, np.zeros(columns.shape[1] - len(w))] - beta[~is_ambiguous] @ columns[~is_ambiguous]
        beta[is_ambiguous] = np.copysign(
            magnitudes[is_ambiguous], np.linalg.lstsq(columns[is_ambiguous].T, target)[0]
        )
    return beta


def _certify_low_rank(checker: ConditionChecker, trainer: LowRankTrainer, machine: Machine) -> Certificate:
    """The file has only the landmarks' multipliers, so a new dual solution bounds the saved f's objective."""
    options = trainer.context.options
    w = _get_margin(checker, machine) * _recover_low_rank_weights(trainer, machine)
    tol = max(LOW_RANK_TOLERANCE_FACTOR * options.tol, min(options.tol, RECORD_TOLERANCE))
    t = solve_program(checker.problem, tol, is_subproblem=True).certificate.t
    return _certify_saved_point(checker, machine, t, w)


def _recover_low_rank_weights(trainer: LowRankTrainer, machine: Machine) -> Floats:
    _, landmarks, whitening = trainer._approximation
    if not np.array_equal(landmarks, machine.support):
        raise ModelError("the model's vectors are not the landmarks that its seed selects from this data.")
    return np.linalg.solve(whitening, machine.coefficients)


def _recover_general_weights(checker: ConditionChecker, trainer: UserTrainer, machine: Machine) -> Floats:
    """Return w in the basis of the features on which the primal is declared."""
    w = _recover_low_rank_weights(trainer, machine) if isinstance(trainer, LowRankTrainer) else machine.w
    gram = trainer.general_gram.take(checker.subproblem.row_indices)
    phi = general.build_features(trainer.get_problem(checker.subproblem), gram)
    if w is None:
        return _scatter_coefficients(checker, machine, machine.coefficients) @ phi
    assert gram.feature_matrix
    return w if len(w) == phi.shape[1] else np.linalg.lstsq(phi, gram.feature_matrix.apply_weights(w))[0]


def _estimate_rounding_error(checker: ConditionChecker, machine: Machine, certificate: Certificate) -> float:
    """Return a bound on the difference between two evaluations of f."""
    magnitude = np.abs(certificate.fitted).max() + abs(machine.b) * _get_margin(checker, machine)
    norms = np.sqrt(np.abs(checker.problem.gram.diagonal))
    # The terms of an expansion can be far larger than their sum.
    sum_error = (
        SUM_ROUNDING * norms.max() * (norms @ np.abs(certificate.beta)) if certificate.w is None else 0.0
    )
    error = 2 * (max(sum_error, certificate.rounding_error) + KERNEL_RELATIVE_ERROR * magnitude)
    max_error = checker.trainer.context.options.tol * checker.problem.violation_scale(certificate.multipliers)
    return float(min(error, max_error))


def _find_row_violations(
    checker: ConditionChecker, machine: Machine, certificate: Certificate
) -> list[Violation]:
    """Each row must meet the KKT violation that the model records, as well as `tol`."""
    assert machine.certificate
    scale, (lower, upper) = checker.problem.violation_scale(certificate.multipliers), checker.bounds
    tol = min(checker.trainer.context.options.tol, 2 * machine.certificate.kkt_violation + RECORD_TOLERANCE)
    is_violated = checker.find_violated_rows(
        certificate, tol + _estimate_rounding_error(checker, machine, certificate) / scale
    )
    is_in_bounds = (lower <= certificate.beta) & (certificate.beta <= upper)
    return checker.describe_rows(certificate, is_violated & is_in_bounds)


def _compare_with_record(
    checker: ConditionChecker, machine: Machine, certificate: Certificate
) -> list[Violation]:
    assert machine.certificate
    allowance = np.abs(certificate.beta).sum() * _estimate_rounding_error(checker, machine, certificate)
    violations, objective_scale = [], abs(checker.problem.compiled_dual.objective_scale)
    for name in ("primal",) if checker.trainer.context.options.rank else ("primal", "dual"):
        recorded, actual = getattr(machine.certificate, name), getattr(certificate, name)
        error = (RECORD_TOLERANCE * abs(actual) + allowance) * objective_scale
        if not abs(recorded - checker.convert_objective(actual)) <= error:
            violations.append(Violation.from_record(name, recorded, checker.convert_objective(actual)))
    return violations
