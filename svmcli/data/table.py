"""The table that every reader returns: named columns, and the location of each cell for messages."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self, SupportsIndex

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svmcli.data.cells import (
    MISSING_SPELLINGS,
    NUMBER,
    ColumnType,
    Texts,
    normalize_cell,
    normalize_decimal_mark,
    parse_numbers,
)
from svmcli.data.schema import Feature, FileFormat
from svmcli.errors import DataError, LimitError, Message, Option
from svmcli.options import FitOptions
from svmcli.utils.arrays import Floats, Indices, Mask, Matrix
from svmcli.utils.formatting import format_list, quote_text, suggest_name

# docs/file-formats.md states these limits.
MAX_ROWS = 1_000_000
MAX_LINEAR_ROWS = 20_000_000
MAX_DENSE_COLUMNS = 100_000
MAX_DENSE_CELLS = 400_000_000
MAX_SPARSE_COLUMNS = 2_000_000
MAX_FILE_COLUMNS = MAX_DENSE_COLUMNS + 100  # Allows for the target and other columns that are not features.
_MIN_SPARSE_COLUMNS, _MAX_SPARSE_DENSITY = 201, 0.1
READER_THREAD_COUNT = 2
_MIN_THREADED_CELLS = 10**6


def prefers_sparse_storage(row_count: int, column_count: int, value_count: int) -> bool:
    """Whether the rows of a sparse file format are stored as a sparse matrix."""
    cell_count = row_count * column_count
    is_mostly_zero = column_count >= _MIN_SPARSE_COLUMNS and value_count <= _MAX_SPARSE_DENSITY * cell_count
    return is_mostly_zero or cell_count > MAX_DENSE_CELLS or column_count > MAX_DENSE_COLUMNS


def check_row_count(source: str, row_count: int, fit_options: FitOptions | None) -> None:
    """Raise `LimitError` above the kernel's row limit. Without `fit_options`, the largest limit applies."""
    if fit_options and fit_options.kernel_spec.name != "linear" and not fit_options.rank:
        if row_count > MAX_ROWS:
            raise LimitError(
                t"{source} has more rows than the {fit_options.kernel_spec.name} kernel's limit of "
                t"{MAX_ROWS:,}. Fit a sample; {Option('rank')} or {Option('kernel', 'linear')} accept "
                t"{MAX_LINEAR_ROWS:,} rows."
            )
    elif row_count > MAX_LINEAR_ROWS:
        raise LimitError(f"{source} has more rows than the limit of {MAX_LINEAR_ROWS:,}. Fit a sample.")


def check_column_count(source: str, column_count: int) -> None:
    if column_count > MAX_FILE_COLUMNS:
        raise LimitError(
            f"{source} has {column_count:,} columns, and the limit is {MAX_DENSE_COLUMNS:,}. Export fewer "
            "columns, or use LIBSVM format for sparse data."
        )


def check_cell_count(source: str, cell_count: int) -> None:
    if cell_count > MAX_DENSE_CELLS:
        raise LimitError(
            f"{source} exceeds the limit of {MAX_DENSE_CELLS:,} cells. Train on fewer rows or columns."
        )


def make_default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{number}" for number in range(1, count + 1))


def normalize_header_names(cells: Iterable[str]) -> tuple[str, ...]:
    """An empty cell is named after its column number, as in column3."""
    return tuple(normalize_cell(cell) or f"column{number}" for number, cell in enumerate(cells, 1))


class Header:
    """Column lookup by name: an exact match, or else one that ignores case, spaces and underscores."""

    def __init__(self, names: Sequence[str], source: str, aliases: Sequence[str] = ()) -> None:
        """`aliases` are second names of the columns."""
        self.names, self.source, self._aliases = names, source, aliases

    @cached_property
    def _exact_index(self) -> dict[str, list[int]]:
        return self._build_index(str)

    @cached_property
    def _normalized_index(self) -> dict[str, list[int]]:
        return self._build_index(_normalize_name)

    def _build_index(self, key: Callable[[str], str]) -> dict[str, list[int]]:
        index: dict[str, list[int]] = {}
        for column, name in chain(enumerate(self.names), enumerate(self._aliases)):
            index.setdefault(key(name), []).append(column)
        return index

    def find_column(self, name: str) -> int | None:
        """Raise `DataError` if several columns match `name`."""
        matches = self._exact_index.get(name) or self._normalized_index.get(_normalize_name(name))
        if matches and len(matches) > 1:
            raise DataError(
                f"{self.source}: columns {matches[0] + 1} and {matches[1] + 1} of the header are both named "
                f"{quote_text(name)}. Rename one."
            )
        return matches[0] if matches else None

    def require_column(self, name: str, required_by: Message | Option) -> int:
        return self.require_columns([name], required_by)[0]

    def require_columns(self, names: Sequence[str], required_by: Message | Option) -> list[int]:
        """Raise one `DataError` for all of `names` that are absent."""
        columns = list(map(self.find_column, names))
        present = [column for column in columns if column is not None]
        if absent := [name for name, column in zip(names, columns, strict=True) if column is None]:
            unmatched = [self.names[c] for c in sorted(set(range(len(self.names))).difference(present))]
            raise DataError(
                t"{self.source} has no column {format_list(absent)}, which {required_by} requires."
                t"{suggest_name(absent[0], unmatched)} Its columns are {format_list(self.names)}."
            )
        return present


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def _factorize_cells(cells: Any) -> tuple[Indices, Any]:
    if isinstance(cells, pd.Categorical):
        codes = cells.codes.astype(np.intp)
        if np.bincount(codes, minlength=len(cells.categories)).all():  # `take` may leave a category unused.
            return codes, cells.categories
    return pd.factorize(cells)


@dataclass(frozen=True)
class Table:
    source: str
    names: Sequence[str]
    row_numbers: Indices  # Of data rows, from 1.
    line_numbers: Indices | None  # None if the source is not a file.
    numeric_columns: dict[int, NDArray[Any]]  # The columns that the reader has already parsed as numbers.
    read_text: Callable[[int], Texts]  # Returns a column's original text; may parse the file again.
    decimal: str = "."
    na: tuple[str, ...] = ()
    matrix: Matrix | None = None  # The leading columns, if they are a sparse or dense finite float matrix.
    file_format: FileFormat = field(default_factory=FileFormat)
    check_numbers: Callable[[Table, int, Floats], None] | None = None  # Raises for an ambiguous column.
    categorical_columns: frozenset[int] = frozenset()  # Those that the file declares to hold categories.
    # Text columns that the reader has already factorized; `read_text` returns the same cells.
    coded_columns: dict[int, pd.Categorical[str]] = field(default_factory=dict)
    row_errors: Sequence[DataError | LimitError] = ()  # Of malformed training rows, which the table omits.
    line_noun: str = "line"  # What `line_numbers` counts.
    # The results of `ColumnReader`: the feature with its detected format, and the values.
    value_cache: dict[tuple[int, ColumnType], tuple[Feature, Floats]] = field(default_factory=dict)
    _factorizations: dict[int, tuple[Indices, Texts]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def header(self) -> Header:
        return Header(self.names, self.source)

    @property
    def is_sparse(self) -> bool:
        return self.matrix is not None and not isinstance(self.matrix, np.ndarray)

    def take(self, mask: Mask) -> Self:
        if mask.all():
            return self
        return replace(
            self,
            row_numbers=self.row_numbers[mask],
            line_numbers=None if self.line_numbers is None else self.line_numbers[mask],
            numeric_columns={column: values[mask] for column, values in self.numeric_columns.items()},
            coded_columns={column: cells[mask] for column, cells in self.coded_columns.items()},
            read_text=lambda column: self.read_text(column)[mask],
            matrix=None if self.matrix is None else self.matrix[mask],
            value_cache={key: (feature, values[mask]) for key, (feature, values) in self.value_cache.items()},
        )

    def format_row(self, row: SupportsIndex) -> str:
        if self.line_numbers is None:
            return f"row {self.row_numbers[row]}"
        return f"{self.line_noun} {self.line_numbers[row]}"

    def format_location(self, row: SupportsIndex, column: int) -> str:
        return f"{self.source}, {self.format_row(row)}, column {quote_text(self.names[column])}"

    def select_advice(self, for_file: Message, for_array: Message = "") -> Message:
        """Arrays come from the estimators, which lack the options that read files and select columns."""
        return for_array if self.line_numbers is None else for_file

    def factorize_column(self, column: int) -> tuple[Indices, Texts]:
        """Return each row's code, and the normalized text of each code; a missing value is ''."""
        if column not in self._factorizations:
            codes, originals = _factorize_cells(self._get_cells(column))
            missing = MISSING_SPELLINGS.union(self.na)
            texts = np.array(
                ["" if t in missing else t for t in map(normalize_cell, originals.tolist())], object
            )
            if self.na_numbers:
                values = parse_numbers(texts, self.decimal, self.file_format.thousands)
                texts[np.isin(values, self.na_numbers)] = ""
            self._factorizations[column] = codes, texts
        return self._factorizations[column]

    def get_cell(self, row: SupportsIndex, column: int) -> str:
        return normalize_cell(self._get_cells(column)[int(row)])

    def _get_cells(self, column: int) -> Any:
        return self.coded_columns[column] if column in self.coded_columns else self.read_text(column)

    def read_numbers(self, column: int) -> Floats:
        """Return NaN for a missing value, and infinity for a cell that is not a finite number."""
        if column in self.numeric_columns:
            values = np.asarray(self.numeric_columns[column], dtype=float)
            return np.where(np.isin(values, self.na_numbers), np.nan, values) if self.na_numbers else values
        codes, texts = self.factorize_column(column)
        signed = np.array([text.replace("\N{MINUS SIGN}", "-") for text in texts], dtype=object)
        values = parse_numbers(signed, self.decimal, self.file_format.thousands)
        return np.where(np.isnan(values) & (texts != ""), np.inf, values)[codes]

    @cached_property
    def na_numbers(self) -> list[float]:
        """The numbers in `na`, which match by value: -999 also matches -999.0."""
        texts = (normalize_decimal_mark(text, self.decimal) for text in self.na)
        return [float(text) for text in texts if NUMBER.fullmatch(text)]


def map_in_reader_threads[T, R](function: Callable[[T], R], items: Iterable[T], cell_count: int) -> list[R]:
    """Map a `function` that copies `cell_count` cells. Page faults dominate, and threads share them."""
    if cell_count < _MIN_THREADED_CELLS:
        return list(map(function, items))
    with ThreadPoolExecutor(READER_THREAD_COUNT) as executor:
        return list(executor.map(function, items))
