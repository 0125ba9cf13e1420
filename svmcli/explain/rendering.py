"""Renders document blocks as terminal text or, through `templates/`, as Markdown, LaTeX or HTML.

Each format's Jinja2 `finalize` function escapes every value that its template prints, except `Markup`.
"""

import functools
import html
import re
import textwrap
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from svmcli.explain.document import (
    Block,
    Cell,
    Command,
    Equations,
    Figure,
    Heading,
    Math,
    Number,
    Paragraph,
    Table,
    Text,
)
from svmcli.explain.mathml import convert_to_mathml
from svmcli.explain.notation import BLANK, GREEK_COMMANDS, convert_to_latex
from svmcli.explain.table_layout import TableLayout
from svmcli.report.layout import LINE_WIDTH, format_table
from svmcli.utils.formatting import escape_control_characters

CELL_CACHE_SIZE = 16_384  # Most cells recur in other tables and at other values of the slider.
# Replaces a formula's spaces during line wrapping. Escaped text cannot contain it.
_NONBREAKING_SPACE = "\0"
# Markdown's markup characters, and the characters that would trigger an automatic link.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]|$#~@]|:(?=//)|(?<=www)\.")
_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]{1,20}")
_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    # These would form a ligature, or be parsed as an option of the preceding command.
    "-": "-{}",
    "`": "{}`",
    "[": "{[}",
    "*": "{*}",
}
_LATEX_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def render_document(blocks: Sequence[Block], output_format: str) -> str:
    if output_format != "html":
        blocks = [block for block in blocks if not isinstance(block, Figure) or block.path]
    if output_format == "text":
        return "\n\n".join(map(_render_text_block, blocks)) + "\n"
    return get_environment(output_format).get_template(_TEMPLATES[output_format][0]).render(blocks=blocks)


def get_html_components() -> Any:
    """Return the macros of `page.components.jinja`."""
    return get_environment("html").get_template("page.components.jinja").module


@functools.cache
def get_environment(output_format: str) -> Environment:
    format_span = _TEMPLATES[output_format][1]
    environment = Environment(
        loader=PackageLoader("svmcli.explain"),
        autoescape=output_format == "html",
        finalize=functools.partial(_format_value, format_span),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.tests["block_type"] = lambda block, name: type(block).__name__ == name
    environment.filters |= {
        "escape_control_characters": escape_control_characters,
        "latex_math": _format_latex_math,
        "attach_punctuation": _attach_punctuation,
        "join_continuation_lines": _join_continuation_lines,
        "table_cells": _format_table_cells,
        "table_layout": TableLayout.from_table,
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def flatten_text(text: Text) -> str:
    return "".join(map(str, text))


def _render_text_block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return text + "\n" + "=-"[level - 1] * len(text)
        case Paragraph(spans):
            line = "".join(
                span.text.replace(" ", _NONBREAKING_SPACE)
                if isinstance(span, Math)
                else escape_control_characters(span)
                for span in spans
            )
            wrapped = textwrap.fill(line, LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
            return wrapped.replace(_NONBREAKING_SPACE, " ")
        case Command(text):
            return "    " + escape_control_characters(text)
        case Equations(lines):
            cells = [
                (flatten_text(prefix), formula.text.replace("\u2003", "    "), flatten_text(annotation))
                for prefix, formula, annotation in lines
            ]
            return "\n".join(line.rstrip() for line in format_table(("", "", ""), cells, "    ")[1:])
        case Table(header, rows):
            body = [
                [cell if isinstance(cell, Number) else flatten_text(cell) for cell in row] for row in rows
            ]
            return "\n".join(format_table(list(map(flatten_text, header)), body))
        case Figure(caption=caption, path=path):
            return _render_text_block(Paragraph((f"Figure {path}: ", *caption)))
    raise TypeError(f"the text format has no {type(block).__name__} block")


def _format_value(format_span: Callable[[str | Math], str], value: Any) -> Markup:
    """Format a `Text`, a `Number` or any other value that a template prints."""
    if isinstance(value, Markup):
        return value
    if not isinstance(value, tuple):
        return Markup(
            format_span(value if isinstance(value, Number) else escape_control_characters(str(value)))
        )
    # Within text, a `Number` is typeset like any formula.
    spans = (Math(span.text) if isinstance(span, Math) else escape_control_characters(span) for span in value)
    return Markup("".join(map(format_span, spans)))


def _format_markdown_span(span: str | Math) -> str:
    if isinstance(span, Math):
        return span.text if isinstance(span, Number) else f"${convert_to_latex(span.text)}$"
    return html.escape(_MARKDOWN_SPECIAL.sub(r"\\\g<0>", span), quote=False)


def _format_latex_span(span: str | Math) -> str:
    if isinstance(span, Math):
        return f"${convert_to_latex(span.text)}$"
    return "".join(map(_escape_latex_character, span))


def _escape_latex_character(character: str) -> str:
    """Write a character that the default fonts lack as its code point, since it would stop pdflatex."""
    if character.isascii() or character in "ßæÆøØœŒłŁ¡¿":
        return _LATEX_ESCAPES.get(character, character)
    if character in GREEK_COMMANDS:
        return f"${convert_to_latex(character)}$"
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _LATEX_ACCENTS:
        return f"\\{_LATEX_ACCENTS[marks[0]]}{{{base}}}"
    return rf"\allowbreak{{}}{{[}}U+{ord(character):04X}]"


def _format_latex_math(text: Text) -> Markup:
    """Format `text` for LaTeX's math mode. Equations contain no text from the input."""
    spans = (convert_to_latex(span.text) if isinstance(span, Math) else rf"\text{{{span}}}" for span in text)
    return Markup(" ".join(spans))


def _format_html_span(span: str | Math) -> str:
    if isinstance(span, Number):
        text = html.escape(span.text.replace("-", "−").replace("e−", "e-"))
        return text.replace(", ", ',<span class="wrap"> </span>')
    if not isinstance(span, Math):
        return _FLAG.sub(r'<span class="nowrap">\g<0></span>', escape(span))
    if not span.text.replace(BLANK, ""):
        return f'<span class="blank" style="width: {len(span.text) / 2}em"></span>'
    return convert_to_mathml(span.text)


def _join_continuation_lines(lines: Sequence[tuple[Text, Math, Text]]) -> list[tuple[Text, Math, Text]]:
    """Undo the line breaks of a long formula, since a browser breaks it to fit the screen."""
    joined: list[tuple[Text, Math, Text]] = []
    for prefix, formula, annotation in lines:
        if joined and formula.text.startswith("\u2003") and not (prefix or annotation or joined[-1][2]):
            joined[-1] = joined[-1][0], Math(f"{joined[-1][1]} {formula.text.lstrip()}"), ()
        else:
            joined.append((prefix, formula, annotation))
    return joined


def _format_table_cells(row: Sequence[Cell], numeric_mask: Sequence[bool]) -> Markup:
    """A page has about 100,000 cells, for which a loop in the template is too slow."""
    return Markup("".join(map(_format_table_cell, row, numeric_mask, strict=True)))


@functools.lru_cache(CELL_CACHE_SIZE)
def _format_table_cell(cell: Cell, is_numeric: bool) -> str:
    content = _format_html_span(cell) if isinstance(cell, Number) else _format_value(_format_html_span, cell)
    return f'<td class="number">{content}</td>' if is_numeric else f"<td>{content}</td>"


def _attach_punctuation(content: Markup) -> Markup:
    """Prevent a line break between a formula and the punctuation around it."""
    pattern = r"(\(?)(<math>(?:[^<]++|<(?!/math>))*+</math>)([.,:;)]*)"
    span = '<span class="nowrap">{}</span>'
    return Markup(
        re.sub(
            pattern, lambda match: span.format(match[0]) if match[1] or match[3] else match[0], str(content)
        )
    )


_TEMPLATES = {
    "markdown": ("document.md.jinja", _format_markdown_span),
    "latex": ("document.tex.jinja", _format_latex_span),
    "html": ("page.html.jinja", _format_html_span),
}
