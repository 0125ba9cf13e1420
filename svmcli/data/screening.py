"""Selection of feature columns, which excludes identifiers and constants, and detection of a totals row."""

import copy
import re
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from svmcli.data.calendar import select_cycles
from svmcli.data.categories import MAX_CATEGORY_COUNT
from svmcli.data.cells import ColumnType
from svmcli.data.column_types import infer_type
from svmcli.data.dates import DAY_FIRST, MONTH_FIRST
from svmcli.data.problems import ErrorCollector
from svmcli.data.roles import Roles
from svmcli.data.schema import Feature
from svmcli.data.table import Table
from svmcli.data.values import ColumnReader
from svmcli.errors import DataError, Message, Option, OptionError
from svmcli.registry import Task
from svmcli.utils.arrays import Floats
from svmcli.utils.formatting import format_list, quote_text

_IDENTIFIER_REASON = "a row number or identifier"
_MIN_EVIDENCE_ROWS = 30  # In fewer rows, a value that occurs once may be an ordinary category.
_INDEX_NAME = re.compile(r"column1|unnamed: ?\d+(?:\.\d+)?|\.\.\.1|row[ _.]?names?", re.IGNORECASE)
ID_NAME = re.compile(
    r"(?i:(?:.*[ _.-])?(?:id|uuid|identifier)|id[ _.-].*|(?:row|passenger|user)id)|.*[a-z]I[dD]"
)
_COUNTER_NAME = re.compile(
    r"(?:obs|observation|case|row|index|idx|record|sample|subject|patient|serial|(?:s|sl|sr)(?=.))?[ _.]*"
    r"(?:no|nr|num|number|#|n°|nº)?\.?",
    re.IGNORECASE,
)
_MIN_COUNTER_ROWS = 20
_MAX_CODE_ROWS = 1000
_MAX_COUNTER_SPAN = 1.1  # Relative to the row count, because a counter skips deleted rows.
MIN_YEAR, MAX_YEAR = 1500, 2200
_REGRESSOR_NAME = re.compile(
    r"t|(?i:(?:.*[ _.-])?(?:time(?:step|stamp)?|trend|period|step|second|minute|hour|day|week|month|quarter"
    r"|year|yr|date|age|rank|round|epoch|iteration)s?(?:[ _.-].*|since.*)?)"
)
_TOTAL_LABEL = re.compile(
    r"(?:(?:grand |sub)?totale?s?|sum|summe|gesamt|suma|合计|合計) ?(?:\(.*\))?:?", re.IGNORECASE
)
_AVERAGE_LABEL = re.compile(r"(?:average|mean):?", re.IGNORECASE)
_MIN_SUMMED_CELLS = 12  # In fewer cells, the last row may equal the sum by chance.
_SUM_TOLERANCE = 1e-4  # Relative; an exported total is rounded.


def select_features(
    table: Table, roles: Roles, task: Task | None, key_columns: Collection[int], errors: ErrorCollector
) -> tuple[dict[int, Feature], list[Message]]:
    """Return the typed features by column, without their categories, and warnings about excluded columns.

    A column with an error is omitted.
    """
    transformed = roles.log | roles.calendar
    if table.matrix is not None and transformed.isdisjoint(roles.features):
        return {c: Feature(table.names[c], "number") for c in roles.features if c < table.matrix.shape[1]}, []
    if table.is_sparse:
        raise OptionError(t"{Option('log')} and {Option('calendar')} do not apply to sparse features.")
    features: dict[int, Feature] = {}
    excluded: dict[str, list[str]] = defaultdict(list)
    counters = []
    for column in roles.features:
        name, is_categorical = table.names[column], column in roles.categorical
        is_named = column in transformed or (is_categorical and column not in table.categorical_columns)
        is_screened = roles.screens_features and not is_named
        column_type = "text" if is_categorical else infer_type(table, column, roles.date_format)
        may_identify = is_screened and column_type in ("number", "text")
        if may_identify and (column in key_columns or _is_named_identifier(table, column)):
            excluded[_IDENTIFIER_REASON].append(name)
            continue
        with errors.collect_errors():
            feature, values = _read_feature(table, column, column_type, roles)
            reason = _get_exclusion_reason(table, column, values) if is_screened else None
            # To a one-class model, a new value in a constant column is an anomaly.
            if reason and not (reason == "constant" and task == "unsupervised"):
                excluded[reason].append(name)
                continue
            features[column] = feature
            is_plain = is_screened and column_type == "number" and not feature.unit
            if not is_plain or values is None:
                continue
            if _is_row_counter(name, values, column, task) or _is_record_code(name, values):
                counters.append(column)
    if len(counters) < len(features):  # With no other feature, a counter is the regressor.
        for column in counters:
            excluded[_IDENTIFIER_REASON].append(features.pop(column).name)
    reasons = [f"{format_list(names)} ({reason})" for reason, names in excluded.items()]
    if not errors.errors:
        _check_date_format_used(table, roles.date_format, features.values())
        if not features:
            raise DataError(
                t"{table.source} has no feature after excluding {'; '.join(reasons)}. "
                t"Select the columns with {Option('features')}."
            )
    return features, [t"Left out {reason}; {Option('features')} includes a column." for reason in reasons]


def _read_feature(
    table: Table, column: int, column_type: ColumnType, roles: Roles
) -> tuple[Feature, Floats | None]:
    """Return the feature with its format and transformations, and its values unless it is text."""
    name = table.names[column]
    if column in roles.calendar and column_type == "number" and column in table.numeric_columns:
        column_type = infer_type(table, column, "%Y%m%d")
    for option, columns, expected in (("log", roles.log, "number"), ("calendar", roles.calendar, "date")):
        if column in columns and column_type != expected:
            hint = t" If it holds dates, pass {Option('date_format')}." if expected == "date" else ""
            raise DataError(
                t"{table.source}: {Option(option, name)} requires a {expected} column, but its type is "
                t"{column_type}. Remove the option.{hint}"
            )
    feature = Feature(name, column_type, log=column in roles.log)
    if column_type == "text":
        return feature, None
    advice = t" Or pass {Option('ignore', name)}" if roles.screens_features else t" Or omit the column"
    if column not in table.numeric_columns and len(table.factorize_column(column)[1]) <= MAX_CATEGORY_COUNT:
        advice += t", or {Option('categorical', name)} to read categories"
    reader = ColumnReader(table, column, feature, True, roles.date_format, t"{advice}.")
    values = reader.read_values()
    if column in roles.calendar:
        return copy.replace(
            reader.feature, calendar=select_cycles(values + reader.read_utc_offsets())
        ), values
    return reader.feature, values


def _check_date_format_used(table: Table, date_format: str | None, features: Collection[Feature]) -> None:
    """The option may fit only some date columns, but must not contradict all of them."""
    formats = {feature.format for feature in features if feature.type == "date"}
    if date_format and date_format not in formats and (not formats or formats & {DAY_FIRST, MONTH_FIRST}):
        raise DataError(
            t"{table.source}: no feature column has dates that all match "
            t"{Option('date_format', date_format)}. Correct or remove the option."
        )


def _is_named_identifier(table: Table, column: int) -> bool:
    """Whether both the name and the values of `column` are those of a row number or a key."""
    name = table.names[column]
    is_index, is_key = bool(_INDEX_NAME.fullmatch(name)), bool(ID_NAME.fullmatch(name))
    if not (is_index or is_key or _COUNTER_NAME.fullmatch(name)):
        return False
    values = table.read_numbers(column)
    if np.isinf(values).any():
        return (is_index or is_key) and 2 * len(table.factorize_column(column)[1]) > len(table) + 1
    values = values[~np.isnan(values)]
    if len(values) < 2 or (values != np.round(values)).any():
        return False
    distinct_count = len(np.unique(values))
    if is_index or is_key:
        return is_index or 2 * distinct_count > len(values) + 1
    is_increasing = (values[1:] > values[:-1]).all()
    return distinct_count == len(values) and bool(is_increasing or values.max() <= 2 * len(values))


def _is_row_counter(name: str, values: Floats, column: int, task: Task | None) -> bool:
    """Whether `values` are consecutive integers, in order unless they are the first column."""
    row_count = len(values)
    if (
        row_count < _MIN_COUNTER_ROWS
        or _REGRESSOR_NAME.fullmatch(name)
        or (task, name) == ("regression", "x")
    ):
        return False
    low, high = float(values.min()), float(values.max())
    is_year = low > MIN_YEAR and high < MAX_YEAR
    if is_year or not (low >= 0 and row_count - 1 <= high - low < _MAX_COUNTER_SPAN * row_count):
        return False
    steps = np.diff(np.sort(values) if column == 0 else values)
    return not (values % 1).any() and bool((steps > 0).all() or (steps < 0).all())


def _is_record_code(name: str, values: Floats) -> bool:
    """Whether an unnamed first column holds distinct integers that are sorted as text, but not by value."""
    values = values[:_MAX_CODE_ROWS]
    if name != "x1" or len(values) < _MIN_EVIDENCE_ROWS or not ((values % 1 == 0) & (values < 2**53)).all():
        return False
    texts = np.abs(values).astype(np.int64).astype(str)
    text_order, value_order = np.mean(texts[1:] > texts[:-1]), np.mean(values[1:] > values[:-1])
    return bool(len(set(texts)) == len(texts) and text_order > max(0.85, value_order + 0.1))


def is_mostly_distinct(distinct_count: int, row_count: int) -> bool:
    return row_count >= _MIN_EVIDENCE_ROWS and 2 * distinct_count > row_count


def _get_exclusion_reason(table: Table, column: int, values: Floats | None) -> str | None:
    """`values` is None for a text column."""
    if values is None:
        distinct_count = len(set(table.factorize_column(column)[1]))
        if is_mostly_distinct(distinct_count, len(table)):
            return "text that differs on most rows, like an identifier"
        return "constant" if distinct_count == 1 else None
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return "empty" if np.isnan(low) else "constant" if low == high else None


def check_totals_row(table: Table) -> None:
    """Raise `DataError` if the last row is labelled as a total, or is the sum of the other rows."""
    if len(table) < 3:
        return
    numeric = table.numeric_columns
    text_columns = (column for column in range(len(table.names)) if column not in numeric)
    column = next((column for column in text_columns if _ends_in_total_label(table, column)), None)
    if column is not None:
        evidence = quote_text(table.get_cell(-1, column))
    else:
        summed = [column for column, values in numeric.items() if _ends_in_sum(values)]
        if 2 * len(summed) < len(numeric) or len(summed) * len(table) < _MIN_SUMMED_CELLS:
            return
        column, evidence = summed[0], "the value is the sum of the cells above it, which"
    raise DataError(
        f"{table.format_location(-1, column)}: {evidence} indicates a totals row. Delete the row."
    )


def _ends_in_total_label(table: Table, column: int) -> bool:
    text = table.get_cell(-1, column)
    is_average = len(table) >= _MIN_EVIDENCE_ROWS and _AVERAGE_LABEL.fullmatch(text)
    if not (_TOTAL_LABEL.fullmatch(text) or is_average):
        return False
    codes = table.factorize_column(column)[0]
    return np.count_nonzero(codes == codes[-1]) == 1


def _ends_in_sum(values: Floats) -> bool:
    last, previous = float(values[-1]), values[:-1]
    if not last or np.count_nonzero(previous[:1000]) < 4:  # A sum of few terms may match by chance.
        return False
    if abs(last) / 2.01 <= np.fmax.reduce(np.abs(previous[:1000])):  # Early exit on the first 1000 rows.
        return False
    with np.errstate(all="ignore"):
        is_close = abs(np.nansum(previous, dtype=float) - last) <= _SUM_TOLERANCE * abs(last) < np.inf
    # In 1, 2, 4, 8... each value is nearly the sum of the previous ones, but only twice the largest.
    return bool(is_close and abs(last) / 2.01 > np.nanmax(np.abs(previous)))
