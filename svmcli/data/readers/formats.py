"""The interface of a file reader, and the selection of a reader by the file's format."""

import re
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Protocol

from svmcli.data.readers.arff import ArffReader, is_arff_format
from svmcli.data.readers.csv import CsvReader
from svmcli.data.readers.libsvm import LibsvmReader, is_libsvm_format
from svmcli.data.readers.parquet import ParquetReader
from svmcli.data.readers.source import Source, sample_lines
from svmcli.data.readers.xlsx import open_workbook
from svmcli.data.schema import Schema
from svmcli.data.table import Header, Table
from svmcli.errors import DataError, Message, Option, OptionError
from svmcli.options import FitOptions, ReadOptions

_SIGNATURES = {"xlsx": rb"PK\x03\x04", "parquet": rb"PAR1[\x00-\x08\x0e-\x1f]"}  # PAR1 may also start a name.
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_MODEL_START = re.compile(rb'\s*\{\s*"format"\s*:\s*"svmcli-model"')


class Reader(Protocol):
    """Call `read_header`, then either `read_table` or `iter_tables`, once."""

    # Whether rows are index:value pairs. The last column is then the label, and no column has its own name.
    is_sparse_format: bool
    warnings: list[Message]  # Complete after all rows are read.

    def read_header(self, with_target: bool = True) -> Header:
        """`with_target` states that new rows include the target, for a file that has no column names."""

    def read_table(self, label_columns: Collection[int]) -> Table:
        """Read all training rows. `label_columns` is a hint: their text will probably be requested."""

    def iter_tables(
        self, max_row_count: int, columns: Collection[int], text_columns: Collection[int]
    ) -> Iterator[Table]:
        """Read new rows. Only `columns` are required, and `text_columns` among them are required as text."""


def open_reader(
    path: str, options: ReadOptions, schema: Schema | None = None, fit_options: FitOptions | None = None
) -> Reader:
    """`schema` is the model's, if the file holds new rows; `fit_options` apply to a training file."""
    source = Source(path)
    if source.signature.startswith(_OLE_SIGNATURE):
        raise DataError(
            f"{source.name} is an .xls or password-protected workbook. Save it as .xlsx without a password."
        )
    input_format = options.input_format or next(
        (name for name, signature in _SIGNATURES.items() if re.match(signature, source.signature)), None
    )
    if input_format is None and path.lower().endswith((".xlsx", ".parquet")) and options.sep is None:
        input_format = path.lower().rpartition(".")[2]
    if input_format == "xlsx":
        return open_workbook(source, options, schema, fit_options)
    if options.sheet is not None:
        raise OptionError(t"{Option('sheet')} applies to .xlsx workbooks, and {source.name} is not one.")
    if input_format == "parquet":
        return ParquetReader(source, options, schema, fit_options)
    blocks = source.iter_blocks(options)
    first_block = next(blocks, b"")
    if _MODEL_START.match(first_block):
        raise DataError(
            f"{source.name} is a model file, not data. To examine a saved model, run: "
            "svmcli inspect MODEL DATA"
        )
    if input_format is None and options.sep is None:
        if is_arff_format(first_block):
            input_format = "arff"
        elif is_libsvm_format(sample_lines(first_block)):
            input_format = "libsvm"
    if input_format in ("arff", "libsvm"):
        reader_class = ArffReader if input_format == "arff" else LibsvmReader
        return reader_class(chain([first_block], blocks), options, source.name, schema, fit_options)
    return CsvReader(first_block, blocks, options, source.name, schema, fit_options)
