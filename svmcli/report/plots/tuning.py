"""The figure of `tune`: a heat map for each kernel and loss, on one colour scale."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colorizer import Colorizer
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from svmcli.registry import get_parameter_spec
from svmcli.report.layout import format_cell, format_number
from svmcli.report.plots.figure import (
    MAX_TICK_COUNT,
    PALETTE,
    escape_text,
    format_label,
    open_figure,
    render_figure,
)
from svmcli.report.tuning import format_candidate
from svmcli.tuning.grid import Grid, is_numeric_axis
from svmcli.tuning.results import SearchResult

MAX_COLUMN_COUNT = 3


def render_tuning_figure(result: SearchResult, figure_format: str) -> bytes:
    grids, model = result.grids, result.training_result.model
    column_count = 2 if len(grids) == 4 else min(len(grids), MAX_COLUMN_COUNT)
    row_count = math.ceil(len(grids) / column_count)
    panel_height = 4.2 if any(len(_get_varied_names(grid)) > 1 for grid in grids) else 1.6
    # The worst quartile shares one colour, so that outliers do not compress the colour scale.
    scores = [candidate.score for candidate in result.ranked_candidates]
    lower, upper = np.quantile(scores, (0, 0.75) if result.is_loss else (0.25, 1))
    if lower == upper:
        lower, upper = min(scores), max(scores)
    colorizer = Colorizer("viridis_r" if result.is_loss else "viridis")
    colorizer.set_clim(lower, upper)
    with open_figure(1.5 + 5.5 * column_count, 0.8 + panel_height * row_count) as figure:
        panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(len(grids))]
        for axes, grid in zip(panels, grids, strict=True):
            image = _draw_heat_map(axes, result, grid, colorizer)
        label = f"cross-validation {result.metric}"
        figure.colorbar(image, ax=panels, label=label, extend="max" if result.is_loss else "min")
        best = format_candidate(result.best_candidate.parameters)
        figure.suptitle(
            "\n".join(map(escape_text, [f"{model.kind} of {model.schema.target}", f"best: {best}"]))
        )
        return render_figure(figure, figure_format)


def _get_varied_names(grid: Grid) -> list[str]:
    return [name for name, axis in grid.axes.items() if len(axis) > 1] or list(grid.axes)[:1]


def _draw_heat_map(axes: Axes, result: SearchResult, grid: Grid, colorizer: Colorizer) -> AxesImage:
    """Span the first two varied parameters, and show the best score over any others."""
    varied_names, ranked = _get_varied_names(grid), result.ranked_candidates
    x_name, y_name = [*varied_names, "", ""][:2]
    x_values, y_values = (
        sorted(ticks) if is_numeric_axis(ticks) else list(ticks)
        for ticks in (grid.axes.get(x_name, (0,)), grid.axes.get(y_name, (0,)))
    )
    scores = np.full((len(y_values), len(x_values)), np.nan)
    for candidate in reversed(ranked):  # From worst to best, so that each cell keeps its best score.
        if grid.has_candidate(parameters := candidate.parameters):
            row, column = y_values.index(parameters.get(y_name, 0)), x_values.index(parameters.get(x_name, 0))
            scores[row, column] = candidate.score
            if candidate is ranked[0]:
                corner = (column - 0.5, row - 0.5)
                axes.add_patch(
                    Rectangle(corner, 1, 1, fill=False, ec=PALETTE[5], lw=3, clip_on=False, zorder=3)
                )
    image = axes.imshow(scores, colorizer=colorizer, origin="lower", aspect="auto")
    for (row, column), score in np.ndenumerate(scores) if max(scores.shape) <= MAX_TICK_COUNT else ():
        is_dark = not np.isnan(score) and image.to_rgba(np.array(score))[1] < 0.6
        text = "no fit" if np.isnan(score) else format_number(float(score), 4)
        size = min(10, 70 / scores.shape[1])
        axes.text(column, row, text, ha="center", va="center", color="w" if is_dark else "k", size=size)
    for axis, name, values in ((axes.xaxis, x_name, x_values), (axes.yaxis, y_name, y_values)):
        indices = range(0, len(values) if name else 0, math.ceil(len(values) / MAX_TICK_COUNT))
        axis.set_ticks(indices, [format_label(format_cell(values[index])) for index in indices])
        axis.set_label_text(name and format_label(get_parameter_spec(name).label))
    titles = [format_candidate(grid.choices)] if grid.choices else []
    if other_labels := [get_parameter_spec(name).label for name in varied_names[2:]]:
        titles.append(f"best over {', '.join(other_labels)}")
    axes.set_title(escape_text("; ".join(titles)), fontsize=11)
    return image
