"""The figure of `svmcli plot`: selects the view that suits a model, and adds the title and the legend."""

import math
from collections.abc import Sequence

from matplotlib.figure import Figure

from svmcli.data.table import Header
from svmcli.errors import Option, OptionError
from svmcli.model.model import Model
from svmcli.registry import PARAMETERS
from svmcli.report.layout import format_number
from svmcli.report.plots.figure import add_legend, format_distinct_labels, open_figure, render_figure
from svmcli.report.plots.plot_data import FeatureAxis, PlotData
from svmcli.report.plots.views import CurveView, MultiplierView, PlaneView, draw_predictions

MAX_PAIR_COUNT = 6
MAX_COLUMN_COUNT = 3
GRID_RESOLUTION = 160


def select_features(model: Model, names: Sequence[str] = ()) -> list[int]:
    """Return the indices of the features to plot the model over; none selects the multiplier view."""
    schema = model.schema
    has_input_space = model.kernel.name != "precomputed" and not schema.has_sparse_input
    if not names:
        return list(range(len(schema.features))) if has_input_space and len(schema.features) <= 2 else []
    if not has_input_space:
        raise OptionError("--features does not apply to a precomputed kernel or to wide sparse data.")
    header = Header(schema.feature_names, "the model")
    indices = [header.require_column(name, Option("features")) for name in names]
    if len(indices) > 2 or len(set(indices)) < len(indices):
        raise OptionError("--features takes one column, or two different ones.")
    return indices


def make_input_view(data: PlotData, feature_indices: Sequence[int], resolution: int) -> CurveView | PlaneView:
    x_axis, *y_axes = (FeatureAxis.from_plot_data(data, index) for index in feature_indices)
    return PlaneView(x_axis, y_axes[0], resolution) if y_axes else CurveView(x_axis)


def render_model_figure(data: PlotData, feature_indices: Sequence[int], figure_format: str) -> bytes:
    model = data.model
    pair_count = min(len(data.model.machines), MAX_PAIR_COUNT)
    shape = math.ceil(pair_count / MAX_COLUMN_COUNT), min(pair_count, MAX_COLUMN_COUNT)
    size = (7.0, 5.4) if feature_indices else (10.5, 1.4 + 3.2 * shape[0])
    with open_figure(*size) as figure:
        title = _format_title(model)
        if feature_indices:
            axes = figure.subplots()
            view = make_input_view(data, feature_indices, GRID_RESOLUTION)
            view.draw_model(axes, data)
            view.configure_axes(axes, data)
            if len(feature_indices) < len(model.schema.features):
                title += "\nA slice, with the other features at their mean or most frequent category"
        elif pair_count == 1:
            panels = figure.subplots(1, 1 + data.has_vectors, squeeze=False)[0]
            draw_predictions(panels[0], data, 0)
            for axes in panels[1:]:
                MultiplierView().draw_model(axes, data)
                MultiplierView().configure_axes(axes, data)
        else:
            _draw_class_pairs(figure, data, shape)
            if pair_count < len(model.machines):
                title += f"\nThe first {pair_count} of {len(model.machines):,} pairs of classes"
        figure.suptitle(title, fontsize=11)
        add_legend(figure)
        return render_figure(figure, figure_format)


def _draw_class_pairs(figure: Figure, data: PlotData, shape: tuple[int, int]) -> None:
    for index, machine in enumerate(data.model.machines[:MAX_PAIR_COUNT]):
        axes = figure.add_subplot(*shape, index + 1)
        labels = format_distinct_labels(data.model.schema.classes)
        axes.set_title(" against ".join(labels[index] for index in machine.classes or ()), fontsize=10)
        if data.has_vectors:
            MultiplierView(index).draw_model(axes, data)
            MultiplierView(index).configure_axes(axes, data)
        else:
            draw_predictions(axes, data, index)


def _format_title(model: Model) -> str:
    has_operator = model.operator not in (None, "rkhs")
    regularizer = f"{model.operator} operator" if has_operator else f"{model.kernel.name} kernel"
    # Only Greek symbols are recognisable without the formula; `degree` and `coef0` keep their names.
    symbols = {spec.label: spec.symbol for spec in PARAMETERS.values() if not spec.symbol[0].isascii()}
    equations = [
        f"{symbols.get(name, name)} {_format_relation(value)}"
        for name, value in {**model.kernel.to_dict(), **model.parameters}.items()
        if not isinstance(value, str | bool) and name != "lambda"
    ]
    return f"{model.spec.title}: " + ", ".join([regularizer, *equations])


def _format_relation(value: float) -> str:
    """Mark a rounded value as such, since `fit` would give another model with it."""
    text = format_number(value, 4)
    return f"{'=' if math.isclose(float(text), value, rel_tol=1e-12) else '≈'} {text.replace('inf', '∞')}"
