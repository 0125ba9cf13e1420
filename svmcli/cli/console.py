"""The standard streams: reports on stdout, diagnostics and progress on stderr. Either may be closed."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

import click

from svmcli.cli.watchdog import watchdog
from svmcli.errors import Message
from svmcli.options import format_with_flags
from svmcli.utils.formatting import escape_control_characters

PROGRESS_DELAY_SECONDS = 0.5  # A quicker command shows no progress.
PROGRESS_INTERVAL_SECONDS = 0.1
_ERASE_LINE = "\r\x1b[K"


def make_progress_callback() -> Callable[[str], None] | None:
    """Return a function that redraws the progress line, or None if stderr is not a terminal."""
    if not sys.stderr.isatty():
        return None
    start_time = time.monotonic()
    next_draw_time = start_time + PROGRESS_DELAY_SECONDS

    def draw_progress(message: str) -> None:
        nonlocal next_draw_time
        if (now := time.monotonic()) >= next_draw_time:
            next_draw_time = now + PROGRESS_INTERVAL_SECONDS
            line = f"{now - start_time:.0f} s: {escape_control_characters(message)}"
            _write_stderr(_ERASE_LINE + line[: shutil.get_terminal_size().columns - 1])

    return draw_progress


def clear_progress() -> None:
    if sys.stderr.isatty():
        _write_stderr(_ERASE_LINE)


def print_stderr(message: Message) -> None:
    clear_progress()
    _write_stderr(escape_control_characters(format_with_flags(message)) + "\n")


def print_warnings(warnings: Iterable[Message]) -> None:
    for warning in warnings:
        print_stderr(t"Note: {warning}")


def print_result(text: str, to_stderr: bool = False) -> None:
    watchdog.cancel()
    clear_progress()
    if to_stderr:
        _write_stderr(text + "\n")
    else:
        with ignore_closed_stdout():
            click.echo(text)


def open_missing_streams() -> None:
    """Attach the null device to each standard stream that was closed at start-up, as by `>&-`.

    In this order each stream gets its own descriptor number, which an output file would otherwise receive.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode, encoding="utf-8")  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def redirect_to_null(stream: TextIO) -> None:
    """Discard further output, including the buffer that Python would fail to flush at exit."""
    with open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())


@contextmanager
def ignore_closed_stdout() -> Iterator[None]:
    """End the block, but not the command, if the reader of stdout has exited."""
    watchdog.cancel()
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        redirect_to_null(sys.stdout)


def _write_stderr(text: str) -> None:
    """Write a diagnostic. A failure to write it never stops the command."""
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except OSError:
        redirect_to_null(sys.stderr)
