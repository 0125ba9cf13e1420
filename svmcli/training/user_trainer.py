"""The trainer of a user's formulation: `QPTrainer` if its dual has the standard form, else a general QP."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from formulations.base import Primal
from svmcli.errors import (
    FormulationError,
    Message,
    NoSolutionError,
    NotReachedError,
    Option,
    OptionError,
    SvmcliError,
)
from svmcli.kernels.gram import GramMatrix
from svmcli.kernels.offset import add_kernel_offset, compute_offset_bias
from svmcli.solver.canonicalization import CompiledDual
from svmcli.solver.dispatch import Solution, estimate_required_memory, solve_program
from svmcli.solver.primal_check import check_projected_primal
from svmcli.solver.program import QuadraticProgram, WarmStart
from svmcli.training import general
from svmcli.training.context import Subproblem, kernel_property
from svmcli.training.low_rank import LowRankTrainer
from svmcli.training.qp import QPResult, QPTrainer
from svmcli.training.trainer import SubproblemResult
from svmcli.training.user_problem import UserProblem
from svmcli.utils.arrays import Floats
from svmcli.utils.linalg import to_dense

SAMPLE_ROWS = 60
# Smaller costs put more multipliers at their bounds, so that a wrong bound changes the solution.
SAMPLE_COST_FACTORS = (1.0, 0.01)


@dataclass(frozen=True)
class UserTrainer(QPTrainer):
    @property
    def warnings(self) -> Sequence[Message]:
        context = self.context
        is_scaled = context.kernel.name == "linear" and not context.scaling.is_identity
        if not (is_scaled and self._first_problem.uses_components):
            return super().warnings
        return [
            t"{self._first_problem.declaration.path} uses components of w, which multiply the standardised "
            t"features; with {Option('scale', False)} they are in the units of the data."
        ]

    @kernel_property
    def target_offset(self) -> float:
        return 0.0  # A declaration may use y in any way.

    @property
    def _is_translation_invariant(self) -> bool:
        derived = self._first_problem.any_derived_dual
        return bool(derived and _has_zero_sum(derived))

    @property
    def standard_trainer(self) -> QPTrainer | None:
        """None if the first subproblem is a general QP."""
        return self if self._select_standard_dual(self._first_problem) else None

    @cached_property
    def _first_problem(self) -> UserProblem:
        return self._make_problem(self.context.subproblems[0])

    def get_problem(self, subproblem: Subproblem) -> UserProblem:
        return (
            self._first_problem
            if subproblem is self.context.subproblems[0]
            else self._make_problem(subproblem)
        )

    def _make_problem(self, subproblem: Subproblem, cost_factor: float = 1.0) -> UserProblem:
        context, rows = self.context, subproblem.row_indices
        assert context.options.formulation
        declaration = context.options.formulation.declaration
        arguments = declaration.build_arguments(
            context.dataset, rows, subproblem.y, cost_factor * context.costs[rows], context.options.bias
        )
        return UserProblem(declaration, context.parameters | arguments)

    @property
    def general_gram(self) -> GramMatrix:
        return self.context.validated_gram[0] if self.context.kernel.name == "linear" else self.gram

    def declare_primal(self, subproblem: Subproblem) -> Primal:
        """Return the primal on an exact factor of the kernel matrix."""
        problem = self.get_problem(subproblem)
        return problem.declare_primal(
            general.build_features(problem, self.general_gram.take(subproblem.row_indices))
        )

    def train(self, subproblem: Subproblem, warm_start: WarmStart | None = None) -> SubproblemResult:  # type: ignore[override]
        problem = self.get_problem(subproblem)
        if not self.is_search_step:
            _ = self._is_dual_verified  # Raises if a declared dual is wrong.
        dual = None if self.context.options.form == "primal" else self._select_standard_dual(problem)
        if dual and (result := self._train_standard(problem, dual, subproblem, warm_start)):
            return result
        gram = self._check_general_route(problem, subproblem)
        return self._convert_general_result(
            general.train_general(problem, subproblem, gram, self.context.options.tol)
        )

    def _train_standard(
        self, problem: UserProblem, dual: CompiledDual, subproblem: Subproblem, warm_start: WarmStart | None
    ) -> QPResult | None:
        """Return None if `dual` is not the primal's dual at its own solution."""
        program = self._build_user_program(problem, dual, subproblem)
        # The number of variables and the kernel offset can change with the parameters.
        if warm_start and len(warm_start.t) != len(dual.form):
            warm_start = None
        if warm_start and dual.kernel_offset:
            warm_start = replace(warm_start, fitted=None)
        with problem.attribute_errors():
            solution = self.solve_problem(program, warm_start)
            if dual is not problem.any_derived_dual:
                check_projected_primal(program, solution.certificate)
            elif (shared := problem.shared_variable_dual) and not shared.is_exact_near(
                solution.certificate.multipliers[-1]
            ):
                return None
        if dual.kernel_offset:
            solution = _absorb_kernel_offset(solution, dual.kernel_offset)
        return self.extract_result(subproblem, program, solution)

    def check_limits(self, subproblem: Subproblem) -> None:
        problem = self.get_problem(subproblem)
        _ = self._is_dual_verified  # Raises if a declared dual is wrong.
        if self.context.options.form == "primal" or not self._select_standard_dual(problem):
            self._check_general_route(problem, subproblem)
        else:
            super().check_limits(subproblem)

    def estimate_memory(self, row_count: int) -> int:
        problem = self._first_problem
        if self.context.options.form != "primal" and (dual := self._select_standard_dual(problem)):
            required = estimate_required_memory(dual.form, row_count)
        else:
            required = general.estimate_general_memory(problem, self.general_gram.take(np.arange(row_count)))
        return max(self._estimate_validation_memory(), required)

    def build_problem(self, subproblem: Subproblem) -> QuadraticProgram:
        problem = self.get_problem(subproblem)
        if not (dual := self._select_standard_dual(problem)):
            raise problem.declaration.make_error("its dual does not reduce to the standard form.")
        return self._build_user_program(problem, dual, subproblem)

    def _build_user_program(
        self, problem: UserProblem, dual: CompiledDual, subproblem: Subproblem
    ) -> QuadraticProgram:
        module = problem.make_module(dual)
        program = self._build_program(module, problem.arguments, subproblem, dual)
        return (
            replace(program, gram=add_kernel_offset(program.gram, dual.kernel_offset))
            if dual.kernel_offset
            else program
        )

    def extract_result(
        self, subproblem: Subproblem, problem: QuadraticProgram, solution: Solution
    ) -> QPResult:
        """Report the objectives in the units of the declared primal."""
        result, dual = super().extract_result(subproblem, problem, solution), problem.compiled_dual
        certificate = result.machine.certificate
        assert certificate
        primal_value, dual_value = (
            dual.objective_scale * value + dual.objective_offset
            for value in (certificate.primal, certificate.dual)
        )
        certificate = replace(certificate, primal=primal_value, dual=dual_value)
        return replace(result, machine=replace(result.machine, certificate=certificate))

    def _convert_general_result(self, result: SubproblemResult) -> SubproblemResult:
        return result

    def _select_standard_dual(self, problem: UserProblem) -> CompiledDual | None:
        """Prefer `derived_dual`, which is always exact, then a declared dual, then `shared_variable_dual`."""
        is_usable = not problem.derived_dual and problem.row_problem and self._can_use_declared_dual
        dual = problem.compile_declared_dual() if is_usable else problem.any_derived_dual
        if dual is None or (self.origin is not None and not _has_zero_sum(dual)):
            return None
        # The primal of an infeasible dual is unbounded, which the general route reports.
        form = dual.form
        for members, total in zip(form.group_members, form.groups.sums if form.groups else (), strict=False):
            if not form.lower[members].sum() <= total <= form.upper[members].sum():
                return None
        return dual

    def _check_general_route(self, problem: UserProblem, subproblem: Subproblem) -> GramMatrix:
        """Return the subproblem's Gram matrix, or raise if a general QP cannot be solved on it."""
        options, gram = self.context.options, self.general_gram.take(subproblem.row_indices)
        try:
            for name, value in (("solver", "smo"), ("route", "working-set"), ("form", "dual")):
                if getattr(options, name) == value:
                    raise OptionError(
                        t"{Option(name, value)} needs a dual in the standard form, but "
                        t"{problem.declaration.path} is solved as a general QP; remove the option."
                    )
            general.check_general_limits(problem, gram, self.context.kernel.name)
        except SvmcliError:
            # An error in the declaration also prevents the standard form, and is then the real cause.
            sample = self._sample
            self._make_problem(sample).compile_primal(to_dense(self.context.x[sample.row_indices]))
            raise
        return gram

    @kernel_property
    def _sample(self) -> Subproblem:
        return sample_subproblem(self.context.subproblems[0], np.random.default_rng(0))

    @cached_property
    def _is_dual_verified(self) -> bool:
        """Raise if the declared dual is wrong on a sample. False without a dual, or an optimum."""
        if "dual" not in self._first_problem.declaration.functions:
            return False
        # A dual must be right on any data, so the test may use data that rounding error does not dominate.
        sample = replace(self._sample, y=self._sample.y - general.find_large_offsets(self._sample.y))
        gram = self.general_gram.take(sample.row_indices)
        try:
            for factor in SAMPLE_COST_FACTORS:
                problem = self._make_problem(sample, factor)
                if self.context.kernel.name != "linear" and problem.uses_components:
                    return False
                phi = _condition_features(general.build_features(problem, gram))
                if not problem.can_compile_primal(phi):
                    return False  # The sample may lack a group; any other error recurs on all rows.
                problem.check_dual(phi, self.context.runtime)
        except NoSolutionError, NotReachedError:
            return False
        return True

    @cached_property
    def _can_use_declared_dual(self) -> bool:
        """Whether its standard form, with b as the first multiplier, reproduces the primal on the sample."""
        problem = self._make_problem(self._sample)
        with suppress(FormulationError, NoSolutionError, NotReachedError):
            if self._is_dual_verified and (dual := problem.compile_declared_dual()):
                program = self._build_user_program(problem, dual, self._sample)
                certificate = solve_program(program, self.context.options.tol, polish=True).certificate
                check_projected_primal(program, certificate)
                return bool(certificate.squared_norm)
        return False


def sample_subproblem(subproblem: Subproblem, rng: np.random.Generator) -> Subproblem:
    """Return about `SAMPLE_ROWS` random rows, with a minimum number from each class."""
    y = subproblem.y
    strata = [np.flatnonzero(y == label) for label in (-1, 1)] if subproblem.classes else [np.arange(len(y))]
    samples = [
        rng.permutation(rows)[: max(SAMPLE_ROWS * len(rows) // len(y), SAMPLE_ROWS // 10)] for rows in strata
    ]
    indices = np.sort(np.concatenate(samples))
    return Subproblem(subproblem.row_indices[indices], y[indices], subproblem.classes)


def _has_zero_sum(dual: CompiledDual) -> bool:
    """Return whether b is free, with the stationarity condition Σβ = 0."""
    return dual.form.totals[:1].tolist() == [0.0]


def _absorb_kernel_offset(solution: Solution, offset: float) -> Solution:
    """Convert a solution on K + `offset` to one on K with b."""
    certificate, w = solution.certificate, solution.certificate.w
    b = compute_offset_bias(offset, certificate.beta, w)
    certificate = replace(
        certificate,
        w=None if w is None else w[:-1],
        fitted=certificate.fitted - b,
        multipliers=np.array([b]),
        intervals=np.array([[b, b]]),
    )
    return replace(solution, certificate=certificate, warm_start=replace(solution.warm_start, fitted=None))


def _condition_features(phi: Floats) -> Floats:
    centered = phi - general.find_large_offsets(phi)
    return centered / max(np.abs(centered).max(), 1.0)


@dataclass(frozen=True)
class LowRankUserTrainer(UserTrainer, LowRankTrainer):
    def _convert_general_result(self, result: SubproblemResult) -> SubproblemResult:
        """Express f = Φw + b as an expansion on the landmarks."""
        machine, (_, landmarks, whitening) = result.machine, self._approximation
        assert machine.w is not None and machine.certificate
        zeros, coefficients = np.zeros(len(landmarks)), whitening @ machine.w
        certificate = replace(machine.certificate, alpha=np.abs(coefficients), slack=zeros, bounded=zeros > 0)
        machine = replace(
            machine, support=landmarks, coefficients=coefficients, w=None, certificate=certificate
        )
        return replace(result, machine=machine)
