"""The ROC and precision-recall curves of weighted rows, and the areas under them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from svmcli.utils.arrays import Floats, Mask


@dataclass(frozen=True)
class Ranking:
    """The weight of the negative and of the positive rows at each distinct score, highest score first."""

    negative: Floats
    positive: Floats

    @classmethod
    def from_scores(cls, scores: Floats, is_positive: Mask, weights: Floats) -> Self:
        ranks = np.unique(-scores, return_inverse=True)[1]
        return cls(np.bincount(ranks, weights * ~is_positive), np.bincount(ranks, weights * is_positive))

    def compute_precisions(self) -> Floats:
        """Return the precision of predicting positive down to each score."""
        predicted = np.cumsum(self.positive + self.negative)
        return np.cumsum(self.positive) / np.where(predicted > 0, predicted, 1)

    def sum_concordant_pairs(self) -> Floats:
        """Return the weight of all (negative, positive) pairs, and of the concordant ones: AUC is the ratio.

        A tie counts half.
        """
        concordant = self.negative @ (np.cumsum(self.positive) - self.positive / 2)
        return np.array([self.negative.sum() * self.positive.sum(), concordant])

    def sum_precisions(self) -> Floats:
        """Return the positive weight and its sum of precisions: average precision is the ratio."""
        return np.array([self.positive.sum(), self.positive @ self.compute_precisions()])
