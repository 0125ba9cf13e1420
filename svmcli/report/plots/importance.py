"""The bar charts of `inspect`."""

from collections.abc import Sequence

from svmcli.analysis.importance import ImportanceResult
from svmcli.report.inspection import REMAINDER_LABEL, Report, describe_importance
from svmcli.report.layout import format_cell, format_number
from svmcli.report.plots.figure import PALETTE, format_label, open_figure, render_figure

MAX_BAR_COUNT = 100


def render_importance_figure(result: ImportanceResult, figure_format: str, max_count: int) -> bytes:
    shown = result.importances[: min(max_count, MAX_BAR_COUNT)]
    title = f"Permutation importance ({result.metric} {format_number(result.score, 4)})"
    if len(shown) < len(result.importances):
        title += f"\nthe largest {len(shown)} of {len(result.importances):,}"
    bars, stds = [(item.feature, item.mean) for item in shown], [item.std for item in shown]
    axis_label = f"{describe_importance(result)} (mean ± standard deviation)"
    return _render_bars(bars, [PALETTE[0]] * len(bars), stds, title, axis_label, figure_format)


def render_row_figure(report: Report, figure_format: str, max_count: int) -> bytes:
    """Draw the contributions by feature for the linear kernel, and otherwise by vector. They sum to f."""
    entries, max_count = report.get("terms") or report["contributions"], min(max_count, MAX_BAR_COUNT)
    bars = [(_describe_entry(entry), entry["value"]) for entry in entries[:max_count]]
    if others := entries[max_count:]:
        bars.append((f"{len(others):,} others", sum(entry["value"] for entry in others)))
    prediction = format_label(format_cell(report["prediction"]))
    title = f"Row {report['row']}: predicted {prediction}, f = {format_number(report['decision'], 4)}"
    if boundary := report.get("boundary"):
        title += f" (boundary {format_number(boundary, 4)})"
    bars.append(("b", report["b"]))
    colors = [PALETTE[value > 0] for _, value in bars]  # As the -1 and the +1 class in other figures.
    axis_label = "contribution to f"
    if "classes" in report:
        axis_label += " (← {}, {} →)".format(*map(format_label, report["classes"]))
    return _render_bars(bars, colors, None, title, axis_label, figure_format)


def _describe_entry(entry: Report) -> str:
    if "feature" in entry:
        return entry["feature"]
    label = f" ({entry['class']})" if "class" in entry else ""
    return REMAINDER_LABEL if entry["row"] is None else f"training row {entry['row']}{label}"


def _render_bars(
    bars: Sequence[tuple[str, float]],
    colors: Sequence[str],
    stds: Sequence[float] | None,
    title: str,
    axis_label: str,
    figure_format: str,
) -> bytes:
    labels, values = zip(*bars, strict=True)
    with open_figure(7.5, 1.5 + 0.27 * len(bars)) as figure:
        axes = figure.subplots()
        axes.barh(
            range(len(bars)), values, xerr=stds, color=colors, tick_label=list(map(format_label, labels))
        )
        axes.axvline(0, color="k", linewidth=0.8)
        axes.set(title=title, xlabel=axis_label, ylim=(len(bars) - 0.4, -0.6))
        return render_figure(figure, figure_format)
