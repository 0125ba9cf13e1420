"""The interface that every trainer implements, and warm-started sequences of fits."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from svmcli.errors import Message
from svmcli.model.model import Machine
from svmcli.solver.program import WarmStart
from svmcli.training.context import Subproblem, TrainingContext
from svmcli.utils.arrays import Floats


@dataclass(frozen=True)
class SubproblemResult:
    machine: Machine  # Its `support` indexes the dataset's rows.
    fitted: Floats  # f on the subproblem's rows.
    warm_start: WarmStart | None = None


class Trainer[R: SubproblemResult = SubproblemResult](Protocol):
    @property
    def context(self) -> TrainingContext: ...

    @property
    def warnings(self) -> Sequence[Message]: ...

    def train(self, subproblem: Subproblem, warm_start: WarmStart | None = None) -> R: ...

    def check_limits(self, subproblem: Subproblem) -> None:
        """Raise the `LimitError` that `train` would raise, without solving."""

    def estimate_memory(self, row_count: int) -> int:
        """Return the bytes below which `train` raises `LimitError` on a subproblem of `row_count` rows."""


@dataclass
class WarmStartFitter[R: SubproblemResult = SubproblemResult]:
    """Trains the same subproblems for a sequence of hyperparameters, each from the previous solution."""

    make_trainer: Callable[[TrainingContext], Trainer[R]]
    subproblems: Sequence[Subproblem]
    _bound_scale: float = 1.0
    _warm_starts: list[WarmStart | None] = field(default_factory=list)

    def start_from(self, context: TrainingContext, results: Sequence[SubproblemResult]) -> None:
        self._bound_scale = _compute_bound_scale(context)
        self._warm_starts = [result.warm_start for result in results]

    def iter_results(self, context: TrainingContext) -> Iterator[R]:
        """Yield each subproblem's result. The warm starts advance only if all of them succeed."""
        trainer, bound_scale = self.make_trainer(context), _compute_bound_scale(context)
        warm_starts = []
        for subproblem, previous in itertools.zip_longest(self.subproblems, self._warm_starts):
            warm_start = previous and previous.scale_multipliers(bound_scale / self._bound_scale)
            result = trainer.train(subproblem, warm_start)
            warm_starts.append(result.warm_start)
            yield result
        self._bound_scale, self._warm_starts = bound_scale, warm_starts


def _compute_bound_scale(context: TrainingContext) -> float:
    """Return C·ν, to which the sum of the bounded multipliers is roughly proportional."""
    nu = 1.0 if context.options.formulation else context.parameters.get("nu", 1.0)
    return context.parameters.get("C", 1.0) * nu
