"""The fitted function with its numbers: as a kernel expansion and, where it is short, in monomials."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from svmcli.explain.algebra import Term, build_equation, join_terms, make_terms
from svmcli.explain.document import Block, Cell, Math, Table, make_paragraph, parse_inline_text
from svmcli.explain.fit import ExplainedRows
from svmcli.explain.notation import add_subscript, format_power
from svmcli.explain.number_format import NumberFormatter, format_constants, format_root
from svmcli.explain.sections.data import get_feature_symbols
from svmcli.utils.formatting import format_count
from svmcli.utils.linalg import to_dense

MAX_POINT_LENGTH = 3  # A row with more features is referred to by its number.
MAX_MONOMIAL_COUNT = 21
MAX_WEIGHT_COUNT = 8  # A longer w of the linear kernel is not printed.


def build_function_blocks(fit: ExplainedRows, formatter: NumberFormatter) -> Iterator[Block]:
    # A user's constraints on w can leave the linear kernel's w without an expansion.
    if fit.coefficients.any() or not (fit.context.kernel.name == "linear" and np.any(fit.machine.w)):
        yield from _build_expansion_blocks(fit, formatter)
    if has_short_expansion(fit):
        is_linear = fit.context.kernel.name == "linear"
        yield from (_build_linear_blocks if is_linear else _build_polynomial_blocks)(fit, formatter)


def _build_expansion_blocks(fit: ExplainedRows, formatter: NumberFormatter) -> Iterator[Block]:
    context, trend = fit.context, fit.machine.w
    affine_terms = make_terms([(formatter.format_decision(fit.intercept), "")])
    if context.options.operator_spec.null_space_degree == 1 and trend is not None:
        affine_terms += make_terms(zip(map(formatter, trend), get_feature_symbols(fit), strict=True))
    text = f"The solution is a sum over {format_count(int(np.count_nonzero(fit.coefficients)), 'row')}"
    text += "" if context.scaling.is_identity else ", for a standardised $x$"
    kernel_terms: list[Term] = [(1, f"Σ {'a' if fit.is_network else 'β'}ᵢk(xᵢ, x)")]
    if fit.is_small:
        if context.kernel.name == "precomputed" or context.x.shape[1] > MAX_POINT_LENGTH:
            text += ", with $kᵢ(x) = k(xᵢ, x)$"
            kernels = [add_subscript("k", number) + "(x)" for number in fit.row_numbers]
        else:
            columns = map(format_constants, to_dense(context.x[fit.subproblem.row_indices]).T)
            kernels = [f"k({format_vector(point)}, x)" for point in zip(*columns, strict=True)]
        kernel_terms = make_terms(
            zip(map(formatter.format_multiplier, fit.coefficients), kernels, strict=True)
        )
    yield make_paragraph(text + ":")
    yield build_equation(f"f(x) = {join_terms(kernel_terms + affine_terms)}")


def has_short_expansion(fit: ExplainedRows) -> bool:
    """Return whether f is a polynomial with few enough monomials to print."""
    kernel, feature_count = fit.context.kernel, fit.context.x.shape[1]
    if kernel.name == "poly":
        return math.comb(feature_count + (kernel.degree or 1), feature_count) <= MAX_MONOMIAL_COUNT
    return kernel.name == "linear" and feature_count <= MAX_WEIGHT_COUNT


def format_vector(entries: tuple[Math, ...]) -> str:
    text = ", ".join(map(str, entries))
    return text if len(entries) == 1 else f"({text})"


def _build_linear_blocks(fit: ExplainedRows, formatter: NumberFormatter) -> Iterator[Block]:
    context, machine = fit.context, fit.machine
    assert machine.w is not None
    magnitudes = np.abs(to_dense(context.x)).max(axis=0)
    w = map(formatter.format_decision, machine.w * fit.margin, magnitudes, strict=True)
    products = [
        *zip(w, get_feature_symbols(fit), strict=True),
        (formatter.format_decision(fit.intercept), ""),
    ]
    yield make_paragraph("The kernel is linear, so $f(x) = ⟨w, x⟩ + b$:")
    yield build_equation(f"f(x) = {join_terms(make_terms(products))}")
    file_w, intercept = fit.model.get_primal_weights(machine)
    magnitudes = magnitudes * context.scaling.scale + np.abs(context.scaling.center)
    entries = tuple(map(formatter.format_decision, file_w * fit.margin, magnitudes, strict=True))
    schema = context.dataset.schema
    has_logarithm = schema.has_log_target or any(feature.log for feature in schema.features)
    units = "Without standardisation" if has_logarithm else "In the file's units"
    yield make_paragraph(
        f"{units} $w = {format_vector(entries)}$ "
        f"and the intercept is ${formatter.format_decision(intercept * fit.margin)}$."
    )


def _build_polynomial_blocks(fit: ExplainedRows, formatter: NumberFormatter) -> Iterator[Block]:
    """By the multinomial theorem, k(x, z) is the sum of weight·m(x)·m(z) over the monomials m."""
    kernel, symbols = fit.context.kernel, get_feature_symbols(fit)
    degree = kernel.degree or 1
    x = to_dense(fit.context.x[fit.subproblem.row_indices])
    rows, products = list[list[Cell]](), []
    for factors in itertools.combinations_with_replacement(range(len(symbols) + 1), degree):
        powers = np.bincount(factors, minlength=len(symbols) + 1).tolist()  # Of coef0, then of each feature.
        weight = math.factorial(degree) / math.prod(map(math.factorial, powers))
        weight *= (kernel.coef0 or 0.0) ** powers[0] * kernel.argument_scale ** (degree - powers[0])
        values = np.prod(x ** np.array(powers[1:]), axis=1)
        monomial = "".join(itertools.starmap(format_power, zip(symbols, powers[1:], strict=True)))
        coefficient = weight * (fit.coefficients @ values)
        magnitude = np.abs(values).max()
        total = coefficient if monomial else coefficient + fit.intercept
        products.append((formatter.format_decision(total, magnitude), monomial))
        if weight > 0:
            root = weight**0.5
            feature = join_terms(make_terms([(format_root(root), monomial)]))
            is_zero = formatter.format_decision(coefficient, magnitude).text == "0"
            rows.append([(Math(feature),), format_root(0.0 if is_zero else coefficient / root)])
    if kernel.is_psd and not fit.is_network:
        yield make_paragraph(
            "Multiplying out the kernel gives an explicit $φ$ in monomials, and with it $w$:"
        )
        yield Table([parse_inline_text("entry of $φ(x)$"), parse_inline_text("entry of $w$")], rows)
    yield make_paragraph("In monomials, the solution is:")
    yield build_equation(f"f(x) = {join_terms(make_terms(products))}")
