"""Conversion of an array, a sparse matrix or a data frame to a `Table`."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from svmcli.data.cells import Texts
from svmcli.data.schema import FileFormat
from svmcli.data.stored_columns import StoredColumns
from svmcli.data.table import Table, make_default_names
from svmcli.errors import DataError
from svmcli.utils.arrays import Indices

_SOURCE = "X"


def has_column_names(x: Any) -> bool:
    return isinstance(x, pd.DataFrame) and all(isinstance(name, str) for name in x.columns)


def find_categorical_columns(x: Any) -> frozenset[int]:
    dtypes = x.dtypes if isinstance(x, pd.DataFrame) else ()
    return frozenset(column for column, dtype in enumerate(dtypes) if isinstance(dtype, pd.CategoricalDtype))


def read_array(x: Any, compact: bool = False) -> Table:
    """With `compact`, a sparse matrix whose columns are mostly empty keeps only its `StoredColumns`."""
    is_sparse = hasattr(x, "tocsr")
    if not is_sparse and not isinstance(x, pd.DataFrame):
        x = np.asarray(x)
    if x.ndim != 2 or not x.shape[1]:
        raise DataError(f"{_SOURCE} must have rows and at least one column; its shape is {x.shape}.")
    row_numbers = np.arange(1, x.shape[0] + 1)
    if is_sparse:
        return _read_sparse_matrix(x, row_numbers, compact)
    names = tuple(x.columns) if has_column_names(x) else make_default_names(x.shape[1])
    frame, matrix = pd.DataFrame(x, copy=False), None
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
        numbers = dict(enumerate(x.T))
        matrix = x if x.dtype == float and np.isfinite(x).all() else None
    else:
        columns = [
            column
            for column, dtype in enumerate(frame.dtypes)
            if dtype.kind in "biuf" or (dtype == "object" and infer_dtype(frame.iloc[:, column]) == "boolean")
        ]
        numbers = dict(zip(columns, frame.iloc[:, columns].to_numpy(float, na_value=np.nan).T, strict=True))

    def read_text(column: int) -> Texts:
        return frame.iloc[:, column].astype(str).to_numpy(object, na_value="")

    return Table(_SOURCE, names, row_numbers, None, numbers, read_text, matrix=matrix)


def _read_sparse_matrix(x: Any, row_numbers: Indices, compact: bool) -> Table:
    from scipy.sparse import csr_array

    matrix = csr_array(x, dtype=float, copy=True)
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        raise DataError(f"{_SOURCE} is sparse and holds NaN or inf. Impute the values or drop those rows.")
    if stored := StoredColumns.from_matrix(matrix) if compact else None:
        matrix = stored.compact(matrix)
    names = tuple(f"x{index + 1}" for index in (stored.indices if stored else range(matrix.shape[1])))

    def read_text(column: int) -> Texts:
        return matrix[:, [column]].toarray().ravel().astype(str).astype(object)

    return Table(
        _SOURCE,
        names,
        row_numbers,
        None,
        {},
        read_text,
        matrix=matrix,
        file_format=FileFormat(stored_columns=stored),
    )
