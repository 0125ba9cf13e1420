"""The explained machine: its quadratic program, its formulas, and the value of each symbol at the optimum."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from formulations import operator_network
from formulations.display import Formulas
from svmcli.errors import LimitError, OptionError
from svmcli.explain.document import MAX_ROW_COUNT, MAX_SMALL_ROW_COUNT
from svmcli.explain.notation import SYMBOLS, SymbolValues, add_derived_values, evaluate_formula, key_by_symbol
from svmcli.kernels.factorization import compute_exact_factor
from svmcli.model.model import GENERAL_ROUTE, Machine, Model
from svmcli.model.predictor import Predictor
from svmcli.report.plots.plot_data import PlotData
from svmcli.solver.dispatch import solve_program
from svmcli.solver.kkt import Certificate, mask_gradient_at_bounds
from svmcli.solver.program import QuadraticProgram
from svmcli.training.assembly import assemble_model
from svmcli.training.context import Subproblem, TrainingContext
from svmcli.training.pipeline import make_qp_trainer
from svmcli.training.qp import QPResult, QPTrainer
from svmcli.utils.arrays import Floats, Indices, Mask
from svmcli.utils.formatting import format_list, suggest_name


class ExplainedRows(ABC):
    """The rows and the fitted function of one machine, whether built in or declared by a user."""

    @property
    @abstractmethod
    def context(self) -> TrainingContext: ...

    @property
    @abstractmethod
    def subproblem(self) -> Subproblem: ...

    @property
    @abstractmethod
    def machine(self) -> Machine: ...

    @property
    def row_numbers(self) -> Indices:
        return self.context.dataset.row_numbers[self.subproblem.row_indices]

    @property
    def row_count(self) -> int:
        return len(self.subproblem.row_indices)

    @property
    def is_small(self) -> bool:
        return self.row_count <= MAX_SMALL_ROW_COUNT

    @property
    def class_names(self) -> list[str]:
        return self.model.get_class_names(self.machine)

    @property
    def weights(self) -> Floats:
        return self.context.weights[self.subproblem.row_indices]

    @property
    def costs(self) -> Floats:
        return self.context.costs[self.subproblem.row_indices]

    @property
    def is_network(self) -> bool:
        return self.context.options.operator_spec.name != "rkhs"

    @cached_property
    def gram_matrix(self) -> Floats:
        """K, without the centring or projection that the solver's matrix may have."""
        gram = self.context.gram if self.is_network else self.context.validated_gram[0]
        return gram.take(self.subproblem.row_indices).to_array()

    @property
    def margin(self) -> float:
        """The ratio of the declared f to the saved f: ρ for ν-SVC, otherwise 1."""
        return self.machine.diagnostics.get("rho", 1.0)

    @cached_property
    def coefficients(self) -> Floats:
        """Of each row in the kernel expansion of the declared f."""
        values = np.bincount(self.machine.support, self.machine.coefficients, len(self.context.weights))
        return values[self.subproblem.row_indices] * self.margin

    @property
    def intercept(self) -> float:
        return self.machine.b * self.margin

    @cached_property
    def model(self) -> Model:
        return assemble_model(self.context, [self.machine])

    @cached_property
    def plot_data(self) -> PlotData:
        dataset = self.context.dataset.take(self.subproblem.row_indices)
        predictor = Predictor(self.model, self.context.runtime)
        return PlotData(predictor, dataset.x, dataset.y, dataset.row_numbers, decision_scale=self.margin)


@dataclass(frozen=True)
class ExplainedFit(ExplainedRows):
    trainer: QPTrainer
    result: QPResult
    _evaluated: SymbolValues = field(default_factory=dict, init=False, repr=False)  # By formula.

    @classmethod
    def from_subproblem(cls, context: TrainingContext, subproblem: Subproblem) -> Self:
        trainer = make_qp_trainer(context)
        problem = trainer.build_problem(subproblem)
        solution = solve_program(problem, context.options.tol, polish=True, route="whole", solver="osqp")
        return cls(trainer, trainer.extract_result(subproblem, problem, solution))

    @property
    def context(self) -> TrainingContext:
        return self.trainer.context

    @property
    def subproblem(self) -> Subproblem:
        return self.result.subproblem

    @property
    def machine(self) -> Machine:
        return self.result.machine

    @property
    def problem(self) -> QuadraticProgram:
        return self.result.problem

    @property
    def certificate(self) -> Certificate:
        return self.result.solution.certificate

    @property
    def is_sparse(self) -> bool:
        """False if the dual has no bounds, so that rows have no status and none is a support vector."""
        return not self.problem.form.has_no_bounds

    @cached_property
    def formulas(self) -> Formulas:
        options = self.context.options
        module = importlib.import_module(f"formulations.{self.context.spec.formulation}")
        formulas: Formulas = module.HARD_MARGIN_FORMULAS if np.isinf(self.costs).all() else module.FORMULAS
        if self.is_network:
            formulas = operator_network.make_formulas(formulas, options.operator_spec.null_space_degree == 1)
        return formulas if options.bias else formulas.without_bias()

    @cached_property
    def phi(self) -> Floats:
        """The feature matrix of the declared primal."""
        return compute_exact_factor(self.problem.gram)

    @cached_property
    def reduced_gradient(self) -> Floats:
        """Of the Lagrangian of the standard form, negated. It is zero for a free variable."""
        form, certificate = self.problem.form, self.certificate
        return self.problem.compute_gradient(certificate) - certificate.multipliers @ form.equalities

    @property
    def violation_scale(self) -> float:
        """The typical magnitude of f."""
        return self.problem.violation_scale(self.certificate.multipliers)

    @property
    def parameter_values(self) -> SymbolValues:
        """The machine's parameters other than C, which enters through cᵢ."""
        names = [name for name in self.context.spec.parameter_names if name != "C"]
        return key_by_symbol({name: self.problem.arguments[name] for name in names})

    @property
    def constants(self) -> SymbolValues:
        return {"yᵢ": self.subproblem.y, "cᵢ": self.costs, **self.parameter_values}

    @cached_property
    def values(self) -> SymbolValues:
        """Every symbol of `formulas` at the optimum."""
        machine = self.result.machine
        certificate = self.certificate
        formulas = self.formulas
        f, b = self.result.fitted * self.margin, self.intercept
        values = self.constants | {"fᵢ": f, "b": b, "gᵢ": f - b, formulas.penalty: certificate.squared_norm}
        values |= key_by_symbol(
            machine.diagnostics | self.problem.compiled_dual.unpack_variables(certificate.t)
        )
        values |= {symbol: evaluate_formula(formula, values) for symbol, formula in formulas.slacks.items()}
        if self.is_network:
            values["aᵢ"] = self.coefficients
        return add_derived_values(formulas, values)

    def __getitem__(self, formula: str) -> Any:
        """Evaluate `formula` at the optimum."""
        if formula not in self._evaluated:
            self._evaluated[formula] = evaluate_formula(formula, self.values)
        return self._evaluated[formula]

    @cached_property
    def statuses(self) -> NDArray[np.str_]:
        certificate = self.certificate
        return np.where(certificate.bounded, "bounded", np.where(certificate.beta != 0, "free", "inactive"))

    @property
    def dual_symbols(self) -> list[str]:
        return sorted((SYMBOLS[name] for name in self.problem.compiled_dual.variable_names), key=len)


@dataclass(frozen=True)
class BiasInterval:
    """The bounds that each row's KKT conditions put on b. They coincide for a free support vector."""

    lower_bounds: Floats
    upper_bounds: Floats
    free_vector_biases: Floats  # The b that each row would imply if it were a free support vector.
    is_free: Mask
    is_bounded: Mask

    @classmethod
    def from_fit(cls, fit: ExplainedFit) -> Self:
        form, certificate = fit.problem.form, fit.certificate
        gradient_up, gradient_low = (
            gradient.reshape(-1, form.row_count)
            for gradient in mask_gradient_at_bounds(form, certificate.t, fit.reduced_gradient + fit["b"])
        )
        is_free = (gradient_up == gradient_low).any(axis=0)
        biases = fit[fit.formulas.free_vector_bias]
        return cls(gradient_up.max(axis=0), gradient_low.min(axis=0), biases, is_free, certificate.bounded)

    @property
    def endpoints(self) -> tuple[float, float]:
        lower, upper = sorted([float(self.lower_bounds.max()), float(self.upper_bounds.min())])
        return lower, upper

    @property
    def naive_averages(self) -> dict[str, float]:
        """The values of b from treating bounded vectors as free; empty if no vector is bounded."""
        masks = {"bounded": self.is_bounded, "support": self.is_bounded | self.is_free}
        if not self.is_bounded.any():
            return {}
        return {name: float(np.mean(self.free_vector_biases[mask])) for name, mask in masks.items()}


@dataclass(frozen=True)
class RegularizedRisk:
    """The objective as mean loss + λ‖f‖²."""

    total_weight: float
    lam: float
    mean_loss: float
    squared_norm: float

    @classmethod
    def from_fit(cls, fit: ExplainedFit) -> Self | None:
        """Return None for a machine without λ."""
        if not fit.formulas.loss:
            return None
        total_weight = float(fit.context.dataset.weights[fit.subproblem.row_indices].sum())
        mean_loss = float(fit.weights @ fit[fit.formulas.loss]) / total_weight
        lam = 1 / (2 * total_weight * fit.context.parameters["C"])
        return cls(total_weight, lam, mean_loss, fit[fit.formulas.penalty])

    @property
    def total(self) -> float:
        return self.mean_loss + self.lam * self.squared_norm


def get_bias_interval(machine: Machine) -> tuple[float, float] | None:
    """Return the optimal values of the saved b; None for a general QP, whose certificate has only one."""
    if not machine.certificate or machine.certificate.route == GENERAL_ROUTE:
        return None
    lower, upper = machine.certificate.b_interval
    return -np.inf if lower is None else lower, np.inf if upper is None else upper


def find_class_indices(classes: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the sorted indices in `classes` of the two `names` of --classes, or none without names."""
    if names and (not classes or len(set(names)) != 2):
        raise OptionError("--classes takes two different classes of a classification, as in A,B.")
    for name in names:
        if name not in classes:
            raise OptionError(
                f"--classes names '{name}', which is none of {format_list(classes)}."
                + suggest_name(name, classes)
            )
    return sorted(set(map(classes.index, names)))


def select_subproblem(
    context: TrainingContext, classes: Sequence[str], row_numbers: Sequence[int]
) -> Subproblem:
    """Return the first subproblem that contains `classes` and the rows with `row_numbers`."""
    dataset = context.dataset
    known_classes = context.dataset.schema.classes
    for row_number in row_numbers:
        if row_number > dataset.input_row_count:
            raise OptionError(f"--row {row_number} exceeds the row count, {dataset.input_row_count:,}.")
        if row_number not in dataset.row_numbers:
            raise OptionError(f"--row {row_number} was excluded from the fit.")
    row_classes = dataset.y[np.isin(dataset.row_numbers, row_numbers)] if known_classes else ()
    requested = {*find_class_indices(known_classes, classes), *row_classes}
    subproblem = next((pair for pair in context.subproblems if requested <= set(pair.classes or ())), None)
    if subproblem is None:
        raise OptionError("one machine separates two classes, but --row and --classes name more than two.")
    if len(subproblem.row_indices) > MAX_ROW_COUNT:
        raise LimitError(
            f"explain solves both full problems with OSQP, so it takes {MAX_ROW_COUNT:,} rows; this machine "
            f"has {len(subproblem.row_indices):,}. Explain a sample; fit certifies its optimum at any size."
        )
    return subproblem
