"""Kernel blocks and kernel-vector products, computed in tiles that fit in the CPU cache."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from svmcli.kernels.functions import COMPILED_KERNEL_NAMES, Kernel
from svmcli.utils.arrays import Floats, Indices, Matrix
from svmcli.utils.linalg import compute_squared_norms, has_many_zeros
from svmcli.utils.runtime import Runtime

TILE_ROWS = 496  # Not a power of two, whose strides would collide in the cache.
TILE_BYTES = 2**20  # About one core's L2 cache.
TILE_ALIGNMENT = 8  # float64 values in a cache line.
MIN_SPLIT_COLUMNS = 1024  # Shorter rows are not worth splitting among threads.
COLUMNS_PER_TILE_PAIR = 4096  # Keeps a batch of rows in the CPU cache.
MIN_TILE_COLUMNS = 32  # Limits the height of a tile that has few columns.
TASK_ENTRIES = 2**19  # Kernel entries of REFERENCE_ENTRY_COST that amortise one thread task.
REFERENCE_ENTRY_COST = 64  # Of an RBF kernel on about 16 features.
FUNCTION_COST = 48  # Of one exponential, in multiplications.
MIN_THREADED_COST = 10**7  # Below this many operations, threads cost more than they save.
CANCELLATION_RATIO = 1e-2  # A squared distance below this fraction of a squared norm has lost digits.
MAX_SAFE_OFFSET = 30.0  # Up to this |h|, a smooth kernel is insensitive to that loss.
CORRECTION_CHUNK_VALUES = 2**20  # Limits the memory of the differences that recompute such distances.
MAX_COMPILED_FEATURE_COUNT = 128  # With more, the product dominates, and BLAS computes it faster.
COMPILED_TASK_ENTRIES = 2**20  # About a millisecond: it amortises a thread task and balances the threads.
MIN_COMPILED_TASK_ROWS = 256  # Amortises packing or reading the other side.
CENTER_SAMPLE_SIZE = 100  # The center only has to lie among the rows.

type Tile = tuple[slice, AugmentedFeatures]


def estimate_center(x: Matrix) -> Floats | None:
    """Return the median of a sample of rows; None for sparse `x`, which centering would make dense."""
    if not (isinstance(x, np.ndarray) and len(x)):
        return None
    return np.median(x[:: len(x) // CENTER_SAMPLE_SIZE + 1], axis=0)


def _take_rows(matrix: Matrix, indices: Indices | slice) -> Matrix:
    """`take` is several times faster than indexing, for short rows."""
    is_gather = isinstance(matrix, np.ndarray) and not isinstance(indices, slice)
    return matrix.take(indices, axis=0) if is_gather else matrix[indices]


@dataclass(frozen=True)
class AugmentedFeatures:
    """Rows stored so that one matrix product gives a tile of kernel arguments uᵢ·uⱼ + hᵢ + hⱼ.

    A dense row is (u, h, 1) in the left factor and (u, 1, h) in the right factor. A sparse row is u alone.
    """

    kernel: Kernel
    x: Matrix
    row_indices: Indices  # The rows of `x` that `left_factor` and `offset` hold.
    left_factor: Matrix
    offset: Floats  # h

    @classmethod
    def from_features(cls, kernel: Kernel, x: Matrix, origin: Floats | None) -> Self:
        """Both sides of a tile must have the same `origin`."""
        is_radial = kernel.spec.is_radial
        scale = np.sqrt(kernel.argument_scale * (2 if is_radial else 1))
        if isinstance(x, np.ndarray):
            left_factor = np.ones((len(x), x.shape[1] + 2))
            u = np.subtract(x, origin if is_radial and origin is not None else 0.0, out=left_factor[:, :-2])
            u *= scale
        else:
            left_factor = u = x * scale
        offset = (
            compute_squared_norms(u) / -2 if is_radial else np.full(x.shape[0], (kernel.coef0 or 0.0) / 2)
        )
        if left_factor is not u:
            left_factor[:, -2] = offset
        return cls(kernel, x, np.arange(x.shape[0]), left_factor, offset)

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, indices: Indices | slice) -> AugmentedFeatures:
        return AugmentedFeatures(
            self.kernel,
            self.x,
            self.row_indices[indices],
            _take_rows(self.left_factor, indices),
            self.offset[indices],
        )

    def to_float32(self) -> Self:
        return replace(self, left_factor=self.left_factor.astype(np.float32))

    @property
    def dtype(self) -> np.dtype:
        return self.left_factor.dtype

    @property
    def values_per_row(self) -> int:
        return int(self.left_factor.size // max(len(self), 1))

    @property
    def entry_cost(self) -> int:
        """Approximate operations for one kernel value."""
        return self.values_per_row + FUNCTION_COST

    @cached_property
    def right_factor(self) -> Matrix:
        if not isinstance(self.left_factor, np.ndarray):
            return self.left_factor.T.tocsr()
        swapped = self.left_factor.copy()
        swapped[:, -2], swapped[:, -1] = 1.0, self.offset
        return swapped.T

    @cached_property
    def cancellation_prone_rows(self) -> Indices:
        return np.flatnonzero(self.offset < -self.max_safe_offset)

    @property
    def max_safe_offset(self) -> float:
        spec = self.kernel.spec
        return math.inf if not spec.is_radial else 0.0 if spec.is_nonsmooth_at_zero else MAX_SAFE_OFFSET

    @cached_property
    def column_tiles(self) -> list[Tile]:
        return self.split_rows(TILE_BYTES // (TILE_ROWS * self.dtype.itemsize))

    @cached_property
    def wide_tiles(self) -> list[Tile]:
        """An even number of column tiles, for a block with few rows."""
        tile_count = 1 if len(self) < MIN_SPLIT_COLUMNS else 2 * (len(self) // COLUMNS_PER_TILE_PAIR + 1)
        return self.split_rows(len(self) // tile_count + 1)

    def split_rows(self, size: int) -> list[Tile]:
        spans = [slice(start, min(start + size, len(self))) for start in range(0, len(self), size)]
        return [(span, self[span]) for span in spans]

    def uses_compiled_code(self, runtime: Runtime) -> bool:
        return (
            runtime.uses_numba
            and self.kernel.name in COMPILED_KERNEL_NAMES
            and isinstance(self.left_factor, np.ndarray)
            and self.left_factor.shape[1] <= MAX_COMPILED_FEATURE_COUNT + 2
        )

    @property
    def kernel_code(self) -> tuple[int, int, float]:
        """The kernel as `svmcli.kernels.compiled` takes it."""
        return COMPILED_KERNEL_NAMES.index(self.kernel.name), self.kernel.degree or 1, self.max_safe_offset

    def sort_by_sparsity(self) -> tuple[AugmentedFeatures, Indices | slice]:
        """Return the rows, and their order, with the same zeros adjacent. Compiled code skips those."""
        if not has_many_zeros(self.left_factor):
            return self, slice(None)
        order = np.lexsort(np.packbits(self.left_factor != 0, axis=1).T)
        return self[order], order

    def compute_diagonal(self) -> Floats:
        kernel = self.kernel
        if kernel.spec.is_radial:
            return kernel.evaluate(np.zeros(len(self)))
        squared_norms = compute_squared_norms(self.x)[self.row_indices]
        return kernel.evaluate(kernel.argument_scale * squared_norms + 2 * self.offset)

    def compute_kernel_tile(self, columns: AugmentedFeatures) -> Floats:
        argument = self.left_factor @ columns.right_factor
        if not isinstance(argument, np.ndarray):
            argument = argument.toarray()
            argument += self.offset[:, None]
            argument += columns.offset
        if len(self.cancellation_prone_rows):
            self._correct_cancellation(argument, columns)
        return self.kernel.evaluate(argument)

    def _correct_cancellation(self, argument: Floats, columns: AugmentedFeatures) -> None:
        """Recompute the small distances in `argument` from differences of rows."""
        prone_rows = self.cancellation_prone_rows
        candidates = argument if len(prone_rows) == len(self) else argument[prone_rows]
        threshold = (CANCELLATION_RATIO * self.offset[prone_rows]).astype(argument.dtype)
        flat_indices = np.flatnonzero(candidates > threshold[:, None])
        chunk_size = CORRECTION_CHUNK_VALUES // (self.values_per_row + 1) + 1
        for start in range(0, len(flat_indices), chunk_size):
            i, j = np.divmod(flat_indices[start : start + chunk_size], len(columns))
            i = prone_rows[i]
            difference = self.x[self.row_indices[i]] - columns.x[columns.row_indices[j]]
            argument[i, j] = -self.kernel.argument_scale * compute_squared_norms(difference)


def _run_tasks[T, R](
    function: Callable[[T], R],
    tasks: Sequence[T],
    rows: AugmentedFeatures,
    column_count: int,
    runtime: Runtime,
) -> Iterator[R]:
    """Yield the results in order, from threads unless the block is small."""
    is_small = len(rows) * column_count * rows.entry_cost <= MIN_THREADED_COST
    return map(function, tasks) if is_small else runtime.map_in_threads(function, tasks)


def _split_compiled_tasks(row_count: int, column_count: int) -> list[slice]:
    size = MIN_COMPILED_TASK_ROWS * (COMPILED_TASK_ENTRIES // (MIN_COMPILED_TASK_ROWS * column_count + 1) + 1)
    return [slice(start, start + size) for start in range(0, row_count, size)]


def fill_rows(
    rows: AugmentedFeatures, columns: AugmentedFeatures, out: Floats, slots: Indices, runtime: Runtime
) -> None:
    """Set out[slots] = k(rows, columns). `out` must be C-contiguous."""
    if rows.uses_compiled_code(runtime):
        from svmcli.kernels import compiled

        def fill_span(span: slice) -> None:
            compiled.fill_rows(
                rows.kernel_code, rows.left_factor[span], columns.left_factor, out, slots[span]
            )

        list(
            _run_tasks(fill_span, _split_compiled_tasks(len(rows), len(columns)), rows, len(columns), runtime)
        )
        return

    def fill_tile(pair: tuple[Tile, Tile]) -> None:
        (row_span, left), (column_span, right) = pair
        out[slots[row_span], column_span] = left.compute_kernel_tile(right)

    is_short = len(rows) < TILE_ROWS / 2
    pairs = list(
        itertools.product(
            rows.split_rows(TILE_ROWS), columns.wide_tiles if is_short else columns.column_tiles
        )
    )
    list(_run_tasks(fill_tile, pairs, rows, len(columns), runtime))


def fill_symmetric(features: AugmentedFeatures, out: Floats, runtime: Runtime) -> None:
    """Set out = k(features, features). NumPy evaluates only the upper triangle."""
    if features.uses_compiled_code(runtime):  # Evaluating an entry is then as fast as transposing it.
        fill_rows(features, features, out, np.arange(len(features)), runtime)
        return

    def fill_tile(pair: tuple[Tile, Tile]) -> None:
        (row_span, left), (column_span, right) = pair
        out[row_span, column_span] = values = left.compute_kernel_tile(right)
        out[column_span, row_span] = values.T

    pairs = list(itertools.combinations_with_replacement(features.split_rows(TILE_ROWS), 2))
    list(runtime.map_in_threads(fill_tile, pairs))


def compute_block(rows: AugmentedFeatures, columns: AugmentedFeatures, runtime: Runtime) -> Floats:
    block = np.empty((len(rows), len(columns)), rows.dtype)
    fill_rows(rows, columns, block, np.arange(len(rows)), runtime)
    return block


def compute_product(
    rows: AugmentedFeatures, columns: AugmentedFeatures, coefficients: Floats, runtime: Runtime
) -> Floats:
    """Return k(rows, columns) @ coefficients, accumulated in float64."""
    coefficients, column_count = coefficients.astype(rows.dtype), len(coefficients)
    product = np.zeros((len(rows), *coefficients.shape[1:]))
    if rows.uses_compiled_code(runtime) and coefficients.size == column_count:
        from svmcli.kernels import compiled

        sources, order = columns.sort_by_sparsity()
        source_coefficients = coefficients.ravel()[order]

        def multiply_span(span: slice) -> None:
            product.ravel()[span] = compiled.multiply_block(
                rows.kernel_code, sources.left_factor, source_coefficients, rows.left_factor[span]
            )[1]

        list(
            _run_tasks(
                multiply_span, _split_compiled_tasks(len(rows), column_count), rows, column_count, runtime
            )
        )
        return product
    tile_width = TILE_BYTES // (TILE_ROWS * rows.dtype.itemsize)
    height = TILE_ROWS * max(1, tile_width // max(column_count, MIN_TILE_COLUMNS))
    strip_cost = height * max(column_count, 1) * rows.entry_cost // REFERENCE_ENTRY_COST
    task_rows, tiles = height * (TASK_ENTRIES // strip_cost + 1), columns.column_tiles
    serial_runtime = replace(runtime, jobs=1) if rows.uses_compiled_code(runtime) else None

    def accumulate_rows(first_row: int) -> None:
        for start in range(first_row, min(first_row + task_rows, len(rows)), height):
            left = rows[start : start + height]
            for span, right in tiles:
                tile = (
                    compute_block(left, right, serial_runtime)
                    if serial_runtime
                    else left.compute_kernel_tile(right)
                )
                product[start : start + height] += tile @ coefficients[span]

    list(_run_tasks(accumulate_rows, range(0, len(rows), task_rows), rows, column_count, runtime))
    return product


def compute_symmetric_product(features: AugmentedFeatures, coefficients: Floats, runtime: Runtime) -> Floats:
    """Return k(features, features) @ coefficients, evaluating only the upper triangle."""
    is_compiled = features.uses_compiled_code(runtime)
    features, order = features.sort_by_sparsity() if is_compiled else (features, slice(None))
    side = math.isqrt(TILE_ROWS * (TILE_BYTES // (TILE_ROWS * features.dtype.itemsize)))
    tiles = features.split_rows(
        MIN_COMPILED_TASK_ROWS if is_compiled else side // TILE_ALIGNMENT * TILE_ALIGNMENT
    )
    coefficients = coefficients[order].astype(features.dtype)

    def compute_partial_sum(index: int) -> Floats:
        """Return the contribution of one row of tiles and of its transpose."""
        span, left = tiles[index]
        partial_sum = np.zeros(len(features))
        if is_compiled:
            from svmcli.kernels.compiled import multiply_block

            kernel, rest, block = features.kernel_code, slice(span.stop, None), left.left_factor
            partial_sum[rest], partial_sum[span] = multiply_block(
                kernel, features.left_factor[rest], coefficients[rest], block, coefficients[span]
            )
            partial_sum[span] += multiply_block(kernel, block, coefficients[span], block)[1]
            return partial_sum
        for column_span, right in tiles[index:]:
            values = left.compute_kernel_tile(right)
            partial_sum[span] += values @ coefficients[column_span]
            if right is not left:
                partial_sum[column_span] += coefficients[span] @ values
        return partial_sum

    partial_sums = _run_tasks(compute_partial_sum, range(len(tiles)), features, len(features), runtime)
    product = np.empty(len(features))
    product[order] = sum(partial_sums, np.zeros(len(features)))
    return product
