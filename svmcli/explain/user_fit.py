"""A user's formulation: its primal and its derived Wolfe dual, each solved on its own and then compared."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy import sparse

from formulations.base import Primal
from formulations.display import Constraint
from formulations.matrices import ProblemMatrices, compile_matrices
from formulations.wolfe import WolfeDual, derive_dual
from svmcli.explain.fit import ExplainedRows
from svmcli.explain.matrix_notation import RESERVED_SYMBOLS, MatrixNotation, Vector, select_symbol
from svmcli.explain.number_format import NumberFormatter, find_fraction
from svmcli.explain.primal_dual import (
    AGREEMENT_TOLERANCE,
    OBJECTIVE_TOLERANCE,
    Correspondence,
    compute_relative_gap,
)
from svmcli.kernels.factorization import compute_exact_factor
from svmcli.model.model import Machine
from svmcli.solver.general_qp import GeneralSolution, solve_general_qp, solve_problem
from svmcli.training.context import Subproblem, TrainingContext
from svmcli.training.trainer import SubproblemResult
from svmcli.training.user_trainer import UserTrainer
from svmcli.utils.arrays import Floats, Indices

SOLUTION_ERROR = 1e-10  # Relative; the accuracy of a polished general QP.


@dataclass(frozen=True)
class UserFit(ExplainedRows):
    """Objective values are those of a minimised primal."""

    trainer: UserTrainer
    _subproblem: Subproblem
    result: SubproblemResult

    @classmethod
    def from_subproblem(cls, context: TrainingContext, subproblem: Subproblem) -> Self:
        trainer = UserTrainer(context)
        return cls(trainer, subproblem, trainer.train(subproblem))

    @property
    def context(self) -> TrainingContext:
        return self.trainer.context

    @property
    def subproblem(self) -> Subproblem:
        return self._subproblem

    @property
    def machine(self) -> Machine:
        return self.result.machine

    @cached_property
    def primal(self) -> Primal:
        return self.trainer.declare_primal(self.subproblem)

    @cached_property
    def matrices(self) -> ProblemMatrices:
        return compile_matrices(self.primal.problem)

    @cached_property
    def dual(self) -> WolfeDual:
        return derive_dual(self.primal)

    @cached_property
    def solution(self) -> GeneralSolution:
        return solve_general_qp(self.matrices, self.context.options.tol, self.context.runtime)

    @cached_property
    def dual_optimum(self) -> float:
        """Evaluating this sets the values of `dual`."""
        value = solve_problem(self.dual.problem, self.context.options.tol, self.context.runtime).primal
        return value if isinstance(self.dual.problem.objective, cp.Maximize) else -value

    @property
    def gap(self) -> float:
        return compute_relative_gap(self.solution.primal, self.dual_optimum)

    @cached_property
    def b(self) -> float:
        """Of `solution`. If b is not unique, the machine may have another."""
        for variable in self.primal.b.variables():
            variable.save_value(
                self.solution.x[self.matrices.columns[variable.id]].reshape(variable.shape, order="F")
            )
        return float(np.asarray(self.primal.b.value).item())

    @property
    def fitted(self) -> Floats:
        return self.result.fitted - self.machine.b + self.b

    @cached_property
    def beta(self) -> Floats | None:
        """None unless stationarity reads w = Φᵀβ."""
        if not self.notation.format_beta():
            return None
        beta = self.notation.compute_beta(self.solution.multipliers, self.subproblem.y)
        return np.where(np.abs(beta) > SOLUTION_ERROR * np.abs(beta).max(), beta, 0.0)

    @cached_property
    def formatter(self) -> NumberFormatter:
        multipliers = self.solution.multipliers
        max_multiplier = float(np.abs(multipliers).max(initial=0.0))
        fractions = (find_fraction(value, SOLUTION_ERROR) for value in multipliers.round(12))
        uses_fractions = self.is_small and None not in fractions
        return NumberFormatter(uses_fractions, self.context.target_std, max_multiplier, SOLUTION_ERROR)

    @cached_property
    def notation(self) -> MatrixNotation:
        used_symbols = set(RESERVED_SYMBOLS)
        y = self.subproblem.y
        costs = self.costs
        variables = list(self._iter_variables(used_symbols))
        row_indices = np.arange(len(self.matrices.h))
        multipliers = [
            Vector(name, select_symbol(name, "λ", number, used_symbols), row_indices[rows])
            for number, (name, rows) in enumerate(self._order_constraints(), 1)
        ]
        phi = compute_exact_factor(self.context.validated_gram[0].take(self.subproblem.row_indices))
        blocks: dict[tuple[str, str], Any] = {("Φ", "Φᵀ"): phi, ("y", "yᵀ"): y[:, None]}
        if self.class_names:
            blocks |= {("YΦ", "ΦᵀY"): y[:, None] * phi, ("Y", "Y"): sparse.diags_array(y)}
        if np.isfinite(costs).all():
            blocks |= {("c", "cᵀ"): costs[:, None], ("diag(c)", "diag(c)"): sparse.diags_array(costs)}
        return MatrixNotation(self.matrices, variables, multipliers, blocks)

    def _order_constraints(self) -> list[tuple[str, slice]]:
        """Return each multiplier's name and rows, in the declared order; CVXPY's own constraints are last."""
        positions = {item.id: index for index, item in enumerate(self.primal.problem.constraints)}
        entries = zip(self.dual.multipliers, self.matrices.rows.items(), strict=True)
        ordered = sorted(entries, key=lambda entry: positions.get(entry[1][0], len(positions)))
        return [(name, rows) for name, (_, rows) in ordered]

    def _iter_variables(self, used_symbols: set[str]) -> Iterator[Vector]:
        """Yield w, b, the other declared variables, and those that CVXPY adds for atoms such as `abs`."""
        matrices, primal = self.matrices, self.primal
        fixed_symbols = {primal.w.id: "w"} | ({primal.b.id: "b"} if isinstance(primal.b, cp.Variable) else {})
        declared = sorted(
            primal.problem.variables(), key=lambda item: (item is not primal.w, item is not primal.b)
        )
        indices = np.arange(len(matrices.q))
        is_auxiliary = np.ones(len(matrices.q), bool)
        number = 0
        for variable in declared:
            columns = indices[matrices.columns.get(variable.id, slice(0))]
            is_auxiliary[columns] = False
            number = number + (variable.id not in fixed_symbols)
            name = "" if re.fullmatch(r"var\d+", variable.name()) else variable.name()
            yield Vector(
                name,
                fixed_symbols.get(variable.id) or select_symbol(name, "v", number, used_symbols),
                columns,
            )
        for index, columns in enumerate(self._group_columns(indices[is_auxiliary]), number + 1):
            yield Vector("", select_symbol("", "v", index, used_symbols), columns)

    def _group_columns(self, columns: Indices) -> list[Indices]:
        """Split `columns` wherever the set of constraints in which they occur changes."""
        if not len(columns):
            return []
        occurrence_masks = [
            abs(self.matrices.a[rows][:, columns]).sum(axis=0) > 0 for rows in self.matrices.rows.values()
        ]
        return np.split(columns, np.flatnonzero(np.diff(occurrence_masks, axis=1).any(axis=0)) + 1)

    @cached_property
    def row_values(self) -> dict[Vector, Floats]:
        """The multipliers and the variables that have an entry for each row."""
        notation, solution = self.notation, self.solution
        values = {item: solution.multipliers[item.indices] for item in notation.multipliers}
        values |= {item: solution.x[item.indices] for item in notation.variables[1:]}
        return {item: entries for item, entries in values.items() if len(entries) == self.row_count}

    @cached_property
    def correspondences(self) -> list[tuple[str, Correspondence]]:
        """The user's name of each quantity, and its values from the two solves."""
        notation, dual = self.notation, self.dual
        are_optimal = self.gap <= max(OBJECTIVE_TOLERANCE, self.context.options.tol)

        def compare_values(
            problem_name: str, relation: str, item: Vector, values: Floats, dual_value: Any
        ) -> Correspondence:
            from_primal, from_dual = values[item.indices], np.ravel(dual_value, "F")
            difference = float(np.abs(from_primal - from_dual).max())
            verdict = "not unique" if are_optimal and problem_name else "differ"
            verdict = (
                "agree" if difference <= AGREEMENT_TOLERANCE * (np.abs(values).max() or 1.0) else verdict
            )
            constraint = Constraint(relation, item.symbol, "")
            return Correspondence(problem_name, constraint, from_primal, from_dual, difference, verdict)

        entries = []
        for item in notation.multipliers:
            relation = notation.format_constraint(item)
            value = dual.multipliers[item.name][0].value
            entries.append(
                (item.name, compare_values("primal", relation, item, self.solution.multipliers, value))
            )
        keys: list[str] = []  # `derive_dual` appends a prime to a repeated name.
        for variable in self.primal.problem.variables():
            keys.append(variable.name() + "'" * sum(key.rstrip("'") == variable.name() for key in keys))
            start = self.matrices.columns[variable.id].start
            item = next(item for item in notation.variables if item.indices[0] == start)
            relation = notation.format_stationarity(item)
            equality = dual.stationarity.get(keys[-1])
            problem_name, value = (
                ("", dual.eliminated[keys[-1]].value) if equality is None else ("dual", equality.dual_value)
            )
            entries.append((item.name, compare_values(problem_name, relation, item, self.solution.x, value)))
        return sorted(entries, key=lambda entry: entry[1].problem_name, reverse=True)
