"""A chart as data, which Matplotlib draws for a file and `page.chart.js` draws in a browser."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from svmcli.report.plots.figure import add_legend, open_figure, render_figure
from svmcli.utils.arrays import Floats

type Ticks = Sequence[tuple[float, str]]

COORDINATE_DECIMALS = 4  # Of a fraction of the axis: under a pixel on any screen.
MAX_COORDINATE = 100  # In axis lengths; browsers misdraw paths with huge coordinates.
MAX_TICK_INTERVAL_COUNT = 6
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class ChartAxis:
    label: str
    limits: tuple[float, float]
    is_logarithmic: bool = False
    ticks: Ticks | None = None  # Default: round numbers.

    def normalize_values(self, values: Any) -> Floats:
        """Map `limits` to 0 and 1."""
        values, (lower, upper) = (
            np.log10(array) if self.is_logarithmic else np.asarray(array) for array in (values, self.limits)
        )
        fractions = (values - lower) / (upper - lower)
        return np.clip(fractions, -MAX_COORDINATE, MAX_COORDINATE).round(COORDINATE_DECIMALS)

    def compute_ticks(self) -> Ticks:
        if self.ticks is not None:
            return self.ticks
        lower, upper = np.log10(self.limits) if self.is_logarithmic else self.limits
        locator = MaxNLocator(
            MAX_TICK_INTERVAL_COUNT, steps=[1, 2, 5, 10], integer=self.is_logarithmic, min_n_ticks=1
        )
        values = [value for value in locator.tick_values(lower, upper) if lower <= value <= upper]
        if self.is_logarithmic:
            return [(10.0**value, _format_power_of_ten(value)) for value in values]
        decimals = 2 - math.floor(math.log10(upper - lower))
        return [(value, f"{round(value, decimals) + 0.0:.12g}".replace("-", "−")) for value in values]


@dataclass(frozen=True)
class Series:
    kind: Literal["line", "area", "points"]
    points: Floats  # Rows of (x, y). A row of NaN separates the parts of a line or an area.
    color: str
    label: str = ""  # The legend omits a series without a label.
    size: float = 1.5  # The width of a line or the radius of a marker, in pixels.
    is_dashed: bool = False
    opacity: float = 1.0
    marker: Literal["circle", "triangle", "ring", "square"] = "circle"


@dataclass(frozen=True)
class Chart:
    x_axis: ChartAxis
    y_axis: ChartAxis
    series: Sequence[Series]
    title: str = ""
    row_points: Floats | None = None  # The positions of the selectable rows.

    def to_dict(self) -> dict[str, Any]:
        """Return the browser's form, in which coordinates are fractions of the axes."""
        return {
            "title": self.title,
            "x": _encode_axis(self.x_axis),
            "y": _encode_axis(self.y_axis),
            "series": [vars(item) | {"points": self._normalize_points(item.points)} for item in self.series],
            "rows": [] if self.row_points is None else self._normalize_points(self.row_points),
        }

    def _normalize_points(self, points: Floats) -> list[list[float]]:
        x, y = np.reshape(points, (-1, 2)).T
        return np.column_stack([self.x_axis.normalize_values(x), self.y_axis.normalize_values(y)]).tolist()


def compute_padded_limits(values: Any, padding: float = 0.05) -> tuple[float, float]:
    lower, upper = float(np.min(values)), float(np.max(values))
    is_constant = upper - lower <= 1e-9 * max(abs(lower), abs(upper))
    margin = (0.5 * abs(upper) or 1.0) if is_constant else padding * (upper - lower)
    return lower - margin, upper + margin


def make_logarithmic_axis(label: str, values: Any) -> ChartAxis:
    """Return an axis for the positive `values` that spans more than a decade, so that it has a tick."""
    lower, upper = np.log10([np.min(values), np.max(values)])
    margin = max(0.05 * (upper - lower), (1.1 - (upper - lower)) / 2)
    return ChartAxis(label, (10 ** (lower - margin), 10 ** (upper + margin)), is_logarithmic=True)


def render_charts(charts: Sequence[Chart], figure_format: str, height: float) -> bytes:
    """Draw charts of lines and points side by side. The format "json" is the input of `page.chart.js`."""
    if figure_format == "json":
        return msgspec.json.encode([chart.to_dict() for chart in charts])
    with open_figure(8.0, height) as figure:
        for axes, chart in zip(figure.subplots(1, len(charts), squeeze=False)[0], charts, strict=True):
            _draw_chart(axes, chart)
        add_legend(figure)
        return render_figure(figure, figure_format)


def _draw_chart(axes: Axes, chart: Chart) -> None:
    for series in chart.series:
        x, y = series.points.T
        style = {"color": series.color, "label": series.label or None}
        if series.kind == "points":
            axes.scatter(x, y, (1.5 * series.size) ** 2, zorder=3, linewidths=0, **style)  # type: ignore[arg-type]
        else:
            axes.plot(x, y, "--" if series.is_dashed else "-", linewidth=series.size, **style)  # type: ignore[arg-type]
    for name, axis in (("x", chart.x_axis), ("y", chart.y_axis)):
        scale = "log" if axis.is_logarithmic else "linear"
        axes.set(**{f"{name}scale": scale, f"{name}lim": axis.limits, f"{name}label": axis.label})
    axes.set_title(chart.title, fontsize=10)


def _encode_axis(axis: ChartAxis) -> dict[str, Any]:
    ticks = [(float(axis.normalize_values(value)), text) for value, text in axis.compute_ticks()]
    return {"label": axis.label, "limits": list(map(float, axis.limits)), "ticks": ticks}


def _format_power_of_ten(exponent: float) -> str:
    if abs(exponent) <= 3:
        return f"{10.0**exponent:.3g}".replace("1e+03", "1000")
    return "10" + str(round(exponent)).translate(_SUPERSCRIPTS)
