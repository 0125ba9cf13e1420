"""Tipping and Faul's steps by the sweep operator: add, delete or re-estimate one basis function at a time."""

import numpy as np
from scipy.linalg import blas, solve_triangular

from svmcli.bayes.posterior import GaussianPosterior
from svmcli.utils.arrays import Floats

# A function is linearly dependent on the active ones if its s is below this fraction of its squared norm.
DEPENDENCE_TOLERANCE = 1e-14
# An active function's s is a difference; below this fraction of its precision it is rounding error.
CANCELLATION_TOLERANCE = 1e-12
MIN_SPARSITY = 1e-300  # Prevents division by zero for a function that is zero on all rows.


class SweepTableau:
    """The inner products of the basis functions and, last, the targets, swept on the active functions.

    The active block is −Σ, the inactive block ΦᵀM⁻¹Φ, and the off-diagonal block ΣΦᵀBΦ. So the diagonal gives
    every sparsity factor s, the last column every quality factor q, and each step is a rank-one update.
    """

    def __init__(self, posterior: GaussianPosterior, precisions: Floats, inactive_basis: Floats) -> None:
        """`posterior` and `precisions` are those of the active functions, which precede `inactive_basis`."""
        row_count = len(posterior.scaled_targets)
        residuals = np.zeros((len(inactive_basis) + 1, row_count + len(precisions)))
        np.multiply(inactive_basis, posterior.sqrt_noise_precision, out=residuals[:-1, :row_count])
        residuals[-1, :row_count] = posterior.scaled_targets
        squared_norms = np.r_[
            np.sum(posterior.r_factor**2, axis=0), np.einsum("ij,ij->i", residuals[:-1], residuals[:-1])
        ]
        coordinates = residuals @ posterior.q_factor
        residuals -= coordinates @ posterior.q_factor.T
        cross_block = solve_triangular(posterior.r_factor, coordinates.T)
        factor = posterior.compute_covariance_factor()
        self.matrix = np.asfortranarray(
            np.block([[-factor @ factor.T, cross_block], [cross_block.T, residuals @ residuals.T]])
        )
        self.precisions = np.r_[precisions, np.full(len(inactive_basis), np.inf)]
        self.is_frozen = self.precisions == 0  # A flat prior is never re-estimated.
        self.min_sparsity = DEPENDENCE_TOLERANCE * squared_norms + MIN_SPARSITY

    @property
    def weights(self) -> Floats:
        return np.where(np.isfinite(self.precisions), self.matrix[:-1, -1], 0.0)

    def take_step(self, tolerance: float, step_size: float) -> float:
        """Take the step with the largest gain in log evidence; return that gain, or 0 if within `tolerance`.

        A `step_size` below 1 changes the prior variance by that fraction of the step, then freezes it.
        """
        precisions, diagonal = self.precisions, self.matrix.diagonal()[:-1]
        is_active = precisions < np.inf
        # Scales an active function's column to its value with that function left out of the model.
        unsweep_scale = np.divide(-1.0, diagonal, out=np.ones(len(is_active)), where=is_active)
        s = np.where(is_active, unsweep_scale - precisions, diagonal)
        is_reliable = s > np.where(is_active, CANCELLATION_TOLERANCE * precisions, self.min_sparsity)
        s, q = np.where(is_reliable, s, 1.0), self.matrix[:-1, -1] * unsweep_scale * is_reliable
        optimal_precisions, gains = _optimize_precisions(s, q, np.where(precisions > 0, precisions, np.inf))
        # This bonus deletes an irrelevant function however small the gain.
        gains[is_active & (optimal_precisions == np.inf)] += 2 * tolerance
        gains[self.is_frozen] = 0.0
        index = int(gains.argmax())
        if not gains[index] > tolerance:
            return 0.0
        precision = optimal_precisions[index]
        # A deletion that gains less than `tolerance` beyond its bonus is not damped.
        if step_size < 1 and gains[index] > (3 * tolerance if precision == np.inf else 0):
            precision = 1 / (step_size / precision + (1 - step_size) / precisions[index])
            self.is_frozen[index] = True
        self._set_precision(index, unsweep_scale[index], s[index], precision)
        return float(gains[index])

    def _set_precision(self, index: int, unsweep_scale: float, s: float, precision: float) -> None:
        column = self.matrix[:, index] * unsweep_scale
        old_variance, new_variance = 1 / (s + self.precisions[index]), 1 / (s + precision)
        blas.dger(old_variance - new_variance, column, column, a=self.matrix, overwrite_a=True)
        self.matrix[index] = self.matrix[:, index] = column * (new_variance or 1.0)
        self.matrix[index, index] = -new_variance or s
        self.precisions[index] = precision


def _optimize_precisions(s: Floats, q: Floats, precisions: Floats) -> tuple[Floats, Floats]:
    """Return each function's optimal precision, and the gain in log evidence over its current precision."""
    ratio = q * q / s
    optimal = np.maximum(ratio - 1, 0.0)  # `optimal` and `current` are values of s / precision.
    current = s / precisions
    gains = (optimal - np.log1p(optimal) - ratio * current / (1 + current) + np.log1p(current)) / 2
    return np.divide(s, optimal, out=np.full(len(s), np.inf), where=optimal > 0), gains
