"""The Gram matrix K as a linear operator, whose blocks and products are computed on demand."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from svmcli.errors import DataError, Option, join_messages
from svmcli.kernels import tiles
from svmcli.kernels.functions import Kernel
from svmcli.kernels.tiles import AugmentedFeatures
from svmcli.utils.arrays import Floats, Indices, Mask, Matrix
from svmcli.utils.linalg import compute_squared_norms, find_duplicate_rows, to_dense
from svmcli.utils.runtime import Runtime

MAX_ENTRY = 1e100  # Products of three such values stay within float64.
MAX_FLOAT32_ENTRY = 1e18  # Its square stays within float32.
MAX_FLOAT32_DIAGONAL_RATIO = 1e5  # To the median; float32 rounding on larger rows would dominate the rest.
# Beyond this |h|, float32 loses small distances. That is harmless for a few isolated outliers.
MAX_FLOAT32_OFFSET, MAX_REMOTE_FRACTION = 1e5, 0.01
STORED_ENTRY_COST = 8  # Of reading one entry from memory, in multiplications.
GATHER_COST_RATIO = 3  # Gathering a row costs about as much as reading this many in sequence.
FEATURE_CHUNK_VALUES = 2**21  # Amortises one thread task.
DESIGN_CHUNK_VALUES = 2**19  # Limits each thread's copy of the design matrix.
MIN_SYMMETRIC_ROWS = 2 * tiles.TILE_ROWS  # Symmetry saves nothing without an off-diagonal tile.

# write_rows(rows, out, slots) sets out[slots] = K[rows].
type RowWriter = Callable[[Indices, Floats, Indices], None]


@dataclass(frozen=True)
class FeatureMatrix:
    """Φ = x[row_indices], for dense or sparse x. The rows are not copied."""

    x: Matrix
    row_indices: Indices
    runtime: Runtime

    @property
    def feature_count(self) -> int:
        return int(self.x.shape[1])

    def get_rows(self, indices: Indices | Mask) -> Matrix:
        return self.x[self.row_indices[indices]]

    def to_array(self) -> Floats:
        return to_dense(self.get_rows(np.arange(len(self.row_indices))))

    @cached_property
    def squared_norms(self) -> Floats:
        x, indices = self._used_rows
        return compute_squared_norms(x)[indices]

    def compute_weights(self, coefficients: Floats) -> Floats:
        """Return Φᵀ @ coefficients."""
        x, indices = self._used_rows
        merged = np.bincount(indices, coefficients, x.shape[0]).astype(x.dtype, copy=False)
        partial_sums = self.runtime.map_in_threads(lambda chunk: merged[chunk[0]] @ chunk[1], self._chunks)
        return sum(partial_sums, np.zeros(x.shape[1]))

    def apply_weights(self, w: Floats) -> Floats:
        """Return Φ @ w."""
        w = w.astype(self.x.dtype, copy=False)
        products = self.runtime.map_in_threads(lambda chunk: chunk[1] @ w, self._chunks)
        return np.concatenate(list(products), dtype=float)[self._used_rows[1]]

    def compute_normal_matrix(self, indices: Indices, extra_columns: Floats, scales: Floats) -> Floats:
        """Return AᵀA for A = diag(scales) @ [Φ[indices], extra_columns]."""
        return self._accumulate_normal_matrix(self.get_rows, indices, extra_columns, scales)

    def _accumulate_normal_matrix(
        self, get_rows: Callable[[Indices], Matrix], indices: Indices, extra_columns: Floats, scales: Floats
    ) -> Floats:
        size, dtype = self.feature_count + extra_columns.shape[1], self.x.dtype
        chunk_rows = max(DESIGN_CHUNK_VALUES // size, size // 2)

        def multiply_chunk(start: int) -> Floats:
            span = slice(start, start + chunk_rows)
            design = np.hstack([to_dense(get_rows(indices[span])), extra_columns[span]], dtype=dtype)
            design *= scales[span, None].astype(dtype)
            return design.T @ design

        total = np.zeros((size, size))
        for partial_sum in self.runtime.map_in_threads(multiply_chunk, range(0, len(indices), chunk_rows)):
            total += partial_sum
        return total

    @cached_property
    def _used_rows(self) -> tuple[Matrix, Indices]:
        """The rows of x that occur in Φ, and the index of each row of Φ among them."""
        is_used = np.bincount(self.row_indices, minlength=self.x.shape[0]) > 0
        if is_used.all():
            return self.x, self.row_indices
        return self.x[is_used], np.cumsum(is_used)[self.row_indices] - 1

    @cached_property
    def _chunks(self) -> list[tuple[slice, Matrix]]:
        x = self._used_rows[0]
        if not isinstance(x, np.ndarray):
            return [(slice(None), x)]
        step = FEATURE_CHUNK_VALUES // x.shape[1] + 1
        return [(slice(start, start + step), x[start : start + step]) for start in range(0, len(x), step)]


@dataclass(frozen=True)
class GramMatrix(ABC):
    """Entry (i, j) is k on the points point_indices[i] and point_indices[j], which may repeat."""

    point_indices: Indices
    runtime: Runtime

    # Whether each access evaluates a nonlinear kernel. Only such a matrix has `select_features`.
    evaluates_kernel: ClassVar[bool] = False

    def __len__(self) -> int:
        return len(self.point_indices)

    def with_runtime(self, **changes: Any) -> Self:
        return replace(self, runtime=replace(self.runtime, **changes))

    def take(self, indices: Indices) -> Self:
        """Return the principal submatrix on `indices`, which may repeat."""
        return replace(self, point_indices=self.point_indices[indices])

    @property
    @abstractmethod
    def diagonal(self) -> Floats: ...

    @abstractmethod
    def block(self, rows: Indices, columns: Indices) -> Floats:
        """Return K[rows, columns] in float64."""

    @abstractmethod
    def matvec(
        self, coefficients: Floats, rows: Indices | None = None, single_precision: bool = False
    ) -> Floats:
        """Return (K @ coefficients)[rows]. `single_precision` permits entries of `working_dtype`."""

    @property
    def feature_matrix(self) -> FeatureMatrix | None:
        """Φ with K = ΦΦᵀ, if the matrix is stored in that form."""
        return None

    @property
    def entry_cost(self) -> float:
        """Approximate operations for one entry."""
        return STORED_ENTRY_COST

    @property
    def working_dtype(self) -> np.dtype:
        """Of the entries in single-precision products and in cached rows."""
        return np.dtype(np.float64)

    def select_features(self, rows: Indices | slice, single_precision: bool = False) -> AugmentedFeatures:
        raise NotImplementedError

    def to_float64(self) -> GramMatrix:
        """Return the same matrix with a `working_dtype` of float64."""
        return self

    def stack_blocks(self, rows: Indices) -> Floats:
        """Return the principal submatrix on each row of the two-dimensional `rows`."""
        return np.array([self.block(indices, indices) for indices in rows])

    def to_array(self) -> Floats:
        indices = np.arange(len(self))
        return self.block(indices, indices)

    def precompute(self) -> DenseGramMatrix:
        return DenseGramMatrix.from_array(self.to_array(), self.runtime)

    def make_row_writer(self) -> RowWriter:
        columns = np.arange(len(self))

        def write_rows(rows: Indices, out: Floats, slots: Indices) -> None:
            out[slots] = self.block(rows, columns)

        return write_rows

    def fill_array(self, out: Floats) -> None:
        """Set out = K, where `out` has the `working_dtype`."""
        indices = np.arange(len(self))
        self.make_row_writer()(indices, out, indices)

    def _get_points(self, rows: Indices | None) -> Indices:
        return self.point_indices if rows is None else self.point_indices[rows]


@dataclass(frozen=True)
class DenseGramMatrix(GramMatrix):
    values: Floats

    @classmethod
    def from_array(cls, values: Floats, runtime: Runtime) -> Self:
        return cls(np.arange(len(values)), runtime, values)

    @property
    def diagonal(self) -> Floats:
        return self.values.diagonal()[self.point_indices]

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return self.values.take(self.point_indices[rows], axis=0).take(self.point_indices[columns], axis=1)

    def stack_blocks(self, rows: Indices) -> Floats:
        points = self.point_indices[rows]
        return self.values.take(points[:, :, None] * len(self.values) + points[:, None, :])

    def matvec(
        self, coefficients: Floats, rows: Indices | None = None, single_precision: bool = False
    ) -> Floats:
        merged = np.bincount(self.point_indices, coefficients, len(self.values))
        nonzero = np.flatnonzero(merged)
        is_sparse = GATHER_COST_RATIO * len(nonzero) < len(merged)
        product = merged[nonzero] @ self.values[nonzero] if is_sparse else self.values @ merged
        return product[self._get_points(rows)]


@dataclass(frozen=True)
class LinearGramMatrix(GramMatrix):
    """K = XXᵀ, for which a product costs rows × features."""

    x: Matrix

    @classmethod
    def from_features(cls, x: Matrix, runtime: Runtime) -> Self:
        return cls(np.arange(x.shape[0]), runtime, x)

    @cached_property
    def feature_matrix(self) -> FeatureMatrix:
        return FeatureMatrix(self.x, self.point_indices, self.runtime)

    @property
    def diagonal(self) -> Floats:
        return self.feature_matrix.squared_norms

    @property
    def entry_cost(self) -> float:
        return self.x.size / self.x.shape[0]

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return to_dense(self.feature_matrix.get_rows(rows) @ self.feature_matrix.get_rows(columns).T)

    def matvec(
        self, coefficients: Floats, rows: Indices | None = None, single_precision: bool = False
    ) -> Floats:
        product = self.feature_matrix.apply_weights(self.feature_matrix.compute_weights(coefficients))
        return product if rows is None else product[rows]


@dataclass(frozen=True)
class KernelGramMatrix(GramMatrix):
    features: AugmentedFeatures
    working_features: AugmentedFeatures  # In float32 if that is accurate enough, else `features`.
    point_diagonal: Floats

    evaluates_kernel: ClassVar[bool] = True

    @property
    def diagonal(self) -> Floats:
        return self.point_diagonal[self.point_indices]

    @property
    def entry_cost(self) -> float:
        return self.features.entry_cost

    @property
    def working_dtype(self) -> np.dtype:
        return self.working_features.dtype

    def select_features(self, rows: Indices | slice, single_precision: bool = False) -> AugmentedFeatures:
        return (self.working_features if single_precision else self.features)[self.point_indices[rows]]

    def to_float64(self) -> GramMatrix:
        return replace(self, working_features=self.features)

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return tiles.compute_block(self.select_features(rows), self.select_features(columns), self.runtime)

    def matvec(
        self, coefficients: Floats, rows: Indices | None = None, single_precision: bool = False
    ) -> Floats:
        merged, targets = np.bincount(self.point_indices, coefficients), self._get_points(rows)
        if not merged.any():
            return np.zeros(len(targets))
        features = self.working_features if single_precision else self.features
        is_target, scale = np.bincount(targets, minlength=len(merged)) > 0, np.abs(merged).max()
        return (scale * self._compute_product(features, is_target, merged / scale))[targets]

    def _compute_product(self, features: AugmentedFeatures, is_target: Mask, coefficients: Floats) -> Floats:
        """The points that are both sources and targets form a symmetric block, which costs half."""
        is_source, product = coefficients != 0, np.zeros(len(coefficients))
        is_shared = is_source & is_target
        if np.count_nonzero(is_shared) < MIN_SYMMETRIC_ROWS:
            is_shared[:] = False
        shared, other_targets = np.flatnonzero(is_shared), np.flatnonzero(is_target & ~is_shared)
        for targets, sources in ((shared, is_source & ~is_shared), (other_targets, is_source)):
            if len(targets) and sources.any():
                columns = features[np.flatnonzero(sources)]
                product[targets] = tiles.compute_product(
                    features[targets], columns, coefficients[sources], self.runtime
                )
        if len(shared):
            product[shared] += tiles.compute_symmetric_product(
                features[shared], coefficients[shared], self.runtime
            )
        return product

    def make_row_writer(self) -> RowWriter:
        columns = self.select_features(slice(None), single_precision=True)
        return lambda rows, out, slots: tiles.fill_rows(
            self.select_features(rows, single_precision=True), columns, out, slots, self.runtime
        )

    def fill_array(self, out: Floats) -> None:
        tiles.fill_symmetric(self.select_features(slice(None), single_precision=True), out, self.runtime)


def build_gram_matrix(kernel: Kernel, x: Matrix, runtime: Runtime) -> GramMatrix:
    if kernel.name == "linear":
        _check_magnitude(compute_squared_norms(x), kernel)
        return LinearGramMatrix.from_features(x, runtime)
    with np.errstate(over="ignore", invalid="ignore"):
        features = AugmentedFeatures.from_features(kernel, x, tiles.estimate_center(x))
        diagonal = features.compute_diagonal()
    max_entry, magnitudes = _check_magnitude(np.r_[diagonal, features.offset], kernel), np.abs(diagonal)
    fits_float32 = (
        max(max_entry, kernel.argument_scale) < MAX_FLOAT32_ENTRY
        and magnitudes.max() <= MAX_FLOAT32_DIAGONAL_RATIO * np.median(magnitudes)
        and np.mean(features.offset < -MAX_FLOAT32_OFFSET) <= MAX_REMOTE_FRACTION
    )
    points = find_duplicate_rows(x) if isinstance(x, np.ndarray) else np.arange(x.shape[0])
    return KernelGramMatrix(
        points, runtime, features, features.to_float32() if fits_float32 else features, diagonal
    )


def _check_magnitude(values: Floats, kernel: Kernel) -> float:
    """Return the largest magnitude in `values`; raise `DataError` if it is not below `MAX_ENTRY`."""
    max_entry = float(np.abs(values).max())
    if not max_entry < MAX_ENTRY:
        names = [name for name in ("gamma", "degree") if name in kernel.spec.parameter_names]
        remedies = [t"Scale the features (remove {Option('scale', False)})"]
        remedies += [t"lower {Option(name, getattr(kernel, name))}" for name in names]
        raise DataError(
            t"the {kernel.name} kernel's values are too large: {max_entry:.1e} exceeds the maximum of "
            t"{MAX_ENTRY:g}. {join_messages(', or ', remedies)}."
        )
    return max_entry
