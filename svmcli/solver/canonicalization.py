"""Compiles a declared dual to the standard form, without a Gram matrix."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from types import ModuleType
from typing import Any

import cvxpy as cp
import numpy as np

from formulations.base import Dual
from svmcli.solver.standard_form import StandardForm
from svmcli.utils.arrays import Floats, Indices

SEPARABLE_CACHE_SIZE = 32  # The values of C and ε in a typical grid.
PROBE_TOLERANCE = 1e-12  # Rounding error of Δ.


@dataclass(frozen=True)
class CompiledDual:
    form: StandardForm
    variable_names: tuple[str, ...]  # Of the declared variables, in the form's order.
    signs: Floats  # t = signs ∘ the declared variables.
    # The declared primal's objective is this affine function of the standard form's.
    objective_scale: float = 1.0
    objective_offset: float = 0.0
    kernel_offset: float = 0.0  # κ of a penalised b: the form is on K + κ, and b = κ Σ βᵢ.

    def pack_variables(self, values_by_name: Mapping[str, Floats]) -> Floats:
        """Return t for the values of the declared variables."""
        return self.signs * np.concatenate(
            [np.atleast_1d(values_by_name[name]) for name in self.variable_names]
        )

    def unpack_variables(self, t: Floats) -> dict[str, Floats]:
        values = np.split(self.signs * t + 0.0, len(self.variable_names))  # Adding 0.0 converts −0.0.
        return dict(zip(self.variable_names, values, strict=True))

    def select_rows(self, rows: Indices) -> CompiledDual:
        """Restrict the dual to `rows`. Δ is unchanged, so unless it is 0 they must represent all rows."""
        per_row = len(self.variable_names)
        indices = (rows + len(self.form) // per_row * np.arange(per_row)[:, None]).ravel()
        form = replace(self.form.take(indices), row_indices=np.tile(np.arange(len(rows)), per_row))
        return CompiledDual(form, self.variable_names, self.signs[indices])


def compile_dual(formulation: ModuleType, arguments: Mapping[str, Any]) -> CompiledDual:
    """Declare the dual with its quadratic term set to 0, and read the other terms from CVXPY."""
    dual = formulation.dual(lambda beta: 0.0, **arguments)
    data, chain, _ = dual.problem.get_problem_data(cp.OSQP)
    # CVXPY replaces a variable that has an attribute, such as `nonneg`.
    columns, new_ids = data[cp.settings.PARAM_PROB].var_id_to_col, chain.compose_var_id_map()
    variables = sorted(
        dual.problem.variables(), key=lambda variable: columns[new_ids.get(variable.id, [variable.id])[0]]
    )
    signs = np.concatenate([_get_signs_in_beta(dual, variable) for variable in variables])

    inequalities = data["F"].tocoo()
    is_diagonal = data["P"].count_nonzero() == np.count_nonzero(data["P"].diagonal())
    if len(data["q"]) != len(signs) or inequalities.nnz != inequalities.shape[0] or not is_diagonal:
        raise ValueError("a dual may have only per-row variables, bounds on them and equalities")
    coefficients = inequalities.data * signs[inequalities.col]
    bounds = data["G"][inequalities.row] / coefficients + 0.0
    lower, upper = np.full(len(signs), -np.inf), np.full(len(signs), np.inf)
    np.maximum.at(lower, inequalities.col[coefficients < 0], bounds[coefficients < 0])
    np.minimum.at(upper, inequalities.col[coefficients > 0], bounds[coefficients > 0])

    form = StandardForm(
        linear=-signs * data["q"],
        diagonal=data["P"].diagonal(),
        lower=lower,
        upper=upper,
        equalities=np.ascontiguousarray(data["A"].toarray()) * signs,
        totals=data["b"] + 0.0,
        row_indices=np.tile(np.arange(dual.beta.size), len(variables)),
    )
    return CompiledDual(form, tuple(variable.name() for variable in variables), signs)


def _get_signs_in_beta(dual: Dual, variable: cp.Variable) -> Floats:
    for other in dual.problem.variables():
        other.save_value(np.full(other.shape, float(other is variable)))
    return np.asarray(dual.beta.value)


@dataclass(frozen=True)
class SeparableDual:
    """A dual whose terms for a row depend only on its y and c, and whose Δ is proportional to Σc.

    One compilation on the distinct (y, c) then gives the dual of any rows: a fold, or a pair of classes.
    """

    dual: CompiledDual
    costs: Floats

    def select_rows(self, rows: Indices) -> CompiledDual:
        dual = self.dual.select_rows(rows)
        return replace(dual, form=replace(dual.form, totals=self.compute_totals(self.costs[rows].sum())))

    def compute_totals(self, total_cost: Floats) -> Floats:
        totals = self.dual.form.totals
        return (
            np.multiply.outer(total_cost / self.costs.sum(), totals)
            if totals.any()
            else np.zeros((*total_cost.shape, len(totals)))
        )


def compile_separable_dual(formulation: ModuleType, arguments: Mapping[str, Any]) -> SeparableDual | None:
    """Return None if a second compilation, on other rows, shows that the dual is not separable."""
    if any(not np.isscalar(value) for name, value in arguments.items() if name not in ("y", "c")):
        return None
    scalars = tuple((name, value) for name, value in arguments.items() if name not in ("y", "c"))
    # The function is part of the key, so that a changed declaration is compiled again.
    return _compile_separable_dual(
        formulation, formulation.dual, arguments["y"].tobytes(), arguments["c"].tobytes(), scalars
    )


@functools.lru_cache(maxsize=SEPARABLE_CACHE_SIZE)
def _compile_separable_dual(
    formulation: ModuleType,
    _: object,
    y_bytes: bytes,
    cost_bytes: bytes,
    scalars: tuple[tuple[str, Any], ...],
) -> SeparableDual | None:
    y, costs = np.frombuffer(y_bytes), np.frombuffer(cost_bytes)
    separable = SeparableDual(compile_dual(formulation, {"y": y, "c": costs, **dict(scalars)}), costs)
    probe_rows = np.array([-1, 0, 0, -1, 0]) % len(y)
    expected = compile_dual(formulation, {"y": y[probe_rows], "c": costs[probe_rows], **dict(scalars)})
    actual = separable.select_rows(probe_rows)
    pairs = (
        (getattr(actual.form, field.name), getattr(expected.form, field.name))
        for field in fields(StandardForm)
    )
    return (
        separable
        if all(np.shape(a) == np.shape(b) and np.allclose(a, b, PROBE_TOLERANCE, 0) for a, b in pairs)
        else None
    )
