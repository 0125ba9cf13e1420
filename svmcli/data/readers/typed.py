"""The base class and the cell formatting of the readers of typed formats: ARFF and Parquet."""

from collections.abc import Callable, Sequence
from datetime import datetime, time, timedelta
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from svmcli.data.cells import Texts, format_times
from svmcli.data.readers.number_format import AmbiguousMarkChecker, resolve_number_format
from svmcli.data.schema import FileFormat, Schema
from svmcli.data.table import Header, Table
from svmcli.errors import Message
from svmcli.options import FitOptions, ReadOptions
from svmcli.utils.arrays import Floats, Indices


def format_value(value: Any) -> str:
    """Return a typed cell as CSV would hold it: 3 for 3.0, and ISO dates and times."""
    match value:
        case None:
            return ""
        case float():
            return "" if value != value else repr(value).removesuffix(".0")
        case datetime() if value.tzinfo is None and value.time() == time():
            return value.date().isoformat()
        case timedelta() if value >= timedelta():
            return str(format_times(np.array([value.total_seconds()]))[0])
        case bytes():
            return value.decode(errors="backslashreplace")
    return str(value)


def format_numbers(values: Floats) -> Texts:
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return np.array(list(map(format_value, distinct.tolist())), dtype=object)[codes]


class TypedReader:
    """The base of a `formats.Reader` whose file declares the name and the type of each column."""

    is_sparse_format = False
    line_noun = "line"
    _names: Sequence[str]
    _categorical_columns: frozenset[int]

    def __init__(
        self, options: ReadOptions, source: str, schema: Schema | None, fit_options: FitOptions | None
    ) -> None:
        self._options, self._source, self._schema, self._fit_options = options, source, schema, fit_options
        self._checker = AmbiguousMarkChecker(",", schema)
        self.warnings: list[Message] = []

    def read_header(self, with_target: bool = True) -> Header:
        return Header(self._names, self._source)

    def _build_table(
        self,
        row_number: int,
        line_numbers: Indices,
        numbers: dict[int, Floats],
        read_text: Callable[[int], Texts],
    ) -> Table:
        # The marks apply to numbers that are stored as text.
        (decimal, thousands, is_confirmed), _ = resolve_number_format([], ",", self._options, self._schema)
        return Table(
            self._source,
            self._names,
            np.arange(row_number, row_number + len(line_numbers)),
            line_numbers,
            numbers,
            read_text,
            decimal,
            self._options.na,
            file_format=FileFormat(decimal, thousands, ",", columns=tuple(self._names)),
            check_numbers=None if is_confirmed else partial(self._checker.check_column, set(numbers)),
            categorical_columns=self._categorical_columns,
            line_noun=self.line_noun,
        )
