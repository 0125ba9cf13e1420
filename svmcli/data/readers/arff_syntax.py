"""The parts of ARFF that liac-arff lacks: comments after a value, and declarations of dates."""

import re
from dataclasses import dataclass
from typing import Literal

from svmcli.data.cells import normalize_cell

_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
UNCOMMENTED = re.compile(rf"(?:{_QUOTED}|[^%])*+")
TOKEN = re.compile(rf"{_QUOTED}|[^\s,]+")
_LABEL = re.compile(rf"{_QUOTED}|[^\s,](?:[^,]*[^\s,])?")
_ATTRIBUTE = re.compile(
    rf"@attribute\s+(?P<name>{_QUOTED}|[^\s{{]++)\s*+(?:\{{(?P<labels>.*[^\s,].*+)(?<=\}})"
    r"|(?P<number>numeric|real|integer)(?:\s*[\[(].*)?|string|(?P<date>date)\s*(?P<pattern>.*))",
    re.IGNORECASE,
)
# The fields of Java's SimpleDateFormat, as those of strptime.
_DATE_FIELDS = {
    "yyyy": "%Y",
    "y": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "EEEE": "%A",
    "M": "%m",
    "d": "%d",
    "D": "%j",
    "E": "%a",
    "H": "%H",
    "h": "%I",
    "m": "%M",
    "s": "%S",
    "S": "%f",
    "a": "%p",
    "z": "%Z",
    "Z": "%z",
    "X": "%z",
}


@dataclass(frozen=True)
class Attribute:
    name: str
    type: Literal["number", "nominal", "date", "string"]
    labels: tuple[str, ...] = ()  # As written, with their quotes.
    date_pattern: str = ""

    @property
    def declaration(self) -> str:
        """The type that liac-arff receives."""
        return f"{{{', '.join(self.labels)}}}" if self.labels else "string"

    @property
    def omitted_text(self) -> str:
        """The value of a cell that a sparse row omits."""
        return _remove_quotes(self.labels[0]) if self.labels else "0" if self.type == "number" else ""


def parse_attribute(line: str) -> Attribute | None:
    if not (match := _ATTRIBUTE.fullmatch(line)):
        return None
    name = normalize_cell(_remove_quotes(match["name"]))
    if labels := _LABEL.findall((match["labels"] or "")[:-1]):
        return Attribute(name, "nominal", tuple(map(_quote_label, labels)))
    if match["date"]:
        return Attribute(name, "date", date_pattern=_remove_quotes(match["pattern"]))
    return Attribute(name, "number" if match["number"] else "string")


def convert_date_pattern(pattern: str) -> str:
    """Return the strptime format of a pattern of Java's SimpleDateFormat."""
    return re.sub(
        r"'([^']*)'|([A-Za-z])\2*",
        lambda match: _DATE_FIELDS.get(match[0]) or _DATE_FIELDS.get(match[2]) or match[1] or match[0],
        pattern,
    )


def _remove_quotes(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if re.fullmatch(_QUOTED, text) else text


def _quote_label(label: str) -> str:
    return label if re.fullmatch(_QUOTED, label) else "'" + re.sub(r"['\\]", r"\\\g<0>", label) + "'"
