"""The trainer of the machines that `formulations/` declares as quadratic programs."""

import importlib
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from svmcli.errors import DataError, Message, NoSolutionError, Option, join_messages
from svmcli.kernels.factorization import VALIDATION_BYTES_PER_ENTRY
from svmcli.kernels.gram import GramMatrix, build_gram_matrix
from svmcli.kernels.tiles import estimate_center
from svmcli.model.model import Machine, OptimalityCertificate
from svmcli.registry import PARAMETERS
from svmcli.solver.batch import MAX_STACKED_ROWS, solve_batch
from svmcli.solver.canonicalization import CompiledDual, SeparableDual, compile_dual, compile_separable_dual
from svmcli.solver.dispatch import (
    MAX_POLISHED_ROWS,
    Solution,
    estimate_required_memory,
    select_method,
    select_route,
    solve_program,
)
from svmcli.solver.newton.polishing import ACCEPTABLE_ERROR
from svmcli.solver.primal_check import check_primal, check_projected_primal
from svmcli.solver.program import QuadraticProgram, ViolationScale, WarmStart
from svmcli.training.context import Subproblem, TrainingContext, kernel_property
from svmcli.training.trainer import SubproblemResult
from svmcli.utils.arrays import Floats, Indices

# A margin below this fraction of the median Kᵢᵢ is indistinguishable from zero.
MIN_RELATIVE_MARGIN = 1e-9
# The one-class violation scale: the rows sampled for it, and its minimum relative to the median Kᵢᵢ.
SCALE_SAMPLE_SIZE = 64
MIN_RELATIVE_SCALE = 1e-4
MAX_CACHED_DUAL_ROWS = 50_000  # Bounds the memory of the duals that a search reuses.
MIN_SAVED_DUAL_ROWS = 10_000  # Compiling this many rows costs as much as the separability test.


@dataclass(frozen=True, kw_only=True)
class QPResult(SubproblemResult):
    subproblem: Subproblem
    problem: QuadraticProgram
    solution: Solution


@dataclass(frozen=True)
class QPTrainer:
    context: TrainingContext
    # One of the many fits of tune or path: it prefers a direct solve to OSQP and skips the primal check.
    is_search_step: bool = False
    always_polish: bool = False

    @property
    def formulation(self) -> ModuleType:
        return importlib.import_module(f"formulations.{self.context.spec.formulation}")

    @property
    def warnings(self) -> Sequence[Message]:
        return () if self.context.kernel.is_psd else self.context.validated_gram[1]

    @property
    def _is_translation_invariant(self) -> bool:
        """Whether Σβ = 0, so that shifting y, or x under the linear kernel, changes only b."""
        return self.context.spec.has_optional_bias and self.context.options.bias

    @property
    def _is_one_of_many(self) -> bool:
        return self.is_search_step or self.context.runtime.uses_numba

    @kernel_property
    def origin(self) -> Floats | None:
        """The point subtracted from unscaled linear features, in which a large offset causes cancellation."""
        context = self.context
        if context.options.operator_spec.name != "rkhs":
            return None  # Any other penalty depends on the origin.
        is_unscaled_linear = context.kernel.name == "linear" and not context.options.scale
        return estimate_center(context.x) if self._is_translation_invariant and is_unscaled_linear else None

    @kernel_property
    def target_offset(self) -> float:
        """The value subtracted from a regression target, for the same reason."""
        dataset = self.context.dataset
        is_centered = self._is_translation_invariant and dataset.schema.task == "regression"
        return float(np.median(dataset.y)) if is_centered else 0.0

    @property
    def gram(self) -> GramMatrix:
        return self.context.validated_gram[0] if self.origin is None else self._centered_gram

    @kernel_property
    def _centered_gram(self) -> GramMatrix:
        return build_gram_matrix(self.context.kernel, self.context.x - self.origin, self.context.runtime)

    @kernel_property
    def _row_types(self) -> tuple[Floats, Floats, Indices]:
        """The distinct (y, weight), and the index among them of each row; of each with y = −1, then +1."""
        y, weights = self.context.dataset.y, self.context.weights
        if self.context.dataset.schema.classes:
            weights, inverse = np.unique(weights, return_inverse=True)
            return (
                np.repeat([-1.0, 1.0], len(weights)),
                np.tile(weights, 2),
                np.r_[inverse, inverse + len(weights)],
            )
        return y, weights, np.arange(len(y))

    @cached_property
    def _separable_dual(self) -> SeparableDual | None:
        y, weights, _ = self._row_types
        arguments = self.build_arguments(y, self.context.parameters.get("C", 1.0) * weights)
        return compile_separable_dual(self.formulation, arguments)

    def _get_row_types(self, rows: Indices, y: Floats) -> Indices:
        is_positive = y > 0 if self.context.dataset.schema.classes else False
        return self._row_types[2][rows + len(self.context.weights) * is_positive]

    def _select_dual(self, subproblem: Subproblem) -> CompiledDual | None:
        """Return None if compiling the subproblem's own dual is as quick, or is necessary."""
        rows, row_count = subproblem.row_indices, len(self.context.weights)
        is_reused = len(rows) < row_count or (self.is_search_step and row_count <= MAX_CACHED_DUAL_ROWS)
        if (is_reused or len(self._row_types[0]) + MIN_SAVED_DUAL_ROWS < row_count) and self._separable_dual:
            return self._separable_dual.select_rows(self._get_row_types(rows, subproblem.y))
        return None

    def train_batch(self, subproblems: Sequence[Subproblem]) -> list[SubproblemResult | None]:
        """Train small pairs of classes together by SMO. The result is None for one that needs `train`."""
        context, separable = self.context, self._separable_dual
        if not (
            separable and len(separable.dual.variable_names) == 1 and separable.dual.form.is_decomposable
        ):
            return [None] * len(subproblems)
        row_counts = np.array([len(subproblem.y) for subproblem in subproblems])
        # A shorter subproblem is padded with its last row.
        positions = np.minimum(np.arange(row_counts.max()), row_counts[:, None] - 1)
        positions += (np.cumsum(row_counts) - row_counts)[:, None]
        rows = np.concatenate([subproblem.row_indices for subproblem in subproblems])[positions]
        types = self._get_row_types(
            rows, np.concatenate([subproblem.y for subproblem in subproblems])[positions]
        )
        is_padding = np.arange(row_counts.max()) >= row_counts[:, None]
        totals = separable.compute_totals(separable.costs[types].sum(axis=1, where=~is_padding))
        form = separable.dual.form.stack(types, is_padding, totals)
        tol = min(context.options.tol, ACCEPTABLE_ERROR if self._polishes else 1.0)
        gram = self._batch_gram if len(form) <= MAX_STACKED_ROWS else self.gram
        solutions = solve_batch(form, gram, rows, row_counts, _make_violation_scale(context, self.gram), tol)
        return [
            SubproblemResult(*self._build_machine(subproblem, solution)) if solution else None
            for subproblem, solution in zip(subproblems, solutions, strict=True)
        ]

    @kernel_property
    def _batch_gram(self) -> GramMatrix:
        """Each entry serves many pairs of classes, so the matrix is stored if it fits."""
        gram = self.gram
        return (
            gram.precompute()
            if gram.evaluates_kernel and 16 * len(gram) ** 2 <= gram.runtime.memory_bytes
            else gram
        )

    @property
    def _polishes(self) -> bool:
        return self.always_polish or len(self.context.weights) <= MAX_POLISHED_ROWS

    def train(self, subproblem: Subproblem, warm_start: WarmStart | None = None) -> QPResult:
        problem = self.build_problem(subproblem)
        solution = self.solve_problem(problem, warm_start)
        # All class pairs share one formulation, so checking the first pair suffices.
        is_first = subproblem.classes in (None, (0, 1)) and not self.is_search_step
        if is_first and (solution.route, solution.form) == ("whole", "dual"):
            check_projected_primal(problem, solution.certificate)
        return self.extract_result(subproblem, problem, solution)

    def check_limits(self, subproblem: Subproblem) -> None:
        # These errors depend on the hyperparameters, which a search varies.
        with suppress(NoSolutionError, DataError):
            problem, options = self.build_problem(subproblem), self.context.options
            select_route(problem, select_method(problem, options.solver, True), options.form, options.route)

    def estimate_memory(self, row_count: int) -> int:
        # The structure of the constraints is the same on any rows, so four placeholder rows reveal it.
        dual = compile_dual(self.formulation, self.build_arguments(np.tile([-1.0, 1.0], 2), np.ones(4)))
        return max(self._estimate_validation_memory(), estimate_required_memory(dual.form, row_count))

    def _estimate_validation_memory(self) -> int:
        return (
            0 if self.context.kernel.is_psd else VALIDATION_BYTES_PER_ENTRY * len(self.context.weights) ** 2
        )

    def build_arguments(self, y: Floats, costs: Floats) -> dict[str, Any]:
        """Return the keyword arguments of the formulation's `primal` and `dual`."""
        spec, values = self.context.spec, self.context.parameters
        parameters = {name: values[PARAMETERS[name].label] for name in spec.parameter_names if name != "C"}
        bias = {"bias": self.context.options.bias} if spec.has_optional_bias else {}
        return {"y": y - self.target_offset, "c": costs, **parameters, **bias}

    def build_problem(self, subproblem: Subproblem) -> QuadraticProgram:
        context, rows = self.context, subproblem.row_indices
        if context.spec.has_variable_margin and context.options.bias:
            _check_nu_feasibility(context, subproblem)
        arguments = self.build_arguments(subproblem.y, context.costs[rows])
        return self._build_program(self.formulation, arguments, subproblem, self._select_dual(subproblem))

    def _build_program(
        self,
        formulation: ModuleType,
        arguments: Mapping[str, Any],
        subproblem: Subproblem,
        dual: CompiledDual | None,
    ) -> QuadraticProgram:
        context, gram = self.context, self.gram.take(subproblem.row_indices)
        return QuadraticProgram.from_formulation(
            formulation,
            arguments,
            gram,
            _make_violation_scale(context, gram),
            compiled_dual=dual,
            advice=_build_advice(context),
            outlier_slack=context.target_std if context.target_outlier_count else np.inf,
        )

    def solve_problem(self, problem: QuadraticProgram, warm_start: WarmStart | None = None) -> Solution:
        options = self.context.options
        solution = solve_program(
            problem,
            options.tol,
            polish=self._polishes,
            form=options.form,
            route=options.route,
            solver=options.solver,
            warm_start=warm_start,
            is_subproblem=self._is_one_of_many,
        )
        if solution.form == "primal":
            check_primal(problem, solution.certificate, solution.osqp_primal_point)
        return solution

    def extract_result(
        self, subproblem: Subproblem, problem: QuadraticProgram, solution: Solution
    ) -> QPResult:
        machine, fitted = self._build_machine(subproblem, solution)
        return QPResult(
            machine, fitted, solution.warm_start, subproblem=subproblem, problem=problem, solution=solution
        )

    def _build_machine(self, subproblem: Subproblem, solution: Solution) -> tuple[Machine, Floats]:
        """Return the machine and its f: undo the centering, and divide by the margin ρ if it is free."""
        context, spec, certificate = self.context, self.context.spec, solution.certificate
        if (spec.has_variable_margin or spec.task == "unsupervised") and not certificate.squared_norm:
            raise NoSolutionError(
                t"at {Option('nu', context.parameters['nu'])} the optimum is w = 0 to within rounding error. "
                t"Try a larger {Option('nu')}, or {Option('kernel', 'rbf')} with a larger {Option('gamma')}."
            )
        diagnostics = (
            {spec.multiplier_name: float(certificate.multipliers[-1])} if spec.multiplier_name else {}
        )
        margin = float(certificate.multipliers[-1]) if spec.has_variable_margin else 1.0
        b = low = high = 0.0
        if context.options.bias and len(certificate.multipliers):
            offset, values = (
                self.target_offset,
                [float(certificate.multipliers[0]), *certificate.intervals[0].tolist()],
            )
            b, low, high = (value / margin + offset for value in values)
        fitted = certificate.fitted / margin + b
        w = None if certificate.w is None else certificate.w / margin
        if w is not None and self.origin is not None:
            b, low, high = np.array([b, low, high]) - w @ self.origin
        support = certificate.beta.nonzero()[0]
        coefficients = certificate.beta[support] / margin
        optimality = OptimalityCertificate(
            form=solution.form,
            route=solution.route,
            primal=certificate.primal,
            dual=certificate.dual,
            gap=certificate.gap,
            kkt_violation=solution.violation,
            b_interval=(
                float(low) if math.isfinite(low) else None,
                float(high) if math.isfinite(high) else None,
            ),
            alpha=np.abs(coefficients),
            slack=certificate.slack[support] / margin,
            bounded=certificate.bounded[support],
            solver_stats=solution.stats,
        )
        rows = subproblem.row_indices[support]
        machine = Machine(
            subproblem.classes, rows, coefficients, float(b), w, optimality, diagnostics=diagnostics
        )
        return machine, fitted


def compute_max_feasible_nu(context: TrainingContext) -> float:
    """Return the largest ν that is feasible for every pair of classes."""
    totals = np.bincount(context.dataset.y, context.weights)
    return float(2 * totals.min() / (totals.min() + totals.max()))


def _check_nu_feasibility(context: TrainingContext, subproblem: Subproblem) -> None:
    nu, totals = (
        context.parameters["nu"],
        np.bincount(subproblem.y > 0, context.weights[subproblem.row_indices]),
    )
    if nu > 2 * totals.min() / totals.sum() * (1 + 1e-14):
        max_nu = compute_max_feasible_nu(context)
        # Round down to four digits, so that the printed value is feasible.
        multiplier = 10.0 ** (3 - np.floor(np.log10(max_nu)))
        raise NoSolutionError(
            t"{Option('nu', nu)} is infeasible for classes of such unequal size: the largest feasible "
            t"{Option('nu')} is {np.floor(max_nu * multiplier * (1 + 1e-15)) / multiplier:g}."
        )


def _make_violation_scale(context: TrainingContext, gram: GramMatrix) -> ViolationScale:
    """Return the scale of KKT violations: 1 for SVC, ρ for ν-SVC, std(y) for regression.

    For one-class it is the amount by which a typical row changes f at itself more than at another row.
    """
    if context.spec.task != "unsupervised" and not context.spec.has_variable_margin:
        return lambda _: context.target_std
    diagonal = float(np.median(gram.diagonal) or gram.diagonal.mean()) or 1.0
    weight = float(context.weights.mean())
    if context.spec.has_variable_margin:
        return lambda multipliers: max(float(multipliers[-1]), MIN_RELATIVE_MARGIN * diagonal * weight)
    scale = weight * min(max(_estimate_kernel_variance(gram), MIN_RELATIVE_SCALE * diagonal), diagonal)
    return lambda _: scale


def _estimate_kernel_variance(gram: GramMatrix) -> float:
    """Return the median of ½‖φ(xᵢ) − φ(xⱼ)‖² over the distinct pairs in a seeded sample of rows."""
    sample = np.random.default_rng(0).choice(len(gram), min(len(gram), SCALE_SAMPLE_SIZE), replace=False)
    block = gram.block(sample, sample)
    distances = np.add.outer(block.diagonal(), block.diagonal()) / 2 - block
    return float(np.median(distances[distances > 0])) if (distances > 0).any() else np.inf


def _build_advice(context: TrainingContext) -> Message:
    """List the changes that improve conditioning, among the options of this machine and kernel."""
    kernel, has_cost = context.options.kernel_spec, "C" in context.spec.parameter_names
    remedies = [
        (t"a smaller {Option('C')}" if has_cost else t"a larger {Option('nu')}", True),
        (
            t"scaled features (no {Option('scale', False)})",
            kernel.scales_features and not context.options.scale,
        ),
        (t"a lower {Option('degree')}", "degree" in kernel.parameter_names),
        (t"{Option('kernel', 'rbf')}", not has_cost and not kernel.is_radial and kernel.is_psd),
    ]
    applicable = join_messages(", ", (remedy for remedy, applies in remedies if applies))
    return t"Try {applicable} or a looser {Option('tol')}."
