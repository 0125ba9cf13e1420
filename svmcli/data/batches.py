"""New rows, encoded by a model's schema in batches of bounded size."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svmcli.data.categories import encode_categories, factorize_labels, suggest_category
from svmcli.data.dates import check_date_format
from svmcli.data.encoder import EncodedRows, FeatureEncoder
from svmcli.data.readers.dataframe import has_column_names, read_array
from svmcli.data.readers.formats import open_reader
from svmcli.data.schema import Schema
from svmcli.data.table import Header, Table, make_default_names
from svmcli.data.target import find_rows_with_target, read_weights
from svmcli.data.values import ColumnReader
from svmcli.errors import DataError, Message, Option
from svmcli.options import ReadOptions
from svmcli.utils.arrays import Floats, Indices, Mask, Matrix
from svmcli.utils.formatting import format_count, format_list, quote_text

MAX_BATCH_ROWS = 100_000
_MAX_BATCH_CELLS = 4_000_000
_MAX_REPORTED_CATEGORIES = 8


@dataclass(frozen=True)
class Batch:
    """`is_usable`, `row_numbers` and `kept_columns` cover all rows; the others cover usable rows."""

    x: Matrix  # Unscaled.
    is_usable: Mask
    row_numbers: Indices
    kept_columns: pd.DataFrame
    y: NDArray[Any] | None
    weights: Floats


@dataclass(frozen=True)
class _ColumnIndices:
    features: Sequence[int]
    keep: Sequence[int] = ()
    target: int | None = None
    weight: int | None = None


class BatchReader:
    """Iterates over a file's data rows in order. `warnings` is set when the iteration ends."""

    def __init__(
        self,
        path: str,
        read_options: ReadOptions,
        schema: Schema,
        *,
        keep: tuple[str, ...] = (),
        with_target: bool = False,
        missing: str | None = None,
    ) -> None:
        self._path, self._schema, self._keep, self._with_target = path, schema, keep, with_target
        self._read_options = replace(read_options, na=(*schema.na, *read_options.na))
        self._missing = missing or schema.missing
        self.warnings: list[Message] = []

    def __iter__(self) -> Iterator[Batch]:
        schema, with_target = self._schema, self._with_target
        reader = open_reader(self._path, self._read_options, schema)
        header = reader.read_header(with_target)
        columns = _match_columns(header, schema, self._keep, with_target and not reader.is_sparse_format)
        if reader.is_sparse_format and with_target and schema.target is not None:
            columns = replace(columns, target=len(schema.features))  # The label has no name in the file.
        text_columns = {
            c
            for c, f in zip(columns.features, schema.features, strict=True)
            if f.type != "number" or f.format
        }
        text_columns.update(columns.keep)
        if columns.target is not None and (schema.classes or schema.target_feature.format):
            text_columns.add(columns.target)
        used_columns = {*columns.features, *text_columns, columns.target, columns.weight}
        row_width = schema.encoded_width
        if schema.is_sparse:
            row_width = 1 if reader.is_sparse_format else len(schema.features)
        max_row_count = max(1, min(MAX_BATCH_ROWS, _MAX_BATCH_CELLS // row_width))
        tables = reader.iter_tables(max_row_count, [c for c in used_columns if c is not None], text_columns)
        builder = _BatchBuilder(schema, columns, self._missing, self._read_options.date_format)
        yield from map(builder.build_batch, tables)
        self.warnings = reader.warnings + builder.format_warnings()


def build_batch(x: Any, schema: Schema) -> tuple[Batch, list[Message]]:
    """Encode an array. Columns match by name if both `x` and the model have names, otherwise by position."""
    if hasattr(x, "tocsr") and x.shape[1] == schema.input_column_count:
        x = schema.compact_columns(x)
    table, names = read_array(x), schema.feature_names
    is_unnamed_model = names == make_default_names(len(names)) and not set(names) <= set(table.names)
    if has_column_names(x) and not is_unnamed_model:
        columns = _match_columns(table.header, schema, (), False)
    elif len(table.names) == len(names):
        columns = _ColumnIndices(range(len(names)))
    else:
        raise DataError(
            f"{table.source} has {len(table.names)} features, but the model is expecting {len(names)}."
        )
    builder = _BatchBuilder(schema, columns, schema.missing)
    return builder.build_batch(table), builder.format_warnings()


def _match_columns(
    header: Header, schema: Schema, keep: tuple[str, ...], with_target: bool
) -> _ColumnIndices:
    features = header.require_columns(schema.feature_names, "the model")
    if len(set(features)) < len(features):
        name = header.names[Counter(features).most_common(1)[0][0]]
        raise DataError(
            f"{header.source}: column {quote_text(name)} matches two model features. Provide both."
        )
    return _ColumnIndices(
        features,
        header.require_columns(keep, Option("keep")),
        header.require_column(schema.target, "scoring")
        if with_target and schema.target is not None
        else None,
        header.find_column(schema.weight) if with_target and schema.weight is not None else None,
    )


class _BatchBuilder:
    """Converts tables to batches, and accumulates the statistics that the warnings report."""

    def __init__(
        self, schema: Schema, columns: _ColumnIndices, missing: str, date_format: str | None = None
    ) -> None:
        self._classes, self._columns = schema.classes, columns
        self._target = copy.replace(schema.target_feature, log=False)  # Scores are in the file's units.
        if date_format is not None:
            check_date_format(date_format)
        date_format = None if date_format == schema.date_format else date_format
        features = dict(zip(columns.features, schema.features, strict=True))
        self._encoder = FeatureEncoder(features, missing, schema.is_sparse, date_format=date_format)
        self._incomplete_row_count = self._missing_target_count = 0
        self._incomplete_names: set[str] = set()
        self._unseen_counts: Counter[int] = Counter()
        # The first row of each label, by column.
        self._unseen_labels: dict[int, dict[str, str]] = defaultdict(dict)

    def build_batch(self, table: Table) -> Batch:
        columns = self._columns
        has_target, y = None, None
        if columns.target is not None:
            has_target = find_rows_with_target(table, columns.target, self._encoder.missing, self._classes)
            self._missing_target_count += int((~has_target).sum())
            y = self._read_target(table, columns.target)
        weights = np.ones(len(table)) if columns.weight is None else read_weights(table, columns.weight)
        encoded = self._encoder.transform(table, has_target)
        self._accumulate_statistics(table, encoded)
        kept_columns = pd.DataFrame(
            {table.names[c]: table.read_text(c) for c in columns.keep}, range(len(table)), dtype=object
        )
        is_usable = encoded.is_usable
        y = None if y is None else y[is_usable]
        return Batch(encoded.x, is_usable, table.row_numbers, kept_columns, y, weights[is_usable])

    def _read_target(self, table: Table, column: int) -> NDArray[Any]:
        """Return numbers, or labels in the model's spelling. An unknown label is returned unchanged."""
        if not self._classes:
            return ColumnReader(table, column, self._target).read_values()
        codes, labels = factorize_labels(table, column)
        indices = encode_categories(table, column, self._classes)
        return np.where(
            indices >= 0, np.array(self._classes, object)[indices], np.array(labels, object)[codes]
        )

    def _accumulate_statistics(self, table: Table, encoded: EncodedRows) -> None:
        self._incomplete_row_count += encoded.incomplete_row_count
        self._incomplete_names.update(encoded.missing_counts)
        for column, rows in encoded.unmatched_rows.items():
            self._unseen_counts[column] += len(rows)
            codes, labels = factorize_labels(table, column)
            first_rows = self._unseen_labels[column]
            for row in np.sort(rows[np.unique(codes[rows], return_index=True)[1]])[:_MAX_REPORTED_CATEGORIES]:
                if len(first_rows) < _MAX_REPORTED_CATEGORIES:
                    first_rows.setdefault(labels[codes[row]], table.format_row(row))

    def format_warnings(self) -> list[Message]:
        warnings: list[Message] = []
        imputes = self._encoder.missing == "mean"
        if self._incomplete_row_count:
            rows = (
                f"{format_count(self._incomplete_row_count, 'row')} with a missing number in "
                f"{format_list(sorted(self._incomplete_names))}"
            )
            warnings.append(
                f"Filled in the training mean for {rows}."
                if imputes
                else t"No prediction for {rows}; {Option('missing', 'mean')} imputes them."
            )
        for column, first_rows in self._unseen_labels.items():
            feature, (label, first_row) = self._encoder.features[column], next(iter(first_rows.items()))
            warnings.append(
                f"{'Set no category indicator' if imputes else 'No prediction'} for "
                f"{format_count(self._unseen_counts[column], 'row')} where {quote_text(feature.name)} "
                f"is missing or has a category never seen in training: {format_list(list(first_rows))} "
                f"(first: {first_row}).{suggest_category(label, feature.categories)}"
            )
        if self._missing_target_count:
            warnings.append(f"Left out {format_count(self._missing_target_count, 'row')} with no target.")
        return warnings
