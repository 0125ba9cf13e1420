"""Converts formulas to MathML that a browser can break into lines."""

import functools
import re
from xml.etree import ElementTree

from latex2mathml.converter import convert

from svmcli.explain.notation import convert_to_latex

MAX_PIECE_LENGTH = 12  # In symbols. A longer piece is also broken within brackets.
MAX_ARGUMENT_LIST_LENGTH = 26  # In symbols. A shorter piece is not broken at a comma within brackets.
# Corrections where browsers would space or stretch the converter's MathML differently from TeX.
_SUBSTITUTIONS = [
    (' xmlns="[^"]*"', ""),
    ("<mo[^>]*>(&#x0(?:2016|007C|002F|221E);)</mo>", r'<mi mathvariant="normal">\1</mi>'),
    (
        "(&#x0(?:003D|0028|005B|002C|2265|2264);</mo>|>\\[</mo>)<mo>(&#x0(?:2212|002B);)",
        r'\1<mo form="prefix">\2',
    ),
]
_BREAKING_OPERATORS, _OPENING_BRACKETS, _CLOSING_BRACKETS = set("=+−≤≥≈,"), set("([⟨"), set(")]⟩")
_DECIMAL = re.compile(r"\d+\.\d+")
_DECIMAL_PLACEHOLDER = "0.0"


def convert_to_mathml(formula: str) -> str:
    """The conversion is slow, so formulas that differ only in their decimal numbers share it."""
    decimals = iter(_DECIMAL.findall(formula))
    template = _convert_template(_DECIMAL.sub(_DECIMAL_PLACEHOLDER, formula))
    return re.sub(r"(?<=>)0\.0(?=<)", lambda _: next(decimals), template)


@functools.lru_cache(4096)
def _convert_template(formula: str) -> str:
    """Browsers never break a <math> element, so return several, with a break opportunity between them."""
    mathml = convert(convert_to_latex(formula))
    for pattern, replacement in _SUBSTITUTIONS:
        mathml = re.sub(pattern, replacement, mathml)
    pieces = _split_symbols(list(ElementTree.fromstring(mathml)[0]))
    contents = ("".join(ElementTree.tostring(symbol, "unicode") for symbol in piece) for piece in pieces)
    return "<wbr>".join(f"<math>{content}</math>" for content in contents)


def _split_symbols(symbols: list[ElementTree.Element]) -> list[list[ElementTree.Element]]:
    """Split after binary operators and relations, as TeX does, unless the whole formula is short."""
    pieces: list[list[ElementTree.Element]] = [[]]
    depth = 0
    for symbol in symbols:
        piece = pieces[-1]
        is_infix = bool(piece) and symbol.tag == "mo" and symbol.get("form") != "prefix"
        piece.append(symbol)
        depth += (symbol.text in _OPENING_BRACKETS) - (symbol.text in _CLOSING_BRACKETS)
        length = sum(len("".join(element.itertext())) for element in piece)
        min_length = MAX_PIECE_LENGTH if depth > 0 else MAX_PIECE_LENGTH // 2
        if depth > 0 and symbol.text == ",":
            min_length = MAX_ARGUMENT_LIST_LENGTH
        if (
            is_infix
            and symbol.text in _BREAKING_OPERATORS
            and length >= min_length
            and symbol is not symbols[-1]
        ):
            # Without a right operand the operator would get the spacing of a postfix.
            piece.append(ElementTree.Element("mi"))
            pieces.append([])
    return pieces
