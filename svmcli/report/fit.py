"""The report of `fit`, as text and JSON. The text is truncated to one screen."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from svmcli.data.scaling import compute_weighted_variances
from svmcli.model.model import GENERAL_ROUTE, Machine, Model, OptimalityCertificate
from svmcli.model.scoring import ScoreReport
from svmcli.registry import PARAMETER_KEY_PREFIX
from svmcli.report.layout import (
    format_field,
    format_number,
    format_parameters,
    format_table,
    format_truncated_list,
    round_significant,
)
from svmcli.report.score import format_score_table, format_threshold_field
from svmcli.report.tables import get_vector_columns
from svmcli.utils.arrays import Floats
from svmcli.utils.formatting import escape_control_characters, format_count

if TYPE_CHECKING:
    from svmcli.training.pipeline import TrainingResult

MAX_LISTED_VECTORS = 20
MAX_LISTED_MACHINES = 6
MAX_LISTED_WEIGHTS = 12
MAX_LISTED_WEIGHT_VECTORS = 3
_OSQP_ROUTE_TITLES = {
    GENERAL_ROUTE: "general QP in OSQP",
    "whole": "whole problem in OSQP",
    "working-set": "working-set route (OSQP on blocks)",
}
_SOLVER_TITLES = {
    "smo": "SMO steps",
    "newton": "Newton's method",
    "cholesky": "Cholesky factorisation",
    "cg": "conjugate gradients",
}


def build_fit_json(result: TrainingResult, scores: Mapping[str, ScoreReport]) -> dict[str, Any]:
    model, dataset, formulation = result.model, result.context.dataset, result.context.options.formulation
    report = {
        "kind": model.kind,
        **({"formulation": formulation.name, "parameters": model.parameters} if formulation else {}),
        **({"loss": model.loss} if model.loss else {}),
        **({"operator": model.operator} if model.operator else {}),
        "kernel": model.kernel.to_dict(),
        "bias": model.bias,
        **({"rank": result.context.options.rank} if model.is_low_rank else {}),
        "target": model.schema.target,
        "features": model.schema.feature_names,
        "encoded_features": model.schema.encoded_names,
        **({"classes": model.schema.classes} if model.schema.classes else {}),
        **({"positive": model.positive_label, "threshold": model.threshold} if model.schema.classes else {}),
        "rows": len(dataset.row_numbers),
        "rows_read": dataset.input_row_count,
        "seconds": result.seconds,
        "notes": result.warnings,
        **scores,
        "machines": [build_machine_json(model, machine) for machine in model.machines],
    }
    # A parameter of a user's formulation must not replace a key of the report.
    return report | {
        PARAMETER_KEY_PREFIX * (name in report) + name: value for name, value in model.parameters.items()
    }


def build_machine_json(model: Model, machine: Machine) -> dict[str, Any]:
    report: dict[str, Any] = {"classes": model.get_class_names(machine)} if machine.classes else {}
    if certificate := machine.certificate:
        report |= {
            "form": certificate.form,
            "route": certificate.route,
            "primal": certificate.primal,
            "dual": certificate.dual,
            "gap": certificate.gap,
            "kkt_violation": certificate.kkt_violation,
            "b_interval": certificate.b_interval,
        }
        if stats := certificate.solver_stats:
            report["solver_stats"] = {
                "solver": stats.solver,
                "osqp_iterations": stats.osqp_iterations,
                "smo_iterations": stats.smo_iterations,
                "newton_steps": stats.newton_steps,
                "cg_iterations": stats.cg_iterations,
            }
    report |= {"b": machine.b, **machine.diagnostics}
    if machine.w is not None:
        report["w"], report["intercept"] = model.get_primal_weights(machine)
    columns = get_vector_columns(model, machine)
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return report | {"support_vectors": [dict(zip(columns, row, strict=True)) for row in rows]}


def format_fit_report(
    result: TrainingResult, scores: Mapping[str, ScoreReport], with_vectors: bool = True
) -> str:
    """`scores` has the key "training", and optionally "cross_validation"."""
    model, schema = result.model, result.model.schema
    target = f" of log({schema.target})" if schema.has_log_target else f" of {schema.target}"
    kernel = model.kernel.to_dict()
    parameters = {"operator": model.operator, "loss": model.loss, "kernel": kernel.pop("name"), **kernel}
    context = result.context
    has_weights = model.machines[0].w is not None
    stds = (
        np.sqrt(compute_weighted_variances(context.x, context.dataset.weights)) if has_weights else np.ones(0)
    )
    bias = "" if model.bias else ", no bias"
    lines = [
        escape_control_characters(f"{model.spec.title} ({model.kind}){target if schema.target else ''}"),
        "",
        *_format_data_fields(result),
        *_format_scores(model, scores),
        "",
        *format_field("Parameters", format_parameters({**parameters, **model.parameters}) + bias),
        *format_field("Solved", "; ".join([*_describe_solvers(model), f"{result.seconds:.2f} s"])),
        *(
            _format_single_machine(model, stds)
            if len(model.machines) == 1
            else _format_machine_table(model, stds)
        ),
        *(format_field("Low rank", _describe_low_rank(model)) if model.is_low_rank else ()),
    ]
    text = "\n".join(lines).rstrip()
    # A general QP with the linear kernel has only w.
    has_vectors = with_vectors and not (model.is_user_defined and not len(model.row_numbers))
    return "\n".join([text, "", *_format_vector_table(model)]) if has_vectors else text


def _format_scores(model: Model, scores: Mapping[str, ScoreReport]) -> list[str]:
    lines = format_threshold_field(model)
    if validation := scores.get("cross_validation"):
        lines += format_field("Folds", f"{validation['folds']:,} ({validation['split']})")
    if model.schema.has_log_target:
        lines += format_field("Units", "the scores are in the file's units; f, b and w in logarithms")
    return [*lines, *format_score_table({key.replace("_", "-"): score for key, score in scores.items()})]


def _describe_low_rank(model: Model) -> str:
    landmarks = format_count(len(model.row_numbers), "landmark")
    return f"the certificate is for the approximate kernel, a Nystroem approximation on {landmarks}"


def _format_data_fields(result: TrainingResult) -> list[str]:
    dataset, schema = result.context.dataset, result.model.schema
    row_count, feature_count = len(dataset.row_numbers), len(schema.features)
    rows = format_count(row_count, "row")
    rows += f" of {dataset.input_row_count:,}" if dataset.input_row_count > row_count else ""
    features = format_count(feature_count, "feature")
    features += f" ({schema.encoded_width:,} encoded)" if schema.encoded_width != feature_count else ""
    scaling = "not scaled" if result.context.scaling.is_identity else "standardised"
    weighting = f", weighted by {schema.weight}" if schema.weight else ""
    lines = format_field("Data", f"{dataset.source}: {rows}, {features}, {scaling}{weighting}")
    lines += format_field("Features", format_truncated_list(schema.feature_names))
    if len(schema.classes) == 2:
        lines += format_field("Classes", "{} (-1), {} (+1)".format(*schema.classes))
    elif schema.classes:
        lines += format_field("Classes", f"{format_truncated_list(schema.classes)}; one against one")
    return lines


def _describe_solvers(model: Model) -> list[str]:
    """Return each method whose result was used, then the iteration counts summed over the machines."""
    methods, totals = Counter[str](), Counter[str]()
    for machine in model.machines:
        if not ((certificate := machine.certificate) and (stats := certificate.solver_stats)):
            continue
        counts = {
            "OSQP iteration": stats.osqp_iterations,
            "SMO step": stats.smo_iterations,
            "Newton step": stats.newton_steps,
            "CG iteration": stats.cg_iterations,
        }
        totals.update(counts)
        if stats.solver == "osqp":
            methods[f"{certificate.form} form, {_OSQP_ROUTE_TITLES[certificate.route]}"] += 1
        elif any(counts.values()):
            # Only OSQP is ever given the primal.
            methods[f"dual form, by {_SOLVER_TITLES[stats.solver]}"] += 1
        else:
            methods["the initial point is optimal"] += 1
    descriptions = [
        f"{method} ({format_count(count, 'machine')})" if len(methods) > 1 else method
        for method, count in methods.items()
    ]
    iterations = ", ".join(format_count(count, noun) for noun, count in totals.items() if count)
    return [*descriptions, iterations] if iterations else descriptions


def _format_single_machine(model: Model, feature_stds: Floats) -> list[str]:
    (machine,) = model.machines
    lines, bias = [], format_number(machine.b, 10)
    if certificate := machine.certificate:
        objectives = (
            f"primal {format_number(certificate.primal, 10)}, dual {format_number(certificate.dual, 10)}"
        )
        lines += format_field("Certificate", objectives)
        lines += format_field("", _format_residuals(certificate.gap, certificate.kkt_violation))
        bias += f", {_describe_bias(model, certificate) if model.bias else 'fixed by --no-bias'}"
    lines += format_field("b", bias)
    if machine.diagnostics:
        lines += format_field("Fitted", format_parameters(machine.diagnostics))
    return lines + _format_weights(model, machine, "w", feature_stds)


def _format_residuals(gap: float, violation: float) -> str:
    return f"relative gap {format_number(gap, 2)}, largest KKT violation {format_number(violation, 2)}"


def _count_free_vectors(certificate: OptimalityCertificate) -> int:
    return int((certificate.status == "free").sum())


def _describe_bias(model: Model, certificate: OptimalityCertificate) -> str:
    if certificate.route == GENERAL_ROUTE:
        return "from the primal solution"
    if model.is_low_rank:  # The free vectors are not among the model's.
        return "from the KKT conditions"
    if free_count := _count_free_vectors(certificate):
        return f"from the KKT conditions of {format_count(free_count, 'free vector')}"
    low, high = certificate.b_interval
    interval = (
        f"[{'-inf' if low is None else format_number(low)}, {'inf' if high is None else format_number(high)}]"
    )
    position = "endpoint" if None in (low, high) else "midpoint"
    return f"the {position} of {interval}: no vector is free, so any b there is optimal"


def _summarize_bias(model: Model, certificate: OptimalityCertificate) -> str:
    if not model.bias:
        return "fixed"
    if model.is_low_rank or certificate.route == GENERAL_ROUTE:
        return "KKT"
    free_count = _count_free_vectors(certificate)
    return f"{free_count} free" if free_count else "midpoint"


def _format_weights(model: Model, machine: Machine, label: str, feature_stds: Floats) -> list[str]:
    """List w by |weight| × standard deviation. `feature_stds` describes the scaled features."""
    if machine.w is None:
        return []
    w, intercept = model.get_primal_weights(machine)
    names = model.schema.encoded_names
    # Rounding to float32 keeps equal magnitudes in column order.
    magnitudes = np.abs(machine.w * feature_stds).astype(np.float32)
    order = np.argsort(-magnitudes, kind="stable")[:MAX_LISTED_WEIGHTS]
    terms = [f"{names[index]} {format_number(w[index], 8)}" for index in order]
    omitted = f" and {len(names) - len(terms):,} more (see --json)" if len(names) > len(terms) else ""
    return format_field(
        label, f"{', '.join(terms)}{omitted}; intercept {format_number(intercept, 10)} (in the file's units)"
    )


def _format_machine_table(model: Model, feature_stds: Floats) -> list[str]:
    header, lines, rows = ["-1", "+1", "vectors", "b"], [], []
    if certificates := [machine.certificate for machine in model.machines if machine.certificate]:
        residuals = _format_residuals(
            max(certificate.gap for certificate in certificates),
            max(certificate.kkt_violation for certificate in certificates),
        )
        lines += format_field("Certificate", f"{len(certificates)} machines; worst {residuals}")
        header += ["b from", "primal", "dual", "gap", "violation"]
    for machine in model.machines[:MAX_LISTED_MACHINES]:
        row: list[object] = [*model.get_class_names(machine), len(machine.support), machine.b]
        if certificate := machine.certificate:
            row += [
                _summarize_bias(model, certificate),
                certificate.primal,
                certificate.dual,
                round_significant(certificate.gap, 2),
                round_significant(certificate.kkt_violation, 2),
            ]
        rows.append([*row, *machine.diagnostics.values()])
    lines += ["", *format_table([*header, *model.machines[0].diagnostics], rows)]
    if len(model.machines) > len(rows):
        lines.append(f"  ... and {len(model.machines) - len(rows):,} more machines (see --json)")
    lines.append("")
    for number, machine in enumerate(model.machines[:MAX_LISTED_WEIGHT_VECTORS], 1):
        lines += _format_weights(model, machine, f"w, machine {number}", feature_stds)
    return lines


def _format_vector_table(model: Model) -> list[str]:
    is_multiclass, certificate = len(model.machines) > 1, model.machines[0].certificate
    total_count = sum(len(machine.support) for machine in model.machines)
    names = ["row", "coefficient", *(["alpha", "slack", "status"] if certificate else [])]
    rows: list[list[object]] = []
    for machine in model.machines[:MAX_LISTED_VECTORS]:
        columns = get_vector_columns(model, machine)
        pair = model.get_class_names(machine) if is_multiclass else []
        listed = (columns[name][: MAX_LISTED_VECTORS - len(rows)].tolist() for name in names)
        rows += [[*row, *pair] for row in zip(*listed, strict=True)]
    title = f"{'Landmarks' if model.is_low_rank else model.spec.vector_title}: {len(model.row_numbers):,}"
    if is_multiclass:
        title += f" rows, used {total_count:,} times"
    elif certificate and total_count and not model.is_low_rank and certificate.route != GENERAL_ROUTE:
        title += f" ({_count_free_vectors(certificate):,} free, {certificate.bounded.sum():,} bounded)"
    lines = [title, *(format_table([*names, *(["-1", "+1"] if is_multiclass else [])], rows) if rows else [])]
    if omitted_count := total_count - len(rows):
        lines.append(
            f"  ... and {omitted_count:,} more: see --json, or add -o MODEL and run svmcli vectors MODEL"
        )
    return lines
