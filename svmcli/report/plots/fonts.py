"""Fallback fonts for the characters of column names and labels that Matplotlib's own font lacks."""

import contextlib
import logging
from collections.abc import Iterator

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from svmcli.utils.formatting import quote_text

DEFAULT_FAMILY = "DejaVu Sans"
PLACEHOLDER_FAMILY = "Last Resort"  # Maps every character to a box.
# Han characters have regional forms. Without kana or hangul the language is unknown.
REGIONAL_SUFFIXES = {"JP": range(0x3040, 0x3100), "KR": range(0xAC00, 0xD7A4)}


def apply_fallback_fonts(figure: Figure) -> None:
    """Give the figure's texts installed fonts that have their characters, and log those that none has."""
    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    characters = {character for text in texts for character in text.get_text() if character.isprintable()}
    missing = characters - _find_covered_characters(DEFAULT_FAMILY, characters)
    if not missing:
        return
    families = [DEFAULT_FAMILY]
    for family in _iter_candidate_families(missing):
        if covered := _find_covered_characters(family, missing):
            families.append(family)
            missing -= covered
        if not missing:
            break
    for text in texts:
        text.set_fontfamily(families)
    if missing:
        logging.getLogger(__name__).warning(
            "Note: No installed font has the characters %s, so the figure shows boxes. "
            "Install a font for this script, such as one of the Noto family.",
            quote_text("".join(sorted(missing))),
        )


def _find_covered_characters(family: str, characters: set[str]) -> set[str]:
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
    return {character for character in characters if font.get_char_index(ord(character))}


def _iter_candidate_families(characters: set[str]) -> Iterator[str]:
    """Yield sans-serif families first. Matplotlib's font cache omits fonts installed after it was built."""
    manager = font_manager.fontManager
    for path in sorted(set(font_manager.findSystemFonts()) - {entry.fname for entry in manager.ttflist}):
        with contextlib.suppress(OSError, RuntimeError):  # An unreadable or bitmap-only font.
            manager.addfont(path)
    suffixes = tuple(
        suffix
        for suffix, code_points in REGIONAL_SUFFIXES.items()
        if any(ord(character) in code_points for character in characters)
    )
    # For a family without a regular face, Matplotlib would log its substitute to stderr.
    regular_entries = (entry for entry in manager.ttflist if (entry.weight, entry.style) == (400, "normal"))
    families = {entry.name for entry in regular_entries if not entry.name.startswith(PLACEHOLDER_FAMILY)}
    yield from sorted(families, key=lambda name: ("Sans" not in name, not name.endswith(suffixes), name))
