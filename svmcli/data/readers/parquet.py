"""The Parquet reader, which uses PyArrow."""

from collections.abc import Collection, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from svmcli.data.cells import Texts
from svmcli.data.readers.source import Source
from svmcli.data.readers.typed import TypedReader, format_value
from svmcli.data.schema import Schema
from svmcli.data.table import (
    Table,
    check_cell_count,
    check_column_count,
    check_row_count,
    normalize_header_names,
)
from svmcli.errors import DataError
from svmcli.options import FitOptions, ReadOptions
from svmcli.utils.arrays import Floats


class ParquetReader(TypedReader):
    line_noun = "row"

    def __init__(
        self, source: Source, options: ReadOptions, schema: Schema | None, fit_options: FitOptions | None
    ) -> None:
        super().__init__(options, source.name, schema, fit_options)
        self._translate_errors = lambda: source.translate_library_errors("Parquet")
        with self._translate_errors():
            from pyarrow import parquet, types

            stream = source.open_seekable()
            self._open_file = partial(parquet.ParquetFile, stream, pre_buffer=False)
            self._file = self._open_file()
            check_column_count(source.name, self._file.metadata.num_columns)
            declared = self._file.schema_arrow
            self._flat_fields = [field.name for field in declared if not types.is_nested(field.type)]
            pandas_metadata = declared.pandas_metadata or {}
            index_names = pandas_metadata.get("index_columns", ())
            categorical = {field.name for field in declared if types.is_dictionary(field.type)} | {
                column.get("field_name")
                for column in pandas_metadata.get("columns", ())
                if column["pandas_type"] == "categorical"
            }
        # pandas stores its index last, where it would be the default target.
        fields = (name for name in declared.names if not name.startswith("__index_level_"))
        self._fields = sorted(fields, key=lambda name: name not in index_names)
        self._names = normalize_header_names(self._fields)
        self._categorical_columns = frozenset(c for c, name in enumerate(self._fields) if name in categorical)

    def read_table(self, label_columns: Collection[int]) -> Table:
        row_count = self._file.metadata.num_rows
        if not row_count:
            raise DataError(f"{self._source} has no data rows. Check the export.")
        check_row_count(self._source, row_count, self._fit_options)
        check_cell_count(self._source, row_count * len(self._names))
        with self._translate_errors():
            # Dictionary encoding keeps a repeated string in memory once.
            rows = self._open_file(read_dictionary=self._flat_fields).read(self._fields)
            return self._convert_rows(rows, 1, range(len(self._names)))

    def iter_tables(
        self, max_row_count: int, columns: Collection[int], text_columns: Collection[int]
    ) -> Iterator[Table]:
        row_number = 1
        with self._translate_errors():
            for rows in self._file.iter_batches(max_row_count, columns=[self._fields[c] for c in columns]):
                yield self._convert_rows(rows, row_number, columns)
                row_number += rows.num_rows

    def _convert_rows(self, rows: Any, row_number: int, columns: Collection[int]) -> Table:
        @cache
        def read_text(column: int) -> Texts:
            with self._translate_errors():
                cells = rows.column(self._fields[column])
                return np.concatenate([_format_cells(chunk) for chunk in getattr(cells, "chunks", [cells])])

        converted = {column: _convert_numbers(rows.column(self._fields[column])) for column in columns}
        numbers = {column: values for column, values in converted.items() if values is not None}
        return self._build_table(row_number, np.arange(rows.num_rows) + row_number, numbers, read_text)


def _convert_numbers(cells: Any) -> Floats | None:
    """Return None unless the type of the Arrow array `cells` is numeric."""
    from pyarrow import types

    if types.is_decimal(cells.type):
        cells = cells.cast("string")  # The direct cast is not correctly rounded.
    elif not (types.is_integer(cells.type) or types.is_floating(cells.type)):
        return None
    return np.asarray(cells.cast("float64", safe=False))


def _format_cells(cells: Any) -> Texts:
    from pyarrow import types

    if types.is_float32(cells.type):
        cells = cells.cast("string")  # 0.1, and not the 0.10000000149011612 of its float64 value.
    if not types.is_dictionary(cells.type):
        return np.array(list(map(format_value, cells.to_pylist())), dtype=object)
    used = cells.indices.dictionary_encode(null_encoding="encode")  # A batch may use few of the values.
    return _format_cells(cells.dictionary.take(used.dictionary))[used.indices.to_numpy()]
