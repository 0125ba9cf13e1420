"""Encoding of a table's feature columns as one matrix, in training and in prediction.

A number, date or time becomes one column, to which `calendar` adds more. A text column becomes one 0/1
indicator for each category.
"""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from svmcli.data.categories import (
    MAX_CATEGORY_COUNT,
    MISSING_CATEGORY,
    check_near_duplicate_categories,
    encode_categories,
    factorize_labels,
    find_categories,
    merge_case_variants,
    suggest_category,
)
from svmcli.data.problems import ErrorCollector
from svmcli.data.schema import Feature
from svmcli.data.table import (
    MAX_DENSE_CELLS,
    MAX_DENSE_COLUMNS,
    MAX_SPARSE_COLUMNS,
    Table,
    map_in_reader_threads,
)
from svmcli.data.values import ColumnReader
from svmcli.errors import DataError, LimitError, Message, Option, OptionError
from svmcli.utils.arrays import Floats, Indices, Mask, Matrix
from svmcli.utils.formatting import format_list, quote_text

# Indicators are stored as a sparse matrix from this size, and up to this fraction of nonzero values.
_MIN_SPARSE_COLUMNS, _MIN_SPARSE_CELLS, _MAX_SPARSE_DENSITY = 201, 1_000_000, 0.1
# The dense matrix is filled in tiles of rows that fit the CPU cache.
_TILE_CELLS = 100_000
_MIN_TILE_ROWS = 1000


@dataclass(frozen=True)
class EncodedRows:
    x: Matrix  # The usable rows, unscaled. A missing number is NaN.
    is_usable: Mask
    incomplete_row_count: int = 0
    missing_counts: Mapping[str, int] = field(default_factory=dict)  # Of missing numbers, by column name.
    unmatched_rows: Mapping[int, Indices] = field(default_factory=dict)  # With no known category, by column.


@dataclass
class FeatureEncoder:
    features: dict[int, Feature]  # By table column, in the model's order. `fit` adds the categories.
    missing: str
    is_sparse: bool
    categorical: Collection[int] = ()  # Declared by the user, so near-duplicate categories are accepted.
    date_format: str | None = None  # Of new rows, if it differs from the training file's.
    warnings: list[Message] = field(default_factory=list)  # Of `fit`.

    def fit(self, table: Table, errors: ErrorCollector) -> Self:
        """Find the categories of the text features, raise all `errors`, and select the storage."""
        if self.is_sparse and not self.features.keys().isdisjoint(self.categorical):
            raise OptionError(t"{Option('categorical')} does not apply to the features of sparse data.")
        for column, feature in self.features.items():
            if feature.type == "text":
                with errors.collect_errors():
                    categories = self._find_categories(table, column)
                    self.features[column] = copy.replace(feature, categories=categories)
        errors.raise_errors()
        width = sum(feature.encoded_width for feature in self.features.values())
        is_large = width >= _MIN_SPARSE_COLUMNS and width * len(table) >= _MIN_SPARSE_CELLS
        stored_count = sum(1 if f.type == "text" else f.encoded_width for f in self.features.values())
        self.is_sparse |= is_large and stored_count <= _MAX_SPARSE_DENSITY * width
        self._check_size(table, width)
        return self

    def transform(self, table: Table, is_usable: Mask | None = None) -> EncodedRows:
        """Encode the rows that both `is_usable` and the `missing` policy accept."""
        if is_usable is None:
            is_usable = np.ones(len(table), dtype=bool)
        is_plain = all(feature.type == "number" and not feature.log for feature in self.features.values())
        if table.is_sparse and not is_plain:
            raise DataError(f"{table.source} is sparse, but the model has text, date or logarithmic columns.")
        if table.matrix is not None and is_plain:
            matrix: Matrix = table.take(is_usable).matrix
            if (indices := list(self.features)) != list(range(matrix.shape[1])):
                matrix = matrix[:, indices]
            return EncodedRows(self._convert_storage(matrix), is_usable)
        errors, values, codes = ErrorCollector(), {}, {}
        for column, feature in self.features.items():
            with errors.collect_errors():
                if feature.type == "text":
                    codes[column] = self._read_codes(table, column)
                else:
                    values[column] = self._encode_values(table, column)
        errors.raise_errors()
        is_incomplete, missing_counts = self.find_missing_values(table)
        if self.missing != "mean":
            is_usable = np.logical_and.reduce([is_usable, ~is_incomplete, *(c >= 0 for c in codes.values())])
        rows = slice(None) if is_usable.all() else is_usable
        columns = values | codes
        assemble = self._assemble_sparse_matrix if self.is_sparse else self._assemble_dense_matrix
        x = assemble([columns[column][rows] for column in self.features], int(is_usable.sum()))
        unmatched_rows = {c: np.flatnonzero(codes[c] < 0) for c in codes if (codes[c] < 0).any()}
        return EncodedRows(x, is_usable, int(is_incomplete.sum()), missing_counts, unmatched_rows)

    def find_missing_values(self, table: Table) -> tuple[Mask, dict[str, int]]:
        """Return the rows with a missing number, and the counts by column name. Raise under 'error'."""
        is_incomplete, counts, first_cells = np.zeros(len(table), dtype=bool), {}, []
        for column, feature in self.features.items():
            if feature.type != "text" and (is_missing := np.isnan(self._read_values(table, column))).any():
                is_incomplete |= is_missing
                counts[table.names[column]] = int(is_missing.sum())
                first_cells.append((int(is_missing.argmax()), column))
        if first_cells and self.missing == "error":
            raise make_missing_value_error(table, *min(first_cells))
        return is_incomplete, counts

    def _read_values(self, table: Table, column: int) -> Floats:
        reader = ColumnReader(table, column, self.features[column], date_format=self.date_format)
        values = reader.read_values()
        self.features[column] = reader.feature  # A format that one batch shows applies to the later ones.
        return values

    def _encode_values(self, table: Table, column: int) -> Floats:
        """Return the values, or the matrix of encoded columns under `log` or `calendar`."""
        values, feature = self._read_values(table, column), self.features[column]
        if feature.calendar:
            return feature.encode_values(values, ColumnReader(table, column, feature).read_utc_offsets())
        return feature.encode_values(values) if feature.log else values

    def _read_codes(self, table: Table, column: int) -> Indices:
        categories = self.features[column].categories
        codes = encode_categories(table, column, categories)
        if self.missing == "error" and (codes < 0).any():
            row = codes.argmin()
            label_codes, labels = factorize_labels(table, column)
            label = labels[label_codes[row]]
            raise DataError(
                t"{table.format_location(row, column)}: the category {quote_text(label)} was never seen in "
                t"training.{suggest_category(label, categories)} Correct it, or pass "
                t"{Option('missing', 'mean')} to set no category indicator."
            )
        return codes

    def _find_categories(self, table: Table, column: int) -> tuple[str, ...]:
        name, count = table.names[column], len(set(table.factorize_column(column)[1]))
        if count > MAX_CATEGORY_COUNT:
            advice = table.select_advice(t"pass {Option('ignore', name)}", "remove the column")
            raise LimitError(
                t"{table.source}: column {quote_text(name)} has {count:,} categories, and the limit is "
                t"{MAX_CATEGORY_COUNT:,}. Merge rare categories, or {advice}."
            )
        categories = find_categories(table, column)
        if column not in self.categorical:
            merged = merge_case_variants(table, column, categories)
            if variants := sorted(set(categories) - set(merged)):
                advice = table.select_advice(t"; {Option('categorical', name)} keeps them distinct")
                self.warnings.append(
                    t"Merged {format_list(variants)} in {quote_text(name)} with categories that differ only "
                    t"in case or punctuation{advice}."
                )
            categories = merged
            check_near_duplicate_categories(table, column, categories)
        if self.missing == "mean":  # A missing value sets no indicator.
            categories = tuple(name for name in categories if name != MISSING_CATEGORY) or categories
        return categories

    def _check_size(self, table: Table, width: int) -> None:
        if self.is_sparse and width > MAX_SPARSE_COLUMNS:
            raise LimitError(
                f"{table.source} has {width:,} columns, and the limit is {MAX_SPARSE_COLUMNS:,}."
            )
        if not self.is_sparse and (width > MAX_DENSE_COLUMNS or width * len(table) > MAX_DENSE_CELLS):
            by_width = sorted(self.features.values(), key=lambda feature: -feature.encoded_width)
            widest = [feature.name for feature in by_width[:3] if feature.categories]
            raise LimitError(
                f"{table.source} encodes to {len(table):,} rows of {width:,} columns; the limits are "
                f"{MAX_DENSE_COLUMNS:,} columns and {MAX_DENSE_CELLS:,} cells. Use fewer rows or columns"
                + (f"; {format_list(widest)} have the most categories." if widest else ".")
            )

    def _assemble_dense_matrix(self, columns: list[NDArray[Any]], row_count: int) -> Floats:
        """`columns` holds each feature's encoded values or category codes; code -1 sets no indicator."""
        features = list(self.features.values())
        offsets = list(accumulate((feature.encoded_width for feature in features), initial=0))
        x = np.zeros((row_count, offsets[-1]))
        step = max(_MIN_TILE_ROWS, _TILE_CELLS // x.shape[1])

        def fill_tile(start: int) -> None:
            rows = slice(start, start + step)
            tile = x[rows]
            for feature, values, offset in zip(features, columns, offsets, strict=False):
                if feature.type == "text":
                    matched_rows = np.flatnonzero(values[rows] >= 0)
                    tile.ravel()[matched_rows * x.shape[1] + offset + values[rows][matched_rows]] = 1
                elif values.ndim == 1:
                    tile[:, offset] = values[rows]
                else:
                    tile[:, offset : offset + values.shape[1]] = values[rows]

        map_in_reader_threads(fill_tile, range(0, row_count, step), x.size)
        return x

    def _assemble_sparse_matrix(self, columns: list[NDArray[Any]], row_count: int) -> Matrix:
        from scipy.sparse import csr_array, hstack

        def build_block(feature: Feature, values: NDArray[Any]) -> Matrix:
            if feature.type != "text":
                return csr_array(values.reshape(row_count, feature.encoded_width))
            rows = np.flatnonzero(values >= 0)
            return csr_array((np.ones(len(rows)), (rows, values[rows])), (row_count, feature.encoded_width))

        if all(feature.type != "text" for feature in self.features.values()):
            return csr_array(self._assemble_dense_matrix(columns, row_count))
        return hstack(list(map(build_block, self.features.values(), columns, strict=True)), format="csr")

    def _convert_storage(self, x: Matrix) -> Matrix:
        if not self.is_sparse:
            return np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x.toarray()
        from scipy.sparse import csr_array

        return csr_array(x)


def make_missing_value_error(table: Table, row: int, column: int) -> DataError:
    return DataError(
        t"{table.format_location(row, column)}: the value is missing (empty or NaN). Fill it in, or pass "
        t"{Option('missing', 'drop')} to drop such rows, or {Option('missing', 'mean')} to impute features."
    )
