"""Sums of signed terms in the display notation, and the rearrangement of a Lagrangian by variable."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from formulations.display import Formulas
from svmcli.explain.document import Equations, Math, Number, Text

type Term = tuple[int, str]  # The sign, ±1, and the unsigned product.

MAX_LINE_LENGTH = 64  # In characters; a longer formula overflows a LaTeX page.
INDENT = "\u2003"


def split_terms(formula: str) -> list[Term]:
    """Split `formula` at each + and − that is outside parentheses and absolute values."""
    terms: list[Term] = []
    tokens = ["+", *re.split(" ([+−]) ", formula)]
    for operator, text in zip(tokens[::2], tokens[1::2], strict=True):
        sign, previous = terms[-1] if terms else (1, "")
        if previous.count("(") > previous.count(")") or previous.count("|") % 2:
            terms[-1] = sign, f"{previous} {operator} {text}"
        else:
            terms.append((-1 if operator == "−" or text[0] == "−" else 1, text.removeprefix("−")))
    return terms


def negate_terms(terms: Iterable[Term]) -> list[Term]:
    return [(-sign, text) for sign, text in terms]


def join_terms(terms: Iterable[Term]) -> str:
    text = "".join(f" {'+' if sign > 0 else '−'} {product}" for sign, product in terms)
    return ("−" * text.startswith(" −") + text[3:]) or "0"


def make_terms(products: Iterable[tuple[Number, str]]) -> list[Term]:
    """Multiply each coefficient by its symbols. Zero terms and coefficients of 1 are omitted."""
    terms = []
    for coefficient, symbols in products:
        magnitude = coefficient.text.removeprefix("-")
        factor = (
            ""
            if magnitude == "1"
            else f"({magnitude})"
            if "/" in magnitude and "√" not in magnitude
            else magnitude
        )
        factor += " " * ("√" in factor)
        if magnitude != "0":
            terms.append(
                (-1 if coefficient.text[0] == "-" else 1, factor + symbols if symbols else magnitude)
            )
    return terms


def merge_bounds(relations: str) -> str:
    """Rewrite each "v ≥ l; v ≤ u" as "l ≤ v ≤ u"."""
    return re.sub(r"(\S+) ≥ ([^;]+); \1 ≤", r"\2 ≤ \1 ≤", relations)


def wrap_formula(formula: str, prefix: Text = ()) -> list[tuple[Text, Math, Text]]:
    """Return lines of `Equations`, broken before a sign or after a semicolon, which becomes a comma."""
    lines: list[str] = []
    # The lookahead keeps a short expression in parentheses on one line.
    for piece in re.split(r" (?=[+−] )(?![^()]{0,36}\))|(?<=;) ", formula):
        if lines and len(lines[-1]) + len(piece) < MAX_LINE_LENGTH:
            lines[-1] += " " + piece
        else:
            lines.append(INDENT * (bool(lines) and not lines[-1].endswith(";")) + piece)
    return [
        (() if index else prefix, Math(line.replace("; ", ",  ").replace(";", ",")), ())
        for index, line in enumerate(lines)
    ]


def build_equation(formula: str) -> Equations:
    return Equations(wrap_formula(formula))


@dataclass(frozen=True)
class TermGroup:
    """The terms of the Lagrangian that contain `variables`, and their sum at the stationary point."""

    variables: Sequence[str]
    term: Term
    stationary_value: str = "0"


def group_lagrangian(formulas: Formulas) -> tuple[list[TermGroup], list[Term]]:
    """Return the groups of the variables other than w, and the terms that contain no primal variable.

    With the penalty and −Σ βᵢ(fᵢ − b), these sum to the Lagrangian.
    """
    products = list(_expand_lagrangian(formulas))
    groups = []
    nonlinear = {}
    for variable in formulas.stationarity:
        terms = [(sign, text) for sign, text in products if variable in text]
        if variable == "γ":  # The coefficients of an operator network's trend.
            groups.append(TermGroup([variable], (-1, "γᵀTᵀβ")))
        elif all(text.endswith(variable) for _, text in terms):
            sign, total = _format_sum([(sign, text.removesuffix(variable)) for sign, text in terms])
            groups.append(
                TermGroup([variable], (sign, total + variable if "ᵢ" in variable else f"{variable} {total}"))
            )
        else:
            nonlinear[variable] = terms
    _, *dual_terms = negate_terms(split_terms(formulas.dual))
    if nonlinear:  # A quadratic loss leaves the dual's squares.
        value = join_terms(term for term in dual_terms if "²" in term[1])
        groups.append(TermGroup(list(nonlinear), _format_sum(sum(nonlinear.values(), [])), value))  # noqa: RUF017
    return groups, [term for term in dual_terms if "²" not in term[1]]


def _expand_lagrangian(formulas: Formulas) -> Iterator[Term]:
    """Yield one row's terms, multiplied out. Those in fᵢ sum to −βᵢfᵢ, of which only −βᵢb is yielded."""
    for outer_sign, summation in split_terms(formulas.lagrangian)[1:]:
        match = re.fullmatch(r"Σ (.\*?ᵢ)(?:\((.*)\)|(.*))", summation)
        factor, summand = (match[1], match[2] or match[3]) if match else ("", f"(1/n){summation}")
        for sign, text in split_terms(summand):
            if "fᵢ" not in text:
                yield outer_sign * sign, factor + " " * text.startswith("max") + text
    yield -1, "βᵢb"


def _format_sum(terms: Sequence[Term]) -> Term:
    if len(terms) == 1:
        return terms[0][0], f"Σ {terms[0][1]}"
    return 1, f"Σ({join_terms(sorted(terms, key=lambda term: -term[0]))})"
