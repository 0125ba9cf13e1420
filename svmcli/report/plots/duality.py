"""The figures of `svmcli explain`: the objective bounds, the loss curves and the optimum along C."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from svmcli.report.plots.chart import (
    Chart,
    ChartAxis,
    Series,
    compute_padded_limits,
    make_logarithmic_axis,
    render_charts,
)
from svmcli.report.plots.figure import PALETTE
from svmcli.utils.arrays import Floats

COLORS = {"primal": PALETTE[5], "dual": PALETTE[0]}
MIN_RELATIVE_ERROR = 1e-16  # Keeps an exact value on the logarithmic axis.
LOSS_POINT_COUNT = 221


def render_bounds_figure(traces: dict[str, Floats], optimum: float, figure_format: str) -> bytes:
    """`traces` has rows of (iteration, objective) for "primal" and for "dual"."""
    scale = abs(optimum) or 1.0
    iterations, objectives = np.concatenate([[[0, optimum]], *traces.values()]).T
    # Clip the large early errors, and the late iterations whose error is invisible on a linear axis.
    limit = min(1.1 * np.abs(objectives - optimum).max(), scale)
    limit = limit if limit > 1e-9 * scale else scale
    last_visible = iterations[np.abs(objectives - optimum) > 0.01 * limit].max(initial=10)
    last_iteration = min(1.5 * last_visible, iterations.max()) + 1
    value_series: list[Series] = []
    error_series: list[Series] = []
    for name, trace in traces.items():
        label = f"{name}, from {'above' if name == 'primal' else 'below'}"
        errors = np.maximum(np.abs(trace[:, 1] - optimum) / scale, MIN_RELATIVE_ERROR)
        for series, points in ((value_series, trace), (error_series, np.c_[trace[:, 0], errors])):
            series += [
                Series("line", points, COLORS[name], label),
                Series("points", points, COLORS[name], size=2),
            ]
    optimum_points = np.array([[0, optimum], [last_iteration, optimum]])
    value_chart = Chart(
        ChartAxis("OSQP iteration", (0, last_iteration)),
        ChartAxis("value", (optimum - limit, optimum + limit)),
        [*value_series, Series("line", optimum_points, "black", "optimum", size=0.8, is_dashed=True)],
    )
    all_errors = np.concatenate([[1.0], *(series.points[:, 1] for series in error_series)])
    error_chart = Chart(
        ChartAxis("OSQP iteration", (0, iterations.max() + 1)),
        make_logarithmic_axis("relative error", all_errors),
        error_series,
    )
    return render_charts([value_chart, error_chart], figure_format, 3.3)


@dataclass(frozen=True)
class LossCurve:
    title: str
    x_label: str
    x_limit: float
    compute_loss: Callable[[Floats], Floats]
    row_values: Floats  # The margins or residuals of the fit's rows; empty if this is not its loss.


def render_loss_figure(curves: Sequence[LossCurve], figure_format: str) -> bytes:
    return render_charts(list(map(_build_loss_chart, curves)), figure_format, 2.9)


def _build_loss_chart(curve: LossCurve) -> Chart:
    x = np.linspace(-curve.x_limit, curve.x_limit, LOSS_POINT_COUNT)
    values = curve.row_values
    losses = curve.compute_loss(x)
    series = [Series("line", np.c_[x, losses], "black", size=1.3)]
    if len(values):
        points = np.c_[values, curve.compute_loss(values)]
        series.append(Series("points", points, PALETTE[5], "these rows", size=3))
    x_axis = ChartAxis(curve.x_label, (-curve.x_limit, curve.x_limit))
    return Chart(x_axis, ChartAxis("loss", compute_padded_limits(losses)), series, curve.title)


def build_objective_chart(symbol: str, objectives: Floats, selected_value: float) -> Chart:
    """`objectives` has rows of (parameter, primal, dual). An infinite parameter is not drawn."""
    values, primal, dual = objectives[np.isfinite(objectives[:, 0])].T
    x_axis = make_logarithmic_axis(symbol, values) if symbol == "C" else ChartAxis(symbol, (0, 1))
    y_axis = (
        make_logarithmic_axis("optimum", primal)
        if symbol == "C" and min(primal.min(), dual.min()) > 0
        else ChartAxis("optimum", compute_padded_limits(primal))
    )
    selection = np.c_[[min(selected_value, x_axis.limits[1])] * 2, y_axis.limits]
    series = [
        Series("line", np.c_[values, primal], COLORS["primal"], "primal"),
        Series("points", np.c_[values, dual], COLORS["dual"], "dual", size=2.5),
        Series("line", selection, "black", f"this {symbol}", size=1),
    ]
    return Chart(x_axis, y_axis, series)
