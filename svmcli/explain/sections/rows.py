"""Section 3: the KKT conditions, each row's multipliers, and why it is or is not a support vector."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from formulations.display import Formulas
from svmcli.explain.algebra import build_equation
from svmcli.explain.document import (
    TABLE_ROW_COUNT,
    Block,
    Cell,
    Heading,
    Math,
    Number,
    Paragraph,
    Table,
    Text,
    make_paragraph,
    parse_inline_text,
)
from svmcli.explain.fit import ExplainedFit, ExplainedRows
from svmcli.explain.notation import add_subscript, key_by_symbol
from svmcli.explain.number_format import ZERO_TOLERANCE, NumberFormatter, format_decimal
from svmcli.explain.uniqueness import find_other_solution
from svmcli.utils.arrays import Indices
from svmcli.utils.formatting import format_count

type Column = tuple[Text, Sequence[Cell]]  # The title and the cells.

STATUSES = ("free", "bounded", "inactive")
KKT_CONDITIONS = ("stationarity", "primal feasibility", "dual feasibility", "complementary slackness")
MAX_TABLE_WIDTH = 90  # In characters. Further columns continue in another table.


def sample_rows(fit: ExplainedFit, max_row_count: int, required_indices: Sequence[int] = ()) -> Indices:
    """Return `required_indices` and equally many rows of each status. Long tables are sorted by status."""
    ranks = np.zeros(fit.row_count)
    for status in STATUSES:
        indices = np.flatnonzero(fit.statuses == status)
        # Shuffled, so that the sample of a sorted file is not all of its first class.
        ranks[indices] = np.random.default_rng(0).permutation(len(indices))
    ranks[list(required_indices)] = -1
    indices = np.sort(np.argsort(ranks, kind="stable")[:max_row_count])
    if fit.row_count <= TABLE_ROW_COUNT:
        return indices
    return np.concatenate([indices[fit.statuses[indices] == status] for status in STATUSES])


def build_row_table(fit: ExplainedRows, indices: Indices, columns: Sequence[Column]) -> Iterator[Block]:
    row_numbers = fit.row_numbers[indices].tolist()
    widths = [
        2 + max(len(str(cell)) if isinstance(cell, Number) else 8 for cell in cells) for _, cells in columns
    ]
    table_count = math.ceil(sum(widths) / MAX_TABLE_WIDTH)
    for batch in itertools.batched(columns, math.ceil(len(columns) / table_count), strict=False):
        titles, cells = zip((("row",), [Number(str(number)) for number in row_numbers]), *batch, strict=True)
        yield Table(titles, list(zip(*cells, strict=True)), row_numbers)
    if len(indices) < fit.row_count:
        yield make_paragraph(f"{len(indices)} of {fit.row_count} rows; --all-rows lists them all.")


def build_formula_column(
    fit: ExplainedFit, formatter: NumberFormatter, formula: str, indices: Indices
) -> Column:
    return (Math(formula),), [
        formatter.format_symbol_value(formula, value) for value in fit[formula][indices]
    ]


def build_status_columns(fit: ExplainedFit, indices: Indices) -> list[Column]:
    return [(("status",), [(str(status),) for status in fit.statuses[indices]])] if fit.is_sparse else []


def build_row_section(fit: ExplainedFit, formatter: NumberFormatter, max_row_count: int) -> Iterator[Block]:
    indices = sample_rows(fit, max_row_count)
    counts = {status: int((fit.statuses == status).sum()) for status in STATUSES}
    yield Heading("3. The KKT conditions, row by row")
    formulas = fit.formulas
    yield from build_kkt_conditions(
        [formulas.expansion[1], *formulas.stationarity.values()],
        [constraint.relation for constraint in formulas.constraints],
        [f"{constraint.multiplier} ≥ 0" for constraint in formulas.inequalities],
        [f"{constraint.lagrangian_term} = 0" for constraint in formulas.inequalities],
    )
    yield make_paragraph(
        "A support vector is a row with $βᵢ ≠ 0$: bounded if its multiplier is at its bound, otherwise free. "
        "This fit has {free} free and {bounded} bounded. Any other row is inactive. "
        * fit.is_sparse
        + "A row's {measure[0]} is ${measure[1]}$.",
        measure=fit.formulas.measure,
        **counts,
    )
    columns = [build_formula_column(fit, formatter, formula, indices) for formula in select_columns(fit)]
    yield from build_row_table(fit, indices, columns + build_status_columns(fit, indices))
    yield from _build_other_solution_blocks(fit, formatter)
    yield from _build_slackness_blocks(fit, formatter, indices)
    for status in STATUSES:
        if counts[status]:
            yield Paragraph(explain_row(fit, formatter, int(np.argmax(fit.statuses == status))))


def build_kkt_conditions(*conditions: Iterable[str]) -> Iterator[Block]:
    """`conditions` are the relations of each of `KKT_CONDITIONS`."""
    yield make_paragraph(
        "By strong duality, a primal and a dual point are optimal exactly when they meet the four "
        "Karush-Kuhn-Tucker (KKT) conditions:"
    )
    rows: list[list[Cell]] = []
    for name, relations in zip(KKT_CONDITIONS, conditions, strict=True):
        cells: list[Text] = [(Math(text),) for text in relations] or [("nothing: there are no inequalities",)]
        rows += [[() if index else (name,), cell] for index, cell in enumerate(cells)]
    yield Table([("condition",), ("requires",)], rows)


def _build_other_solution_blocks(fit: ExplainedFit, formatter: NumberFormatter) -> Iterator[Block]:
    if (t := find_other_solution(fit)) is None:
        return
    values = key_by_symbol(fit.problem.compiled_dual.unpack_variables(t))
    changes = [
        f"{add_subscript(symbol.removesuffix('ᵢ'), number)} = {formatter.format_multiplier(value)}"
        for symbol in fit.dual_symbols
        for number, value, previous in zip(fit.row_numbers, values[symbol], fit[symbol], strict=True)
        if value != previous
    ]
    is_listed = len(changes) <= 2 * TABLE_ROW_COUNT
    yield make_paragraph(
        f"Here ${fit.dual_symbols[0][0]}$ is not unique: other multipliers give the same $f$ and the same "
        "optimum, and a row's status can differ between them."
        + " For example, change these and keep the others:"
        * is_listed
    )
    if is_listed:
        yield build_equation("; ".join(changes))


def select_slack_symbols(formulas: Formulas) -> list[str]:
    """Omit a slack variable that equals the measure, which has its own column."""
    return [symbol for symbol, formula in formulas.slacks.items() if formula != formulas.measure[1]]


def select_columns(fit: ExplainedFit) -> list[str]:
    measure = fit.formulas.measure[1]
    slacks = select_slack_symbols(fit.formulas)
    target = ["yᵢ"] if fit.model.schema.target else []
    costs = ["cᵢ"] if len(set(fit.costs)) > 1 else []
    expansion = ["aᵢ"] if fit.is_network else []
    return list(dict.fromkeys([*target, "fᵢ", measure, *costs, *fit.dual_symbols, *expansion, *slacks]))


def _build_slackness_blocks(
    fit: ExplainedFit, formatter: NumberFormatter, indices: Indices
) -> Iterator[Block]:
    if not (inequalities := fit.formulas.inequalities):
        yield make_paragraph(
            "The primal has no inequalities, so there is no complementary slackness to force a multiplier to "
            f"zero: ${_get_slack_stationarity(fit.formulas)}$, and only an exactly fitted row has $βᵢ = 0$."
        )
        return
    max_product = max(np.abs(fit[constraint.lagrangian_term]).max() for constraint in inequalities)
    yield make_paragraph(
        "Complementary slackness: each multiplier times its constraint slack is zero, so at least one "
        f"factor is. The largest product in {format_count(fit.row_count, 'row')} is "
        f"${format_decimal(max_product, 1)}$."
    )
    columns: list[Column] = []
    for constraint in inequalities:
        multipliers = map(formatter.format_multiplier, fit[constraint.multiplier][indices])
        slacks = map(formatter.format_decision, fit[constraint.constraint_slack][indices])
        cells = [
            Number(f"{multiplier} × {slack}") for multiplier, slack in zip(multipliers, slacks, strict=True)
        ]
        columns.append(((Math(constraint.lagrangian_term),), cells))
    yield from build_row_table(fit, indices, columns)


def _get_slack_stationarity(formulas: Formulas) -> str:
    """Return the condition that relates the multiplier to the slack variable, for a quadratic loss."""
    return formulas.stationarity[next(iter(formulas.slacks))]


def explain_row(fit: ExplainedFit, formatter: NumberFormatter, index: int) -> Text:
    """Return one sentence on why the row at `index` is or is not a support vector."""
    formulas, status = fit.formulas, fit.statuses[index]
    tolerance = ZERO_TOLERANCE * formatter.decision_scale
    needs_slack = any(abs(fit[symbol][index]) > tolerance for symbol in formulas.slacks)
    is_strictly_feasible = all(
        fit[constraint.constraint_slack][index] > tolerance
        for constraint in formulas.constraints
        if constraint.multiplier in fit.dual_symbols
    )
    symbol = max(fit.dual_symbols, key=lambda symbol: abs(fit[symbol][index]))
    multiplier = f"${symbol} = {formatter.format_multiplier(fit[symbol][index])}$"
    measure = fit[formulas.measure[1]][index]
    measure_equation = f"${formulas.measure[1]} = {formatter.format_decision(measure)}$"
    if not fit.is_sparse:
        return parse_inline_text(
            f"Row {fit.row_numbers[index]} has the {formulas.measure[0]} {measure_equation}, so "
            f"stationarity, ${_get_slack_stationarity(formulas)}$, makes {multiplier}. With the squared "
            "loss, every row that is not fitted exactly contributes to $f$."
        )
    if status == "inactive" and is_strictly_feasible:
        reason = "so its constraint is inactive, and complementary slackness forces $βᵢ = 0$"
    elif status == "inactive":
        reason = "but the other rows determine $f$ without it, and $βᵢ = 0$"
    elif fit.problem.form.diagonal.any():
        reason = f"and stationarity, ${_get_slack_stationarity(formulas)}$, makes {multiplier}"
    elif needs_slack:
        reason = (
            f"so it needs slack, and complementary slackness forces its multiplier to the bound, {multiplier}"
        )
    elif status == "bounded":
        reason = f"and its constraint is active with the multiplier just at the bound, {multiplier}"
    else:
        reason = f"and its constraint is active with {multiplier}, which is at no bound"
    if fit.subproblem.classes and measure < -tolerance:
        region = "on the wrong side of the boundary"
    else:
        region = formulas.region_labels[2 if needs_slack else 0 if is_strictly_feasible else 1]
    role = "not a support vector" if status == "inactive" else f"a {status} support vector"
    return parse_inline_text(
        f"Row {fit.row_numbers[index]} is {role}: it lies {region}, with {measure_equation}, {reason}."
    )
