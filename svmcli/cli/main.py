"""The entry point, the command group, and the conversion of exceptions to exit codes."""

import atexit
import gc
import importlib
import os
import pkgutil
import sys
from contextlib import nullcontext
from typing import Any, NoReturn

import click

from svmcli.cli import commands, console
from svmcli.cli.signals import INTERRUPT_EXIT_CODE, install_interrupt_handler
from svmcli.cli.watchdog import watchdog
from svmcli.errors import SvmcliError

GC_THRESHOLD = 50_000


class _CommandGroup(click.Group):
    """Each module of `commands` defines the command of the same name, with hyphens for underscores."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in self.list_commands(ctx):
            return None
        name = name.replace("-", "_")
        return getattr(importlib.import_module(f"{commands.__name__}.{name}"), name)

    def invoke(self, ctx: click.Context) -> Any:
        # Commands handle a closed stdout where they write to it, but click prints the help itself.
        prints_help = not set(ctx.help_option_names).isdisjoint(ctx.args)
        try:
            with console.ignore_closed_stdout() if prints_help else nullcontext():
                super().invoke(ctx)
            sys.stdout.flush()
        except SvmcliError as error:
            _exit_with_error(error)
        except MemoryError:
            _exit_with_error(SvmcliError("out of memory. Try a smaller --memory, or fewer rows or columns."))
        except KeyboardInterrupt:
            console.clear_progress()
            sys.exit(INTERRUPT_EXIT_CODE)
        except OSError as error:
            try:
                sys.stdout.flush()
            except OSError:
                console.redirect_to_null(sys.stdout)
            subject = error.filename or "cannot write the output"
            _exit_with_error(SvmcliError(f"{subject}: {error.strerror or error}."))


def _exit_with_error(error: SvmcliError) -> NoReturn:
    watchdog.record_exit_code(error.exit_code)
    first, *others = getattr(error, "lines", None) or [error]  # See `data.problems.MultipleDataError`.
    console.print_stderr(t"Error: {first}")
    for line in others:
        console.print_stderr(t"  {line}")
    sys.exit(error.exit_code)


@click.group(
    cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="svmcli", prog_name="svmcli")
def cli() -> None:
    """Train kernel machines on CSV files, and certify each optimum.

    \b
    Example:
      svmcli fit train.csv -o model.json
      svmcli predict model.json new.csv
    """


def main() -> None:
    # Collecting the libraries' objects, while they are imported and at exit, is a third of a small fit.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    console.open_missing_streams()
    install_interrupt_handler()
    watchdog.enable(console.print_stderr)
    # loky's resource tracker processes inherit this, and clean up after an abrupt exit without warnings.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    # On Windows click would expand wildcards, ~ and variables in every argument, such as `--na ?`.
    cli(prog_name="svmcli", windows_expand_args=False)
