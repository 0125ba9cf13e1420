"""The training set: encoded rows, targets and weights, from a file or from arrays."""

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svmcli.data.categories import encode_categories, find_categories
from svmcli.data.duplicates import find_copied_rows, merge_groups
from svmcli.data.keys import find_repeated_keys
from svmcli.data.problems import ErrorCollector
from svmcli.data.readers.dataframe import find_categorical_columns, read_array
from svmcli.data.readers.formats import Reader, open_reader
from svmcli.data.roles import Roles, assign_roles
from svmcli.data.schema import Feature, Schema
from svmcli.data.screening import check_totals_row
from svmcli.data.table import Table
from svmcli.data.target import check_class_count
from svmcli.data.training_features import encode_features, has_sparse_features
from svmcli.data.training_target import (
    read_checked_regression_target,
    read_target,
    select_target_rows,
    select_task,
    select_weighted_rows,
)
from svmcli.data.values import read_values
from svmcli.errors import DataError, Message, Option, OptionError
from svmcli.options import ColumnOptions, FitOptions, ReadOptions
from svmcli.registry import Task
from svmcli.utils.arrays import Floats, Indices, Mask, Matrix
from svmcli.utils.formatting import format_count


@dataclass(frozen=True)
class Dataset:
    x: Matrix  # Unscaled. NaN only where the mean is to be imputed.
    y: NDArray[Any]  # Values, logarithmic under `schema.has_log_target`, or indices into `schema.classes`.
    weights: Floats
    row_numbers: Indices  # Of the source's data rows, from 1.
    schema: Schema
    source: str
    input_row_count: int
    warnings: tuple[Message, ...] = ()
    groups: Indices | None = None
    key_name: str | None = None  # The column of `groups`, if it was detected and not named by an option.
    has_sparse_features: bool = False
    keep_sentinels: bool = False
    columns: pd.DataFrame | None = None  # Every column of the table, if `keep_columns` was requested.

    @property
    def file_y(self) -> NDArray[Any]:
        """`y` in the file's units, which differ if the target is logarithmic."""
        return self.schema.decode_target(self.y)

    @cached_property
    def fold_groups(self) -> Indices | None:
        """Codes of the rows that must share a fold: `groups`, and the copies of each row."""
        originals = find_copied_rows(self.x, self.y)
        if (originals == np.arange(len(originals))).all():
            return self.groups
        return originals if self.groups is None else merge_groups(self.groups, originals)

    def take(self, indices: Indices | Mask) -> Self:
        return replace(
            self,
            x=self.x[indices],
            y=self.y[indices],
            weights=self.weights[indices],
            row_numbers=self.row_numbers[indices],
            groups=None if self.groups is None else self.groups[indices],
            columns=None if self.columns is None else self.columns.iloc[indices].reset_index(drop=True),
        )


def load_dataset(
    path: str,
    read_options: ReadOptions,
    column_options: ColumnOptions,
    task: Task | None,
    fit_options: FitOptions | None = None,
) -> Dataset:
    """Read a training file. If `task` is None, it is inferred from the target."""
    reader = open_reader(path, read_options, fit_options=fit_options)
    errors = ErrorCollector()
    table, roles = _read_table(reader, column_options, task, read_options.date_format, errors)
    input_row_count, keep_sentinels = len(table), column_options.keep_sentinels
    weights, warnings = np.ones(len(table)), list[Message]()
    with errors.collect_errors():
        table, weights = select_weighted_rows(table, roles.weight, warnings)
    with errors.collect_errors():
        has_target = select_target_rows(table, roles, task, column_options.missing, warnings)
        table, weights = table.take(has_target), weights[has_target]
        task = select_task(table, roles, task, column_options.target is not None, warnings)
        y, classes, target_format = read_target(table, roles, task, keep_sentinels)
    keys = find_repeated_keys(table, roles)
    keeps_feature_sentinels = keep_sentinels or column_options.keep_all
    encoded = encode_features(
        table, roles, task, column_options.missing, keeps_feature_sentinels, errors, keys
    )
    assert task  # `encode_features` has raised every collected error.
    table, y = encoded.table, y[encoded.is_retained]
    if classes and not encoded.is_retained.all():  # A dropped row adds no class.
        y, classes, _ = read_target(table, roles, task, keep_sentinels)
    schema = Schema(
        features=encoded.features,
        target=None if roles.target is None else table.names[roles.target],
        task=task,
        classes=classes,
        weight=None if roles.weight is None else table.names[roles.weight],
        missing=column_options.missing,
        is_sparse=encoded.is_sparse,
        na=tuple(dict.fromkeys(read_options.na)),
        file_format=table.file_format,
        target_format=target_format,
        date_format=read_options.date_format,
    )
    groups, key_name = None, None
    if roles.group is not None:
        groups = encode_categories(table, roles.group, find_categories(table, roles.group))
    elif keys:
        # Of nested keys, such as patient and visit, the outer one has the fewest values.
        key = min(keys, key=lambda column: len(np.unique(keys[column])))
        groups, key_name = keys[key][encoded.is_retained], table.names[key]
    return Dataset(
        x=encoded.x,
        y=schema.encode_target(y),
        weights=weights[encoded.is_retained],
        row_numbers=table.row_numbers,
        schema=schema,
        source=table.source,
        input_row_count=input_row_count,
        warnings=(*reader.warnings, *warnings, *encoded.warnings),
        groups=groups,
        key_name=key_name,
        has_sparse_features=has_sparse_features(encoded.x, schema, reader.is_sparse_format),
        keep_sentinels=keep_sentinels,
        columns=_build_frame(table, schema) if column_options.keep_columns else None,
    )


def build_dataset(
    x: Any,
    y: Any,
    weights: Any,
    task: Task,
    missing: str = "mean",
    *,
    classes: tuple[str, ...] = (),
    target: str = "y",
    keep_sentinels: bool = False,
    calendar: tuple[str, ...] = (),
    log: tuple[str, ...] = (),
    date_format: str | None = None,
    keep_columns: bool = False,
) -> Dataset:
    """Build a training set from arrays. In classification, `y` indexes `classes`; empty ones are dropped."""
    table = read_array(x, compact=True)
    row_count = len(table)
    y = np.zeros(row_count) if task == "unsupervised" else _validate_vector(y, row_count, target)
    weights = np.ones(row_count) if weights is None else _validate_vector(weights, row_count, "sample_weight")
    if (weights < 0).any() or not weights.any():
        raise DataError("There must be rows, and their weights must be non-negative and not all zero.")
    is_log_target = task != "unsupervised" and target in log and target not in table.names
    if is_log_target and task == "classification":
        raise OptionError(t"{Option('log', target)} requires a regression.")
    log = tuple(name for name in log if not (is_log_target and name == target))
    options = ColumnOptions(missing=missing, keep_all=True, calendar=calendar, log=log)
    roles = assign_roles(table.header, options, "unsupervised", date_format)
    roles = replace(roles, categorical=find_categorical_columns(x))
    errors = ErrorCollector()
    target_format = Feature(target, "number", log=True) if is_log_target else None
    if task == "regression":
        target_table = replace(read_array(y[:, None]), source="y", names=(target,)).take(weights > 0)
        with errors.collect_errors():
            read_checked_regression_target(target_table, 0, is_log_target, keep_sentinels)
    encoded = encode_features(table.take(weights > 0), roles, task, missing, keep_sentinels, errors)
    row_numbers = encoded.table.row_numbers
    y = y[row_numbers - 1]
    if task == "classification":
        present_codes, y = np.unique(y.astype(np.intp), return_inverse=True)
        classes = tuple(classes[code] for code in present_codes)
        check_class_count(classes, target)
    schema = Schema(
        features=encoded.features,
        target=None if task == "unsupervised" else target,
        task=task,
        classes=classes,
        weight=None,
        missing=missing,
        is_sparse=encoded.is_sparse,
        na=(),
        file_format=table.file_format,
        target_format=target_format,
        date_format=date_format,
    )
    columns = _build_frame(encoded.table, schema) if keep_columns else None
    if columns is not None and task != "unsupervised" and target not in columns:
        columns[target] = np.array(classes, dtype=object)[y] if classes else y
    return Dataset(
        x=encoded.x,
        y=schema.encode_target(y),
        weights=weights[row_numbers - 1],
        row_numbers=row_numbers,
        schema=schema,
        source=table.source,
        input_row_count=row_count,
        warnings=tuple(encoded.warnings),
        has_sparse_features=has_sparse_features(encoded.x, schema, table.is_sparse),
        keep_sentinels=keep_sentinels,
        columns=columns,
    )


def _validate_vector(values: Any, row_count: int, name: str) -> Floats:
    vector = np.asarray(values, dtype=float)
    if vector.shape != (row_count,):
        raise DataError(
            f"{name} must hold one value for each of {format_count(row_count, 'row')}, "
            f"but has shape {vector.shape}."
        )
    if not np.isfinite(vector).all():
        raise DataError(f"{name} holds NaN or inf in row {np.isfinite(vector).argmin() + 1}.")
    return vector


def _read_table(
    reader: Reader, options: ColumnOptions, task: Task | None, date_format: str | None, errors: ErrorCollector
) -> tuple[Table, Roles]:
    header = reader.read_header()
    if reader.is_sparse_format:
        # Keep every column, so that column k of the model is index k of the file.
        # The format requires a label, which is never a feature.
        target = header.names[-1] if task == "unsupervised" and options.target is None else options.target
        options = replace(options, target=target, keep_all=True)
    roles = assign_roles(header, options, task, date_format)
    label_columns = {roles.group, None if task == "regression" else roles.target, *roles.categorical}
    table = reader.read_table([column for column in label_columns if column is not None])
    errors.errors += table.row_errors
    if not reader.is_sparse_format and table.matrix is None:
        try:
            check_totals_row(table)
        except DataError as error:  # The other rows may have further errors.
            errors.errors.append(error)
            table = table.take(np.arange(len(table)) < len(table) - 1)
    return table, replace(roles, categorical=roles.categorical | table.categorical_columns)


def _build_frame(table: Table, schema: Schema) -> pd.DataFrame:
    """Return every column, as numbers in the file's units if all its cells are numbers, else as text."""
    date_names = {feature.name for feature in schema.features if feature.type == "date"}
    columns: dict[str, NDArray[Any]] = {}
    for column, name in enumerate(table.names):
        with contextlib.suppress(DataError):
            if name not in date_names:
                columns[name] = read_values(table, column)
        if name not in columns or np.isnan(columns[name]).all():
            codes, texts = table.factorize_column(column)
            columns[name] = texts[codes]
    return pd.DataFrame(columns)
