from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import click

from svmcli.cli import console
from svmcli.cli.options import (
    FILE_PATH,
    PARAM_ATTRIBUTES,
    TrainingInputs,
    build_fit_options,
    describe_fit_options,
    json_option,
    make_option,
    make_training_options,
)
from svmcli.errors import FormulationError

if TYPE_CHECKING:
    from svmcli.analysis.formulation_check import FormulationReport


@click.command("check-formulation")
@click.argument("formulation_path", metavar="FILE.py", type=FILE_PATH)
@make_option("param", **PARAM_ATTRIBUTES)
@json_option
@make_training_options(exclude=describe_fit_options().keys() - {"seed"}, requires_data=False)
def check_formulation(
    formulation_path: str, param: Mapping[str, str], as_json: bool, inputs: TrainingInputs
) -> None:
    """Test a formulation on random problems.

    It checks convexity, feasibility and strong duality. With DATA, the problems are samples of its rows.
    The file is executed.

    \b
    Example:
      svmcli check-formulation pinball_svm.py --param tau=0.2
    """
    options = build_fit_options(formulation_path, param, seed=inputs.options.seed)
    dataset = None if inputs.data_path is None else replace(inputs, options=options).load_dataset()
    from svmcli.analysis import formulation_check
    from svmcli.report.layout import format_json

    try:
        report = formulation_check.check_formulation(options, dataset, inputs.runtime)
    except FormulationError as error:
        assert options.formulation
        if dataset or not any(
            map(options.formulation.declaration.uses_argument, ("columns", "feature_names"))
        ):
            raise
        raise FormulationError(
            t"{error} (The columns are synthetic; give DATA to test with real ones.)"
        ) from None
    console.print_result(format_json(asdict(report)) if as_json else _format_report(report))


def _format_report(report: FormulationReport) -> str:
    from svmcli.report.layout import escape_control_characters, format_field, format_parameters
    from svmcli.training.general import LIMIT_DESCRIPTION

    solved_count = report.problems - report.infeasible_problems
    qualifier = ", unless the declared dual has the standard form" * (report.dual == "declared")
    fields = {
        "Parameters": format_parameters(report.parameters) or "none",
        "Convexity": "a convex quadratic program",
        "Feasibility": f"{solved_count} of {report.problems} problems are feasible, and have an optimum",
        "Duality": f"the {report.dual} dual meets the primal; largest relative gap {report.gap:.1g}",
        "Kernels": "linear only: it uses components of w"
        if report.linear_kernel_only
        else "any positive semidefinite",
        "Size": "that of the built-in machines: the dual has the standard form"
        if report.separable
        else f"a general QP{qualifier}: up to {LIMIT_DESCRIPTION}",
    }
    title = escape_control_characters(f"{report.formulation} ({report.task}) passes every check")
    return "\n".join(
        [title, "", *(line for name, text in fields.items() for line in format_field(name, text))]
    )
