import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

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
from svmcli.cli.output import check_outputs, is_stdout, open_binary_output, write_csv_output
from svmcli.errors import DataError
from svmcli.options import ReadOptions
from svmcli.utils.runtime import Runtime

if TYPE_CHECKING:
    import pandas as pd


@click.command()
@model_argument
@data_argument
@make_output_option("FILE", "Write the predictions here instead of to stdout.", default="-")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["csv", "jsonl"]),
    default="csv",
    help="CSV (default), or JSON Lines, which alters no value.",
)
@click.option("--decision", is_flag=True, help="Add the decision value f(x); one for each pair of classes.")
@click.option("--probability", is_flag=True, help="Add p_CLASS for each class.")
@click.option("--deviation", is_flag=True, help="Add the predictive standard deviation of an rvm regression.")
@make_names_option("keep", "Copy these columns of DATA.")
@positive_option
@threshold_option
@missing_option
@jobs_option
@read_options
def predict(
    model_path: str,
    data_path: str,
    output: str,
    output_format: str,
    keep: tuple[str, ...],
    positive: str | None,
    threshold: float | None,
    missing: str | None,
    jobs: int | None,
    read: ReadOptions,
    **optional_columns: bool,
) -> None:
    """Print one prediction for each row.

    \b
    Example:
      svmcli predict model.json new.csv --keep id
    """
    check_outputs({"-o": output}, model_path, data_path)
    from svmcli.data.batches import BatchReader
    from svmcli.model.decision_rule import override_decision_rule
    from svmcli.model.predictor import Predictor
    from svmcli.model.serialization import load_model
    from svmcli.report.jsonl_output import iter_json_lines
    from svmcli.report.tables import PredictionTable

    model = override_decision_rule(load_model(model_path), positive, threshold)
    prints_to_terminal = is_stdout(output) and sys.stdout.isatty()
    progress_callback = None if prints_to_terminal else console.make_progress_callback()
    runtime = Runtime.from_limits(jobs, progress_callback=progress_callback)
    table = PredictionTable(Predictor(model, runtime), **optional_columns)
    reader = BatchReader(data_path, read, model.schema, keep=keep, missing=missing)

    def iter_frames() -> Iterator[pd.DataFrame]:
        row_count = 0
        for batch in reader:
            for frame in table.iter_frames(batch):
                yield frame
                row_count += len(frame)
                runtime.report_progress(f"{row_count:,} rows predicted")
        console.clear_progress()
        console.print_warnings(reader.warnings)
        if not row_count:
            raise DataError(f"{data_path} has no rows to predict.")

    if output_format == "csv":
        write_csv_output(iter_frames(), output)
        return
    with open_binary_output(output) as stream:
        for frame in iter_frames():
            stream.writelines(iter_json_lines(frame))
            stream.flush()
