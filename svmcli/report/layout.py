"""Formatting of numbers, tables and labelled fields for the terminal, and of JSON."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from string.templatelib import Template
from typing import Any

from svmcli.errors import Message, SvmcliError
from svmcli.options import format_with_flags
from svmcli.utils.formatting import escape_control_characters

LINE_WIDTH = 100
LABEL_WIDTH = 13


def format_number(value: float | None, digits: int = 6) -> str:
    return "-" if value is None else f"{value + 0.0:.{digits}g}"  # Adding 0.0 removes the sign of -0.0.


def round_significant(value: float | None, digits: int) -> float | None:
    return None if value is None else float(format_number(value, digits))


def format_cell(value: object) -> str:
    if value is None or isinstance(value, float):
        return format_number(value)
    return escape_control_characters(str(value))


def format_parameters(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {format_cell(value)}" for name, value in values.items() if value is not None)


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "  ") -> list[str]:
    """Return the lines of a table with left-aligned text columns and right-aligned numeric columns."""
    rows = list(rows)
    aligners = [
        str.ljust if rows and all(isinstance(row[index], str) for row in rows) else str.rjust
        for index in range(len(header))
    ]
    cells = [list(map(format_cell, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        indent
        + "  ".join(
            align(text, width) for align, text, width in zip(aligners, row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


def format_field(label: str, text: Message) -> list[str]:
    """Return `text` wrapped, with `label` in the left margin."""
    return textwrap.wrap(
        escape_control_characters(format_with_flags(text)),
        LINE_WIDTH,
        initial_indent=label.ljust(LABEL_WIDTH),
        subsequent_indent=" " * LABEL_WIDTH,
        break_long_words=False,
        break_on_hyphens=False,
    )


def format_truncated_list(names: Sequence[str], max_count: int = 12) -> str:
    if len(names) <= max_count + 1:  # "and 1 more" would save nothing.
        return ", ".join(names)
    return f"{', '.join(names[:max_count])} and {len(names) - max_count:,} more"


def format_json(report: Any) -> str:
    """Return strict JSON at full precision: a non-finite number is null, and control characters are escaped.

    `report` may contain NumPy arrays, and messages or errors, which are rendered with flags.
    """
    import msgspec

    text = msgspec.json.encode(report, enc_hook=_convert_to_builtin).decode()
    if text.isascii() and "\x7f" not in text:
        return text
    controls = (character for character in set(text) if escape_control_characters(character) != character)
    return text.translate({ord(character): f"\\u{ord(character):04x}" for character in controls})


def _convert_to_builtin(value: Any) -> Any:
    return format_with_flags(t"{value}") if isinstance(value, Template | SvmcliError) else value.tolist()
