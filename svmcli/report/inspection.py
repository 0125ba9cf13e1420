"""The text and JSON reports of `inspect`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from svmcli.analysis.contributions import Decomposition, RowExplanation
from svmcli.analysis.importance import ImportanceResult, list_feature_names
from svmcli.model.model import Model
from svmcli.report.layout import format_cell, format_field, format_number, format_table, round_significant
from svmcli.utils.arrays import Matrix
from svmcli.utils.formatting import format_count, quote_text

type Report = dict[str, Any]

MAX_LISTED_COLUMNS = 8  # Of the vectors' features in the text report.
REMAINDER_LABEL = "linear term"


def build_importance_json(result: ImportanceResult) -> Report:
    return {
        "metric": result.metric,
        "score": result.score,
        "rows": result.row_count,
        "repeats": result.repeat_count,
        "importances": list(map(vars, result.importances)),
        **({"weights": list(map(vars, result.weights))} if result.weights else {}),
    }


def format_importance_report(result: ImportanceResult, max_count: int) -> str:
    rows = [
        [item.feature, *(round_significant(v, 4) for v in (item.mean, item.std))]
        for item in result.importances
    ]
    lines = [
        f"{result.metric} {format_number(result.score)} on {format_count(result.row_count, 'row')}",
        "",
        f"Permutation importance: {describe_importance(result)}",
        *_format_truncated_table(["feature", "mean", "std"], rows, max_count),
    ]
    if weights := result.weights:
        pair_header = ["-1", "+1"] if weights[0].classes else []
        rows = [[weight.feature, weight.standardised, weight.weight, *weight.classes] for weight in weights]
        lines += ["", "Linear weights: the change in f for one standard deviation, and for one unit"]
        lines += _format_truncated_table(["feature", "standardised", "weight", *pair_header], rows, max_count)
    return "\n".join(lines)


def describe_importance(result: ImportanceResult) -> str:
    direction = "increase" if result.is_loss else "decrease"
    return f"{direction} in {result.metric}, over {format_count(result.repeat_count, 'repeat')}"


def build_row_json(explanation: RowExplanation, max_count: int) -> Report:
    """The `max_count` largest contributions of the closest machine also get their vector's features."""
    model, closest = explanation.model, explanation.closest
    report: Report = {"row": explanation.row_number, "prediction": explanation.prediction}
    if explanation.probabilities is not None:
        report["probabilities"] = dict(
            zip(model.schema.classes, explanation.probabilities.tolist(), strict=True)
        )
    if len(model.schema.classes) == 2:
        report["boundary"] = model.get_decision_threshold(closest.machine)
    report |= _build_decomposition_json(model, closest)
    if model.kernel.name != "precomputed":
        report["features"] = _decode_row(model, explanation.x)
        index_by_row = {row: index for index, row in enumerate(model.row_numbers.tolist())}
        for contribution in report["contributions"][:max_count]:
            if (index := index_by_row.get(contribution["row"])) is not None:
                contribution["features"] = _decode_row(model, model.vectors[[index]])
    if len(model.machines) > 1:
        report["machines"] = [_build_decomposition_json(model, item) for item in explanation.decompositions]
    return report


def _build_decomposition_json(model: Model, decomposition: Decomposition) -> Report:
    machine, classes = decomposition.machine, model.schema.classes
    columns = {
        "row": model.row_numbers[machine.support],
        "value": decomposition.contributions,
        "coefficient": machine.coefficients,
        "kernel": decomposition.kernel_values,
        **({"class": np.array(classes, object)[model.class_indices[machine.support]]} if classes else {}),
    }
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    contributions = [dict(zip(columns, row, strict=True)) for row in rows]
    if decomposition.remainder:
        contributions.append({"row": None, "value": decomposition.remainder})
    report: Report = {"classes": model.get_class_names(machine)} if classes else {}
    report |= {
        "decision": decomposition.decision,
        "b": machine.b,
        "contributions": _sort_by_magnitude(contributions),
    }
    if decomposition.terms is not None:
        terms = zip(list_feature_names(model.schema), decomposition.terms.tolist(), strict=True)
        is_dense = not model.schema.has_sparse_input
        report["terms"] = _sort_by_magnitude(
            [{"feature": name, "value": term} for name, term in terms if term or is_dense]
        )
    return report


def _sort_by_magnitude(entries: list[Report]) -> list[Report]:
    return sorted(entries, key=lambda entry: -abs(entry["value"]))


def _decode_row(model: Model, x: Matrix) -> Report:
    """Return the row in the file's units. A sparse row omits its zeros."""
    cells = zip(
        list_feature_names(model.schema), model.schema.decode_rows(x).to_numpy(object)[0], strict=True
    )
    return {name: value for name, value in cells if value or not model.schema.has_sparse_input}


def format_row_report(model: Model, report: Report, max_count: int) -> str:
    prediction = format_cell(report["prediction"])
    if "probabilities" in report:
        prediction += f", probability {format_number(report['probabilities'][report['prediction']], 4)}"
    prediction += " = exp(f)" if model.schema.has_log_target else ""
    decision, b = report["decision"], report["b"]
    lines = format_field(f"Row {report['row']}", f"predicted {prediction}")
    if "classes" in report:
        rival = ": the predicted class and its closest rival" if "machines" in report else ""
        lines += format_field("Classes", "{} (-1), {} (+1)".format(*report["classes"]) + rival)
    lines += format_field(
        "Decision",
        f"f = {format_number(decision)} = b {format_number(b)} + contributions {format_number(decision - b)}",
    )
    if boundary := report.get("boundary"):
        label = quote_text(report["classes"][1])
        lines += format_field("Boundary", f"the label is {label} where f > {format_number(boundary)}")
    if report.get("terms"):
        lines += ["", "Contributions by feature", *_format_terms(report, max_count)]
    return "\n".join([*lines, "", *_format_contributions(report, max_count)])


def _format_terms(report: Report, max_count: int) -> list[str]:
    rows = [
        [term["feature"], term["value"], *_format_inputs(report, [term["feature"]])]
        for term in report["terms"]
    ]
    return _format_truncated_table(["feature", "value", "input"], rows, max_count, with_sum=True)


def _format_contributions(report: Report, max_count: int) -> list[str]:
    features = report.get("features", {})
    names, class_header = list(features)[:MAX_LISTED_COLUMNS], ["class"] if "classes" in report else []
    input_rows = [["(input)", "", *[""] * len(class_header), *_format_inputs(report, names)]] if names else []
    rows = [
        [
            REMAINDER_LABEL if entry["row"] is None else entry["row"],
            entry["value"],
            *(entry.get(key, "") for key in class_header),
            *_format_inputs(entry, names),
        ]
        for entry in report["contributions"]
    ]
    title = "Contributions by row of the training file"
    if len(features) > len(names):
        title += f" ({len(names)} of {len(features):,} features; see --json)"
    header = ["row", "value", *class_header, *names]
    return [
        title,
        *_format_truncated_table(header, input_rows + rows, len(input_rows) + max_count, with_sum=True),
    ]


def _format_inputs(entry: Report, names: Sequence[str]) -> list[object]:
    """Return the cells of the features `names`, which are empty if `entry` has no features."""
    if "features" not in entry:
        return [""] * len(names)
    return [_format_input(entry["features"].get(name, 0)) for name in names]


def _format_input(value: object) -> object:
    if isinstance(value, float):
        return "missing" if math.isnan(value) else format_number(value, 10)
    return "missing" if value == "" else value


def _format_truncated_table(
    header: list[str], rows: Sequence[list[Any]], max_count: int, with_sum: bool = False
) -> list[str]:
    """Return the first `max_count` rows, and the count of the others, with the sum of their second column."""
    lines = format_table(header, rows[:max_count])
    if others := rows[max_count:]:
        total = f", which sum to {format_number(sum(row[1] for row in others))}" if with_sum else ""
        lines.append(f"  ... and {len(others):,} more{total} (see --top or --json)")
    return lines
