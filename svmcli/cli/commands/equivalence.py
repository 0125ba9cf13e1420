import click

from svmcli.cli import console
from svmcli.cli.options import TrainingInputs, json_option, make_training_options, plot_option
from svmcli.cli.output import check_outputs, save_figure


@click.command()
@plot_option
@json_option
@make_training_options(
    exclude=(
        "nu",
        "delta",
        "quantile",
        "route",
        "solver",
        "rank",
        "tol",
        "class_weight",
        "probability",
        "positive",
        "threshold",
        "formulation",
        "param",
    )
)
def equivalence(inputs: TrainingInputs, plot_path: str | None, as_json: bool) -> None:
    """Test when a regularization network equals an SVM.

    For each operator that applies to the data, or for the one given with --operator, it computes D from the
    operator, fits both machines and compares them. The loss is epsilon unless --loss squared is given.
    It takes a regression of up to 2,000 rows.

    \b
    Example:
      svmcli equivalence data.csv --plot equivalence.png
    """
    check_outputs({"--plot": plot_path}, inputs.data_path)
    from svmcli.analysis.equivalence import check_equivalence_options, compare_operators
    from svmcli.report.equivalence import build_equivalence_json, format_equivalence_report
    from svmcli.report.layout import format_json

    check_equivalence_options(inputs.options)
    result = compare_operators(inputs.load_dataset("regression"), inputs.options, inputs.runtime)
    console.print_warnings(result.warnings)
    if plot_path:
        from svmcli.report.plots.analysis import render_equivalence_figure

        save_figure(plot_path, render_equivalence_figure, result)
    console.print_result(
        format_json(build_equivalence_json(result)) if as_json else format_equivalence_report(result)
    )
