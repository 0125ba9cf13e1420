"""The CSV reader, which parses validated records with pandas' C parser."""

import copy
import io
import re
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from svmcli.data.cells import MISSING_SPELLINGS, NUMBER, Texts, normalize_decimal_mark
from svmcli.data.readers.csv_dialect import detect_dialect
from svmcli.data.readers.csv_header import infer_names, matches_by_position
from svmcli.data.readers.csv_records import RecordScanner
from svmcli.data.readers.number_format import AmbiguousMarkChecker
from svmcli.data.readers.source import sample_lines
from svmcli.data.schema import FileFormat, Schema
from svmcli.data.table import (
    READER_THREAD_COUNT,
    Header,
    Table,
    check_cell_count,
    check_row_count,
    map_in_reader_threads,
)
from svmcli.errors import DataError, Message
from svmcli.options import FitOptions, ReadOptions
from svmcli.utils.arrays import Indices
from svmcli.utils.formatting import format_count

_MAX_THREADED_COLUMNS = 5000  # Above this, per-column work holds the GIL, and a second thread is slower.
_MAX_SINGLE_PASS_COLUMNS = 300  # Above this, per-column options cost pandas more than a second pass.
# Beyond these sizes, blocks are parsed only after the whole file is known to be within the limits.
_MAX_EAGER_ROWS, _MAX_EAGER_CELLS = 2_000_000, 20_000_000
_THREE_DECIMALS = re.compile(rb"\.\d{3}(?!\d)")


@dataclass(frozen=True)
class _ParsedChunk:
    text: bytes  # Retained, because the original text of a numeric column may be requested later.
    line_numbers: Indices
    numbers: dict[int, NDArray[Any]]
    texts: dict[int, Any]  # Object arrays, or instances of `pd.Categorical`.
    float_columns: set[int]  # Those of `numbers` with a decimal mark, an exponent or a missing value.


class CsvReader:
    """Implements `formats.Reader`."""

    is_sparse_format = False

    def __init__(
        self,
        first_block: bytes,
        blocks: Iterable[bytes],
        options: ReadOptions,
        source: str,
        schema: Schema | None,
        fit_options: FitOptions | None,
        sheet: str | None = None,
    ) -> None:
        self._fit_options, self._sheet = fit_options, sheet
        self._source, self._options, self._schema = source, options, schema
        self._dialect = dialect = detect_dialect(sample_lines(first_block), options, source, schema)
        self._checker = AmbiguousMarkChecker(dialect.separator, schema)
        self._names = dialect.names
        self._na_values = [*MISSING_SPELLINGS, *(text for text in options.na if not NUMBER.fullmatch(text))]
        body = chain([first_block.split(b"\n", dialect.header_line_count)[-1]], blocks)
        first_line_number = (options.skip_rows or 0) + dialect.header_line_count + 1
        self._scanner = RecordScanner(dialect, first_line_number, source)
        self._blocks = self._scanner.iter_blocks(body)
        self.warnings: list[Message] = list(dialect.warnings)

    def read_header(self, with_target: bool = True) -> Header:
        schema, dialect = self._schema, self._dialect
        if schema and not dialect.has_header:
            self._names = infer_names(dialect.sample, schema, with_target, self._source)
        elif schema and matches_by_position(Header(self._names, self._source), schema):
            aliases = infer_names(dialect.sample, schema, with_target, self._source)
            self.warnings.append(
                "The model was trained without a header, so columns are matched by position."
            )
            return Header(self._names, self._source, aliases)
        return Header(self._names, self._source)

    def read_table(self, label_columns: Collection[int]) -> Table:
        columns = range(len(self._names))
        text_columns = {
            column
            for column in columns
            if self._starts_with_text(column)
            or (column in label_columns and self._has_repeated_cells(column))
        }
        # The parser releases the GIL, so blocks are parsed while later ones are validated.
        executor = ThreadPoolExecutor(1 if len(columns) > _MAX_THREADED_COLUMNS else READER_THREAD_COUNT)
        parse = partial(self._parse_chunk, columns=columns, text_columns=text_columns)
        futures, deferred, row_count = [], [], 0
        try:
            for block in (block for block in self._blocks if block.text):
                row_count += len(block.line_numbers)
                check_row_count(self._source, row_count, self._fit_options)
                check_cell_count(self._source, row_count * len(columns))
                if row_count * len(columns) <= _MAX_EAGER_CELLS and row_count <= _MAX_EAGER_ROWS:
                    futures.append(executor.submit(parse, block.text, block.line_numbers))
                else:
                    deferred.append((block.text, block.line_numbers))
            futures += [executor.submit(parse, *block) for block in deferred]
            chunks = [future.result() for future in futures]
        finally:
            executor.shutdown(cancel_futures=True)
        if not chunks:
            self._scanner.errors.raise_errors()
            raise DataError(f"{self._source} has a header and no data rows. Check the export.")
        self._warn_of_skipped_lines()
        return copy.replace(self._build_table(chunks, 1, columns), row_errors=self._scanner.errors.errors)

    def iter_tables(
        self, max_row_count: int, columns: Collection[int], text_columns: Collection[int]
    ) -> Iterator[Table]:
        row_number, blank_count, interior_blank_count = 1, 0, 0
        for block in self._blocks:
            self._scanner.errors.raise_errors()
            for text, line_numbers in block.iter_chunks(max_row_count):
                chunk = self._parse_chunk(text, line_numbers, columns, text_columns)
                yield self._build_table([chunk], row_number, columns)
                row_number += len(line_numbers)
                interior_blank_count = blank_count + int(
                    block.blank_line_numbers.searchsorted(line_numbers[-1])
                )
            blank_count += len(block.blank_line_numbers)
        self._warn_of_skipped_lines()
        if interior_blank_count:  # Trailing blank rows do not misalign the output.
            self.warnings.append(
                f"Skipped {format_count(interior_blank_count, 'blank row')}, with no line of output."
            )

    def _warn_of_skipped_lines(self) -> None:
        if count := self._scanner.skipped_count:
            self.warnings.append(
                f"Skipped {format_count(count, 'line')} with a comment or a repeated header "
                f"(first: line {self._scanner.first_skipped_line_number})."
            )

    def _starts_with_text(self, column: int) -> bool:
        first = next((cell for cell in self._dialect.sample[column] if cell not in self._na_values), "0")
        return not NUMBER.fullmatch(normalize_decimal_mark(first, self._dialect.number_format.decimal))

    def _has_repeated_cells(self, column: int) -> bool:
        cells = self._dialect.sample[column]
        return 2 * len(set(cells)) <= len(cells)

    @cached_property
    def _low_cardinality_columns(self) -> set[int]:
        """The columns of few distinct words, which the parser can factorize without creating each string."""
        return {
            c for c in range(len(self._names)) if self._starts_with_text(c) and self._has_repeated_cells(c)
        }

    def _build_table(self, chunks: list[_ParsedChunk], row_number: int, columns: Collection[int]) -> Table:
        numeric_columns = [column for column in columns if all(column in chunk.numbers for chunk in chunks)]
        pieces = [[chunk.numbers[column] for chunk in chunks] for column in numeric_columns]
        cell_count = len(pieces) * sum(len(chunk.line_numbers) for chunk in chunks[1:])
        arrays = map_in_reader_threads(_concatenate_arrays, pieces, cell_count)
        numbers = dict(zip(numeric_columns, arrays, strict=True))
        texts = {c: _concatenate_arrays([chunk.texts[c] for chunk in chunks]) for c in chunks[0].texts}
        coded_columns = {
            column: cells for column, cells in texts.items() if isinstance(cells, pd.Categorical)
        }
        # Type inference has discarded the text of these columns: TRUE became a bool, and NA became NaN.
        mixed_columns = set(columns) - set(numbers) - set(texts)
        raw_chunks = [(chunk.text, chunk.line_numbers) for chunk in chunks]

        def read_text(column: int) -> Texts:
            if column not in texts:
                requested = mixed_columns if column in mixed_columns else {column}
                reparsed = [self._parse_chunk(*raw, requested, requested) for raw in raw_chunks]
                texts.update(
                    {c: _concatenate_arrays([chunk.texts[c] for chunk in reparsed]) for c in requested}
                )
            texts[column] = cells = np.asarray(texts[column], dtype=object)
            return cells

        line_numbers = _concatenate_arrays([chunk.line_numbers for chunk in chunks])
        decimal, thousands, is_confirmed = self._dialect.number_format
        file_format, check_numbers = FileFormat(decimal, thousands, self._dialect.separator), None
        if not is_confirmed:
            float_columns = set().union(*(chunk.float_columns for chunk in chunks))
            has_three_decimals = any(_THREE_DECIMALS.search(chunk.text) for chunk in chunks)
            point_columns = float_columns if has_three_decimals else set()
            check_numbers = partial(self._checker.check_column, set(numbers) - point_columns)
            has_fractions = point_columns or any(
                (np.floor(numbers[c]) < numbers[c]).any() for c in float_columns & set(numbers)
            )
            file_format = FileFormat(decimal if has_fractions else None, thousands)
        return Table(
            self._source,
            self._names,
            np.arange(row_number, row_number + len(line_numbers)),
            line_numbers,
            numbers,
            read_text,
            decimal,
            self._options.na,
            file_format=copy.replace(file_format, sheet=self._sheet, columns=self._names),
            check_numbers=check_numbers,
            coded_columns=coded_columns,
        )

    def _parse_chunk(
        self, text: bytes, line_numbers: Indices, columns: Collection[int], text_columns: Collection[int]
    ) -> _ParsedChunk:
        inferred = [column for column in columns if column not in text_columns]
        if len(inferred) > _MAX_SINGLE_PASS_COLUMNS:
            arrays = self._read_columns(text, inferred, na_values=self._na_values)
            arrays |= self._read_columns(text, text_columns, dtype=object) if text_columns else {}
        else:
            dtypes = {c: "category" if c in self._low_cardinality_columns else object for c in text_columns}
            na_values = dict.fromkeys(inferred, self._na_values)
            arrays = self._read_columns(text, columns, dtype=dtypes, na_values=na_values)
            # If all categories of a chunk are numbers or booleans, pandas converts them: 007 to 7.
            if converted := [c for c in text_columns if _has_converted_categories(arrays[c])]:
                arrays |= self._read_columns(text, converted, dtype=object)
        numbers = {c: arrays[c].astype(float, copy=False) for c in inferred if arrays[c].dtype.kind in "iuf"}
        float_columns = {column for column in numbers if arrays[column].dtype.kind == "f"}
        return _ParsedChunk(text, line_numbers, numbers, {c: arrays[c] for c in text_columns}, float_columns)

    def _read_columns(self, text: bytes, columns: Collection[int], **options: Any) -> dict[Any, Any]:
        if self._sheet:
            text = text.replace(b"\r", b"\n")  # See `xlsx._format_cell`.
        separator = self._dialect.separator
        has_initial_space = b" " in text and (
            text.startswith(b" ") or b"\n " in text or f"{separator} ".encode() in text
        )
        frame = pd.read_csv(
            io.BytesIO(text),
            sep=separator,
            decimal=self._dialect.number_format.decimal,
            header=None,
            names=range(len(self._names)),
            usecols=sorted(columns),
            index_col=False,
            keep_default_na=False,
            skipinitialspace=has_initial_space,  # It disables the faster tokenizer.
            skip_blank_lines=False,
            low_memory=False,
            **options,
        )
        return {
            c: cells.array if cells.dtype == "category" else cells.to_numpy() for c, cells in frame.items()
        }


def _has_converted_categories(cells: Any) -> bool:
    return isinstance(cells, pd.Categorical) and bool(
        cells.categories.inferred_type != "string" or cells.isna().any()
    )


def _concatenate_arrays(arrays: list[Any]) -> Any:
    """Like `np.concatenate`, without copying a single array or expanding categoricals."""
    if len(arrays) == 1:
        return arrays[0]
    if all(isinstance(array, pd.Categorical) for array in arrays):
        return union_categoricals(arrays)
    return np.concatenate(arrays)
