"""Location and validation of the records of CSV text.

pandas silently pads a short row and does not report line numbers. This module therefore finds and checks
the records with array operations, and pandas receives only rows that match the header.
"""

import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from svmcli.data.problems import ErrorCollector
from svmcli.data.readers.csv_dialect import CsvDialect
from svmcli.data.readers.source import MAX_ROW_BYTES
from svmcli.errors import DataError, Option
from svmcli.utils.arrays import Indices, Mask
from svmcli.utils.formatting import format_count, quote_text

_COMMENT = re.compile(rb"#+ .*|\(\d+ rows?(?: affected)?\) *")  # The latter ends the output of an SQL client.


@dataclass(frozen=True)
class RecordBlock:
    text: bytes
    stops: Indices  # The offset after each row.
    line_numbers: Indices  # Of each row's first line.
    blank_line_numbers: Indices  # Of skipped lines that have the width of a row.

    def iter_chunks(self, max_row_count: int) -> Iterator[tuple[bytes, Indices]]:
        """Yield the text and the line numbers of consecutive rows."""
        for first in range(0, len(self.stops), max_row_count):
            rows, start = slice(first, first + max_row_count), self.stops[first - 1] if first else 0
            yield self.text[start : self.stops[rows][-1]], self.line_numbers[rows]


class _UnclosedQuoteError(Exception):
    def __init__(self, offset: int) -> None:
        self.offset = offset


class RecordScanner:
    """Yields the valid rows of a file, and adds an error to `errors` for each of the others."""

    def __init__(self, dialect: CsvDialect, line_number: int, source: str) -> None:
        self._dialect, self._line_number, self._source = dialect, line_number, source
        self.errors = ErrorCollector()
        self.skipped_count = self.first_skipped_line_number = 0  # Of comments and repeated headers.

    def iter_blocks(self, blocks: Iterable[bytes]) -> Iterator[RecordBlock]:
        text = b""
        for block in blocks:
            text += _collapse_spaces(block) if self._dialect.separator == " " else block
            text = yield from self._scan_text(text, is_last=False)
            if len(text) > MAX_ROW_BYTES:
                self.errors.errors.append(self._make_unclosed_quote_error(self._line_number))
                self.errors.raise_errors()
        yield from self._scan_text(text, is_last=True)

    def _scan_text(self, text: bytes, is_last: bool) -> Generator[RecordBlock, None, bytes]:
        """Yield the complete rows of `text`, and return the start of a row that continues after it."""
        separator = self._dialect.separator
        text, quote_offsets = self._remove_unclosed_quotes(text, is_last)
        ends = newlines = _find_offsets(text, "\n")
        is_separator = np.frombuffer(text, np.uint8) == ord(separator)
        if len(quote_offsets):
            lengths = np.diff(quote_offsets, prepend=0, append=len(text))
            is_unquoted = np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)
            ends = newlines[is_unquoted[newlines]]
            is_separator &= is_unquoted
        if not len(ends):
            return text
        length, starts = int(ends[-1]) + 1, np.concatenate([[0], ends[:-1] + 1])
        line_indices = np.arange(len(ends)) if ends is newlines else newlines.searchsorted(starts)
        yield self._validate_records(
            text[:length], starts, ends, is_separator, self._line_number + line_indices
        )
        self._line_number += int(newlines.searchsorted(length))
        return text[length:]

    def _remove_unclosed_quotes(self, text: bytes, is_last: bool) -> tuple[bytes, Indices]:
        """Return `text` with each such line emptied, and the start and end offsets of its quoted cells."""
        separator = self._dialect.separator
        while b'"' in text:
            offsets = None if is_last else _find_paired_quotes(text, separator)
            try:
                return text, _find_quoted_spans(text, separator, is_last) if offsets is None else offsets
            except _UnclosedQuoteError as error:
                line_number = self._line_number + text.count(b"\n", 0, error.offset)
                self.errors.add_row_error(self._make_unclosed_quote_error(line_number))
                start, stop = text.rfind(b"\n", 0, error.offset) + 1, text.index(b"\n", error.offset)
                text = text[:start] + text[stop:]
        return text, np.empty(0, np.intp)

    def _validate_records(
        self, text: bytes, starts: Indices, ends: Indices, is_separator: Mask, line_numbers: Indices
    ) -> RecordBlock:
        """Remove blank rows, comments, repeated headers and rows with the wrong number of cells."""
        width = len(self._dialect.names)
        first_separators = np.concatenate([[0], _compute_prefix_counts(is_separator, ends)])
        cell_counts = np.diff(first_separators) + 1
        # pandas writes a missing value in a single-column file as "", which is not a blank row.
        padding = b" \t" + self._dialect.separator.encode() + (b'"' if width > 1 else b"")
        is_blank = _find_blank_rows(text, starts, padding)
        is_ragged = (cell_counts < width) & ~is_blank
        # A long row is valid if its extra cells are empty.
        long_rows = np.flatnonzero((cell_counts > width) & ~is_blank)
        separators = np.flatnonzero(is_separator) if len(long_rows) else long_rows
        extra_starts = separators[first_separators[long_rows] + width - 1]
        has_extra_text = ends[long_rows] - extra_starts > cell_counts[long_rows] - width
        for row, start in zip(long_rows[has_extra_text], extra_starts[has_extra_text], strict=True):
            is_ragged[row] = bool(text[start : ends[row]].strip(padding + b'"'))
        is_skipped = self._find_repeated_headers(text, starts, ends)
        for row in np.flatnonzero(is_ragged):
            if _COMMENT.fullmatch(text, starts[row], ends[row]):
                is_skipped[row] = True
                continue
            self.errors.add_row_error(self._make_ragged_row_error(line_numbers[row], int(cell_counts[row])))
        if is_skipped.any():
            self.first_skipped_line_number = self.first_skipped_line_number or line_numbers[is_skipped][0]
            self.skipped_count += int(is_skipped.sum())
        is_valid, lengths = ~(is_blank | is_ragged | is_skipped), ends + 1 - starts
        if is_valid.all():
            return RecordBlock(text, ends + 1, line_numbers, line_numbers[:0])
        text = np.frombuffer(text, np.uint8)[np.repeat(is_valid, lengths)].tobytes()
        blank_line_numbers = line_numbers[is_blank & (cell_counts == width)]
        return RecordBlock(text, np.cumsum(lengths[is_valid]), line_numbers[is_valid], blank_line_numbers)

    def _find_repeated_headers(self, text: bytes, starts: Indices, ends: Indices) -> Mask:
        """Concatenated files repeat the header's line."""
        header = self._dialect.header_line
        is_header = (ends - starts == len(header)) & bool(header)
        rows, characters = np.flatnonzero(is_header), np.frombuffer(text, np.uint8)
        is_header[rows] = False
        for offset, character in enumerate(header):
            if not len(rows := rows[characters[starts[rows] + offset] == character]):
                break
        is_header[rows] = True
        return is_header

    def _make_unclosed_quote_error(self, line_number: int) -> DataError:
        return DataError(
            f'{self._source}, line {line_number}: a quote (") opens in this row and is not closed. '
            "Close or remove it."
        )

    def _make_ragged_row_error(self, line_number: int, cell_count: int) -> DataError:
        names, separator = self._dialect.names, self._dialect.separator
        if cell_count < len(names):
            problem = f"it ends before column {quote_text(names[cell_count])}. Complete or delete the row"
        else:
            problem = f"it continues after column {quote_text(names[-1])}. Put quotes around a cell with"
            problem += f" {separator!r}"
        options = t"{Option('sep')}, {Option('decimal')} or {Option('skip_rows')}"
        advice = "" if self.errors.errors else t" If the dialect was misdetected, pass {options}."
        return DataError(
            t"{self._source}, line {line_number}: the row has {format_count(cell_count, 'cell')}, but the "
            t"table has {format_count(len(names), 'column')}; {problem}.{advice}"
        )


def _collapse_spaces(block: bytes) -> bytes:
    """Separate cells by one space. Spaces inside quotes are text."""
    if b'"' in block:
        block = re.sub(rb'(?<!\S)("(?:[^"\n]|"")*+")|[ \t]+', lambda match: match[1] or b" ", block)
    else:
        block = re.sub(rb"[ \t]{2,}|\t", b" ", block)
    return block.replace(b"\n ", b"\n").replace(b" \n", b"\n").removeprefix(b" ")


def _find_offsets(text: bytes, character: str) -> Indices:
    return np.flatnonzero(np.frombuffer(text, np.uint8) == ord(character))


def _compute_prefix_counts(mask: Mask, offsets: Indices) -> Indices:
    """Return `mask[:offset].sum()` for each offset. Counting in 64-bit words is faster than `cumsum`."""
    words = np.frombuffer(
        np.packbits(mask, bitorder="little").tobytes() + bytes(8), "<u8", len(mask) // 64 + 1
    )
    word_indices, bit_indices = offsets >> 6, (offsets & 63).astype(np.uint64)
    totals = np.cumsum(np.bitwise_count(words), dtype=np.intp)
    return np.asarray(totals[word_indices] - np.bitwise_count(words[word_indices] >> bit_indices))


def _find_paired_quotes(text: bytes, separator: str) -> Indices | None:
    """Return the offsets of the quotes if they alternately open and close cells, as in RFC 4180."""
    quotes, characters = _find_offsets(text, '"'), np.frombuffer(text, np.uint8)
    outer_neighbors = np.concatenate([characters[quotes[::2] - 1], characters[quotes[1::2] + 1]])
    return quotes if np.isin(outer_neighbors, list(f'{separator}"\n'.encode())).all() else None


def _find_quoted_spans(text: bytes, separator: str, is_last: bool) -> Indices:
    """Return the start and end offsets of quoted cells. A quote inside a cell, as in 5", is text."""
    escaped = re.escape(separator).encode()
    quoted_cell = re.compile(rb'(?<![^%b\n]) *+"(?:[^"]++|"")*+(?:(")|\Z)' % escaped)
    cell_end = re.compile(rb" *(?:[%b\n]|\Z)" % escaped)
    bounds: list[int] = []
    for match in quoted_cell.finditer(text):
        if (is_last and not match[1]) or (b"\n" in match[0] and not cell_end.match(text, match.end())):
            raise _UnclosedQuoteError(match.start())
        bounds += match.span()
    return np.array(bounds, dtype=np.intp)


def _find_blank_rows(text: bytes, starts: Indices, padding: bytes) -> Mask:
    characters, is_content = np.frombuffer(text, np.uint8), np.ones(256, dtype=bool)
    is_content[list(padding + b"\n")] = False
    if is_content[characters[starts]].all():
        return np.zeros(len(starts), dtype=bool)
    return ~np.logical_or.reduceat(is_content[characters], starts)
