"""Solves one state of the page with `fit`'s trainer, and renders everything that the page shows of it."""

from dataclasses import replace
from typing import Any

import numpy as np

from svmcli.errors import NotReachedError, SvmcliError
from svmcli.explain.fit import ExplainedFit
from svmcli.explain.overview import Overview
from svmcli.explain.primal_dual import PrimalDualComparison
from svmcli.explain.user_fit import UserFit
from svmcli.options import FitOptions, format_with_flags
from svmcli.playground.export import PointTable
from svmcli.playground.formulation_overview import build_formulation_overview
from svmcli.playground.limits import TIME_LIMIT_SECONDS
from svmcli.playground.workspace import State, Workspace
from svmcli.registry import get_parameter_spec
from svmcli.report.layout import format_cell
from svmcli.report.plots.chart import Chart, ChartAxis
from svmcli.report.plots.model_chart import build_row_series
from svmcli.training.context import build_training_context
from svmcli.training.pipeline import make_qp_trainer
from svmcli.utils.formatting import escape_control_characters
from svmcli.utils.runtime import Runtime, limit_blas_threads


def solve_state(workspace: Workspace, state: State) -> dict[str, Any]:
    """Return the page's view of `state`. Without a solution it has the points and an `error`."""
    table = PointTable(workspace.presets[state.preset], state.points, workspace.machines[state.machine])
    view: dict[str, Any] = {"csv": table.csv, "command": ""}
    runtime = Runtime.from_limits(jobs=1, time_limit=TIME_LIMIT_SECONDS)
    try:
        options = workspace.build_options(state)
        view["command"] = table.format_command(options)
        with limit_blas_threads():
            return view | _render_solution(table, options, runtime)
    except SvmcliError as error:
        timeout = f"no optimum within the playground's limit of {TIME_LIMIT_SECONDS} s. Try a smaller C."
        message = timeout if runtime.is_expired else format_with_flags(error.message)
        return view | _render_points(table) | {"error": message}


def _render_solution(table: PointTable, options: FitOptions, runtime: Runtime) -> dict[str, Any]:
    context = build_training_context(table.dataset, options, runtime)
    subproblem = context.subproblems[0]
    fit: ExplainedFit | UserFit
    if options.formulation:
        fit = UserFit.from_subproblem(context, subproblem)
        overview = build_formulation_overview(fit)
    else:
        # `trainer.train` would also evaluate the declared primal, which is solved below.
        trainer = make_qp_trainer(context)
        problem = trainer.build_problem(subproblem)
        fit = ExplainedFit(
            trainer, trainer.extract_result(subproblem, problem, trainer.solve_problem(problem))
        )
        overview = Overview.from_fit(fit)
    warnings = [*context.warnings, *fit.trainer.warnings]
    try:
        primal = _solve_primal(fit)
    except NotReachedError:
        primal = None
        warnings.append("The primal alone did not converge, so its value is taken at the dual's w and b.")
    has_vertical_coordinate = len(table.columns) == 3 or not table.classes
    values = context.parameters | context.kernel.to_dict()
    names = [*context.spec.parameter_names, *context.kernel.spec.parameter_names]
    return overview.render_components(primal, table.preset.limits[: 1 + has_vertical_coordinate]) | {
        "parameters": {name: format_cell(values.get(get_parameter_spec(name).label)) for name in names},
        "kernel_matrix": fit.gram_matrix.tolist(),
        "warnings": list(map(format_with_flags, warnings)),
    }


def _solve_primal(fit: ExplainedFit | UserFit) -> float | None:
    """Return the optimum of the declared primal, or None if the machine already is its solution."""
    if isinstance(fit, ExplainedFit):
        return PrimalDualComparison(fit).primal_certificate.primal
    context, certificate = fit.context, fit.machine.certificate
    if certificate and certificate.form == "primal":
        return None
    # The trainer converts the objective of the standard form back to the units of the user's declaration.
    primal_trainer = make_qp_trainer(context.with_hyperparameters(replace(context.options, form="primal")))
    certificate = primal_trainer.train(context.subproblems[0]).machine.certificate
    return certificate.primal if certificate else None


def _render_points(table: PointTable) -> dict[str, Any]:
    points, (x_limits, y_limits) = table.array[:, :2], table.preset.limits
    if table.classes and len(table.columns) == 2:
        points = np.c_[points[:, 0], 2 * table.y - 1]
    x_label, y_label = map(escape_control_characters, table.columns[:2])
    series = build_row_series(points, table.y, table.classes)
    chart = Chart(ChartAxis(x_label, x_limits), ChartAxis(y_label, y_limits), series, row_points=points)
    row_numbers = list(range(1, len(points) + 1))
    reasons = [
        f"Row {row_number} has no multiplier, since there is no solution." for row_number in row_numbers
    ]
    return {"chart": chart.to_dict(), "row_numbers": row_numbers, "reasons": reasons}
