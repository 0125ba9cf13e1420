"""Weighted metrics, for `score`, the training score and cross-validation.

A metric is a function of statistics that add over sets of rows, so batches and folds are pooled by a sum.
To add one, put it in `_METRICS`, and name it in `scoring.METRIC_KEYS` or, for `tune`, `registry.METRICS`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from svmcli.data.dataset import Dataset
from svmcli.model.curves import Ranking
from svmcli.model.predictor import Predictor
from svmcli.utils.arrays import Floats, Indices

# Keeps the log loss of a row finite.
MIN_PROBABILITY = float(np.finfo(float).eps)
# A variance below this fraction of the mean square is rounding error, and R² is then undefined.
MIN_RELATIVE_VARIANCE = 1e-12


@dataclass(frozen=True)
class Predictions:
    """The decision values of a set of rows, with their true targets and weights."""

    predictor: Predictor
    decisions: Floats
    y: NDArray[Any]  # Class indices, or regression targets in the file's units.
    weights: Floats
    # Near the target's mean and equal in all pooled sets. It prevents cancellation in the variance.
    target_offset: float = 0.0
    unseen_class_count: int = 0  # Classes that the model lacks. Their indices follow the model's.
    quantile: float | None = None  # Of the pinball loss. Default: the model's, or the median.

    @classmethod
    def from_dataset(
        cls, predictor: Predictor, dataset: Dataset, target_offset: float, quantile: float | None = None
    ) -> Self:
        decisions = predictor.map_decisions(np.asarray, dataset.x)
        return cls(predictor, decisions, dataset.file_y, dataset.weights, target_offset, quantile=quantile)

    def take(self, row_indices: Indices, decisions: Floats) -> Self:
        """Return the rows `row_indices`, with `decisions` as their decision values."""
        return replace(self, decisions=decisions, y=self.y[row_indices], weights=self.weights[row_indices])

    @property
    def residuals(self) -> Floats:
        return self.y - self.predictor.predict_labels(self.decisions)

    @cached_property
    def probabilities(self) -> Floats:
        """Cached, because pairwise coupling solves a linear system for each row."""
        return self.map_decisions(self.predictor.compute_probabilities)

    def predict_class_indices(self) -> Indices:
        if self.predictor.model.has_probabilities:
            return self.predictor.predict_from_probabilities(self.probabilities)
        return self.map_decisions(self.predictor.predict_class_indices)

    def map_decisions(self, function: Callable[[Floats], NDArray[Any]]) -> NDArray[Any]:
        chunks = self.predictor.split_rows(len(self.decisions))
        return np.concatenate([function(self.decisions[rows]) for rows in chunks])

    def sum_weighted(self, *columns: NDArray[Any]) -> Floats:
        """Return the total weight, followed by the weighted sum of each of `columns`."""
        return np.array([self.weights.sum(), *(self.weights @ column for column in columns)])


type StatisticsFunction = Callable[[Predictions], Floats]


@dataclass(frozen=True)
class Metric:
    compute_statistics: StatisticsFunction
    formula: Callable[[Floats], Any]
    is_loss: bool = False  # Whether lower is better.
    averages_classes: bool = False  # If so, its statistics are a confusion matrix.

    @property
    def depends_on_threshold(self) -> bool:
        return self.compute_statistics is _compute_confusion_matrix

    def compute_score(self, statistics: Floats) -> float:
        """Return NaN if the metric is undefined on the rows behind `statistics`."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(self.formula(statistics))

    def compute_fold_score(self, statistics: Floats) -> float:
        """Also return NaN for a mean over only some classes, which is not comparable between folds."""
        lacks_class = self.averages_classes and not statistics.sum(axis=1).all()
        return math.nan if lacks_class else self.compute_score(statistics)

    def combine_folds(self, statistics: Sequence[Floats], is_time_ordered: bool = False) -> float:
        """Return the score of the pooled rows or, for time-ordered folds, the mean of the fold scores.

        Pooling those would count the trend between the folds as explained variance.
        """
        if not is_time_ordered:
            return self.compute_score(np.sum(statistics, axis=0))
        scores = list(filter(math.isfinite, map(self.compute_fold_score, statistics)))
        return float(np.mean(scores)) if scores else math.nan


def _compute_confusion_matrix(predictions: Predictions) -> Floats:
    """Return the weight of each (true class, predicted class), unseen classes included."""
    size = len(predictions.predictor.model.schema.classes) + predictions.unseen_class_count
    predicted = predictions.predict_class_indices()
    cells = np.bincount(predictions.y * size + predicted, predictions.weights, size**2)
    return cells.reshape(size, size).astype(float)


def get_class_totals(confusion: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the true-positive, true and predicted weight of each class.

    Here and in the formulas, a third axis of `confusion` may list several matrices.
    """
    return confusion.diagonal().T, confusion.sum(axis=1), confusion.sum(axis=0)


def _average_defined(values: Floats) -> Any:
    return np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)


def _compute_accuracy(confusion: Floats) -> Any:
    return confusion.trace() / confusion.sum(axis=(0, 1))


def _compute_balanced_accuracy(confusion: Floats) -> Any:
    true_positive, true, _ = get_class_totals(confusion)
    return _average_defined(true_positive / true)


def _compute_f1(confusion: Floats, positive_class: int | None = None) -> Any:
    """Return the F1 score of the class with index `positive_class`, or else the macro average."""
    true_positive, true, predicted = get_class_totals(confusion)
    scores = 2 * true_positive / (true + predicted)
    return _average_defined(scores) if positive_class is None else scores[positive_class]


def _sum_concordant_pairs(predictions: Predictions) -> Floats:
    """Return the AUC statistics of each machine on its pair of classes.

    Only pairs of rows within `predictions` count: that suits folds, whose models differ, but the AUC of one
    model needs all its rows in one `Predictions`.
    """
    sums, y = [], predictions.y
    for f, (negative, positive) in zip(predictions.decisions.T, predictions.predictor.pairs, strict=True):
        rows = (y == negative) | (y == positive)
        ranking = Ranking.from_scores(f[rows], y[rows] == positive, predictions.weights[rows])
        sums.append(ranking.sum_concordant_pairs())
    return np.transpose(sums)


def _sum_log_loss(predictions: Predictions) -> Floats:
    # The probability of an unseen class is undefined.
    probabilities = np.c_[predictions.probabilities, np.full(len(predictions.y), np.nan)]
    likelihoods = probabilities[
        np.arange(len(probabilities)), predictions.y.clip(max=probabilities.shape[1] - 1)
    ]
    return predictions.sum_weighted(-np.log(np.maximum(likelihoods, MIN_PROBABILITY)))


def _sum_squares(predictions: Predictions) -> Floats:
    centered = predictions.y - predictions.target_offset
    return predictions.sum_weighted(predictions.residuals**2, centered, centered**2)


def _compute_r2(sums: Floats) -> float:
    weight, squared_error, first_moment, second_moment = sums
    total_squares = second_moment - first_moment**2 / weight
    is_constant = total_squares <= MIN_RELATIVE_VARIANCE * second_moment
    return np.nan if is_constant else 1 - squared_error / total_squares


def _sum_absolute_errors(predictions: Predictions) -> Floats:
    return predictions.sum_weighted(np.abs(predictions.residuals))


def _sum_pinball_loss(predictions: Predictions) -> Floats:
    residuals = predictions.residuals
    quantile = predictions.quantile or predictions.predictor.model.parameters.get("quantile", 0.5)
    return predictions.sum_weighted(residuals * (quantile - (residuals < 0)))


def _sum_outliers(predictions: Predictions) -> Floats:
    return predictions.sum_weighted(predictions.predictor.predict_labels(predictions.decisions) < 0)


def _compute_mean_ratio(sums: Floats) -> float:
    """Return the mean of `sums[1] / sums[0]` over the classes or machines for which it is defined."""
    return _average_defined(np.atleast_1d(sums[1] / sums[0]))


_METRICS = {
    "accuracy": Metric(_compute_confusion_matrix, _compute_accuracy),
    "balanced-accuracy": Metric(_compute_confusion_matrix, _compute_balanced_accuracy, averages_classes=True),
    "f1": Metric(_compute_confusion_matrix, _compute_f1, averages_classes=True),
    "auc": Metric(_sum_concordant_pairs, _compute_mean_ratio),
    "log-loss": Metric(_sum_log_loss, _compute_mean_ratio, is_loss=True),
    "r2": Metric(_sum_squares, _compute_r2),
    "rmse": Metric(_sum_squares, lambda sums: max(_compute_mean_ratio(sums), 0) ** 0.5, is_loss=True),
    "mae": Metric(_sum_absolute_errors, _compute_mean_ratio, is_loss=True),
    "pinball": Metric(_sum_pinball_loss, _compute_mean_ratio, is_loss=True),
    "outliers": Metric(_sum_outliers, _compute_mean_ratio, is_loss=True),
}


def get_metric(name: str, positive_class: int | None = None) -> Metric:
    metric = _METRICS[name]
    if name == "f1" and positive_class is not None:
        formula = partial(_compute_f1, positive_class=positive_class)
        return replace(metric, formula=formula, averages_classes=False)
    return metric
