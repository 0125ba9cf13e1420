"""The Nyström approximation K ≈ ΦΦᵀ, for initial points, preconditioners and low-rank fits."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag, lapack

from svmcli.kernels import tiles
from svmcli.kernels.gram import FeatureMatrix, GramMatrix, LinearGramMatrix
from svmcli.kernels.tiles import AugmentedFeatures
from svmcli.utils.arrays import Floats, Indices, Mask
from svmcli.utils.linalg import compute_pivoted_cholesky
from svmcli.utils.runtime import Runtime

CHUNK_ROWS = 512  # A chunk's kernel values stay in the CPU cache.
BAND_COLUMNS = 128  # Narrow enough to skip most zeros of the triangle, wide enough for BLAS.
PRODUCT_CHUNK_ROWS = 8192  # Amortises one thread task.
MAX_STORED_BYTES = 25 * 10**7  # A larger Φ takes longer to compute than the products that it saves.


@dataclass(frozen=True)
class NystroemApproximation:
    """Landmarks in pivoted Cholesky order, from a seeded sample of a matrix that evaluates a kernel."""

    gram: GramMatrix
    landmarks: Indices
    landmark_factor: Floats
    residual_variances: Floats  # The mean of diag(K − ΦΦᵀ) on the sample, for rank 1, 2, ...

    @classmethod
    def from_sample(cls, gram: GramMatrix, sample_size: int, tolerance: float, seed: int = 0) -> Self:
        sample = np.random.default_rng(seed).permutation(len(gram))[:sample_size]
        matrix = gram.block(sample, sample)
        factor, order = compute_pivoted_cholesky(matrix, tolerance)
        rank = factor.shape[1]
        residual_traces = matrix.trace() - np.cumsum(np.einsum("ij,ij->j", factor, factor))
        other_counts = np.maximum(len(sample) - np.arange(1, rank + 1), 1)
        return cls(gram, sample[order[:rank]], factor[:rank], residual_traces / other_counts)

    def compute_whitening(self, rank: int) -> Floats:
        """Return the upper triangular W of the factor Φ = k(rows, landmarks) @ W."""
        return lapack.dtrtri(self.landmark_factor[:rank, :rank], lower=True)[0].T

    def compute_features(self, rank: int, single_precision: bool = False) -> Floats:
        """Return the factor Φ on the first `rank` landmarks."""
        gram = self.gram
        rows, landmarks = (
            gram.select_features(indices, single_precision)
            for indices in (slice(None), self.landmarks[:rank])
        )
        return _compute_features(rows, landmarks, self.compute_whitening(rank), gram.runtime)

    def build_gram_matrix(self) -> GramMatrix:
        """Return ΦΦᵀ at the full rank."""
        gram, rows = self.gram, np.arange(len(self.gram))
        features, landmarks = gram.select_features(rows), gram.select_features(self.landmarks)
        whitening = self.compute_whitening(len(self.landmarks))
        return NystroemGramMatrix(rows, gram.runtime, whitening, features, landmarks, gram.diagonal).take(
            rows
        )


def _compute_features(
    rows: AugmentedFeatures, landmarks: AugmentedFeatures, whitening: Floats, runtime: Runtime
) -> Floats:
    features: Floats = np.empty((len(rows), len(landmarks)), rows.dtype)
    whitening, serial_runtime = whitening.astype(rows.dtype), replace(runtime, jobs=1)

    def compute_chunk(first_row: int) -> None:
        span = slice(first_row, first_row + CHUNK_ROWS)
        values = tiles.compute_block(rows[span], landmarks, serial_runtime)
        for start in range(0, len(landmarks), BAND_COLUMNS):
            stop = start + BAND_COLUMNS
            np.matmul(values[:, :stop], whitening[:stop, start:stop], out=features[span, start:stop])

    list(runtime.map_in_threads(compute_chunk, range(0, len(features), CHUNK_ROWS)))
    return features


@dataclass(frozen=True)
class NystroemFeatureMatrix(FeatureMatrix):
    """Φ = k(points, landmarks)[row_indices] @ x, for the whitening matrix x. Φ itself is never stored."""

    points: AugmentedFeatures
    landmarks: AugmentedFeatures

    def get_rows(self, indices: Indices | Mask) -> Floats:
        return _compute_features(self.points[self.row_indices[indices]], self.landmarks, self.x, self.runtime)

    def compute_weights(self, coefficients: Floats) -> Floats:
        merged = np.bincount(self.row_indices, coefficients, len(self.points))
        nonzero = np.flatnonzero(merged)

        def multiply_chunk(start: int) -> Floats:
            rows = nonzero[start : start + PRODUCT_CHUNK_ROWS]
            return tiles.compute_product(
                self.landmarks, self.points[rows], merged[rows], replace(self.runtime, jobs=1)
            )

        partial_sums = self.runtime.map_in_threads(multiply_chunk, range(0, len(nonzero), PRODUCT_CHUNK_ROWS))
        return sum(partial_sums, np.zeros(self.feature_count)) @ self.x

    def apply_weights(self, w: Floats) -> Floats:
        if not w.any():
            return np.zeros(len(self.row_indices))
        points, indices = self._used_points
        return tiles.compute_product(points, self.landmarks, self.x @ w, self.runtime)[indices]

    def compute_normal_matrix(self, indices: Indices, extra_columns: Floats, scales: Floats) -> Floats:
        """Whitening the small result instead of each row saves two thirds of the work."""
        serial_runtime = replace(self.runtime, jobs=1)

        def get_kernel_rows(rows: Indices) -> Floats:
            return tiles.compute_block(self.points[self.row_indices[rows]], self.landmarks, serial_runtime)

        transform = block_diag(self.x, np.eye(extra_columns.shape[1]))
        return (
            transform.T
            @ self._accumulate_normal_matrix(get_kernel_rows, indices, extra_columns, scales)
            @ transform
        )

    @cached_property
    def _used_points(self) -> tuple[AugmentedFeatures, Indices]:
        is_used = np.bincount(self.row_indices, minlength=len(self.points)) > 0
        return self.points if is_used.all() else self.points[np.flatnonzero(is_used)], np.cumsum(is_used)[
            self.row_indices
        ] - 1


@dataclass(frozen=True)
class NystroemGramMatrix(LinearGramMatrix):
    """ΦΦᵀ on many rows. Evaluating the kernel in each product is about as fast as reading a stored Φ."""

    points: AugmentedFeatures
    landmarks: AugmentedFeatures
    kernel_diagonal: Floats

    @cached_property
    def feature_matrix(self) -> FeatureMatrix:
        return NystroemFeatureMatrix(self.x, self.point_indices, self.runtime, self.points, self.landmarks)

    @property
    def diagonal(self) -> Floats:
        """The exact kernel's diagonal, an upper bound. It only scales steps and bounds rounding error."""
        return self.kernel_diagonal[self.point_indices]

    def take(self, indices: Indices) -> GramMatrix:  # type: ignore[override]
        """A small submatrix stores its Φ, since solvers read its rows many times."""
        if 8 * len(indices) * len(self.landmarks) > min(MAX_STORED_BYTES, self.runtime.memory_bytes / 2):
            return replace(self, point_indices=self.point_indices[indices])
        return LinearGramMatrix.from_features(self.feature_matrix.get_rows(indices), self.runtime)
