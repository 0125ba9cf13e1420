"""Platt scaling: each machine gets a sigmoid, fitted to its out-of-fold decision values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from svmcli.errors import Message, NoSolutionError
from svmcli.model.model import Machine
from svmcli.model.predictor import compute_training_decisions
from svmcli.training.context import Subproblem, TrainingContext, get_weight_unit
from svmcli.training.folds import Fold, make_shuffled_folds, make_time_ordered_folds
from svmcli.training.trainer import Trainer
from svmcli.utils.arrays import Floats, Mask
from svmcli.utils.formatting import format_list

CALIBRATION_FOLD_COUNT = 5
# Decision values with a smaller standard deviation, relative to their mean, differ only by rounding error.
MIN_RELATIVE_STD = 1e-12
MIN_BASE_RATE = 1e-15  # Keeps the log-odds finite.
GRADIENT_TOLERANCE = 1e-12  # Of the mean cross-entropy, on standardized decision values.


def compute_out_of_fold_decisions(trainer: Trainer, subproblem: Subproblem) -> Floats:
    """Return f at each row from a machine trained on the other folds, or NaN if there is no such machine."""
    context, rows, y = trainer.context, subproblem.row_indices, subproblem.y
    decisions = np.full(len(rows), np.nan)
    if np.bincount(y > 0).min() < CALIBRATION_FOLD_COUNT:
        return decisions
    for fold in _make_calibration_folds(context, subproblem):
        train, test = fold.train_indices, fold.test_indices
        if len(test) and len(np.unique(y[train])) == 2:
            try:
                machine = trainer.train(Subproblem(rows[train], y[train], subproblem.classes)).machine
            except NoSolutionError:
                continue  # A nu that is feasible on all rows can be infeasible on a fold.
            decisions[test] = compute_training_decisions(machine, context.gram, context.x, rows[test])
    return decisions


def _make_calibration_folds(context: TrainingContext, subproblem: Subproblem) -> list[Fold]:
    dataset, rows = context.dataset, subproblem.row_indices
    if context.options.time_ordered:
        return make_time_ordered_folds(dataset.take(rows), CALIBRATION_FOLD_COUNT)
    groups = None if dataset.fold_groups is None else dataset.fold_groups[rows]
    return make_shuffled_folds(subproblem.y, True, groups, CALIBRATION_FOLD_COUNT, context.options.seed)


def calibrate_machines(
    context: TrainingContext, machines: Sequence[Machine], out_of_fold_decisions: Sequence[Floats]
) -> tuple[list[Machine], list[Message]]:
    """Return `machines` with their sigmoids, and the warnings."""
    calibrated, in_sample_pairs, zero_slope_pairs = [], [], []
    for machine, subproblem, decisions in zip(
        machines, context.subproblems, out_of_fold_decisions, strict=True
    ):
        rows, y = subproblem.row_indices, subproblem.y
        pair = " against ".join(context.dataset.schema.classes[index] for index in machine.classes or ())
        is_known = ~np.isnan(decisions)
        if len(np.unique(y[is_known])) < 2:
            in_sample_pairs.append(pair)
            decisions = compute_training_decisions(machine, context.gram, context.x, rows)
            is_known[:] = True
        slope, offset = fit_sigmoid(
            decisions[is_known], y[is_known] > 0, context.dataset.weights[rows[is_known]]
        )
        if not slope:
            zero_slope_pairs.append(pair)
        calibrated.append(replace(machine, sigmoid=(slope, offset)))
    warnings: list[Message] = []
    if in_sample_pairs:
        warnings.append(
            f"Probabilities for {format_list(in_sample_pairs)} come from the training rows and may be "
            f"overconfident: a class has too few rows for {CALIBRATION_FOLD_COUNT} folds, or the folds "
            "have no solution."
        )
    if zero_slope_pairs:
        warnings.append(
            f"The machine for {format_list(zero_slope_pairs)} does no better than chance in "
            "cross-validation, so its probabilities are the class frequencies. Tune its parameters."
        )
    return calibrated, warnings


def fit_sigmoid(decisions: Floats, is_positive: Mask, weights: Floats) -> tuple[float, float]:
    """Return Platt's slope and offset. The slope is never negative, which would invert the classifier."""
    from scipy.optimize import minimize  # Its import is slow, and most fits need no calibration.

    negative_count, positive_count = np.bincount(is_positive, weights) / get_weight_unit(weights)
    targets = np.where(is_positive, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2))
    fractions = weights / weights.sum()
    base_rate = float(np.clip(fractions @ targets, MIN_BASE_RATE, 1 - MIN_BASE_RATE))
    offset, mean = float(np.log(base_rate / (1 - base_rate))), fractions @ decisions
    centered = decisions - mean
    std = np.sqrt(fractions @ centered**2)
    if std <= MIN_RELATIVE_STD * abs(mean) or fractions @ (centered * (targets - base_rate)) <= 0:
        return 0.0, offset
    design = np.c_[centered / std, np.ones(len(decisions))]

    def compute_loss_and_gradient(coefficients: Floats) -> tuple[float, Floats]:
        log_odds = design @ coefficients
        loss = fractions @ (np.logaddexp(0, log_odds) - targets * log_odds)
        return float(loss), design.T @ (fractions * (expit(log_odds) - targets))

    def compute_hessian(coefficients: Floats) -> Floats:
        probabilities = expit(design @ coefficients)
        return (design.T * (fractions * probabilities * (1 - probabilities))) @ design

    slope, offset = minimize(
        compute_loss_and_gradient,
        np.array([0.0, offset]),
        method="trust-exact",
        jac=True,
        hess=compute_hessian,
        tol=GRADIENT_TOLERANCE,
    ).x
    return float(slope / std), float(offset - slope * mean / std)
