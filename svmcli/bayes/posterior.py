"""The likelihoods of the relevance vector machine, and the Gaussian posterior of its weights.

A `basis` has a row for each basis function and a column for each training row.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.special import expit

from svmcli.errors import NotReachedError, Option
from svmcli.utils.arrays import Floats

# Relative to the target's standard deviation. Noise-free targets would drive the estimate to zero.
MIN_NOISE_STD = 1e-4
MAX_VARIANCE_ITERATIONS = 100  # Each call resumes from the last estimate, so a truncation is harmless.
VARIANCE_TOLERANCE = 1e-9  # The relative change at which the fixed-point iteration stops.
MIN_RESIDUAL_DEGREES_FRACTION = 1e-3  # Keeps the degrees of freedom positive when the model interpolates.
MAX_NEWTON_STEPS = 200
NEWTON_TOLERANCE = 1e-10  # On the squared Newton decrement.
# Bounds the working response of a badly misclassified row. The mode does not depend on it.
MIN_CORRECT_PROBABILITY = 1e-8
MIN_CURVATURE = 1e-100  # Prevents division by zero for a row that is classified with certainty.


@dataclass(frozen=True)
class GaussianPosterior:
    """The solution of min ‖√B(z − Φw)‖² + Σ aⱼwⱼ² by QR; the normal equations would lose half the digits."""

    sqrt_noise_precision: Floats  # The diagonal of √B.
    scaled_targets: Floats  # √B z
    q_factor: Floats  # The rows of the data, then those of the prior.
    r_factor: Floats

    @classmethod
    def from_basis(
        cls, basis: Floats, precisions: Floats, sqrt_noise_precision: Floats, targets: Floats
    ) -> Self:
        stacked = np.c_[basis * sqrt_noise_precision, np.diag(np.sqrt(precisions))].T
        factors = qr(stacked, mode="economic", overwrite_a=True, check_finite=False)
        return cls(sqrt_noise_precision, sqrt_noise_precision * targets, *factors)

    @property
    def data_q_factor(self) -> Floats:
        return self.q_factor[: len(self.scaled_targets)]

    def compute_mean(self) -> Floats:
        return solve_triangular(self.r_factor, self.scaled_targets @ self.data_q_factor)

    def compute_covariance_factor(self) -> Floats:
        return solve_triangular(self.r_factor, np.eye(len(self.r_factor)))

    def compute_log_occam_factor(self, precisions: Floats) -> float:
        """Return the logarithm of the prior density at the mean times the posterior volume."""
        log_prior_determinant = np.log(np.where(precisions > 0, precisions, 2 * np.pi)).sum()
        log_determinant = 2 * np.log(np.abs(self.r_factor.diagonal())).sum()
        return float(log_prior_determinant - log_determinant - precisions @ self.compute_mean() ** 2) / 2


class Likelihood(Protocol):
    def fit_posterior(self, basis: Floats, precisions: Floats, initial_weights: Floats) -> GaussianPosterior:
        """Return the posterior for the prior `precisions`, of which those of flat priors are 0 and first."""

    def compute_log_density(self, f: Floats) -> float: ...


@dataclass
class GaussianLikelihood:
    y: Floats  # Standardised.
    counts: Floats  # The number of observations that each row represents.
    min_noise_std: float = MIN_NOISE_STD
    noise_variance: float = 1.0

    def fit_posterior(self, basis: Floats, precisions: Floats, initial_weights: Floats) -> GaussianPosterior:
        """Also set `noise_variance` to the value that maximises the evidence."""
        least_squares = GaussianPosterior.from_basis(
            basis, np.zeros(len(basis)), np.sqrt(self.counts), self.y
        )
        coordinates = least_squares.scaled_targets @ least_squares.data_q_factor
        residual = least_squares.scaled_targets - least_squares.data_q_factor @ coordinates
        flat_count = int((precisions == 0).sum())
        left_vectors, singular_values, _ = np.linalg.svd(
            least_squares.r_factor[flat_count:, flat_count:] / np.sqrt(precisions[flat_count:]),
            full_matrices=False,
        )
        self._update_noise_variance(
            singular_values**2,
            (coordinates[flat_count:] @ left_vectors) ** 2,
            float(np.sum(residual**2)),
            float(self.counts.sum()) - flat_count,
        )
        return GaussianPosterior.from_basis(
            basis, precisions, np.sqrt(self.counts / self.noise_variance), self.y
        )

    def compute_log_density(self, f: Floats) -> float:
        variance = self.noise_variance
        return -float(self.counts @ ((self.y - f) ** 2 / variance + np.log(2 * np.pi * variance))) / 2

    def _update_noise_variance(
        self, signal_variances: Floats, squared_targets: Floats, squared_residual: float, sample_size: float
    ) -> None:
        """Iterate MacKay's update in the eigenbasis of the prior covariance of f."""
        min_degrees = MIN_RESIDUAL_DEGREES_FRACTION * self.counts.sum()
        for _ in range(MAX_VARIANCE_ITERATIONS):
            previous = self.noise_variance
            noise_fractions = previous / (previous + signal_variances)
            degrees_of_freedom = max(sample_size - float((1 - noise_fractions).sum()), min_degrees)
            squared_error = squared_residual + float(squared_targets @ noise_fractions**2)
            self.noise_variance = max(squared_error / degrees_of_freedom, self.min_noise_std**2)
            if abs(self.noise_variance - previous) < VARIANCE_TOLERANCE * previous:
                break


@dataclass(frozen=True)
class LogisticLikelihood:
    y: Floats  # ±1
    counts: Floats

    def fit_posterior(self, basis: Floats, precisions: Floats, initial_weights: Floats) -> GaussianPosterior:
        """Return the Laplace approximation at the mode, found by Newton's method with backtracking."""

        def compute_objective(weights: Floats) -> float:
            return self.compute_log_density(weights @ basis) - float(precisions @ weights**2) / 2

        weights = max(initial_weights, np.zeros(len(basis)), key=compute_objective)
        for _ in range(MAX_NEWTON_STEPS):
            posterior = self._approximate_posterior(basis, precisions, weights @ basis)
            step, objective = posterior.compute_mean() - weights, compute_objective(weights)
            while (squared_decrement := np.sum((posterior.r_factor @ step) ** 2)) > NEWTON_TOLERANCE:
                if compute_objective(weights + step) > objective:
                    break
                step /= 2
            weights = weights + step
            if squared_decrement <= NEWTON_TOLERANCE:
                return posterior
        raise NotReachedError(
            t"the posterior mode of the weights was not found in {MAX_NEWTON_STEPS} Newton steps. "
            t"Try another {Option('kernel')} or {Option('gamma')}."
        )

    def compute_log_density(self, f: Floats) -> float:
        return -float(self.counts @ np.logaddexp(0.0, -self.y * f))

    def _approximate_posterior(self, basis: Floats, precisions: Floats, f: Floats) -> GaussianPosterior:
        """Return the posterior under the second-order expansion of the log likelihood at `f`."""
        error_probability = expit(-self.y * f)
        correct_probability = np.maximum(expit(self.y * f), MIN_CORRECT_PROBABILITY)
        curvature = np.maximum(error_probability * correct_probability, MIN_CURVATURE)
        working_response = f + self.y * error_probability / curvature
        return GaussianPosterior.from_basis(
            basis, precisions, np.sqrt(self.counts * curvature), working_response
        )
