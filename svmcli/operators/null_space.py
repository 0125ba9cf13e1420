"""The null space of a penalty: the unpenalised functions, which are the constant and the columns of T."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from svmcli.utils.arrays import Floats

# A column that centring shrinks to this fraction of its norm is constant up to rounding error.
CONSTANT_COLUMN_TOLERANCE = 1e-14
# Smaller singular values of the normalised columns indicate linear dependence.
RANK_TOLERANCE = 1e-9


@dataclass(frozen=True)
class NullSpaceBasis:
    has_bias: bool
    mean: Floats
    orthogonalizer: Floats  # Maps the centred columns to orthogonal columns.
    basis: Floats  # Orthogonal columns with mean square 1, the constant first.

    @classmethod
    def from_columns(cls, columns: Floats, has_bias: bool) -> Self:
        row_count, column_count = columns.shape
        mean = columns.mean(axis=0) if has_bias else np.zeros(column_count)
        centered = columns - mean
        norms = np.linalg.norm(centered, axis=0)
        norms[norms <= CONSTANT_COLUMN_TOLERANCE * np.linalg.norm(columns, axis=0)] = np.inf
        _, singular_values, right_vectors = np.linalg.svd(centered / norms, full_matrices=False)
        is_kept = singular_values > RANK_TOLERANCE
        orthogonalizer = right_vectors[is_kept].T / singular_values[is_kept] / norms[:, None] * row_count**0.5
        basis = np.hstack([np.ones((row_count, int(has_bias))), centered @ orthogonalizer])
        return cls(has_bias, mean, orthogonalizer, basis)

    @property
    def rank(self) -> int:
        """The rank of the columns, excluding the constant."""
        return self.orthogonalizer.shape[1]

    @cached_property
    def _pseudoinverse(self) -> Floats:
        return np.linalg.solve(self.basis.T @ self.basis, self.basis.T)

    def fit_coefficients(self, values: Floats) -> tuple[float, Floats]:
        """Return the b and γ that minimise ‖b + Tγ − values‖."""
        weights = self._pseudoinverse @ values
        gamma = self.orthogonalizer @ weights[int(self.has_bias) :]
        return float(weights[0] - self.mean @ gamma) if self.has_bias else 0.0, gamma

    def project_out(self, values: Floats) -> Floats:
        """Project a vector, or each column of a matrix, onto the orthogonal complement of the basis."""
        component = self.basis @ (self._pseudoinverse @ values)
        return np.subtract(values, component, out=component)

    def project_matrix(self, matrix: Floats) -> Floats:
        """Restrict the quadratic form of a symmetric `matrix` to the subspace Tᵀβ = 0."""
        if not self.basis.size:
            return matrix
        # With Π = I − BB⁺, ΠMΠ = M − BC − CᵀBᵀ: one update, and no transposed pass over M.
        half_update = self._pseudoinverse @ matrix
        half_update -= (half_update @ self._pseudoinverse.T / 2) @ self.basis.T
        update = np.c_[self.basis, half_update.T] @ np.r_[half_update, self.basis.T]
        return np.subtract(matrix, update, out=update)
