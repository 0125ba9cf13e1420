"""The format-independent blocks of an explanation, and its size limits. This module imports no NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

MAX_ROW_COUNT = 500  # OSQP solves both full problems to 1e-10, which takes seconds at this size.
MAX_SMALL_ROW_COUNT = 12  # A larger problem is not checked by hand: no K, numeric dual or fractions.
TABLE_ROW_COUNT = 15  # The default length of a table of rows.


@dataclass(frozen=True)
class Math:
    """A formula in the notation of `svmcli.explain.notation`. It never contains text from the input."""

    text: str

    def __str__(self) -> str:
        return self.text


class Number(Math):
    """A numeric value, which tables align right."""


# Renderers escape every plain string.
type Text = tuple[str | Math, ...]
type Cell = Text | Number


def parse_inline_text(template: str, **values: Any) -> Text:
    """Split `template` into text and $-delimited mathematics, then substitute: a $ in `values` is literal."""
    spans = [span.format(**values) for span in template.split("$")]
    return tuple(Math(span) if index % 2 else span for index, span in enumerate(spans) if span)


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: Text


def make_paragraph(template: str, **values: Any) -> Paragraph:
    return Paragraph(parse_inline_text(template, **values))


@dataclass(frozen=True)
class Command:
    text: str  # A shell command.


@dataclass(frozen=True)
class Equations:
    lines: Sequence[tuple[Text, Math, Text]]  # The prefix, formula and annotation of each line.


@dataclass(frozen=True)
class Table:
    header: Sequence[Text]
    rows: Sequence[Sequence[Cell]]
    row_numbers: Sequence[int] = ()  # In the input file, if the table lists data rows.

    @property
    def numeric_mask(self) -> list[bool]:
        return [any(isinstance(cell, Number) for cell in column) for column in zip(*self.rows, strict=True)]


@dataclass(frozen=True)
class Figure:
    name: str
    caption: Text
    render: Callable[[str], bytes]  # Takes "png", "svg", "pdf" or, except for "fit", "json".
    path: str | None = None  # Formats other than HTML link to this file, and omit the figure without it.


type Block = Heading | Paragraph | Command | Equations | Table | Figure
