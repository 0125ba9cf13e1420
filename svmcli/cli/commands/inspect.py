from functools import partial

import click
from click.core import ParameterSource

from svmcli.cli import console
from svmcli.cli.options import (
    data_argument,
    jobs_option,
    json_option,
    make_option,
    missing_option,
    model_argument,
    plot_option,
    read_options,
)
from svmcli.cli.output import check_outputs, save_figure
from svmcli.errors import Option, OptionError
from svmcli.options import ReadOptions
from svmcli.registry import METRICS
from svmcli.utils.runtime import Runtime

MAX_REPEAT_COUNT = 1000
_INTEGER_ATTRIBUTES = {"metavar": "N", "show_default": True}


@click.command()
@model_argument
@data_argument
@make_option(
    "row",
    "Explain the prediction for this data row, counted from 1.",
    type=click.IntRange(min=1),
    metavar="N",
)
@make_option(
    "metric",
    "The score that a permutation degrades. Default: accuracy or r2.",
    type=click.Choice([name for names in METRICS.values() for name in names]),
)
@make_option(
    "repeats",
    "Permutations of each column.",
    type=click.IntRange(1, MAX_REPEAT_COUNT),
    default=5,
    **_INTEGER_ATTRIBUTES,
)
@make_option("seed", "Random seed.", type=click.IntRange(min=0), default=0, **_INTEGER_ATTRIBUTES)
@make_option(
    "top", "Entries to list and plot.", type=click.IntRange(min=1), default=20, **_INTEGER_ATTRIBUTES
)
@json_option
@plot_option
@missing_option
@jobs_option
@read_options
def inspect(
    model_path: str,
    data_path: str,
    row: int | None,
    metric: str | None,
    repeats: int,
    seed: int,
    top: int,
    as_json: bool,
    plot_path: str | None,
    missing: str | None,
    jobs: int | None,
    read: ReadOptions,
) -> None:
    """Rank columns by importance, or explain one prediction.

    \b
    Example:
      svmcli inspect model.json test.csv --plot importance.png
      svmcli inspect model.json new.csv --row 7
    """
    for name in ("metric", "repeats", "seed") if row else ():
        if click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT:
            raise OptionError(t"{Option(name)} has no effect with {Option('row')}; remove it.")
    check_outputs({"--plot": plot_path}, model_path, data_path)
    from svmcli.analysis.contributions import explain_row, find_row
    from svmcli.analysis.importance import compute_importances
    from svmcli.data.batches import BatchReader
    from svmcli.model.predictor import Predictor
    from svmcli.model.serialization import load_model
    from svmcli.report import inspection
    from svmcli.report.layout import format_json

    model = load_model(model_path)
    predictor = Predictor(
        model, Runtime.from_limits(jobs, progress_callback=console.make_progress_callback())
    )
    reader = BatchReader(data_path, read, model.schema, with_target=not row, missing=missing)
    if row:
        report = inspection.build_row_json(explain_row(predictor, find_row(reader, row), row), top)
        text = inspection.format_row_report(model, report, top)
    else:
        try:
            result = compute_importances(predictor, reader, metric, repeats, seed)
        finally:
            console.print_warnings(reader.warnings)
        console.print_warnings(result.warnings)
        report = inspection.build_importance_json(result) | {"notes": [*reader.warnings, *result.warnings]}
        text = inspection.format_importance_report(result, top)
    if plot_path:
        from svmcli.report.plots.importance import render_importance_figure, render_row_figure

        if row:
            save_figure(plot_path, partial(render_row_figure, max_count=top), report)
        else:
            save_figure(plot_path, partial(render_importance_figure, max_count=top), result)
    console.print_result(format_json(report) if as_json else text)
