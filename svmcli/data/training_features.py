"""Selection, validation and encoding of the feature columns of a training table."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from svmcli.data.encoder import FeatureEncoder
from svmcli.data.problems import ErrorCollector
from svmcli.data.roles import Roles
from svmcli.data.schema import Feature, Schema
from svmcli.data.screening import select_features
from svmcli.data.sentinels import check_sentinels
from svmcli.data.table import Table
from svmcli.data.values import read_values
from svmcli.errors import DataError, Message, Option
from svmcli.registry import Task
from svmcli.utils.arrays import Floats, Mask, Matrix
from svmcli.utils.formatting import format_count, format_list, quote_text

# The minimum column count and the maximum fraction of nonzero values of sparse features.
_SPARSE_FORMAT_LIMITS = 20, 0.5
_DENSE_FORMAT_LIMITS = 201, 0.1


@dataclass(frozen=True)
class TrainingFeatures:
    table: Table  # The rows that the `missing` policy retains.
    is_retained: Mask
    features: tuple[Feature, ...]
    x: Matrix
    warnings: list[Message]

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.x, np.ndarray)


def encode_features(
    table: Table,
    roles: Roles,
    task: Task | None,
    missing: str,
    keep_sentinels: bool,
    errors: ErrorCollector,
    key_columns: Collection[int] = (),
) -> TrainingFeatures:
    """Add the errors of the feature columns to `errors`, and raise them all."""
    features, warnings = select_features(table, roles, task, key_columns, errors)
    if not (keep_sentinels or table.is_sparse):
        for column in (c for c, feature in features.items() if feature.type == "number"):
            with errors.collect_errors():
                values = read_values(table, column) if table.matrix is None else table.read_numbers(column)
                check_sentinels(table, column, values, allow_outlier=task == "unsupervised")
    encoder = FeatureEncoder(features, missing, table.is_sparse, roles.categorical)
    is_retained = np.ones(len(table), dtype=bool)
    with errors.collect_errors():
        is_retained, missing_warnings = _apply_missing_policy(table, encoder)
        warnings += missing_warnings
    table = table.take(is_retained)  # Before `fit`, so that a dropped row adds no category.
    encoded = encoder.fit(table, errors).transform(table)
    warnings += encoder.warnings
    if unmatched := encoded.unmatched_rows:
        warnings.append(
            f"No category is set for {format_count(sum(map(len, unmatched.values())), 'empty text cell')} "
            f"in {format_list([table.names[column] for column in unmatched])}."
        )
    return TrainingFeatures(table, is_retained, tuple(encoder.features.values()), encoded.x, warnings)


def _apply_missing_policy(table: Table, encoder: FeatureEncoder) -> tuple[Mask, list[Message]]:
    """Return the training rows to retain, and a warning if any number is missing."""
    all_rows = np.ones(len(table), dtype=bool)
    is_incomplete, counts = encoder.find_missing_values(table) if table.matrix is None else (~all_rows, {})
    if not counts:
        return all_rows, []
    names = sorted(counts, key=counts.__getitem__, reverse=True)
    if counts[names[0]] == len(table):
        raise DataError(f"{table.source}: column {quote_text(names[0])} has no values (all NaN). Exclude it.")
    if encoder.missing == "mean":
        total = format_count(sum(counts.values()), "missing number")
        return all_rows, [f"Filled {total} in {format_list(names)} with the mean."]
    dropped_count, first_row = int(is_incomplete.sum()), table.format_row(is_incomplete.argmax())
    if 2 * dropped_count > len(table):
        advice = table.select_advice(t"pass {Option('ignore', names[0])}", "remove the column")
        raise DataError(
            t"{table.source}: {dropped_count:,} of {len(table):,} rows have a missing number (first: "
            t"{first_row}), {counts[names[0]]:,} of them in column {quote_text(names[0])}. "
            t"Pass {Option('missing', 'mean')} to impute them, or {advice}."
        )
    return ~is_incomplete, [
        t"Left out {format_count(dropped_count, 'row')} with a missing number in {format_list(names)} "
        t"(first: {first_row}); {Option('missing', 'mean')} keeps such rows."
    ]


def has_sparse_features(x: Matrix, schema: Schema, is_sparse_format: bool) -> bool:
    """Whether the numeric columns are many and mostly zero, as word counts and TF-IDF values are."""
    if schema.file_format and schema.file_format.stored_columns:
        return True
    min_column_count, max_density = _SPARSE_FORMAT_LIMITS if is_sparse_format else _DENSE_FORMAT_LIMITS
    is_numeric = schema.numeric_mask
    return bool(
        is_numeric.sum() >= min_column_count and compute_densities(x)[is_numeric].mean() <= max_density
    )


def compute_densities(x: Matrix) -> Floats:
    """Return each column's fraction of nonzero values."""
    return (x != 0).sum(axis=0) / max(1, x.shape[0])
