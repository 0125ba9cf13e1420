"""The spellings of missing values and plain numbers, and the formatting of dates and times."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svmcli.utils.arrays import Floats, Mask

type ColumnType = Literal["number", "date", "time", "text"]
type Texts = NDArray[Any]  # An object array of Python strings.

MISSING_SPELLINGS = frozenset({"", "NA", "NaN", "nan", "NAN", "n/a", "N/A", "#N/A", "<NA>"})
OTHER_MARK = {".": ",", ",": "."}  # Maps a decimal mark to its usual thousands mark, and conversely.
SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 24 * SECONDS_PER_HOUR

NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?", re.ASCII)
ZERO_PADDED = re.compile(r"0\d+")
ISO_DATE = re.compile(r"\d{4}(?:-\d\d|[-/]\d\d?[-/]\d\d?(?:[T ]\d.*)?|\d{4}T\d{4}.*)", re.ASCII)
CLOCK_TIME = re.compile(r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", re.ASCII)
# A missing value among numbers, dates or times. In a text column it is a category.
PLACEHOLDER = re.compile(
    r"[-–—?.*_]+|\\N|#?n[./]?a[.nt]?|n[./]?d\.|n/d|#null!"
    r"|[(<\[]?(?:null|nil|none|missing|unknown|undefined|blank|no data|not available)[)>\]]?",
    re.IGNORECASE,
)
_PLAIN_CHARACTERS = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # Full-width forms of ASCII.
    **dict.fromkeys(map(ord, "\xa0\u2009\u202f\u3000"), ord(" ")),
    **dict.fromkeys(map(ord, "\u200b\u200e\u200f\u202a\u202b\u202c\u2060")),  # Invisible.
}


def normalize_cell(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def normalize_typography(text: str) -> str:
    """Replace full-width characters and runs of any white space, and remove invisible marks."""
    return " ".join((text if text.isascii() else text.translate(_PLAIN_CHARACTERS)).split())


def normalize_decimal_mark(text: str, decimal: str) -> str:
    """Replace the decimal comma of a number with a point. Other text is returned unchanged."""
    if decimal == "," and NUMBER.fullmatch(normalized := text.replace(",", ".")):
        return normalized
    return text


def is_value(text: str) -> bool:
    """Whether `text` is a number, a date or a time, under either decimal mark."""
    return any(pattern.fullmatch(text.replace(",", ".")) for pattern in (NUMBER, ISO_DATE, CLOCK_TIME))


def match_texts(pattern: re.Pattern[str], texts: Texts) -> Mask:
    return np.array([bool(pattern.fullmatch(text)) for text in texts], dtype=bool)


def parse_numbers(texts: Texts, decimal: str, thousands: str | None = None) -> Floats:
    """Return NaN for text that is not a number. One of the marks in `thousands` may separate its digits."""
    if thousands:
        # Groups of two digits before the last group are the Indian convention: 12,34,567.
        groups = rf"(?:\d{{0,2}}([{thousands}])(?:\d{{3}}\1)*" + (
            r"|\d?,(?:\d\d,)+)" if "," in thousands else ")"
        )
        grouped = re.compile(rf"[-+]?[1-9]{groups}\d{{3}}(?:[{decimal}]\d*)?", re.ASCII)
        deletions = str.maketrans("", "", thousands)
        texts = np.array([t.translate(deletions) if grouped.fullmatch(t) else t for t in texts], dtype=object)
    if decimal == ",":
        # Swap both marks, so that 1.234 does not parse in a file with decimal commas.
        swap = str.maketrans(OTHER_MARK)
        texts = np.array([text.translate(swap) for text in texts], dtype=object)
    return np.array(pd.to_numeric(texts, errors="coerce"), dtype=float)


def format_dates(seconds: Floats) -> Texts:
    """Return ISO dates at the coarsest resolution that is exact for all of `seconds`."""
    dates = np.round(np.nan_to_num(seconds) * 1e6).astype("datetime64[us]")
    unit: Any = next((u for u in ("D", "s", "ms") if (dates.astype(f"M8[{u}]") == dates).all()), "us")
    return np.where(np.isnan(seconds), "", np.datetime_as_string(dates, unit)).astype(object)


def format_times(seconds: Floats) -> Texts:
    def format_time(value: float) -> str:
        minutes, remainder = divmod(round(value % SECONDS_PER_DAY if value < 0 else value, 6), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{remainder:09.6f}".rstrip("0").rstrip(".")

    return np.array(["" if np.isnan(value) else format_time(value) for value in seconds], dtype=object)


FORMATTERS: dict[str, Callable[[Floats], Texts]] = {"date": format_dates, "time": format_times}
