"""Selection of the training rows by their weight and target, and reading of the target."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmcli.data.categories import encode_categories
from svmcli.data.roles import Roles
from svmcli.data.schema import Feature
from svmcli.data.sentinels import check_sentinels
from svmcli.data.table import Table
from svmcli.data.target import (
    find_classes,
    find_rows_with_target,
    find_text_labels,
    read_regression_target,
    read_weights,
    resolve_task,
)
from svmcli.errors import DataError, Message, Option, OptionError
from svmcli.registry import Task
from svmcli.utils.arrays import Floats, Mask
from svmcli.utils.formatting import format_count, quote_text


def select_weighted_rows(table: Table, column: int | None, warnings: list[Message]) -> tuple[Table, Floats]:
    """Return the rows with a positive weight, and their weights."""
    if column is None:
        return table, np.ones(len(table))
    weights = read_weights(table, column)
    if not weights.any():
        raise DataError(f"{table.source}: every weight in {quote_text(table.names[column])} is zero.")
    if not weights.all():
        warnings.append(f"Left out {format_count(int((weights == 0).sum()), 'row')} of weight 0.")
    return table.take(weights > 0), weights[weights > 0]


def select_target_rows(
    table: Table, roles: Roles, task: Task | None, missing: str, warnings: list[Message]
) -> Mask:
    if roles.target is None:
        return np.ones(len(table), dtype=bool)
    labels = find_text_labels(table, roles.target, task, roles.target in roles.categorical)
    has_target = find_rows_with_target(table, roles.target, missing, labels)
    if dropped_count := int((~has_target).sum()):
        name, first_row = quote_text(table.names[roles.target]), table.format_row(has_target.argmin())
        if 2 * dropped_count > len(table):
            raise DataError(
                t"{table.source}: the target {name} is missing in {dropped_count:,} of "
                t"{format_count(len(table), 'row')} (first: {first_row}). Delete those rows, or select "
                t"another column with {Option('target')}."
            )
        warnings.append(f"Left out {format_count(dropped_count, 'row')} with no {name} (first: {first_row}).")
    return has_target


def select_task(
    table: Table, roles: Roles, task: Task | None, is_named: bool, warnings: list[Message]
) -> Task:
    if roles.target is None:
        return "unsupervised"
    if roles.target in roles.log:
        if task == "classification":
            raise OptionError(t"{Option('log', table.names[roles.target])} requires a regression.")
        task, is_named = "regression", True
    if roles.target in roles.categorical and task != "regression":
        return "classification"
    task, task_warnings = resolve_task(table, roles.target, task, is_named)
    warnings += task_warnings
    return task


def read_target(
    table: Table, roles: Roles, task: Task, keep_sentinels: bool
) -> tuple[NDArray[Any], tuple[str, ...], Feature | None]:
    """Return the targets, the classes, and the format of a regression target that is not a plain number."""
    if (column := roles.target) is None:
        return np.zeros(len(table)), (), None
    if task == "regression":
        feature, y = read_checked_regression_target(table, column, column in roles.log, keep_sentinels)
        return y, (), None if feature == Feature(feature.name, "number") else feature
    classes = find_classes(table, column, column in roles.categorical)
    return encode_categories(table, column, classes), classes, None


def read_checked_regression_target(
    table: Table, column: int, is_log: bool, keep_sentinels: bool
) -> tuple[Feature, Floats]:
    feature, y = read_regression_target(table, column, is_log)
    if feature.type == "number" and not keep_sentinels:
        check_sentinels(table, column, y, allow_outlier=True)
    return feature, y
