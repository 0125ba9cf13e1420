"""Inference of a training column's type: number, date, time or text."""

import re
from collections import Counter

import numpy as np

from svmcli.data.amounts import KNOWN_UNIT, parse_amounts, split_amount
from svmcli.data.cells import NUMBER, PLACEHOLDER, ColumnType, Texts, match_texts
from svmcli.data.dates import DateParser, parse_times
from svmcli.data.table import Table
from svmcli.utils.arrays import Indices, Mask

_SAMPLE_ROW_COUNT = 2000
_MAX_LABEL_COUNT = 20  # So few distinct cells may be labels that contain numbers.
_MIN_LABEL_ROWS = 3  # A rarer cell among numbers may be a typing error.
_MAX_UNIT_COUNT = 3
_MIN_CODE_COUNT, _MIN_CODE_FRACTION = 10, 0.1
_UNTYPED = re.compile(rf"{PLACEHOLDER.pattern}|#.*[!?]|[-+]?inf(?:inity)?", re.IGNORECASE)
_BOUND = re.compile(r"[<>≤≥~]=? ?\D?[\d.,]+\D*|[\d.,]+ ?\+\D*")
# A timestamp with an unknown zone or notation is an error, and not a category.
_TIMESTAMP = re.compile(r"(?:\d{4}-\d\d-\d\d|\d\d?[-./]\d\d?[-./]\d{4})[ T]\d\d?[:h]\d\d[\d:.]* ?\S*")
_VERSION = re.compile(r"\d\d?\.\d\.\d\d?|\d\.\d\d?\.\d\d?")
_DATE_NAME = re.compile(r"date|datum|day|month|time|period|^dt|dt$", re.IGNORECASE)
_NUMERIC_DATE = re.compile(r"(?:19|20)\d{6}(?:\d{6})?(?:\.0)?|[01]\d\.(?:19|20)\d\d")
_MIN_NUMERIC_DATE_COUNT = 10


def infer_type(table: Table, column: int, date_format: str | None = None) -> ColumnType:
    """Return the type of the majority of cells, so that an invalid cell does not make the column text."""
    if column in table.numeric_columns:
        return "date" if _has_numeric_dates(table, column, date_format) else "number"
    codes, all_texts = table.factorize_column(column)
    codes = codes[(all_texts != "")[codes]]
    if not len(codes):
        return "number"
    if len(codes) > _SAMPLE_ROW_COUNT:
        codes = np.random.default_rng(0).choice(codes, _SAMPLE_ROW_COUNT, replace=False)
    sample = {text: n for text, n in Counter(all_texts[codes]).items() if not _UNTYPED.fullmatch(text)}
    sample = sample or {text: 1 for text in all_texts if text and not _UNTYPED.fullmatch(text)}
    texts, counts = np.array(list(sample), dtype=object), np.array(list(sample.values()))
    has_digit = match_texts(re.compile(r"(?s).*\d.*"), texts)
    if not _is_majority(has_digit, counts):
        return "text"
    is_plain = match_texts(NUMBER, texts)
    if is_plain.all():
        return "date" if _has_numeric_dates(table, column, date_format) else "number"
    parser = DateParser(texts)
    if parser.has_numeric_months():
        return "date"
    is_date = parser.find_dates() & ~match_texts(re.compile(r"[-+]?\d*[.,' ]?\d*"), texts)
    is_date |= match_texts(_TIMESTAMP, texts)
    if not is_date.all():  # 1.2.10 is a version number, unless every cell is a date.
        is_date &= ~match_texts(_VERSION, texts)
    if _is_majority(is_date | (parser.find_matches(date_format) if date_format else False), counts):
        return "date"
    if _is_majority(~np.isnan(parse_times(texts)[0]), counts):
        return "time"
    return "number" if _are_numbers(texts, counts) else "text"


def _is_majority(matches: Mask, counts: Indices) -> bool:
    """Whether `matches` holds for half of the rows, or for clearly most of the distinct texts."""
    has_most_rows = 2 * counts[matches].sum() >= counts.sum()
    return bool(matches.any() and (has_most_rows or 2 * matches.sum() > len(counts) + 3))


def _are_numbers(texts: Texts, counts: Indices) -> bool:
    """Whether `texts` are quantities, even with invalid cells or mixed units, and not labels or codes."""
    amounts = list(map(split_amount, texts))
    is_amount = ~(np.isnan(parse_amounts(amounts, ".")) & np.isnan(parse_amounts(amounts, ",")))
    units = np.array([amount.unit for amount in amounts], dtype=object)
    is_quantity = is_amount & ((units == "") | match_texts(KNOWN_UNIT, units))
    if len(texts) > _MAX_LABEL_COUNT:
        if len(set(units[is_amount]) - {""}) <= _MAX_UNIT_COUNT:
            is_quantity = is_amount
        is_quantity |= match_texts(_BOUND, texts)  # Such as <0.5, below a detection limit.
        has_many_codes = (~is_quantity).sum() >= max(_MIN_CODE_COUNT, _MIN_CODE_FRACTION * len(texts))
        return _is_majority(is_quantity, counts) and not has_many_codes
    if not is_quantity.all():
        has_fractions = any(re.search(r"\.\d*[1-9]", text) for text in texts[is_quantity])
        are_repeated_labels = (counts[~is_quantity] >= _MIN_LABEL_ROWS).all() and not has_fractions
        has_plain_number = (is_amount & (units == "")).any()
        if are_repeated_labels or ((~is_quantity).sum() > 1 and not has_plain_number):
            return False
    return _is_majority(is_quantity, counts)


def _has_numeric_dates(table: Table, column: int, date_format: str | None) -> bool:
    """Whether all numbers are dates such as 20240818 or 08.2024, or have the digits of `date_format`."""
    head = table.numeric_columns.get(column, np.empty(0))[:_SAMPLE_ROW_COUNT]
    head = head[np.isfinite(head)]
    digit_count = len(re.sub("%[mdyHMS]", "00", date_format or "").replace("%Y", "0000").replace("%j", "000"))
    has_numeric_format = bool(date_format and re.fullmatch("(?:%[YmdyHMSj])+", date_format))
    # Range checks on the values avoid reading the text of a column of plain numbers.
    if has_numeric_format:
        is_candidate = (head >= 10 ** (digit_count - 2)) & (head < 10**digit_count) & (head % 1 == 0)
    else:
        days = np.where(head > 1e13, head / 1e6, head)  # Without the time of 20240818143000.
        is_month = (head >= 1) & (head < 13) & (abs(head % 1 - 0.2) < 0.01)
        is_candidate = ((days > 19e6) & (days < 21e6)) | is_month
    if not is_candidate.all() or (column in table.numeric_columns and not len(head)):
        return False
    texts = table.factorize_column(column)[1]
    texts = np.array([text for text in texts if text and not PLACEHOLDER.fullmatch(text)], dtype=object)
    if date_format and has_numeric_format:
        has_digits = match_texts(re.compile(rf"\d{{{digit_count}}}(?:\.0)?"), texts)
        return bool(has_digits.all() and DateParser(texts).find_matches(date_format).all())
    has_evidence = len(texts) >= _MIN_NUMERIC_DATE_COUNT or _DATE_NAME.search(table.names[column])
    return bool(
        has_evidence and all(map(_NUMERIC_DATE.fullmatch, texts)) and DateParser(texts).find_dates().all()
    )
