"""The introduction: the rows, the kernel and the parameters. It does not depend on the solution."""

from collections.abc import Iterator

import numpy as np

from svmcli.explain.document import Block, Heading, Paragraph, Text, parse_inline_text
from svmcli.explain.fit import ExplainedRows
from svmcli.explain.number_format import format_constant, format_exact
from svmcli.registry import PARAMETER_KEY_PREFIX, PARAMETERS
from svmcli.report.layout import format_truncated_list
from svmcli.report.plots.model import select_features
from svmcli.utils.arrays import Indices
from svmcli.utils.formatting import format_count

MAX_LISTED_FEATURE_COUNT = 8
MAX_LISTED_RANGE_COUNT = 6


def build_introduction(fit: ExplainedRows, subtitle: str) -> Iterator[Block]:
    yield Heading(f"{fit.context.spec.title}: {subtitle}", 1)
    yield Paragraph(_describe_rows(fit) + _describe_columns(fit))
    yield Paragraph(_describe_kernel(fit) + _describe_parameters(fit))


def _describe_rows(fit: ExplainedRows) -> Text:
    dataset, template = fit.context.dataset, "{source}: {total}"
    class_count = len(dataset.schema.classes)
    excluded_count = dataset.input_row_count - len(dataset.y)
    if excluded_count:
        template += f", less {excluded_count:,} with a missing value or no weight"
    if class_count > 2:
        template += (
            ". With {class_count} classes, fit trains one machine for each pair. This one uses the "
            "{count} of {names[0]} and {names[1]}, which keep their numbers in the file ({ranges}); "
            "--classes A,B explains another"
        )
    return parse_inline_text(
        template + ". ",
        source=dataset.source,
        total=format_count(dataset.input_row_count, "row"),
        class_count=class_count,
        count=format_count(fit.row_count, "row"),
        names=fit.class_names,
        ranges=_format_ranges(fit.row_numbers),
    )


def _format_ranges(numbers: Indices) -> str:
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    ranges = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(ranges[:MAX_LISTED_RANGE_COUNT]) + " and so on" * (len(runs) > MAX_LISTED_RANGE_COUNT)


def _describe_columns(fit: ExplainedRows) -> Text:
    schema, names = fit.context.dataset.schema, fit.class_names
    template = f"The input $x$ holds the column{'s' * (len(schema.features) > 1)} {{features}}"
    template += (
        "." if fit.context.scaling.is_identity else ", standardised (--no-scale keeps the file's units)."
    )
    if names and names not in (["-1", "1"], ["-1", "+1"]):
        template += (
            " The label is $y = −1$ where {target} is {names[0]}, and $y = +1$ where it is {names[1]}."
        )
    elif schema.has_log_target:
        template += " The target $y$ is the logarithm of the column {target}."
    elif schema.target:
        template += f" The {'label $y = ±1$' if names else 'target $y$'} is the column {{target}}."
    feature_names = [f"log({item.name})" if item.log else item.name for item in schema.features]
    features = format_truncated_list(feature_names, MAX_LISTED_FEATURE_COUNT)
    return parse_inline_text(template, features=features, target=schema.target, names=names)


def _describe_kernel(fit: ExplainedRows) -> Text:
    kernel = fit.context.kernel
    if not kernel.spec.formula:
        return parse_inline_text("The file gives the kernel's values $Kᵢⱼ = k(xᵢ, xⱼ)$. ")
    values = {name: format_constant(getattr(kernel, name)) for name in kernel.spec.parameter_names}
    return parse_inline_text(
        "The kernel is {name}, $k(x, z) = {formula}$"
        + (" with $γ = {gamma}$" if kernel.gamma else "")
        + ", and $Kᵢⱼ = k(xᵢ, xⱼ)$. ",
        name=kernel.name,
        formula=kernel.spec.formula.format(**values).replace("+ -", "− "),
        **values,
    )


def _describe_parameters(fit: ExplainedRows) -> Text:
    parameters = fit.context.parameters
    cost = f"C = {format_exact(parameters['C'])}" if "C" in parameters else None
    if np.isinf(fit.costs).all():
        template = "The margin is hard: $C = ∞$."
    elif (fit.weights == 1).all():
        template = f"Each row's cost is $cᵢ = {cost or 1}$."
    else:
        template = f"Row $i$ has the cost $cᵢ$, which is {f'${cost}$ times ' if cost else ''}its weight."
    values = {name: value for name, value in parameters.items() if name not in ("C", "lambda")}
    if fit.context.options.formulation:  # The names and the values are the user's text.
        equations = [f"{name.removeprefix(PARAMETER_KEY_PREFIX)} = {value}" for name, value in values.items()]
        return parse_inline_text(template + " Also, {text}." * bool(values), text=", ".join(equations))
    for name, value in values.items():
        number = format_exact(value) if name == "nu" else format_constant(value)
        template += f" Also, ${PARAMETERS[name].symbol} = {number}$."
    return parse_inline_text(template)


def describe_figure(fit: ExplainedRows) -> Text:
    """Return the caption of the figure of the fit."""
    schema = fit.model.schema
    feature_count = len(select_features(fit.model))
    if not feature_count:
        template = (
            "The inputs cannot be drawn, so each point is a row's "
            + {
                "classification": "multiplier against its margin $yᵢfᵢ$",
                "regression": "coefficient against its residual $yᵢ − fᵢ$",
                "unsupervised": "multiplier against its value $fᵢ$",
            }[schema.task]
        )
    elif feature_count == 2 and schema.task != "regression":
        template = "The rows and the boundary $f(x) = 0$ over {features}, in the file's units"
    elif fit.class_names:
        template = "The function $f$ over {features}, in the file's units, and the rows on it"
    else:
        template = "The rows and the function $f$ over {features}, in the file's units"
    template += ", with the support vectors marked." if fit.plot_data.distinguishes_vectors else "."
    return parse_inline_text(template, features=" and ".join(schema.feature_names[:feature_count]))
