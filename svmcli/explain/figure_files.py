"""A document's figures as files, for the formats that can only link to them.

The user names the directory but not the files. So each file carries a checksum of its content and of its
document's identifier, and only a file with a valid checksum is ever replaced or removed.
"""

import hashlib
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product, starmap
from os import fsencode
from os.path import lexists, relpath
from pathlib import Path

from svmcli.errors import OptionError
from svmcli.explain.document import Block, Figure

FIGURE_NAMES = ("fit", "bracket", "losses")
FIGURE_FORMATS = ("png", "pdf")
_PNG_END_CHUNK_SIZE = 12


@dataclass(frozen=True)
class FigureDirectory:
    directory: Path
    document_id: str
    document_directory: Path  # Links are relative to it.

    def get_path(self, name: str, figure_format: str) -> Path:
        return self.directory / f"{name}.{figure_format}"

    def link_figures(self, blocks: Sequence[Block], figure_format: str) -> list[Block]:
        directory = Path(relpath(self.directory, self.document_directory))
        return [
            replace(block, path=(directory / f"{block.name}.{figure_format}").as_posix())
            if isinstance(block, Figure)
            else block
            for block in blocks
        ]

    def render_figures(self, blocks: Sequence[Block], figure_format: str) -> dict[Path, bytes]:
        """Return each file's content. Raise `OptionError` if one would overwrite an unrelated file."""
        contents = {}
        for figure in (block for block in blocks if isinstance(block, Figure)):
            path = self.get_path(figure.name, figure_format)
            image = figure.render(figure_format)
            is_identical = path.is_file() and path.read_bytes() == image
            if lexists(path) and not (is_identical or self._owns_file(path)):
                raise OptionError(
                    f"--figures would overwrite {path}, which was edited or is not a figure of this "
                    "document. Move it, or choose another directory."
                )
            offset = _find_tag_offset(image, figure_format)
            contents[path] = image[:offset] + self._make_tag(image, figure_format) + image[offset:]
        return contents

    def find_existing_figures(self) -> set[Path]:
        """Return the unmodified figures of earlier versions of this document."""
        paths = starmap(self.get_path, product(FIGURE_NAMES, FIGURE_FORMATS))
        return set(filter(self._owns_file, paths))

    def _owns_file(self, path: Path) -> bool:
        if not path.is_file():
            return False
        content, figure_format = path.read_bytes(), path.suffix[1:]
        end = _find_tag_offset(content, figure_format)
        start = end - len(self._make_tag(b"", figure_format))
        return content[start:end] == self._make_tag(content[:start] + content[end:], figure_format)

    def _make_tag(self, image: bytes, figure_format: str) -> bytes:
        """Return the checksum as a PDF comment or a PNG text chunk, of constant length."""
        checksum = hashlib.sha256(fsencode(self.document_id) + b"\0" + image).hexdigest().encode()
        if figure_format == "pdf":
            return b"%svmcli " + checksum + b"\n"
        chunk = b"tEXtsvmcli\0" + checksum
        return struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))


def _find_tag_offset(image: bytes, figure_format: str) -> int:
    """Return an offset near the end, where an insertion invalidates no other offset in the file."""
    return image.rfind(b"startxref") if figure_format == "pdf" else len(image) - _PNG_END_CHUNK_SIZE
