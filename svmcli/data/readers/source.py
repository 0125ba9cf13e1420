"""A file or standard input, decompressed and decoded, as UTF-8 blocks of complete lines."""

import gzip
import io
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

import numpy as np

from svmcli.errors import DataError, LimitError, Option, OptionError, SvmcliError
from svmcli.options import ReadOptions
from svmcli.utils.formatting import quote_text

MAX_ROW_BYTES = 32_000_000
BLOCK_CHARACTERS = 4_000_000
# Each block has a fixed cost per column, so the block size grows while a block has few lines.
MAX_BLOCK_CHARACTERS = 16_000_000
_MIN_BLOCK_LINES = 2000
_MAX_SAMPLE_LINES = 1000
_MAX_SAMPLE_BYTES = 200_000
_MIN_SAMPLE_LINES = 12
_GZIP_FIRST_BYTE = b"\x1f"
_SIGNATURE_LENGTH = 5
_HEAP_THRESHOLD_BYTES = 30_000_000  # glibc adapts its thresholds up to 32 MiB.


def sample_lines(block: bytes) -> list[str]:
    """Return the first lines of `block`, from which the format and the dialect are detected."""
    lines = block.split(b"\n", _MAX_SAMPLE_LINES)[:-1]
    line_count = max(block.count(b"\n", 0, _MAX_SAMPLE_BYTES), _MIN_SAMPLE_LINES)
    return [line.decode() + "\n" for line in lines[:line_count]]


class Source:
    """The decompressed bytes of `path`. The file is closed with this object, or after its last block."""

    def __init__(self, path: str) -> None:
        self.name, self._stack = "standard input" if path == "-" else path, ExitStack()
        weakref.finalize(self, self._stack.close)
        with self._translate_errors():
            raw: Any = sys.stdin.buffer if path == "-" else self._stack.enter_context(open(path, "rb"))  # noqa: SIM115
            self._stream: Any = io.BufferedReader(raw)
            self._stack.callback(_detach_stream, self._stream)  # Standard input must stay open.
            if self._stream.peek(1).startswith(_GZIP_FIRST_BYTE):
                self._stream = self._stack.enter_context(gzip.GzipFile(fileobj=self._stream))
            self.signature: bytes = self._stream.peek(_SIGNATURE_LENGTH)[:_SIGNATURE_LENGTH]

    def iter_blocks(self, options: ReadOptions) -> Iterator[bytes]:
        """Yield the text after `options.skip_rows` lines. Every line ends in a line feed."""
        with self._translate_errors(), self._stack:
            try:
                # Invalid bytes decode to surrogates, so that the error can report their line.
                text = io.TextIOWrapper(self._stream, options.encoding or "utf-8-sig", "surrogateescape")
            except LookupError:
                raise OptionError(
                    t"{Option('encoding', options.encoding)} is unknown. Try utf-8, cp1252 or utf-16."
                ) from None
            self._stack.callback(_detach_stream, text)
            yield from _split_stream(text, self.name, options.skip_rows or 0)

    def open_seekable(self) -> Any:
        """Return a binary file with random access. A pipe or gzip data is copied to a temporary file."""
        if isinstance(self._stream, io.BufferedReader) and self._stream.seekable():
            return self._stream
        with self._translate_errors():
            file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(self._stream, file)
            file.seek(0)
        return file

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise _make_encoding_error(self.name) from None
        except EOFError, zlib.error, gzip.BadGzipFile:
            raise DataError(
                f"{self.name}: the gzip data is corrupt or truncated. Copy the file again."
            ) from None
        except OSError as error:
            raise DataError(f"Cannot read {self.name}: {error.strerror or error}.") from None

    @contextmanager
    def translate_library_errors(self, format_name: str) -> Iterator[None]:
        """Wrap calls to the library that reads `format_name`, whose error types on corrupt input vary."""
        try:
            yield
        except SvmcliError, MemoryError:
            raise
        except ImportError as error:
            raise DataError(
                f"Reading {self.name} as {format_name} requires {error.name}, from the extra 'formats': "
                "in svmcli's source directory, run uv sync --extra formats or pip install '.[formats]'."
            ) from None
        except Exception as error:
            raise DataError(
                f"{self.name} is not a valid {format_name} file, or is truncated or encrypted "
                f"({quote_text(str(error))}). Export it again."
            ) from None


def buffer_rows(
    blocks: Iterable[bytes], comment_marks: bytes, check_count: Callable[[int], None]
) -> list[bytes]:
    """Read all `blocks`, and call `check_count` with the running count of lines that hold data."""
    buffered, row_count = [], 0
    for block in blocks:
        characters = np.frombuffer(b"\n" + block, np.uint8)
        first_characters = characters[1:][characters[:-1] == ord("\n")]
        row_count += int(np.isin(first_characters, list(b"\n" + comment_marks), invert=True).sum())
        check_count(row_count)
        buffered.append(block)
    return buffered


def _detach_stream(stream: io.BufferedReader | io.TextIOWrapper) -> None:
    # The garbage collector may close the file before it closes an unfinished `iter_blocks` generator.
    if not stream.closed:
        stream.detach()


def _split_stream(stream: TextIO, source: str, skip_count: int) -> Iterator[bytes]:
    # Freeing one large allocation raises glibc's mmap and trim thresholds. The temporary buffers of each
    # block then reuse the heap, instead of causing page faults for new memory.
    np.empty(_HEAP_THRESHOLD_BYTES, np.uint8)
    line_number, block_size, is_fenced = 1, BLOCK_CHARACTERS, False
    while line_number <= skip_count and stream.readline(MAX_ROW_BYTES):
        line_number += 1
    while text := stream.read(block_size):
        line_end = stream.readline(MAX_ROW_BYTES + 1)
        if len(text) - text.rfind("\n") - 1 + len(line_end.removesuffix("\n")) > MAX_ROW_BYTES:
            raise LimitError(f"{source}: a line is longer than the limit of {MAX_ROW_BYTES:,} characters.")
        text = (text + line_end).replace("\ufeff", "")  # Concatenated files contain byte-order marks.
        if is_fenced := is_fenced or (line_number == 1 and text.startswith("```")):
            text = re.sub(r"(?m)^```\w* *$", "", text)  # A table copied with its Markdown code fence.
        if "\x1a" in text:  # The end-of-file mark of DOS.
            text = re.sub(r"(?m)\x1a+$", "", text)
        if "\0" in text:
            if text.count("\0") > len(text) / 3:  # UTF-16 or binary data.
                raise _make_encoding_error(source)
            text = text.replace("\0", " ")  # Padding of fixed-width exports.
        try:
            block = text.encode()
        except UnicodeEncodeError as error:
            line_number += text.count("\n", 0, error.start)
            raise _make_encoding_error(f"{source}, line {line_number}") from None
        line_count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        line_number += line_count
        block_size = (
            min(block_size * 4, MAX_BLOCK_CHARACTERS) if line_count < _MIN_BLOCK_LINES else block_size
        )
        yield block if block.endswith(b"\n") else block + b"\n"


def _make_encoding_error(location: str) -> DataError:
    return DataError(
        t"{location}: this is not text in the expected encoding (UTF-8 by default). Specify the encoding, as "
        t"in {Option('encoding', 'cp1252')} or {Option('encoding', 'utf-16')}. Decompress an archive, and "
        t"save any other binary file as CSV."
    )
