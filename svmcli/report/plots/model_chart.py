"""The chart of one machine in the HTML pages, in which each row can be selected."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from contourpy import ContourGenerator, contour_generator
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from svmcli.report.plots.chart import Chart, ChartAxis, Series, compute_padded_limits
from svmcli.report.plots.figure import PALETTE, get_class_color
from svmcli.report.plots.model import select_features
from svmcli.report.plots.plot_data import FeatureAxis, PlotData
from svmcli.utils.arrays import Floats
from svmcli.utils.formatting import escape_control_characters

GRID_RESOLUTION = 100
CURVE_POINT_COUNT = 301
SURFACE_BAND_COUNT = 6
SLACK_COLOR = PALETTE[5]
_SEPARATOR = np.full((1, 2), np.nan)


def build_model_chart(data: PlotData, limits: Sequence[tuple[float, float]] = ()) -> Chart:
    """Chart a model of one machine. `limits` fixes the horizontal axis and, if it has two, the vertical."""
    axes = [FeatureAxis.from_plot_data(data, index) for index in select_features(data.model)]
    axes[: len(limits)] = [replace(axis, limits=fixed) for axis, fixed in zip(axes, limits, strict=False)]
    if len(axes) == 2:
        return _build_plane_chart(data, *axes)
    return _build_curve_chart(data, axes[0], *limits[1:]) if axes else _build_multiplier_chart(data)


def build_row_series(points: Floats, y: Floats, classes: Sequence[str]) -> list[Series]:
    """Return the rows' markers, by class if there are `classes`, which `y` then indexes."""
    radius = _compute_marker_radius(len(points))
    if not classes:
        return [Series("points", points, PALETTE[0], size=radius)]
    return [
        Series(
            "points",
            points[y == index],
            get_class_color(index),
            escape_control_characters(classes[index]),
            radius,
            marker="triangle" if rank % 2 else "circle",
        )
        for rank, index in enumerate(np.unique(y) if len(classes) > 2 else (0, 1))
    ]


def _build_plane_chart(data: PlotData, x_axis: FeatureAxis, y_axis: FeatureAxis) -> Chart:
    u, v = np.meshgrid(*(np.linspace(*axis.limits, GRID_RESOLUTION) for axis in (x_axis, y_axis)))
    f = data.evaluate_slice(data.build_slice((x_axis, u.ravel()), (y_axis, v.ravel()))).reshape(u.shape)
    contours = contour_generator(u, v, f, line_type="Separate", fill_type="OuterOffset")
    points = np.c_[x_axis.positions, y_axis.positions]
    classes = data.model.machines[0].classes
    if data.model.schema.task == "regression":
        series = list(_iter_surface_series(data, contours, points))
    else:
        colors = list(map(get_class_color, classes)) if classes else ["white", PALETTE[0]]
        series = [
            Series("area", _trace_region(contours, *bounds), color, opacity=0.13)
            for bounds, color in zip(pairwise([-np.inf, 0, np.inf]), colors, strict=True)
        ]
        series += build_row_series(points, data.y, data.model.schema.classes)
        series.append(_make_boundary(_trace_levels(contours, [0])))
        if classes:
            series.append(_make_margins(data, _trace_levels(contours, data.margin_levels)))
    return _assemble_chart(data, _convert_axis(x_axis), _convert_axis(y_axis), series, points)


def _iter_surface_series(data: PlotData, contours: ContourGenerator, points: Floats) -> Iterator[Series]:
    """Colour the background by f and the rows by their target, on one scale."""
    levels = np.asarray(MaxNLocator(SURFACE_BAND_COUNT).tick_values(*compute_padded_limits(data.y, 0)))
    edges = [-np.inf, *levels[1:-1], np.inf]
    radius = _compute_marker_radius(len(points))
    values = data.model.schema.decode_target(levels)
    digits = 4 if data.model.schema.has_log_target else 10
    for index, (lower, upper) in enumerate(pairwise(edges)):
        color = to_hex(colormaps["viridis"](index / max(len(edges) - 2, 1)))
        label = f"{values[index]:.{digits}g} to {values[index + 1]:.{digits}g}".replace("-", "−")
        yield Series("area", _trace_region(contours, lower, upper), color, opacity=0.45)
        yield Series("points", points[(lower < data.y) & (data.y <= upper)], color, label, radius)


def _build_curve_chart(
    data: PlotData, axis: FeatureAxis, y_limits: tuple[float, float] | None = None
) -> Chart:
    model, x = data.model, np.linspace(*axis.limits, CURVE_POINT_COUNT)
    f, series = data.evaluate_slice(data.build_slice((axis, x))), []
    if model.schema.task == "regression":
        points = np.c_[axis.positions, data.y]
        label = escape_control_characters(model.schema.target or "")
        if epsilon := data.epsilon:
            outline = np.r_[np.c_[x, f - epsilon], np.c_[x, f + epsilon][::-1]]
            series.append(Series("area", outline, PALETTE[1], "ε-tube", opacity=0.28))
        y_limits = y_limits or compute_padded_limits(data.y, 0.2)
        y_axis = ChartAxis(label, y_limits, ticks=data.compute_target_ticks(y_limits))
    else:
        points = np.c_[axis.positions, data.decisions[:, 0]]
        levels = data.margin_levels if model.schema.classes else ()
        y_axis = ChartAxis("f(x)", compute_padded_limits([*points[:, 1], *levels, 0], 0.15))
        series.append(replace(_make_boundary(np.c_[axis.limits, [0, 0]]), color="#999999", size=1))
        if levels:
            series.append(_make_margins(data, _join_parts([np.c_[axis.limits, [y, y]] for y in levels])))
    if len(segments := data.compute_slack_segments(points)):
        series.append(Series("line", _join_parts(list(segments)), SLACK_COLOR, data.slack_label, size=1))
    series.append(Series("line", np.c_[x, f], "black", "f(x)", size=2))
    series = [*build_row_series(points, data.y, model.schema.classes), *series]
    return _assemble_chart(data, _convert_axis(axis), y_axis, series, points)


def _build_multiplier_chart(data: PlotData) -> Chart:
    points = data.compute_multiplier_points(0)
    x_label, y_label = data.get_multiplier_labels(0)
    y_limits = compute_padded_limits([*points[:, 1], 0])
    series = build_row_series(points, data.y, data.model.schema.classes)
    if data.model.schema.task == "regression":
        levels = [-data.epsilon, data.epsilon]
        if data.epsilon:
            outline = np.c_[np.repeat(levels, 2), [*y_limits, *y_limits[::-1]]]
            series.append(Series("area", outline, PALETTE[1], "ε-tube", opacity=0.28))
    else:
        levels = [0, data.margin_levels[1]] if data.model.schema.classes else [0]
        series.append(_make_boundary(np.c_[[0, 0], y_limits]))
        for level in levels[1:]:
            margin = _make_margins(data, np.c_[[level, level], y_limits])
            series.append(replace(margin, label=f"margin, y·f = {data.margin_symbol}"))
    x_axis = ChartAxis(escape_control_characters(x_label), compute_padded_limits([*points[:, 0], *levels]))
    return _assemble_chart(data, x_axis, ChartAxis(y_label, y_limits), series, points)


def _assemble_chart(
    data: PlotData, x_axis: ChartAxis, y_axis: ChartAxis, series: list[Series], points: Floats
) -> Chart:
    """Add the markers of the support vectors."""
    if data.distinguishes_vectors:
        statuses = data.get_vector_values(data.model.machines[0], "status", "")
        radius = _compute_marker_radius(len(points))
        series += [
            Series("points", points[statuses == "free"], "black", "free vector", 2 * radius, marker="ring"),
            Series(
                "points",
                points[statuses == "bounded"],
                "#555555",
                "bounded vector",
                1.6 * radius,
                marker="square",
            ),
        ]
    return Chart(x_axis, y_axis, series, row_points=points)


def _compute_marker_radius(point_count: int) -> float:
    return round(float(np.clip(13 / max(point_count, 1) ** 0.28, 2.2, 6.5)), 2)


def _convert_axis(axis: FeatureAxis) -> ChartAxis:
    return ChartAxis(escape_control_characters(axis.feature.name), axis.limits, ticks=axis.compute_ticks())


def _make_boundary(points: Floats) -> Series:
    return Series("line", points, "black", "boundary", size=2)


def _make_margins(data: PlotData, points: Floats) -> Series:
    return Series("line", points, "#444444", f"margins, f = ±{data.margin_symbol}", size=1, is_dashed=True)


def _trace_levels(contours: ContourGenerator, levels: Sequence[float]) -> Floats:
    return _join_parts([np.asarray(line) for level in levels for line in contours.lines(level)])


def _trace_region(contours: ContourGenerator, lower: float, upper: float) -> Floats:
    """Return the outlines and holes of the region in which `lower` < f ≤ `upper`."""
    polygons = zip(*contours.filled(lower, upper), strict=True)
    return _join_parts([ring for points, offsets in polygons for ring in np.split(points, offsets[1:-1])])


def _join_parts(parts: Sequence[Floats]) -> Floats:
    return np.concatenate([np.empty((0, 2)), *(array for part in parts for array in (part, _SEPARATOR))])
