"""One task of a search: on one fold and one kernel matrix, fit and score each candidate of a path."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from svmcli.data.dataset import Dataset
from svmcli.errors import DataError, NoSolutionError, NotReachedError, SvmcliError
from svmcli.kernels.gram import DenseGramMatrix
from svmcli.model.metrics import Predictions, get_metric
from svmcli.model.model import Machine
from svmcli.model.predictor import Predictor
from svmcli.options import FitOptions
from svmcli.solver.canonicalization import compile_dual
from svmcli.solver.standard_form import StandardForm
from svmcli.training.context import TrainingContext, build_training_context
from svmcli.training.folds import Fold
from svmcli.training.pipeline import build_model, make_trainer
from svmcli.training.qp import QPTrainer
from svmcli.training.trainer import WarmStartFitter
from svmcli.tuning.grid import ParameterSet, apply_parameters
from svmcli.utils.arrays import Floats
from svmcli.utils.runtime import Runtime, limit_blas_threads

type FoldOutcome = FoldResult | SvmcliError
type Fitter = Callable[[TrainingContext], list[Machine]]

# The errors that disqualify one candidate and let the search continue.
CANDIDATE_ERRORS = (NoSolutionError, NotReachedError, DataError)
# Above this `entry_cost` (about 50 features), reading a kernel value is quicker than recomputing it.
MAX_RECOMPUTED_ENTRY_COST = 100
# An eigendecomposition of n rows takes about as long as n / 200 direct solves.
SPECTRUM_ROWS_PER_SOLVE = 200
# K, its weighted copy, NumPy's copy of that, the eigenvectors and LAPACK's workspace: six float64 matrices.
SPECTRUM_BYTES_PER_ENTRY = 48


@dataclass(frozen=True)
class FoldResult:
    statistics: Floats  # The metric's; they add over folds.
    threshold_scores: Floats  # Of the test rows; empty unless the plan keeps them.


@dataclass(frozen=True)
class SearchPlan:
    """Everything that a worker needs. It is sent once, and each task is then an index into it."""

    dataset: Dataset
    options: FitOptions
    metric: str
    folds: list[Fold]
    paths: list[list[ParameterSet]]
    task_memory_bytes: int
    deadline: float
    uses_numba: bool
    keeps_scores: bool = False  # For tuning the threshold.
    quantile: float | None = None  # Of the pinball loss, if only some candidates have that parameter.

    @property
    def task_indices(self) -> range:
        """In the order of execution: later paths have narrower kernels and take longer, so they go first."""
        return range(len(self.paths) * len(self.folds))[::-1]

    def locate_task(self, task_index: int) -> tuple[int, int]:
        """Return the task's path index and fold index."""
        return divmod(task_index, len(self.folds))


def evaluate_task(plan: SearchPlan, task_index: int, thread_count: int = 1) -> list[FoldOutcome]:
    """Return an outcome for each candidate of the task's path."""
    runtime = Runtime(thread_count, plan.task_memory_bytes, plan.deadline, uses_numba=plan.uses_numba)
    path_index, fold_index = plan.locate_task(task_index)
    path, fold = plan.paths[path_index], plan.folds[fold_index]
    train_set, test_set = plan.dataset.take(fold.train_indices), plan.dataset.take(fold.test_indices)
    target_offset = float(plan.dataset.file_y.mean())
    outcomes: list[FoldOutcome] = []
    fitter: Fitter | None = None
    with limit_blas_threads():
        for parameters in path:
            options = apply_parameters(plan.options, parameters)
            try:
                if fitter is None:
                    base_context = _store_costly_gram(build_training_context(train_set, options, runtime))
                    fitter = _make_spectral_fitter(base_context, len(path)) or _make_warm_fitter(base_context)
                context = base_context.with_hyperparameters(options)
                model, _ = build_model(context, fitter(context))
                outcomes.append(_score_fold(plan, Predictor(model, runtime), test_set, target_offset))
            except CANDIDATE_ERRORS as error:
                outcomes.append(error.with_traceback(None))
            # Outside the `try`, because an expired deadline ends the search, not just one candidate.
            runtime.check_deadline()
    return outcomes


def _score_fold(
    plan: SearchPlan, predictor: Predictor, test_set: Dataset, target_offset: float
) -> FoldResult:
    predictions = Predictions.from_dataset(predictor, test_set, target_offset, plan.quantile)
    scores = predictor.compute_threshold_scores(predictions.decisions) if plan.keeps_scores else np.empty(0)
    return FoldResult(get_metric(plan.metric).compute_statistics(predictions), scores)


def _store_costly_gram(context: TrainingContext) -> TrainingContext:
    gram, runtime = context.gram, context.runtime
    byte_count = 8 * len(gram) ** 2
    is_costly = gram.evaluates_kernel and gram.entry_cost > MAX_RECOMPUTED_ENTRY_COST
    if not is_costly or 2 * byte_count > runtime.memory_bytes:
        return context
    if context.spec.formulation:  # The QP solver sizes its caches by the memory that remains.
        runtime = replace(runtime, memory_bytes=runtime.memory_bytes - byte_count)
    return replace(context, stored_gram=DenseGramMatrix.from_array(gram.to_array(), runtime))


def _make_warm_fitter(base_context: TrainingContext) -> Fitter:
    fitter = WarmStartFitter(partial(make_trainer, is_search_step=True), base_context.subproblems)
    return lambda context: [result.machine for result in fitter.iter_results(context)]


def _make_spectral_fitter(base_context: TrainingContext, candidate_count: int) -> Fitter | None:
    """Return None unless the dual is a linear system, and its eigendecomposition is the quicker solver."""
    trainer = make_trainer(base_context)
    spec, kernel, row_count = base_context.spec, base_context.kernel, len(base_context.weights)
    if not (
        type(trainer) is QPTrainer
        and base_context.options.solver == "auto"
        and spec.task == "regression"
        and "C" in spec.parameter_names
        and not spec.has_linear_loss  # Its dual has bounds; this saves compiling it.
        and kernel.is_psd
        and kernel.name != "linear"
        and row_count <= SPECTRUM_ROWS_PER_SOLVE * candidate_count
        and SPECTRUM_BYTES_PER_ENTRY * row_count**2 <= base_context.runtime.memory_bytes
    ):
        return None
    arguments = trainer.build_arguments(base_context.dataset.y, np.ones(row_count))
    form, target_offset = compile_dual(trainer.formulation, arguments).form, trainer.target_offset
    if not RidgeSpectrum.supports_form(form):
        return None
    matrix = base_context.gram.to_array()
    spectrum = RidgeSpectrum.from_form(matrix, form, base_context.weights)

    def fit_machines(context: TrainingContext) -> list[Machine]:
        beta, multipliers = spectrum.solve_dual(context.parameters["C"])
        gradient = matrix @ beta + form.diagonal / context.costs * beta - form.linear
        if np.abs(gradient + multipliers @ form.equalities).max() <= context.options.tol * context.target_std:
            return [Machine(None, np.arange(row_count), beta, float(multipliers.sum()) + target_offset)]
        # Rounding error violates the KKT conditions, as at a very large C.
        return [make_trainer(context).train(subproblem).machine for subproblem in context.subproblems]

    return fit_machines


@dataclass(frozen=True)
class RidgeSpectrum:
    """The solutions of a dual without bounds at every C, from one eigendecomposition.

    If the standard form at unit costs has the diagonal d, then at the costs C·weights its KKT conditions are
    (K + (k/C)S⁻¹)β + Eᵀb = p and Eβ = 0, with k = max d and S = diag(k·weights/d). Given
    S^½ K S^½ = V diag(e) Vᵀ and U = S^½ V, the inverse of that matrix is U diag(1/(e + k/C)) Uᵀ.
    """

    eigenvalues: Floats  # e
    basis: Floats  # U
    linear: Floats  # Uᵀp
    equality: Floats | None  # UᵀEᵀ; None without a bias.
    diagonal_scale: float  # k

    @staticmethod
    def supports_form(form: StandardForm) -> bool:
        has_one_variable_per_row = len(form) == form.row_count
        has_only_bias_equality = len(form.totals) <= 1 and not form.totals.any()
        return (
            form.has_no_bounds and has_one_variable_per_row and has_only_bias_equality and all(form.diagonal)
        )

    @classmethod
    def from_form(cls, matrix: Floats, form: StandardForm, weights: Floats) -> Self:
        """`matrix` is the positive semidefinite K, and `form` is compiled with unit costs."""
        diagonal_scale = float(form.diagonal.max())
        sqrt_weights = np.sqrt(weights * (diagonal_scale / form.diagonal))
        weighted = matrix * sqrt_weights
        weighted *= sqrt_weights[:, None]
        eigenvalues, basis = np.linalg.eigh(weighted)
        basis *= sqrt_weights[:, None]
        equality = (basis * form.equalities.T).sum(axis=0) if len(form.totals) else None
        return cls(np.maximum(eigenvalues, 0), basis, form.linear @ basis, equality, diagonal_scale)

    def solve_dual(self, C: float) -> tuple[Floats, Floats]:
        """Return β and the equality multipliers."""
        inverse_eigenvalues = 1 / (self.eigenvalues + self.diagonal_scale / C)
        if self.equality is None:
            return self.basis @ (inverse_eigenvalues * self.linear), np.empty(0)
        b = (inverse_eigenvalues * self.equality) @ self.linear / (inverse_eigenvalues @ self.equality**2)
        return self.basis @ (inverse_eigenvalues * (self.linear - b * self.equality)), np.array([b])
