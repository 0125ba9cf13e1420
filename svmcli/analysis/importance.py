"""Permutation importance of a table's columns, and the standardised weights of a linear model."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmcli.analysis.permutation import find_run_starts, iter_permuted_blocks
from svmcli.data.batches import Batch
from svmcli.data.scaling import compute_weighted_variances
from svmcli.data.schema import Schema
from svmcli.data.table import MAX_DENSE_CELLS
from svmcli.errors import DataError, LimitError, Message, ModelError, Option, OptionError
from svmcli.model.metrics import Metric, Predictions, get_metric
from svmcli.model.model import Model
from svmcli.model.predictor import MIN_COMPILED_ENTRIES, Predictor
from svmcli.model.scoring import Scorer, build_score_report, build_score_warnings
from svmcli.registry import METRICS
from svmcli.utils.arrays import Floats, Indices, Matrix
from svmcli.utils.linalg import stack_rows
from svmcli.utils.runtime import limit_blas_threads

# Returns the score of all rows after those with the given indices receive the given decision values.
type Rescorer = Callable[[Indices, Floats], float]

MAX_SPARSE_RANKED_VALUES = 10**9


@dataclass(frozen=True)
class Importance:
    """The loss of score from permuting one column: its mean and standard deviation over the repeats."""

    feature: str
    mean: float
    std: float


@dataclass(frozen=True)
class LinearWeight:
    feature: str  # An encoded column.
    weight: float
    standardised: float  # The change in f for one standard deviation of the column.
    classes: list[str]  # The negative and the positive class; empty for a model without classes.


@dataclass(frozen=True)
class ImportanceResult:
    metric: str
    is_loss: bool
    score: float  # Without permutation.
    row_count: int
    repeat_count: int
    importances: list[Importance]  # Largest first.
    weights: list[LinearWeight]  # By absolute standardised size; empty unless the kernel is linear.
    warnings: list[Message]


def compute_importances(
    predictor: Predictor, batches: Iterable[Batch], metric_name: str | None, repeat_count: int, seed: int
) -> ImportanceResult:
    """Permute the encoded columns of each feature together. All features share a repeat's permutation."""
    model, schema = predictor.model, predictor.model.schema
    if model.kernel.name == "precomputed":
        raise ModelError(
            t"a precomputed kernel has no features to permute; {Option('row')} explains one prediction."
        )
    metric_name = _select_metric(metric_name, model)
    x, y, weights = _collect_rows(batches, model)
    if len(y) * len(model.row_numbers) * len(schema.features) * repeat_count >= MIN_COMPILED_ENTRIES:
        predictor = Predictor(model, replace(predictor.runtime, uses_numba=True))
    scorer, decisions = Scorer(predictor), predictor.map_decisions(np.asarray, x)
    y = scorer.encode_targets(y)
    for rows in predictor.split_rows(len(y)):
        scorer.add_rows(decisions[rows], y[rows], weights[rows])
    metric = get_metric(metric_name, scorer.positive_class)
    predictions = scorer.make_predictions(decisions, y, weights)
    if metric_name == "auc":
        _check_auc_cost(x, len(scorer.ranked_classes), schema, repeat_count)
        compute_permuted_score = _make_auc_rescorer(scorer, predictions)
    else:
        compute_permuted_score = _make_additive_rescorer(metric, predictions)
    if math.isnan(score := compute_permuted_score(np.arange(1), decisions[:1])):
        raise DataError(
            t"{Option('metric', metric_name)} is undefined on these rows: they lack a class, have an unseen "
            t"class, or have a constant target. Choose another."
        )
    rng, scores = np.random.default_rng(seed), np.full((repeat_count, len(schema.features)), score)
    with limit_blas_threads():
        for repeat in range(repeat_count):
            changes = _iter_changes(predictions, x, rng.permutation(len(y)), metric.depends_on_threshold)
            for feature_index, row_indices, permuted_decisions in changes:
                predictor.runtime.report_progress(
                    f"repeat {repeat + 1} of {repeat_count}, column {feature_index + 1:,}"
                )
                scores[repeat, feature_index] = compute_permuted_score(row_indices, permuted_decisions)
    losses = scores - score if metric.is_loss else score - scores
    means, stds = losses.mean(axis=0).tolist(), losses.std(axis=0).tolist()
    importances = map(Importance, list_feature_names(schema), means, stds, strict=True)
    return ImportanceResult(
        metric_name,
        metric.is_loss,
        score,
        len(y),
        repeat_count,
        sorted(importances, key=lambda importance: -importance.mean),
        _list_linear_weights(model, x, weights) if model.kernel.name == "linear" else [],
        build_score_warnings(build_score_report([scorer])),
    )


def _iter_changes(
    predictions: Predictions, x: Matrix, permutation: Indices, uses_only_labels: bool
) -> Iterator[tuple[int, Indices, Floats]]:
    """Yield each feature's index, the rows whose prediction its permutation may change, and their new f."""
    predictor, model = predictions.predictor, predictions.predictor.model
    labels = predictions.map_decisions(predictor.predict_class_indices) if uses_only_labels else None
    for features, rows, permuted_x in iter_permuted_blocks(x, model.schema, permutation, len(model.machines)):
        decisions = predictor.map_decisions(np.asarray, permuted_x)
        if labels is not None:
            permuted_labels = predictions.take(rows, decisions).map_decisions(predictor.predict_class_indices)
            is_changed = permuted_labels != labels[rows]
            features, rows, decisions = features[is_changed], rows[is_changed], decisions[is_changed]
        for start, stop in itertools.pairwise([*find_run_starts(features), len(features)]):
            yield features[start], rows[start:stop], decisions[start:stop]


def _make_additive_rescorer(metric: Metric, predictions: Predictions) -> Rescorer:
    """The cost of each call is proportional to the number of replaced rows."""
    statistics = metric.compute_statistics(predictions)

    def compute_permuted_score(row_indices: Indices, decisions: Floats) -> float:
        removed = metric.compute_statistics(predictions.take(row_indices, predictions.decisions[row_indices]))
        added = metric.compute_statistics(predictions.take(row_indices, decisions))
        return metric.compute_score(statistics + (added - removed))

    return compute_permuted_score


def _make_auc_rescorer(scorer: Scorer, predictions: Predictions) -> Rescorer:
    rows, class_indices = scorer.rows, scorer.ranked_classes

    def compute_permuted_score(row_indices: Indices, decisions: Floats) -> float:
        scores = rows.scores.copy()
        scores[row_indices] = predictions.take(row_indices, decisions).map_decisions(scorer.compute_scores)
        return replace(rows, scores=scores).compute_auc(class_indices)

    return compute_permuted_score


def _check_auc_cost(x: Matrix, class_count: int, schema: Schema, repeat_count: int) -> None:
    """The AUC sorts all rows for each feature, however few values the feature stores."""
    if isinstance(x, np.ndarray):
        return
    feature_count = min(len(schema.features), len(np.unique(x.indices)))
    if (count := x.shape[0] * class_count * feature_count * repeat_count) > MAX_SPARSE_RANKED_VALUES:
        raise LimitError(
            t"{Option('metric', 'auc')} would rank {count:,} values for {feature_count:,} sparse columns; "
            t"the limit is {MAX_SPARSE_RANKED_VALUES:,}. Choose another metric, or fewer {Option('repeats')}."
        )


def list_feature_names(schema: Schema) -> list[str]:
    """Return the features' names. In wide sparse data, one stands for all columns empty in training."""
    names = list(schema.feature_names)
    if stored := schema.file_format and schema.file_format.stored_columns:
        for index in np.flatnonzero(schema.input_indices == stored.remainder):
            names[index] = "(unseen columns)"
    return names


def _select_metric(requested: str | None, model: Model) -> str:
    names = METRICS.get(model.schema.task, ("outliers",))
    if requested not in (None, *names):
        raise OptionError(t"this model takes {Option('metric')} {', '.join(names)}; not {requested}.")
    if requested == "log-loss" and not model.has_probabilities:
        raise OptionError(t"{Option('metric', requested)} needs a model fitted with {Option('probability')}.")
    return requested or ("pinball" if model.loss == "quantile" else names[0])


def _collect_rows(batches: Iterable[Batch], model: Model) -> tuple[Matrix, NDArray[Any], Floats]:
    """Return the features, targets and weights of the usable rows that have a positive weight."""
    parts, value_count = [], 0
    for batch in batches:
        y, is_weighted = np.zeros(len(batch.weights)) if batch.y is None else batch.y, batch.weights > 0
        parts.append((batch.x[is_weighted], y[is_weighted], batch.weights[is_weighted]))
        if (value_count := value_count + batch.x.size + len(y) * len(model.machines)) > MAX_DENSE_CELLS:
            raise LimitError(
                f"the rows and their decision values exceed the limit of {MAX_DENSE_CELLS:,} cells. "
                "Inspect a sample of the rows."
            )
    if sum(len(y) for _, y, _ in parts) < 2:
        raise DataError(
            "permutation needs at least 2 rows with a target, the features and a positive weight."
        )
    x_parts, y_parts, weight_parts = zip(*parts, strict=True)
    return stack_rows(x_parts), np.concatenate(y_parts), np.concatenate(weight_parts)


def _list_linear_weights(model: Model, x: Matrix, row_weights: Floats) -> list[LinearWeight]:
    stds = np.sqrt(compute_weighted_variances(model.scaling.apply(x), row_weights))
    weights: list[LinearWeight] = []
    for machine in model.machines:
        assert machine.w is not None
        columns = model.get_primal_weights(machine)[0].tolist(), (machine.w * stds).tolist()
        classes = itertools.repeat(model.get_class_names(machine))
        weights += map(LinearWeight, model.schema.encoded_names, *columns, classes, strict=False)
    return sorted(weights, key=lambda weight: -abs(weight.standardised))
