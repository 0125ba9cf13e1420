"""The style, labels, legend and serialization that all figures share."""

import io
import math
import os
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler

from svmcli.report.plots.fonts import apply_fallback_fonts
from svmcli.utils.formatting import escape_control_characters

# The Okabe-Ito palette, which is distinguishable under the common colour vision deficiencies.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
MAX_TICK_COUNT = 12
MAX_LABEL_LENGTH = 40
MAX_LEGEND_ENTRY_COUNT = 20

_STYLE = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 130,
    "svg.hashsalt": "svmcli",
}
_METADATA_WITHOUT_DATE = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


@contextmanager
def open_figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a styled figure. The style applies only if `render_figure` is called inside the block."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # `apply_fallback_fonts` reports all missing glyphs in one note.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), layout="constrained")


def render_figure(figure: Figure, figure_format: str) -> bytes:
    """The output is deterministic."""
    apply_fallback_fonts(figure)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=figure_format, metadata=_METADATA_WITHOUT_DATE[figure_format])
    return buffer.getvalue()


def escape_text(text: str) -> str:
    """Prevent Matplotlib from parsing `text` as mathematics, or from hiding it for a leading underscore."""
    escaped = escape_control_characters(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def format_label(text: str) -> str:
    return escape_text(_shorten_name(text))


def format_distinct_labels(names: Sequence[str]) -> list[str]:
    """Format `names` like `format_label`, but so that no two of them are shortened to the same label."""
    return list(map(escape_text, _shorten_names(names)))


def _shorten_name(name: str) -> str:
    half = MAX_LABEL_LENGTH // 2
    return name if len(name) <= MAX_LABEL_LENGTH else f"{name[: half - 1]}…{name[-half:]}"


def _shorten_names(names: Sequence[str]) -> list[str]:
    """Names that differ only in the middle keep the characters around the difference, or get a number."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(_shorten_name(name), []).append(name)
    labels, quarter = [], MAX_LABEL_LENGTH // 4
    for name in names:
        group = groups[label := _shorten_name(name)]
        if len(group) > 1:
            index = len(os.path.commonprefix(group))
            label = f"{name[:quarter]}…{name[index - quarter : index + 2 * quarter - 2]}…"
        labels.append(label)
    counts = Counter(labels)
    return [label if counts[label] == 1 else f"{label} ({index + 1})" for index, label in enumerate(labels)]


def select_category_ticks(names: Sequence[str]) -> list[tuple[float, str]]:
    """Return the position and the unescaped label of at most `MAX_TICK_COUNT` categories."""
    ticks: list[tuple[float, str]] = list(enumerate(_shorten_names(names)))
    return ticks[:: math.ceil(len(names) / MAX_TICK_COUNT)]


def set_category_ticks(axis: Axis, names: Sequence[str]) -> None:
    positions, labels = zip(*select_category_ticks(names), strict=True)
    axis.set_ticks(positions, list(map(escape_text, labels)))


def get_class_color(class_index: int) -> str:
    return PALETTE[class_index % len(PALETTE)]


def compute_marker_size(point_count: int) -> float:
    return float(np.clip(330 / max(point_count, 1) ** 0.55, 4, 60))


def add_legend(figure: Figure) -> None:
    """Add one legend for all axes, below them."""
    entries = {
        (label, _get_appearance(handle)): (handle, label)
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        handles, labels = zip(*list(entries.values())[-MAX_LEGEND_ENTRY_COUNT:], strict=True)
        entry_inches = 0.6 + 0.065 * max(map(_estimate_width, labels))
        line_count = math.ceil(len(labels) / max(int(figure.get_figwidth() / entry_inches), 1))
        column_count = math.ceil(len(labels) / line_count)
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=column_count, fontsize=9)
        # Marker sizes depend on the row count, but must be legible in the legend.
        for legend_handle in legend.legend_handles:
            if isinstance(legend_handle, PathCollection):
                legend_handle.set_sizes(legend_handle.get_sizes().clip(25, 70))


def _get_appearance(handle: Any) -> str:
    """Distinguish a class from another legend entry with the same label, such as "boundary".

    A class's markers and histogram bars share its colour, and so one entry.
    """
    handle = handle[0] if isinstance(handle, tuple) else handle  # The first bar of a bar chart.
    is_line = isinstance(handle, Line2D | LineCollection)
    color = handle.get_color() if is_line else handle.get_facecolor()
    return f"{is_line} {to_rgba_array(color)[:1, :3]}"


def _estimate_width(label: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in label)
