import click

from svmcli.cli import console
from svmcli.cli.options import (
    TrainingInputs,
    json_option,
    make_parameter_list_options,
    make_training_options,
    plot_option,
)
from svmcli.cli.output import check_outputs, save_figure, write_csv_output
from svmcli.errors import OptionError
from svmcli.registry import PARAMETERS


@click.command()
@plot_option
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print the steps as CSV, at full precision.")
@make_parameter_list_options(
    {
        "C": "The value of C at each step. Default: eleven, over five decades set by the kernel's scale.",
        "lam": PARAMETERS["lam"].help,
    }
)
@make_training_options(
    exclude=("C", "lam", "nu", "rank", "probability", "positive", "threshold", "seed", "formulation", "param")
)
def path(
    inputs: TrainingInputs,
    plot_path: str | None,
    as_json: bool,
    as_csv: bool,
    C: tuple[float, ...],
    lam: tuple[float, ...],
) -> None:
    """Compute the regularization path over a range of C.

    Each step gives the norm, the margin, the empirical risk, and the bounds and estimates of the
    leave-one-out error that need no refit. It takes svc, svr and rn, on up to 6,000 rows.

    \b
    Example:
      svmcli path data.csv --plot path.png
    """
    options = inputs.options
    if C and lam:
        options.with_parameters(C=C[0], lam=lam[0])  # Raises OptionError, as for fit.
    if as_json and as_csv:
        raise OptionError("give --json or --csv, not both.")
    requested = [options.with_parameters(**{"C" if C else "lam": value}) for value in C or lam]
    check_outputs({"--plot": plot_path}, inputs.data_path)
    from svmcli.analysis.path import check_path_options, compute_path
    from svmcli.report.layout import format_json
    from svmcli.report.path import build_path_frame, build_path_json, format_path_report

    check_path_options(options)
    result = compute_path(inputs.load_dataset(), options, requested, inputs.runtime)
    console.print_warnings(result.warnings)
    if plot_path:
        from svmcli.report.plots.analysis import render_path_figure

        save_figure(plot_path, render_path_figure, result)
    if as_csv:
        write_csv_output([build_path_frame(result)], "-")
    else:
        console.print_result(format_json(build_path_json(result)) if as_json else format_path_report(result))
