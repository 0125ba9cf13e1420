"""The click options that commands share. Each group of options reaches a command as one object."""

import csv
import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import click

from svmcli.cli import console
from svmcli.cli.output import get_figure_format
from svmcli.cli.watchdog import watchdog
from svmcli.errors import Option, OptionError
from svmcli.options import (
    DEFAULT_MEMORY_MB,
    FIT_CHOICES,
    INPUT_FORMATS,
    MISSING_POLICIES,
    ClassWeight,
    ColumnOptions,
    FitOptions,
    ReadOptions,
    get_flag,
)
from svmcli.registry import KIND_SYNONYMS, MACHINES, PARAMETERS, ParameterValue, Task, find_machine
from svmcli.utils.runtime import Runtime

if TYPE_CHECKING:
    from svmcli.data.dataset import Dataset

type Command = Callable[..., Any]
type Decorator = Callable[[Command], Command]

# click does not check that the file exists: the readers give more specific errors.
FILE_PATH = click.Path(allow_dash=True, readable=False)


def _parse_names(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    return _split_names(values)


def _split_names(values: tuple[str, ...]) -> tuple[str, ...]:
    """Parse each value as a CSV record, so that quotes protect a comma within a name."""
    records = csv.reader(" ".join(value.splitlines()) for value in values)
    return tuple(name.strip() for record in records for name in record if name.strip())


def _parse_class_weight(context: click.Context, option: click.Parameter, text: str | None) -> ClassWeight:
    if text is None or text == "balanced":
        return text
    try:
        pairs = [pair.rsplit("=", 1) for pair in _parse_names(context, option, (text,))]
        return {label.strip(): float(factor) for label, factor in pairs}
    except ValueError:
        raise click.BadParameter(f"expected balanced, or factors such as a=2,b=1, not {text!r}.") from None


def _parse_parameter_list(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> tuple[float, ...]:
    value_type, text = PARAMETERS[option.name or ""].value_type, " ".join(texts)
    try:
        if (items := text.replace(",", " ").split()) or not texts:
            return tuple(map(value_type, items))
    except ValueError:
        pass
    example = "2,3" if value_type is int else "0.1,1,10"
    raise click.BadParameter(f"expected a list such as {example}, not {text!r}.")


def _parse_assignments(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    assignments: dict[str, str] = {}
    for text in texts:
        name, separator, value = map(str.strip, text.partition("="))
        if not (name and separator):
            raise click.BadParameter(f"expected NAME=VALUE, such as tau=0.5, not {text!r}.")
        if name in assignments:
            raise click.BadParameter(f"{name} is set twice.")
        assignments[name] = value
    return assignments


def _check_positive(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter(f"{value} is not a positive number.")
    return value


def _check_figure_path(context: click.Context, option: click.Parameter, path: str | None) -> str | None:
    if path is not None and not context.resilient_parsing:
        get_figure_format(path)
    return path


def make_option(name: str, help: str, **attributes: Any) -> Decorator:
    """Return the option for the keyword `name`, under the flag that messages give it."""
    flag = get_flag(name)
    if flag.startswith("--no-"):
        attributes |= {"flag_value": False, "default": True}
    return click.option(flag, name, help=help, **attributes)


def make_names_option(name: str, help: str) -> Decorator:
    return make_option(name, help, metavar="A,B", multiple=True, callback=_parse_names)


def make_output_option(metavar: str, help: str, **attributes: Any) -> Decorator:
    return click.option("-o", "--output", metavar=metavar, type=FILE_PATH, help=help, **attributes)


def make_parameter_list_options(help_by_name: Mapping[str, str]) -> Decorator:
    """Return options that each take a list of values for a parameter in `PARAMETERS`."""
    return _compose_decorators(
        [
            make_option(name, help, multiple=True, callback=_parse_parameter_list, metavar="X,Y")
            for name, help in help_by_name.items()
        ]
    )


def _compose_decorators(decorators: Sequence[Decorator]) -> Decorator:
    """Return the equivalent of writing `decorators` above a function, in this order."""
    return lambda command: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


def _group_options(
    keyword: str, build: Callable[..., Any], names: Collection[str], options: Sequence[Decorator]
) -> Decorator:
    """Add `options` to a command, and replace its arguments in `names` by `keyword=build(**arguments)`."""

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def invoke_command(**arguments: Any) -> Any:
            grouped = {name: arguments.pop(name) for name in names if name in arguments}
            return command(**arguments, **{keyword: build(**grouped)})

        return _compose_decorators(options)(invoke_command)

    return decorate_command


def _get_field_names(dataclass_type: Any) -> list[str]:
    return [field.name for field in fields(dataclass_type)]


data_argument = click.argument("data_path", metavar="DATA", type=FILE_PATH)
optional_data_argument = click.argument("data_path", metavar="[DATA]", type=FILE_PATH, required=False)
model_argument = click.argument("model_path", metavar="MODEL", type=FILE_PATH)
csv_output_option = make_output_option("FILE", "Write the CSV here instead of to stdout.", default="-")
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the report as JSON, at full precision."
)
plot_option = click.option(
    "--plot",
    "plot_path",
    metavar="FILE",
    type=FILE_PATH,
    callback=_check_figure_path,
    help="Also save a figure: .png, .svg or .pdf.",
)
PARAM_ATTRIBUTES: dict[str, Any] = {
    "help": "Set a keyword argument of the formulation; repeatable.",
    "multiple": True,
    "callback": _parse_assignments,
    "metavar": "NAME=VALUE",
}
param_list_option = make_option(
    "param",
    **PARAM_ATTRIBUTES | {"help": "Values to try for an argument of the formulation.", "metavar": "NAME=X,Y"},
)
group_option = make_option("group", "Keep rows that share this column's value in one fold.", metavar="COL")
time_ordered_option = make_option(
    "time_ordered", "Train each fold on the rows that precede it in the file.", is_flag=True
)
jobs_option = make_option("jobs", "Cores to use. Default: all.", type=click.IntRange(min=1), metavar="N")
missing_option = make_option(
    "missing",
    "Policy for a missing value or an unseen category. Default: as in training.",
    type=click.Choice(MISSING_POLICIES),
)

read_options = _group_options(
    "read",
    ReadOptions,
    _get_field_names(ReadOptions),
    [
        make_option("sep", "Field separator, such as ';' or tab. Default: detected.", metavar="MARK"),
        make_option("decimal", "Decimal mark, '.' or ','. Default: detected.", metavar="MARK"),
        make_option("thousands", "Thousands mark: '.', ',', \"'\" or space.", metavar="MARK"),
        make_names_option("na", "Additional strings that mean a missing value."),
        make_option("encoding", "Text encoding, such as cp1252. Default: UTF-8.", metavar="NAME"),
        make_option("skip_rows", "Lines to skip before the header.", type=int, metavar="N"),
        make_option("header", "The first line is data."),
        make_option("input_format", "Default: detected.", type=click.Choice(INPUT_FORMATS)),
        make_option(
            "index_base",
            "First index of a LIBSVM file. Default: detected in training, and recorded in the model.",
            type=int,
            metavar="0|1",
        ),
        make_option("date_format", "Format of dates, such as %d/%m/%Y. Default: detected.", metavar="FORMAT"),
        make_option("sheet", "The worksheet of an .xlsx file.", metavar="NAME"),
    ],
)

# The group also receives --group from a command that declares it.
_column_options = _group_options(
    "columns",
    ColumnOptions,
    _get_field_names(ColumnOptions),
    [
        make_option("target", "The column to predict. Default: the last.", metavar="COL"),
        make_names_option("features", "Use only these columns."),
        make_names_option("ignore", "Exclude these columns."),
        make_names_option("categorical", "Read these columns as categories."),
        make_names_option("calendar", "Add weekday and season features for these date columns."),
        make_names_option("log", "Take the logarithm of these features, or of the target."),
        make_option("weight", "Row weights; a weight of 2 equals a duplicate row.", metavar="COL"),
        make_option(
            "missing",
            "For a missing number: impute the mean (default), drop the row, or stop with an error.",
            type=click.Choice(MISSING_POLICIES),
            default=ColumnOptions.missing,
        ),
        make_option("keep_sentinels", "Accept sentinel values such as -999 as data.", is_flag=True),
    ],
)


def _build_runtime(
    jobs: int | None = None, memory: float | None = None, time_limit: float | None = None
) -> Runtime:
    runtime = Runtime.from_limits(jobs, memory, time_limit, console.make_progress_callback())
    watchdog.start(runtime.deadline)
    return runtime


_runtime_options = _group_options(
    "runtime",
    _build_runtime,
    ("jobs", "memory", "time_limit"),
    [
        make_option(
            "time_limit",
            "Exit with code 3 after this time. Default: none.",
            type=float,
            callback=_check_positive,
            metavar="SECONDS",
        ),
        make_option(
            "memory",
            f"Megabytes for kernel values. Default: {DEFAULT_MEMORY_MB}.",
            type=float,
            callback=_check_positive,
            metavar="MB",
        ),
        jobs_option,
    ],
)


def describe_fit_options() -> dict[str, dict[str, Any]]:
    """Return the click attributes of each field and parameter of `FitOptions`, in the order of the help."""
    default_losses = ", ".join(
        f"{spec.loss} for {spec.kind}" for spec in MACHINES if spec.loss and spec is find_machine(spec.kind)
    )
    defaults = FitOptions()
    options: dict[str, dict[str, Any]] = {
        "kind": {"help": "The machine. Default: svc or svr, by the target."},
        "kernel": {"help": f"Default: {defaults.kernel_spec.name}."},
        "loss": {"help": f"Default: {default_losses}."},
        "formulation": {
            "help": "Train the machine that this Python file declares in CVXPY. The file is executed.",
            "type": FILE_PATH,
            "metavar": "FILE.py",
        },
        "param": PARAM_ATTRIBUTES,
        "operator": {"help": f"Regularization operator of an rn. Default: {defaults.operator_spec.name}."},
        "form": {"help": "The problem to solve. Default: auto, the dual."},
        "route": {"help": "Solve the full problem, or a sequence of working sets. Default: auto, by size."},
        "solver": {
            "help": "The QP solver. Default: auto, which is OSQP up to 10,000 rows, then the fastest."
        },
        **{
            name: {
                "help": spec.help,
                "type": spec.value_type,
                "metavar": "N" if spec.value_type is int else "X",
            }
            for name, spec in PARAMETERS.items()
        },
        "tol": {
            "help": f"Tolerance on the relative duality gap and the KKT violation. Default: {defaults.tol}.",
            "type": float,
            "metavar": "X",
        },
        "rank": {
            "help": "Train on a Nystroem approximation of the kernel with at most M vectors.",
            "type": int,
            "metavar": "M",
        },
        "seed": {"help": f"Random seed. Default: {defaults.seed}.", "type": int, "metavar": "N"},
        "class_weight": {
            "help": "Factors on each class's cost.",
            "callback": _parse_class_weight,
            "metavar": "balanced|A=2,B=1",
        },
        "bias": {"help": "Fix b = 0."},
        "scale": {"help": "Do not standardise the features."},
        "probability": {
            "help": "Also calibrate probabilities; the label maximises probability x class weight.",
            "is_flag": True,
        },
        "positive": {
            "help": "The class that binary metrics and --threshold describe. Default: the minority.",
            "metavar": "CLASS",
        },
        "threshold": {
            "help": "Predict the positive class from this probability; without probabilities, the later "
            "class where f exceeds this.",
            "type": float,
            "metavar": "X",
        },
    }
    for name, choices in FIT_CHOICES.items():
        options[name]["type"] = click.Choice([*choices, *(KIND_SYNONYMS if name == "kind" else ())])
    return options


def build_fit_options(
    formulation: str | None = None, param: Mapping[str, str] | None = None, **arguments: Any
) -> FitOptions:
    parameters = {name: arguments.pop(name, None) for name in PARAMETERS}
    given = {name: value for name, value in arguments.items() if value is not None}
    if formulation is not None:
        from svmcli.training.declaration import load_formulation

        given["formulation"] = load_formulation(formulation)
    options = FitOptions(parameters=parameters, **given)
    return options.with_parameters(**dict(_convert_param(options, *item) for item in (param or {}).items()))


def _convert_param(options: FitOptions, name: str, text: str) -> tuple[str, ParameterValue]:
    if not options.formulation:
        raise OptionError(
            t"{Option('param')} sets an argument of a {Option('formulation')}, but none is given."
        )
    key, value = options.formulation.declaration.convert_parameter(name, text)
    if key in options.parameters:
        raise OptionError(t"{Option('param')} and {Option(key)} both set {name}; remove one.")
    return key, value


def build_param_axes(options: FitOptions, param: Mapping[str, str]) -> dict[str, tuple[ParameterValue, ...]]:
    """Return the values of each list of `param_list_option`, by its name in `FitOptions.parameters`."""
    axes = {}
    for name, text in param.items():
        pairs = [_convert_param(options, name, item) for item in _split_names((text,)) or ("",)]
        axes[pairs[0][0]] = tuple(value for _, value in pairs)
    return axes


@dataclass(frozen=True)
class TrainingInputs:
    """The arguments of every command that trains."""

    data_path: str
    options: FitOptions
    columns: ColumnOptions
    read: ReadOptions
    runtime: Runtime

    @property
    def input_paths(self) -> list[str]:
        """The files that no output may overwrite."""
        formulation = self.options.formulation
        return [self.data_path, *([formulation.declaration.path] if formulation else [])]

    def load_dataset(self, task: Task | None = None) -> Dataset:
        """Read the data for `task`, by default that of `options`, and print the reader's warnings."""
        from svmcli.data.dataset import load_dataset

        formulation = self.options.formulation
        columns = replace(
            self.columns,
            keep_all=self.options.kernel == "precomputed",
            keep_columns=bool(formulation and formulation.declaration.uses_argument("columns")),
        )
        dataset = load_dataset(self.data_path, self.read, columns, task or self.options.task, self.options)
        console.print_warnings(dataset.warnings)
        return dataset


def make_training_options(exclude: Collection[str] = (), requires_data: bool = True) -> Decorator:
    """Add DATA and the training options, which the command receives as `inputs: TrainingInputs`.

    `exclude` names the fit options that the command does not use, or declares itself.
    Unless `requires_data`, DATA is optional and `inputs.data_path` may be None.
    """
    included = {name: value for name, value in describe_fit_options().items() if name not in exclude}
    declarations = [make_option(name, **attributes) for name, attributes in included.items()]
    return _compose_decorators(
        [
            data_argument if requires_data else optional_data_argument,
            _group_options("options", build_fit_options, included, declarations),
            _column_options,
            read_options,
            _runtime_options,
            _group_options("inputs", TrainingInputs, _get_field_names(TrainingInputs), []),
        ]
    )
