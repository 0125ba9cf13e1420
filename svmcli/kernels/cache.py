"""A least-recently-used cache of Gram matrix rows, in the matrix's working precision."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from svmcli.kernels.gram import GramMatrix, RowWriter
from svmcli.utils.arrays import Floats, Indices

BATCH_ROWS = 256  # Rows computed together, and so the minimum capacity. It exceeds an OSQP block.
GATHER_CHUNK_VALUES = 2**17  # The gathered copy stays in the CPU cache.
THREAD_CHUNK_VALUES = 2**20  # Amortises one thread task.
TRANSPOSE_COLUMNS = 48  # A transposed slice of this width stays in the CPU cache.
MAX_SERIAL_COPY_ROWS = 64  # Copying more rows pays for a second thread.


class RowCache:
    def __init__(self, gram: GramMatrix, memory_bytes: int) -> None:
        self.gram, self._write_rows = gram, gram.make_row_writer()
        row_bytes = gram.working_dtype.itemsize * len(gram)
        self.capacity = min(len(gram), max(BATCH_ROWS, memory_bytes // row_bytes))
        self.values: Floats = np.empty((self.capacity, len(gram)), gram.working_dtype)
        # −1 marks a row that is not cached, or an empty slot.
        self.slot_of_row, self._row_of_slot = np.full(len(gram), -1), np.full(self.capacity, -1)
        self._last_access = np.full(self.capacity, -1)
        self._access_count = self.filled_count = 0

    def load_rows(self, rows: Indices) -> Indices:
        """Compute the missing `rows` and return the slots of all. They must be distinct and fit together."""
        self._access_count += 1
        slots = self.slot_of_row[rows]
        self._last_access[slots[slots >= 0]] = self._access_count
        missing = rows[slots < 0]
        if not len(missing):
            return slots
        if self.filled_count + len(missing) <= self.capacity:
            new_slots = np.arange(self.filled_count, self.filled_count + len(missing))
        else:
            new_slots = np.argpartition(self._last_access, len(missing) - 1)[: len(missing)]
            evicted = self._row_of_slot[new_slots]
            self.slot_of_row[evicted[evicted >= 0]] = -1
        self.filled_count = min(self.filled_count + len(missing), self.capacity)
        self._row_of_slot[new_slots], self.slot_of_row[missing] = missing, new_slots
        self._last_access[new_slots] = self._access_count
        self._write_rows(missing, self.values, new_slots)
        return self.slot_of_row[rows]

    def try_load_all(self) -> bool:
        """Compute every row, using symmetry, if the matrix evaluates a kernel and all its rows fit."""
        gram = self.gram
        if not gram.evaluates_kernel or self.capacity < len(gram):
            return False
        gram.fill_array(self.values)
        self.slot_of_row[:] = self._row_of_slot[:] = np.arange(len(gram))
        self.filled_count = len(gram)
        return True

    def get_block(self, rows: Indices, columns: Indices) -> Floats:
        return self.values.take(self.load_rows(rows)[:, None] * len(self.slot_of_row) + columns).astype(float)

    def combine_rows(self, rows: Indices, coefficients: Floats) -> Floats:
        """Return coefficients @ K[rows], for `rows` that fit in the cache together."""
        slots, width = self.load_rows(rows), len(self.slot_of_row)
        weights = coefficients.astype(self.values.dtype)
        # If most cached rows are needed, a sequential read is faster than a gather.
        uses_gather = 2 * len(slots) <= self.filled_count
        if not uses_gather:
            weights = np.bincount(slots, weights, self.filled_count).astype(weights.dtype)
        chunk_rows = (GATHER_CHUNK_VALUES if uses_gather else THREAD_CHUNK_VALUES) // width + 1

        def combine_chunk(start: int) -> Floats:
            span = slice(start, min(start + chunk_rows, len(weights)))
            return weights[span] @ self.values[slots[span] if uses_gather else span]

        starts = range(0, len(weights), chunk_rows)
        if len(weights) * width > 2 * THREAD_CHUNK_VALUES:
            return sum(self.gram.runtime.map_in_threads(combine_chunk, starts), np.zeros(width))
        return sum(map(combine_chunk, starts), np.zeros(width))


@dataclass(frozen=True)
class CachedGramMatrix(GramMatrix):
    """For entries that cost more to compute than to read. Only single-precision access uses the cache."""

    source: GramMatrix  # On the distinct points.
    cache: RowCache

    @classmethod
    def from_gram(cls, gram: GramMatrix, memory_bytes: int) -> Self:
        _, distinct_rows, point_indices = np.unique(
            gram.point_indices, return_index=True, return_inverse=True
        )
        source = gram.take(distinct_rows)
        return cls(point_indices, source.runtime, source, RowCache(source, memory_bytes))

    @property
    def diagonal(self) -> Floats:
        return self.source.diagonal[self.point_indices]

    @property
    def entry_cost(self) -> float:
        return self.source.entry_cost

    @property
    def working_dtype(self) -> np.dtype:
        return self.source.working_dtype

    def to_float64(self) -> GramMatrix:
        return self.source.to_float64().take(self.point_indices)

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return self.source.block(self.point_indices[rows], self.point_indices[columns])

    def matvec(
        self, coefficients: Floats, rows: Indices | None = None, single_precision: bool = False
    ) -> Floats:
        merged: Floats = np.bincount(self.point_indices, coefficients, len(self.source))
        targets, cache = self._get_points(rows), self.cache
        if single_precision:
            missing = np.flatnonzero((merged != 0) & (cache.slot_of_row < 0))
            cache.load_rows(missing[: cache.capacity - cache.filled_count])
        cached = np.flatnonzero((merged != 0) & (cache.slot_of_row >= 0) & single_precision)
        product = cache.combine_rows(cached, merged[cached])[targets]
        merged[cached] = 0.0
        return product + self.source.matvec(merged, targets, single_precision)

    def fill_array(self, out: Floats) -> None:
        """Load no rows, since most variables of a working set never change."""
        is_cached = self.cache.slot_of_row[self.point_indices] >= 0
        cached, others = np.flatnonzero(is_cached), np.flatnonzero(~is_cached)
        self.make_row_writer()(cached, out, cached)
        block = np.empty((len(others), len(others)), out.dtype)
        self.source.take(self.point_indices[others]).fill_array(block)

        def transpose_columns(start: int) -> None:
            span = slice(start, start + TRANSPOSE_COLUMNS)
            columns = out.take(others[span], axis=1)
            columns[others] = block[:, span]
            out[others[span]] = columns.T

        list(self.runtime.map_in_threads(transpose_columns, range(0, len(others), TRANSPOSE_COLUMNS)))

    def make_row_writer(self) -> RowWriter:
        def write_rows(rows: Indices, out: Floats, slots: Indices) -> None:
            def copy_rows(slot_pairs: Indices) -> None:
                for out_slot, cache_slot in slot_pairs:
                    self.cache.values[cache_slot].take(self.point_indices, out=out[out_slot], mode="wrap")

            for start in range(0, len(rows), BATCH_ROWS):
                batch = slice(start, start + BATCH_ROWS)
                points, inverse = np.unique(self.point_indices[rows[batch]], return_inverse=True)
                slot_pairs = np.stack([slots[batch], self.cache.load_rows(points)[inverse]], axis=1)
                task_count = 2 if len(slot_pairs) > MAX_SERIAL_COPY_ROWS else 1
                list(self.runtime.map_in_threads(copy_rows, np.array_split(slot_pairs, task_count)))

        return write_rows


def precompute_gram(gram: GramMatrix, memory_bytes: int) -> CachedGramMatrix | None:
    """Return `gram` with every row cached; None if it evaluates no kernel or exceeds `memory_bytes`."""
    if not gram.evaluates_kernel:
        return None
    cached = CachedGramMatrix.from_gram(gram, memory_bytes)
    return cached if cached.cache.try_load_all() else None
