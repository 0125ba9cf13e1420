"""The text of score reports: one column for each set of rows, beside the baseline."""

from collections.abc import Mapping

from svmcli.model.model import Model
from svmcli.model.scoring import METRIC_KEYS, ScoreReport
from svmcli.report.layout import format_field, format_number, format_table
from svmcli.utils.formatting import escape_control_characters, format_count, quote_text

_METRIC_KEYS = [key for keys in METRIC_KEYS.values() for key in keys]


def format_score_report(model: Model, score: ScoreReport) -> str:
    skipped = f"; {format_count(score['rows_skipped'], 'row')} skipped" if score["rows_skipped"] else ""
    lines = format_field("Scored", format_count(score["rows"], "row") + skipped)
    lines += [*format_threshold_field(model), "", *format_score_table({"model": score})]
    if "confusion" in score:
        classes, confusion = score["classes"], score["confusion"]
        counts = [[name, *row] for name, row in zip(classes, confusion, strict=True)]
        rates = [[name, score["precision"][name], score["recall"][name]] for name in classes]
        header = ["true \\ predicted", *classes[: len(confusion[0])]]
        lines += ["", "Confusion matrix", *format_table(header, counts)]
        lines += ["", *format_table(["class", "precision", "recall"], rates)]
    return "\n".join(lines)


def format_score_table(scores: Mapping[str, ScoreReport]) -> list[str]:
    """Return a column for each of `scores` and for the baseline of the last, then the table's legend."""
    score = [*scores.values()][-1]
    baseline = score.get("baseline")
    columns = {**scores, **({"baseline": baseline} if baseline else {})}
    rows = [
        [f"  {key.replace('_', ' ')}", *(column[key] for column in columns.values())]
        for key in _METRIC_KEYS
        if any(column.get(key) is not None for column in scores.values())
    ]
    legend = []
    if baseline and "classes" in score:
        legend.append(
            f"The baseline always predicts the majority class, {quote_text(baseline['prediction'])}."
        )
        positive = score["positive"]
        subject = "means over the classes" if positive is None else f"for class {quote_text(positive)}"
        legend.append(f"f1, auc and average precision are {subject}.")
    elif baseline:
        legend.append(f"The baseline always predicts the mean, {format_number(baseline['prediction'])}.")
    table = format_table(["Scores", *columns], rows, indent="")
    return [*table, *(f"  {escape_control_characters(line)}" for line in legend)]


def format_threshold_field(model: Model) -> list[str]:
    return [] if model.threshold is None else format_field("Threshold", describe_threshold(model))


def describe_threshold(model: Model) -> str:
    threshold, label = format_number(model.threshold), model.positive_label or model.schema.classes[1]
    if model.has_probabilities:
        return f"{quote_text(label)} where its probability is at least {threshold}"
    return f"{quote_text(label)} where f {'<=' if model.positive_class == 0 else '>'} {threshold}"
