"""Formats the `svmcli` commands that a worksheet and the playground print."""

import csv
import io
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from svmcli.options import get_flag


def format_command(arguments: Sequence[str], options: Mapping[str, Any]) -> str:
    """`options` has parsed values by name. None is omitted, and a bool of either value is a given switch."""
    words = (word for name, value in options.items() for word in _iter_words(name, value))
    return shlex.join(["svmcli", *arguments, *words])


def _iter_words(name: str, value: Any) -> Iterator[str]:
    flag = get_flag(name)
    if isinstance(value, bool):
        yield flag
    elif name == "param":
        for assignment in _format_assignments(value):
            yield from (flag, assignment)
    elif isinstance(value, Mapping):
        yield from (flag, _format_record(_format_assignments(value)))
    elif isinstance(value, tuple):
        yield from (flag, _format_record(value))
    elif value is not None:
        yield from (flag, _format_scalar(value))


def _format_assignments(values: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_format_scalar(value)}" for name, value in values.items()]


def _format_scalar(value: Any) -> str:
    return value if isinstance(value, str) else repr(value).removesuffix(".0")


def _format_record(names: Iterable[str]) -> str:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="").writerow(names)
    return stream.getvalue()
