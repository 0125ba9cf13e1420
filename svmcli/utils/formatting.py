"""Text formatting for messages and reports. This module imports no NumPy, so that `--help` is quick."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

_MAX_QUOTE_LENGTH = 60
_MAX_LIST_LENGTH = 8
# These bound the time that fuzzy matching takes.
_MAX_CANDIDATE_COUNT, _MAX_MATCH_LENGTH = 5000, 200
# C0 and C1 controls, line and paragraph separators, bidirectional controls and lone surrogates.
_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def quote_text(text: str) -> str:
    return f"'{text}'" if len(text) <= _MAX_QUOTE_LENGTH else f"'{text[:_MAX_QUOTE_LENGTH]}...'"


def format_list(names: Sequence[str]) -> str:
    """Return the first few `names`, quoted, and the number of those omitted."""
    text = ", ".join(map(quote_text, names[:_MAX_LIST_LENGTH]))
    return text if len(names) <= _MAX_LIST_LENGTH else f"{text} and {len(names) - _MAX_LIST_LENGTH:,} more"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def suggest_name(name: str, known_names: Sequence[str]) -> str:
    """Return " Did you mean ...?" with the closest match to `name`, or "" if none is close."""
    if not any(map(str.isalpha, name)):
        return ""  # Similar digits do not indicate a misspelling.
    candidates = {known.casefold(): known for known in known_names[:_MAX_CANDIDATE_COUNT]}
    matches = get_close_matches(name.casefold()[:_MAX_MATCH_LENGTH], candidates, n=1)
    return f" Did you mean {quote_text(candidates[matches[0]])}?" if matches else ""


def escape_control_characters(text: str) -> str:
    r"""Replace each control character by its escape, such as \x1b, so that a terminal does not act on it."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
