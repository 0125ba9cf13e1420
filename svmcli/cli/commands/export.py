import click

from svmcli.cli import console
from svmcli.cli.options import FILE_PATH, make_output_option, missing_option, model_argument, read_options
from svmcli.cli.output import check_outputs, open_binary_output, write_csv_output, write_outputs
from svmcli.errors import OptionError
from svmcli.options import ReadOptions


@click.command()
@model_argument
@click.option("--to", type=click.Choice(["libsvm"]), required=True, expose_value=False, help="The format.")
@make_output_option("FILE", "Write here instead of to stdout. The scaling goes to FILE.range.", default="-")
@click.option(
    "--range", "range_path", metavar="FILE", type=FILE_PATH, help="Write the scaling here, for svm-scale -r."
)
@click.option(
    "--legend", is_flag=True, help="Instead of the model, list the names of its labels and indices."
)
@click.option(
    "--data",
    "data_path",
    metavar="DATA",
    type=FILE_PATH,
    help="Instead of the model, write these rows as input for svm-predict.",
)
@click.option("--with-target", is_flag=True, help="Label the rows of --data with their targets, not with 0.")
@missing_option
@read_options
def export(
    model_path: str,
    output: str,
    range_path: str | None,
    legend: bool,
    data_path: str | None,
    with_target: bool,
    missing: str | None,
    read: ReadOptions,
) -> None:
    """Write a model, or its input rows, in LIBSVM's format.

    \b
    Example:
      svmcli export model.json --to libsvm -o model.libsvm
      svmcli export model.json --to libsvm --data new.csv -o new.txt
      svm-predict new.txt model.libsvm predictions.txt
    """
    if range_path == output:
        raise OptionError(f"--range and -o name the same file, {output}.")
    if sum(map(bool, (range_path, legend, data_path))) > 1:
        raise OptionError("give only one of --range, --legend and --data.")
    if not data_path and (with_target or missing or read != ReadOptions()):
        raise OptionError("--with-target, --missing and the options for reading a file require --data.")
    check_outputs({"-o": output}, model_path, *([data_path] if data_path else []))
    from svmcli.model.libsvm_export import LibsvmExporter
    from svmcli.model.serialization import load_model
    from svmcli.report import libsvm

    exporter = LibsvmExporter(load_model(model_path))
    if legend:
        write_csv_output([libsvm.build_legend(exporter)], output)
    elif data_path:
        with open_binary_output(output) as stream:
            warnings = libsvm.write_rows(exporter, data_path, read, stream, with_target, missing)
            stream.flush()
            console.print_warnings(warnings)
    else:
        files = libsvm.ModelFiles(exporter, output, range_path)
        check_outputs({"-o": output, "--range": files.range_path}, model_path)
        console.print_warnings(files.save(write_outputs))
