"""The regularization path for structural risk minimization: increasing C visits the nested sets ‖w‖ ≤ A."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from svmcli.analysis.path_metrics import PathMetrics, PathStep
from svmcli.data.dataset import Dataset
from svmcli.data.duplicates import find_copied_rows
from svmcli.errors import LimitError, Message, NotReachedError, Option, OptionError
from svmcli.operators.reduction import BYTES_PER_MATRIX_ENTRY
from svmcli.options import FitOptions
from svmcli.registry import MACHINES
from svmcli.training.context import TrainingContext, build_training_context
from svmcli.training.operator_network import OperatorNetworkTrainer
from svmcli.training.pipeline import make_qp_trainer, select_runtime
from svmcli.training.qp import QPTrainer
from svmcli.training.trainer import WarmStartFitter
from svmcli.utils.formatting import format_count, quote_text
from svmcli.utils.runtime import Runtime, limit_blas_threads

MAX_ROW_COUNT = 6000
RIDGE_BYTES_PER_MATRIX_ENTRY = 48  # Its leave-one-out residuals also transform the basis functions.
MAX_UNMERGED_DUPLICATE_FRACTION = 0.02  # So few duplicates shift a leave-one-out error rate by at most 0.04.
# The quadratic programs in which C alone sets the trade-off between ‖w‖ and a fixed loss.
PATH_KINDS = tuple(
    dict.fromkeys(
        spec.kind
        for spec in MACHINES
        if spec.formulation and "C" in spec.parameter_names and not spec.multiplier_name
    )
)
# log₁₀ of the default steps, relative to the C at which one row can move its own f by the target's scale.
DEFAULT_COST_EXPONENTS = np.arange(-2, 3.25, 0.5)
# A feature-space variance below this fraction of max Kᵢᵢ is rounding error.
MIN_RELATIVE_VARIANCE = 1e-12


@dataclass(frozen=True)
class RegularizationPath:
    context: TrainingContext
    steps: list[PathStep]
    warnings: list[Message]

    @property
    def criterion(self) -> str:
        return "loo_mse" if "loo_mse" in self.steps[0] else "span"

    @property
    def best_index(self) -> int | None:
        """The step with the least leave-one-out error; on a tie, the one with the smallest C."""
        errors = [step[self.criterion] for step in self.steps]
        defined = [(error, index) for index, error in enumerate(errors) if error is not None]
        return min(defined)[1] if defined else None


def check_path_options(options: FitOptions) -> None:
    if options.kind not in (None, *PATH_KINDS):
        raise OptionError(
            t"path takes {Option('kind')} {', '.join(PATH_KINDS)}, not {options.kind}; try svmcli tune."
        )


def compute_path(
    dataset: Dataset, options: FitOptions, requested: Sequence[FitOptions], runtime: Runtime
) -> RegularizationPath:
    """`requested` holds `options` with each C or lambda to fit; if empty, the default steps are used."""
    _check_limits(dataset, options, runtime)
    for step_options in requested:
        step_options.get_machine_spec(dataset.schema.task)
    dataset, warnings = _merge_duplicate_rows(dataset)
    if dataset.key_name:
        warnings.append(
            f"The leave-one-out errors are for a new row of a known {quote_text(dataset.key_name)}; "
            "svmcli tune estimates the error for a new one."
        )
    with limit_blas_threads():
        step_count = len(requested or DEFAULT_COST_EXPONENTS)
        context = build_training_context(
            dataset, options, select_runtime(dataset, options, runtime, step_count)
        )
        trainer = make_qp_trainer(context)
        basis_features = trainer.reduction.features if isinstance(trainer, OperatorNetworkTrainer) else None
        metrics = PathMetrics(context, trainer.gram, basis_features)
        all_options = requested or [options.with_parameters(C=C) for C in _compute_default_costs(trainer)]
        contexts = {step.parameters["C"]: step for step in map(context.with_hyperparameters, all_options)}
        path = RegularizationPath(context, [], [*context.warnings, *trainer.warnings, *warnings])
        fitter = WarmStartFitter(partial(make_qp_trainer, is_search_step=True), context.subproblems)
        try:
            for step_number, C in enumerate(sorted(contexts), 1):
                runtime.report_progress(f"step {step_number} of {len(contexts)}")
                results = list(fitter.iter_results(contexts[C]))
                path.steps.append(metrics.compute_step(contexts[C].parameters, results))
        except NotReachedError:
            runtime.check_deadline()
            if requested or not path.steps:
                raise
            path.warnings.append(f"The path ends early: at C = {C:g}, rounding error exceeds the tolerance.")
    if len(path.steps) > 1 and path.best_index in (0, len(path.steps) - 1):
        path.warnings.append(
            t"The chosen step is at an end of the path; list values beyond it with {Option('C')}."
        )
    return path


def _check_limits(dataset: Dataset, options: FitOptions, runtime: Runtime) -> None:
    row_count = len(dataset.y)
    reason = f"path inverts a kernel matrix at each step, and {dataset.source} has {row_count:,} rows"
    if row_count > MAX_ROW_COUNT:
        raise LimitError(f"{reason}; the limit is {MAX_ROW_COUNT:,}. Use a sample, or svmcli tune.")
    entry_bytes = RIDGE_BYTES_PER_MATRIX_ENTRY if options.operator == "ridge" else BYTES_PER_MATRIX_ENTRY
    if (byte_count := entry_bytes * row_count**2) > runtime.memory_bytes:
        raise LimitError(
            t"{reason}. Pass {Option('memory', byte_count // 10**6 + 1)} or more, or use a sample."
        )


def _merge_duplicate_rows(dataset: Dataset) -> tuple[Dataset, list[Message]]:
    """Replace duplicates by one row with their total weight, so that they are left out together."""
    first_indices = find_copied_rows(dataset.x, dataset.y)
    unique_indices = np.unique(first_indices)
    duplicate_count = len(first_indices) - len(unique_indices)
    if duplicate_count <= MAX_UNMERGED_DUPLICATE_FRACTION * len(first_indices):
        return dataset, []
    weights = np.bincount(first_indices, dataset.weights)[unique_indices].astype(float)
    warning = (
        f"Merged {format_count(duplicate_count, 'duplicate row')} into weights, to be left out together."
    )
    return replace(dataset.take(unique_indices), weights=weights), [warning]


def _compute_default_costs(trainer: QPTrainer) -> list[float]:
    context, gram = trainer.context, trainer.gram
    fractions = context.weights / context.weights.sum()
    variance = float(fractions @ gram.diagonal - context.options.bias * fractions @ gram.matvec(fractions))
    has_variance = variance > MIN_RELATIVE_VARIANCE * gram.diagonal.max()
    row_influence = variance * context.weights.mean() if has_variance else 1.0
    center = np.round(np.log10((context.target_std if context.spec.has_linear_loss else 1.0) / row_influence))
    # One significant digit, so that a step is easy to pass to `fit`: 0.1, 0.3, 1, 3, ...
    return [float(f"{10 ** (center + exponent):.0e}") for exponent in DEFAULT_COST_EXPONENTS]
