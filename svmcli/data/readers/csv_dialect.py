"""Detection of a CSV file's separator, title rows, header and number format from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from svmcli.data.cells import MISSING_SPELLINGS, NUMBER, is_value
from svmcli.data.readers.csv_header import classify_first_row, resembles_value
from svmcli.data.readers.number_format import NumberFormat, resolve_number_format
from svmcli.data.schema import Schema
from svmcli.data.table import (
    MAX_FILE_COLUMNS,
    Header,
    check_column_count,
    make_default_names,
    normalize_header_names,
)
from svmcli.errors import DataError, Message, Option
from svmcli.options import ReadOptions
from svmcli.utils.formatting import quote_text

_SEPARATORS = "\t;|,"  # In order of priority: commas also occur in numbers and in text.
_MAX_TITLE_ROWS = 50
_MIN_ALIGNED_FRACTION = 0.8  # Of rows with one width; the others are titles, or are reported as errors.
_SPACE_DELIMITED_QUOTES = re.compile(r'(?<!\S)"[^"\n]*"(?!\S)')
_RULE_CELL = re.compile(r":?-{3,}:?|:-+:?|-+:")
_GROUPED_DIGITS = re.compile(r"[-+]?\d{1,3}(?: \d{3})+(?:[.,]\d+)?|[+0]\d+(?: \d+)+")  # 1 200, +44 20 7946


@dataclass(frozen=True)
class CsvDialect:
    separator: str
    number_format: NumberFormat
    names: tuple[str, ...]
    has_header: bool
    header_line_count: int  # The lines before the first data row.
    header_line: bytes  # Empty unless a row that equals it cannot be data.
    sample: list[tuple[str, ...]]  # The first cells of each column.
    warnings: tuple[Message, ...]


class _Row(NamedTuple):
    start: int  # The index of its first line.
    stop: int
    cells: list[str]


def detect_dialect(lines: list[str], options: ReadOptions, source: str, schema: Schema | None) -> CsvDialect:
    """`schema` is the model's, if the file holds new rows."""
    for line in lines:
        if len(line) > MAX_FILE_COLUMNS:
            check_column_count(source, _count_cells(line, options.sep))
    separator = options.sep or _detect_separator(lines, options, schema)
    rows = _remove_header_rule(_split_rows(lines, separator))
    if not rows:
        raise DataError(t"{source} is empty. Check the export, and {Option('skip_rows')} if given.")
    detects_titles, has_header = options.skip_rows is None, options.header
    title_count = _count_title_rows(rows, has_header) if detects_titles else 0
    if has_header and separator in " \t" and _lacks_index_name(rows, lines):
        title_count, rows[0] = 0, rows[0]._replace(cells=["", *rows[0].cells])
    first, sample = rows[title_count], _sample_columns(rows[title_count:], has_header)
    check_column_count(source, len(sample))
    layout_warnings: list[Message] = []
    if has_header and detects_titles:
        kind = classify_first_row(first.cells[: len(sample)], sample, schema)
        names_option = Option("skip_rows", first.start)
        if kind == "ambiguous":
            raise DataError(
                t"{source}, line {first.start + 1}: {quote_text(separator.join(first.cells))} may be data or "
                t"column names. Pass {Option('header', False)} if it is data, or {names_option} if it holds "
                t"the names."
            )
        if kind == "data":
            has_header, title_count = False, min(title_count, _count_title_rows(rows, has_header=False))
            first, sample = rows[title_count], _sample_columns(rows[title_count:], has_header)
            naming = "matched by position" if schema else f"named x1 to x{len(sample)}"
            layout_warnings.append(
                t"Line {first.start + 1} is data, so the file has no header and its columns are {naming}; "
                t"{names_option} reads that line as names."
            )
    names = make_default_names(len(sample))
    if has_header:
        names = normalize_header_names(name.replace("\r", "\n") for name in first.cells[: len(sample)])
    features = schema.features if schema and schema.file_format else ()
    text_names = {feature.name for feature in features if feature.type == "text"}
    evidence = (cells for name, cells in zip(names, sample, strict=True) if name not in text_names)
    number_format, warnings = resolve_number_format(evidence, separator, options, schema)
    if title_count:
        title = quote_text(lines[rows[0].start].strip())
        layout_warnings.insert(0, f"Skipped the title above line {first.start + 1}: {title}.")
    has_distinct_header = has_header and len(names) > 1 and not any(map(resembles_value, first.cells))
    return CsvDialect(
        separator,
        number_format,
        names,
        has_header,
        header_line_count=first.stop if has_header else first.start,
        header_line=lines[first.start].removesuffix("\n").encode() if has_distinct_header else b"",
        sample=sample,
        warnings=(*layout_warnings, *warnings),
    )


def _remove_header_rule(rows: list[_Row]) -> list[_Row]:
    """Add to the header the row of dashes with which Markdown and SQL clients underline it."""
    cells = list(filter(None, rows[1].cells)) if len(rows) > 1 else []
    if len(cells) > 1 and all(map(_RULE_CELL.fullmatch, cells)):
        return [rows[0]._replace(stop=rows[1].stop), *rows[2:]]
    return rows


def _count_cells(line: str, separator: str | None) -> int:
    """Count the cells of a long line without splitting it."""
    unquoted = re.sub(r'"[^"]*+"', "", line).strip(_SEPARATORS + "\n")
    separator_count = max(map(unquoted.count, separator or _SEPARATORS))
    if separator == " " or not (separator or separator_count):
        is_space = np.frombuffer(unquoted.strip().encode(), np.uint8) <= ord(" ")
        separator_count = int(np.count_nonzero(is_space[:-1] & ~is_space[1:]))
    return separator_count + 1


def _lacks_index_name(rows: list[_Row], lines: list[str]) -> bool:
    """Whether the rows start with a row name that the header omits, as R's write.table saves them."""
    header, *body = rows
    if (
        not body
        or any(len(row.cells) != len(header.cells) + 1 for row in body)
        or any(map(is_value, header.cells))
    ):
        return False
    row_names = [row.cells[0] for row in body]
    are_quoted = all(lines[row.start].startswith('"') for row in rows) and len(set(row_names)) == len(body)
    return are_quoted or (len(header.cells) > 2 and row_names == [str(n) for n in range(1, len(rows))])


def _sample_columns(rows: list[_Row], has_header: bool) -> list[tuple[str, ...]]:
    """Return the data cells of each column. The first of `rows` determines the number of columns."""
    first, body = rows[0].cells, rows[has_header:]
    body_width = max((_get_trimmed_width(row.cells) for row in body), default=0)
    width = max(_get_trimmed_width(first), min(len(first), body_width))
    return list(zip(*((row.cells + [""] * width)[:width] for row in body), strict=True)) or [()] * width


def _split_rows(lines: list[str], separator: str) -> list[_Row]:
    """Return the rows that are not blank."""
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, start = [], 0
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_Row(start, reader.line_num, stripped))
            start = reader.line_num
    except csv.Error:
        pass  # A cell over the csv module's size limit ends the sample.
    return rows


def _detect_separator(lines: list[str], options: ReadOptions, schema: Schema | None) -> str:
    def score_separator(separator: str) -> int:
        """Count the rows that `separator` splits, if it splits most. Rows of the modal width count twice."""
        widths = [len(row.cells) for row in _split_rows(lines, separator)]
        width_counts = Counter(width for width in widths if width > 1)
        if not width_counts or (width_counts.total() * 2 < len(widths) and widths[-1] == 1):
            return 0
        return width_counts.total() + max(width_counts.values())

    text, marks = "".join(lines), [options.decimal, options.thousands]
    only_name = schema.feature_names[0] if schema and len(schema.features) == 1 else None
    if only_name and schema and schema.file_format:
        marks += [schema.file_format.decimal, schema.file_format.thousands]
    numbers_have_commas = "," in marks
    is_single_column = numbers_have_commas and '"' not in text and "," not in text.lstrip().partition("\n")[0]
    candidates = _SEPARATORS.replace(",", "") if is_single_column else _SEPARATORS
    scores = {separator: score_separator(separator) for separator in candidates if separator in text}
    best = max(scores, key=scores.__getitem__) if any(scores.values()) else None
    separator = best or (";" if numbers_have_commas else ",")
    if only_name and Header([text.lstrip().partition("\n")[0].strip('" ')], "").find_column(only_name) == 0:
        return separator  # One column, whose cells may contain spaces: 18 Aug 2024.
    if best and best not in _SPACE_DELIMITED_QUOTES.sub("", text) and _is_space_separated(lines, None):
        return " "  # `best` occurs only inside quoted cells.
    if best is None and only_name is None and _has_aligned_words(lines):
        return " "
    return " " if best in (None, "\t", ",") and _is_space_separated(lines, best) else separator


def _has_aligned_words(lines: list[str]) -> bool:
    """Whether all rows have the same number of words, and are not timestamps such as 2024-08-18 14:30."""
    rows = [row.cells for row in _split_rows(lines, " ")]
    return len(set(map(len, rows))) == 1 and len(rows[0]) > 1 and not is_value(" ".join(rows[-1]))


def _is_space_separated(lines: list[str], alternative: str | None) -> bool:
    """Whether runs of spaces and tabs split the rows better than `alternative`, the best other separator."""
    if alternative and not any(" " in line or "\t\t" in line for line in lines):
        return False
    rows = [row.cells for row in _split_rows(lines, " ") if not row.cells[0].startswith("#")]
    if not rows or len(rows[-1]) == 1:
        return False
    aligned_count = sum(len(row) == len(rows[-1]) for row in rows)
    is_mostly_aligned = aligned_count >= min(_MIN_ALIGNED_FRACTION * len(rows), max(len(rows) - 1, 3))
    if alternative is None:
        if len(rows[-1]) > 3 and aligned_count == len(rows) > 1:
            return True
        # Otherwise a single column of text or timestamps is plausible.
        has_numbers = any(map(NUMBER.fullmatch, (cell.replace(",", ".") for cell in rows[-1])))
        has_values = any(map(is_value, rows[-1])) and not is_value(" ".join(rows[-1]))
        return is_mostly_aligned and (has_numbers or has_values)
    other_rows = [row.cells for row in _split_rows(lines, alternative)]
    if alternative == ",":  # Below a header without commas, they may be decimal marks: 1,5 2,5.
        has_decimal_commas = all(is_value(cell) and cell[-1] != "," for cell in rows[-1] if "," in cell)
        return (
            is_mostly_aligned
            and has_decimal_commas
            and len(other_rows[0]) == 1
            and len(rows[0]) == len(rows[-1])
        )

    def has_several_numbers(cell: str) -> bool:
        number_count = sum(bool(NUMBER.fullmatch(part)) for part in cell.split())
        return (
            number_count > 1
            and NUMBER.fullmatch(cell.split()[1]) is not None
            and not _GROUPED_DIGITS.fullmatch(cell)
        )

    # A header that tabs split into as many names as cells shows that such a cell is one value.
    has_tab_header = len(rows[0]) != len(rows[-1]) and len(other_rows[0]) == len(other_rows[-1])
    has_ragged_tabs = aligned_count == len(rows) and len(set(map(len, other_rows))) > 1
    return has_ragged_tabs or (
        is_mostly_aligned and not has_tab_header and any(map(has_several_numbers, other_rows[-1]))
    )


def _get_trimmed_width(cells: list[str]) -> int:
    """Return the number of `cells` without the trailing empty ones."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1]), 0)


def _count_title_rows(rows: list[_Row], has_header: bool) -> int:
    """Count the leading rows that are comments, or that have too few cells to be the header."""
    widths = sorted(_get_trimmed_width(row.cells) for row in rows[len(rows) // 2 :])
    width = widths[len(widths) // 2]

    def is_title(row: _Row, next_row: _Row, *later_rows: _Row) -> bool:
        if row.cells[0].startswith("#") and len(row.cells) != len(next_row.cells):
            return True
        if not has_header:
            is_padded = _get_trimmed_width(row.cells) == 1 and resembles_value(rows[-1].cells[0])
            is_short = 2 * len(row.cells) <= width or (is_padded and width > 2)
            return is_short and not resembles_value(row.cells[0])
        name_count = sum(map(bool, row.cells)) + (not row.cells[0])  # An index column has no name.
        precedes_header = _is_name_row(next_row) and not all(map(_is_name_row, (row, *later_rows)))
        return name_count * 2 <= width or (name_count < width and precedes_header)

    count = 0
    while count < min(len(rows) - 1, _MAX_TITLE_ROWS) and is_title(*rows[count : count + 3]):
        count += 1
    if has_header and all(is_value(cell) for cell in rows[count].cells if cell):
        # A short row directly above numbers is the header; the width mismatch is reported later.
        return count - 1 if count and _is_short_header(rows[count - 1], rows[count]) else count
    return count


def _is_name_row(row: _Row) -> bool:
    names = row.cells[1 : _get_trimmed_width(row.cells)]
    return bool(names) and not any(name in MISSING_SPELLINGS or is_value(name) for name in names)


def _is_short_header(row: _Row, next_row: _Row) -> bool:
    is_comment = row.cells[0].startswith("#")
    is_sparse_data = all(map(is_value, filter(None, row.cells)))
    return (
        _get_trimmed_width(row.cells) > 1
        and row.stop == next_row.start
        and not (is_comment or is_sparse_data)
    )
