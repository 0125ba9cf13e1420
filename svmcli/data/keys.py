"""Detection of repeated keys: columns such as patient_id, whose rows must share a fold."""

import re

import numpy as np
import pandas as pd

from svmcli.data.roles import Roles
from svmcli.data.screening import ID_NAME
from svmcli.data.table import Table
from svmcli.utils.arrays import Indices

_ENTITY_NAME = re.compile(
    r"(?:subj(?:ect)?|patient|participant|person|individual|respondent|user|customer|client|speaker)"
    r"[ _.]*(?:id|no|nr|num|number|code|key|#)?\.?|[ps]id|.*[ _.-]key",
    re.IGNORECASE,
)
_SERIAL_CODE = re.compile(r"([^\W\d]+[ _-]?)(\d{2,15})")
_MIN_NAMED_KEY_COUNT = 10
_MIN_UNNAMED_KEY_COUNT = 20
_MAX_ROWS_PER_KEY = 30
_MAX_EXACT_INTEGER = 2**53  # In float64.


def find_repeated_keys(table: Table, roles: Roles) -> dict[int, Indices]:
    """Return each key column's group codes. A column that the options ignore can still be a key."""
    keys = {}
    for column in roles.key_candidates:
        name = table.names[column]
        is_named = ID_NAME.fullmatch(name) or _ENTITY_NAME.fullmatch(name)
        if name.casefold() == "subject" and not re.search(r"\d", "".join(table.factorize_column(column)[1])):
            is_named = None  # A topic, such as a school subject.
        if not is_named and column > 0 and column in table.numeric_columns:
            continue
        if column in table.coded_columns and len(table.factorize_column(column)[1]) < _MIN_NAMED_KEY_COUNT:
            continue
        codes = _encode_key(table, column)
        if codes is None:
            continue
        key_count, row_count = int(codes.max()) + 1, int((codes >= 0).sum())
        min_key_count = _MIN_NAMED_KEY_COUNT if is_named else _MIN_UNNAMED_KEY_COUNT
        if not (min_key_count <= key_count < row_count <= _MAX_ROWS_PER_KEY * key_count):
            continue
        if is_named or _has_serial_codes(table, column) or _is_run_index(table, column, codes, roles.target):
            # A row without a key is a group of its own.
            keys[column] = np.where(codes < 0, key_count + np.arange(len(codes)), codes)
    return keys


def _encode_key(table: Table, column: int) -> Indices | None:
    """Return a code for each row (-1 if missing), or None if the column has fractional numbers."""
    values = table.read_numbers(column)
    if column in table.numeric_columns and (np.modf(values[:1000])[0] > 0).any():
        return None
    if np.isinf(values).any() or (np.abs(values) > _MAX_EXACT_INTEGER).any():
        codes, texts = table.factorize_column(column)
        return pd.factorize(pd.Series(texts).mask(texts == ""))[0][codes]
    return None if (values % 1 > 0).any() else pd.factorize(values)[0]


def _has_serial_codes(table: Table, column: int) -> bool:
    """Whether all values are one prefix and nearly consecutive numbers: P001, P002, but not postal codes."""
    if column in table.numeric_columns:
        return False
    texts = set(table.factorize_column(column)[1]) - {""}
    matches = list(filter(None, map(_SERIAL_CODE.fullmatch, texts)))
    if len(matches) < len(texts) or len({match[1] for match in matches}) != 1:
        return False
    numbers = [int(match[2]) for match in matches]
    return max(numbers) - min(numbers) < 2 * len(numbers)


def _is_run_index(table: Table, column: int, codes: Indices, target: int | None) -> bool:
    """Whether the first column indexes runs of rows with one class each, not sorted by class."""
    if column > 0 or target is None or np.count_nonzero(np.diff(codes)) != codes.max():
        return False
    labels, classes = table.factorize_column(target)
    label_changes, key_count = np.diff(labels) != 0, codes.max() + 1
    return bool(
        2 * key_count <= len(codes)
        and 4 * len(classes) <= key_count <= 4 * label_changes.sum()
        and not label_changes[np.diff(codes) == 0].any()
    )
