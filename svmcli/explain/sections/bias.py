"""Section 4: how the KKT conditions determine b, and the error of averaging over bounded vectors."""

from collections.abc import Iterator

import numpy as np

from svmcli.explain.document import Block, Heading, Number, make_paragraph
from svmcli.explain.fit import BiasInterval, ExplainedFit
from svmcli.explain.number_format import ZERO_TOLERANCE, NumberFormatter
from svmcli.explain.sections.rows import (
    Column,
    build_formula_column,
    build_row_table,
    build_status_columns,
    sample_rows,
)
from svmcli.utils.formatting import format_count

MIDPOINT_TOLERANCE = 1e-6  # Relative to the scale of f.


def build_bias_section(fit: ExplainedFit, formatter: NumberFormatter, max_row_count: int) -> Iterator[Block]:
    yield Heading("4. Finding b and f")
    if not fit.context.options.bias:
        yield make_paragraph(
            "With --no-bias, $b = 0$. There is no stationarity in $b$, so the dual has no $Σ βᵢ = 0$."
        )
        return
    interval = BiasInterval.from_fit(fit)
    other_variables = ", ".join(fit.formulas.free_variables[1:])
    equation = f"$b = {fit.formulas.free_vector_bias}$"
    yield make_paragraph(
        "The multipliers fix $gᵢ = fᵢ − b$, but $b$ is not in the dual; the KKT conditions give it. "
        + (
            f"A free vector implies {equation}. Any other row only bounds $b$."
            if fit.is_sparse
            else f"Every row implies {equation}."
        )
        + (f" Here ${other_variables}$ is held at its optimal value." if other_variables else "")
    )
    tightest_indices = [int(interval.lower_bounds.argmax()), int(interval.upper_bounds.argmin())]
    indices = sample_rows(fit, max_row_count, [] if interval.is_free.any() else tightest_indices)
    columns: list[Column] = [
        *build_status_columns(fit, indices),
        build_formula_column(fit, formatter, "gᵢ", indices),
        (("its KKT conditions imply",), [_format_bounds(interval, formatter, index) for index in indices]),
    ]
    yield from build_row_table(fit, indices, columns)
    if fit.is_sparse:
        yield make_paragraph(_describe_bias(fit["b"], interval, formatter))
    if interval.naive_averages:
        yield make_paragraph(_describe_naive_averages(interval, formatter))


def _format_bounds(interval: BiasInterval, formatter: NumberFormatter, index: int) -> Number:
    bounds = interval.lower_bounds[index], interval.upper_bounds[index]
    lower, upper = map(formatter.format_decision, bounds)
    if interval.is_free[index]:
        return Number(f"b = {lower}")
    if np.isfinite(bounds).all():
        return Number(f"{lower} ≤ b ≤ {upper}")
    return Number(f"b ≥ {lower}" if np.isfinite(bounds[0]) else f"b ≤ {upper}")


def _describe_bias(b: float, interval: BiasInterval, formatter: NumberFormatter) -> str:
    equation = f"$b = {formatter.format_decision(b)}$"
    lower, upper = interval.endpoints
    if free_count := int(interval.is_free.sum()):
        return f"From {format_count(free_count, 'free vector')}, {equation}."
    if upper - lower <= ZERO_TOLERANCE * formatter.decision_scale:
        return f"No vector is free, but the bounds leave a single value, {equation}."
    is_midpoint = abs(b - (lower + upper) / 2) <= MIDPOINT_TOLERANCE * formatter.decision_scale
    endpoints = f"{formatter.format_decision(lower)}, {formatter.format_decision(upper)}"
    return (
        f"No vector is free, so every $b$ in $[{endpoints}]$ is optimal. "
        f"We take {equation}{', the midpoint' if is_midpoint else ''}."
    )


def _describe_naive_averages(interval: BiasInterval, formatter: NumberFormatter) -> str:
    lower, upper = interval.endpoints
    tolerance = ZERO_TOLERANCE * formatter.decision_scale
    text = (
        "A common mistake is to use the free vectors' formula on bounded ones, for which it is only a bound."
    )
    titles = {"bounded": "the bounded vectors", "support": "all the support vectors"}
    for name, average in interval.naive_averages.items():
        if name == "bounded" or interval.is_free.any():
            is_optimal = lower - tolerance <= average <= upper + tolerance
            text += (
                f" Averaged over {titles[name]} it gives $b = {formatter.format_decision(average)}$, "
                f"which {'happens to be optimal here' if is_optimal else 'is wrong'}."
            )
    return text
