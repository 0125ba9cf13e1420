"""The dual of a small problem, with its numbers substituted into the display formulas."""

import itertools
from collections.abc import Iterator

import numpy as np

from formulations.display import Constraint
from svmcli.explain.algebra import Term, join_terms, make_terms, merge_bounds, negate_terms, wrap_formula
from svmcli.explain.document import Block, Equations, make_paragraph
from svmcli.explain.fit import ExplainedFit
from svmcli.explain.notation import add_subscript, evaluate_formula
from svmcli.explain.number_format import format_constant, format_constants
from svmcli.explain.sections.data import build_matrix_tables
from svmcli.utils.arrays import Floats
from svmcli.utils.linalg import to_dense


def build_numeric_dual(fit: ExplainedFit) -> Iterator[Block]:
    matrix = fit.gram_matrix  # For a Green's function, D = K and so G = K.
    if fit.context.options.operator == "ridge":
        matrix = matrix * fit.weights @ matrix
        yield make_paragraph("The matrix $G$ is:")
        yield from build_matrix_tables(fit, "G", matrix)
    has_two_multipliers = len(fit.dual_symbols) > 1
    yield make_paragraph(
        "With the numbers of this problem"
        + f", and $βᵢ = {fit.formulas.beta}$" * has_two_multipliers
        + ", the dual is:"
    )
    objective = negate_terms(_expand_separable(fit, fit.formulas.dual))
    if quadratic_terms := _expand_quadratic_form(fit, matrix):
        objective.append((-1, f"½({join_terms(quadratic_terms)})"))
    constraints = fit.formulas.dual_constraints
    equalities = [
        text for item in constraints if item.is_equality for text in _substitute_equality(fit, item)
    ]
    lines = wrap_formula(join_terms(objective), ("maximise",))
    for index, relation in enumerate(filter(None, [_substitute_bounds(fit), *equalities])):
        lines += wrap_formula(relation, () if index else ("subject to",))
    yield Equations(lines)


def _list_variables(fit: ExplainedFit, symbol: str) -> list[str]:
    return [add_subscript(symbol.removesuffix("ᵢ"), number) for number in fit.row_numbers]


def _get_beta_factors(fit: ExplainedFit) -> tuple[str, Floats]:
    """Return the symbol in which βᵀKβ is written, and each row's ratio of β to it."""
    symbol, *others = fit.dual_symbols
    ones = np.ones(fit.row_count)
    return (
        ("βᵢ", ones)
        if others
        else (symbol, evaluate_formula(fit.formulas.beta, fit.constants | {symbol: ones}))
    )


def _expand_quadratic_form(fit: ExplainedFit, matrix: Floats) -> list[Term]:
    symbol, factors = _get_beta_factors(fit)
    matrix = matrix * np.outer(factors, factors)
    names = _list_variables(fit, symbol)
    pairs = list(itertools.combinations_with_replacement(range(fit.row_count), 2))
    coefficients = np.array([matrix[i, j] * (1 + (i != j)) for i, j in pairs])
    products = [names[i] + ("²" if i == j else names[j]) for i, j in pairs]
    return make_terms(zip(format_constants(coefficients), products, strict=True))


def _expand_separable(fit: ExplainedFit, formula: str) -> list[Term]:
    """Return the linear and square terms of `formula`, apart from its quadratic form.

    At the imaginary unit, a·v + d·v² has the value −d + a·i, which separates a from d exactly.
    """
    beta_symbol, factors = _get_beta_factors(fit)
    symbols = list(dict.fromkeys([beta_symbol, *fit.dual_symbols]))
    zeros = fit.constants | {"βᵀKβ": 0, "βᵀGβ": 0} | dict.fromkeys(symbols, np.zeros(fit.row_count))
    linear_terms, square_terms = [], []
    for symbol in symbols:
        points = (zeros | {symbol: unit} for unit in 1j * np.eye(fit.row_count))
        values = np.array(
            [evaluate_formula(formula, point | {"βᵢ": factors * point[beta_symbol]}) for point in points]
        )
        names = _list_variables(fit, symbol)
        linear_terms += make_terms(zip(format_constants(values.imag), names, strict=True))
        square_terms += make_terms(zip(format_constants(-values.real), (f"{v}²" for v in names), strict=True))
    return linear_terms + square_terms


def _substitute_bounds(fit: ExplainedFit) -> str:
    """State the bounds once in i if all rows share them, otherwise for each row."""
    relations = [
        item.relation.split(" ", 2) for item in fit.formulas.dual_constraints if not item.is_equality
    ]
    rows = [
        "; ".join(
            f"{symbol} {operator} {format_constant(evaluate_formula(bound, fit.constants | {'cᵢ': cost}))}"
            for symbol, operator, bound in relations
        )
        for cost in fit.costs
    ]
    if len(set(rows)) == 1:
        return merge_bounds(rows[0])
    subscripts = _list_variables(fit, "")
    return merge_bounds("; ".join(row.replace("ᵢ", i) for row, i in zip(rows, subscripts, strict=True)))


def _substitute_equality(fit: ExplainedFit, constraint: Constraint) -> Iterator[str]:
    left, right = constraint.relation.split(" = ")
    if left != "Tᵀβ":
        total = format_constant(evaluate_formula(right, fit.constants))
        yield f"{join_terms(_expand_separable(fit, left))} = {total}"
        return
    for column in to_dense(fit.context.x).T:
        terms = make_terms(zip(format_constants(column), _list_variables(fit, "βᵢ"), strict=True))
        yield f"{join_terms(terms)} = 0"
