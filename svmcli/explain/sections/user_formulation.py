"""The sections for a user's formulation, whose formulas are derived from its matrices."""

from collections.abc import Iterator

import cvxpy as cp

from svmcli.explain.algebra import build_equation, wrap_formula
from svmcli.explain.document import (
    Block,
    Cell,
    Equations,
    Heading,
    Math,
    Number,
    Table,
    Text,
    make_paragraph,
    parse_inline_text,
)
from svmcli.explain.fit import get_bias_interval
from svmcli.explain.number_format import format_constant, format_decimal
from svmcli.explain.primal_dual import AGREEMENT_TOLERANCE
from svmcli.explain.sections.derivation import REPRESENTER_REMARK, format_size
from svmcli.explain.sections.duality import WEAK_DUALITY_REMARK, build_correspondence_table
from svmcli.explain.sections.function import build_function_blocks, format_vector
from svmcli.explain.sections.rows import Column, build_kkt_conditions, build_row_table
from svmcli.explain.user_fit import UserFit
from svmcli.utils.arrays import Indices

MAX_LISTED_ENTRY_COUNT = 12  # Of a vector or a constant that has no column in the table of rows.


def build_primal_blocks(fit: UserFit) -> Iterator[Block]:
    notation = fit.notation
    lines = wrap_formula(notation.format_objective(), ("minimise",))
    for index, item in enumerate(notation.multipliers):
        *first_lines, last_line = wrap_formula(
            notation.format_constraint(item), () if index else ("subject to",)
        )
        lines += [*first_lines, (*last_line[:2], ("multiplier ", Math(item.symbol)))]
    yield make_paragraph(
        "The machine is $f(x) = ⟨w, φ(x)⟩ + b$. Row $i$ of $Φ$ is $φ(xᵢ)$, so that $K = ΦΦᵀ$"
        + ", and $Y = diag(y)$" * bool(fit.class_names)
        + ". A relation between vectors holds for each entry, and $Σ$ sums a vector's entries. With the "
        "parameters' values substituted"
        + " and the objective negated" * isinstance(fit.primal.problem.objective, cp.Maximize)
        + ", the declared primal is:"
    )
    yield Equations(lines)
    rows: list[list[Cell]] = []
    for item in notation.variables:
        is_declared = any(item.indices[0] == columns.start for columns in fit.matrices.columns.values())
        meaning = f"the variable {item.name}" if item.name else "a variable"
        meaning = meaning if is_declared else "a variable that CVXPY adds for an atom such as pos or abs"
        rows.append([(Math(item.symbol),), Number(str(len(item.indices))), (meaning,)])
    for item in notation.multipliers:
        meaning = f"the multiplier named {item.name}"
        if fit.dual.multipliers[item.name][1] is None:
            meaning = f"{item.name}, the multiplier of a constraint that CVXPY adds"
        rows.append([(Math(item.symbol),), Number(str(len(item.indices))), (meaning,)])
    for symbol, block in notation.named_blocks.items():
        description: Text = ("a constant of the declaration",)
        if min(block.shape) == 1 and max(block.shape) <= MAX_LISTED_ENTRY_COUNT:
            description = (
                "the constant ",
                Math(format_vector(tuple(map(format_constant, block.toarray().flat)))),
            )
        rows.append([(Math(symbol),), Number("{} × {}".format(*block.shape)), description])
    yield Table([("symbol",), ("size",), ("is",)], rows)


def build_user_sections(fit: UserFit, indices: Indices) -> Iterator[Block]:
    """`indices` are the rows that tables list."""
    yield Heading("1. From the primal to the dual")
    yield from build_primal_blocks(fit)
    yield from _build_derivation(fit)

    yield Heading("2. Weak and strong duality")
    yield make_paragraph(WEAK_DUALITY_REMARK + " OSQP solves each problem independently, with polishing.")
    optima = (fit.formatter(value, 12) for value in (fit.solution.primal, fit.dual_optimum))
    yield Table([(), ("primal",), ("dual",)], [[("optimum",), *optima]])
    yield make_paragraph(f"The relative gap is ${format_decimal(fit.gap, 2)}$.")
    yield from build_correspondence_table([entry for _, entry in fit.correspondences], fit.formatter)

    yield Heading("3. The KKT conditions, row by row")
    yield from _build_kkt_blocks(fit, indices)

    yield Heading("4. Finding b and f")
    yield from _build_bias_blocks(fit)
    yield from build_function_blocks(fit, fit.formatter)


def _build_bias_blocks(fit: UserFit) -> Iterator[Block]:
    tolerance = AGREEMENT_TOLERANCE * fit.formatter.decision_scale
    if fit.context.options.bias and (interval := get_bias_interval(fit.machine)):
        lower, upper = map(fit.formatter.format_decision, interval)
        yield make_paragraph(
            f"The KKT conditions only bound $b$: every $b$ in $[{lower}, {upper}]$ is optimal."
            if interval[1] - interval[0] > tolerance
            else f"The KKT conditions leave a single value, $b = {lower}$."
        )
    if abs(fit.b - fit.machine.b) > tolerance:
        values = map(fit.formatter.format_decision, (fit.b, fit.machine.b))
        yield make_paragraph(
            "The table has $b = {}$, and fit takes $b = {}$. Both are optimal.".format(*values)
        )


def _build_derivation(fit: UserFit) -> Iterator[Block]:
    notation, beta = fit.notation, fit.notation.format_beta()
    yield make_paragraph("Each constraint, times its multiplier, joins the objective in the Lagrangian:")
    yield build_equation(f"L = {notation.format_lagrangian()}")
    yield make_paragraph("At the optimum $L$ is stationary in every primal variable:")
    conditions = {item.symbol: notation.format_stationarity(item) for item in notation.variables}
    yield Equations(
        [
            line
            for symbol, condition in conditions.items()
            for line in wrap_formula(condition, parse_inline_text(f"$∂L/∂{symbol} = 0$ gives"))
        ]
    )
    yield make_paragraph(
        f"{REPRESENTER_REMARK} "
        * bool(beta)
        + "Substituting the conditions into $L$ cancels its linear terms in the primal variables, and "
        f"negates its squares. That leaves the Wolfe dual, which has {format_size(fit.dual.problem)}:"
    )
    relations = conditions | ({"w": f"β = {beta}"} if beta else {})
    lines = wrap_formula(notation.format_dual_objective(), ("maximise",))
    for index, relation in enumerate(filter(None, [*relations.values(), "; ".join(_list_signs(fit))])):
        lines += wrap_formula(relation, () if index else ("subject to",))
    yield Equations(lines)


def _list_signs(fit: UserFit) -> list[str]:
    return [f"{item.symbol} ≥ 0" for item in fit.notation.multipliers if not fit.notation.is_equality(item)]


def _build_kkt_blocks(fit: UserFit, indices: Indices) -> Iterator[Block]:
    notation = fit.notation
    formatter = fit.formatter
    row_values = fit.row_values
    inequalities = [item for item in notation.multipliers if not notation.is_equality(item)]
    yield from build_kkt_conditions(
        map(notation.format_stationarity, notation.variables),
        map(notation.format_constraint, notation.multipliers),
        _list_signs(fit),
        (f"{notation.format_lagrangian_term(item)[1]} = 0" for item in inequalities),
    )
    columns: list[Column] = [
        ((Math("yᵢ"),), list(map(formatter.format_decision, fit.subproblem.y[indices]))),
        ((Math("fᵢ"),), list(map(formatter.format_decision, fit.fitted[indices]))),
    ]
    for item, values in row_values.items():
        format_value = (
            fit.formatter.format_multiplier if item in notation.multipliers else formatter.format_decision
        )
        columns.append(((Math(item.symbol),), list(map(format_value, values[indices]))))
    if fit.beta is not None:
        columns.append(((Math("βᵢ"),), list(map(fit.formatter.format_multiplier, fit.beta[indices]))))
    yield make_paragraph("These are the values that belong to a row:")
    yield from build_row_table(fit, indices, columns)
    equations = [
        f"${item.symbol} = {format_vector(tuple(map(format_value, values[item.indices])))}$"
        for items, values, format_value in (
            (notation.multipliers, fit.solution.multipliers, fit.formatter.format_multiplier),
            (notation.variables[1:], fit.solution.x, formatter.format_decision),
        )
        for item in items
        if item not in row_values and len(item.indices) <= MAX_LISTED_ENTRY_COUNT
    ]
    if equations:
        yield make_paragraph(f"Also, {', '.join(equations)}.")


def explain_user_row(fit: UserFit, index: int) -> Text:
    """Return one sentence on the multipliers of the row at `index`."""
    equations = [
        f"${item.symbol} = {fit.formatter.format_multiplier(values[index])}$"
        for item, values in fit.row_values.items()
        if item in fit.notation.multipliers
    ]
    text = f"Row {fit.row_numbers[index]} has $fᵢ = {fit.formatter.format_decision(fit.fitted[index])}$"
    text += f" and the multipliers {', '.join(equations)}" * bool(equations)
    if fit.beta is None:
        return parse_inline_text(text + ".")
    beta = fit.formatter.format_multiplier(fit.beta[index])
    role = "not a support vector" if beta.text == "0" else "a support vector"
    return parse_inline_text(f"{text}, so $βᵢ = {beta}$: it is {role}.")
