"""The report of `path`, as text, JSON and CSV."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from svmcli.analysis.path import RegularizationPath
from svmcli.analysis.path_metrics import PathStep
from svmcli.report.layout import (
    format_field,
    format_number,
    format_parameters,
    format_table,
    round_significant,
)
from svmcli.utils.formatting import escape_control_characters, format_count


@dataclass(frozen=True)
class PathColumn:
    title: str
    guarantee: str = "exact"  # A key of GUARANTEE_TITLES.
    description: str = ""  # For the legend; {} is "error" or "risk", by the task.


# By JSON key.
PATH_COLUMNS = {
    "C": PathColumn("C"),
    "norm": PathColumn("|w|"),
    "margin": PathColumn("margin"),
    "support_vectors": PathColumn("vectors"),
    "empirical_risk": PathColumn("risk", "exact", "the mean loss on the training rows"),
    "training_error": PathColumn("error", "exact", "the fraction of training rows misclassified"),
    "support_share": PathColumn("SV fraction", "bound", "the fraction of rows that are support vectors"),
    "xi_alpha": PathColumn(
        "xi-alpha", "bound", "the fraction of rows whose slack and multiplier allow an error"
    ),
    "radius_margin": PathColumn(
        "4R2w2/n", "estimate", "radius-margin; a bound only where the margin is hard, marked h"
    ),
    "span": PathColumn("span", "estimate", "leave-one-out {}, if no other row would change its status"),
    "loo_mse": PathColumn("LOO MSE", "exact", "the mean squared leave-one-out error"),
    "loo_rmse": PathColumn("LOO RMSE", "exact", "its square root, in the target's units"),
}
GUARANTEE_TITLES = {"exact": "Exact", "bound": "Bound on the leave-one-out error", "estimate": "Estimate"}


def select_path_columns(path: RegularizationPath) -> dict[str, PathColumn]:
    hidden = () if path.context.spec.loss == "hinge" else ("xi_alpha",)
    return {key: column for key, column in PATH_COLUMNS.items() if key in path.steps[0] and key not in hidden}


def build_path_json(path: RegularizationPath) -> dict[str, Any]:
    context, columns = path.context, select_path_columns(path)
    return {
        "kind": context.spec.kind,
        **_get_fixed_parameters(path),
        "kernel": context.kernel.to_dict(),
        "target": context.dataset.schema.target,
        "features": context.dataset.schema.feature_names,
        "rows": len(context.weights),
        "notes": [*context.dataset.warnings, *path.warnings],
        "radius": path.steps[0]["radius"],
        "figures": {key: column.guarantee for key, column in columns.items() if column.description},
        "criterion": path.criterion,
        "best": None if path.best_index is None else path.steps[path.best_index],
        "steps": _mark_best_step(path),
    }


def build_path_frame(path: RegularizationPath) -> pd.DataFrame:
    return pd.DataFrame(_mark_best_step(path))


def _mark_best_step(path: RegularizationPath) -> list[PathStep]:
    return [step | {"chosen": index == path.best_index} for index, step in enumerate(path.steps)]


def _get_fixed_parameters(path: RegularizationPath) -> dict[str, Any]:
    context = path.context
    values = {"operator": context.options.operator, "loss": context.spec.loss, **context.parameters}
    return {
        name: value for name, value in values.items() if value is not None and name not in ("C", "lambda")
    }


def format_path_report(path: RegularizationPath) -> str:
    context, columns = path.context, select_path_columns(path)
    schema, kernel = context.dataset.schema, context.kernel.to_dict()
    parameters = {"kernel": kernel.pop("name"), **kernel, **_get_fixed_parameters(path)}
    size = f"{format_count(len(context.weights), 'row')}, {format_count(len(schema.features), 'feature')}"
    radius = format_number(path.steps[0]["radius"])
    max_gap = format_number(max(step["gap"] or 0.0 for step in path.steps), 2)
    rows = [
        [*(_round_metric(key, step[key]) for key in columns), _format_markers(step)]
        for step in _mark_best_step(path)
    ]
    return "\n".join(
        [
            escape_control_characters(
                f"Structural risk path: {context.spec.title.lower()} of {schema.target}"
            ),
            "",
            *format_field("Data", f"{context.dataset.source}: {size}"),
            *format_field("Parameters", format_parameters(parameters)),
            *format_field("Radius", f"R = {radius}, of the ball that encloses the rows in feature space"),
            *format_field(
                "Certificate", f"{format_count(len(path.steps), 'step')}; worst relative gap {max_gap}"
            ),
            "",
            *format_table([*(column.title for column in columns.values()), ""], rows),
            "",
            *format_field("Chosen", _describe_best_step(path)),
            "",
            *_format_legend(path, columns),
        ]
    )


def _round_metric(key: str, value: float | None) -> float | None:
    return round_significant(value, 4) if isinstance(value, float) and key != "C" else value


def _format_markers(step: PathStep) -> str:
    return " ".join(
        marker for key, marker in (("hard_margin", "h"), ("chosen", "<- chosen")) if step.get(key)
    )


def _describe_best_step(path: RegularizationPath) -> str:
    if path.best_index is None:
        return "none: no step has a leave-one-out estimate. Try larger values with -C."
    step, criterion = path.steps[path.best_index], PATH_COLUMNS[path.criterion].title
    return (
        f"-C {format_number(step['C'])} (lambda {format_number(step['lambda'])}), for the lowest {criterion}"
    )


def _format_legend(path: RegularizationPath, columns: dict[str, PathColumn]) -> list[str]:
    classes, lines = path.context.dataset.schema.classes, []
    for column in columns.values():
        if description := column.description.format("error" if classes else "risk"):
            lines += format_field(column.title, f"{GUARANTEE_TITLES[column.guarantee]}: {description}.")
    if any(step[key] is None for step in path.steps for key in columns):
        lines += format_field("-", "Not defined: too few vectors are free.")
    if len(classes) > 2:
        lines += format_field("|w|, margin", "Of the pair of classes with the narrowest margin.")
    return lines
