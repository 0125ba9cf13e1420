"""The categories of a text column or a target, and the matching of labels to them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from difflib import get_close_matches

import numpy as np

from svmcli.data.cells import NUMBER, ZERO_PADDED, normalize_decimal_mark, normalize_typography
from svmcli.data.table import Table
from svmcli.errors import DataError, Option
from svmcli.utils.arrays import Indices
from svmcli.utils.formatting import quote_text

MISSING_CATEGORY = "NA"
MAX_CATEGORY_COUNT = 5_000
_MIN_WORD_LENGTH = 3
_MIN_MISSPELT_LENGTH, _MIN_MISSPELT_SIMILARITY = 4, 0.82
_MAX_NUMBER_LENGTH = 40  # A longer number is compared as text, which bounds the cost of its conversion.
_DECIMAL_COMMA = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d*,\d+")  # 1,200 may be 1200.


def factorize_labels(table: Table, column: int) -> tuple[Indices, list[str]]:
    """Return each row's code, and the label of each code."""
    codes, texts = table.factorize_column(column)
    return codes, [normalize_decimal_mark(text, table.decimal) or MISSING_CATEGORY for text in texts]


def find_categories(table: Table, column: int) -> tuple[str, ...]:
    """Return the sorted categories. Each has its shortest spelling, which is independent of row order."""
    labels = sorted(set(factorize_labels(table, column)[1]), key=lambda text: (len(text), text), reverse=True)
    categories = {_canonicalize_label(label): label for label in labels}.values()
    return sort_categories(categories)


def sort_categories(categories: Collection[str]) -> tuple[str, ...]:
    if all(map(NUMBER.fullmatch, categories)):
        return tuple(sorted(categories, key=lambda category: (Decimal(category), category)))
    return tuple(sorted(categories))


def encode_categories(table: Table, column: int, categories: Sequence[str]) -> Indices:
    """Return each row's index in `categories`, or -1."""
    codes, labels = factorize_labels(table, column)
    return np.array(_match_labels(labels, categories), dtype=np.intp)[codes]


def merge_case_variants(table: Table, column: int, categories: Sequence[str]) -> tuple[str, ...]:
    """Keep only the most frequent spelling of words that differ in case or a final full stop.

    Codes such as AA, Aa and aB are not words, so their case may matter.
    """
    variants: dict[str, list[str]] = defaultdict(list)
    for category in categories:
        words = re.findall(r"[^\W\d_]+", category)
        is_phrase = any(len(word) >= _MIN_WORD_LENGTH for word in words)
        if is_phrase and all(word.islower() or word.isupper() or word.istitle() for word in words):
            variants[_fold_text(category)].append(category)
    groups = [group for group in variants.values() if len(group) > 1]
    if not groups:
        return tuple(categories)
    counts = dict(zip(categories, np.bincount(encode_categories(table, column, categories)), strict=True))
    rare = {name for group in groups for name in sorted(group, key=counts.__getitem__)[:-1]}
    return tuple(category for category in categories if category not in rare)


def check_near_duplicate_categories(table: Table, column: int, categories: Sequence[str]) -> None:
    first_codes: dict[str | Decimal, int] = {}
    for code, category in enumerate(categories):
        key = Decimal(category) if "." in category and NUMBER.fullmatch(category) else _fold_text(category)
        first_code = first_codes.setdefault(key, code)
        if first_code != code and MISSING_CATEGORY not in (category, categories[first_code]):
            codes = encode_categories(table, column, categories)
            rare, common = sorted((code, first_code), key=lambda c: np.count_nonzero(codes == c))
            advice = table.select_advice(
                t"pass {Option('categorical', table.names[column])}", "give the column the category dtype"
            )
            raise DataError(
                t"{table.format_location((codes == rare).argmax(), column)}: {quote_text(categories[rare])} "
                t"differs from {quote_text(categories[common])} "
                t"({table.format_row((codes == common).argmax())}) only in case or punctuation. "
                t"Use one spelling, or {advice} to keep them distinct."
            )


def suggest_category(label: str, categories: Sequence[str]) -> str:
    """Return " Did you mean ...?" only for a probable typing error, which 150 for 50 is not."""
    if not _MIN_MISSPELT_LENGTH <= len(label) <= _MAX_NUMBER_LENGTH or re.search(r"\d", label):
        return ""
    # Labels such as "type A" and "type B" differ in a word that is too short to be misspelt.
    short_words = [word for word in re.split(r"[\W_]", label) if len(word) < _MIN_MISSPELT_LENGTH]
    candidates = [
        name
        for name in categories
        if name[:1] == label[0]
        and abs(len(name) - len(label)) <= 1
        and set(short_words) <= set(re.split(r"[\W_]", name))
    ]
    matches = get_close_matches(label, candidates, 1, _MIN_MISSPELT_SIMILARITY)
    return f" Did you mean {quote_text(matches[0])}?" if matches else ""


def match_label(label: str, classes: Sequence[str]) -> int | None:
    """Return the index of `label` in `classes`, or None.

    An equal class has priority. Otherwise `label` matches if exactly one class differs from it only in
    case, white space, number format or a final full stop.
    """
    [index] = _match_labels([label], classes)
    return index if index >= 0 else None


def _match_labels(labels: Iterable[str], classes: Sequence[str]) -> list[int]:
    exact = {_canonicalize_label(name): index for index, name in enumerate(classes)}
    exact |= {name: index for index, name in enumerate(classes)}
    normalized: dict[str | Decimal, int] = {}
    for index, name in enumerate(classes):
        if name != MISSING_CATEGORY:
            key = _normalize_label(name)
            normalized[key] = -1 if key in normalized else index

    def find_index(label: str) -> int:
        index = exact.get(label, exact.get(_canonicalize_label(label), -1))
        if index >= 0 or label == MISSING_CATEGORY:
            return index
        return normalized.get(_normalize_label(label), -1)

    return list(map(find_index, labels))


def _canonicalize_label(label: str) -> str:
    """Return one key for the spellings of a category: 1, +1 and 1.0, or True and TRUE, but not 7 and 007."""
    label = normalize_typography(label)
    if len(label) < _MAX_NUMBER_LENGTH and NUMBER.fullmatch(label) and not ZERO_PADDED.fullmatch(label):
        value = Decimal(label)
        return str(int(value)) if value == int(value) else label
    return label.lower() if label.lower() in ("true", "false") else label


def _fold_text(text: str) -> str:
    """Remove differences of case, white space, Unicode form and a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".") or text


def _normalize_label(label: str) -> str | Decimal:
    text = _fold_text(label)
    number = text.replace("\N{MINUS SIGN}", "-")
    if _DECIMAL_COMMA.fullmatch(number):
        number = number.replace(",", ".")
    return Decimal(number) if NUMBER.fullmatch(number) else text
