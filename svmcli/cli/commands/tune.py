from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

from svmcli.cli import console
from svmcli.cli.options import (
    TrainingInputs,
    build_param_axes,
    group_option,
    json_option,
    make_option,
    make_output_option,
    make_parameter_list_options,
    make_training_options,
    param_list_option,
    plot_option,
    time_ordered_option,
)
from svmcli.cli.output import check_outputs, is_stdout, save_figure, write_outputs
from svmcli.errors import Option, OptionError
from svmcli.options import FIT_CHOICES, FitOptions, SearchOptions, check_range
from svmcli.registry import METRICS, PARAMETERS

# The help of every tunable parameter. Those that have a default grid axis describe it instead.
_AXIS_HELP = {name: spec.help for name, spec in PARAMETERS.items() if spec.is_tunable} | {
    "C": "Costs of errors to try. Default: powers of 10 around the default of fit.",
    "gamma": "Kernel scales to try. Default: powers of 4 around the default of fit.",
    "nu": "Values of nu to try. Default: six feasible values for nu-svc, and 0.5 for nu-svr.",
}


def _parse_choices(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> tuple[str, ...]:
    choice = click.Choice(FIT_CHOICES[option.name or ""])
    items = " ".join(texts).replace(",", " ").split() or texts
    return tuple(dict.fromkeys(choice.convert(item, option, context) for item in items))


def _make_choice_list_option(name: str, help: str) -> Callable[..., Any]:
    choices = FIT_CHOICES[name]
    return make_option(
        name,
        f"{help}: {', '.join(choices)}. Default: as in fit.",
        multiple=True,
        callback=_parse_choices,
        shell_complete=lambda context, option, prefix: [item for item in choices if item.startswith(prefix)],
        metavar="A,B",
    )


@click.command()
@make_output_option("MODEL", "Save the best model; - sends it to stdout and the report to stderr.")
@plot_option
@json_option
@_make_choice_list_option("kernel", "Kernels to try")
@_make_choice_list_option("loss", "Losses to try")
@make_parameter_list_options(_AXIS_HELP)
@param_list_option
@make_option("quantile", PARAMETERS["quantile"].help, type=float, metavar="X")
@make_option("tune_threshold", "Also choose the --threshold of two classes on the test folds.", is_flag=True)
@make_option(
    "folds",
    f"Number of cross-validation folds. Default: {SearchOptions.folds}.",
    type=int,
    default=SearchOptions.folds,
    metavar="N",
)
@group_option
@time_ordered_option
@make_option(
    "metric",
    "Default: accuracy or r2; balanced-accuracy with --tune-threshold; mae if the target has extreme "
    "outliers; pinball for --loss quantile.",
    type=click.Choice([name for names in METRICS.values() for name in names]),
)
@make_option("scheduler", "Run the folds on this Dask cluster.", metavar="ADDRESS")
@make_training_options(exclude=(*_AXIS_HELP, "kernel", "loss", "param", "quantile"))
def tune(
    inputs: TrainingInputs, output: str | None, plot_path: str | None, as_json: bool, **search_arguments: Any
) -> None:
    """Cross-validate a grid, and fit the best candidate.

    \b
    Example:
      svmcli tune data.csv --kernel rbf,linear -C 1,10,100 -o model.json
    """
    options, search = _build_search_options(inputs.options, **search_arguments)
    check_outputs({"-o": output, "--plot": plot_path}, *inputs.input_paths)
    dataset = replace(inputs, options=options).load_dataset()
    from svmcli.model.scoring import build_score_warnings
    from svmcli.model.serialization import serialize_model
    from svmcli.report.layout import format_json
    from svmcli.report.tuning import build_tuning_json, format_tuning_report
    from svmcli.tuning.search import search_grid

    result = search_grid(dataset, options, search, inputs.runtime)
    scores = {"training": result.training_result.compute_training_score()}
    warnings = [*result.warnings, *build_score_warnings(scores["training"])]
    console.print_warnings([*result.training_result.training_warnings, *warnings])
    if output:
        write_outputs({output: [serialize_model(result.training_result.model)]})
    if plot_path:
        from svmcli.report.plots.tuning import render_tuning_figure

        save_figure(plot_path, render_tuning_figure, result)
    if as_json:
        notes = [*result.training_result.warnings, *warnings]
        report = format_json(build_tuning_json(result, scores) | {"notes": notes})
    else:
        report = format_tuning_report(result, scores)
    console.print_result(report, to_stderr=is_stdout(output))


def _build_search_options(
    options: FitOptions,
    kernel: tuple[str, ...],
    loss: tuple[str, ...],
    param: dict[str, str],
    quantile: float | None,
    **arguments: Any,
) -> tuple[FitOptions, SearchOptions]:
    """Validate what needs no data. A single kernel or loss is an option of every fit, not a list."""
    if options.task == "unsupervised":
        raise OptionError(f"--kind {options.kind} has no target to score against, so it cannot be tuned.")
    if arguments["tune_threshold"] and options.threshold is not None:
        raise OptionError("give --threshold or --tune-threshold, not both.")
    choices: dict[str, Any] = {"kernel": kernel, "loss": loss}
    options = replace(options, **{name: values[0] for name, values in choices.items() if len(values) == 1})
    kernels, losses = (values if len(values) > 1 else () for values in choices.values())
    axes = {name: values for name in _AXIS_HELP if (values := arguments.pop(name))}
    if quantile is not None and losses:
        axes["quantile"] = (quantile,)
    else:
        options = options.with_parameters(quantile=quantile)
    for name, values in axes.items():
        for value in values:
            if kernels or losses:
                check_range(name, value, PARAMETERS[name].range)
            else:
                options.with_parameters(**{name: value})
    for name, values in build_param_axes(options, param).items():
        if axes.setdefault(name, values) is not values:
            raise OptionError(t"{Option('param')} and {Option(name)} both set {name}; remove one.")
    return options, SearchOptions(axes, kernels=kernels, losses=losses, **arguments)
