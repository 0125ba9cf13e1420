"""The overview of a user's formulation, which has no display formulas from which to describe its rows."""

import numpy as np

from svmcli.explain.document import Math, Text, parse_inline_text
from svmcli.explain.number_format import NumberFormatter
from svmcli.explain.overview import Overview
from svmcli.explain.sections.rows import Column
from svmcli.explain.sections.user_formulation import explain_user_row
from svmcli.explain.user_fit import UserFit


def build_formulation_overview(fit: UserFit) -> Overview:
    """A separable loss has `fit`'s multipliers and statuses; a general QP has those that it declares."""
    data = fit.plot_data
    measures, multipliers = data.compute_multiplier_points(0).T
    formatter = NumberFormatter(False, fit.context.target_std, float(np.abs(multipliers).max()))
    measure, multiplier = ("yᵢfᵢ", "αᵢ") if fit.class_names else ("yᵢ − fᵢ", "βᵢ")
    measure_cells = list(map(formatter.format_decision, measures))
    columns: list[Column] = [((Math(measure),), measure_cells)]
    if not data.distinguishes_vectors:
        for vector, values in fit.row_values.items():
            is_multiplier = vector in fit.notation.multipliers
            format_value = fit.formatter.format_multiplier if is_multiplier else formatter.format_decision
            columns.append(((Math(vector.symbol),), list(map(format_value, values))))
        reasons = [explain_user_row(fit, index) for index in range(fit.row_count)]
        return Overview(data, formatter, columns, reasons, [])
    machine = data.model.machines[0]
    multiplier_cells = list(map(formatter.format_multiplier, multipliers))
    slacks = data.get_vector_values(machine, "slack", 0.0)
    statuses = data.get_vector_values(machine, "status", "inactive").tolist()
    columns += [
        ((Math(multiplier),), multiplier_cells),
        (("slack",), list(map(formatter.format_decision, slacks))),
    ]
    reasons = [
        _explain_status(row_number, status, f"{measure} = {measure_cell}", f"{multiplier} = {cell}")
        for row_number, status, measure_cell, cell in zip(
            fit.row_numbers, statuses, measure_cells, multiplier_cells, strict=True
        )
    ]
    return Overview(data, formatter, columns, reasons, statuses)


def _explain_status(row_number: int, status: str, measure: str, multiplier: str) -> Text:
    role = "not a support vector" if status == "inactive" else f"a {status} support vector"
    consequence = {
        "inactive": "so it is absent from the expansion of $f$",
        "bounded": "which is at a bound of the dual",
        "free": "which is at no bound of the dual",
    }[status]
    return parse_inline_text(
        f"Row {row_number} is {role}: at ${measure}$ the optimum gives it ${multiplier}$, {consequence}."
    )
