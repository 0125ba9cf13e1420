"""The figure of `score`: ROC, precision-recall and calibration curves, or residuals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from svmcli.model.curves import Ranking
from svmcli.model.metrics import get_class_totals
from svmcli.model.scoring import Scorer, ScoreReport
from svmcli.report.layout import format_number
from svmcli.report.plots.figure import (
    PALETTE,
    add_legend,
    compute_marker_size,
    format_label,
    get_class_color,
    open_figure,
    render_figure,
)
from svmcli.utils.arrays import Floats, Indices, Mask

MAX_POINT_COUNT = 5000  # Of one curve or scatter plot.
CALIBRATION_BIN_COUNT = 10
HISTOGRAM_BIN_COUNT = 40
BASELINE_STYLE = {"color": "#888888", "linestyle": "--", "linewidth": 1}
UNIT_LIMITS = (-0.02, 1.02)


def render_score_figure(result: tuple[Scorer, ScoreReport], figure_format: str) -> bytes:
    scorer, report = result
    schema = scorer.model.schema
    with open_figure(6.5 if schema.task == "unsupervised" else 12.0, 4.5) as figure:
        if schema.classes:
            _draw_classification(figure, scorer, report)
        elif schema.task == "regression":
            _draw_residuals(figure, scorer, report)
        else:
            _draw_decision_histogram(figure.subplots(), scorer)
        figure.suptitle(f"{format_label(schema.target or scorer.model.kind)}: {report['rows']:,} rows")
        add_legend(figure)
        return render_figure(figure, figure_format)


def _draw_classification(figure: Figure, scorer: Scorer, report: ScoreReport) -> None:
    roc_axes, precision_axes, calibration_axes = figure.subplots(1, 3)
    model, rows, confusion = scorer.model, scorer.rows, scorer.confusion
    true_positive, true, predicted = get_class_totals(confusion)
    probabilities = rows.scores
    if len(model.schema.classes) == 2 and model.has_probabilities:
        probabilities = scorer.predictor.compute_probabilities(rows.scores)
    for index in scorer.ranked_classes:
        if not 0 < true[index] < true.sum():
            continue
        color, ranking = get_class_color(index), rows.rank_class(index)
        _draw_curves(roc_axes, precision_axes, ranking, color, format_label(model.schema.classes[index]))
        recall = true_positive[index] / true[index]
        false_positive_rate = (predicted[index] - true_positive[index]) / (true.sum() - true[index])
        roc_axes.plot(false_positive_rate, recall, "ko", markerfacecolor=color)
        if predicted[index]:
            precision_axes.plot(recall, true_positive[index] / predicted[index], "ko", markerfacecolor=color)
        if model.has_probabilities:
            points = compute_calibration_curve(probabilities[:, index], rows.y == index, rows.weights)
            calibration_axes.plot(*points, "s-", color=color, markersize=4)
    roc_axes.plot([], [], "ko", markerfacecolor="none", label="predicted labels")
    roc_axes.plot([0, 1], [0, 1], label="baseline", **BASELINE_STYLE)
    if report["positive"] is not None and (prevalence := report["baseline"]["average_precision"]):
        precision_axes.axhline(prevalence, **BASELINE_STYLE)
    _configure_unit_axes(roc_axes, "ROC", report, "auc", "false positive rate", "true positive rate")
    _configure_unit_axes(
        precision_axes, "Precision-recall", report, "average_precision", "recall", "precision"
    )
    if model.has_probabilities:
        calibration_axes.plot([0, 1], [0, 1], ":", color="k", linewidth=1, label="perfect calibration")
        labels = "predicted probability", "observed frequency"
        _configure_unit_axes(calibration_axes, "Calibration", report, "log_loss", *labels)
    elif len(model.schema.classes) == 2:
        _draw_decision_histogram(calibration_axes, scorer)
    else:
        calibration_axes.set_axis_off()
        calibration_axes.text(0.5, 0.5, "A calibration curve\nrequires fit --probability", ha="center")


def _draw_curves(roc_axes: Axes, precision_axes: Axes, ranking: Ranking, color: str, label: str) -> None:
    kept = _select_evenly(len(ranking.positive))
    false_positive_rates, recalls = (
        np.r_[0, np.cumsum(weights)[kept] / weights.sum()] for weights in (ranking.negative, ranking.positive)
    )
    precisions = ranking.compute_precisions()[kept]
    roc_axes.plot(false_positive_rates, recalls, color=color, label=label)
    precision_axes.step(recalls, np.r_[precisions[0], precisions], where="pre", color=color)


def compute_calibration_curve(probabilities: Floats, is_positive: Mask, weights: Floats) -> Floats:
    """Return the mean probability and the positive fraction in bins with equal row counts."""
    edges = np.quantile(probabilities, np.linspace(0, 1, CALIBRATION_BIN_COUNT + 1)[1:-1])
    bins = np.searchsorted(edges, probabilities)
    sums = np.array([np.bincount(bins, weights * values) for values in (1, probabilities, is_positive)])
    sums = sums[:, sums[0] > 0]
    return sums[1:] / sums[0]


def _configure_unit_axes(axes: Axes, title: str, report: ScoreReport, key: str, x: str, y: str) -> None:
    score = "undefined" if report[key] is None else format_number(report[key], 3)
    axes.set(xlabel=x, ylabel=y, xlim=UNIT_LIMITS, ylim=UNIT_LIMITS)
    axes.set_title(f"{title}: {key.replace('_', ' ')} {score}", fontsize=11)


def _draw_decision_histogram(axes: Axes, scorer: Scorer) -> None:
    model, rows = scorer.model, scorer.rows
    f = rows.scores[:, 0]
    edges = np.linspace(*_compute_limits(f), HISTOGRAM_BIN_COUNT + 1).tolist()
    for index, name in enumerate(model.schema.classes or ("rows",)):
        if (mask := rows.y == index).any():
            color, label = get_class_color(index), format_label(name)
            axes.hist(
                f[mask], edges, weights=rows.weights[mask], density=True, color=color, alpha=0.6, label=label
            )
    axes.axvline(model.get_decision_threshold(model.machines[0]), color="k", linewidth=1, label="threshold")
    axes.set(xlabel="f(x)", ylabel="density")
    hint = " (no probabilities)" if model.schema.classes else ""
    axes.set_title(f"Decision values{hint}", fontsize=11)


def _draw_residuals(figure: Figure, scorer: Scorer, report: ScoreReport) -> None:
    target_axes, residual_axes, histogram_axes = figure.subplots(1, 3)
    rows = scorer.rows
    predictions = rows.scores[:, 0]
    residuals = rows.y - predictions
    # Even steps through the sorted residuals retain both extremes.
    kept = np.argsort(residuals, kind="stable")[_select_evenly(len(residuals))]
    style = {"s": compute_marker_size(len(kept)), "color": PALETTE[0], "alpha": 0.6, "linewidths": 0}
    target_axes.scatter(predictions[kept], rows.y[kept], **style)
    mean = report["baseline"]["prediction"]
    target_axes.axline((mean, mean), slope=1, color="k", linewidth=1, label="no error")
    residual_axes.scatter(predictions[kept], residuals[kept], **style)
    residual_axes.axhline(0, color="k", linewidth=1)
    edges = np.linspace(*_compute_limits(residuals), HISTOGRAM_BIN_COUNT + 1).tolist()
    histogram_axes.hist(residuals, edges, weights=rows.weights, color=PALETTE[0], alpha=0.8)
    histogram_axes.axvline(0, color="k", linewidth=1)
    for axes, key, x_label, y_label in (
        (target_axes, "r2", "prediction", "target"),
        (residual_axes, "rmse", "prediction", "residual (target − prediction)"),
        (histogram_axes, "mae", "residual", "rows"),
    ):
        score, baseline = (format_number(scores[key], 4) for scores in (report, report["baseline"]))
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.set_title(f"{key} {score} (baseline {baseline})", fontsize=11)
        axes.locator_params("x", nbins=5)


def _compute_limits(values: Floats) -> tuple[float, float]:
    """Return the range of `values`, widened so that it is never empty."""
    low, high = float(values.min()), float(values.max())
    padding = 1e-6 * max(abs(low), abs(high)) or 1.0
    return low - padding, high + padding


def _select_evenly(count: int) -> Indices:
    return np.linspace(0, count - 1, min(count, MAX_POINT_COUNT)).round().astype(np.intp)
