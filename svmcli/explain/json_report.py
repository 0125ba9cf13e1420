"""The report of `explain --json`."""

from collections.abc import Sequence
from typing import Any

from formulations.display import Constraint, Formulas
from svmcli.errors import Message
from svmcli.explain.fit import BiasInterval, ExplainedFit, ExplainedRows, RegularizedRisk, get_bias_interval
from svmcli.explain.notation import SYMBOLS
from svmcli.explain.number_format import NumberFormatter
from svmcli.explain.primal_dual import Correspondence, OsqpRun, PrimalDualComparison, measure_problem
from svmcli.explain.rendering import flatten_text
from svmcli.explain.sections.rows import explain_row
from svmcli.explain.sections.user_formulation import explain_user_row
from svmcli.explain.uniqueness import find_other_solution
from svmcli.explain.user_fit import UserFit
from svmcli.utils.linalg import to_dense


def encode_problem(fit: ExplainedRows, warnings: Sequence[Message]) -> dict[str, Any]:
    """Return the fields that do not depend on the solution."""
    context, schema = fit.context, fit.context.dataset.schema
    return {
        "kind": context.spec.kind,
        "loss": context.spec.loss,
        "operator": fit.model.operator,
        "formulation": context.options.formulation and context.options.formulation.name,
        "kernel": context.kernel.to_dict(),
        **context.parameters,
        "target": schema.target,
        "features": schema.feature_names,
        "classes": fit.class_names,
        "notes": [*context.dataset.warnings, *warnings],
    }


def encode_worksheet(fit: ExplainedRows, warnings: Sequence[Message]) -> dict[str, Any]:
    x = to_dense(fit.context.x[fit.subproblem.row_indices])
    rows = zip(fit.row_numbers, x, fit.subproblem.y, fit.costs, strict=True)
    keys = ("row", "x", "y", "cost")
    return encode_problem(fit, warnings) | {"rows": [dict(zip(keys, row, strict=True)) for row in rows]}


def encode_fit(
    fit: ExplainedFit | UserFit, row_numbers: Sequence[int], warnings: Sequence[Message]
) -> dict[str, Any]:
    if isinstance(fit, UserFit):
        return _encode_user_fit(fit, row_numbers, warnings)
    comparison = PrimalDualComparison(fit)
    model = fit.model
    machine = fit.result.machine
    risk = RegularizedRisk.from_fit(fit)
    interval = BiasInterval.from_fit(fit) if fit.context.options.bias else None
    linear_terms = {}
    if model.kernel.name == "linear":
        w, intercept = model.get_primal_weights(machine)
        linear_terms = {"w": w * fit.margin, "intercept": intercept * fit.margin}
    return {
        **encode_problem(fit, warnings),
        **machine.diagnostics,
        "formulas": _encode_formulas(fit.formulas),
        "primal": comparison.primal_certificate.primal,
        "dual": fit.certificate.dual,
        "gap": comparison.gap,
        "osqp": {
            "primal": _encode_run(comparison.primal_run, 1),
            "dual": _encode_run(comparison.dual_run, -1),
        },
        "correspondences": list(map(_encode_correspondence, comparison.correspondences)),
        "unique_multipliers": find_other_solution(fit) is None,
        "squared_norm": fit.certificate.squared_norm,
        "b": fit["b"],
        "b_interval": interval.endpoints if interval else [0.0, 0.0],
        "b_averaged_over": interval.naive_averages if interval else {},
        **linear_terms,
        "risk": risk
        and {"n": risk.total_weight, "lambda": risk.lam, "mean_loss": risk.mean_loss, "total": risk.total},
        "rows": [row for row in _encode_rows(fit) if not row_numbers or row["row"] in row_numbers],
    }


def _encode_user_fit(fit: UserFit, row_numbers: Sequence[int], warnings: Sequence[Message]) -> dict[str, Any]:
    notation, values = fit.notation, fit.row_values
    columns = {"row": fit.row_numbers, "y": fit.subproblem.y, "f": fit.fitted, "cost": fit.costs}
    columns |= {} if fit.beta is None else {"beta": fit.beta}
    rows = [
        {key: column[index] for key, column in columns.items()}
        | {"values": {item.name or item.symbol: column[index] for item, column in values.items()}}
        | {"reason": flatten_text(explain_user_row(fit, index))}
        for index, row_number in enumerate(fit.row_numbers)
        if not row_numbers or row_number in row_numbers
    ]
    return encode_problem(fit, warnings) | {
        "formulas": {
            "primal": notation.format_objective(),
            "constraints": [
                {"relation": notation.format_constraint(item), "multiplier": item.symbol, "name": item.name}
                for item in notation.multipliers
            ],
            "lagrangian": notation.format_lagrangian(),
            "stationarity": {item.symbol: notation.format_stationarity(item) for item in notation.variables},
            "beta": notation.format_beta(),
            "dual_objective": notation.format_dual_objective(),
        },
        "primal": fit.solution.primal,
        "dual": fit.dual_optimum,
        "gap": fit.gap,
        "correspondences": [
            _encode_correspondence(item) | {"name": name} for name, item in fit.correspondences
        ],
        "b": fit.b,
        "b_interval": get_bias_interval(fit.machine),
        "rows": rows,
    }


def _encode_formulas(formulas: Formulas) -> dict[str, Any]:
    return {
        "primal": formulas.primal,
        "constraints": list(map(_encode_constraint, formulas.constraints)),
        "stationarity": formulas.stationarity,
        "beta": formulas.beta,
        "dual": formulas.dual,
        "dual_constraints": list(map(_encode_constraint, formulas.dual_constraints)),
        "slacks": formulas.slacks,
        "measure": formulas.measure,
        "places": formulas.region_labels,
        "offset": formulas.free_vector_bias,
        "loss": formulas.loss,
        "remark": formulas.remark,
        "model": formulas.model,
        "expansion": formulas.expansion,
        "penalty": formulas.penalty,
        "lagrangian": formulas.lagrangian,
    }


def _encode_constraint(constraint: Constraint) -> dict[str, str]:
    return {
        "relation": constraint.relation,
        "multiplier": constraint.multiplier,
        "room": constraint.constraint_slack,
    }


def _encode_run(run: OsqpRun, objective_sign: int) -> dict[str, Any]:
    variable_count, constraint_count = measure_problem(run.problem)
    return {
        "unknowns": variable_count,
        "constraints": constraint_count,
        "iterations": run.iteration_count,
        "converged": run.has_converged,
        "value": objective_sign * run.objective,
    }


def _encode_correspondence(correspondence: Correspondence) -> dict[str, Any]:
    return {
        "owner": correspondence.problem_name,
        "constraint": correspondence.constraint.relation,
        "quantity": correspondence.constraint.multiplier,
        "primal": correspondence.primal_value,
        "dual": correspondence.dual_value,
        "difference": correspondence.difference,
        "verdict": correspondence.verdict,
    }


def _encode_rows(fit: ExplainedFit) -> list[dict[str, Any]]:
    formatter = NumberFormatter.from_fit(fit)
    measure_name, measure = fit.formulas.measure
    symbols = {"y": "yᵢ", "f": "fᵢ", "cost": "cᵢ", "a": "aᵢ"} | SYMBOLS
    columns = {key: fit[symbol] for key, symbol in symbols.items() if "ᵢ" in symbol and symbol in fit.values}
    columns |= {
        "row": fit.row_numbers,
        measure_name: fit[measure],
        "slack": fit.certificate.slack,
        "status": fit.statuses,
    }
    terms = [constraint.lagrangian_term for constraint in fit.formulas.inequalities]
    products = {term: fit[term] for term in terms}
    return [
        {key: values[index] for key, values in columns.items()}
        | {"products": {term: values[index] for term, values in products.items()}}
        | {"reason": flatten_text(explain_row(fit, formatter, index))}
        for index in range(fit.row_count)
    ]
