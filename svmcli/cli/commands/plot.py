import click

from svmcli.cli import console
from svmcli.cli.decision_options import positive_option, threshold_option
from svmcli.cli.options import (
    data_argument,
    jobs_option,
    make_names_option,
    make_output_option,
    missing_option,
    model_argument,
    read_options,
)
from svmcli.cli.output import check_outputs, get_figure_format, write_outputs
from svmcli.options import ReadOptions
from svmcli.utils.runtime import Runtime


@click.command()
@model_argument
@data_argument
@make_output_option("FILE", "The figure: .png, .svg or .pdf.", required=True)
@make_names_option("features", "Plot over these one or two columns, with the others fixed at typical values.")
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Random seed for sampling a large file. Default: 0.",
)
@positive_option
@threshold_option
@missing_option
@jobs_option
@read_options
def plot(
    model_path: str,
    data_path: str,
    output: str,
    features: tuple[str, ...],
    seed: int,
    positive: str | None,
    threshold: float | None,
    missing: str | None,
    jobs: int | None,
    read: ReadOptions,
) -> None:
    """Plot a model with its data and its support vectors.

    One feature gives the curve and its tube; two give the regions, boundary and margins; more give each row's
    margin or residual against its multiplier.

    \b
    Example:
      svmcli plot model.json train.csv -o fit.png
    """
    figure_format = get_figure_format(output)
    check_outputs({"-o": output}, model_path, data_path)
    from svmcli.data.batches import BatchReader
    from svmcli.model.decision_rule import override_decision_rule
    from svmcli.model.predictor import Predictor
    from svmcli.model.serialization import load_model
    from svmcli.report.plots.model import render_model_figure, select_features
    from svmcli.report.plots.plot_data import sample_plot_data

    model = override_decision_rule(load_model(model_path), positive, threshold)
    feature_indices = select_features(model, features)
    reader = BatchReader(data_path, read, model.schema, with_target=True, missing=missing)
    try:
        plot_data, warnings = sample_plot_data(Predictor(model, Runtime.from_limits(jobs)), reader, seed)
    finally:
        console.print_warnings(reader.warnings)
    console.print_warnings(warnings)
    write_outputs({output: [render_model_figure(plot_data, feature_indices, figure_format)]})
