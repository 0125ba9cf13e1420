"""The reader of Weka's ARFF format, dense or sparse. liac-arff parses the rows.

That library has no dates, truncates integer attributes, and rejects comments and tabs that Weka accepts.
It therefore receives normalized lines, in which every attribute that is not nominal is a string.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import arff
import numpy as np
import pandas as pd

from svmcli.data.cells import MISSING_SPELLINGS, PLACEHOLDER, Texts
from svmcli.data.problems import ErrorCollector
from svmcli.data.readers.arff_syntax import (
    TOKEN,
    UNCOMMENTED,
    Attribute,
    convert_date_pattern,
    parse_attribute,
)
from svmcli.data.readers.source import buffer_rows
from svmcli.data.readers.typed import TypedReader, format_numbers, format_value
from svmcli.data.schema import Schema
from svmcli.data.table import (
    MAX_SPARSE_COLUMNS,
    Table,
    check_cell_count,
    check_column_count,
    check_row_count,
    prefers_sparse_storage,
)
from svmcli.errors import DataError, LimitError, Option, SvmcliError
from svmcli.options import FitOptions, ReadOptions
from svmcli.utils.arrays import Indices
from svmcli.utils.formatting import quote_text

_CHUNK_CELLS = 200_000  # Bounds the memory of the cells' strings.


def is_arff_format(block: bytes) -> bool:
    return bool(re.match(rb"(?:\s++|%.*+)*+@(?:relation|attribute)\s", block, re.IGNORECASE))


@dataclass(frozen=True)
class _Chunk:
    line_numbers: Indices
    numbers: Any  # Rows × attributes, with 0 for an attribute that is not numeric. Sparse if the rows are.
    texts: dict[int, Texts]


class ArffReader(TypedReader):
    def __init__(
        self,
        blocks: Iterable[bytes],
        options: ReadOptions,
        source: str,
        schema: Schema | None,
        fit_options: FitOptions | None,
    ) -> None:
        super().__init__(options, source, schema, fit_options)
        if schema is None:
            blocks = buffer_rows(blocks, b"%@", self._check_row_count)
        self._errors = ErrorCollector()
        self._row = ""  # The last data line that the library received.
        self._lines = self._iter_lines(blocks)
        self._attributes = list(islice(self._iter_attributes(), MAX_SPARSE_COLUMNS + 1))
        if len(self._attributes) > MAX_SPARSE_COLUMNS:
            raise LimitError(f"{source} has more attributes than the limit of {MAX_SPARSE_COLUMNS:,}.")
        first_rows = list(islice(self._lines, 1))
        self._lines = chain(first_rows, self._lines)
        self._has_sparse_rows = any(row.startswith("{") for row in first_rows)
        if not self._has_sparse_rows:
            check_column_count(source, len(self._attributes))
        self._names = tuple(attribute.name for attribute in self._attributes)
        self._categorical_columns = frozenset(c for c, a in enumerate(self._attributes) if a.labels)
        self._is_numeric = np.array([attribute.type == "number" for attribute in self._attributes])
        self._text_columns = set(np.flatnonzero(~self._is_numeric).tolist())

    def read_table(self, label_columns: Collection[int]) -> Table:
        if not self._has_sparse_rows:
            check_cell_count(self._source, self._row_count * len(self._names))
        if not (chunks := list(self._iter_chunks(_CHUNK_CELLS, self._text_columns))):
            self._errors.raise_errors()
            raise DataError(f"{self._source} has no data rows after @data. Check the export.")
        is_sparse = False
        if self._has_sparse_rows:
            from scipy.sparse import vstack

            numbers = vstack([chunk.numbers for chunk in chunks])
            # Sparse storage has no text features.
            is_sparse = prefers_sparse_storage(numbers.shape[0], len(self._names), numbers.nnz) and (
                len(self._text_columns) <= 1 and self._text_columns <= set(label_columns)
            )
        else:
            numbers = np.concatenate([chunk.numbers for chunk in chunks])
        line_numbers = np.concatenate([chunk.line_numbers for chunk in chunks])
        texts = {c: np.concatenate([chunk.texts[c] for chunk in chunks]) for c in self._text_columns}
        table = self._convert_chunk(_Chunk(line_numbers, numbers, texts), 1, is_sparse, self._text_columns)
        return replace(table, row_errors=self._errors.errors)

    def iter_tables(
        self, max_row_count: int, columns: Collection[int], text_columns: Collection[int]
    ) -> Iterator[Table]:
        assert self._schema is not None
        is_sparse, row_number = self._has_sparse_rows and self._schema.is_sparse, 1
        header, features = self.read_header(), self._schema.features
        date_columns = {header.find_column(f.name) for f in features if f.type in ("date", "time")}
        for chunk in self._iter_chunks(max_row_count, self._text_columns.union(text_columns)):
            self._errors.raise_errors()
            yield self._convert_chunk(chunk, row_number, is_sparse, date_columns)
            row_number += len(chunk.line_numbers)
        self._errors.raise_errors()

    def _check_row_count(self, row_count: int) -> None:
        self._row_count = row_count
        check_row_count(self._source, row_count, self._fit_options)

    def _iter_lines(self, blocks: Iterable[bytes]) -> Iterator[str]:
        """Yield the lines that are not blank, without comments, and keep `_line_number` at the last one."""
        self._line_number = self._options.skip_rows or 0
        for block in blocks:
            for line in block.decode().split("\n")[:-1]:
                self._line_number += 1
                if "%" in line and (match := UNCOMMENTED.match(line)):
                    line = match[0]
                if line := line.strip():
                    yield line

    def _iter_attributes(self) -> Iterator[Attribute]:
        has_attribute = False
        for line in self._lines:
            if has_attribute and line.lower() == "@data":
                return
            if attribute := parse_attribute(line):
                has_attribute = True
                yield attribute
            elif not line.lower().startswith("@relation"):
                raise DataError(
                    f"{self._source}, line {self._line_number}: {quote_text(line)} is not an @attribute of "
                    "type numeric, string, date or {a, b}. Correct it; relational attributes are unsupported."
                )
        raise DataError(f"{self._source} has no @data line, so it is not a complete ARFF file.")

    def _iter_rows(self) -> Iterator[Any]:
        """Yield the cells of each valid row: a list or, for sparse rows, a dictionary by column."""
        header = [f"@attribute a{c} {attribute.declaration}" for c, attribute in enumerate(self._attributes)]
        return_type = arff.LOD_GEN if self._has_sparse_rows else arff.DENSE_GEN
        while True:  # The library stops at an invalid row, and is restarted after it.
            lines = chain(["@relation data", *header, "@data"], map(self._normalize_row, self._lines))
            try:
                yield from arff.load(lines, return_type=return_type)["data"]
                return
            except SvmcliError:
                raise
            except (arff.ArffException, ValueError, csv.Error) as error:
                if not self._row:
                    raise DataError(
                        f"{self._source} has an invalid nominal @attribute. Correct it."
                    ) from None
                self._errors.add_row_error(self._make_row_error(error))

    def _normalize_row(self, line: str) -> str:
        self._row = line
        if line.startswith("{"):
            return line
        if self._has_sparse_rows:
            return "{" + ",".join(f"{c} {cell}" for c, cell in enumerate(TOKEN.findall(line))) + "}"
        if line.count(",") + 1 != len(self._attributes) and ",," not in line:
            return ",".join(TOKEN.findall(line))  # White space also separates values.
        return line

    def _make_row_error(self, error: Exception) -> DataError:
        if isinstance(error, arff.BadNominalValue):
            value = error.message.removeprefix("Data value ").rpartition(" not found")[0]
            cause = f"has the value {quote_text(value)}, which its nominal attribute does not declare"
        elif re.search(r",\s*\{[\d.]+\}$", self._row):
            cause = "ends in an instance weight, which must be an attribute instead"
        elif isinstance(error, arff.BadDataFormat):
            cause = f"does not match the {len(self._attributes):,} attributes"
        else:
            cause = "is malformed; a value with a space or a quote needs quotes"
        return DataError(
            f"{self._source}, line {self._line_number}: {quote_text(self._row)} {cause}. Correct it."
        )

    def _iter_chunks(self, max_row_count: int, text_columns: Collection[int]) -> Iterator[_Chunk]:
        rows, line_numbers, cell_count = [], [], 0
        for row in self._iter_rows():
            rows.append(row)
            line_numbers.append(self._line_number)
            cell_count += len(row)
            if cell_count >= _CHUNK_CELLS or len(rows) == max_row_count:
                yield self._build_chunk(rows, np.array(line_numbers), text_columns)
                rows, line_numbers, cell_count = [], [], 0
        if rows:
            yield self._build_chunk(rows, np.array(line_numbers), text_columns)

    def _build_chunk(self, rows: list[Any], line_numbers: Indices, text_columns: Collection[int]) -> _Chunk:
        shape, lengths = (len(rows), len(self._names)), list(map(len, rows))
        row_indices = np.repeat(np.arange(len(rows)), lengths)
        if self._has_sparse_rows:
            columns = np.fromiter(chain.from_iterable(rows), np.intp)
            cells = np.fromiter(chain.from_iterable(row.values() for row in rows), object)
            texts = {
                c: np.array([row.get(c, omitted) or "" for row in rows], object)
                for c, omitted in ((c, self._attributes[c].omitted_text) for c in text_columns)
            }
        else:
            columns = np.tile(np.arange(shape[1]), shape[0])
            cells = np.fromiter(chain.from_iterable(rows), object)
            texts = {c: np.array([row[c] or "" for row in rows], object) for c in text_columns}
        values, is_numeric = np.zeros(len(cells)), self._is_numeric[columns]
        values[is_numeric] = pd.to_numeric(cells[is_numeric], errors="coerce")
        for index in np.flatnonzero(~np.isfinite(values)):
            cell = cells[index] or ""
            if not (cell in MISSING_SPELLINGS or cell in self._options.na or PLACEHOLDER.fullmatch(cell)):
                location = self._format_location(line_numbers[row_indices[index]], columns[index])
                advice = t"Correct it, or pass {Option('na', cell)} to read it as missing."
                self._errors.add_row_error(
                    DataError(t"{location}: {quote_text(cell)} is not a number. {advice}")
                )
            values[index] = np.nan
        if not self._has_sparse_rows:
            return _Chunk(line_numbers, values.reshape(shape), texts)
        from scipy.sparse import csr_array

        matrix = csr_array((values[is_numeric], (row_indices[is_numeric], columns[is_numeric])), shape=shape)
        return _Chunk(line_numbers, matrix, texts)

    def _convert_chunk(
        self, chunk: _Chunk, row_number: int, is_sparse: bool, date_columns: Collection[int | None]
    ) -> Table:
        matrix, numbers = chunk.numbers, {}
        is_sparse = is_sparse and not np.isnan(matrix.data).any()  # Sparse storage has no missing values.
        if not is_sparse:
            check_cell_count(self._source, matrix.shape[0] * matrix.shape[1])
            matrix = matrix.toarray() if self._has_sparse_rows else matrix
            numbers = {column: matrix[:, column] for column in np.flatnonzero(self._is_numeric).tolist()}
        dates = {c: self._convert_dates(chunk, c) for c in chunk.texts if c in date_columns}
        texts = chunk.texts | dates

        def read_text(column: int) -> Texts:
            if column in texts:
                return texts[column]
            return format_numbers(matrix[:, [column]].toarray().ravel() if is_sparse else numbers[column])

        table = self._build_table(row_number, chunk.line_numbers, numbers, read_text)
        return replace(table, matrix=matrix) if is_sparse else table

    def _convert_dates(self, chunk: _Chunk, column: int) -> Texts:
        """Return the cells in ISO format. Those of an attribute without a date pattern are unchanged."""
        texts, pattern = chunk.texts[column], self._attributes[column].date_pattern
        if not pattern:
            return texts
        directives = convert_date_pattern(pattern)
        has_zone = "%z" in directives.lower()
        try:
            dates = pd.to_datetime(pd.Series(texts), format=directives, errors="coerce", utc=has_zone)
        except ValueError, re.PatternError:
            dates = pd.Series(pd.NaT, range(len(texts)))
        if (is_invalid := dates.isna().to_numpy() & (texts != "")).any():
            row = is_invalid.argmax()
            raise DataError(
                f"{self._format_location(chunk.line_numbers[row], column)}: {quote_text(texts[row])} does "
                f"not match the attribute's date pattern {quote_text(pattern)}. Correct one of them."
            )
        cells = dates.dt.time if not re.search("%[YymbBdj]", directives) else dates
        return np.array(
            [format_value(cell) if text else "" for cell, text in zip(cells, texts, strict=True)], object
        )

    def _format_location(self, line_number: int, column: int) -> str:
        return f"{self._source}, line {line_number}, column {quote_text(self._names[column])}"
