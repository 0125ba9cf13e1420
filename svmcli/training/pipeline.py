"""The training function behind both the command line and the estimators."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from svmcli.data.dataset import Dataset
from svmcli.errors import Message
from svmcli.model.model import Machine, Model
from svmcli.model.predictor import Predictor
from svmcli.model.scoring import score_dataset
from svmcli.options import FitOptions
from svmcli.solver.batch import MAX_BATCHED_ROWS, MAX_STACKED_ROWS
from svmcli.solver.dispatch import MAX_OSQP_ROWS
from svmcli.training.assembly import assemble_model
from svmcli.training.calibration import (
    CALIBRATION_FOLD_COUNT,
    calibrate_machines,
    compute_out_of_fold_decisions,
)
from svmcli.training.context import Subproblem, TrainingContext, build_training_context
from svmcli.training.low_rank import LowRankTrainer
from svmcli.training.qp import QPTrainer
from svmcli.training.trainer import SubproblemResult, Trainer
from svmcli.utils.parallel import map_in_processes, map_tasks_in_threads
from svmcli.utils.runtime import Runtime, limit_blas_threads

# With fewer subproblems per worker, or fewer rows in all, threads within each subproblem are faster.
MIN_SUBPROBLEMS_PER_WORKER, MIN_PARALLEL_ROWS = 2, 3000
# A worker may hold four float64 copies of its subproblem's Gram matrix.
WORKER_BYTES_PER_ENTRY = 32
MIN_NUMBA_FIT_COUNT = 10  # Fewer fits count as a single one, for which OSQP is the default.
FIT_OVERHEAD_ROWS = 200  # Setting up one OSQP fit costs as much as solving this many rows.
BATCH_ENTRIES = 2**19  # The stacked matrices of a batch stay in the CPU cache.
MIN_BATCH_SIZE = 8  # Amortises the calls of the KKT check.
MIN_BATCH_WIDTH = 16  # SMO pads a smaller matrix to this size.


@dataclass(frozen=True)
class TrainingResult:
    model: Model
    context: TrainingContext
    subproblem_results: list[SubproblemResult]
    training_warnings: tuple[Message, ...]
    seconds: float

    @property
    def warnings(self) -> list[Message]:
        return [*self.context.dataset.warnings, *self.training_warnings]

    def compute_training_score(self) -> dict[str, Any]:
        results = self.subproblem_results
        decisions = results[0].fitted[:, None] if len(results) == 1 else None
        return score_dataset(Predictor(self.model, self.context.runtime), self.context.dataset, decisions)


def train_model(dataset: Dataset, options: FitOptions, runtime: Runtime | None = None) -> TrainingResult:
    start_time = time.perf_counter()
    with limit_blas_threads():
        context = build_training_context(
            dataset, options, select_runtime(dataset, options, runtime or Runtime.from_limits())
        )
        results, trainer_warnings = _train_subproblems(context)
        model, calibration_warnings = build_model(context, [result.machine for result in results])
    warnings = (*context.warnings, *trainer_warnings, *calibration_warnings)
    return TrainingResult(model, context, results, warnings, time.perf_counter() - start_time)


def select_runtime(dataset: Dataset, options: FitOptions, runtime: Runtime, fit_count: int = 1) -> Runtime:
    """Enable Numba, and with it SMO, if `fit_count` fits of this dataset repay its start-up."""
    spec, row_count = options.get_machine_spec(dataset.schema.task), len(dataset.y)
    class_count = max(len(dataset.schema.classes), 2)
    fit_count *= math.comb(class_count, 2)
    total_rows = fit_count * (FIT_OVERHEAD_ROWS + 2 * row_count / class_count)
    total_rows *= 1 + CALIBRATION_FOLD_COUNT * options.probability
    may_use_smo = spec.formulation and spec.is_sparse and options.solver == "auto"
    has_many_fits = may_use_smo and fit_count >= MIN_NUMBA_FIT_COUNT and total_rows > MAX_OSQP_ROWS
    is_large = has_many_fits or options.solver == "smo" or row_count > MAX_OSQP_ROWS
    return replace(runtime, uses_numba=True) if is_large else runtime


def runs_without_gil(context: TrainingContext) -> bool:
    """Return whether the context's fits use SMO, so that threads can run several at once."""
    options = context.options
    uses_osqp = options.solver == "osqp" or options.form == "primal" or options.route == "whole"
    # A user's formulation is compiled for every fit, which holds the GIL.
    is_built_in = context.spec.formulation is not None and not options.formulation
    return context.runtime.uses_numba and is_built_in and not uses_osqp


def build_model(context: TrainingContext, machines: Sequence[Machine]) -> tuple[Model, list[Message]]:
    """Return the model, calibrated if the options request probabilities, and the calibration's warnings."""
    warnings: list[Message] = []
    if context.options.probability and not all(machine.sigmoid for machine in machines):
        decisions, _ = map_subproblems(compute_out_of_fold_decisions, context, context.subproblems)
        machines, warnings = calibrate_machines(context, machines, decisions)
    return assemble_model(context, machines), warnings


def make_trainer(context: TrainingContext, is_search_step: bool = False) -> Trainer:
    if context.spec.formulation:
        return make_qp_trainer(context, is_search_step)
    from svmcli.training.bayes import BPMTrainer, RVMTrainer

    trainers: dict[str, Callable[[TrainingContext], Trainer]] = {"rvm": RVMTrainer, "bpm": BPMTrainer}
    return trainers[context.spec.kind](context)


def make_qp_trainer(
    context: TrainingContext, is_search_step: bool = False, always_polish: bool = False
) -> QPTrainer:
    if context.options.formulation:
        from svmcli.training.user_trainer import LowRankUserTrainer, UserTrainer

        return (LowRankUserTrainer if context.options.rank else UserTrainer)(
            context, is_search_step, always_polish
        )
    if context.options.rank:
        return LowRankTrainer(context, is_search_step, always_polish)
    if context.options.operator_spec.name == "rkhs":
        return QPTrainer(context, is_search_step, always_polish)
    from svmcli.training.operator_network import OperatorNetworkTrainer

    return OperatorNetworkTrainer(context, is_search_step, always_polish)


def map_subproblems[R](
    function: Callable[[Trainer, Subproblem], R], context: TrainingContext, subproblems: Sequence[Subproblem]
) -> tuple[list[R], Sequence[Message]]:
    """Return `function` of a trainer and each subproblem, and the trainer's warnings.

    Many small subproblems run in parallel; otherwise each subproblem uses all threads.
    """
    runtime, row_counts = context.runtime, [len(subproblem.y) for subproblem in subproblems]
    if not (
        runtime.jobs > 1
        and len(subproblems) > MIN_SUBPROBLEMS_PER_WORKER * runtime.jobs
        and sum(row_counts) > MIN_PARALLEL_ROWS
        and WORKER_BYTES_PER_ENTRY * max(row_counts) ** 2 * runtime.jobs <= runtime.memory_bytes
    ):
        trainer = make_trainer(context)
        return [function(trainer, subproblem) for subproblem in subproblems], trainer.warnings
    trainer = make_trainer(_limit_to_one_thread(context))
    map_tasks = map_tasks_in_threads if runs_without_gil(context) else map_in_processes
    return map_tasks(partial(function, trainer), subproblems, runtime, "pairs of classes"), trainer.warnings


def _limit_to_one_thread(context: TrainingContext) -> TrainingContext:
    return replace(context, runtime=replace(context.runtime, jobs=1, progress_callback=None))


def _train_subproblems(context: TrainingContext) -> tuple[list[SubproblemResult], Sequence[Message]]:
    subproblems, results = context.subproblems, _train_batches(context)
    remaining = [index for index in range(len(subproblems)) if index not in results]
    other_results, warnings = map_subproblems(
        _train_subproblem, context, [subproblems[index] for index in remaining]
    )
    results |= zip(remaining, other_results, strict=True)
    return [results[index] for index in range(len(subproblems))], warnings


def _train_batches(context: TrainingContext) -> dict[int, SubproblemResult]:
    """Return the results, by index, of the class pairs that SMO solves in batches."""
    subproblems, runtime = context.subproblems, context.runtime
    if len(subproblems) < MIN_NUMBA_FIT_COUNT or not runs_without_gil(context):
        return {}
    if type(trainer := make_trainer(_limit_to_one_thread(context))) is not QPTrainer:
        return {}

    def train_batch(indices: list[int]) -> dict[int, SubproblemResult]:
        results = trainer.train_batch([subproblems[index] for index in indices])
        return {index: result for index, result in zip(indices, results, strict=True) if result}

    sizes = [len(subproblem.y) for subproblem in subproblems]
    max_size = min(MAX_BATCHED_ROWS, math.isqrt(runtime.memory_bytes // WORKER_BYTES_PER_ENTRY))
    if min(sizes) <= MAX_STACKED_ROWS:  # Such batches hold the GIL, and may share a stored matrix.
        runtime = replace(runtime, jobs=1)
    batches = list(_group_by_size(sizes, max_size))
    results = map_tasks_in_threads(train_batch, batches, runtime, "batches of class pairs")
    return {index: result for batch in results for index, result in batch.items()}


def _group_by_size(sizes: Sequence[int], max_size: int) -> Iterator[list[int]]:
    """Yield the indices of subproblems of similar size up to `max_size`, largest first."""
    indices = sorted((index for index, size in enumerate(sizes) if size <= max_size), key=lambda k: -sizes[k])
    while indices:
        batch_size = max(BATCH_ENTRIES // max(sizes[indices[0]], MIN_BATCH_WIDTH) ** 2, MIN_BATCH_SIZE)
        yield indices[:batch_size]
        indices = indices[batch_size:]


def _train_subproblem(trainer: Trainer, subproblem: Subproblem) -> SubproblemResult:
    """Keep only the base fields: a `QPResult` references its Gram matrix, which is costly to retain."""
    result = trainer.train(subproblem)
    return SubproblemResult(result.machine, result.fitted, result.warm_start)
