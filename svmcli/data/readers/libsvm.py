"""The reader of LIBSVM format: a label, then index:value pairs. Index 3 is column x3; the label is y."""

import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from svmcli.data.cells import NUMBER, Texts
from svmcli.data.problems import ErrorCollector
from svmcli.data.readers.source import buffer_rows
from svmcli.data.readers.typed import format_numbers
from svmcli.data.schema import FileFormat, Schema
from svmcli.data.stored_columns import StoredColumns
from svmcli.data.table import (
    MAX_SPARSE_COLUMNS,
    Header,
    Table,
    check_cell_count,
    check_row_count,
    prefers_sparse_storage,
)
from svmcli.errors import DataError, LimitError, Message, Option
from svmcli.options import FitOptions, ReadOptions
from svmcli.utils.arrays import Floats, Indices, Matrix
from svmcli.utils.formatting import quote_text

_LABEL_NAME = "y"
_DETECTION_ROW_COUNT = 20
_TRAINING_CHUNK_ROWS = 1_000_000
_PAIR = rf"\d{{1,15}}:{NUMBER.pattern}"
_ROW = re.compile(rf"([^\s:,;]++(?!\S))?+\s*+(?:qid:\d+\s*)?+((?:{_PAIR}(?:\s++|$))*+)", re.ASCII)
_UNKNOWN_SERIAL_NUMBER = re.compile(rb"(?<!\S)0:\?(?!\S)")
_SPACES_TO_NEWLINES = bytes.maketrans(b" \t\v\f", b"\n\n\n\n")
_ZERO_BASE, _ONE_BASE = Option("index_base", 0), Option("index_base", 1)


def is_libsvm_format(lines: list[str]) -> bool:
    rows = [row for row in map(_strip_comment, lines) if row][:_DETECTION_ROW_COUNT]
    matches = [
        re.match(r"(?:[^\s:,;]+\s+)?(?:qid:\d+\s+)?\d+:[^\s:,;]+(?:\s+[^\s:]+:|$)", row) for row in rows
    ]
    return any(matches) and not re.search("[,;]", rows[0]) and bool(matches[0] or NUMBER.fullmatch(rows[0]))


def _strip_comment(line: str) -> str:
    return line.partition("#")[0].strip()


@dataclass(frozen=True)
class _SparseRows:
    labels: Texts
    line_numbers: Indices
    pair_counts: Indices
    indices: Indices
    values: Floats

    def get_line_number(self, pair_index: np.intp) -> int:
        return int(np.repeat(self.line_numbers, self.pair_counts)[pair_index])


class LibsvmReader:
    """Implements `formats.Reader`. The columns of new rows are the features of `schema`, then the label."""

    is_sparse_format = True

    def __init__(
        self,
        blocks: Iterable[bytes],
        options: ReadOptions,
        source: str,
        schema: Schema | None,
        fit_options: FitOptions | None,
    ) -> None:
        self._fit_options = fit_options
        self._blocks, self._options, self._source, self._schema = blocks, options, source, schema
        self.warnings: list[Message] = []

    def read_header(self, with_target: bool = True) -> Header:
        if self._schema is None:
            return self._training_table.header  # The largest index in the file determines the columns.
        return Header([*self._schema.feature_names, _LABEL_NAME], self._source)

    def read_table(self, label_columns: Collection[int]) -> Table:
        return self._training_table

    @cached_property
    def _training_table(self) -> Table:
        self._blocks = buffer_rows(
            self._blocks, b"#", lambda count: check_row_count(self._source, count, self._fit_options)
        )
        check_cell_count(self._source, sum(block.count(b":") for block in self._blocks))
        chunks = [vars(rows).values() for rows in self._iter_chunks(_TRAINING_CHUNK_ROWS)]
        rows = _SparseRows(*map(np.concatenate, zip(*chunks, strict=True))) if chunks else None
        if rows is None or not len(rows.indices):
            raise DataError(f"{self._source} is empty: it holds no index:value pairs. Check the export.")
        row_count, max_index = len(rows.line_numbers), int(rows.indices.max())
        is_precomputed = bool(self._fit_options and self._fit_options.kernel_spec.name == "precomputed")
        # A square matrix with indices from 0 ends at index row_count - 1.
        has_serial_numbers = is_precomputed and max_index >= row_count and not rows.indices.all()
        base = 1 if has_serial_numbers else self._options.index_base
        if base is None:
            base = min(int(rows.indices.min()), 1)
        if base == 1 and not has_serial_numbers:
            self._check_no_index_zero(rows, t"{_ONE_BASE} was given. Pass {_ZERO_BASE}.")
        indices = self._read_serial_numbers(rows) if has_serial_numbers else np.arange(base, max_index + 1)
        is_sparse = prefers_sparse_storage(row_count, len(indices), len(rows.values))
        matrix = _build_matrix(rows, _build_column_map(indices), is_sparse)
        if stored := StoredColumns.from_matrix(matrix) if is_sparse and not is_precomputed else None:
            matrix, indices = stored.compact(matrix), indices[list(stored.indices)]
        table = self._build_table(rows, 1, [*(f"x{index}" for index in indices), _LABEL_NAME], matrix)
        file_format = FileFormat(
            index_base=base, stored_columns=stored, has_serial_numbers=is_precomputed and base == 1
        )
        return replace(table, file_format=file_format)

    def _read_serial_numbers(self, rows: _SparseRows) -> Indices:
        """Return each row's value at index 0: the index at which every row holds its kernel value with it."""
        serial_numbers = _build_matrix(rows, np.array([0, -1]), is_sparse=False)[:, 0]
        is_valid = np.isin(serial_numbers, np.arange(1, rows.indices.max() + 1))
        is_valid &= ~pd.Series(serial_numbers).duplicated().to_numpy()
        if not is_valid.all():
            raise DataError(
                f"{self._source}, line {rows.line_numbers[is_valid.argmin()]}: each row of a precomputed "
                f"kernel needs its own serial number, from 0:1 to 0:{rows.indices.max()}. Correct it."
            )
        return np.asarray(serial_numbers, dtype=np.intp)

    def iter_tables(
        self, max_row_count: int, columns: Collection[int], text_columns: Collection[int]
    ) -> Iterator[Table]:
        schema, given_base = self._schema, self._options.index_base
        assert schema is not None
        indices = np.array([self._parse_index(name) for name in schema.feature_names])
        model_base = schema.file_format.index_base if schema.file_format else None
        if model_base is None:
            model_base = min(int(indices.min()), 1)
        base = model_base if given_base is None else given_base
        file_format = schema.file_format or FileFormat()
        if file_format.stored_columns:
            indices = np.arange(schema.input_column_count) + model_base
        column_map = _build_column_map(indices + base - model_base)
        # A version 1 model is exempt, because it must give every prediction that it gave.
        checks_base = (
            given_base is None and schema.file_format is not None and not file_format.has_serial_numbers
        )
        names, row_number = [*schema.feature_names, _LABEL_NAME], 1
        has_unknown_index = has_index_zero = False
        for rows in self._iter_chunks(max_row_count):
            has_index_zero |= bool((rows.indices == 0).any())
            if given_base == 1 and not file_format.has_serial_numbers:
                self._check_no_index_zero(rows, t"{_ONE_BASE} was given. Pass {_ZERO_BASE}.")
            elif checks_base and base == 1:
                self._check_no_index_zero(
                    rows,
                    t"the model's indices start at 1. Pass {_ZERO_BASE} if only this file starts at 0; if "
                    t"the training file did too, fit again with {_ZERO_BASE}.",
                )
            elif checks_base and not has_index_zero and rows.indices.max(initial=0) == indices.max() + 1:
                raise DataError(
                    t"{self._source}, line {rows.get_line_number(rows.indices.argmax())}: the model's "
                    t"indices are 0 to {indices.max()}, but this file has index {indices.max() + 1} and no "
                    t"index 0. Pass {_ONE_BASE} if its indices start at 1, or {_ZERO_BASE} if at 0."
                )
            has_unknown_index |= bool((rows.indices >= len(column_map) - 1).any())
            matrix = schema.compact_columns(_build_matrix(rows, column_map, schema.has_sparse_input))
            yield self._build_table(rows, row_number, names, matrix)
            row_number += len(rows.line_numbers)
        if file_format.has_serial_numbers:
            return
        if has_unknown_index:
            self.warnings.append(
                f"Indices above {len(column_map) - 2} are not in the model, and were ignored."
            )
        if has_index_zero and base == 1:
            self.warnings.append(t"Index 0 was ignored. Pass {_ZERO_BASE} if this file's indices start at 0.")

    def _check_no_index_zero(self, rows: _SparseRows, reason: Message) -> None:
        if (is_zero := rows.indices == 0).any():
            line_number = rows.get_line_number(is_zero.argmax())
            raise DataError(t"{self._source}, line {line_number}: the row has index 0, but {reason}")

    def _parse_index(self, name: str) -> int:
        if not re.fullmatch(r"x[0-9]{1,7}", name):
            raise DataError(
                f"{self._source} is in LIBSVM format, which has no column {quote_text(name)}. "
                "Provide a CSV file with the columns that the model was trained on."
            )
        return int(name[1:])

    def _iter_chunks(self, max_row_count: int) -> Iterator[_SparseRows]:
        line_number = (self._options.skip_rows or 0) + 1
        for block in self._blocks:
            if self._schema and b"0:?" in block:  # The placeholder for a new row's serial number.
                block = _UNKNOWN_SERIAL_NUMBER.sub(b"", block)
            lines = block.decode().split("\n")[:-1]
            numbered = [pair for pair in enumerate(map(_strip_comment, lines), line_number) if pair[1]]
            for start in range(0, len(numbered), max_row_count):
                yield self._parse_rows(numbered[start : start + max_row_count])
            line_number += len(lines)

    def _parse_rows(self, numbered_lines: list[tuple[int, str]]) -> _SparseRows:
        labels, pairs, errors = [], [], ErrorCollector()
        for line_number, line in numbered_lines:
            match = _ROW.match(line)
            assert match  # Every part of the pattern is optional.
            if match.end() < len(line):
                token = quote_text(line[match.end() :].split(" ")[0])
                advice = t", or pass {Option('input_format', 'csv')} if the file is not in LIBSVM format"
                errors.add_row_error(
                    DataError(
                        t"{self._source}, line {line_number}: {token} is not an index:value pair. "
                        t"Correct it{'' if errors.errors else advice}."
                    )
                )
            labels.append(match[1] or "")
            pairs.append(match[2])
        errors.raise_errors()
        pair_lines = " ".join(pairs).encode().translate(_SPACES_TO_NEWLINES)
        frame = pd.read_csv(io.BytesIO(b"index:value\n" + pair_lines), sep=":", dtype=float, na_filter=False)
        rows = _SparseRows(
            np.array(labels, dtype=object),
            np.array([line_number for line_number, _ in numbered_lines]),
            np.array([text.count(":") for text in pairs]),
            frame["index"].to_numpy(np.intp),
            frame["value"].to_numpy(),
        )
        self._check_pairs(rows)
        return rows

    def _check_pairs(self, rows: _SparseRows) -> None:
        def format_location(pair_index: np.intp) -> str:
            return (
                f"{self._source}, line {rows.get_line_number(pair_index)}, index {rows.indices[pair_index]}"
            )

        if (is_too_large := rows.indices > MAX_SPARSE_COLUMNS).any():
            raise LimitError(
                f"{format_location(is_too_large.argmax())}: the limit is {MAX_SPARSE_COLUMNS:,}. "
                "Renumber the features."
            )
        if (is_infinite := np.isinf(rows.values)).any():
            raise DataError(
                f"{format_location(is_infinite.argmax())}: the value overflows float64. Correct it."
            )
        keys = np.repeat(rows.line_numbers, rows.pair_counts) * (MAX_SPARSE_COLUMNS + 1) + rows.indices
        order = np.argsort(keys, kind="stable")
        if (is_repeated := np.diff(keys[order]) == 0).any():
            raise DataError(
                f"{format_location(order[is_repeated.argmax()])}: the index occurs twice. Keep one value."
            )

    def _build_table(self, rows: _SparseRows, row_number: int, names: list[str], matrix: Matrix) -> Table:
        is_dense, labels, shape = isinstance(matrix, np.ndarray), rows.labels, matrix.shape
        numbers = dict(enumerate(matrix.T)) if is_dense else {}

        def read_text(column: int) -> Texts:
            if column == shape[1]:
                return labels
            return format_numbers(numbers[column] if is_dense else matrix[:, [column]].toarray().ravel())

        row_numbers = np.arange(row_number, row_number + shape[0])
        return Table(
            self._source,
            names,
            row_numbers,
            rows.line_numbers,
            numbers,
            read_text,
            na=self._options.na,
            matrix=None if is_dense else matrix,
        )


def _build_matrix(rows: _SparseRows, column_map: Indices, is_sparse: bool) -> Matrix:
    shape = len(rows.line_numbers), int(column_map.max()) + 1
    columns = column_map[np.minimum(rows.indices, len(column_map) - 1)]
    is_known = columns >= 0
    coordinates = np.repeat(np.arange(shape[0]), rows.pair_counts)[is_known], columns[is_known]
    if is_sparse:
        from scipy.sparse import csr_array

        return csr_array((rows.values[is_known], coordinates), shape=shape)
    dense = np.zeros(shape, order="F")
    dense[coordinates] = rows.values[is_known]
    return dense


def _build_column_map(indices: Indices) -> Indices:
    """Return the column of each file index, or -1. The last element represents all larger indices."""
    column_map = np.full(indices.max() + 2, -1)
    column_map[indices] = np.arange(len(indices))
    return column_map
