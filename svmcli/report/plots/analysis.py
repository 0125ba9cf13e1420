"""The figures of `path` and `equivalence`, and of version space."""

import math

import numpy as np
from matplotlib.axes import Axes
from scipy.linalg import null_space

from svmcli.analysis.equivalence import EquivalenceResult, OperatorComparison
from svmcli.analysis.path import RegularizationPath
from svmcli.data.dataset import Dataset
from svmcli.operators.domain import has_dimension
from svmcli.report.equivalence import format_verdict
from svmcli.report.layout import format_number
from svmcli.report.plots.figure import (
    PALETTE,
    format_label,
    open_figure,
    render_figure,
)
from svmcli.report.plots.plot_data import FeatureAxis
from svmcli.utils.arrays import Floats
from svmcli.utils.linalg import to_dense

# The label and line style of each path metric: solid if exact, dashed for an estimate, dotted for a bound.
CLASSIFICATION_CURVES = {
    "training_error": ("training error", "-"),
    "span": ("span (estimate)", "--"),
    "xi_alpha": ("ξα (bound)", ":"),
    "support_share": ("fraction of support vectors (bound)", ":"),
}
REGRESSION_CURVES = {
    "empirical_risk": ("empirical risk", "-"),
    "span": ("leave-one-out risk by span (estimate)", "--"),
    "loo_mse": ("leave-one-out risk (exact)", "-"),
}
_ANGLES = np.linspace(0, 2 * np.pi, 721)
UNIT_CIRCLE = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]


def render_path_figure(path: RegularizationPath, figure_format: str) -> bytes:
    """Draw the risks, ‖w‖ and the support vector count against C."""
    schema = path.context.dataset.schema
    costs = _get_path_values(path, "C")
    # An infinite C is drawn one decade above the largest finite one.
    positions = np.where(np.isinf(costs), 10 * costs[np.isfinite(costs)].max(initial=0.1), costs)
    with open_figure(7.0, 7.5) as figure:
        risk_axes, norm_axes, count_axes = figure.subplots(3, sharex=True, height_ratios=[2.2, 1, 1])
        for key, (label, style) in (CLASSIFICATION_CURVES if schema.classes else REGRESSION_CURVES).items():
            if np.isfinite(values := _get_path_values(path, key)).any():
                risk_axes.plot(positions, values, style, marker="o", markersize=3, label=label)
        risk_axes.set_ylabel("fraction of rows" if schema.classes else f"mean {path.context.spec.loss} loss")
        risk_axes.set(title=f"Structural risk path: {format_label(str(schema.target))}", xscale="log")
        risk_axes.set_ylim(bottom=0)
        for axes, key, label in (
            (norm_axes, "norm", "‖w‖ = 1 / margin"),
            (count_axes, "support_vectors", "support vectors"),
        ):
            values = _get_path_values(path, key)
            axes.plot(positions, values, color="0.2", marker="o", markersize=3)
            axes.set(ylabel=label, ylim=(0, 1.1 * values.max() or 1))
        count_axes.set_xlabel("C" + (" (the last point is the hard margin)" if np.isinf(costs[-1]) else ""))
        if path.best_index is not None:
            label = f"chosen: C = {format_number(costs[path.best_index])}"
            for axes in figure.axes:
                axes.axvline(positions[path.best_index], color="0.6", linewidth=1, label=label, zorder=0)
        figure.legend(*risk_axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
        return render_figure(figure, figure_format)


def _get_path_values(path: RegularizationPath, key: str) -> Floats:
    return np.array([step.get(key) for step in path.steps], float)


def render_equivalence_figure(result: EquivalenceResult, figure_format: str) -> bytes:
    """Draw the network and the SVM for each operator, and the eigen-expansions of the norms."""
    dataset = result.context.dataset
    panel_count = len(result.comparisons) + 1
    column_count = panel_count if panel_count <= 3 else math.ceil(panel_count / 2)
    row_count = math.ceil(panel_count / column_count)
    with open_figure(4.0 * column_count, 3.5 * row_count) as figure:
        panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]
        for axes, comparison in zip(panels, result.comparisons, strict=False):
            if has_dimension(dataset, 1):
                _draw_prediction_curves(axes, dataset, result.test_points[:, 0], comparison)
            else:
                _draw_prediction_scatter(axes, dataset, comparison)
            axes.set_title(f"{comparison.name}\n{format_verdict(comparison)}", fontsize="medium")
        _draw_norm_expansions(panels[-1], result.comparisons)
        return render_figure(figure, figure_format)


def _draw_prediction_curves(axes: Axes, dataset: Dataset, x: Floats, comparison: OperatorComparison) -> None:
    svm = comparison.svm
    network = comparison.network
    feature = dataset.schema.features[0]
    axes.scatter(to_dense(dataset.x)[:, 0], dataset.y, s=6, color="0.7")
    axes.plot(x, svm.predictions, color=PALETTE[1], linewidth=3.5, label=f"SVM, {svm.term_count} terms")
    axes.plot(x, network.predictions, "--", color=PALETTE[0], label=f"network, {network.term_count} terms")
    FeatureAxis(feature, slice(1), x, (x[0], x[-1])).configure_axis(axes.xaxis)
    axes.set_ylabel(format_label(dataset.schema.target_feature.encoded_names[0]))
    axes.tick_params(labelsize="x-small" if feature.type == "date" else "medium")
    axes.margins(y=0.15)
    axes.legend(fontsize="small")


def _draw_prediction_scatter(axes: Axes, dataset: Dataset, comparison: OperatorComparison) -> None:
    svm = comparison.svm
    network = comparison.network
    mean = float(comparison.svm.predictions.mean())
    axes.axline((mean, mean), slope=1, color="0.7", linewidth=1)
    axes.scatter(svm.predictions, network.predictions, s=8, zorder=2)
    axes.set_xlabel(
        f"{format_label(dataset.schema.target_feature.encoded_names[0])} by the SVM ({svm.term_count} terms)"
    )
    axes.set_ylabel(f"by the network ({network.term_count} terms)")


def _draw_norm_expansions(axes: Axes, comparisons: list[OperatorComparison]) -> None:
    axes.axhline(1, color="0.7", linewidth=1)
    plotted = [
        comparison
        for comparison in comparisons
        if comparison.squared_norm > 0 and (comparison.reproducing_error is not None or len(comparisons) == 1)
    ]
    for comparison in plotted:
        term_counts = np.arange(1, len(comparison.partial_norms) + 1)
        axes.semilogx(term_counts, comparison.partial_norms / comparison.squared_norm, label=comparison.name)
    axes.set(xlabel="eigenfunctions", ylabel=r"$\sum t_m^2/\kappa_m$ as a fraction of $\beta^T K \beta$")
    axes.set_title("the norm from\nthe eigen-expansion", fontsize="medium")
    if plotted:
        axes.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))


def render_version_space_figure(
    constraint_normals: Floats, svm_weights: Floats, bayes_point: Floats, figure_format: str
) -> bytes:
    """Draw the unit sphere in three dimensions, viewed along `svm_weights`. Normal i is yᵢxᵢ."""
    normals, svm_weights, bayes_point = (
        vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
        for vectors in (constraint_normals, svm_weights, bayes_point)
    )
    rotation = np.c_[null_space(svm_weights[None]), svm_weights]
    normals, bayes_point = normals @ rotation, bayes_point @ rotation
    radius = normals[:, 2].min()
    degrees = np.degrees(np.arccos(min(bayes_point[2], 1.0)))
    # In each direction from the centre, version space ends at the first constraint or at the horizon.
    edge_angles = np.arctan2(normals[:, 2], -UNIT_CIRCLE @ normals[:, :2].T).min(axis=1)
    outline = UNIT_CIRCLE * np.sin(np.minimum(edge_angles, np.pi / 2))[:, None]
    with open_figure(7.6, 5.0) as figure:
        axes = figure.subplots()
        axes.fill(*UNIT_CIRCLE.T, facecolor="0.96", edgecolor="0.5")
        axes.fill(*outline.T, color=PALETTE[4], alpha=0.45, linewidth=0, label="Version space")
        _draw_constraints(axes, normals, radius)
        axes.plot(*(radius * UNIT_CIRCLE).T, color=PALETTE[0], label="Largest ball")
        axes.plot(0, 0, "o", color=PALETTE[0], label="Its centre: the SVM")
        label = f"Centre of mass: the Bayes\npoint, {degrees:.1f}° away"
        axes.plot(*bayes_point[:2], "*", color=PALETTE[5], markersize=13, label=label)
        axes.set(aspect="equal", xlim=(-1.02, 1.02), ylim=(-1.02, 1.02))
        axes.set_title("The sphere of classifiers, ‖w‖ = 1")
        axes.set_axis_off()
        figure.legend(loc="outside right center", labelspacing=1.0)
        return render_figure(figure, figure_format)


def _draw_constraints(axes: Axes, normals: Floats, radius: float) -> None:
    is_active = np.isclose(normals[:, 2], radius, rtol=1e-3)
    for mask, color, width, label in (
        (~is_active, "0.65", 0.7, "A row's constraint, w·x = 0"),
        (is_active, "black", 1.2, "A support vector's constraint"),
    ):
        for index, normal in enumerate(normals[mask]):
            circle = UNIT_CIRCLE @ null_space(normal[None]).T
            circle[circle[:, 2] < 0] = np.nan
            axes.plot(*circle[:, :2].T, color=color, linewidth=width, label=None if index else label)
