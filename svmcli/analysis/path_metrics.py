"""The metrics of one step of the path: norm, empirical risk, and leave-one-out bounds and estimates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulations import ball
from svmcli.analysis.leave_one_out import compute_exact_residuals, compute_span_changes, find_free_rows
from svmcli.kernels.gram import GramMatrix
from svmcli.model.multiclass import predict_by_vote
from svmcli.model.predictor import compute_training_decisions
from svmcli.solver.dispatch import solve_program
from svmcli.solver.kkt import Certificate, compute_losses
from svmcli.solver.program import QuadraticProgram
from svmcli.training.context import TrainingContext
from svmcli.training.qp import QPResult
from svmcli.utils.arrays import Floats, Mask

type PathStep = dict[str, float | int | bool | None]  # None for a metric that is undefined at that step.

# The kernel matrix is scanned in blocks of this many rows, which bounds the memory.
SCAN_BLOCK_ROWS = 512


@dataclass(frozen=True)
class PathMetrics:
    """Holds the quantities that do not depend on C."""

    context: TrainingContext
    gram: GramMatrix
    basis_features: Floats | None  # Under the ridge operator, column i is the basis function of row i.

    @cached_property
    def radius(self) -> float:
        return compute_radius(self.gram, self.context.options.bias, self.context.options.tol)

    @cached_property
    def _kernel_range(self) -> float:
        """max Kᵢᵢ − min Kᵢⱼ"""
        indices = np.arange(len(self.gram))
        blocks = np.array_split(indices, len(indices) // SCAN_BLOCK_ROWS + 1)
        minimum = min(self.gram.block(rows, indices[rows[0] :]).min() for rows in blocks)
        return float(self.gram.diagonal.max() - minimum)

    def compute_step(self, parameters: dict[str, float], results: list[QPResult]) -> PathStep:
        weights, certificates = self.context.weights, [result.solution.certificate for result in results]
        total_cost = parameters["C"] * sum(weights[result.subproblem.row_indices].sum() for result in results)
        total_loss = sum(_sum_losses(result) for result in results if result.solution.certificate.slack.any())
        norm = max(certificate.squared_norm for certificate in certificates) ** 0.5
        is_support = self._merge_masks(results, [certificate.beta != 0 for certificate in certificates])
        step: PathStep = {
            "C": parameters["C"],
            "lambda": parameters["lambda"],
            "norm": norm,
            "margin": 1 / norm if norm else np.inf,
            "empirical_risk": total_loss / total_cost,
            "support_vectors": int(is_support.sum()),
            "radius": self.radius,
            "gap": max(certificate.gap for certificate in certificates),
        }
        if self.context.dataset.schema.classes:
            return step | self._compute_bounds(results, is_support) | self._compute_error_rates(results)
        (result,) = results
        if not result.problem.form.has_no_bounds:
            changes = compute_span_changes(result.problem, certificates[0])
            return step | {"span": None if changes is None else _sum_losses(result, changes) / total_cost}
        residuals = compute_exact_residuals(result.problem, self.basis_features)
        mse = None if residuals is None else self._average_rows(residuals**2)
        return step | {"loo_mse": mse, "loo_rmse": mse and mse**0.5}

    def _compute_bounds(self, results: list[QPResult], is_support: Mask) -> PathStep:
        """A row that wins all its class pairs wins the vote, so the union over the pairs is a bound."""
        weights, is_hinge = self.context.weights, self.context.spec.loss == "hinge"
        certificates = [result.solution.certificate for result in results]
        has_unique_b = all(map(_has_unique_bias, results))
        xi_alpha = None
        if is_hinge and has_unique_b:
            masks = [
                self._find_xi_alpha_rows(result.problem.gram, result.solution.certificate)
                for result in results
            ]
            xi_alpha = self._average_rows(self._merge_masks(results, masks))
        capacity = 4 * self.radius**2 * sum(certificate.squared_norm for certificate in certificates)
        return {
            "support_share": self._average_rows(is_support) if has_unique_b else None,
            "xi_alpha": xi_alpha,
            "radius_margin": float(capacity * weights.max() / weights.sum()),
            "hard_margin": is_hinge and not any(certificate.bounded.any() for certificate in certificates),
        }

    def _find_xi_alpha_rows(self, gram: GramMatrix, certificate: Certificate) -> Mask:
        """Return the only rows that a hinge-loss machine can misclassify when they are left out."""
        sensitivity = 2 * self._kernel_range if len(certificate.multipliers) else gram.diagonal
        return np.abs(certificate.beta) * sensitivity + certificate.slack >= 1 - certificate.violation

    def _compute_error_rates(self, results: list[QPResult]) -> PathStep:
        decisions = np.transpose(
            [
                result.fitted
                if len(results) == 1
                else compute_training_decisions(result.machine, self.gram, self.context.x)
                for result in results
            ]
        )
        training_error = self._compute_error_rate(decisions)
        for column, result in zip(decisions.T, results, strict=True):
            if (changes := compute_span_changes(result.problem, result.solution.certificate)) is None:
                return {"training_error": training_error, "span": None}
            column[result.subproblem.row_indices] -= changes
        return {"training_error": training_error, "span": self._compute_error_rate(decisions)}

    def _compute_error_rate(self, decisions: Floats) -> float:
        dataset = self.context.dataset
        return self._average_rows(predict_by_vote(decisions, len(dataset.schema.classes)) != dataset.y)

    def _merge_masks(self, results: list[QPResult], masks: list[Mask]) -> Mask:
        """Return the union of the subproblems' `masks`, over the dataset's rows."""
        union = np.zeros(len(self.gram), bool)
        for result, mask in zip(results, masks, strict=True):
            union[result.subproblem.row_indices] |= mask
        return union

    def _average_rows(self, values: Floats | Mask) -> float:
        return float(np.average(values, weights=self.context.weights))


def compute_radius(gram: GramMatrix, bias: bool, tol: float) -> float:
    """Return the radius of the minimum enclosing ball in feature space; without a bias, about the origin."""
    max_squared_norm = float(gram.diagonal.max())
    if not bias or max_squared_norm <= 0:
        return max(max_squared_norm, 0.0) ** 0.5
    program = QuadraticProgram.from_formulation(
        ball, {"squared_norms": gram.diagonal}, gram, max_squared_norm
    )
    # The primal objective belongs to a feasible ball, which contains every row.
    return max(2 * solve_program(program, tol, is_subproblem=True).certificate.primal, 0.0) ** 0.5


def _sum_losses(result: QPResult, changes: Floats | None = None) -> float:
    """Return Σ cᵢ·lossᵢ, after subtracting `changes` from f."""
    form, certificate = result.problem.form, result.solution.certificate
    residual = result.problem.compute_linear_residual(certificate) - certificate.multipliers @ form.equalities
    if changes is not None:
        residual = residual + changes[form.row_indices]
    return float(compute_losses(form, residual).sum())


def _has_unique_bias(result: QPResult) -> bool:
    certificate = result.solution.certificate
    return not len(certificate.multipliers) or len(find_free_rows(result.problem, certificate)) > 0
