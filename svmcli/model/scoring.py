"""The score report: every metric of a task beside a baseline, for a file, the training rows or folds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from svmcli.data.batches import Batch
from svmcli.data.dataset import Dataset
from svmcli.errors import DataError, Message, Option
from svmcli.model.curves import Ranking
from svmcli.model.decision_rule import find_minority_class
from svmcli.model.metrics import Metric, Predictions, StatisticsFunction, get_class_totals, get_metric
from svmcli.model.multiclass import compute_vote_scores
from svmcli.model.predictor import Predictor
from svmcli.registry import Task
from svmcli.utils.arrays import Floats
from svmcli.utils.formatting import format_list, quote_text

type ScoreReport = dict[str, Any]

# In the order of the report.
METRIC_KEYS: dict[Task, tuple[str, ...]] = {
    "classification": ("accuracy", "balanced_accuracy", "f1", "auc", "average_precision", "log_loss"),
    "regression": ("rmse", "mae", "r2"),
    "unsupervised": ("outliers",),
}
_RANKING_STATISTICS = {"auc": Ranking.sum_concordant_pairs, "average_precision": Ranking.sum_precisions}


@dataclass(frozen=True)
class ScoredRows:
    """What the ranking metrics, the baseline and the figures need of each row."""

    y: NDArray[Any]
    weights: Floats
    # One column of f for two classes, and of predictions for a regression; else a column for each class.
    scores: Floats

    def rank_class(self, class_index: int) -> Ranking:
        """Rank the rows for one class against the rest."""
        is_binary = self.scores.shape[1] == 1
        scores = self.scores[:, 0] * (1 if class_index else -1) if is_binary else self.scores[:, class_index]
        return Ranking.from_scores(scores, self.y == class_index, self.weights)

    def compute_auc(self, class_indices: Iterable[int]) -> float:
        """Return the mean one-against-rest AUC of `class_indices`."""
        sums = [self.rank_class(index).sum_concordant_pairs() for index in class_indices]
        return get_metric("auc").compute_score(np.transpose(sums))


class Scorer:
    """Accumulates the statistics of one model over chunks of rows."""

    def __init__(self, predictor: Predictor, target_offset: float | None = None) -> None:
        """Scorers that are pooled must share `target_offset`."""
        self.predictor, self.model, self.target_offset = predictor, predictor.model, target_offset
        self.index_by_class = {name: index for index, name in enumerate(self.model.schema.classes)}
        self.row_count = 0
        keys = METRIC_KEYS[self.model.schema.task]
        self.metric_keys = [key for key in keys if key != "log_loss" or self.model.has_probabilities]
        self._ranks_by_probability = self.model.has_probabilities and len(self.model.schema.classes) > 2
        self._sums: dict[StatisticsFunction, Floats] = {}
        self._chunks: list[tuple[NDArray[Any], Floats, Floats]] = []

    @classmethod
    def from_dataset(
        cls,
        predictor: Predictor,
        dataset: Dataset,
        decisions: Floats | None = None,
        target_offset: float | None = None,
    ) -> Self:
        """`decisions` is f on the rows of `dataset`, if that is already known."""
        scorer, y = cls(predictor, target_offset), dataset.file_y
        for rows in predictor.split_rows(len(dataset.y)):
            chunk = predictor.compute_decisions(dataset.x[rows]) if decisions is None else decisions[rows]
            scorer.add_rows(chunk, y[rows], dataset.weights[rows])
        return scorer

    @property
    def unseen_classes(self) -> list[str]:
        return list(self.index_by_class)[len(self.model.schema.classes) :]

    @cached_property
    def rows(self) -> ScoredRows:
        """No row can be added after this is read."""
        rows = ScoredRows(*map(np.concatenate, zip(*self._chunks, strict=True)))
        del self._chunks
        return rows

    @property
    def confusion(self) -> Floats:
        return self._sums[get_metric("accuracy").compute_statistics]

    @property
    def positive_class(self) -> int | None:
        """A version 1 file records none, so the minority of the scored rows replaces it."""
        if self.model.positive_class is None and len(self.model.schema.classes) == 2:
            return find_minority_class(self.confusion.sum(axis=1))
        return self.model.positive_class

    @property
    def ranked_classes(self) -> Sequence[int]:
        """The classes whose one-against-rest curves are averaged."""
        positive_class = self.positive_class
        return range(len(self.model.schema.classes)) if positive_class is None else [positive_class]

    def encode_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        """Convert class names to indices. A class that the model lacks gets the next free index."""
        if not (indices := self.index_by_class):
            return y
        return np.array([indices.setdefault(name, len(indices)) for name in y.tolist()], np.intp)

    def make_predictions(self, decisions: Floats, y: NDArray[Any], weights: Floats) -> Predictions:
        target_offset, unseen_count = self.target_offset or 0.0, len(self.unseen_classes)
        return Predictions(self.predictor, decisions, y, weights, target_offset, unseen_count)

    def add_rows(self, decisions: Floats, y: NDArray[Any], weights: Floats) -> None:
        self.row_count += len(weights)
        if not weights.all():
            decisions, y, weights = decisions[weights > 0], y[weights > 0], weights[weights > 0]
        if not len(y):
            return
        if self.target_offset is None:
            self.target_offset = float(weights @ y) / float(weights.sum())
        predictions = self.make_predictions(decisions, y, weights)
        metrics = (_get_reported_metric(key) for key in self.metric_keys if key not in _RANKING_STATISTICS)
        for compute_statistics in {metric.compute_statistics for metric in metrics}:
            statistics = compute_statistics(predictions)
            if (previous := self._sums.get(compute_statistics)) is not None:
                # A confusion matrix grows with each unseen class.
                statistics[tuple(map(slice, previous.shape))] += previous
            self._sums[compute_statistics] = statistics
        scores = predictions.probabilities if self._ranks_by_probability else self.compute_scores(decisions)
        # A copy, because `y` and `weights` may be views that keep a whole batch alive.
        self._chunks.append((y.copy(), weights.copy(), scores))

    def compute_statistics(self) -> dict[str, Floats]:
        """Return the additive statistics of each of `metric_keys`."""
        statistics = {
            key: self._sums[_get_reported_metric(key).compute_statistics]
            for key in self.metric_keys
            if key not in _RANKING_STATISTICS
        }
        if self.index_by_class:
            statistics |= _sum_rankings(map(self.rows.rank_class, self.ranked_classes))
        return statistics

    def compute_scores(self, decisions: Floats) -> Floats:
        """Return `ScoredRows.scores`."""
        predictor, class_count = self.predictor, len(self.model.schema.classes)
        if class_count == 2:
            return decisions
        if not class_count:
            is_regression = self.model.schema.task == "regression"
            return predictor.predict_labels(decisions)[:, None] if is_regression else decisions
        if self._ranks_by_probability:
            return predictor.compute_probabilities(decisions)
        return compute_vote_scores(decisions, class_count)


def score_dataset(predictor: Predictor, dataset: Dataset, decisions: Floats | None = None) -> ScoreReport:
    return build_score_report([Scorer.from_dataset(predictor, dataset, decisions)])


def score_batches(predictor: Predictor, batches: Iterable[Batch]) -> tuple[Scorer, ScoreReport]:
    scorer, skipped_count, has_weight = Scorer(predictor), 0, False
    for batch in batches:
        skipped_count += int((~batch.is_usable).sum())
        has_weight |= bool(batch.weights.any())
        y = np.zeros(len(batch.weights)) if batch.y is None else scorer.encode_targets(batch.y)
        for rows in predictor.split_rows(len(y)):
            scorer.add_rows(predictor.compute_decisions(batch.x[rows]), y[rows], batch.weights[rows])
            predictor.runtime.report_progress(f"{scorer.row_count:,} rows scored")
    if not scorer.row_count:
        raise DataError("no row has both a target and all the features that the model needs.")
    if not has_weight:
        raise DataError("every row has the weight 0, so there is nothing to score.")
    return scorer, build_score_report([scorer], skipped_count=skipped_count)


def build_score_report(
    scorers: Sequence[Scorer], is_time_ordered: bool = False, skipped_count: int = 0
) -> ScoreReport:
    """Return the report of one scorer, or of one for each fold."""
    first = scorers[0]
    task, positive_class = first.model.schema.task, first.positive_class
    classes = list(first.index_by_class)

    def combine_folds(folds: Sequence[dict[str, Floats]]) -> dict[str, float | None]:
        scores = {
            key: _get_reported_metric(key, positive_class).combine_folds(
                [statistics[key] for statistics in folds], is_time_ordered
            )
            for key in first.metric_keys
        }
        return {key: None if math.isnan(score) else score for key, score in scores.items()}

    report: ScoreReport = {"rows": sum(scorer.row_count for scorer in scorers), "rows_skipped": skipped_count}
    report |= dict.fromkeys(METRIC_KEYS[task]) | combine_folds([s.compute_statistics() for s in scorers])
    if task == "regression":
        totals = np.sum([[s.rows.weights.sum(), s.rows.weights @ s.rows.y] for s in scorers], axis=0)
        mean = float(totals[1] / totals[0])
        baselines = [_sum_mean_baseline(scorer, mean) for scorer in scorers]
        report["baseline"] = {"prediction": mean} | combine_folds(baselines)
        if report["r2"] is not None and not is_time_ordered:
            report["baseline"]["r2"] = 0.0  # By definition; the computed value has rounding error.
    elif task == "classification":
        confusion = np.sum([scorer.confusion for scorer in scorers], axis=0)
        frequencies = confusion.sum(axis=1) / confusion.sum()
        baselines = [_sum_majority_baseline(scorer, frequencies) for scorer in scorers]
        report["baseline"] = {"prediction": classes[frequencies.argmax()]}
        report["baseline"] |= dict.fromkeys(METRIC_KEYS[task]) | combine_folds(baselines)
        report["positive"] = None if positive_class is None else classes[positive_class]
        report["threshold"] = first.model.threshold
        report |= _describe_classes(confusion, classes, len(first.model.schema.classes))
    return report


def build_score_warnings(report: ScoreReport, subject: str = "The model") -> list[Message]:
    """Return warnings of classes that the model lacks, and of a model that predicts one class only."""
    if "confusion" not in report:
        return []
    warnings: list[Message] = []
    class_count = len(report["confusion"][0])
    if unseen := report["classes"][class_count:]:
        warnings.append(f"Counted as errors the rows of classes not seen in training: {format_list(unseen)}.")
    predicted = [name for name, precision in report["precision"].items() if precision is not None]
    if len(predicted) == 1 and report["rows"] > 1:
        remedy = t" Try {Option('class_weight', 'balanced')}"
        remedy += t" or svmcli tune {Option('tune_threshold')}." if class_count == 2 else t" or svmcli tune."
        has_errors = report["precision"][predicted[0]] < 1
        statement = t"{subject} predicts only one class, {quote_text(predicted[0])}, for every row."
        warnings.append(statement + remedy if has_errors else statement)
    return warnings


def _get_reported_metric(key: str, positive_class: int | None = None) -> Metric:
    """Average precision shares the formula of the AUC; `_sum_rankings` computes the statistics of both."""
    return get_metric("auc" if key in _RANKING_STATISTICS else key.replace("_", "-"), positive_class)


def _sum_rankings(rankings: Iterable[Ranking]) -> dict[str, Floats]:
    """Return statistics with a column for each ranking."""
    sums = np.array(
        [[function(ranking) for function in _RANKING_STATISTICS.values()] for ranking in rankings]
    )
    return dict(zip(_RANKING_STATISTICS, sums.transpose(1, 2, 0), strict=True))


def _sum_majority_baseline(scorer: Scorer, frequencies: Floats) -> dict[str, Floats]:
    """Return the statistics of predicting the majority class, with `frequencies` as the probabilities."""
    totals = scorer.confusion.sum(axis=1)
    confusion = np.outer(totals, np.arange(len(totals)) == frequencies.argmax())
    log_loss = -totals[totals > 0] @ np.log(frequencies[totals > 0])
    ties = (Ranking(totals.sum() - totals[[index]], totals[[index]]) for index in scorer.ranked_classes)
    statistics = dict.fromkeys(scorer.metric_keys, confusion)
    return statistics | _sum_rankings(ties) | {"log_loss": np.array([totals.sum(), log_loss])}


def _sum_mean_baseline(scorer: Scorer, mean: float) -> dict[str, Floats]:
    rows, offset = scorer.rows, scorer.target_offset or 0.0
    predictions = _ConstantPredictions(scorer.predictor, np.array([[mean]]), rows.y, rows.weights, offset)
    return {key: get_metric(key).compute_statistics(predictions) for key in scorer.metric_keys}


class _ConstantPredictions(Predictions):
    """`decisions` is one prediction, in the target's units."""

    @property
    def residuals(self) -> Floats:
        return self.y - self.decisions.item()


def _describe_classes(confusion: Floats, classes: list[str], class_count: int) -> ScoreReport:
    true_positive, true, predicted = get_class_totals(confusion)
    is_integral = (confusion == confusion.round()).all() and confusion.max() < 2**53
    return {
        "classes": classes[: len(confusion)],
        "confusion": confusion[:, :class_count].astype(int if is_integral else float).tolist(),
        "precision": _divide_by_class(classes, true_positive, predicted),
        "recall": _divide_by_class(classes, true_positive, true),
    }


def _divide_by_class(classes: list[str], numerators: Floats, denominators: Floats) -> dict[str, float | None]:
    return {
        name: float(numerator / denominator) if denominator else None
        for name, numerator, denominator in zip(classes, numerators, denominators, strict=False)
    }
