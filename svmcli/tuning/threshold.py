"""`tune --tune-threshold`: the threshold that maximises a metric of the out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from svmcli.data.dataset import Dataset
from svmcli.model.decision_rule import apply_threshold
from svmcli.model.metrics import Metric
from svmcli.training.folds import Fold
from svmcli.utils.arrays import Floats, Indices

TIE_TOLERANCE = 1e-12  # Metric values that are closer than this differ only by rounding.


@dataclass(frozen=True)
class ThresholdTuner:
    dataset: Dataset
    folds: Sequence[Fold]
    metric: Metric
    probability_class: int | None  # The class whose probability the scores are; None if they are f.
    is_time_ordered: bool

    def tune_threshold(self, fold_scores: Sequence[Floats]) -> tuple[float, list[Floats]]:
        """Return the best threshold on all test rows, and a confusion matrix for each fold.

        Each matrix uses a threshold selected without that fold: on the other folds or, if they are
        time-ordered, on the earlier ones. The first of those has none, and its matrix is zero.
        """
        scores = np.concatenate(fold_scores)
        order = np.argsort(scores, kind="stable")
        rows = np.concatenate([fold.test_indices for fold in self.folds])[order]
        fold_indices = np.repeat(np.arange(len(self.folds)), list(map(len, fold_scores)))[order]
        scores, y, weights = scores[order], self.dataset.y[rows], self.dataset.weights[rows]
        confusions = [np.zeros((2, 2)) for _ in self.folds]
        for index, confusion in enumerate(confusions):
            is_test = fold_indices == index
            if (mask := fold_indices < index if self.is_time_ordered else ~is_test).any():
                threshold = self._select_threshold(scores[mask], y[mask], weights[mask])
                predicted = apply_threshold(scores[is_test], threshold, self.probability_class)
                np.add.at(confusion, (y[is_test], predicted), weights[is_test])
        return self._select_threshold(scores, y, weights), confusions

    def _select_threshold(self, scores: Floats, y: Indices, weights: Floats) -> float:
        """Return the best midpoint of the ascending `scores`; on a tie, the one nearest the default."""
        is_probability = self.probability_class is not None
        default = 0.5 if is_probability else 0.0
        midpoints = scores[:-1] / 2 + scores[1:] / 2
        thresholds = np.r_[default, midpoints[(scores[:-1] < midpoints) & (midpoints < scores[1:])]]
        below_counts = np.searchsorted(scores, thresholds, "left" if is_probability else "right")
        totals = np.cumsum(np.c_[np.zeros(2), weights * (y == np.arange(2)[:, None])], axis=1)
        below = totals[:, below_counts]
        confusions = np.stack([below, totals[:, -1:] - below], axis=1)
        if self.probability_class == 0:  # A score above the threshold then predicts class 0.
            confusions = confusions[:, ::-1]
        with np.errstate(divide="ignore", invalid="ignore"):
            values = np.nan_to_num(self.metric.formula(confusions))
        best = thresholds[values >= values.max() - TIE_TOLERANCE]
        return float(best[np.abs(best - default).argmin()])
