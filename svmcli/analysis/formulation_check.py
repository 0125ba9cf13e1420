"""Tests a user's formulation on small problems: convexity, feasibility and strong duality."""

import ast
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from svmcli.data.dataset import Dataset
from svmcli.data.table import make_default_names
from svmcli.errors import NoSolutionError
from svmcli.options import FitOptions
from svmcli.solver.general_certificate import InfeasibleError
from svmcli.solver.general_qp import solve_general_qp
from svmcli.training.context import build_training_context
from svmcli.training.user_problem import UserProblem
from svmcli.training.user_trainer import sample_subproblem
from svmcli.utils.arrays import Floats
from svmcli.utils.linalg import to_dense
from svmcli.utils.runtime import Runtime, limit_blas_threads

# (rows, features, C). With more features than rows, the classes are separable.
PROBLEM_SIZES = ((30, 5, 1.0), (41, 8, 0.02), (36, 6, 30.0), (20, 24, 1.0))
MAX_NAME_LENGTH = 40  # Excludes docstrings.
SOLVER_TOLERANCE = 1e-7


@dataclass(frozen=True)
class FormulationReport:
    """The fields are the keys of the JSON report."""

    formulation: str
    task: str
    parameters: dict[str, Any]
    problems: int
    infeasible_problems: int
    dual: str  # "declared" or "derived"
    gap: float  # The largest relative difference between the optima of the primal and the dual.
    separable: bool  # Whether the derived dual has the standard form.
    linear_kernel_only: bool


def check_formulation(options: FitOptions, dataset: Dataset | None, runtime: Runtime) -> FormulationReport:
    """Raise with the first failed condition. The problems are random, or else samples of `dataset`."""
    formulation = options.formulation
    assert formulation
    has_dual = "dual" in formulation.declaration.functions
    cases = list(_sample_problems(options, dataset, runtime) if dataset else _generate_problems(options))
    gaps, errors = [], list[NoSolutionError]()
    with limit_blas_threads():
        for problem, phi in cases:
            try:
                gaps.append(
                    problem.check_dual(phi, runtime)
                    if has_dual
                    else _check_derived_dual(problem, phi, runtime)
                )
            except InfeasibleError as error:  # A hard margin is feasible only on some data.
                errors.append(error)
    if not gaps:
        raise errors[0]
    problem = cases[0][0]
    return FormulationReport(
        formulation.name,
        formulation.task,
        {name: problem.arguments[name] for name in formulation.parameter_names if name in problem.arguments},
        len(cases),
        len(errors),
        "declared" if has_dual else "derived",
        max(gaps),
        problem.any_derived_dual is not None,
        problem.uses_components,
    )


def _check_derived_dual(problem: UserProblem, phi: Floats, runtime: Runtime) -> float:
    """Return the gap to the Wolfe dual at the solver's multipliers, whose feasibility it certifies."""
    matrices = problem.compile_primal(phi)[1]
    with problem.attribute_errors():
        return solve_general_qp(matrices, SOLVER_TOLERANCE, runtime).gap


def _list_bias_values(options: FitOptions) -> tuple[bool, ...]:
    assert options.formulation
    return (True, False) if options.formulation.has_optional_bias else (True,)


def _generate_problems(options: FitOptions) -> Iterator[tuple[UserProblem, Floats]]:
    """Every string in the file serves as the name of a feature and of a column, and as a category."""
    assert options.formulation
    declaration, rng = options.formulation.declaration, np.random.default_rng(options.seed)
    parameters = declaration.resolve_parameters(options.parameters)
    names = _find_names(declaration.path, parameters.values())
    for bias in _list_bias_values(options):
        for row_count, feature_count, cost in PROBLEM_SIZES:
            feature_names = list(make_default_names(feature_count))
            if declaration.uses_argument("feature_names"):
                feature_names = list(dict.fromkeys([*feature_names, *names]))
            phi = rng.normal(0.5, 1.0, (row_count, len(feature_names)))
            y = phi[:, 0] - phi[:, 1] + rng.normal(1.0, 1.0, row_count)
            arguments = parameters | {
                "y": y if options.task == "regression" else np.where(y > np.quantile(y, 0.42), 1.0, -1.0),
                "c": cost * rng.uniform(0.7, 1.4, row_count),
                "bias": bias,
                "feature_names": feature_names,
            }
            # The columns hold 0 and 1, or categories if the declaration fails on those.
            frames = (
                pd.DataFrame(
                    {name: rng.permutation(np.resize(values, row_count)) for name in [*feature_names, *names]}
                )
                for values in ([0.0, 1.0], names)
            )
            numeric, text = (UserProblem(declaration, arguments | {"columns": frame}) for frame in frames)
            with warnings.catch_warnings(action="ignore"):
                needs_text = declaration.uses_argument("columns") and not numeric.can_compile_primal(phi)
            yield text if needs_text else numeric, phi


def _find_names(path: str, parameter_values: Iterable[object]) -> list[str]:
    """Return the short strings of the file and of the parameters, and the attributes of `columns`."""
    values = list(parameter_values)
    for node in ast.walk(ast.parse(Path(path).read_bytes())):
        match node:
            case ast.Constant(value) | ast.Attribute(ast.Name("columns"), value):
                values.append(value)
    texts = (value for value in values if isinstance(value, str) and len(value) <= MAX_NAME_LENGTH)
    return list(dict.fromkeys(name for text in texts for name in text.split(",") if name))


def _sample_problems(
    options: FitOptions, dataset: Dataset, runtime: Runtime
) -> Iterator[tuple[UserProblem, Floats]]:
    assert options.formulation
    context = build_training_context(dataset, replace(options, kernel="linear"), runtime)
    declaration, rng = options.formulation.declaration, np.random.default_rng(options.seed)
    for bias in _list_bias_values(options):
        for _, _, cost in PROBLEM_SIZES:
            sample = sample_subproblem(context.subproblems[0], rng)
            rows = sample.row_indices
            costs = cost * context.costs[rows] * rng.uniform(0.7, 1.4, len(rows))
            arguments = declaration.build_arguments(dataset, rows, sample.y, costs, bias)
            yield UserProblem(declaration, context.parameters | arguments), to_dense(context.x[rows])
