"""CSV that is safe to open in a spreadsheet or to show in a terminal."""

import re
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np
import pandas as pd

from svmcli.utils.formatting import escape_control_characters

_MAX_CHUNK_CELLS = 200_000  # Bounds the memory of the formatted strings.
_FORMULA_PREFIX = re.compile(r"\s*[=@+\-＝＠＋－]")
_LITERAL_TEXT = re.compile(
    r"""
      [-+] [$€£¥]? [\d.,] [\d.,'\ \u00a0\u202f]*+ (?:[eE][-+]?\d+)? [%$€£¥]?  # number
    | \+ [\d(] [\d\ \u00a0()./-]*+ (?:(?:x|ext\.?)\ ?\d+)?                    # phone number
    | (?![-+][A-Za-z]{1,3}\d+$) [-+@] \w[\w.]*+                              # word, but no cell reference
    | [-+@/]+                                                               # signs only
    """,
    re.VERBOSE,
)
_NEEDS_QUOTES = re.compile(r'[",;\n\t]')
# Tabs and line feeds are data that CSV can carry, and so are the direction marks of right-to-left text.
_FILE_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]+")
_ALL_BUT_TABS_AND_LINE_FEEDS = re.compile(r"[^\n\t]+")


def write_csv(frame: pd.DataFrame, stream: TextIO, header: bool = True) -> int:
    """Return the number of cells, including those of the header, that were escaped as formulas."""
    formatter = _CellFormatter(
        # The only cell of a row is quoted if empty, because readers skip a blank line.
        empty_cell='""' if frame.shape[1] == 1 else "",
        control_pattern=_ALL_BUT_TABS_AND_LINE_FEEDS if stream.isatty() else _FILE_CONTROL_CHARACTERS,
    )
    if header:
        stream.write(",".join(formatter.format_cells(frame.columns.to_numpy(object))) + "\n")
    columns = [column.to_numpy(None if column.dtype == float else object) for _, column in frame.items()]
    chunk_size = max(1, _MAX_CHUNK_CELLS // max(1, len(columns)))
    for start in range(0, len(frame), chunk_size):
        cells = [formatter.format_cells(column[start : start + chunk_size]) for column in columns]
        lines = cells[0] if len(cells) == 1 else map(",".join, zip(*cells, strict=True))
        stream.write("\n".join(lines) + "\n")
    return formatter.escaped_count


@dataclass
class _CellFormatter:
    empty_cell: str
    control_pattern: re.Pattern[str]  # Matches the spans in which control characters are escaped.
    escaped_count: int = 0

    def format_cells(self, values: Any) -> list[str]:
        if values.dtype == float:
            cells = list(map(repr, values.tolist()))
            for index in np.flatnonzero(np.isnan(values)):
                cells[index] = self.empty_cell
            return cells
        codes, unique_values = pd.factorize(values)
        texts = [*map(str, unique_values), ""]  # A missing value has the code -1.
        formula_codes = [code for code, text in enumerate(texts) if _is_formula(text)]
        for code in formula_codes:
            texts[code] = "'" + texts[code]
        self.escaped_count += int(np.isin(codes, formula_codes).sum())
        return np.array(list(map(self._quote_text, texts)), dtype=object)[codes].tolist()

    def _quote_text(self, text: str) -> str:
        if text.isalnum():
            return text
        text = self.control_pattern.sub(lambda match: escape_control_characters(match[0]), text)
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text or self.empty_cell


def _is_formula(text: str) -> bool:
    return bool(_FORMULA_PREFIX.match(text)) and not _LITERAL_TEXT.fullmatch(text.strip())
