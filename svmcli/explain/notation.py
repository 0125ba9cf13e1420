"""Evaluates and typesets display formulas, so that the printed and the checked formula are the same string.

A symbol is a letter with an optional * and ᵢ. One with ᵢ has a value for each row, and Σ sums the product
that follows it. ‖w‖² and quadratic forms such as βᵀKβ are single symbols.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from formulations.display import Formulas
from svmcli.registry import PARAMETERS

type SymbolValues = dict[str, Any]

# By the name of a CVXPY variable or of a parameter.
SYMBOLS = {
    "w": "w",
    "b": "b",
    "xi": "ξᵢ",
    "xi_star": "ξ*ᵢ",
    "e": "eᵢ",
    "alpha": "αᵢ",
    "alpha_star": "α*ᵢ",
    "beta": "βᵢ",
    "rho": "ρ",
} | {name: spec.symbol for name, spec in PARAMETERS.items()}

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "max": np.maximum,
    "min": np.minimum,
    "sign": np.sign,
    "abs": np.abs,
}
_TOKEN = re.compile("|".join([*_FUNCTIONS, r"‖w‖²|.ᵀ..|[0-9]+|[a-zA-Zα-ω]\*?ᵢ?|\S"]))
_END = ""
BLANK = "____"  # The space for an answer in a worksheet; repeat it for a longer one.
_SUBSCRIPTS, _SUPERSCRIPTS = "₀₁₂₃₄₅₆₇₈₉", "⁰¹²³⁴⁵⁶⁷⁸⁹"
_PLAIN_SCRIPTS = str.maketrans(_SUBSCRIPTS + _SUPERSCRIPTS + "ᵢⱼ", "0123456789" * 2 + "ij")

GREEK_COMMANDS = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΦ",
        "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "  # noqa: SIM905
        "upsilon varphi chi psi omega Phi".split(),
        strict=True,
    )
)
_LATEX_COMMANDS = GREEK_COMMANDS | {
    "≥": "ge",
    "≤": "le",
    "≠": "ne",
    "±": "pm",
    "→": "to",
    "×": "times",
    "÷": "div",
    "∞": "infty",
    "∂": "partial",
    "⟨": "langle",
    "⟩": "rangle",
    "\u2003": "qquad",
}
_LATEX_TRANSLATION = {ord(symbol): f"\\{name} " for symbol, name in _LATEX_COMMANDS.items()} | str.maketrans(
    {"−": "-", "½": r"\tfrac{1}{2}", "ᵀ": r"^\top ", "*": r"^\ast "}
)
_LATEX_SUBSTITUTIONS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    # A name as a subscript, as in λ_margin. NUL between its characters hides it from the other rules.
    (r"(?<!_)_([a-zA-Z][a-zA-Z0-9_]*)", lambda match: _format_name(match[1])),
    (f"(?:{BLANK})+", lambda match: r"\underline{" + r"\qquad" * (len(match[0]) // len(BLANK)) + "}"),
    (r"√(?:\((.+?)\)|([\d.]+))", r"\\sqrt{\1\2}"),
    (r"\((\d+)/(\d+)\)(?=[^\s,)])", r"\\tfrac{\1}{\2}"),
    (r"\^(\d+)", r"^{\1}"),
    (r"(?<![\d.])1e\+?(-?)0*(\d+)", r"10^{\1\2}"),
    (r"(?<=\d)e\+?(-?)0*(\d+)", r"·10^{\1\2}"),
    (r"([αβ]ᵢ²?|1)/\((\dn?[cC]ᵢ?)\)", r"\\frac{\1}{\2}"),
    (r"‖(.+?)‖", r"\\lVert \1\\rVert "),
    (r"\|(.+?)\|", r"\\lvert \1\\rvert "),
    (r"\b(max|min|exp|tanh|cos|ln)\b", r"\\\1 "),
    (r"\bsign\b", r"\\,\\mathrm{sign}"),
    (",  ", r",\\quad "),
    ("diag", r"\\,\\mathrm{diag}"),
    ("·", r"\\cdot "),
    ("⁻¹", "^{-1}"),
    ("Σₘ", r"\\sum_m "),
    ("Σ(?![ᵢⱼ])(?=.*ᵢ)", "Σᵢ"),
    ("Σ", r"\\sum "),
    (f"[ᵢⱼ{_SUBSCRIPTS}]+", lambda match: _format_script("_", match[0])),
    (f"[{_SUPERSCRIPTS}]+", lambda match: _format_script("^", match[0])),
]


def convert_to_latex(formula: str) -> str:
    for pattern, replacement in _LATEX_SUBSTITUTIONS:
        formula = re.sub(pattern, replacement, formula)
    return re.sub(r" +(?=[ _^,)}]|$)", "", formula.translate(_LATEX_TRANSLATION)).replace("\0", "")


def _format_name(name: str) -> str:
    return r"_{\mathrm{" + "\0".join(name).replace("_", r"\_") + "}}"


def _format_script(operator: str, script: str) -> str:
    text = script.translate(_PLAIN_SCRIPTS)
    return f"{operator}{text} " if len(text) == 1 else f"{operator}{{{text}}}"


def add_subscript(symbol: str, number: int) -> str:
    return symbol + "".join(_SUBSCRIPTS[int(digit)] for digit in str(number))


def format_power(symbol: str, exponent: int) -> str:
    superscript = "".join(_SUPERSCRIPTS[int(digit)] for digit in str(exponent))
    return "" if exponent == 0 else symbol if exponent == 1 else symbol + superscript


def key_by_symbol(values_by_name: Mapping[str, Any]) -> SymbolValues:
    return {SYMBOLS[name]: value for name, value in values_by_name.items()}


def add_derived_values(formulas: Formulas, values: SymbolValues) -> SymbolValues:
    """Add what the dual variables determine: β, and the multipliers that stationarity eliminates."""
    values = values | {"βᵢ": evaluate_formula(formulas.beta, values)}
    missing = {constraint.multiplier for constraint in formulas.constraints} - set(values)
    equations = (condition.split(" = ") for condition in formulas.stationarity.values())
    return values | {left: evaluate_formula(right, values) for left, right in equations if left in missing}


def evaluate_formula(formula: str, values: Mapping[str, Any]) -> Any:
    parser = _Parser(re.sub(r"\|(.+?)\|", r"abs(\1)", formula), values)
    result = parser.parse_sum()
    if not parser.accept_token(_END):
        raise ValueError(f"cannot parse the formula {formula!r}: unexpected {parser.tokens[-1]!r}")
    return result


class _Parser:
    """A recursive-descent parser whose methods return the value of what they parse."""

    def __init__(self, formula: str, values: Mapping[str, Any]) -> None:
        self.tokens = [_END, *reversed(_TOKEN.findall(formula))]  # A stack: the next token is last.
        self.values = values

    def accept_token(self, token: str) -> bool:
        is_match = self.tokens[-1] == token
        if is_match:
            self.tokens.pop()
        return is_match

    def parse_sum(self) -> Any:
        total = 0.0 if self.tokens[-1] == "−" else self.parse_product()
        while self.tokens[-1] in ("+", "−"):
            total = total + (1 if self.tokens.pop() == "+" else -1) * self.parse_product()
        return total

    def parse_product(self) -> Any:
        product = self.parse_power()
        while self.tokens[-1] not in ("+", "−", ",", ")", _END):
            product = product / self.parse_power() if self.accept_token("/") else product * self.parse_power()
        return product

    def parse_power(self) -> Any:
        base = self.parse_atom()
        return base**2 if self.accept_token("²") else base

    def parse_atom(self) -> Any:
        token = self.tokens.pop()
        if token == "Σ":
            return np.sum(self.parse_product())
        if token in _FUNCTIONS and self.accept_token("("):
            return _FUNCTIONS[token](*self.parse_arguments())
        if token == "(":
            return self.parse_arguments()[0]
        return 0.5 if token == "½" else float(token) if token.isdecimal() else self.values[token]

    def parse_arguments(self) -> list[Any]:
        arguments = [self.parse_sum()]
        while not self.accept_token(")"):
            self.accept_token(",")
            arguments.append(self.parse_sum())
        return arguments
