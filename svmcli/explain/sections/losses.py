"""Section 5: the fit as regularised risk, and the three classic machines, which differ only in the loss."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from formulations import rn, svmc, svmr
from formulations.display import Formulas
from svmcli.explain.document import (
    Block,
    Equations,
    Figure,
    Heading,
    Math,
    Table,
    make_paragraph,
    parse_inline_text,
)
from svmcli.explain.fit import ExplainedFit, RegularizedRisk
from svmcli.explain.notation import evaluate_formula
from svmcli.explain.number_format import NumberFormatter, format_exact
from svmcli.report.plots.duality import LossCurve, render_loss_figure

# The machine's name, its formulas, the name of its loss, and the loss's effect on the dual.
CLASSIC_MACHINES = (
    ("SVMC", svmc.FORMULAS, "hinge", "$0 ≤ αᵢ ≤ cᵢ$: sparse"),
    ("SVMR", svmr.FORMULAS, "ε-insensitive", "$|βᵢ| ≤ cᵢ$: sparse"),
    ("RN", rn.FORMULAS, "squared", "no bounds: every row counts"),
)
LOSS_ZERO_TOLERANCE = 1e-11  # Relative to the risk.
EXAMPLE_EPSILON = 0.5  # For the ε-insensitive curve, when it is not the fit's loss.


def build_loss_section(fit: ExplainedFit, formatter: NumberFormatter) -> Iterator[Block]:
    yield Heading("5. The same fit as loss plus penalty")
    if fit.formulas.remark:
        yield make_paragraph(fit.formulas.remark)
    if risk := RegularizedRisk.from_fit(fit):
        yield make_paragraph(
            f"At the optimum each row contributes $cᵢ$ times its loss, ${fit.formulas.loss}$. Dividing the "
            f"primal by $nC$ turns it into the regularised risk, in which ${fit.formulas.penalty}$ is $‖f‖²$ "
            "and $b$ is not penalised"
            + (
                " (the mean is weighted, and $n$ is the rows' total weight):"
                if (fit.weights != 1).any()
                else ":"
            )
        )
        yield _build_risk_equations(fit, risk, formatter)
    yield make_paragraph(
        "The three classic machines all minimise mean loss $+ λ‖f‖²$, and differ only in the loss:"
    )
    yield Table(
        [("machine",), ("loss",), (), ("in the dual",)],
        [
            [
                (name + " (this one)" * (name.lower() == fit.context.spec.formulation),),
                (loss_name,),
                (Math(formulas.loss),),
                parse_inline_text(effect),
            ]
            for name, formulas, loss_name, effect in CLASSIC_MACHINES
        ],
    )
    caption = "Multipliers are zero where a loss is flat, free at its corner, bounded on a straight slope."
    curves = [_build_curve(fit, formulas, f"{name}: {loss}") for name, formulas, loss, _ in CLASSIC_MACHINES]
    yield Figure("losses", (caption,), partial(render_loss_figure, curves))


def _build_risk_equations(fit: ExplainedFit, risk: RegularizedRisk, formatter: NumberFormatter) -> Equations:
    cost = fit.context.parameters["C"]
    primal = fit.certificate.primal
    lam = formatter(risk.lam)
    loss = formatter(risk.mean_loss if risk.mean_loss > LOSS_ZERO_TOLERANCE * risk.total else 0)
    divisor = risk.total_weight * cost
    equations = {
        "$λ = 1/(2nC)$": f"= 1 ÷ (2 × {formatter(risk.total_weight)} × {format_exact(cost)}) = {lam}",
        "mean loss $+ λ‖f‖²$": f"= {loss} + {lam} × {formatter(risk.squared_norm)} = {formatter(risk.total)}",
        "primal $÷ nC$": f"= {formatter(primal)} ÷ {formatter(divisor)} = {formatter(primal / divisor)}",
    }
    return Equations([(parse_inline_text(left), Math(right), ()) for left, right in equations.items()])


def _build_curve(fit: ExplainedFit, formulas: Formulas, title: str) -> LossCurve:
    """The fit's own loss is drawn in its units and with its rows."""
    measure_name, measure = formulas.measure
    is_fitted_loss = formulas.loss == fit.formulas.loss
    row_values = fit[measure] if is_fitted_loss else np.empty(0)
    limit = max(
        2.2 * (fit.violation_scale if is_fitted_loss else 1.0), 1.1 * np.abs(row_values).max(initial=0)
    )
    epsilon = fit.values.get("ε", EXAMPLE_EPSILON) if is_fitted_loss else EXAMPLE_EPSILON
    # The margin equals y at f = 1, and the residual equals y at f = 0.
    constants = {"fᵢ": float(measure_name == "margin"), "ε": epsilon}
    label = f"{measure_name} {measure.replace('ᵢ', '')}"
    return LossCurve(
        title, label, limit, lambda y: evaluate_formula(formulas.loss, constants | {"yᵢ": y}), row_values
    )
