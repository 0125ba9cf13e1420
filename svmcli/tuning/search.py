"""Grid search: cross-validate each candidate, extend the default grid, and fit the best one to all rows."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from svmcli.data.dataset import Dataset
from svmcli.errors import DataError, NotReachedError, Option, OptionError, SvmcliError
from svmcli.model.decision_rule import check_binary_task, resolve_positive_class
from svmcli.model.metrics import get_metric
from svmcli.options import FitOptions, SearchOptions
from svmcli.registry import METRICS
from svmcli.solver.dispatch import MAX_POLISHED_ROWS
from svmcli.training.context import TrainingContext, build_training_context
from svmcli.training.folds import make_folds
from svmcli.training.pipeline import TrainingResult, runs_without_gil, select_runtime, train_model
from svmcli.tuning.cross_validation import fix_positive_class
from svmcli.tuning.evaluation import CANDIDATE_ERRORS, FoldOutcome, SearchPlan
from svmcli.tuning.executors import compute_task_memory, run_locally, run_on_cluster
from svmcli.tuning.grid import (
    MAX_CANDIDATE_COUNT,
    MAX_EXTENSION_COUNT,
    Grid,
    ParameterSet,
    apply_parameters,
    check_grids,
    distribute_values,
    list_choices,
)
from svmcli.tuning.results import CandidateResult, SearchResult, find_improving_ends, rank_candidates
from svmcli.tuning.threshold import ThresholdTuner
from svmcli.utils.runtime import Runtime, limit_blas_threads

DEFAULT_THRESHOLD_METRIC = "balanced-accuracy"


def search_grid(
    dataset: Dataset, options: FitOptions, search: SearchOptions, runtime: Runtime
) -> SearchResult:
    """`options` must leave the tunable parameters unset; their values are in `search.values`."""
    start_time = time.perf_counter()
    if search.tune_threshold:
        check_binary_task(Option("tune_threshold"), dataset.schema)
    has_probabilities = options.probability or (search.metric == "log-loss" and bool(dataset.schema.classes))
    options = replace(options, probability=has_probabilities, time_ordered=search.time_ordered)
    grid_search = _GridSearch.from_options(dataset, options, search, runtime)
    try:
        grid_search.evaluate_new_candidates()
        for _ in range(MAX_EXTENSION_COUNT):
            if not grid_search.extend_best_grid():
                break
            grid_search.evaluate_new_candidates()
        training_result = grid_search.refit_best_candidate()
    except NotReachedError:
        if not runtime.is_expired:
            raise
        raise NotReachedError(
            t"the time limit expired before the search finished. "
            t"Try a longer {Option('time_limit')}, shorter lists, fewer {Option('folds')} or fewer rows."
        ) from None
    return SearchResult(
        search,
        grid_search.plan.metric,
        grid_search.threshold_metric,
        grid_search.grids,
        grid_search.extensions,
        grid_search.candidates,
        training_result,
        time.perf_counter() - start_time,
        len(grid_search.plan.folds),
    )


def select_metric(search: SearchOptions, context: TrainingContext, estimates_quantile: bool) -> str:
    dataset = context.dataset
    names = METRICS[dataset.schema.task]
    if search.metric not in (None, *names):
        raise OptionError(
            t"a {dataset.schema.task} takes {Option('metric')} {', '.join(names)}; not {search.metric}."
        )
    if not np.ptp(dataset.y):
        raise DataError(f"{dataset.source}: the target is constant, so there is nothing to tune.")
    if search.metric or search.tune_threshold:
        return search.metric or DEFAULT_THRESHOLD_METRIC
    # The squared error of one extreme outlier would decide the ranking alone.
    return "pinball" if estimates_quantile else "mae" if context.target_outlier_count else names[0]


@dataclass
class _GridSearch:
    options: FitOptions  # As requested, for the final fit.
    search: SearchOptions
    runtime: Runtime
    grids: list[Grid]
    plan: SearchPlan  # Each evaluation gives it its own paths.
    uses_threads: bool
    extensions: ParameterSet = field(default_factory=dict)
    _results: dict[tuple[object, ...], CandidateResult] = field(default_factory=dict)

    @classmethod
    def from_options(
        cls, dataset: Dataset, options: FitOptions, search: SearchOptions, runtime: Runtime
    ) -> _GridSearch:
        task, choices = dataset.schema.task, list_choices(search)
        # A parameter of a formulation may have no default.
        declared_names = options.formulation.parameter_names if options.formulation else ()
        first_values = {name: axis[0] for name, axis in search.values.items() if name in declared_names}
        variants = [apply_parameters(options, choice | first_values) for choice in choices]
        values = distribute_values(variants, search.values, task)
        with limit_blas_threads():
            contexts = [build_training_context(dataset, variant, runtime) for variant in variants]
        estimates_quantile = task == "regression" and (
            "quantile" in search.values or all("quantile" in c.spec.parameter_names for c in contexts)
        )
        metric = select_metric(search, contexts[0], estimates_quantile)
        grids = list(map(Grid.from_context, contexts, choices, values, strict=True))
        check_grids(grids, options, task)
        folds = make_folds(dataset, search.folds, search.time_ordered, options.seed)
        fit_count = sum(grid.size for grid in grids) * len(folds)
        uses_numba = any(select_runtime(dataset, v, runtime, fit_count).uses_numba for v in variants)
        plan = SearchPlan(
            dataset,
            fix_positive_class(options, dataset),
            metric,
            folds,
            [],
            max(map(compute_task_memory, contexts)),
            runtime.deadline,
            uses_numba,
            keeps_scores=search.tune_threshold,
            quantile=search.values.get("quantile", [None])[0],
        )
        search_runtime = replace(runtime, uses_numba=uses_numba)
        uses_threads = all(runs_without_gil(replace(c, runtime=search_runtime)) for c in contexts)
        return cls(options, search, runtime, grids, plan, uses_threads)

    @property
    def candidates(self) -> list[CandidateResult]:
        return [self._results[_get_key(parameters)] for grid in self.grids for parameters in grid.candidates]

    @property
    def threshold_metric(self) -> str | None:
        if not self.search.tune_threshold:
            return None
        metric = self.plan.metric
        return metric if get_metric(metric).depends_on_threshold else DEFAULT_THRESHOLD_METRIC

    @cached_property
    def _positive_class(self) -> int | None:
        return resolve_positive_class(self.options, self.plan.dataset)

    def evaluate_new_candidates(self) -> None:
        paths = [
            new_path
            for grid in self.grids
            for path in grid.paths
            if (new_path := [parameters for parameters in path if _get_key(parameters) not in self._results])
        ]
        plan = replace(self.plan, paths=paths)
        if address := self.search.scheduler:
            task_outcomes = run_on_cluster(plan, self.runtime, address)
        else:
            task_outcomes = run_locally(plan, self.runtime, self.uses_threads)
        outcomes_by_task = dict(zip(map(plan.locate_task, plan.task_indices), task_outcomes, strict=True))
        for path_index, path in enumerate(paths):
            folds = [outcomes_by_task[path_index, fold_index] for fold_index in range(len(plan.folds))]
            for parameters, *outcomes in zip(path, *folds, strict=True):
                self._results[_get_key(parameters)] = self._aggregate_folds(parameters, outcomes)

    def extend_best_grid(self) -> bool:
        """Extend each default axis at whose end the best candidate lies. Return whether there was one."""
        if not (ranked := rank_candidates(self.candidates, self.plan.metric)):
            return False
        index, grid = next(
            item for item in enumerate(self.grids) if item[1].has_candidate(ranked[0].parameters)
        )
        extended = grid.extend_axes(find_improving_ends(grid, ranked, self.plan.metric))
        if not 0 < extended.size - grid.size <= MAX_CANDIDATE_COUNT - len(self._results):
            return False
        for name, axis in extended.axes.items():
            for value in set(axis) - set(grid.axes[name]):
                self.extensions.setdefault(name, []).append(value)
        self.grids[index] = extended
        return True

    def refit_best_candidate(self) -> TrainingResult:
        """Skip, and record as failed, a candidate that fits every fold but not all rows (a hard margin)."""
        dataset, runtime = self.plan.dataset, self.runtime
        # A small final fit is the same as that of `fit`; a larger one reuses the loaded SMO.
        if len(dataset.y) > MAX_POLISHED_ROWS:
            runtime = replace(runtime, uses_numba=self.plan.uses_numba)
        for candidate in rank_candidates(self.candidates, self.plan.metric):
            options = apply_parameters(self.options, candidate.parameters)
            if candidate.threshold is not None:
                options = replace(options, threshold=candidate.threshold)
            try:
                return train_model(dataset, options, runtime)
            except CANDIDATE_ERRORS as error:
                runtime.check_deadline()
                failed = CandidateResult(candidate.parameters, failure=error)
                self._results[_get_key(candidate.parameters)] = failed
        failure = self.candidates[0].failure
        assert failure
        raise type(failure)(t"no candidate of the grid could be fitted and scored: {failure}")

    def _aggregate_folds(self, parameters: ParameterSet, outcomes: Sequence[FoldOutcome]) -> CandidateResult:
        statistics, scores = [], []
        for outcome in outcomes:
            if isinstance(outcome, SvmcliError):
                return CandidateResult(parameters, failure=outcome)
            statistics.append(outcome.statistics)
            scores.append(outcome.threshold_scores)
        plan, positive_class, is_time_ordered = self.plan, self._positive_class, self.search.time_ordered
        metric = get_metric(plan.metric, positive_class)
        threshold = threshold_score = None
        if self.threshold_metric:
            threshold_metric = get_metric(self.threshold_metric, positive_class)
            probability_class = positive_class if plan.options.has_probabilities else None
            tuner = ThresholdTuner(
                plan.dataset, plan.folds, threshold_metric, probability_class, is_time_ordered
            )
            threshold, confusions = tuner.tune_threshold(scores)
            threshold_score = threshold_metric.combine_folds(confusions, is_time_ordered)
            statistics = confusions if metric.depends_on_threshold else statistics
        if not math.isfinite(score := metric.combine_folds(statistics, is_time_ordered)):
            reason = (
                t"the test rows lack a class or a variance that {Option('metric')} needs; choose another."
            )
            return CandidateResult(parameters, failure=DataError(reason))
        fold_scores = tuple(map(metric.compute_fold_score, statistics))
        return CandidateResult(parameters, score, fold_scores, None, threshold, threshold_score)


def _get_key(parameters: ParameterSet) -> tuple[object, ...]:
    return tuple(parameters.items())
