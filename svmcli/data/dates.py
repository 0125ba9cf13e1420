"""Parsing of dates and times.

A date cell is split into a time and a key, such as 18/aug/24, without weekday or punctuation. pandas parses
the keys. A format names the order of their fields, so one format covers 18.08.2024 and 18/8/24 7:25 PM.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from svmcli.data.cells import (
    ISO_DATE,
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    Texts,
    match_texts,
    normalize_typography,
)
from svmcli.errors import Option, OptionError
from svmcli.utils.arrays import Floats, Mask

FISCAL_YEAR = "fiscal year"  # The format of 2009-10, which is read as 1 January 2009.
DAY_FIRST, MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"
NUMERIC_MONTH = "%m/%y"
_YEAR_FIRST, _MONTH_YEAR, _MONTH_DAY = "%y/%m/%d", "%b/%y", "%b/%d"
_AMBIGUOUS_FORMATS = (DAY_FIRST, MONTH_FIRST, _YEAR_FIRST, _MONTH_YEAR, _MONTH_DAY, "%y/%b", "%d/%b")
_UNAMBIGUOUS_FORMATS = (
    *("%Y/%m/%d", "%d/%b/%Y", "%b/%d/%Y", "%Y/%b/%d", "%d/%b/%y", "%b/%d/%y"),
    *("%b/%Y", "%m/%Y", "%Y/%b", "%Y/%m", "%G/w/%V/%u"),
)
_LEAP_YEAR = 2000  # The year of a date that has none.
_MIN_CENTRAL_YEAR = 1945  # Two-digit years are centred in the century that starts here.

_ZONE_HOURS = (
    {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3}
    | {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
    | {"sgt": 8, "hkt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
)
_ZONE = rf"(?:{'|'.join(_ZONE_HOURS)})(?![a-z])"
_MERIDIEM = r"\s?([ap])\.?m\b\.?"
_UTC_OFFSET = rf"(?:\s?({_ZONE}))?(?:\s?([-+])([01]?\d)(?::?([0-5]\d))?(?:\s{_ZONE})?)?(?!\d)"
_TIME = (
    rf"(\d{{1,4}})(?:[:]([0-5]\d)(?::([0-5]\d))?([.,]\d+)?|(?=\s?[ap]\.?m\b))(?:{_MERIDIEM})?{_UTC_OFFSET}"
)
_BASIC_ISO_TIME = re.compile(rf"\dt\d{{4,6}}(?:\.\d+)?{_UTC_OFFSET}$", re.ASCII)
_TIME_CELL = re.compile(rf"(?:(\d{{1,6}}) days?,? )?{_TIME}", re.ASCII | re.IGNORECASE)
_TIME_IN_DATE = re.compile(rf"(?:^|(?<=\d)[t:_]|\s(?:at\s)?)({_TIME})", re.ASCII)
_MONTH = re.compile(
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|(nov|dec)(ember)?"
)
_FILLER = re.compile(
    r"\b(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b|(?<=\d)(?:st|nd|rd|th)\b|\bof\b"
    rf"|(?<=\d{{4}})m(?=\d)|(?<=\d)[年月日]|\s{_ZONE}$|(?<=-\d\d)z$"
)
_QUARTER = re.compile(r"(?=.*?(\d{4}))(?:\d{4}/)?q/([1-4])(?:/\d{4})?")
_FISCAL_YEAR = re.compile(r"(?:FY ?)?([12]\d{3}) ?[-/–] ?(\d\d|\d{4})", re.ASCII | re.IGNORECASE)
_EXCESS_DIGITS = re.compile(r"(?<=\.\d{6})\d+")  # They would limit pandas to the years 1677 to 2262.
_ZONE_COMMENT = re.compile(r"(?:(?<=[-+]\d\d:\d\d)|(?<=[-+]\d{4})) ?(?:\[[a-z/_]+\]|\([a-z ]+\))$")
# Timestamps whose time has no colons, or whose date has. The groups are the date's and the time's fields.
_IRREGULAR_TIMESTAMP = re.compile(
    r"(\d{4})[-_:]?(\d\d)[-_:]?(\d\d)(?:[ t]|[-_](?=\d\d\D)|(?=\d{6}$))(\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)"
    r"|(\d+)[-./](\d+|[a-z]{3})[-./](\d+) (\d\d?)[.h](\d\d)(?:\.(\d\d))?"
)
_UNDERSCORED_DATE = re.compile(r"\d{4}_\d\d_\d\d")
_ISO_MONTH = re.compile(r"\d{4}[-/](?:0[1-9]|1[0-2])")
_NUMERIC_MONTH = re.compile(r"(?:0[1-9]|1[0-2])/\d\d")
_MIN_NUMERIC_MONTH_COUNT = 8  # Of distinct months. Fewer cells such as 10/12 may be scores or sizes.
# Spreadsheet serial dates of 1982 to 2064. A smaller count of days may start in 1960 or 1970 instead.
_SERIAL_DATE = re.compile(r"[345]\d{4}(?:[.,]\d+)?", re.ASCII)
_SERIAL_UNIX_EPOCH = 25569
_MAX_LENGTH = 80


class AmbiguousDateError(Exception):
    def __init__(self, formats: list[str], is_ambiguous: Mask) -> None:
        self.formats, self.is_ambiguous = formats, is_ambiguous


class Time(NamedTuple):
    seconds: float
    # 3 for h:mm:ss; 2 for 55:38, which is read as h:mm; 1 for m:ss.f; 0 with AM, PM, a zone or days.
    field_count: float


@lru_cache(maxsize=100_000)
def parse_time(text: str) -> Time:
    """An offset is subtracted without wrapping at midnight, which preserves the order of local times."""
    if not (match := _TIME_CELL.fullmatch(" ".join(text.split()))):
        return Time(np.nan, np.nan)
    days, first, minutes, seconds, fraction, meridiem, *offset_fields = match.groups("")
    hours, is_time_of_day = int(first), bool(meridiem or any(offset_fields))
    if hours > (12 if meridiem else 24 if is_time_of_day else np.inf if seconds else 99):
        return Time(np.nan, np.nan)
    if meridiem:
        hours = hours % 12 + 12 * (meridiem.lower() == "p")
    if fraction and not seconds:  # 55:38.2 is m:ss.
        return Time(hours * 60 + float(minutes + fraction.replace(",", ".")), 1)
    total = int(days or 0) * SECONDS_PER_DAY + hours * SECONDS_PER_HOUR + int(minutes or 0) * 60
    total -= _convert_utc_offset(*offset_fields)
    field_count = 0 if is_time_of_day or days else 3 if seconds else 2
    return Time(total + float((seconds or "0") + fraction.replace(",", ".")), field_count)


def _convert_utc_offset(zone: str, sign: str, hours: str, minutes: str) -> int:
    offset = int(f"{sign}1") * (int(hours or 0) * SECONDS_PER_HOUR + int(minutes or 0) * 60)
    return offset + _ZONE_HOURS.get(zone.lower(), 0) * SECONDS_PER_HOUR


def parse_utc_offset(text: str) -> int:
    """Return the seconds by which the local time of a date is ahead of UTC, or 0 if it has no offset."""
    text = _normalize_timestamp(text)
    match = _BASIC_ISO_TIME.search(text) or _TIME_IN_DATE.search(text)
    return _convert_utc_offset(*match.groups("")[-4:]) if match else 0


def parse_serial_date(text: str) -> float:
    """Return the Unix time, to the second, of a spreadsheet's count of days; NaN for other text."""
    if not _SERIAL_DATE.fullmatch(text):
        return np.nan
    return round((float(text.replace(",", ".")) - _SERIAL_UNIX_EPOCH) * SECONDS_PER_DAY)


def parse_times(texts: Iterable[str]) -> tuple[Floats, Floats]:
    """Return the fields of `Time` as arrays; both are NaN for other text."""
    seconds, field_counts = np.array(list(map(parse_time, texts)), dtype=float).reshape(-1, 2).T
    return seconds, field_counts


def _normalize_timestamp(text: str) -> str:
    text = _ZONE_COMMENT.sub("", normalize_typography(text).lower())
    if match := _IRREGULAR_TIMESTAMP.match(text):
        fields = list(filter(None, match.groups()))
        return f"{'/'.join(fields[:3])} {':'.join(fields[3:])}{text[match.end() :]}"
    return text.replace("_", "/") if _UNDERSCORED_DATE.fullmatch(text) else text


def _split_date(text: str) -> tuple[str, float]:
    """Return the key of `text`, and the seconds since midnight UTC."""
    if len(text) > _MAX_LENGTH:
        return "", 0.0
    text = _normalize_timestamp(text)
    if not (match := _TIME_IN_DATE.search(text)):
        return _make_key(text), 0.0
    seconds = parse_time(match[1]).seconds if int(match[2]) <= 24 else np.nan
    return _make_key(f"{text[: match.start()]} {text[match.end() :]}".strip()), seconds


@lru_cache(maxsize=100_000)
def _make_key(text: str) -> str:
    text = re.sub(r"^([12]\d{3})(\d\d)(\d\d)(?:\.0)?$", r"\1/\2/\3", text)
    fields = re.findall(r"\d+|[a-z]+|[^-/.,'\s]|(?<=/)-", _FILLER.sub(" ", text))
    key = "/".join(field[:3] if _MONTH.fullmatch(field) else field for field in fields)
    if quarter := _QUARTER.fullmatch(key):
        return f"{quarter[1]}/{3 * int(quarter[2]) - 2}"
    if not text[:1].isalnum() or not re.search(r"^\D*\d\d?(?!\d)|(?<!\d)(?:1[4-9]|2[0-2]|99)\d\d(?!\d)", key):
        return ""
    return key + "/1" * bool(re.fullmatch(r"\d{4}/w/\d\d", key))


def _convert_to_seconds(texts: Texts, date_format: str) -> Floats:
    dates = pd.to_datetime(pd.Series(texts, dtype=object), format=date_format, utc=True, errors="coerce")
    microseconds = dates.dt.tz_localize(None).to_numpy().astype("datetime64[us]")
    return np.asarray((microseconds - np.datetime64(0, "us")) / np.timedelta64(1, "s"))


def _parse_fiscal_years(texts: Texts) -> Floats:
    matches = map(_FISCAL_YEAR.fullmatch, texts)
    years = [m[1] if m and str(int(m[1]) + 1).endswith(m[2]) else None for m in matches]
    return _convert_to_seconds(np.array(years, dtype=object), "%Y")


def _get_years(seconds: Floats) -> Floats:
    return seconds.astype("datetime64[s]").astype("datetime64[Y]").astype(float) + 1970


def check_date_format(date_format: str) -> None:
    try:
        if not re.search("%[YyGdjmbB]", date_format):
            raise ValueError(date_format)
        year = "" if re.search("%[YyG]", date_format) else " %Y"  # strptime deprecates a day without a year.
        _convert_to_seconds(np.array(["2024"], dtype=object), date_format + year)
    except ValueError, re.PatternError:
        raise OptionError(
            t"{Option('date_format')} must be a strptime format such as '%d/%m/%Y', not {date_format!r}."
        ) from None


class DateParser:
    """Parses the distinct `texts` of one column to Unix times. A date without an offset is in UTC."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        iso_texts = [_EXCESS_DIGITS.sub("", t) if ISO_DATE.fullmatch(t) else None for t in texts]
        self._unambiguous = _convert_to_seconds(np.array(iso_texts, dtype=object), "ISO8601")
        self._is_pending = np.isnan(self._unambiguous) & (texts != "")
        parts = [_split_date(text) for text in texts[self._is_pending]]
        self._key_codes, self._keys = pd.factorize(np.array([key for key, _ in parts], dtype=object))
        self._times = np.array([seconds for _, seconds in parts])
        self._has_short_year = np.zeros(len(texts), dtype=bool)
        for key_format in _UNAMBIGUOUS_FORMATS:
            seconds = self._parse_keys(key_format)
            is_new = np.isnan(self._unambiguous) & ~np.isnan(seconds)
            self._unambiguous[is_new], self._has_short_year[is_new] = seconds[is_new], "%y" in key_format

    def _parse_keys(self, key_format: str) -> Floats:
        seconds, keys = np.full(len(self._texts), np.nan), self._keys
        if not re.search("%[YyG]", key_format):
            keys, key_format = keys + f"/{_LEAP_YEAR}", key_format + "/%Y"
        if len(keys):
            seconds[self._is_pending] = _convert_to_seconds(keys, key_format)[self._key_codes] + self._times
        return seconds

    def _parse_format(self, date_format: str) -> tuple[Floats, Mask]:
        """Return the dates that have `date_format` or its order of fields, and which have two-digit years."""
        seconds = np.full(len(self._texts), np.nan)
        has_short_year = np.full(len(self._texts), "%y" in date_format)
        if date_format == FISCAL_YEAR:
            return _parse_fiscal_years(self._texts), has_short_year
        if date_format not in _AMBIGUOUS_FORMATS and re.search("%[YyG]", date_format):
            seconds = _convert_to_seconds(self._texts, date_format)
        order = "/".join(re.findall("%[dmbYy]", date_format.replace("%B", "%b")))
        for key_format in dict.fromkeys([order, order.replace("%Y", "%y")] if "/" in order else []):
            others = self._parse_keys(key_format)
            is_new = np.isnan(seconds) & ~np.isnan(others)
            seconds[is_new], has_short_year[is_new] = others[is_new], "%y" in key_format
        return seconds, has_short_year

    def find_matches(self, date_format: str) -> Mask:
        return ~np.isnan(self._parse_format(date_format)[0])

    def find_dates(self) -> Mask:
        """Return which texts are dates under any known format."""
        matches = map(self.find_matches, (*_AMBIGUOUS_FORMATS, FISCAL_YEAR))
        return np.logical_or.reduce([~np.isnan(self._unambiguous), *matches])

    def has_fiscal_years(self) -> bool:
        """Whether most texts are fiscal years. Alone, 2009-10 is a month."""
        sample = self._texts[self._texts != ""][:1000]
        is_fiscal = ~np.isnan(_parse_fiscal_years(sample))
        is_month = match_texts(_ISO_MONTH, sample)
        if (is_fiscal & ~is_month).any():
            return bool(2 * is_fiscal.sum() > len(sample))
        return bool(is_fiscal.sum() > 1 and is_fiscal[is_month].all())

    def has_numeric_months(self) -> bool:
        """Whether all texts are months such as 08/24, and not days or consecutive years such as 08/09."""
        texts = self._texts[self._texts != ""]
        if not all(map(_NUMERIC_MONTH.fullmatch, texts)):
            return False
        return (
            len({text[:2] for text in texts}) >= _MIN_NUMERIC_MONTH_COUNT
            and any(int(text[3:]) != int(text[:2]) + 1 for text in texts)
            and not (self.find_matches("%m/%d").all() and _resemble_days(self._parse_format("%m/%d")[0]))
        )

    def detect_format(self) -> str | None:
        """Return the format of the most texts, or None if they need none. Raise for a tie."""
        is_unresolved = np.isnan(self._unambiguous) & self._is_pending
        if not is_unresolved.any():
            return None
        results = {name: self._parse_format(name)[0][is_unresolved] for name in _AMBIGUOUS_FORMATS}
        counts = {name: np.count_nonzero(~np.isnan(seconds)) for name, seconds in results.items()}
        best = [name for name, count in counts.items() if 0 < count == max(counts.values())]
        if _YEAR_FIRST in best[1:]:
            # 18/08/24 is day-first by convention, unless the first field varies less, as a year would.
            spans = {name: np.nanmax(results[name]) - np.nanmin(results[name]) for name in best}
            best = best[:-1] if spans[_YEAR_FIRST] >= min(spans[name] for name in best[:-1]) else best
        if best == [_MONTH_YEAR, _MONTH_DAY] and not _resemble_days(results[_MONTH_DAY]):
            return _MONTH_YEAR
        if len(best) > 1:
            is_unresolved[is_unresolved] = np.abs(results[best[0]] - results[best[1]]) > 0
            if is_unresolved.any():
                raise AmbiguousDateError(best, is_unresolved)
        return best[0] if len(best) == 1 else None

    def parse_dates(self, date_format: str | None, min_year: int | None) -> tuple[Floats, int | None]:
        """Return the dates, NaN if invalid, and the first year of the century of two-digit years."""
        seconds, has_short_year = self._parse_format(date_format or DAY_FIRST)
        if date_format is None:  # Only dates such as 05/05/2024, which need no order.
            seconds[seconds != self._parse_format(MONTH_FIRST)[0]] = np.nan
        is_other = np.isnan(seconds)
        if date_format == FISCAL_YEAR:
            is_other &= [not _FISCAL_YEAR.fullmatch(text) for text in self._texts]
        seconds[is_other] = self._unambiguous[is_other]
        has_short_year[is_other] = self._has_short_year[is_other]
        has_short_year &= ~np.isnan(seconds)
        if has_short_year.any():
            years = _get_years(seconds[has_short_year])
            min_year = min_year or _select_min_year(years)
            for centuries in set((min_year - years + 99) // 100) - {0}:
                rows = np.flatnonzero(has_short_year)[(min_year - years + 99) // 100 == centuries]
                days = pd.to_datetime(seconds[rows] // SECONDS_PER_DAY, unit="D")
                seconds[rows] += (days + pd.DateOffset(years=100 * int(centuries)) - days).total_seconds()
        return seconds, min_year


def _resemble_days(seconds: Floats) -> bool:
    """Whether the numbers in cells such as Aug-24 are distributed like days, and not like years."""
    dates = pd.to_datetime(seconds[~np.isnan(seconds)], unit="s")
    return dates.day.nunique() >= 7 and (dates.day.max() >= 28 or dates.month.nunique() <= 2)


def _select_min_year(years: Floats) -> int:
    """Return the start of the century that is centred on the shortest range of these two-digit years."""
    digits = np.unique(years % 100)
    intervals = np.diff(digits, prepend=digits[-1] - 100)
    center = int(digits[intervals.argmax()] + (100 - intervals.max()) // 2)
    return _MIN_CENTRAL_YEAR + (center - _MIN_CENTRAL_YEAR) % 100 - 49
