"""Detection of sentinels: numbers such as -999 that a file uses as codes for a missing value."""

import re

import numpy as np

from svmcli.data.table import Table
from svmcli.errors import DataError, Option, join_messages
from svmcli.utils.arrays import Floats
from svmcli.utils.formatting import format_count

# 9, -99, 998, 999.9, 7777, the limits of 16- and 32-bit integers, and fill values such as 1e+20.
_CONVENTIONAL_CODE = re.compile(
    r"-?(?:9|9+[6-9]|99+\.9+|9\.99+|77+|88+|3276[78]|65535|214748364[78]|(?:1|9\.9\d*|3\.4028\d*)e\+[23]\d)"
)
_LONG_CODE = re.compile(r"-99.*|999.*|.*e\+.*")
_ROUND_NUMBER = re.compile(r"-[1-9]0*|[1-9]00+")
_MAX_CODES_PER_SIDE = 3  # Surveys use runs such as 97, 98, 99.
_TAIL_VALUE_COUNT = 5
_MIN_DISTINCT_COUNT = 10
_MIN_ROW_COUNT = 20


def check_sentinels(table: Table, column: int, values: Floats, allow_outlier: bool) -> None:
    """Raise `DataError` if the `values` of a numeric column hold a sentinel.

    With `allow_outlier`, a value that occurs once is data: a regression tolerates an extreme target,
    and a one-class model exists to find extreme rows.
    """
    if not (sentinels := find_sentinels(values, min_count=2 if allow_outlier else 1)):
        return
    is_sentinel = np.isin(values, sentinels)
    others, codes = values[~is_sentinel], [_format_number(value) for value in sentinels]
    advice = table.select_advice(
        t"Pass {join_messages(' ', [Option('na', code) for code in codes])} to read it as missing",
        "Replace it with NaN in X and remove such rows of y",
    )
    raise DataError(
        t"{table.format_location(is_sentinel.argmax(), column)}: {' or '.join(codes)} looks like a code "
        t"for a missing value: it is in {format_count(int(is_sentinel.sum()), 'row')}, and the other "
        t"values are from {np.nanmin(others):g} to {np.nanmax(others):g}. {advice}, or pass "
        t"{Option('keep_sentinels', True)} if it is real data."
    )


def find_sentinels(values: Floats, min_count: int = 1) -> list[float]:
    """Return the code-like extremes of `values` that are isolated from the remaining values."""
    if len(values) < _MIN_ROW_COUNT or not (
        _is_code(np.fmin.reduce(values)) or _is_code(np.fmax.reduce(values))
    ):
        return []
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    sentinels = set()
    start, stop = _count_leading_codes(distinct), len(distinct) - _count_leading_codes(distinct[::-1])
    # Each side is compared with the values that remain without the other side's codes.
    for sign, ascending, row_counts, code_count in (
        (1, distinct[start:], counts[start:], len(distinct) - stop),
        (-1, -distinct[:stop][::-1], counts[:stop][::-1], start),
    ):
        for index in range(max(2, len(ascending) - code_count), len(ascending)):
            count = int(row_counts[index:].sum())
            if count >= min_count and _is_isolated(ascending[: index + 1], row_counts[:index], count, sign):
                sentinels.update(sign * ascending[index:])
                break
    return sorted(map(float, sentinels))


def _is_isolated(ascending: Floats, row_counts: Floats, count: int, sign: int) -> bool:
    """Test the last of `ascending`, which occurs `count` times. The values are multiplied by `sign`."""
    code, others = sign * float(ascending[-1]), ascending[:-1]
    text, distance = _format_number(code), float(ascending[-1]) - float(others[-1])
    value_range = float(others[-1]) - float(others[0])
    tail_range = float(others[-1]) - float(others[-_TAIL_VALUE_COUNT:][0])
    median = float(others[np.searchsorted(np.cumsum(row_counts), row_counts.sum() / 2)])
    # A long tail, as in a zero-inflated or top-coded amount, normally has wide intervals.
    has_long_tail = median - float(others[0]) < value_range / 10
    has_many_values = len(others) >= _MIN_DISTINCT_COUNT
    is_only_negative = code < 0 and others[-1] <= 0
    if count == 1:
        return bool(_LONG_CODE.fullmatch(text)) and distance > (20 if has_long_tail else 5) * value_range
    if is_only_negative and (_LONG_CODE.fullmatch(text) or (has_many_values and distance > 2 * tail_range)):
        return True
    if not _CONVENTIONAL_CODE.fullmatch(text):
        if code > 0:
            return has_many_values and not has_long_tail and distance > 10 * value_range
        return distance > (10 if has_long_tail or not has_many_values else 2) * value_range
    if has_long_tail:
        return distance > 10 * value_range
    if has_many_values and count > 2 and distance > max(value_range / 3, 3 * tail_range):
        return True
    return distance > 3 * value_range


def _count_leading_codes(values: Floats) -> int:
    candidates = values[:_MAX_CODES_PER_SIDE]
    return next((index for index, value in enumerate(candidates) if not _is_code(value)), len(candidates))


def _is_code(value: float) -> bool:
    text = _format_number(value)
    return bool(_CONVENTIONAL_CODE.fullmatch(text) or _ROUND_NUMBER.fullmatch(text))


def _format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")
