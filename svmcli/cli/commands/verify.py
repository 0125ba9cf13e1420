import sys
from typing import TYPE_CHECKING

import click

from svmcli.cli import console
from svmcli.cli.options import FILE_PATH, TrainingInputs, json_option, make_training_options
from svmcli.cli.output import check_outputs
from svmcli.errors import OptionError

if TYPE_CHECKING:
    from svmcli.analysis.verification.result import Verification


@click.command()
@click.option(
    "--solution",
    "solution_path",
    metavar="FILE",
    type=FILE_PATH,
    help="A CSV file with the columns row, and alpha or coefficient. Absent rows are 0.",
)
@click.option("--b", "b_text", metavar="X", help="The solution's b. Default: any b that is optimal.")
@click.option("--model", "model_path", metavar="MODEL", type=FILE_PATH, help="A model trained on DATA.")
@json_option
@make_training_options()
def verify(
    inputs: TrainingInputs,
    solution_path: str | None,
    b_text: str | None,
    model_path: str | None,
    as_json: bool,
) -> None:
    """Check multipliers, or a saved model, against the data.

    The exit code is 0 if they are optimal. Otherwise it is 1, and the report names each violated condition.
    For --solution, the options of fit define the problem; a model records its own.

    \b
    Example:
      svmcli verify data.csv --kernel linear --no-scale --solution answer.csv --b -1
      svmcli verify data.csv --model model.json
    """
    if solution_path is not None and model_path is None:
        check_outputs({}, inputs.data_path, solution_path)
        result = _verify_solution_file(inputs, solution_path, b_text)
    elif model_path is not None and solution_path is None:
        if b_text is not None:
            raise OptionError("a model has its own b; remove --b.")
        check_outputs({}, inputs.data_path, model_path)
        result = _verify_model_file(inputs, model_path)
    else:
        raise OptionError("give either --solution FILE or --model MODEL.")
    from svmcli.report.layout import format_json
    from svmcli.report.verification import build_verification_json, format_verification_report

    console.print_result(
        format_json(build_verification_json(result)) if as_json else format_verification_report(result)
    )
    if not result.is_optimal:
        sys.exit(1)


def _verify_solution_file(inputs: TrainingInputs, path: str, b_text: str | None) -> Verification:
    from svmcli.data.solution_file import parse_written_number, read_solution_file

    b = None if b_text is None else parse_written_number(b_text)
    if b is None and b_text is not None:
        raise OptionError(f"--b must be a number such as -0.5 or -1/2, not {b_text!r}.")
    solution, dataset = read_solution_file(path, inputs.read.encoding), inputs.load_dataset()
    from svmcli.analysis.verification.solution import verify_solution

    return verify_solution(dataset, inputs.options, inputs.runtime, solution, b)


def _verify_model_file(inputs: TrainingInputs, path: str) -> Verification:
    from svmcli.analysis.verification.saved_data import attach_columns, load_training_data
    from svmcli.analysis.verification.saved_model import check_verifiable, verify_model
    from svmcli.model.serialization import load_model

    model = load_model(path)
    check_verifiable(model, inputs.options)
    dataset = load_training_data(inputs.data_path, inputs.read, inputs.columns, model)
    if (formulation := inputs.options.formulation) and formulation.declaration.uses_argument("columns"):
        dataset = attach_columns(dataset, inputs.data_path, inputs.read)
    return verify_model(model, dataset, inputs.options, inputs.runtime)
