import click

from svmcli.cli.options import csv_output_option, model_argument
from svmcli.cli.output import check_outputs, write_csv_output


@click.command()
@model_argument
@csv_output_option
def vectors(model_path: str, output: str) -> None:
    """List a model's support vectors, as CSV.

    \b
    Example:
      svmcli vectors model.json
    """
    check_outputs({"-o": output}, model_path)
    from svmcli.model.serialization import load_model
    from svmcli.report.tables import iter_vector_frames

    write_csv_output(iter_vector_frames(load_model(model_path)), output)
