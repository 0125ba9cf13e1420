"""Solves the declared primal and dual independently with OSQP, and compares the two solutions.

The comparison uses OSQP's own variables and multipliers. Polishing always works on the dual, so polished
solutions would agree even if a formulation were wrong.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cvxpy as cp
import numpy as np

from formulations.base import Dual, Primal
from formulations.display import Constraint
from svmcli.errors import NotReachedError
from svmcli.explain.fit import ExplainedFit
from svmcli.explain.notation import SymbolValues, add_derived_values, evaluate_formula, key_by_symbol
from svmcli.solver.dispatch import solve_program
from svmcli.solver.full_problem import iterate_full_problem
from svmcli.solver.kkt import Certificate, DualIterate, KKTChecker, compute_losses
from svmcli.solver.osqp_backend import iterate_problem
from svmcli.solver.standard_form import StandardForm
from svmcli.training.operator_network import OperatorNetworkTrainer
from svmcli.utils.arrays import Floats

OSQP_TOLERANCE = 1e-10
OSQP_STRIDE = 200  # Iterations between deadline checks.
# Iterations times rows², which limits a slowly converging solve to about two seconds.
MAX_OSQP_WORK = 12 * 10**8
MIN_ITERATION_LIMIT, MAX_ITERATION_LIMIT = 3000, 30_000
AGREEMENT_TOLERANCE = 1e-6  # Relative to the scale of the compared quantity.
OBJECTIVE_TOLERANCE = 1e-7  # Relative; an objective this close to the optimum counts as optimal.
MIN_OBJECTIVE_SCALE = 1e-3  # Relative to one row's contribution, for an optimum near zero.
TRACE_ITERATIONS, TRACE_STRIDE = 300, 5


@dataclass(frozen=True)
class OsqpRun:
    problem: cp.Problem
    iteration_count: int
    has_converged: bool

    @classmethod
    def from_problem(cls, problem: cp.Problem, fit: ExplainedFit) -> Self:
        limit = int(np.clip(MAX_OSQP_WORK // fit.row_count**2, MIN_ITERATION_LIMIT, MAX_ITERATION_LIMIT))
        iteration = 0
        for iteration in iterate_problem(problem, OSQP_TOLERANCE, limit - limit % OSQP_STRIDE, OSQP_STRIDE):
            fit.context.runtime.report_progress(f"OSQP iteration {iteration}")
        if not iteration:
            raise NotReachedError("OSQP cannot solve the full problem. Try scaled features or a smaller -C.")
        return cls(problem, iteration, problem.status == cp.OPTIMAL)

    @property
    def objective(self) -> float:
        return float(self.problem.objective.value)


def compute_relative_gap(primal: float, dual: float) -> float:
    return abs(primal - dual) / (max(abs(primal), abs(dual)) or 1.0)


def get_finite_constraints(problem: cp.Problem) -> list[cp.Constraint]:
    """Omit the hard margin's α ≤ ∞."""
    return [
        constraint
        for constraint in problem.constraints
        if not any(np.isinf(side.value).any() for side in constraint.args if side.is_constant())
    ]


def measure_problem(problem: cp.Problem) -> tuple[int, int]:
    """Return the numbers of scalar variables and of scalar constraints."""
    variable_count = sum(variable.size for variable in problem.variables())
    return variable_count, sum(constraint.size for constraint in get_finite_constraints(problem))


@dataclass(frozen=True)
class Correspondence:
    """One quantity, as computed from the primal solve and from the dual solve."""

    problem_name: str  # "primal" or "dual" for the multiplier of that problem's constraint; else empty.
    constraint: Constraint
    primal_value: Floats
    dual_value: Floats
    difference: float
    verdict: str


class PrimalDualComparison:
    def __init__(self, fit: ExplainedFit) -> None:
        self.fit = fit

    @cached_property
    def primal(self) -> Primal:
        return self.fit.problem.declare_primal()

    @cached_property
    def dual(self) -> Dual:
        return self.fit.problem.declare_dual()

    @cached_property
    def primal_run(self) -> OsqpRun:
        return OsqpRun.from_problem(self.primal.problem, self.fit)

    @cached_property
    def dual_run(self) -> OsqpRun:
        return OsqpRun.from_problem(self.dual.problem, self.fit)

    @cached_property
    def primal_certificate(self) -> Certificate:
        """Of the polished primal solution. `fit.certificate` is that of the dual solution."""
        tol = self.fit.context.options.tol
        return solve_program(self.fit.problem, tol, polish=True, form="primal", solver="osqp").certificate

    @property
    def gap(self) -> float:
        return compute_relative_gap(self.primal_certificate.primal, self.fit.certificate.dual)

    @cached_property
    def correspondences(self) -> list[Correspondence]:
        return [*self._compare_primal_multipliers(), *self._compare_dual_multipliers(), self._compare_w()]

    @cached_property
    def _dual_values(self) -> SymbolValues:
        values = self.fit.constants | get_variable_values(self.dual_run.problem)
        return add_derived_values(self.fit.formulas, values)

    @cached_property
    def _max_feature_norm(self) -> float:
        return float(np.linalg.norm(self.fit.phi, axis=1).max()) or 1.0

    @property
    def _multiplier_scale(self) -> float:
        """The multiplier with which one row changes f by its typical magnitude, capped by the cost."""
        return min(self.fit.costs.max(), self.fit.violation_scale / self._max_feature_norm**2)

    def _compare_primal_multipliers(self) -> Iterator[Correspondence]:
        fit, form = self.fit, self.fit.problem.form
        constraints = get_finite_constraints(self.primal_run.problem)
        multipliers = {name: constraint.dual_value for name, constraint in self.primal.multipliers.items()}
        t = fit.problem.compiled_dual.pack_variables(multipliers)
        projected = form.project(t)
        objective = KKTChecker(form, fit.problem.gram).check(DualIterate(projected)).dual
        scale = max(np.abs(fit.certificate.t).max(), self._multiplier_scale)
        # If K is singular, several sets of multipliers give the one optimal w.
        is_optimal = np.abs(t - projected).max() <= AGREEMENT_TOLERANCE * scale and self._is_optimum(
            objective
        )
        for constraint, declared in zip(fit.formulas.constraints, constraints, strict=True):
            dual_value = evaluate_formula(constraint.multiplier, self._dual_values)
            yield self._compare_values(
                "primal", constraint, declared.dual_value, dual_value, scale, is_optimal
            )

    def _compare_dual_multipliers(self) -> Iterator[Correspondence]:
        fit = self.fit
        declared = iter(get_finite_constraints(self.dual_run.problem))
        primal_values = _evaluate_primal_symbols(fit, self.primal_run.problem)
        multipliers = np.array([equality.dual_value for equality in self.dual.equalities], float)
        equality_values = _uncenter_free_variables(fit, multipliers)
        # Without a free support vector, b has an interval, and the slacks vary with it.
        distance = np.abs(_get_free_variables(fit, self.primal.problem) - multipliers).max(initial=0)
        is_optimal = distance > AGREEMENT_TOLERANCE * fit.violation_scale and self._is_optimal_at(multipliers)
        scale = max(fit.violation_scale, float(np.ptp(primal_values["fᵢ"])))
        for constraint in fit.formulas.dual_constraints:
            symbol = constraint.multiplier
            dual_value = equality_values[symbol] if constraint.is_equality else next(declared).dual_value
            primal_value = evaluate_formula(symbol, primal_values)
            yield self._compare_values("dual", constraint, primal_value, dual_value, scale, is_optimal)

    def _compare_w(self) -> Correspondence:
        fit = self.fit
        constraint = Constraint("w = Φᵀβ" if fit.is_network else fit.formulas.expansion[1], "w", "")
        expansion = fit.phi.T @ self._dual_values["βᵢ"]
        scale = max(fit.certificate.squared_norm**0.5, fit.violation_scale / self._max_feature_norm)
        return self._compare_values("", constraint, self.primal.w.value, expansion, scale, False)

    def _is_optimal_at(self, free_variables: Floats) -> bool:
        """Return whether the optimal w and these values of the free variables minimise the primal."""
        certificate, form = self.fit.certificate, self.fit.problem.form
        residual = self.fit.problem.compute_linear_residual(certificate) - free_variables @ form.equalities
        return not form.has_hard_constraints and self._is_optimum(
            certificate.squared_norm / 2 + compute_losses(form, residual).sum() + free_variables @ form.totals
        )

    def _is_optimum(self, objective: float) -> bool:
        scale = max(abs(objective), MIN_OBJECTIVE_SCALE * self.fit.violation_scale * self._multiplier_scale)
        return abs(objective - self.fit.certificate.dual) <= OBJECTIVE_TOLERANCE * scale

    def _compare_values(
        self,
        problem_name: str,
        constraint: Constraint,
        primal: Any,
        dual: Any,
        scale: float,
        is_optimal: bool,
    ) -> Correspondence:
        primal, dual = np.atleast_1d(primal), np.atleast_1d(dual)
        difference = float(np.abs(primal - dual).max())
        if difference <= AGREEMENT_TOLERANCE * scale:
            verdict = "agree"
        elif not (self.primal_run.has_converged and self.dual_run.has_converged):
            verdict = "unfinished"
        else:
            verdict = "not unique" if is_optimal else "differ"
        return Correspondence(problem_name, constraint, primal, dual, difference, verdict)


def get_variable_values(problem: cp.Problem) -> SymbolValues:
    return key_by_symbol({variable.name(): variable.value for variable in problem.variables()})


def _get_free_variables(fit: ExplainedFit, primal: cp.Problem) -> Floats:
    """Return the primal variables that are multipliers of the dual's equalities, in the equalities' order."""
    values = get_variable_values(primal)
    scalars = [values[symbol] for symbol in fit.formulas.free_variables if symbol in values]
    return values.get("γ", np.array(scalars, float))


def _uncenter_free_variables(fit: ExplainedFit, free_variables: Floats) -> SymbolValues:
    """Undo the shift of the free variables that results from centring the target and the features."""
    change = free_variables - fit.certificate.multipliers
    if isinstance(fit.trainer, OperatorNetworkTrainer):
        null_space = fit.trainer.reduction.null_space
        trend = fit.result.machine.w
        b, gamma = null_space.fit_coefficients(null_space.basis @ change)
        return {"b": fit["b"] + b} | ({"γ": trend + gamma} if gamma.size and trend is not None else {})
    return {
        symbol: fit[symbol] + step for symbol, step in zip(fit.formulas.free_variables, change, strict=True)
    }


def _evaluate_primal_symbols(fit: ExplainedFit, primal: cp.Problem) -> SymbolValues:
    """Return the formulas' symbols at the current iterate of `primal`."""
    values = get_variable_values(primal)
    free_variables = _get_free_variables(fit, primal)
    arguments, w = fit.problem.arguments, values["w"]
    unpenalised = arguments["free"] @ free_variables if fit.is_network else values.get("b", 0.0)
    f = fit.phi @ w + unpenalised + (fit.subproblem.y - arguments["y"])
    values |= {"fᵢ": f, fit.formulas.penalty: w @ w}
    return fit.constants | values | _uncenter_free_variables(fit, free_variables)


def trace_objective_bounds(fit: ExplainedFit) -> dict[str, Floats]:
    """Return rows of (iteration, objective) for the first OSQP iterations of the primal and of the dual.

    OSQP's iterates are infeasible, so their objectives bound nothing. Each is made feasible first.
    """
    problem = fit.problem
    primal, dual = problem.declare_primal(), problem.declare_dual()
    checker = KKTChecker(problem.form, problem.gram)
    upper_bounds = [
        (iteration, _compute_upper_bound(fit, primal.problem))
        for iteration, _ in iterate_full_problem(problem, primal, TRACE_ITERATIONS, TRACE_STRIDE)
    ]
    lower_bounds = [
        (iteration, checker.check(DualIterate(_make_dual_feasible(problem.form, iterate.t))).dual)
        for iteration, iterate in iterate_full_problem(problem, dual, TRACE_ITERATIONS, TRACE_STRIDE)
    ]
    traces = {"primal": np.reshape(upper_bounds, (-1, 2)), "dual": np.reshape(lower_bounds, (-1, 2))}
    return {name: trace[np.isfinite(trace[:, 1])] for name, trace in traces.items()}


def _compute_upper_bound(fit: ExplainedFit, primal: cp.Problem) -> float:
    """Return the primal objective at the current w and b, with the optimal slacks for them."""
    formulas, values = fit.formulas, _evaluate_primal_symbols(fit, primal)
    values |= {symbol: evaluate_formula(formula, values) for symbol, formula in formulas.slacks.items()}
    objective = evaluate_formula(formulas.primal, values)
    if formulas.slacks:
        return objective
    # A hard margin has no slacks, so w and b are scaled until the smallest margin is 1.
    min_margin = evaluate_formula(formulas.measure[1], values).min()
    return objective / min_margin**2 if min_margin > 0 else np.inf


def _make_dual_feasible(form: StandardForm, t: Floats) -> Floats:
    """Equalities without groups are homogeneous: project β onto them, then scale it into the box."""
    if form.groups or not len(form.totals):
        return t
    normals = form.equalities[:, : form.row_count].T
    beta = form.sum_by_row(t)
    beta = beta - normals @ np.linalg.lstsq(normals, beta)[0]
    bound_ratios = np.abs(beta) / form.sum_by_row(form.upper)
    return np.clip((beta / max(1.0, bound_ratios.max()))[form.row_indices], form.lower, form.upper)
