from dataclasses import replace

import click

from svmcli.cli import console
from svmcli.cli.options import (
    TrainingInputs,
    group_option,
    json_option,
    make_option,
    make_output_option,
    make_training_options,
    time_ordered_option,
)
from svmcli.cli.output import check_outputs, is_stdout, write_outputs
from svmcli.errors import OptionError
from svmcli.options import MAX_FOLD_COUNT


@click.command()
@make_output_option("MODEL", "Save the model; - sends it to stdout and the report to stderr.")
@json_option
@make_option(
    "cv",
    "Also report the scores of N-fold cross-validation.",
    type=click.IntRange(2, MAX_FOLD_COUNT),
    metavar="N",
)
@group_option
@time_ordered_option
@make_training_options()
def fit(
    inputs: TrainingInputs, output: str | None, as_json: bool, cv: int | None, time_ordered: bool
) -> None:
    """Train a machine, and report its scores and certificate.

    \b
    Example:
      svmcli fit data.csv --kind svr --cv 5 -o model.json
    """
    options = replace(inputs.options, time_ordered=time_ordered)
    if time_ordered and not (cv or options.probability):
        raise OptionError("--time-ordered selects the folds of --cv or --probability; add one of them.")
    check_outputs({"-o": output}, *inputs.input_paths)
    dataset = inputs.load_dataset()
    from svmcli.model.scoring import build_score_warnings
    from svmcli.model.serialization import serialize_model
    from svmcli.report.fit import build_fit_json, format_fit_report
    from svmcli.report.layout import format_json
    from svmcli.training.folds import make_folds
    from svmcli.training.pipeline import train_model

    folds = make_folds(dataset, cv, time_ordered, options.seed, "cv") if cv else None
    result = train_model(dataset, options, inputs.runtime)
    console.print_warnings(result.training_warnings)
    scores = {"training": result.compute_training_score()}
    warnings = build_score_warnings(scores["training"])
    if folds:
        from svmcli.tuning.cross_validation import cross_validate

        validation = cross_validate(dataset, options, folds, inputs.runtime)
        scores["cross_validation"] = validation.report
        warnings += validation.warnings
    console.print_warnings(warnings)
    if output:
        write_outputs({output: [serialize_model(result.model)]})
    if as_json:
        report = format_json(build_fit_json(result, scores) | {"notes": [*result.warnings, *warnings]})
    else:
        report = format_fit_report(result, scores)
    console.print_result(report, to_stderr=is_stdout(output))
