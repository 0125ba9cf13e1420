from os.path import relpath
from pathlib import Path

import click
from click.core import ParameterSource

from svmcli.cli import console
from svmcli.cli.options import (
    TrainingInputs,
    json_option,
    make_names_option,
    make_output_option,
    make_training_options,
)
from svmcli.cli.output import FIGURE_FORMATS, check_outputs, write_outputs
from svmcli.errors import OptionError
from svmcli.explain.command_line import format_command
from svmcli.explain.document import MAX_ROW_COUNT, TABLE_ROW_COUNT
from svmcli.registry import MACHINES
from svmcli.utils.atomic_file import is_replaceable

_FORMATS_BY_SUFFIX = {
    "md": "markdown",
    "tex": "latex",
    "html": "html",
    "htm": "html",
    "json": "json",
    "py": "code",
}
_KINDS_WITHOUT_DUAL = [spec.kind for spec in MACHINES if not spec.formulation]
# The parameters that do not define the problem.
_DOCUMENT_PARAMETERS = ("document_format", "output", "all_rows", "classes", "worksheet", "as_json")
_SOLVER_PARAMETERS = ("time_limit", "memory", "jobs", "tol")
_HELP = f"""Solve the primal and the dual, and compare them.

It takes up to {MAX_ROW_COUNT} rows, and a kind with a dual: not {" or ".join(_KINDS_WITHOUT_DUAL)}.

\b
Example:
  svmcli explain xor.csv --kernel poly --degree 2 --gamma 1 -o xor.html
"""


@click.command(help=_HELP)
@click.option(
    "--format",
    "document_format",
    type=click.Choice(["text", "markdown", "latex", "html"]),
    help="Default: by the extension of -o, else text.",
)
@make_output_option("FILE", "Write here instead of to stdout.", default="-")
@click.option(
    "--row",
    "row_numbers",
    type=click.IntRange(min=1),
    multiple=True,
    metavar="N",
    help="Only explain why this row is or is not a support vector.",
)
@click.option("--all-rows", is_flag=True, help=f"List every row in the tables, not {TABLE_ROW_COUNT}.")
@make_names_option("classes", "The pair to explain, if there are more than two. Default: the first pair.")
@click.option(
    "--figures",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIRECTORY",
    help="Save the figures here, and link to them.",
)
@click.option("--worksheet", is_flag=True, help="Print the problem with the answers left blank.")
@click.option("--code", is_flag=True, help="Print a stand-alone CVXPY script that solves both problems.")
@json_option
@make_training_options(
    exclude=("form", "route", "solver", "rank", "probability", "positive", "threshold", "seed")
)
def explain(
    inputs: TrainingInputs,
    document_format: str | None,
    output: str,
    row_numbers: tuple[int, ...],
    all_rows: bool,
    classes: tuple[str, ...],
    figures: Path | None,
    worksheet: bool,
    code: bool,
    as_json: bool,
) -> None:
    output_format = _select_format(document_format, output, code, as_json)
    _check_options(inputs.options.kind, output_format, bool(row_numbers), figures)
    if worksheet and (row_numbers or figures or output_format == "code"):
        raise OptionError(
            "--worksheet cannot be combined with --row, --figures or --code, which show answers."
        )
    formulation = inputs.options.formulation
    if formulation and output_format == "code":
        raise OptionError(f"--code does not support --formulation: {formulation.name} is already CVXPY code.")
    check_outputs({"-o": output}, *inputs.input_paths)
    dataset = inputs.load_dataset()
    from svmcli.explain.explanation import explain_fit
    from svmcli.explain.figure_files import FigureDirectory

    figure_directory = None
    if figures and output != "-" and is_replaceable(output):
        figure_directory = FigureDirectory(figures, relpath(output, figures), Path(output).parent)
    elif figures:
        document_id = f"{output_format} of {Path(inputs.data_path).name}"
        figure_directory = FigureDirectory(figures, document_id, Path())
    explanation = explain_fit(
        dataset,
        inputs.options,
        inputs.runtime,
        output_format,
        classes=classes,
        row_numbers=row_numbers,
        all_rows=all_rows,
        is_worksheet=worksheet,
        verify_command=_format_verify_command(inputs.data_path),
        figure_directory=figure_directory,
    )
    console.print_warnings(explanation.warnings)
    if figures:
        figures.mkdir(parents=True, exist_ok=True)
        figure_paths = {f"--figures ({path.name})": str(path) for path in explanation.figures}
        check_outputs({"-o": output, **figure_paths}, *inputs.input_paths)
    contents = {str(path): [image] for path, image in explanation.figures.items()}
    write_outputs(contents | {output: [explanation.text.encode()]})
    for path in explanation.obsolete_paths:
        path.unlink()


def _format_verify_command(data_path: str) -> str:
    """Return the `verify` command of the same problem, without its --solution."""
    context = click.get_current_context()
    options = {
        name: value
        for name, value in context.params.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        and name not in (*_DOCUMENT_PARAMETERS, *_SOLVER_PARAMETERS, "data_path")
    }
    return format_command(["verify", Path(data_path).name], options)


def _select_format(document_format: str | None, output: str, code: bool, as_json: bool) -> str:
    requested = [name for name in (document_format, code and "code", as_json and "json") if name]
    if len(requested) > 1:
        raise OptionError("give only one of --format, --code and --json.")
    suffix = Path(output).suffix.lower()[1:]
    if not requested and suffix in FIGURE_FORMATS:
        raise OptionError(f"explain writes no .{suffix}; compile a .tex, print an .html, or use --figures.")
    return requested[0] if requested else _FORMATS_BY_SUFFIX.get(suffix, "text")


def _check_options(kind: str | None, output_format: str, has_rows: bool, figures: Path | None) -> None:
    if kind in _KINDS_WITHOUT_DUAL:
        raise OptionError(
            f"--kind {kind} is not a quadratic program and has no dual to explain; try fit and plot."
        )
    if has_rows and output_format == "code":
        raise OptionError("--row has no effect on --code; remove it.")
    if figures and (has_rows or output_format in ("html", "json", "code")):
        raise OptionError("--figures requires text, markdown or latex output, without --row.")
    if figures and output_format == "latex" and set(figures.as_posix()) & set('%#{}\\"\n'):
        raise OptionError(f'--figures {figures}: LaTeX cannot read a path that contains % # {{ }} \\ or ".')
