"""Section 2: the two optima, and the correspondence between multipliers and variables."""

from collections.abc import Iterator, Sequence

import numpy as np

from svmcli.explain.document import (
    Block,
    Cell,
    Figure,
    Heading,
    Math,
    Number,
    Table,
    make_paragraph,
    parse_inline_text,
)
from svmcli.explain.fit import ExplainedFit
from svmcli.explain.number_format import NumberFormatter, format_decimal, format_root
from svmcli.explain.primal_dual import (
    Correspondence,
    PrimalDualComparison,
    compute_relative_gap,
    trace_objective_bounds,
)
from svmcli.report.plots.duality import render_bounds_figure
from svmcli.utils.arrays import Floats

WEAK_DUALITY_REMARK = (
    "Weak duality: no feasible value of the dual exceeds any feasible value of the primal, so two equal "
    "values prove both optimal. Strong duality: the optima are equal, since the primal is convex and "
    "feasible and its constraints are linear."
)
VERDICT_REMARKS = {
    "not unique": "Where the two solves found different values, both were checked and are optimal.",
    "unfinished": "OSQP reached its iteration limit, so the 'unfinished' lines show only its remaining "
    "error. The polished solution does not depend on that.",
    "differ": "The lines marked 'differ' disagree by more than a millionth of their scale.",
}
MAX_VECTOR_LENGTH = 4  # Of a longer vector, the table shows only the largest entry.
OSQP_ZERO_TOLERANCE = 1e-7  # Relative; OSQP's unpolished zeros are below it.


def build_duality_section(
    comparison: PrimalDualComparison, formatter: NumberFormatter, solves_separately: bool
) -> Iterator[Block]:
    """Unless `solves_separately`, the primal's value is that of the dual solution's w and b."""
    fit = comparison.fit
    yield Heading("2. Weak and strong duality")
    rows: list[list[Cell]] = []
    if solves_separately:
        method = (
            "OSQP solves each problem independently. "
            "Solving the KKT equations then makes each solution exact."
        )
        primal, dual = comparison.primal_run, comparison.dual_run
        rows = [
            [("OSQP's iterations",), *(Number(str(run.iteration_count)) for run in (primal, dual))],
            [("OSQP's value",), format_decimal(primal.objective, 10), format_decimal(-dual.objective, 10)],
        ]
    else:
        method = (
            "Here the primal is evaluated at the $w$ and $b$ of the dual's solution. To compare two "
            "independent solves, reset the slider, or run explain with this value."
        )
    primal_certificate = comparison.primal_certificate if solves_separately else fit.certificate
    optima = primal_certificate.primal, fit.certificate.dual
    rows.append([("exact optimum",), *(formatter(optimum, 12) for optimum in optima)])
    yield make_paragraph(f"{WEAK_DUALITY_REMARK} {method}")
    yield Table([(), ("primal",), parse_inline_text("dual, $−W$")], rows)
    gap = format_decimal(compute_relative_gap(*optima), 2)
    yield make_paragraph(f"The relative gap is ${gap}$. {_describe_optimum(fit, formatter)}.")
    if solves_separately:
        yield Figure(
            "bracket",
            ("Taken at feasible points near OSQP's iterates, the values bracket the optimum.",),
            lambda figure_format: render_bounds_figure(trace_objective_bounds(fit), optima[1], figure_format),
        )
        yield from build_correspondence_table(comparison.correspondences, formatter)


def build_correspondence_table(
    correspondences: Sequence[Correspondence], formatter: NumberFormatter
) -> Iterator[Block]:
    is_truncated = any(len(item.primal_value) > MAX_VECTOR_LENGTH for item in correspondences)
    remark = " (of a long vector, its largest entry)" if is_truncated else ""
    yield make_paragraph(
        "Each problem's multipliers are the other's variables. These are the numbers from the two "
        f"solves{remark}. The coordinates of $w$ are those of the solver's features $Φ$:"
    )
    titles = ["the multiplier of", "is", "from the primal", "from the dual", "differ by", ""]
    rows = [_build_table_row(correspondence, formatter) for correspondence in correspondences]
    yield Table(list(map(parse_inline_text, titles)), rows)
    for verdict in dict.fromkeys(correspondence.verdict for correspondence in correspondences):
        if verdict in VERDICT_REMARKS:
            yield make_paragraph(VERDICT_REMARKS[verdict])


def _describe_optimum(fit: ExplainedFit, formatter: NumberFormatter) -> str:
    penalty = fit.formulas.penalty
    text = f"At the optimum ${penalty} = {formatter(fit[penalty])}$"
    for symbol in fit.formulas.free_variables:
        if symbol in fit.values:
            text += f" and ${symbol} = {formatter.format_decision(fit[symbol])}$"
    if fit.class_names and fit.is_sparse and fit[penalty]:
        numerator = "ρ" if "ρ" in fit.values else 1
        margin = fit.margin / fit[penalty] ** 0.5
        width = format_root(margin) if formatter.uses_fractions else formatter(margin)
        text += f"; the margin is ${numerator}/‖w‖ = {width}$ on each side"
    return text


def _build_table_row(correspondence: Correspondence, formatter: NumberFormatter) -> list[Cell]:
    primal = correspondence.primal_value
    dual = correspondence.dual_value
    constraint = correspondence.constraint
    labels: list[Cell] = [(Math(constraint.relation),), (Math(constraint.multiplier),)]
    scales = {"primal": formatter.max_multiplier or 1.0, "dual": formatter.decision_scale}
    tolerance = OSQP_ZERO_TOLERANCE * scales.get(correspondence.problem_name, np.abs(primal).max())
    largest_index = int(np.argmax(np.abs(primal) + np.abs(dual)))
    return [
        *(labels if correspondence.problem_name else [("and also",), labels[0]]),
        *(_format_vector(values, largest_index, tolerance) for values in (primal, dual)),
        format_decimal(correspondence.difference, 1),
        (correspondence.verdict,),
    ]


def _format_vector(values: Floats, largest_index: int, zero_tolerance: float) -> Number:
    values = np.where(np.abs(values) <= zero_tolerance, 0.0, values)
    if 1 < len(values) <= MAX_VECTOR_LENGTH:
        return Number(f"({', '.join(str(format_decimal(value, 4)) for value in values)})")
    return format_decimal(values[largest_index], 8)
