"""The trainers of the relevance vector machine and the Bayes point machine."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from svmcli.bayes.bayes_point import compute_bayes_point
from svmcli.bayes.evidence import EvidenceMaximizer, maximize_evidence
from svmcli.bayes.posterior import GaussianLikelihood, LogisticLikelihood
from svmcli.errors import LimitError, Message, NoSolutionError, Option
from svmcli.model.model import Machine, Posterior, compute_log_weight_ratio
from svmcli.solver.program import WarmStart
from svmcli.training.context import Subproblem, TrainingContext, get_weight_unit
from svmcli.training.trainer import SubproblemResult
from svmcli.utils.arrays import Floats, Indices, Matrix
from svmcli.utils.linalg import find_unique_rows

BIAS_INDEX = -1  # Used as a row index, it denotes the constant basis function, whose weight is b.
MAX_MEAN_COUNT = 2  # Weights with a larger mean may be relative weights rather than counts.


@dataclass(frozen=True)
class _DenseKernelTrainer:
    """A trainer that stores the full kernel matrix of a subproblem."""

    context: TrainingContext
    max_row_count: ClassVar[int]
    matrix_count: ClassVar[int]  # The number of float64 arrays of that size in memory at once.

    def estimate_memory(self, row_count: int) -> int:
        return 8 * self.matrix_count * row_count**2

    def check_limits(self, subproblem: Subproblem) -> None:
        """Check the largest subproblem instead of `subproblem`, so that a fit fails before it trains any."""
        dataset, kind = self.context.dataset, Option("kind", self.context.spec.kind)
        class_count = len(dataset.schema.classes)
        row_count = int(np.sort(np.bincount(dataset.y))[-2:].sum()) if class_count else len(dataset.y)
        size = f"{dataset.source} has {row_count:,} rows"
        size += " in its two largest classes" if class_count > 2 else ""
        if row_count > self.max_row_count:
            raise LimitError(
                t"{size}, which exceeds the limit of {self.max_row_count:,} for {kind}. "
                t"Fit a sample, or use {Option('kind', 'svc' if class_count else 'svr')}."
            )
        if (required_bytes := self.estimate_memory(row_count)) > self.context.runtime.memory_bytes:
            raise LimitError(
                t"{size}, and {kind} stores their full kernel matrix. "
                t"Pass {Option('memory', required_bytes // 10**6 + 1)} or more, or fit a sample."
            )

    def _build_machine(
        self, subproblem: Subproblem, support: Indices, coefficients: Floats, b: float
    ) -> Machine:
        w = self.context.x[support].T @ coefficients if self.context.kernel.name == "linear" else None
        return Machine(subproblem.classes, support, coefficients, b, w)


class RVMTrainer(_DenseKernelTrainer):
    max_row_count = 15_000
    matrix_count = 1

    @property
    def warnings(self) -> Sequence[Message]:
        weights = self.context.dataset.weights
        if weights.mean() <= MAX_MEAN_COUNT:
            return ()
        return (
            f"Weights count as repeated rows, so the evidence is that of {weights.sum():.4g} rows. "
            f"If they are only relative, divide them by their mean, {weights.mean():.4g}.",
        )

    def train(self, subproblem: Subproblem, warm_start: WarmStart | None = None) -> SubproblemResult:
        self.check_limits(subproblem)
        context, rows = self.context, subproblem.row_indices
        centers = rows[_group_duplicate_rows(context.x[rows])[0]]
        counts = context.weights[rows] / get_weight_unit(context.dataset.weights)
        train_machine = self._train_classifier if subproblem.classes else self._train_regressor
        return train_machine(subproblem, centers, counts)

    def _train_classifier(self, subproblem: Subproblem, centers: Indices, counts: Floats) -> SubproblemResult:
        """b has a prior like any other weight: with a flat prior, b alone would represent one class."""
        context = self.context
        centers = self._prepend_bias(centers)
        functions = context.gram.block(centers, subproblem.row_indices)
        functions[centers == BIAS_INDEX] = 1.0
        likelihood = LogisticLikelihood(subproblem.y, counts)
        maximizer = maximize_evidence(
            lambda: EvidenceMaximizer(functions, False, likelihood, context.runtime)
        )
        support, permutation = _sort_basis(centers[maximizer.active_indices])
        weights = permutation @ maximizer.posterior.compute_mean()
        machine = replace(
            self._build_machine(subproblem, support, weights[1:], float(weights[0])),
            # f is the log-odds under the class weights. The offset restores the class frequencies.
            sigmoid=(1.0, 0.0 - compute_log_weight_ratio(context.class_weights, subproblem.classes)),
            diagnostics={"log_evidence": maximizer.log_evidence, "steps": maximizer.step_count},
        )
        return SubproblemResult(machine, maximizer.fitted)

    def _train_regressor(self, subproblem: Subproblem, centers: Indices, counts: Floats) -> SubproblemResult:
        """b has a flat prior, so that an offset in the target changes only b."""
        context, has_bias, target_std = self.context, self.context.options.bias, self.context.target_std
        functions = context.gram.block(centers, subproblem.row_indices)
        target_offset = float(np.average(subproblem.y, weights=counts)) if has_bias else 0.0
        y = (subproblem.y - target_offset) / target_std
        maximizer = maximize_evidence(
            lambda: EvidenceMaximizer(functions, has_bias, GaussianLikelihood(y, counts), context.runtime)
        )
        support, permutation = _sort_basis(self._prepend_bias(centers[maximizer.active_indices]))
        weights = target_std * permutation @ maximizer.posterior.compute_mean()
        factor = target_std * permutation @ maximizer.posterior.compute_covariance_factor()
        posterior = Posterior(factor @ factor.T, maximizer.likelihood.noise_variance * target_std**2)
        machine = replace(
            self._build_machine(subproblem, support, weights[1:], float(weights[0]) + target_offset),
            posterior=posterior,
            diagnostics={
                "noise_deviation": posterior.noise**0.5,
                "log_evidence": maximizer.log_evidence
                - float((counts.sum() - has_bias) * np.log(target_std)),
                "steps": maximizer.step_count,
            },
        )
        return SubproblemResult(machine, maximizer.fitted * target_std + target_offset)

    def _prepend_bias(self, centers: Indices) -> Indices:
        return np.r_[BIAS_INDEX, centers] if self.context.options.bias else centers


class BPMTrainer(_DenseKernelTrainer):
    max_row_count = 5000
    matrix_count = 4

    @property
    def warnings(self) -> Sequence[Message]:
        return self.context.validated_gram[1]

    def check_limits(self, subproblem: Subproblem) -> None:
        super().check_limits(subproblem)
        with suppress(NoSolutionError):
            _ = self.context.validated_gram  # The validation has its own limits.

    def train(self, subproblem: Subproblem, warm_start: WarmStart | None = None) -> SubproblemResult:
        self.check_limits(subproblem)
        context, options, rows = self.context, self.context.options, subproblem.row_indices
        gram = context.validated_gram[0]
        first_indices, group_indices = _group_duplicate_rows(context.x[rows], subproblem.y)
        unique_rows, costs = rows[first_indices], np.bincount(group_indices, context.costs[rows])
        kernel_matrix = gram.block(unique_rows, unique_rows)
        # Version space has no b, so a constant feature with the mean squared norm of the rows replaces it.
        mean_diagonal = np.average(gram.diagonal[rows], weights=context.weights[rows])
        constant = float(mean_diagonal or 1.0) if options.bias else 0.0
        kernel_matrix += constant
        kernel_matrix.flat[:: len(unique_rows) + 1] += 1 / (2 * costs)
        coefficients, diagnostics = compute_bayes_point(
            kernel_matrix, subproblem.y[first_indices], options.tol, options.seed, context.runtime
        )

        nonzero_indices = np.flatnonzero(coefficients)
        nonzero_indices = nonzero_indices[np.argsort(unique_rows[nonzero_indices])]
        b = constant * float(coefficients.sum())
        machine = self._build_machine(
            subproblem, unique_rows[nonzero_indices], coefficients[nonzero_indices], b
        )
        row_coefficients = np.zeros(len(rows))
        row_coefficients[first_indices] = coefficients
        fitted = gram.take(rows).matvec(row_coefficients) + b
        return SubproblemResult(replace(machine, diagnostics=diagnostics), fitted)


def _group_duplicate_rows(x: Matrix, labels: Floats | None = None) -> tuple[Indices, Indices]:
    """Return the first index of each group of equal rows, and the group of each row.

    The groups are sorted by value, so that a fit does not depend on the order of the rows.
    """
    if not isinstance(x, np.ndarray):  # A random projection avoids a dense copy.
        x = x @ np.random.default_rng(0).random((x.shape[1], 2))
    return find_unique_rows(x if labels is None else np.c_[x, labels])


def _sort_basis(centers: Indices) -> tuple[Indices, Floats]:
    """Return the sorted row indices in `centers`, and the matrix from their weights to (b, coefficients)."""
    sorted_centers = np.union1d(centers, [BIAS_INDEX])
    return sorted_centers[1:], np.equal.outer(sorted_centers, centers).astype(float)
