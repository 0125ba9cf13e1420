"""The views of a model: over one feature, over two, or by its multipliers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.colors import BoundaryNorm
from matplotlib.ticker import MaxNLocator

from svmcli.model.model import Machine, Model
from svmcli.report.plots.chart import compute_padded_limits
from svmcli.report.plots.figure import (
    PALETTE,
    compute_marker_size,
    format_distinct_labels,
    format_label,
    get_class_color,
    set_category_ticks,
)
from svmcli.report.plots.plot_data import FeatureAxis, PlotData
from svmcli.utils.arrays import Floats, Mask

type Grid = tuple[Floats, Floats]
type Style = dict[str, Any]

CURVE_POINT_COUNT = 400
MAX_CHUNK_VALUES = 4_000_000  # Bounds the memory of the encoded grid rows.
HISTOGRAM_BIN_COUNT = 30
CLASS_MARKERS = "o^DvP"
BOUNDARY_STYLE: Style = {"color": "black", "linewidth": 1.6, "linestyle": "-"}
MARGIN_STYLE: Style = {"color": "#444444", "linewidth": 0.9, "linestyle": "--"}
SLACK_STYLE: Style = {"color": PALETTE[5], "linewidth": 0.8}
BAND_STYLE: Style = {"color": PALETTE[1], "alpha": 0.28, "linewidth": 0}
VECTOR_STYLES: dict[str, Style] = {
    "bounded": {"label": "bounded vector", "marker": "s", "edgecolors": "#555555", "linewidths": 0.6},
    "free": {"label": "free vector", "marker": "o", "edgecolors": "black", "linewidths": 1.5},
    "relevant": {"label": "relevance vector", "marker": "o", "edgecolors": "black", "linewidths": 1.5},
}


@dataclass(frozen=True)
class CurveView:
    x_axis: FeatureAxis

    def draw_model(self, axes: Axes, data: PlotData) -> None:
        model = data.model
        positions = np.linspace(*self.x_axis.limits, CURVE_POINT_COUNT)
        machine, is_multiclass = model.machines[0], len(model.machines) > 1
        x = data.build_slice((self.x_axis, positions))
        f, heights = data.evaluate_slice(x), data.y
        axes.plot(positions, f, label="predicted class" if is_multiclass else "f(x)", **BOUNDARY_STYLE)
        if model.schema.task == "regression":
            if machine.posterior:
                width = 2 * data.predictor.compute_predictive_std(x)
                label = "±2 predictive standard deviations"
                axes.fill_between(positions, f - width, f + width, label=label, **BAND_STYLE)
            elif epsilon := data.epsilon:
                axes.fill_between(positions, f - epsilon, f + epsilon, label="ε-tube", **BAND_STYLE)
        elif not is_multiclass:
            if np.isfinite(threshold := model.get_decision_threshold(machine)):
                axes.axhline(
                    threshold, color="#999999", linewidth=0.8, label=_format_boundary_label(threshold)
                )
            for margin in data.margin_levels if _has_margins(machine) else ():
                axes.axhline(margin, label=f"margins, f = ±{data.margin_symbol}", **MARGIN_STYLE)
            heights = data.decisions[:, 0]
        points = np.c_[self.x_axis.positions, heights]
        if not is_multiclass and _has_margins(machine):
            segments = list(data.compute_slack_segments(points))
            axes.add_collection(LineCollection(segments, label="slack", **SLACK_STYLE))
        _draw_rows(axes, data, points)
        _mark_vectors(axes, data, points, model.machines)

    def configure_axes(self, axes: Axes, data: PlotData) -> None:
        model = data.model
        self.x_axis.configure_axis(axes.xaxis)
        axes.set_xlim(*self.x_axis.limits)
        if len(model.machines) > 1:
            set_category_ticks(axes.yaxis, model.schema.classes)
        if len(model.machines) > 1 or model.schema.task == "regression":
            axes.set_ylabel(_format_target(model))
            _set_target_ticks(axes.yaxis, data)
        elif model.schema.classes:
            threshold = model.get_decision_threshold(model.machines[0])
            heights = [*data.decisions[:, 0], *data.margin_levels, threshold if np.isfinite(threshold) else 0]
            axes.set(ylabel="f(x)", ylim=compute_padded_limits(heights, 0.15))
        else:
            axes.set_ylabel("f(x)")


@dataclass(frozen=True)
class PlaneView:
    x_axis: FeatureAxis
    y_axis: FeatureAxis
    resolution: int  # Grid points along each axis.

    def draw_model(self, axes: Axes, data: PlotData) -> None:
        model = data.model
        points = np.c_[self.x_axis.positions, self.y_axis.positions]
        # Predicted classes are discontinuous, so their contours need a finer grid than f's.
        resolution = self.resolution * (2 if len(model.machines) > 1 else 1)
        u, v = np.meshgrid(*(np.linspace(*axis.limits, resolution) for axis in (self.x_axis, self.y_axis)))
        chunks = np.array_split(
            np.arange(u.size), u.size * model.schema.encoded_width // MAX_CHUNK_VALUES + 1
        )
        slices = (
            data.build_slice((self.x_axis, u.flat[chunk]), (self.y_axis, v.flat[chunk])) for chunk in chunks
        )
        f = np.concatenate([data.evaluate_slice(x) for x in slices]).reshape(u.shape)
        if model.schema.task == "regression":
            _draw_surface(axes, data, (u, v), f, points)
        else:
            if len(model.machines) > 1:
                _draw_multiclass_regions(axes, (u, v), f)
            else:
                _draw_binary_regions(axes, data, (u, v), f)
            _draw_rows(axes, data, points)
        _mark_vectors(axes, data, points, model.machines)

    def configure_axes(self, axes: Axes, data: PlotData) -> None:
        self.x_axis.configure_axis(axes.xaxis)
        self.y_axis.configure_axis(axes.yaxis)
        axes.set(xlim=self.x_axis.limits, ylim=self.y_axis.limits)
        if data.model.schema.task == "regression":
            label = f"{_format_target(data.model)}: f (background) and target (points)"
            colorbar = axes.figure.colorbar(axes.collections[0], ax=axes, label=label)
            _set_target_ticks(colorbar.ax.yaxis, data)


@dataclass(frozen=True)
class MultiplierView:
    """Each row's multiplier against its margin or residual, for any number of features."""

    machine_index: int = 0

    def draw_model(self, axes: Axes, data: PlotData) -> None:
        model, machine = data.model, data.model.machines[self.machine_index]
        points = data.compute_multiplier_points(self.machine_index)
        if model.schema.task != "regression":
            _draw_margin_boundary(axes, model, machine)
            if _has_margins(machine):
                axes.axvline(data.decision_scale, label="margin", **MARGIN_STYLE)
        elif data.epsilon:
            axes.axvspan(-data.epsilon, data.epsilon, label="ε-tube", **BAND_STYLE)
        _draw_rows(axes, data, points, _select_machine_rows(data, machine))
        _mark_vectors(axes, data, points, (machine,))

    def configure_axes(self, axes: Axes, data: PlotData) -> None:
        x_label, y_label = data.get_multiplier_labels(self.machine_index)
        has_unit = data.model.schema.task == "regression" and not data.model.schema.has_log_target
        unit = f", in {_format_target(data.model)}" if has_unit else ""
        axes.set(xlabel=x_label + unit, ylabel=y_label)


def draw_predictions(axes: Axes, data: PlotData, machine_index: int) -> None:
    """Draw one machine's f against the target. This needs no vectors, so it also suits new rows."""
    model = data.model
    machine = data.model.machines[machine_index]
    f = data.decisions[:, machine_index]
    if model.schema.task == "regression":
        _draw_rows(axes, data, np.c_[f, data.y])
        axes.axline((f.mean(), f.mean()), slope=1, label="y = f(x)", **BOUNDARY_STYLE)
        axes.set(xlabel=f"predicted {_format_target(model)}", ylabel=_format_target(model))
        for axis in (axes.xaxis, axes.yaxis):
            _set_target_ticks(axis, data)
        return
    edges = np.histogram_bin_edges(f[_select_machine_rows(data, machine)], HISTOGRAM_BIN_COUNT).tolist()
    for class_index in machine.classes or (0,):
        label = format_distinct_labels(model.schema.classes)[class_index] if model.schema.classes else None
        axes.hist(f[data.y == class_index], edges, color=get_class_color(class_index), alpha=0.6, label=label)
    if np.isfinite(threshold := model.get_decision_threshold(machine)):
        # Several machines share one legend, and each has its own threshold.
        label = _format_boundary_label(threshold) if len(model.machines) == 1 else "boundary"
        axes.axvline(threshold, label=label, **BOUNDARY_STYLE)
    axes.set(xlabel="f(x)", ylabel="rows")


def _set_target_ticks(axis: Axis, data: PlotData) -> None:
    if data.model.schema.has_log_target:
        axis.axes.autoscale_view()
        ticks = data.compute_target_ticks(axis.get_view_interval()) or []
        axis.set_ticks([position for position, _ in ticks], [label for _, label in ticks])


def _format_target(model: Model) -> str:
    return format_label(model.schema.target or "")


def _format_boundary_label(threshold: float) -> str:
    return f"boundary, f = {threshold:.3g}".replace("-", "−") if threshold else "boundary"


def _has_margins(machine: Machine) -> bool:
    return bool(machine.classes and machine.certificate)


def _select_machine_rows(data: PlotData, machine: Machine) -> Mask:
    return np.isin(data.y, machine.classes) if machine.classes else np.ones(len(data.y), bool)


def _draw_rows(axes: Axes, data: PlotData, points: Floats, is_visible: Mask | None = None) -> None:
    is_visible = np.ones(len(points), bool) if is_visible is None else is_visible
    size = compute_marker_size(len(points))
    classes = format_distinct_labels(data.model.schema.classes)
    style: Style = {"s": size, "linewidths": 0, "zorder": 3}
    if not classes:
        axes.scatter(*points[is_visible].T, color=PALETTE[0], **style)
        return
    for class_index in np.unique(data.y[is_visible]):
        marker = CLASS_MARKERS[class_index % len(CLASS_MARKERS)]
        label = classes[class_index]
        # A triangle has less area than a disc of the same size.
        style |= {"s": size * (1.5 if marker in "^v" else 1), "color": get_class_color(class_index)}
        axes.scatter(*points[is_visible & (data.y == class_index)].T, marker=marker, label=label, **style)


def _mark_vectors(axes: Axes, data: PlotData, points: Floats, machines: tuple[Machine, ...]) -> None:
    """A row that is free in any machine is marked as free."""
    if not (data.distinguishes_vectors and data.has_vectors):
        return
    statuses = np.array([data.get_vector_values(machine, "status", "") for machine in machines])
    masks = {status: (statuses == status).any(axis=0) for status in VECTOR_STYLES}
    masks["bounded"] &= ~masks["free"]
    for status in ("bounded", "free") if machines[0].certificate else ("relevant",):
        size = compute_marker_size(len(points)) * (2.6 if status == "bounded" else 4)
        style = VECTOR_STYLES[status] | {
            "linewidths": VECTOR_STYLES[status]["linewidths"] * min(1, size / 40)
        }
        x, y = points[masks[status]].T
        axes.scatter(x, y, s=size, facecolors="none", zorder=4, **style)


def _draw_margin_boundary(axes: Axes, model: Model, machine: Machine) -> None:
    """On the axis y·f, a threshold t on f lies at −t for the negative class and at t for the positive."""
    threshold = model.get_decision_threshold(machine)
    if not (threshold and machine.classes):
        axes.axvline(0, label="boundary", **BOUNDARY_STYLE)
    elif np.isfinite(threshold):
        for sign, class_index in zip((-1, 1), machine.classes, strict=True):
            label = f"boundary for {format_distinct_labels(model.schema.classes)[class_index]}"
            axes.axvline(sign * threshold, label=label, **BOUNDARY_STYLE).set_color(
                get_class_color(class_index)
            )


def _draw_surface(axes: Axes, data: PlotData, grid: Grid, f: Floats, points: Floats) -> None:
    levels = np.asarray(MaxNLocator(12).tick_values(data.y.min(), data.y.max()))
    colors: Style = {"cmap": "viridis", "norm": BoundaryNorm(levels, 256, extend="both")}
    axes.contourf(*grid, f, levels, extend="both", alpha=0.75, **colors)
    (x, y), size = points.T, 1.3 * compute_marker_size(len(points))
    axes.scatter(x, y, size, data.y, edgecolors="white", linewidths=0.4, zorder=3, **colors)


def _draw_binary_regions(axes: Axes, data: PlotData, grid: Grid, f: Floats) -> None:
    model = data.model
    machine = data.model.machines[0]
    limit = np.abs(f).max() + 2
    colors = list(map(get_class_color, machine.classes)) if machine.classes else ["white", PALETTE[0]]
    threshold = model.get_decision_threshold(machine)
    axes.contourf(
        *grid, f, [-limit, np.clip(threshold, 1 - limit, limit - 1), limit], colors=colors, alpha=0.14
    )
    if np.isfinite(threshold):
        _draw_contours(axes, grid, f, [threshold], _format_boundary_label(threshold), BOUNDARY_STYLE)
    if _has_margins(machine):
        _draw_contours(
            axes, grid, f, list(data.margin_levels), f"margins, f = ±{data.margin_symbol}", MARGIN_STYLE
        )


def _draw_multiclass_regions(axes: Axes, grid: Grid, class_indices: Floats) -> None:
    for class_index in np.unique(class_indices).astype(int):
        indicator = (class_indices == class_index).astype(float)
        axes.contourf(*grid, indicator, [0.5, 2], colors=[get_class_color(class_index)], alpha=0.14)
        _draw_contours(axes, grid, indicator, [0.5], "boundary", BOUNDARY_STYLE | {"linewidth": 0.9})


def _draw_contours(axes: Axes, grid: Grid, f: Floats, levels: list[float], label: str, style: Style) -> None:
    if levels := [level for level in levels if f.min() < level < f.max()]:
        axes.contour(*grid, f, levels, **{f"{key}s": value for key, value in style.items()})
    # Contours have no legend entry, so an empty line provides one.
    axes.plot([], [], label=label, **style)
