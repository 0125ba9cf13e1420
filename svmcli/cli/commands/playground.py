from dataclasses import fields

import click

from svmcli.cli import console
from svmcli.cli.options import TrainingInputs, make_names_option, make_training_options
from svmcli.errors import Option, OptionError
from svmcli.options import ColumnOptions, ReadOptions
from svmcli.playground.limits import MAX_POINT_COUNT, TIME_LIMIT_SECONDS

_HELP = f"""Serve a live page of the primal and the dual.

Every change to the points or the machine is solved at once.
DATA has up to {MAX_POINT_COUNT} rows, and one or two numeric features (a regression: one). Without it
the page starts with a preset. The options set the first state. Each solve may take {TIME_LIMIT_SECONDS}
seconds. The URL is printed on stdout; Ctrl-C stops the server.

\b
Example:
  svmcli playground xor.csv --kernel poly --degree 2
"""
_EXCLUDED_OPTIONS = (
    *("operator", "form", "route", "solver", "lam", "tol", "rank", "seed", "class_weight", "probability"),
    *("positive", "threshold"),
)


@click.command(help=_HELP)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="Listen on this port of 127.0.0.1. Default: a free one.",
)
@click.option("--no-browser", is_flag=True, help="Do not open the page in a browser.")
@make_names_option("classes", "The pair to show, if there are more than two. Default: the first pair.")
@make_training_options(exclude=_EXCLUDED_OPTIONS, requires_data=False)
def playground(inputs: TrainingInputs, port: int, no_browser: bool, classes: tuple[str, ...]) -> None:
    _check_options(inputs, classes)
    dataset = inputs.load_dataset() if inputs.data_path else None
    from svmcli.playground.presets import convert_dataset
    from svmcli.playground.server import serve_workspace
    from svmcli.playground.workspace import Workspace

    preset, warnings = convert_dataset(dataset, classes) if dataset else (None, [])
    console.print_warnings(warnings)

    def announce_url(url: str) -> None:
        console.print_result(url)
        console.print_stderr("Press Ctrl-C to stop the playground.")
        if not no_browser:
            click.launch(url)

    serve_workspace(Workspace.from_options(inputs.options, preset), port, announce_url)


# These belong to every command that trains, but an exported point has only its coordinates and its label.
_UNUSED_PARAMETERS = ("weight", "calendar", "log", "time_limit", "memory", "jobs")
playground.params = [parameter for parameter in playground.params if parameter.name not in _UNUSED_PARAMETERS]


def _check_options(inputs: TrainingInputs, classes: tuple[str, ...]) -> None:
    options = inputs.options
    lacks_dual = options.kind and not (options.task and options.get_machine_spec(options.task).formulation)
    if lacks_dual or options.task == "unsupervised":
        raise OptionError(
            t"the playground solves quadratic programs with a target, not {Option('kind', options.kind)}; "
            t"try fit and plot."
        )
    if options.kernel == "precomputed":
        raise OptionError(t"{Option('kernel', options.kernel)} has no coordinates to draw.")
    if not inputs.data_path:
        given = ["classes"] * bool(classes) + [
            field.name
            for actual, default in ((inputs.columns, ColumnOptions()), (inputs.read, ReadOptions()))
            for field in fields(default)
            if getattr(actual, field.name) != getattr(default, field.name)
        ]
        if given:
            raise OptionError(t"{Option(given[0])} describes DATA; give a file, or remove the option.")
