import click

from svmcli.cli import console
from svmcli.cli.decision_options import positive_option, threshold_option
from svmcli.cli.options import (
    data_argument,
    jobs_option,
    json_option,
    missing_option,
    model_argument,
    plot_option,
    read_options,
)
from svmcli.cli.output import check_outputs, save_figure
from svmcli.options import ReadOptions
from svmcli.utils.runtime import Runtime


@click.command()
@model_argument
@data_argument
@json_option
@plot_option
@positive_option
@threshold_option
@missing_option
@jobs_option
@read_options
def score(
    model_path: str,
    data_path: str,
    as_json: bool,
    plot_path: str | None,
    positive: str | None,
    threshold: float | None,
    missing: str | None,
    jobs: int | None,
    read: ReadOptions,
) -> None:
    """Evaluate a model on known targets, beside a baseline.

    \b
    Example:
      svmcli score model.json test.csv --plot curves.png
    """
    check_outputs({"--plot": plot_path}, model_path, data_path)
    from svmcli.data.batches import BatchReader
    from svmcli.model.decision_rule import override_decision_rule
    from svmcli.model.predictor import Predictor
    from svmcli.model.scoring import build_score_warnings, score_batches
    from svmcli.model.serialization import load_model
    from svmcli.report.layout import format_json
    from svmcli.report.score import format_score_report

    model = override_decision_rule(load_model(model_path), positive, threshold)
    runtime = Runtime.from_limits(jobs, progress_callback=console.make_progress_callback())
    reader = BatchReader(data_path, read, model.schema, with_target=True, missing=missing)
    try:
        scorer, scores = score_batches(Predictor(model, runtime), reader)
    finally:
        console.print_warnings(reader.warnings)
    console.print_warnings(warnings := build_score_warnings(scores))
    if plot_path:
        from svmcli.report.plots.scores import render_score_figure

        save_figure(plot_path, render_score_figure, (scorer, scores))
    report = scores | {"notes": [*reader.warnings, *warnings]}
    console.print_result(format_json(report) if as_json else format_score_report(model, scores))
