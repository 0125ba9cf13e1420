"""The scores of a search's candidates, and their ranking."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from svmcli.errors import Message, Option, SvmcliError
from svmcli.model.metrics import get_metric
from svmcli.options import SearchOptions
from svmcli.registry import PARAMETERS
from svmcli.training.folds import build_fold_warnings
from svmcli.training.pipeline import TrainingResult
from svmcli.tuning.grid import Grid, ParameterSet, is_numeric_axis

# Scores that agree to this many significant digits differ only by rounding, and are ranked as ties.
RANKING_DIGITS = 12
# The fraction of its distance from a perfect score by which a candidate must improve on its neighbour.
MIN_RELATIVE_IMPROVEMENT = 1e-3


@dataclass(frozen=True)
class CandidateResult:
    parameters: ParameterSet
    score: float = math.nan  # Pooled over all test rows; for time-ordered folds, the mean of `fold_scores`.
    fold_scores: tuple[float, ...] = ()  # NaN for a fold on which the metric is undefined.
    failure: SvmcliError | None = None
    threshold: float | None = None  # Only if it is tuned.
    threshold_score: float | None = None  # Of `SearchResult.threshold_metric`.

    @property
    def score_std(self) -> float:
        finite_scores = list(filter(math.isfinite, self.fold_scores))
        return float(np.std(finite_scores)) if len(finite_scores) > 1 else math.nan


@dataclass(frozen=True)
class SearchResult:
    search: SearchOptions
    metric: str
    threshold_metric: str | None
    grids: list[Grid]
    extensions: ParameterSet  # For each extended axis, the list of the values that were added.
    candidates: list[CandidateResult]  # In the order of each grid's `candidates`.
    training_result: TrainingResult
    seconds: float
    fold_count: int

    @property
    def is_loss(self) -> bool:
        return get_metric(self.metric).is_loss

    @property
    def positive_class(self) -> str | None:
        """The class whose F1 score is the metric."""
        return self.training_result.model.positive_label if self.metric == "f1" else None

    @property
    def ranked_candidates(self) -> list[CandidateResult]:
        return rank_candidates(self.candidates, self.metric)

    @property
    def best_candidate(self) -> CandidateResult:
        return self.ranked_candidates[0]

    @property
    def warnings(self) -> list[Message]:
        """The detected groups, and the ends of the grid at which the score was still improving."""
        warnings = build_fold_warnings(self.training_result.context.dataset, self.search.time_ordered)
        grid = next(grid for grid in self.grids if grid.has_candidate(self.best_candidate.parameters))
        for name, value in find_improving_ends(grid, self.ranked_candidates, self.metric).items():
            direction = "larger" if value == max(grid.axes[name]) else "smaller"
            option = Option(name) if name in PARAMETERS else name
            warnings.append(
                t"The best {option} is at the end of its list; a {direction} value may score better."
            )
        return warnings


def rank_candidates(candidates: Iterable[CandidateResult], metric: str) -> list[CandidateResult]:
    """Return the scored candidates, best first. On a tie the earlier, simpler machine comes first."""
    sign = 1 if get_metric(metric).is_loss else -1
    scored = (candidate for candidate in candidates if not candidate.failure)
    return sorted(scored, key=lambda candidate: sign * float(f"{candidate.score:.{RANKING_DIGITS}g}"))


def find_improving_ends(grid: Grid, ranked: Sequence[CandidateResult], metric: str) -> ParameterSet:
    """Return the best candidate's values that end an axis of its `grid` and improve on the adjacent value."""
    best, end_values = ranked[0], {}
    error = best.score if get_metric(metric).is_loss else 1 - best.score
    for name, axis in grid.axes.items():
        value = best.parameters[name]
        if len(axis) > 2 and is_numeric_axis(axis) and value in (axis[0], axis[-1]):
            neighbor = best.parameters | {name: axis[1] if value == axis[0] else axis[-2]}
            score = next((other.score for other in ranked if other.parameters == neighbor), math.nan)
            min_improvement = max(MIN_RELATIVE_IMPROVEMENT * error, 10.0**-RANKING_DIGITS * abs(score))
            if 0 < abs(value) < math.inf and abs(score - best.score) > min_improvement:
                end_values[name] = value
    return end_values
