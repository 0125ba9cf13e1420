"""The values that were solved, the kernel matrix, and Mercer's condition."""

from collections.abc import Iterator

import numpy as np

from svmcli.explain.document import Block, Heading, Math, Number, Table, Text, make_paragraph
from svmcli.explain.fit import ExplainedRows
from svmcli.explain.notation import add_subscript
from svmcli.explain.number_format import format_constant, format_constants, format_decimal
from svmcli.explain.sections.rows import Column, build_row_table
from svmcli.utils.arrays import Floats, Indices
from svmcli.utils.linalg import to_dense

MAX_FEATURE_COUNT = 12  # Further features are not listed.
MAX_UNSCALED_FEATURE_COUNT = 2  # The file's values are listed beside this many standardised features.
FILE_DIGITS = 12


def build_data_section(fit: ExplainedRows, indices: Indices) -> Iterator[Block]:
    yield Heading("The data and the kernel")
    if fit.is_small or not fit.context.scaling.is_identity:
        yield from build_data_tables(fit, indices)
    yield make_paragraph(_describe_mercer_condition(fit) + " The kernel matrix is:" * fit.is_small)
    if fit.is_small:
        yield from build_matrix_tables(fit, "K", fit.gram_matrix)


def get_feature_symbols(fit: ExplainedRows) -> list[str]:
    count = fit.context.x.shape[1]
    return [add_subscript("x", index + 1) for index in range(count)] if count > 1 else ["x"]


def build_data_tables(fit: ExplainedRows, indices: Indices) -> Iterator[Block]:
    """List the rows at `indices` as they enter the problem. A precomputed kernel has no features."""
    context = fit.context
    rows = fit.subproblem.row_indices[indices]
    columns = list[Column]()
    names = context.dataset.schema.encoded_names[:MAX_FEATURE_COUNT]
    scaling = context.scaling
    symbols = [] if context.kernel.name == "precomputed" else get_feature_symbols(fit)
    if symbols and not scaling.is_identity:
        yield make_paragraph(
            "Each feature is its column minus the mean, divided by the standard deviation. Both are taken "
            "over all the training rows, with the divisor $n$"
            + (" and the row weights." if (context.dataset.weights != 1).any() else ".")
            + " The indicator of a category is left as it is."
            * (not context.dataset.schema.numeric_mask.all())
        )
        centers = format_constants(scaling.center[: len(names)], scaling.scale[: len(names)])
        statistics = zip(symbols, names, centers, map(format_constant, scaling.scale), strict=False)
        yield Table(
            [("feature",), ("column",), ("mean",), ("standard deviation",)],
            [[(Math(symbol),), (name,), *numbers] for symbol, name, *numbers in statistics],
        )
        if len(symbols) <= MAX_UNSCALED_FEATURE_COUNT:
            for name, values in zip(names, to_dense(context.dataset.x[rows]).T, strict=True):
                cells = [("missing",) if np.isnan(x) else format_decimal(x, FILE_DIGITS) for x in values]
                columns.append(((f"column {name}",), cells))
    for symbol, values in zip(symbols, to_dense(context.x[rows][:, : len(names)]).T, strict=False):
        columns.append(((Math(symbol),), format_constants(values)))
    if context.dataset.schema.target:
        columns.append(((Math("yᵢ"),), format_constants(fit.subproblem.y[indices])))
    if (fit.weights != 1).any():
        columns.append(((Math("cᵢ"),), list(map(format_constant, fit.costs[indices]))))
    yield make_paragraph(
        "The problem is solved on these values"
        + f" (the first {len(names)} of {len(symbols):,} features)" * (len(symbols) > len(names))
        + ":"
    )
    yield from build_row_table(fit, indices, columns)


def build_matrix_tables(fit: ExplainedRows, symbol: str, matrix: Floats) -> Iterator[Block]:
    scale = np.abs(matrix).max()
    columns: list[tuple[Text, list[Number]]] = [
        ((Math(add_subscript(symbol + "ᵢ", number)),), format_constants(values, scale))
        for number, values in zip(fit.row_numbers, matrix.T, strict=True)
    ]
    yield from build_row_table(fit, np.arange(fit.row_count), columns)


def _describe_mercer_condition(fit: ExplainedRows) -> str:
    if fit.is_network and fit.context.options.operator == "ridge":
        return "This network does not need Mercer's condition: its dual is convex for any symmetric $K$."
    if fit.context.kernel.is_psd:
        return (
            "The kernel satisfies Mercer's condition: $K$ is positive semidefinite on any rows. So "
            "$k(x, z) = ⟨φ(x), φ(z)⟩$ for some feature map $φ$, and the dual is convex."
        )
    if fit.is_network:
        return (
            "The kernel satisfies Mercer's condition only conditionally: $βᵀKβ ≥ 0$ for every $β$ that is "
            "orthogonal to the unpenalised functions. The dual allows no other $β$, so it is convex."
        )
    return (
        "This kernel need not satisfy Mercer's condition on all inputs, but $K$ was tested and is positive "
        "semidefinite. So $Kᵢⱼ = ⟨φ(xᵢ), φ(xⱼ)⟩$ for some $φ$ on these rows, and the dual is convex."
    )
