"""JSON Lines, in which a value is never altered."""

import re
from collections.abc import Iterator

import msgspec
import pandas as pd

_MAX_CHUNK_CELLS = 200_000  # Bounds the memory of the encoded rows.
# Valid in a JSON string, but a terminal acts on these controls, and some readers end a line at them.
_UNSAFE_CHARACTERS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def iter_json_lines(frame: pd.DataFrame) -> Iterator[bytes]:
    """Yield chunks of lines, with an object for each row. A missing value is null."""
    names, encoder = list(frame.columns), msgspec.json.Encoder()
    chunk_size = max(1, _MAX_CHUNK_CELLS // len(names))
    for start in range(0, len(frame), chunk_size):
        columns = [column.tolist() for _, column in frame.iloc[start : start + chunk_size].items()]
        lines = encoder.encode_lines(dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))
        yield _UNSAFE_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", lines.decode()).encode()
