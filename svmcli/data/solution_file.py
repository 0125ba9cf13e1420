"""A file of multipliers to verify: the value for each row, and the precision to which it is written."""

import math
import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from svmcli.data.readers.formats import open_reader
from svmcli.data.table import Table
from svmcli.errors import DataError
from svmcli.options import ReadOptions
from svmcli.registry import MAX_MAGNITUDE
from svmcli.utils.formatting import format_list, quote_text

# A shorter number is taken to have lost trailing zeros: 0.5 means 0.50, not anything from 0.45 to 0.55.
MIN_DECIMALS, MIN_SIGNIFICANT_DIGITS = 2, 3
BATCH_ROWS = 100_000
COLUMN_SYNONYMS = {
    "row": ("row",),
    "alpha": ("alpha", "α"),
    "coefficient": ("coefficient", "beta", "β"),
    "negative": ("negative",),
    "positive": ("positive",),
}

_DECIMAL = r"(?:\d{1,200}(?:\.\d{0,200})?|\.\d{1,200})(?:e[-+]?\d{1,3})?"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<decimal>{_DECIMAL})"
    rf"|(?:(?P<integer>\d{{1,200}}) )?(?P<numerator>{_DECIMAL}) ?/ ?(?P<denominator>{_DECIMAL}))",
    re.ASCII | re.IGNORECASE,
)
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_ASCII_MARKS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{FRACTION SLASH}\N{DIVISION SLASH},", "--//.")


class WrittenNumber(NamedTuple):
    value: float
    rounding_error: float  # Half a unit of the last digit; 0 for a fraction.


@dataclass(frozen=True)
class SolutionEntry:
    location: str  # For messages.
    row_number: int
    values: dict[str, WrittenNumber]  # By column: "alpha", "coefficient" or both.
    classes: tuple[str, str] | None  # The negative and the positive class, if the file names them.


@dataclass(frozen=True)
class SolutionFile:
    source: str
    columns: tuple[str, ...]  # The keys of `COLUMN_SYNONYMS` that the file has.
    entries: list[SolutionEntry]


def parse_written_number(text: str) -> WrittenNumber | None:
    """Parse a decimal, with either decimal mark, or a fraction such as 1/4, 1 1/2, ¼ or =1/4."""
    text = unicodedata.normalize("NFKC", _VULGAR_FRACTION.sub(r" \g<0>", text)).translate(_ASCII_MARKS)
    if not (match := _NUMBER.fullmatch(" ".join(text.strip().lstrip("'=").split()))):
        return None
    if match["decimal"]:
        _, digits, exponent = Decimal(match["decimal"]).as_tuple()
        exponent = (
            int(exponent) if len(digits) >= MIN_SIGNIFICANT_DIGITS else min(int(exponent), -MIN_DECIMALS)
        )
        value, rounding_error = float(match["decimal"]), float(f"5e{exponent - 1}")
    else:
        denominator, rounding_error = float(match["denominator"]), 0.0
        value = float(match["integer"] or 0) + float(match["numerator"]) / (denominator or math.nan)
    if not value <= MAX_MAGNITUDE:
        return None
    return WrittenNumber(-value if match["sign"] == "-" else value, rounding_error)


def read_solution_file(path: str, encoding: str | None = None) -> SolutionFile:
    reader = open_reader(path, ReadOptions(encoding=encoding))
    header = reader.read_header()
    columns = {
        key: column
        for key, names in COLUMN_SYNONYMS.items()
        for column in map(header.find_column, reversed(names))
        if column is not None
    }
    if "row" not in columns or columns.keys().isdisjoint(("alpha", "coefficient")):
        raise DataError(
            f"{header.source} must begin with the header row,alpha or row,coefficient, but its columns are "
            f"{format_list(header.names)}."
        )
    tables = reader.iter_tables(BATCH_ROWS, list(columns.values()), list(columns.values()))
    entries = [_read_entry(table, index, columns) for table in tables for index in range(len(table))]
    return SolutionFile(header.source, tuple(columns), entries)


def _read_entry(table: Table, index: int, columns: dict[str, int]) -> SolutionEntry:
    cells = {key: table.get_cell(index, column) for key, column in columns.items()}

    def make_error(key: str, expected: str) -> DataError:
        return DataError(
            f"{table.format_location(index, columns[key])}: {quote_text(cells[key])} is not {expected}."
        )

    row = parse_written_number(cells["row"])
    if row is None or row.value < 1 or not row.value.is_integer():
        raise make_error("row", "a row number. The first row of data is row 1")
    values: dict[str, WrittenNumber] = {}
    for key in [key for key in ("alpha", "coefficient") if key in cells]:
        if (number := parse_written_number(cells[key] or "0")) is None:
            raise make_error(
                key, "a number such as 0.25 or 1/4. If a spreadsheet made a date of a fraction, type =1/4"
            )
        values[key] = number
    classes = (cells["negative"], cells["positive"]) if {"negative", "positive"} <= cells.keys() else None
    return SolutionEntry(f"{table.source}, {table.format_row(index)}", int(row.value), values, classes)
