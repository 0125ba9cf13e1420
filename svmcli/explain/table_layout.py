"""Estimates the width of an HTML table, from which the style sheet scales it to the screen or the paper."""

from dataclasses import dataclass
from typing import Self

from svmcli.explain.document import Cell, Math, Number, Table

CHARACTER_WIDTH, CELL_PADDING = 0.64, 1.2  # In em. The first is a digit of the widest common fonts.
MAX_UNBROKEN_FORMULA_LENGTH = 14
MAX_STACKED_CELL_WIDTH = 10.0


@dataclass(frozen=True)
class TableLayout:
    width: float  # In em, with text and formulas wrapped wherever they can be.
    cell_width: float  # Of the equal cells into which a narrow screen wraps each row.

    @classmethod
    def from_table(cls, table: Table) -> Self:
        columns = zip(table.header, *table.rows, strict=True)
        widths = [CHARACTER_WIDTH * max(map(_measure_cell, column)) + CELL_PADDING for column in columns]
        return cls(
            round(sum(widths), 1), round(min(max(widths) - CELL_PADDING / 2, MAX_STACKED_CELL_WIDTH), 1)
        )


def _measure_cell(cell: Cell) -> int:
    """Return the length of the longest run of characters without a line break."""
    if isinstance(cell, Number) and "," not in cell.text:
        return len(cell.text)
    if isinstance(cell, Number):
        return max(map(len, cell.text.replace(", ", ",\n").split("\n")))
    lengths = (
        min(len(span.text), MAX_UNBROKEN_FORMULA_LENGTH)
        if isinstance(span, Math)
        else max(map(len, span.split()), default=0)
        for span in cell
    )
    return max(lengths, default=0)
