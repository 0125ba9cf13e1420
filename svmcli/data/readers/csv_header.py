"""Whether the first row of a table holds names, and the names of new rows that have none."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from svmcli.data.cells import MISSING_SPELLINGS, NUMBER, PLACEHOLDER, is_value, normalize_cell
from svmcli.data.schema import Schema
from svmcli.data.table import Header, make_default_names
from svmcli.errors import DataError
from svmcli.utils.formatting import format_count, format_list

type Sample = Sequence[Sequence[str]]  # The first cells of each column.
type RowKind = Literal["names", "data", "ambiguous"]

_EVIDENCE_ROW_COUNT = 20  # A name above a number in one of these rows confirms the header.
_MIN_PATTERN_LENGTH = 4  # Fewer cells may show a pattern by chance.
_MIN_YEAR, _MAX_YEAR = 1800, 2100
# Amounts, percentages, dates and times in any notation: digits with symbols, or with the name of a month.
_FORMATTED_VALUE = re.compile(
    r"(?:[A-Z]{0,2}\$|(?=\S*\d)|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|[€£¥₹])"
    r"(?:[\d\W]|(?i:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}|[ap]m|utc))*+"
)


def resembles_value(cell: str) -> bool:
    return is_value(cell) or bool(_FORMATTED_VALUE.fullmatch(cell) and re.search(r"\d", cell))


def classify_first_row(first: Sequence[str], sample: Sample, schema: Schema | None) -> RowKind:
    """`sample` holds the rows after `first`. `schema` is the model's, if these are new rows."""
    if schema and _has_feature_names(first, schema):
        return "names"
    columns = [
        (name, [cell for cell in cells if not _is_missing(cell)])
        for name, cells in zip(first, sample, strict=True)
        if not _is_missing(name)
    ]
    values = [(name, cells) for name, cells in columns if resembles_value(name)]
    texts = [(name, cells) for name, cells in columns if not resembles_value(name)]
    labels = {*schema.classes, *(c for f in schema.features for c in f.categories)} if schema else set()
    # A header that recurs occasionally, as in concatenated files, is no evidence of data.
    is_copy = [row == tuple(first) for row in zip(*sample, strict=True)]
    header_count = 0 if values or any(is_copy[:1]) or 4 * sum(is_copy) > len(is_copy) else sum(is_copy)
    unknown = [
        (name, cells) for name, cells in texts if cells.count(name) <= header_count and name not in labels
    ]
    if any(any(map(resembles_value, cells[:_EVIDENCE_ROW_COUNT])) for _, cells in unknown):
        # Fractions are rarely names: 5.1,3.5,oops is a data row with an invalid cell.
        has_fractions = 2 * sum(bool(re.fullmatch(r"-?\d*\.\d+", name)) for name, _ in values) > len(columns)
        has_labels = len(unknown) < len(texts) and 2 * len(unknown) < len(columns)
        return "ambiguous" if has_labels or (has_fractions and not _resemble_names(values)) else "names"
    if not values:
        if len(unknown) == len(texts):
            return "names"
        # A new word is evidence of a name only in a column whose words repeat.
        name_count = sum(2 * len(set(cells)) <= len(cells) for _, cells in unknown)
        return "names" if name_count >= len(texts) - len(unknown) else "ambiguous" if unknown else "data"
    numbers = [name for name, _ in values]
    has_fractions = any("." in cell for _, cells in values[:3] for cell in cells)
    if numbers == list(map(str, range(len(numbers)))) and len(numbers) >= (2 if has_fractions else 4):
        return "names"  # The default names of pandas.
    if len(set(numbers)) < len(numbers):
        return "data"
    could_be_names = _resemble_names(values) or any(_has_only_repeated_cells(cells) for _, cells in unknown)
    return "ambiguous" if could_be_names and len(unknown) == len(texts) else "data"


def _is_missing(cell: str) -> bool:
    return cell in MISSING_SPELLINGS or bool(PLACEHOLDER.fullmatch(cell))


def _has_feature_names(cells: Sequence[str], schema: Schema) -> bool:
    """A name such as 1 may equal a value by chance, so such names count only if most are present."""
    present = {normalize_cell(cell).casefold() for cell in cells}
    matches = [f for f in schema.features if f.name.casefold() in present and f.name not in f.categories]
    return 2 * len(matches) > len(schema.features) or not all(is_value(f.name) for f in matches)


def _has_only_repeated_cells(cells: Sequence[str]) -> bool:
    """Whether a new category is improbable, by the Good-Turing estimate."""
    singleton_count = sum(count == 1 for count in Counter(cells).values())
    return len(cells) >= _MIN_PATTERN_LENGTH and 20 * singleton_count < len(cells)


def _resemble_names(columns: Sequence[tuple[str, Sequence[str]]]) -> bool:
    """Whether the first cells form a series, such as years, or are unlike the cells below them."""
    numeric = [(name, _parse_numbers(cells)) for name, cells in columns if _parse_numbers([name])]
    if len(numeric) < len(columns):  # Dates or ranges above plain numbers.
        others = (cells for name, cells in columns if not _parse_numbers([name]))
        return all(cells and len(_parse_numbers(cells)) == len(cells) for cells in others)
    first = np.array(_parse_numbers([name for name, _ in numeric]))
    steps = np.diff(first)
    are_years = all(name.isdigit() and _MIN_YEAR <= float(name) <= _MAX_YEAR for name, _ in numeric)
    is_monotonic = len(steps) > 0 and bool((steps > 0).all() or (steps < 0).all())
    if is_monotonic and (are_years or (len(first) >= _MIN_PATTERN_LENGTH and np.allclose(steps, steps[0]))):
        return True

    def is_unlike(value: float, cells: list[float]) -> bool:
        if len(cells) < (2 if is_monotonic else _MIN_PATTERN_LENGTH):
            return False
        low, high = min(cells), max(cells)
        is_only_integer = value.is_integer() and value != 0 and not any(cell.is_integer() for cell in cells)
        return is_only_integer or (low < high and not 2 * low - high <= value <= 2 * high - low)

    unlike_count = sum(is_unlike(value, cells) for value, (_, cells) in zip(first, numeric, strict=True))
    return 4 * unlike_count >= 3 * len(numeric)


def _parse_numbers(cells: Sequence[str]) -> list[float]:
    return [float(text) for cell in cells if NUMBER.fullmatch(text := cell.replace(",", "."))]


def matches_by_position(header: Header, schema: Schema) -> bool:
    """Whether the model was trained without a header, and `header` has none of its default names."""
    columns = schema.file_format.columns if schema.file_format else ()
    has_default_names = bool(columns) and columns == make_default_names(len(columns))
    return has_default_names and all(header.find_column(name) is None for name in columns)


def infer_names(sample: Sample, schema: Schema, with_target: bool, source: str) -> tuple[str, ...]:
    """Name new rows by their width: the training columns or the features, with or without the target."""
    width, features, target = len(sample), schema.feature_names, schema.target or ""
    columns = schema.file_format.columns if schema.file_format else ()
    if width == len(features) and columns != make_default_names(width) and columns:
        return features
    if width == len(columns):
        return columns
    if not columns and set(features) <= set(make_default_names(width)):
        return make_default_names(width)
    if width == len(features):
        return features
    without_target = tuple(name for name in columns if name != target)
    is_ambiguous = False
    if width == len(features) + 1:
        # The extra column is the target, or one that training excluded, such as a row number.
        used = {*features, target}
        names = tuple(name for name in columns if name in used) if target in columns else (*features, target)
        labels = set(sample[names.index(target)])
        moves_features = any(a != b and a in features for a, b in zip(without_target, names, strict=False))
        is_ambiguous = width == len(without_target) and moves_features and all(map(is_value, schema.classes))
        if with_target or (labels <= set(schema.classes) and not is_ambiguous):
            return names
    if width == len(without_target) and not is_ambiguous:
        return without_target
    if width > len(columns) and columns == make_default_names(len(columns)) and not schema.target and columns:
        return make_default_names(width)  # Labels may follow the columns of a one-class model.
    raise DataError(
        f"{source} has {format_count(width, 'column')} and no header, and the model requires "
        f"{format_list(features)}. Provide only those columns, in that order, or add a header."
    )
