"""The result of a verification."""

from dataclasses import dataclass, field
from typing import Self

from svmcli.errors import Message
from svmcli.training.context import TrainingContext


@dataclass(frozen=True)
class Violation:
    condition: str
    row: int | None  # Of the data file, from 1; None for a condition on all rows.
    size: float
    message: str

    @classmethod
    def from_record(cls, objective_name: str, recorded: float, actual: float) -> Self:
        message = (
            f"The model records the {objective_name} objective {recorded:.10g}, but it is {actual:.10g}."
        )
        return cls("certificate", None, abs(recorded - actual), message)


@dataclass(frozen=True)
class MachineVerification:
    classes: tuple[int, int] | None
    primal: float
    dual: float
    gap: float
    b: float
    violations: list[Violation]


@dataclass(frozen=True)
class Verification:
    context: TrainingContext
    machines: list[MachineVerification]  # Empty if the data rule out evaluating them.
    tolerance: float  # On the KKT violation and the relative gap.
    rounding_error: float | None = None  # The largest allowed in a multiplier; None for a saved model.
    data_violations: list[Violation] = field(default_factory=list)
    hints: list[Message] = field(default_factory=list)

    @property
    def is_optimal(self) -> bool:
        return not (self.data_violations or any(machine.violations for machine in self.machines))
