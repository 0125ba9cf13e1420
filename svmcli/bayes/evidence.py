"""Maximisation of the evidence (marginal likelihood) over the prior precisions of the weights.

Steps are restricted to a small working set of basis functions. A pass over all functions selects each working
set, and the search has converged when a new working set offers no step.
"""

from collections.abc import Callable

import numpy as np

from svmcli.bayes.posterior import Likelihood
from svmcli.bayes.sweep import DEPENDENCE_TOLERANCE, MIN_SPARSITY, SweepTableau
from svmcli.errors import LimitError, NotReachedError, Option
from svmcli.utils.arrays import Floats, Indices
from svmcli.utils.linalg import compute_pivoted_cholesky
from svmcli.utils.runtime import Runtime

EVIDENCE_TOLERANCE = 1e-5  # The smallest gain in log evidence for which a step is taken.
MAX_BASIS_SIZE = 2000  # Each posterior update costs the square of this size for every row.
WORKING_SET_SIZE = 256  # The inactive functions in the tableau; a step costs the square of its size.
SCREENING_BLOCK_VALUES = 2**19  # Bounds the temporary memory of each screening thread.
MAX_POSTERIOR_UPDATES = 3000  # Ends a search that does not converge.
UPDATES_PER_WORKING_SET = 3  # Amortises the pass over all functions.
# The posterior is updated once gains fall to this fraction of the first, or after this many steps a function.
MIN_RELATIVE_GAIN = 1e-2
MAX_STEPS_PER_FUNCTION = 20
# The step size follows the ratio of the displacement of f to its path length over this many updates.
STEP_SIZE_WINDOW = 10
OSCILLATION_RATIO, PROGRESS_RATIO = 0.25, 0.7

MAX_INITIAL_BASIS_SIZE = 100  # Of the second start. A first result of this size has not stalled.
INITIAL_SAMPLE_SIZE = 4 * MAX_INITIAL_BASIS_SIZE  # Bounds the cost of selecting that basis.
INITIAL_RELATIVE_PRECISION = 1e-11  # A weak prior, relative to the precision that the data give one function.
MIN_NORM = 1e-140  # Prevents division by zero; its square times the weak prior is still positive.
PIVOT_TIE_BREAK = 1.001  # The norms differ by up to this factor, so that rounding does not choose a pivot.
PRUNING_ITERATIONS = 20  # Only initialises the search, so it need not converge.
# A function is pruned if the data hardly determine its weight, or if the weight is negligible.
MIN_DETERMINATION, MIN_STANDARDIZED_SQUARED_WEIGHT = 1e-6, 1e-12
# The second start must be 20 times as probable as the first; a smaller factor may be overfitting.
MIN_LOG_BAYES_FACTOR = 3.0


class StepSizeController:
    """Damps the steps while f oscillates: the Laplace approximation moves, so full steps can cycle."""

    def __init__(self) -> None:
        self.step_size, self.history = 1.0, list[Floats]()

    def record_iterate(self, fitted: Floats) -> None:
        self.history.append(fitted)
        if len(self.history) > STEP_SIZE_WINDOW:
            path_length = np.linalg.norm(np.diff(self.history, axis=0), axis=1).sum()
            displacement = np.linalg.norm(fitted - self.history[0])
            if displacement < OSCILLATION_RATIO * path_length:
                self.step_size /= 2
            elif displacement > PROGRESS_RATIO * path_length:
                self.step_size = min(2 * self.step_size, 1.0)
            self.history = [fitted]


class EvidenceMaximizer[L: Likelihood]:
    def __init__(self, functions: Floats, has_flat_bias: bool, likelihood: L, runtime: Runtime) -> None:
        """Row j of `functions` holds basis function j evaluated at the training rows."""
        self.functions, self.likelihood, self.runtime = functions, likelihood, runtime
        self.bias_basis = np.ones((int(has_flat_bias), functions.shape[1]))
        self.active_indices: Indices = np.empty(0, np.intp)
        self.precisions: Floats = np.zeros(int(has_flat_bias))  # Of the bias, then of the active functions.
        self.posterior = likelihood.fit_posterior(self.basis, self.precisions, np.zeros(int(has_flat_bias)))
        self.step_count, self.controller = 0, StepSizeController()

    @property
    def basis(self) -> Floats:
        return np.r_[self.bias_basis, self.functions[self.active_indices]]

    @property
    def fitted(self) -> Floats:
        return self.posterior.compute_mean() @ self.basis

    @property
    def log_evidence(self) -> float:
        log_likelihood = self.likelihood.compute_log_density(self.fitted)
        return log_likelihood + self.posterior.compute_log_occam_factor(self.precisions)

    def update_posterior(self, candidate_indices: Indices, precisions: Floats, weights: Floats) -> None:
        """Activate the candidates with a finite precision, and fit their posterior from `weights`."""
        is_active = np.isfinite(precisions)
        self.active_indices = candidate_indices[is_active[len(self.bias_basis) :]]
        self.precisions = precisions[is_active]
        if len(self.active_indices) > MAX_BASIS_SIZE:
            raise LimitError(
                t"the fit needs more than {MAX_BASIS_SIZE:,} relevance vectors, which is the limit. "
                t"Try a smoother kernel (a smaller {Option('gamma')}), or an SVM."
            )
        self.runtime.report_progress(
            f"{self.step_count:,} steps, {len(self.active_indices):,} relevance vectors"
        )
        self.posterior = self.likelihood.fit_posterior(self.basis, self.precisions, weights[is_active])

    def run_to_convergence(self) -> None:
        for _ in range(MAX_POSTERIOR_UPDATES // UPDATES_PER_WORKING_SET):
            working_set = self._select_working_set()
            if not self._run_inner_iterations(working_set):
                return
            for _ in range(UPDATES_PER_WORKING_SET - 1):
                if not self._run_inner_iterations(working_set):
                    break
        raise NotReachedError(
            t"the evidence did not converge in {self.step_count:,} steps. "
            t"Try another {Option('kernel')} or {Option('gamma')}."
        )

    def _run_inner_iterations(self, working_set: Indices) -> bool:
        """Step with the noise variance or Laplace approximation fixed. Return whether a step was taken."""
        inactive_indices = np.setdiff1d(working_set, self.active_indices)
        tableau = SweepTableau(self.posterior, self.precisions, self.functions[inactive_indices])
        step_limit = self.step_count + MAX_STEPS_PER_FUNCTION * len(self.precisions)
        first_gain = gain = tableau.take_step(EVIDENCE_TOLERANCE, self.controller.step_size)
        while gain:
            self.step_count += 1
            if self.step_count > step_limit or gain < first_gain * MIN_RELATIVE_GAIN:
                break
            gain = tableau.take_step(EVIDENCE_TOLERANCE, self.controller.step_size)
        if first_gain:
            self.update_posterior(
                np.r_[self.active_indices, inactive_indices], tableau.precisions, tableau.weights
            )
            self.controller.record_iterate(self.fitted)
        return bool(first_gain)

    def _select_working_set(self) -> Indices:
        """Return the active functions, and `WORKING_SET_SIZE` others chosen by their q²/s."""
        function_count, row_count = self.functions.shape
        if function_count <= len(self.active_indices) + WORKING_SET_SIZE:
            return np.arange(function_count)
        block_size = SCREENING_BLOCK_VALUES // row_count + 1
        targets, q_factor = self.posterior.scaled_targets, self.posterior.data_q_factor
        residual = targets - q_factor @ (targets @ q_factor)
        directions = np.c_[residual, q_factor] * self.posterior.sqrt_noise_precision[:, None]
        noise_precision = self.posterior.sqrt_noise_precision**2

        def score_block(start: int) -> Floats:
            block = self.functions[start : start + block_size]
            squared_norms, products = np.square(block) @ noise_precision, block @ directions
            s, q = squared_norms - np.einsum("ij,ij->i", products[:, 1:], products[:, 1:]), products[:, 0]
            return np.where(s > DEPENDENCE_TOLERANCE * squared_norms, q**2 / np.maximum(s, MIN_SPARSITY), 0.0)

        scores = np.concatenate(
            list(self.runtime.map_in_threads(score_block, range(0, function_count, block_size)))
        )
        scores[self.active_indices] = np.inf
        order = np.argsort(-scores, kind="stable")
        # The top scores often belong to nearly collinear functions, so half the set samples the lower ranks.
        top_count = len(self.active_indices) + WORKING_SET_SIZE // 2
        sampled_ranks = np.geomspace(top_count, function_count - 1, WORKING_SET_SIZE // 2).astype(np.intp)
        return np.r_[order[:top_count], order[sampled_ranks]]


def maximize_evidence[L: Likelihood](
    make_maximizer: Callable[[], EvidenceMaximizer[L]],
) -> EvidenceMaximizer[L]:
    """Return the better of two local maxima: one from the empty basis, and one from a large pruned basis.

    The first search stalls with a wide kernel, whose functions help only in groups with cancelling weights.
    """
    first = make_maximizer()
    first.run_to_convergence()
    if len(first.active_indices) >= MAX_INITIAL_BASIS_SIZE:
        return first
    second = make_maximizer()
    _initialize_basis(second)
    _prune_basis(second)
    second.run_to_convergence()
    return second if second.log_evidence > first.log_evidence + MIN_LOG_BAYES_FACTOR else first


def _initialize_basis[L: Likelihood](maximizer: EvidenceMaximizer[L]) -> None:
    """Activate, with weak priors, functions that approximately span the others."""
    function_count, flat_count = len(maximizer.functions), len(maximizer.bias_basis)
    sample = np.linspace(0, function_count - 1, min(function_count, INITIAL_SAMPLE_SIZE)).astype(np.intp)
    scaled = maximizer.functions[sample] * maximizer.posterior.sqrt_noise_precision
    norms = np.linalg.norm(scaled, axis=1) + MIN_NORM
    scaled /= (norms * np.linspace(1, PIVOT_TIE_BREAK, len(norms)))[:, None]
    factor, order = compute_pivoted_cholesky(scaled @ scaled.T, DEPENDENCE_TOLERANCE)
    pivots = order[: min(factor.shape[1], MAX_INITIAL_BASIS_SIZE)]
    precisions = np.r_[np.zeros(flat_count), INITIAL_RELATIVE_PRECISION * norms[pivots] ** 2]
    maximizer.update_posterior(sample[pivots], precisions, np.zeros(len(precisions)))


def _prune_basis[L: Likelihood](maximizer: EvidenceMaximizer[L]) -> None:
    """Apply MacKay's update to all precisions simultaneously."""
    for _ in range(PRUNING_ITERATIONS):
        weights = maximizer.posterior.compute_mean()
        variances = np.sum(maximizer.posterior.compute_covariance_factor() ** 2, axis=1)
        determination = 1 - maximizer.precisions * variances
        is_relevant = (determination > MIN_DETERMINATION) & (
            maximizer.precisions * weights**2 > MIN_STANDARDIZED_SQUARED_WEIGHT
        )
        precisions = np.divide(
            determination, weights**2, out=np.full(len(weights), np.inf), where=is_relevant
        )
        precisions[: len(maximizer.bias_basis)] = 0.0
        maximizer.update_posterior(maximizer.active_indices, precisions, weights)
