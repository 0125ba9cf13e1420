"""The worksheet: the problem and its questions. Nothing in it is computed from the solution."""

from collections.abc import Iterator

import numpy as np

from svmcli.explain.document import (
    Block,
    Command,
    Equations,
    Heading,
    Math,
    Number,
    make_paragraph,
    parse_inline_text,
)
from svmcli.explain.fit import ExplainedFit, ExplainedRows
from svmcli.explain.notation import BLANK, add_subscript
from svmcli.explain.sections.data import build_data_tables
from svmcli.explain.sections.derivation import build_problem, describe_model
from svmcli.explain.sections.function import has_short_expansion
from svmcli.explain.sections.introduction import build_introduction
from svmcli.explain.sections.rows import KKT_CONDITIONS, build_row_table, select_columns
from svmcli.explain.sections.user_formulation import build_primal_blocks
from svmcli.explain.user_fit import UserFit

BLANK_CELL, BLANK_LINE = BLANK * 2, BLANK * 14
SOLUTION_FILE_NAME = "answer.csv"


def build_worksheet(fit: ExplainedFit | UserFit, max_row_count: int, verify_command: str) -> Iterator[Block]:
    primal_blocks: list[Block]
    if isinstance(fit, UserFit):
        primal_blocks = list(build_primal_blocks(fit))
        variables = [item.symbol for item in fit.notation.variables]
        vectors = [*fit.notation.multipliers, *fit.notation.variables[1:]]
        columns = ["fᵢ", *(item.symbol for item in vectors if len(item.indices) == fit.row_count)]
        unknowns, has_statuses = ["b"] * fit.context.options.bias, False
    else:
        formulas, has_statuses = fit.formulas, fit.is_sparse
        primal_blocks = [
            make_paragraph(f"{describe_model(fit)} The primal is:"),
            build_problem(formulas.primal, formulas.constraints),
        ]
        variables = [formulas.expansion[0], *formulas.stationarity]
        columns = [formula for formula in select_columns(fit) if formula not in ("yᵢ", "cᵢ")]
        unknowns = [*formulas.free_variables, formulas.penalty]

    yield from build_introduction(fit, "worksheet")
    yield Heading("The data and the kernel")
    yield from build_data_tables(fit, np.arange(fit.row_count))
    if fit.is_small:
        yield make_paragraph("Fill in the kernel matrix. Which condition on it makes the dual convex?")
        titles = [add_subscript("Kᵢ", number) for number in fit.row_numbers]
        yield from _build_blank_table(fit, [f"${title}$" for title in titles], fit.row_count)

    yield Heading("1. From the primal to the dual")
    yield from primal_blocks
    yield make_paragraph("Write the Lagrangian, and set its derivative in each primal variable to zero:")
    yield _build_blank_lines("$L =$", *(f"$∂L/∂{variable} = 0$ gives" for variable in variables))
    yield make_paragraph(
        "Substitute these conditions into $L$ to obtain the dual"
        + ", and insert the numbers of this problem" * fit.is_small
        + ":"
    )
    yield _build_blank_lines("maximise", "subject to")

    yield Heading("2. The solution")
    yield make_paragraph("State the four Karush-Kuhn-Tucker conditions:")
    yield _build_blank_lines(*KKT_CONDITIONS)
    yield make_paragraph(
        "Solve them, and fill in the table."
        + " A row's status is inactive if its multiplier is zero, bounded if that is at its bound, and "
        "otherwise free." * has_statuses
    )
    titles = [f"${formula}$" for formula in columns] + ["status"] * has_statuses
    yield from _build_blank_table(fit, titles, max_row_count)
    yield make_paragraph(
        "Give the function"
        + ", multiplied out," * has_short_expansion(fit)
        + " and both optimal values. Why do equal values prove optimality? Are the multipliers unique?"
        + " Is $b$?" * fit.context.options.bias
    )
    prefixes = [f"${symbol} =$" for symbol in (*unknowns, "f(x)")]
    yield _build_blank_lines(*prefixes, "primal optimum", "dual optimum")
    # `verify` checks every pair of classes at once, and a worksheet poses only one.
    if isinstance(fit, ExplainedFit) and len(fit.context.subproblems) == 1:
        yield from _build_verification_blocks(fit, verify_command)


def _build_verification_blocks(fit: ExplainedFit, verify_command: str) -> Iterator[Block]:
    column, symbol = ("alpha", "αᵢ") if fit.dual_symbols == ["αᵢ"] else ("coefficient", "βᵢ")
    definition = f" = {fit.formulas.beta}" * (len(fit.dual_symbols) > 1)
    yield make_paragraph(
        f"To check the multipliers, save each row's number and ${symbol}{definition}$ in "
        f"{SOLUTION_FILE_NAME}, whose first line is row,{column}. Fractions are allowed. Then run:"
    )
    yield Command(f"{verify_command} --solution {SOLUTION_FILE_NAME}")


def _build_blank_lines(*prefixes: str) -> Equations:
    return Equations([(parse_inline_text(prefix), Math(BLANK_LINE), ()) for prefix in prefixes])


def _build_blank_table(fit: ExplainedRows, titles: list[str], max_row_count: int) -> Iterator[Block]:
    indices = np.arange(min(fit.row_count, max_row_count))
    cells = [Number(BLANK_CELL)] * len(indices)
    return build_row_table(fit, indices, [(parse_inline_text(title), cells) for title in titles])
