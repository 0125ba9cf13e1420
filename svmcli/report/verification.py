"""The report of `verify`, as text and as JSON."""

from dataclasses import asdict
from typing import Any

from svmcli.analysis.verification.result import MachineVerification, Verification, Violation
from svmcli.report.layout import format_field, format_number, format_parameters
from svmcli.utils.formatting import format_count, quote_text

MAX_LISTED_VIOLATIONS = 20


def build_verification_json(result: Verification) -> dict[str, Any]:
    """The objectives are summed over the pairs of classes, and the gap is the largest."""
    machines = result.machines
    return {
        "optimal": result.is_optimal,
        "primal": sum(machine.primal for machine in machines) if machines else None,
        "dual": sum(machine.dual for machine in machines) if machines else None,
        "gap": max((machine.gap for machine in machines), default=None),
        "b": machines[0].b if len(machines) == 1 else None,
        "violations": [
            asdict(violation) | {"classes": names} for violation, names in _list_violations(result)
        ],
        "tolerance": result.tolerance,
        "rounding": result.rounding_error,
        "machines": [
            {"classes": _get_class_names(result, machine)}
            | {name: getattr(machine, name) for name in ("primal", "dual", "gap", "b")}
            for machine in machines
        ],
        "notes": [*result.context.dataset.warnings, *result.hints],
    }


def format_verification_report(result: Verification) -> str:
    context, report, violations = result.context, build_verification_json(result), _list_violations(result)
    verdict = "Optimal: every condition holds."
    lines = [f"Not optimal: {format_count(len(violations), 'violation')}." if violations else verdict, ""]
    parameters = {name: value for name, value in context.parameters.items() if name != "lambda"}
    parameters |= {name: getattr(context.kernel, name) for name in context.kernel.spec.parameter_names}
    settings = [
        f"{context.spec.kind} on {format_count(len(context.dataset.y), 'row')}",
        "not scaled" if context.scaling.is_identity else "standardised",
        f"{context.kernel.name} kernel",
        format_parameters(parameters),
    ]
    if len(classes := context.dataset.schema.classes) == 2:
        settings.append(f"y = +1 for {quote_text(classes[1])}")
    lines += format_field("Problem", ", ".join(filter(None, settings)))
    if result.machines:
        objectives = f"primal {format_number(report['primal'])}, dual {format_number(report['dual'])}"
        if len(result.machines) > 1:
            objectives += f", summed over {len(result.machines):,} pairs of classes"
        lines += format_field("Objectives", f"{objectives}; relative gap {report['gap']:.2g}")
    if report["b"] is not None and context.options.bias:
        lines += format_field(
            "b", format_number(round(report["b"] / context.target_std, 12) * context.target_std)
        )
    tolerance = f"{result.tolerance:g} on the KKT conditions and the gap"
    if result.rounding_error:
        tolerance = f"{result.rounding_error:.2g} of rounding in a multiplier; {tolerance}"
    lines += format_field("Tolerance", tolerance)
    for hint in result.hints:
        lines += format_field("Note", hint)
    lines += [""] * bool(violations)
    # The few conditions on all rows are listed even if many rows precede them.
    listed = violations[:MAX_LISTED_VIOLATIONS]
    listed += [pair for pair in violations[MAX_LISTED_VIOLATIONS:] if pair[0].row is None][:2]
    for violation, names in listed:
        pair = f" in {' vs '.join(map(quote_text, names))}" if names and len(classes) > 2 else ""
        lines += format_field(
            "All rows" if violation.row is None else f"Row {violation.row}",
            f"{violation.condition.capitalize()}{pair}, off by {violation.size:.3g}: {violation.message}",
        )
    if omitted_count := len(violations) - len(listed):
        lines.append(f"And {omitted_count:,} more; --json lists all.")
    return "\n".join(lines)


def _get_class_names(result: Verification, machine: MachineVerification) -> list[str] | None:
    return [result.context.dataset.schema.classes[index] for index in machine.classes or ()] or None


def _list_violations(result: Verification) -> list[tuple[Violation, list[str] | None]]:
    return [(violation, None) for violation in result.data_violations] + [
        (violation, _get_class_names(result, machine))
        for machine in result.machines
        for violation in machine.violations
    ]
