"""Validation of output paths, and atomic writing to them. The path "-" is stdout."""

import codecs
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO, cast

from svmcli.cli import console
from svmcli.cli.signals import clean_up_on_termination
from svmcli.errors import OptionError, SvmcliError
from svmcli.utils.atomic_file import find_descriptor, is_replaceable, open_atomic
from svmcli.utils.formatting import format_count

if TYPE_CHECKING:
    import pandas as pd

# The device and inode of an existing file, or the resolved path of a new one.
type FileIdentity = tuple[int, int] | str

FIGURE_FORMATS = ("png", "svg", "pdf")


def is_stdout(path: str | None) -> bool:
    """Return whether `path` is "-" or another name of stdout, such as /dev/stdout."""
    return path is not None and (path == "-" or find_descriptor(path) == 1)


def check_outputs(outputs: Mapping[str, str | None], *inputs: str) -> None:
    """Raise `OptionError` if an output is not writable, or is the same file as an input or another output.

    `outputs` maps each flag to its path, or to None if it was not given.
    """
    if inputs.count("-") > 1:
        raise OptionError("only one of MODEL and DATA can come from standard input.")
    input_files = {_identify_file(sys.stdin if path == "-" else path, regular_only=True) for path in inputs}
    input_files.discard(None)
    if _identify_file(sys.stdout) in input_files:
        raise OptionError("standard output is redirected to an input file; redirect it to another file.")
    redirections = {_identify_file(sys.stdout): "output", _identify_file(sys.stderr): "error"}
    flags_by_file: dict[FileIdentity, str] = {}
    for flag, path in outputs.items():
        if path is None:
            continue
        if path != "-":
            _check_writable(flag, path)
        if (identity := _identify_file(sys.stdout if path == "-" else path)) is None:
            continue
        if identity in input_files:
            raise OptionError(f"{flag} {path} would overwrite the input; choose another name.")
        if identity in flags_by_file:
            raise OptionError(f"{flags_by_file[identity]} and {flag} name the same file, {path}.")
        if identity in redirections and path != "-" and is_replaceable(path):
            raise OptionError(
                f"{flag} {path} would overwrite the file that standard {redirections[identity]} is "
                "redirected to; choose another name."
            )
        flags_by_file[identity] = flag


def _identify_file(file: str | TextIO, regular_only: bool = False) -> FileIdentity | None:
    """Return None for a character device, such as a terminal or /dev/null, which can be shared safely."""
    try:
        status = os.stat(file if isinstance(file, str) else file.fileno())
    except OSError:
        return os.path.realpath(file) if isinstance(file, str) and not regular_only else None
    if stat.S_ISCHR(status.st_mode) or (regular_only and not stat.S_ISREG(status.st_mode)):
        return None
    return status.st_dev, status.st_ino


def _check_writable(flag: str, path: str) -> None:
    if (descriptor := find_descriptor(path)) is not None:
        if not os.path.exists(path):
            raise OptionError(f"{flag} {path}: file descriptor {descriptor} is not open.")
        return
    target = Path(path).resolve()
    if target.is_dir() or not target.parent.is_dir():
        raise OptionError(f"{flag} {path}: {'is a' if target.is_dir() else 'no such'} directory.")
    if not os.access(path if os.path.exists(path) else target.parent, os.W_OK):
        raise OptionError(f"{flag} {path}: permission denied.")


def get_figure_format(path: str) -> str:
    suffix = Path(path).suffix.lower()[1:]
    if suffix not in FIGURE_FORMATS:
        raise OptionError(f"the figure's file name must end in .png, .svg or .pdf, but is '{path}'.")
    return suffix


@contextmanager
def open_binary_output(path: str) -> Iterator[BinaryIO]:
    if is_stdout(path):
        if sys.__stdout__ is None:
            raise SvmcliError("cannot write the output: standard output is closed.")
        with console.ignore_closed_stdout():
            yield sys.stdout.buffer
    else:
        with clean_up_on_termination(), open_atomic(path) as stream:
            yield stream


def write_outputs(contents: Mapping[str, Iterable[bytes]]) -> None:
    """Write each path's chunks. No existing file is replaced until every output is complete."""
    console.clear_progress()
    with ExitStack() as stack:
        # stdout comes last, because a closed stdout ends the block.
        for path in sorted(contents, key=is_stdout):
            stream = stack.enter_context(open_binary_output(path))
            stream.writelines(contents[path])
            stream.flush()


def save_figure[T](path: str, render_figure: Callable[[T, str], bytes], result: T) -> None:
    write_outputs({path: [render_figure(result, get_figure_format(path))]})


def write_csv_output(frames: Iterable[pd.DataFrame], path: str) -> None:
    """Write `frames` as one CSV table, and report the number of cells that were escaped."""
    from svmcli.report.csv_output import write_csv

    console.clear_progress()
    with open_binary_output(path) as binary_stream:
        # Unlike a TextIOWrapper, a StreamWriter has no buffer and never closes the underlying stream.
        stream = cast(TextIO, codecs.getwriter("utf-8")(binary_stream))
        escaped_count = sum(write_csv(frame, stream, header=not index) for index, frame in enumerate(frames))
        stream.flush()
        if escaped_count:
            cells = format_count(escaped_count, "cell")
            console.print_warnings(
                [f"Added a leading ' to {cells} that a spreadsheet could execute as a formula."]
            )
