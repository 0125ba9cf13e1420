"""Parsing of formatted numbers: currencies, percentages, units, accounting negatives and thousands marks."""

import re
from typing import NamedTuple

import numpy as np

from svmcli.data.cells import NUMBER, OTHER_MARK, normalize_typography, parse_numbers
from svmcli.utils.arrays import Floats

CURRENCY = re.compile(
    r"[A-Z]{0,3}[$£¥€₠-₿฿]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR"
    r"|[Kk]r\.?|Rs\.?|Fr\.|zł|Kč|円|元|S/"
    # Directly before an integer, these are more often part of a code: RM101, RON95, PHP7.
    r"|(?:AED|ARS|CLP|COP|EGP|HKD|IDR|ILS|KES|KRW|MYR|NGN|PHP|PKR|RON|RUB|SAR|SGD|THB|TRY|TWD|UAH|VND|RM|Rp\.?)"
    r"(?!-?\d+$)"
)
# A suffix that is not listed here may be part of a label, as in 1Story or 4WD.
KNOWN_UNIT = re.compile(
    rf"(?:{CURRENCY.pattern})(?:[kKmMB]|bn|/\w+)?|%|‰|°[CF]?|[gmshlLkKMWV]|(?i:[kcmµμ]?m[23²³]?|[kmµμ]g|t|lbs?|oz|in|inch|ft|mi|mile"
    r"|sq\.? ?ft|[mcd]l|cc|gal|ms|sec|second|min|minute|hrs?|hour|day|week|month|yrs?|year|[kmgt]b|[kmg]?hz"
    r"|[km]wh?|b?hp|rpm|mph|km/h|m/s|mpg|kmpl|k?cal|[hk]?pa|psi|bar|ppm|mmhg|mg/d?l|bpm|db|bn|mn|million)"
)
_ASCII_SYMBOLS = str.maketrans("−–‐‑’￥", "----'¥")
_AMOUNT = re.compile(
    rf"'?(?P<prefix>[-+( ]*(?P<currency>{CURRENCY.pattern})?[-+( ]*)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?(?:[eE][-+]?[0-9]+)?|-(?=$| ))"
    r"(?P<closing>\)?) ?(?P<unit>[^\d()]*?(?:(?<=m)[23])?)(?P<suffix>\)?|-)"
)
_MAX_LENGTH = 60  # Bounds the backtracking of `_AMOUNT`.


class Amount(NamedTuple):
    sign: str
    digits: str  # With their decimal and thousands marks. Empty if the cell is not a number.
    unit: str


_NO_AMOUNT = Amount("", "", "")


def split_amount(text: str) -> Amount:
    if NUMBER.fullmatch(text):
        return Amount("-" * text.startswith("-"), text.lstrip("+-"), "")
    if len(text) > _MAX_LENGTH:
        return _NO_AMOUNT
    if not (match := _AMOUNT.fullmatch(normalize_typography(text).translate(_ASCII_SYMBOLS))):
        return _NO_AMOUNT
    prefix, currency, digits, closing, unit, suffix = match.groups("")
    signs = re.sub(r"[^-+()]", "", prefix + closing + suffix)
    if signs not in ("", "+", "-", "()"):
        return _NO_AMOUNT
    unit = currency + (re.sub(r"(?<=[a-z]{2})s$", "", unit.lower()) if _is_word(unit) else unit)
    if digits == "-":  # The accounting format writes zero as $ -.
        return Amount("", "0", unit) if CURRENCY.fullmatch(unit) else _NO_AMOUNT
    return Amount("-" if signs in ("-", "()") else "", digits, unit)


def _is_word(unit: str) -> bool:
    return len(unit) > 1 and unit.isalpha() and not CURRENCY.fullmatch(unit)


def parse_amounts(amounts: list[Amount], decimal: str) -> Floats:
    """Return NaN for an amount whose marks are invalid if `decimal` is the decimal mark."""
    texts = np.array([amount.sign + amount.digits for amount in amounts], dtype=object)
    return parse_numbers(texts, decimal, OTHER_MARK[decimal] + "' ")


def select_decimal_mark(amounts: list[Amount], default: str) -> tuple[str, Floats]:
    """Return a column's decimal mark and values.

    The other mark replaces `default` if it is valid for every number, and the numbers that require it are
    at least as many as those whose value it changes. One mistyped 1,20 must not turn 1,200 into 1.2.
    """
    values = parse_amounts(amounts, default)
    if not (np.isnan(values) & [bool(amount.digits) for amount in amounts]).any():
        return default, values
    others = parse_amounts(amounts, OTHER_MARK[default])
    is_valid, is_otherwise_valid = ~np.isnan(values), ~np.isnan(others)
    required_count = (is_otherwise_valid & ~is_valid).sum()
    changed_count = (is_valid & (values != others)).sum()
    if is_otherwise_valid[is_valid].all() and required_count >= max(changed_count, 1):
        return OTHER_MARK[default], others
    return default, values
