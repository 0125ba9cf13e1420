"""The decimal and thousands marks of a CSV file, and the check for a mark that could be either."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from svmcli.data.amounts import KNOWN_UNIT, parse_amounts, split_amount
from svmcli.data.cells import OTHER_MARK, Texts, match_texts
from svmcli.data.schema import Schema
from svmcli.data.table import Table
from svmcli.errors import DataError, Message, Option
from svmcli.options import ReadOptions
from svmcli.utils.arrays import Floats
from svmcli.utils.formatting import quote_text

_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FRACTION = {mark: re.compile(rf"^[-+]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?$", re.MULTILINE) for mark in ".,"}
_VERSION_1_CHECKED_ROWS = 1000
_MIN_UNGROUPED_INTEGER = 100


class NumberFormat(NamedTuple):
    decimal: str
    thousands: str | None
    is_confirmed: bool  # By an option, an unambiguous cell or the model.


def resolve_number_format(
    columns: Iterable[Sequence[str]], separator: str, options: ReadOptions, schema: Schema | None
) -> tuple[NumberFormat, tuple[Message, ...]]:
    """Take the marks from `options`, else from unambiguous cells of `columns`, else from the model."""
    recorded = schema.file_format if schema else None
    thousands = options.thousands or (recorded.thousands if recorded else None)
    text = "\n".join(map("\n".join, columns))
    if thousands and thousands not in OTHER_MARK:
        text = text.replace(thousands, "")
    decimal = options.decimal or OTHER_MARK.get(options.thousands or "") or _detect_decimal_mark(text)
    if decimal is None and separator != "," and (recorded or not schema):
        decimal = _detect_amount_decimal_mark(text)
    if decimal is None and recorded and recorded.separator:
        # Another separator suggests another locale: ',' goes with decimal points, ';' with decimal commas.
        if recorded.decimal == ",":
            is_inherited = separator != "," or recorded.separator == ","
        else:
            is_inherited = separator in (",", recorded.separator)
        decimal = recorded.decimal if is_inherited else None
    warnings: tuple[Message, ...] = ()
    if thousands is None and recorded and recorded.decimal == decimal == ",":
        thousands = "."
        if example := next(filter(_AMBIGUOUS.fullmatch, _FRACTION["."].findall(text)), None):
            warnings = (
                f"Read the point in {quote_text(example)} as a thousands mark: the model has decimal commas.",
            )
    mark = decimal or "."
    return NumberFormat(mark, None if thousands == mark else thousands, decimal is not None), warnings


def _detect_decimal_mark(text: str) -> str | None:
    """Return the more frequent mark among cells such as 1,5 or 0.125, which cannot hold a thousands mark."""
    counts = {
        mark: sum(not _AMBIGUOUS.fullmatch(cell) for cell in pattern.findall(text)) if mark in text else 0
        for mark, pattern in _FRACTION.items()
    }
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _detect_amount_decimal_mark(text: str) -> str | None:
    """Return the mark on which all cells such as 1.234,5 or 12,50 € agree."""
    amounts = [split_amount(cell) for cell in set(text.split("\n")) if "," in cell or "." in cell]
    amounts = [a for a in amounts if not a.unit or KNOWN_UNIT.fullmatch(a.unit)]
    is_point, is_comma = (~np.isnan(parse_amounts(amounts, mark)) for mark in ".,")
    marks = ["."] * bool((is_point & ~is_comma).any()) + [","] * bool((is_comma & ~is_point).any())
    # A few addresses or version numbers in a text column, such as 10.100.200, are no evidence.
    return marks[0] if len(marks) == 1 and (is_point | is_comma).mean() > 0.5 else None


def make_ambiguous_point_error(location: str, text: str) -> DataError:
    return DataError(
        t"{location}: {quote_text(text)} is ambiguous. Pass {Option('thousands', '.')} if the point "
        t"is a thousands mark, or {Option('decimal', '.')} if it is a decimal point."
    )


@dataclass
class _ColumnEvidence:
    has_decimal_point: bool = False
    has_integer: bool = False
    first_ambiguous: tuple[str, str] | None = None  # The cell's location and text.


class AmbiguousMarkChecker:
    """Rejects a column such as 950, 1.200 or 4,332 in a file whose decimal mark is not confirmed.

    The evidence accumulates over calls, so the two cells may be in different blocks.
    """

    def __init__(self, separator: str, schema: Schema | None) -> None:
        recorded = schema.file_format if schema else None
        self._columns: dict[int, _ColumnEvidence] = {}
        self._max_row_number = np.inf
        self._min_integer = _MIN_UNGROUPED_INTEGER if separator == "," else 0
        # If True, 1.200 is ambiguous even in a column with no integer.
        self._rejects_any_point = separator == ";"
        # Whether 4,332 may have a decimal comma: in any column, or in one with no integer such as 950.
        self._rejects_any_comma = separator == ";" or bool(recorded and recorded.decimal == ",")
        self._rejects_comma_without_integer = separator != "," and schema is None
        if recorded:
            self._rejects_any_point = recorded.decimal == "," or (
                recorded.decimal is None and separator != ","
            )
        elif schema:  # A version 1 model must give every prediction that it gave.
            self._max_row_number = _VERSION_1_CHECKED_ROWS if separator == ";" else 0
            self._min_integer, self._rejects_any_point = 10, False

    def check_column(
        self, unambiguous_columns: Collection[int], table: Table, column: int, values: Floats
    ) -> None:
        """`unambiguous_columns` are known to have no cell like 1.000, so their text is not read again."""
        evidence = self._columns.setdefault(column, _ColumnEvidence())
        if evidence.has_decimal_point:
            return
        is_candidate = (np.abs(values) >= self._min_integer) & (table.row_numbers <= self._max_row_number)
        if column in unambiguous_columns:
            evidence.has_decimal_point = bool((np.floor(values) < values).any())
            evidence.has_integer |= bool(is_candidate.any())
        else:
            codes, texts = table.factorize_column(column)
            if column not in table.numeric_columns:
                amounts = list(map(split_amount, texts))
                if any(amount.unit.endswith(("$", "£")) for amount in amounts):
                    return  # These currencies are written with a decimal point.
                texts = np.array([amount.digits for amount in amounts], dtype=object)
                self._check_commas(table, column, texts, values)
            has_point = np.array(["." in text for text in texts], dtype=bool)
            is_ambiguous = match_texts(_AMBIGUOUS, texts) & has_point
            evidence.has_decimal_point = bool((has_point & ~is_ambiguous).any()) or any(
                "," in t for t in texts
            )
            evidence.has_integer |= bool((is_candidate & ~has_point[codes]).any())
            rows = np.flatnonzero(is_ambiguous[codes] & (table.row_numbers <= self._max_row_number))
            if len(rows) and evidence.first_ambiguous is None:
                evidence.first_ambiguous = table.format_location(rows[0], column), texts[codes[rows[0]]]
        if evidence.has_decimal_point or evidence.first_ambiguous is None:
            return
        if evidence.has_integer or self._rejects_any_point:
            raise make_ambiguous_point_error(*evidence.first_ambiguous)

    def _check_commas(self, table: Table, column: int, digits: Texts, values: Floats) -> None:
        """Reject a column whose only marks are commas as in 4,332, if the separator allows decimal commas."""
        has_mark = np.array(["," in text or "." in text for text in digits], dtype=bool)
        if not has_mark.any() or not all("," in t and _AMBIGUOUS.fullmatch(t) for t in digits[has_mark]):
            return
        codes = table.factorize_column(column)[0]
        has_integer = (np.abs(values[~has_mark[codes]]) >= _MIN_UNGROUPED_INTEGER).any()
        if self._rejects_any_comma or (self._rejects_comma_without_integer and not has_integer):
            row = has_mark[codes].argmax()
            raise DataError(
                t"{table.format_location(row, column)}: {quote_text(table.get_cell(row, column))} is "
                t"ambiguous. Pass {Option('thousands', ',')} if the comma is a thousands mark, or "
                t"{Option('decimal', ',')} if it is a decimal comma."
            )
