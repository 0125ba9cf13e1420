"""Section 1: the derivation of the dual from the primal."""

from collections.abc import Iterator, Sequence

import cvxpy as cp

from formulations.display import Constraint
from svmcli.explain.algebra import (
    INDENT,
    build_equation,
    group_lagrangian,
    join_terms,
    merge_bounds,
    negate_terms,
    split_terms,
    wrap_formula,
)
from svmcli.explain.document import Block, Equations, Heading, Math, Text, make_paragraph, parse_inline_text
from svmcli.explain.fit import ExplainedFit
from svmcli.explain.primal_dual import PrimalDualComparison, measure_problem
from svmcli.explain.sections.numeric_dual import build_numeric_dual
from svmcli.utils.formatting import format_count

NETWORK_REMARK = (
    "So $a = D⁻¹Kβ$, and we write $G = KD⁻¹K$. OSQP solves the primal in variables $w$ with $‖w‖² = aᵀDa$, "
    "in which $Da = Kβ$ reads $w = Φᵀβ$, where $G = ΦΦᵀ$."
)
REPRESENTER_REMARK = (
    "The first condition is the representer theorem: the optimal $w$ is a combination of the rows' "
    "features. So only inner products are needed, $⟨φ(xᵢ), φ(xⱼ)⟩ = Kᵢⱼ$, and $‖w‖² = βᵀKβ$."
)


def build_derivation_section(comparison: PrimalDualComparison) -> Iterator[Block]:
    fit, formulas = comparison.fit, comparison.fit.formulas
    yield Heading("1. From the primal to the dual")
    yield make_paragraph(
        f"{describe_model(fit)} {_describe_factor(fit)}"
        f"The primal has {format_size(comparison.primal.problem)}:"
    )
    yield build_problem(formulas.primal, formulas.constraints)
    symbols = ", ".join(item.multiplier for item in formulas.inequalities)
    signs = f" (${symbols} ≥ 0$)," if symbols else ", of either sign,"
    yield make_paragraph(
        f"Each constraint, times its multiplier{signs} joins the objective in the Lagrangian:"
    )
    yield build_equation(f"L = {formulas.lagrangian}")
    yield from _build_substitution(fit)
    quadratic, *other_terms = negate_terms(split_terms(formulas.dual))
    double_sum = f"½ΣᵢΣⱼ {_format_beta_product(formulas.beta)}{'G' if fit.is_network else 'K'}ᵢⱼ"
    yield make_paragraph(
        f"No primal variable is left: $L = {join_terms([*reversed(other_terms), quadratic])}$. The Wolfe "
        "dual maximises this, subject to the remaining stationarity conditions"
        + " and the multipliers' signs" * bool(symbols)
        + "".join(
            f"; ${condition} ≥ 0$ becomes a bound"
            for condition in formulas.stationarity.values()
            if condition.startswith("μᵢ")
        )
        + f". It has {format_size(comparison.dual.problem)}:"
    )
    objective = join_terms([*reversed(other_terms), (-1, double_sum)])
    relations = merge_bounds("; ".join(constraint.relation for constraint in formulas.dual_constraints))
    beta = f"({formulas.beta})" if " " in formulas.beta else formulas.beta
    objective, relations = (text.replace("βᵢ", beta).replace("Σ (", "Σ(") for text in (objective, relations))
    yield Equations(
        wrap_formula(objective, ("maximise",))
        + (wrap_formula(relations, ("subject to",)) if relations else [])
    )
    yield make_paragraph("Equivalently, it minimises $W = −L$, which is the form that the solver is given:")
    yield build_problem(f"W = {formulas.dual}", formulas.dual_constraints)
    if fit.is_small:
        yield from build_numeric_dual(fit)


def _build_substitution(fit: ExplainedFit) -> Iterator[Block]:
    formulas, (variable, expansion) = fit.formulas, fit.formulas.expansion
    groups, constant_terms = group_lagrangian(formulas)
    penalized = "½aᵀDa − βᵀKa" if fit.is_network else "½‖w‖² − Σ βᵢ⟨w, φ(xᵢ)⟩"
    definition = "" if formulas.beta == "βᵢ" else f" write $βᵢ = {formulas.beta}$,"
    yield make_paragraph(f"Insert $fᵢ = f(xᵢ)$,{definition} and collect the terms in each primal variable:")
    lines = [((), Math(f"L = {penalized}"), parse_inline_text(f"terms in ${variable}$"))]
    annotated_terms = [([group.term], f"terms in ${', '.join(group.variables)}$") for group in groups]
    for terms, annotation in [*annotated_terms, (constant_terms, "the rest")]:
        if terms:
            text = INDENT + join_terms([(1, ""), *terms]).lstrip()
            lines.append(((), Math(text), parse_inline_text(annotation)))
    yield Equations(lines)
    yield make_paragraph("At the optimum $L$ is stationary in every primal variable:")
    conditions = dict([formulas.expansion]) | formulas.stationarity
    yield Equations(
        [(parse_inline_text(f"$∂L/∂{name} = 0$ gives"), Math(text), ()) for name, text in conditions.items()]
    )
    yield make_paragraph(
        (NETWORK_REMARK if fit.is_network else REPRESENTER_REMARK)
        + " Substitute each condition into its terms of $L$:"
    )
    form = "βᵀGβ" if fit.is_network else "βᵀKβ"
    steps = {expansion: f"{penalized} = ½{form} − {form} = −½{form}"} | {
        conditions[group.variables[0]]: f"{join_terms([group.term])} = {group.stationary_value}"
        for group in groups
    }
    yield Equations([((), Math(step), ("by ", Math(condition))) for condition, step in steps.items()])


def _format_beta_product(beta: str) -> str:
    """Return βᵢβⱼ in the dual's variables, such as αᵢαⱼyᵢyⱼ."""
    factors = [f"({beta})"] if " " in beta else [f"{name}ᵢ" for name in reversed(beta.split("ᵢ")[:-1])]
    return "".join(factor + factor.replace("ᵢ", "ⱼ") for factor in factors)


def describe_model(fit: ExplainedFit) -> str:
    text = f"The machine is ${fit.formulas.model}$, and $fᵢ = f(xᵢ)$."
    operator = fit.context.options.operator_spec
    if operator.name == "ridge":
        return text + " The ridge operator's penalty is $aᵀDa$ with $D = I$ (or the reciprocal weights)."
    if fit.is_network:
        text += (
            f" The kernel is the Green's function of the {operator.name} operator $P$, so by the representer "
            "theorem the optimal $f$ has this form, and the penalty $‖Pf‖²$ is $aᵀDa$ with $D = K$"
            + " on coefficients that are orthogonal to the unpenalised functions"
            * (operator.null_space_degree is not None)
            + "."
            + " $T$ has the rows $xᵢ$." * ("γ" in fit.formulas.stationarity)
        )
    return text


def _describe_factor(fit: ExplainedFit) -> str:
    if fit.is_network:
        return ""
    if fit.context.kernel.name == "linear" and fit.phi.shape[1] == fit.model.schema.encoded_width:
        return "For this kernel $φ(x) = x$. "
    columns = format_count(fit.phi.shape[1], "column")
    return f"For the solver, $φ(xᵢ)$ is row $i$ of a factor $K = ΦΦᵀ$, which has {columns}. "


def format_size(problem: cp.Problem) -> str:
    return " and ".join(map(format_count, measure_problem(problem), ("variable", "constraint"), strict=True))


def build_problem(objective: str, constraints: Sequence[Constraint]) -> Equations:
    lines: list[tuple[Text, Math, Text]] = [(("minimise",), Math(objective), ())]
    for index, constraint in enumerate(constraints):
        annotation = ("multiplier ", Math(constraint.multiplier))
        lines.append((() if index else ("subject to",), Math(constraint.relation), annotation))
    return Equations(lines)
