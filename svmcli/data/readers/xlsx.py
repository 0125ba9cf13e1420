"""The .xlsx reader. openpyxl reads the cells, and the CSV reader finds the title, header and types."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from svmcli.data.readers.csv import CsvReader
from svmcli.data.readers.number_format import make_ambiguous_point_error, resolve_number_format
from svmcli.data.readers.source import BLOCK_CHARACTERS, Source
from svmcli.data.readers.typed import format_value
from svmcli.data.schema import Schema
from svmcli.errors import DataError, LimitError, Option
from svmcli.options import FitOptions, ReadOptions
from svmcli.utils.formatting import format_list, quote_text, suggest_name

# Of one uncompressed part. A worksheet is streamed, but shared strings and styles are loaded whole.
MAX_WORKSHEET_BYTES, MAX_LOADED_PART_BYTES = 2_000_000_000, 100_000_000
_MAX_WORKSHEET_ROWS = 1_048_576  # The format's own limit.
_SAMPLE_ROW_COUNT = 1000
_WIDTH_SAMPLE_ROW_COUNT = 100
_AMBIGUOUS_TEXT = re.compile(r"\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*")


def open_workbook(
    source: Source, options: ReadOptions, schema: Schema | None, fit_options: FitOptions | None
) -> CsvReader:
    with source.translate_library_errors(".xlsx"):
        stream = source.open_seekable()
        _check_archive(stream, source.name)
        workbook = _load_workbook(stream, data_only=True)
        sheet = _select_sheet(workbook, options.sheet, schema, source.name)
    rows: Iterator[list[Any]] = islice(_iter_rows(source, stream, sheet), options.skip_rows, None)
    sample = list(islice(rows, _SAMPLE_ROW_COUNT))
    # Only numbers that are stored as text depend on the marks.
    texts = [cell.strip() for row in sample for cell in row if isinstance(cell, str)]
    (decimal, thousands, is_confirmed), format_warnings = resolve_number_format([texts], ",", options, schema)
    if not is_confirmed:
        rows = _check_no_ambiguous_text(chain(sample, rows), source.name, (options.skip_rows or 0) + 1)
    width = max(map(len, sample), default=0)
    blocks = _iter_csv_blocks(chain(sample, rows) if is_confirmed else rows, width, decimal)
    options = replace(options, sep=",", decimal=decimal, thousands=thousands)
    reader = CsvReader(next(blocks), blocks, options, source.name, schema, fit_options, sheet.title)
    reader.warnings += format_warnings
    return reader


def _check_archive(stream: Any, source: str) -> None:
    parts = zipfile.ZipFile(stream).infolist()
    if not any(part.filename.startswith("xl/") and part.filename.endswith(".xml") for part in parts):
        raise DataError(
            f"{source} is a ZIP archive, but not an .xlsx workbook. Extract the table, or save it as .xlsx."
        )
    for part in parts:
        is_loaded = part.filename.endswith((".xml", ".rels")) and not any(
            name in part.filename for name in ("worksheets/sheet", "pivotCache", "calcChain")
        )
        if part.file_size > (limit := MAX_LOADED_PART_BYTES if is_loaded else MAX_WORKSHEET_BYTES):
            raise LimitError(
                f"{source}: the part {quote_text(part.filename)} expands to {part.file_size:,} bytes, and "
                f"the limit is {limit:,}. Save the sheet as CSV."
            )


def _load_workbook(stream: Any, data_only: bool) -> Any:
    """With `data_only`, a formula's cell holds the result that was saved with it."""
    from openpyxl import load_workbook

    # openpyxl warns of features, such as data validation, that it would lose in saving.
    warnings.filterwarnings("ignore", module=r"openpyxl\.")
    workbook = load_workbook(stream, read_only=True, data_only=data_only, keep_links=False)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # Some programs record a wrong size, which would truncate the table.
    return workbook


def _select_sheet(workbook: Any, requested: str | None, schema: Schema | None, source: str) -> Any:
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if requested is not None:
        for name, sheet in sheets.items():
            if name.strip().casefold() == requested.strip().casefold():
                return sheet
        raise DataError(
            f"{source} has no sheet {quote_text(requested)}.{suggest_name(requested, list(sheets))} "
            f"Its sheets are {format_list(list(sheets))}."
        )
    widths = {name: _measure_width(sheet) for name, sheet in sheets.items() if sheet.sheet_state == "visible"}
    names = [name for name, width in widths.items() if width]
    if schema and schema.file_format and schema.file_format.sheet in names:
        return sheets[schema.file_format.sheet]
    if len(names) == 1:
        return sheets[names[0]]
    if not names:
        raise DataError(f"{source} is empty: no visible sheet has a value. Check the export.")
    raise DataError(
        t"{source} has {len(names)} sheets with data: {format_list(names)}. Select one, as in "
        t"{Option('sheet', max(names, key=widths.__getitem__))}."
    )


def _measure_width(sheet: Any) -> int:
    """Return the largest count of values in one of the first rows that are not blank."""
    counts = (sum(cell is not None for cell in row) for row in islice(sheet.values, _MAX_WORKSHEET_ROWS))
    return max(islice(filter(None, counts), _WIDTH_SAMPLE_ROW_COUNT), default=0)


def _iter_rows(source: Source, stream: Any, sheet: Any) -> Iterator[list[Any]]:
    """Yield the values of each row of `sheet`, without trailing empty cells."""

    def iter_formula_rows() -> Iterator[tuple[int, tuple[Any, ...]]]:
        yield from enumerate(_load_workbook(stream, data_only=False)[sheet.title].values, 1)

    formula_rows = iter_formula_rows()  # A second pass, which advances only to rows with a valueless cell.
    with source.translate_library_errors(".xlsx"):
        for row_number, row in enumerate(sheet.iter_rows(), 1):
            if row_number > _MAX_WORKSHEET_ROWS:
                raise LimitError(
                    f"{source.name} exceeds a worksheet's limit of {_MAX_WORKSHEET_ROWS:,} rows."
                )
            if valueless := [c for c in row if c.value is None and c.data_type == "n" and hasattr(c, "row")]:
                formulas = next(cells for number, cells in formula_rows if number == row_number)
                if cell := next((c for c in valueless if formulas[c.column - 1] is not None), None):
                    raise DataError(
                        f"{source.name}, cell {cell.coordinate}: the formula has no saved result. Open the "
                        "workbook in a spreadsheet program and save it."
                    )
            cells = [cell.value for cell in row]
            while cells and (cells[-1] is None or not str(cells[-1]).strip()):
                cells.pop()
            yield cells


def _check_no_ambiguous_text(
    rows: Iterator[list[Any]], source: str, first_number: int
) -> Iterator[list[Any]]:
    for row_number, row in enumerate(rows, first_number):
        if text := next((c for c in row if isinstance(c, str) and _AMBIGUOUS_TEXT.fullmatch(c)), None):
            raise make_ambiguous_point_error(f"{source}, line {row_number}", text)
        yield row


def _format_cell(value: Any, decimal: str) -> str:
    text = format_value(value)
    # One line for each row, so that line numbers are row numbers. `CsvReader` restores the line feeds.
    return text.replace(".", decimal) if isinstance(value, float) else text.replace("\n", "\r")


def _iter_csv_blocks(rows: Iterator[list[Any]], width: int, decimal: str) -> Iterator[bytes]:
    """Yield `rows` as CSV, padded to `width`."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        cells = [_format_cell(value, decimal) for value in row]
        writer.writerow(cells + [""] * (width - len(cells)) if cells or width > 1 else ())
        if text.tell() > BLOCK_CHARACTERS:
            yield text.getvalue().encode()
            text.seek(0)
            text.truncate()
    yield text.getvalue().encode()
