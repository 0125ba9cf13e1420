"""The errors that a user can cause, each with its exit code, and the messages that errors and warnings carry.

A message that names an option is a template string that interpolates an `Option`. Python callers see a
keyword argument, such as `scale=False`; the command line renders the same message with `--no-scale`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from string.templatelib import Template, convert

type Message = str | Template


@dataclass(frozen=True)
class Option:
    """An option by its keyword, and optionally a value that was given or is advised."""

    name: str
    value: object = None


def format_keyword(option: Option) -> str:
    if option.value is None:
        return option.name
    value = option.value
    return f"{option.name}={value!r}" if isinstance(value, str) else f"{option.name}={format_value(value)}"


def format_value(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def format_message(message: Message, format_option: Callable[[Option], str] = format_keyword) -> str:
    """Render `message`. Interpolated messages and errors are rendered in the same style."""
    if isinstance(message, str):
        return message
    parts = []
    for part in message:
        if isinstance(part, str):
            parts.append(part)
        elif isinstance(value := part.value, Option):
            parts.append(format_option(value))
        elif isinstance(value, Template | SvmcliError):
            parts.append(
                format_message(value if isinstance(value, Template) else value.message, format_option)
            )
        else:
            parts.append(format(convert(value, part.conversion), part.format_spec))
    return "".join(parts)


def join_messages(separator: str, messages: Iterable[Message | Option]) -> Template:
    joined = t""
    for index, message in enumerate(messages):
        joined += t"{separator if index else ''}{message}"
    return joined


class SvmcliError(Exception):
    exit_code = 1

    def __init__(self, message: Message) -> None:
        super().__init__(message)
        self.message = message

    def __str__(self) -> str:
        return format_message(self.message)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class DataError(SvmcliError, ValueError):
    """The input data is invalid or ambiguous."""


class ModelError(SvmcliError, ValueError):
    """The model file is invalid, or the model does not support the operation."""


class NoSolutionError(SvmcliError, ValueError):
    """The problem has no optimum: it is infeasible, unbounded or not convex."""


class InseparableError(NoSolutionError):
    """A hard-margin dual is unbounded."""


class FormulationError(SvmcliError, ValueError):
    """A declaration cannot be run, is not a convex quadratic program, or has the wrong dual."""


class LimitError(SvmcliError, ValueError):
    """The input exceeds a documented limit."""


class OptionError(SvmcliError, ValueError):
    """An option has an invalid value or conflicts with another option."""

    exit_code = 2


class NotReachedError(SvmcliError, RuntimeError):
    """The optimum exists, but the solver did not reach the tolerance."""

    exit_code = 3
