"""The target and weight columns: task inference, classes and validation."""

from collections.abc import Sequence

import numpy as np

from svmcli.data.categories import check_near_duplicate_categories, find_categories
from svmcli.data.cells import NUMBER, PLACEHOLDER, ZERO_PADDED, match_texts
from svmcli.data.column_types import infer_type
from svmcli.data.encoder import make_missing_value_error
from svmcli.data.schema import Feature
from svmcli.data.screening import MAX_YEAR, MIN_YEAR, is_mostly_distinct
from svmcli.data.table import Table
from svmcli.data.values import ColumnReader, read_values
from svmcli.errors import DataError, LimitError, Message, Option
from svmcli.registry import Task
from svmcli.utils.arrays import Floats, Mask
from svmcli.utils.formatting import format_count, format_list, quote_text

MAX_CLASS_COUNT = 200
_MAX_AMBIGUOUS_COUNT = 20  # Up to this many distinct integers may be classes or a quantity.
# A last column with so few distinct integers in so many rows is probably not the regression target.
_MAX_DISCRETE_COUNT, _MIN_DISCRETE_ROWS = 10, 20


def read_weights(table: Table, column: int) -> Floats:
    weights = read_values(table, column)
    if (is_invalid := ~(weights >= 0)).any():
        row = is_invalid.argmax()
        raise DataError(
            f"{table.format_location(row, column)}: the weight is "
            f"{'missing' if np.isnan(weights[row]) else 'negative'}. Give every row a weight; 0 excludes it."
        )
    return weights


def find_rows_with_target(table: Table, column: int, missing: str, classes: Sequence[str]) -> Mask:
    """A placeholder such as NULL is a missing target, unless some of `classes` are not numbers."""
    if column in table.numeric_columns:
        has_target = ~np.isnan(table.read_numbers(column))
    else:
        codes, texts = table.factorize_column(column)
        is_missing = texts == ""
        if all(map(NUMBER.fullmatch, classes)):
            is_missing |= match_texts(PLACEHOLDER, texts)
        has_target = ~is_missing[codes]
    if missing == "error" and not has_target.all():
        raise make_missing_value_error(table, int(has_target.argmin()), column)
    return has_target


def find_text_labels(table: Table, column: int, task: Task | None, is_categorical: bool) -> Sequence[str]:
    """Return the distinct cells of a training target that holds labels, or nothing if it holds numbers."""
    if task == "regression" or column in table.numeric_columns:
        return ()
    texts = [text for text in table.factorize_column(column)[1] if text]
    # With a single number, a placeholder must be the second class.
    if is_categorical or len(texts) <= 2 or infer_type(table, column) == "text":
        return texts
    if len(texts) <= _MAX_AMBIGUOUS_COUNT and (text := next((t for t in texts if t.lower() == "none"), "")):
        name = table.names[column]
        raise DataError(
            t"{table.source}: {quote_text(text)} in the target {quote_text(name)} may be a class or a "
            t"missing value. Pass {Option('categorical', name)} or {Option('na', text)}."
        )
    return ()


def resolve_task(table: Table, column: int, task: Task | None, is_named: bool) -> tuple[Task, list[Message]]:
    """Check `task` against the target or, if it is None, infer it and return a warning with the reason."""
    name, column_type = table.names[column], infer_type(table, column)
    if column_type == "date" and not (is_named and column in table.numeric_columns):
        reason = "" if is_named else ", selected because it is the last column,"
        advice = _advise_classes(table, column) if task != "regression" else ""
        raise DataError(
            t"{table.source}: the target {quote_text(name)}{reason} holds dates. Name the column to predict "
            t"with {Option('target')}.{advice}"
        )
    values = None
    if task == "regression" or not (column_type == "text" or _has_numbered_labels(table, column, task)):
        values = read_regression_target(table, column, False, task)[1]
    inferred: Task = "classification"
    reason, warnings = "holds labels", list[Message]()
    if values is not None:
        distinct = np.unique(values)
        warnings = _check_numeric_target(table, column, distinct, task, is_named)
        reason = "has two values"
        if len(distinct) > 2:
            inferred, reason = "regression", "is continuous"
    if task is not None:
        return task, warnings
    return inferred, [f"The target {quote_text(name)} {reason}, so this is a {inferred}."]


def read_regression_target(
    table: Table, column: int, is_log: bool, task: Task | None = "regression"
) -> tuple[Feature, Floats]:
    """Return the target's format, and its values in the file's units. A duration is in seconds."""
    advice = _advise_classes(table, column)
    if advice and task == "regression":
        options = t"{Option('kind', 'svc')} {Option('categorical', table.names[column])}"
        advice = t" A regression requires numbers; for classes, pass {options}."
    is_time = infer_type(table, column) == "time"
    feature = Feature(table.names[column], "time" if is_time and not is_log else "number", log=is_log)
    reader = ColumnReader(table, column, feature, True, advice=advice)
    values = reader.read_values()
    return reader.feature, values


def _advise_classes(table: Table, column: int) -> Message:
    if column in table.numeric_columns:
        return ""
    count = len(table.factorize_column(column)[1])
    if count > MAX_CLASS_COUNT or is_mostly_distinct(count, len(table)):
        return ""
    return t" If these are classes, pass {Option('categorical', table.names[column])}."


def _has_numbered_labels(table: Table, column: int, task: Task | None) -> bool:
    """Whether a mostly numeric target has labels such as 007, or 3+ among 1 and 2."""
    if column in table.numeric_columns:
        return False
    codes, texts = table.factorize_column(column)
    if any(map(ZERO_PADDED.fullmatch, texts[:MAX_CLASS_COUNT])):
        return True
    if len(texts) > (MAX_CLASS_COUNT if task == "classification" else _MAX_AMBIGUOUS_COUNT):
        return False
    # A label occurs repeatedly; a typing error occurs once.
    non_numeric = np.unique(codes[np.isinf(table.read_numbers(column))])
    are_repeated = len(non_numeric) > 0 and (np.bincount(codes)[non_numeric] > 1).all()
    is_ambiguous = task is None and len(non_numeric) == len(texts) > 2  # Such as 5%, 10% and 20%.
    return bool(are_repeated and not is_ambiguous and not any(text.startswith("#") for text in texts))


def _check_numeric_target(
    table: Table, column: int, distinct: Floats, task: Task | None, is_named: bool
) -> list[Message]:
    name, count, row_count = table.names[column], len(distinct), len(table)
    subject = f"{table.source}: the target {quote_text(name)}"
    are_integers = bool((distinct == np.round(distinct)).all())
    values = format_list([f"{value:g}" for value in distinct[: _MAX_AMBIGUOUS_COUNT + 1]])
    is_discrete = count <= _MAX_DISCRETE_COUNT and row_count >= max(_MIN_DISCRETE_ROWS, 3 * count)
    is_suspect = not is_named and are_integers and is_discrete
    is_year = is_suspect and distinct[0] > MIN_YEAR and distinct[-1] < MAX_YEAR
    if is_year and (task == "regression" or (task is None and count > 2)):
        raise DataError(
            t"{subject}, selected because it is the last column, has only the values {values}. Name the "
            t"target with {Option('target')}; if it is {quote_text(name)}, pass {Option('kind', 'svr')} too."
        )
    if task == "regression":
        if is_suspect:
            return [
                t"The target is the last column, {quote_text(name)}, which has only the values {values}; "
                t"{Option('target')} selects another."
            ]
    elif count > 2 and task is None:
        if are_integers and count <= _MAX_AMBIGUOUS_COUNT and row_count >= 2 * count:
            advice = "" if is_named else t", or {Option('target')} if the last column is not the target"
            raise DataError(
                t"{subject} has only the values {values}, which may be classes or a quantity. "
                t"Pass {Option('kind', 'svc')} or {Option('kind', 'svr')}{advice}."
            )
    elif count > 2:
        has_many_values = count > _MAX_AMBIGUOUS_COUNT and (not are_integers or row_count < 10 * count)
        if has_many_values or (not are_integers and row_count < 2 * count):
            advice = (
                t", or {Option('categorical', name)} if they are classes" if count <= MAX_CLASS_COUNT else ""
            )
            raise DataError(
                t"{subject} looks continuous: {count:,} distinct numbers in "
                t"{format_count(row_count, 'row')}. Pass {Option('kind', 'svr')} for a quantity{advice}."
            )
    return []


def find_classes(table: Table, column: int, is_categorical: bool) -> tuple[str, ...]:
    """`is_categorical`, the user's declaration, disables the checks for identifiers and near duplicates."""
    classes, name = find_categories(table, column), table.names[column]
    subject = f"{table.source}: the target {quote_text(name)}"
    is_quantity = len(classes) > MAX_CLASS_COUNT and all(map(NUMBER.fullmatch, classes))
    advice = t", or pass {Option('kind', 'svr')} for a quantity" if is_quantity else ""
    check_class_count(classes, subject, t" Or select another column with {Option('target')}{advice}.")
    if not is_categorical:
        if is_mostly_distinct(len(classes), len(table)):
            raise DataError(
                t"{subject} differs on most rows, like an identifier. Select another column with "
                t"{Option('target')}, or pass {Option('categorical', name)} if these are classes."
            )
        check_near_duplicate_categories(table, column, classes)
    return classes


def check_class_count(classes: tuple[str, ...], subject: str, advice: Message = "") -> None:
    if len(classes) < 2:
        raise DataError(
            t"{subject} has only one class, {format_list(classes)}, in the usable rows, and a classifier "
            t"requires two. Add rows of another class.{advice}"
        )
    if len(classes) > MAX_CLASS_COUNT:
        raise LimitError(
            t"{subject} has {len(classes):,} classes, and the limit is {MAX_CLASS_COUNT}. "
            t"Merge rare classes.{advice}"
        )
