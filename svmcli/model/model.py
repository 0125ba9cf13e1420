"""A fitted model: the data that prediction needs, and each machine's optimality certificate."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from svmcli.data.scaling import Scaling
from svmcli.data.schema import Schema
from svmcli.kernels.functions import Kernel
from svmcli.options import FitOptions
from svmcli.registry import MachineSpec, ParameterValue, find_machine
from svmcli.utils.arrays import Floats, Indices, Mask, Matrix
from svmcli.utils.solver_stats import SolverStats

GENERAL_ROUTE = "general-qp"  # Its machines have no multipliers by row.


@dataclass(frozen=True)
class OptimalityCertificate:
    """The result of the KKT check. Each array has one entry for each of the machine's vectors."""

    form: str
    route: str
    primal: float
    dual: float
    gap: float
    kkt_violation: float
    b_interval: tuple[float | None, float | None]  # None for an unbounded end.
    alpha: Floats
    slack: Floats
    bounded: Mask
    solver_stats: SolverStats | None = None  # None in a version 1 file.

    @property
    def status(self) -> NDArray[np.str_]:
        """Each vector's status. Only an operator network has vectors with a zero multiplier."""
        return np.where(self.bounded, "bounded", np.where(self.alpha > 0, "free", "inactive"))


@dataclass(frozen=True)
class Posterior:
    """The Gaussian posterior of a relevance vector regression."""

    covariance: Floats  # Of (b, coefficients).
    noise: float  # The noise variance.


@dataclass(frozen=True)
class Machine:
    """f(x) = Σ coefficient·k(vector, x) + w·x + b on scaled x. For the linear kernel, w replaces the sum."""

    classes: tuple[int, int] | None  # The negative and the positive class, as indices into `Schema.classes`.
    support: Indices  # Into `Model.vectors`.
    coefficients: Floats
    b: float
    w: Floats | None = None
    certificate: OptimalityCertificate | None = None
    posterior: Posterior | None = None
    sigmoid: tuple[float, float] | None = None  # P(positive class) = logistic(slope·f + offset).
    diagnostics: dict[str, float | int] = field(default_factory=dict)  # For reports, such as nu-SVC's rho.


def compute_log_weight_ratio(class_weights: Floats | None, pair: tuple[int, int] | None) -> float:
    """Return ln(weight of the positive class / weight of the negative class) for `pair`."""
    if class_weights is None or pair is None:
        return 0.0
    return math.log(class_weights[pair[1]] / class_weights[pair[0]])


@dataclass(frozen=True)
class Model:
    kind: str
    loss: str | None
    operator: str | None
    kernel: Kernel
    parameters: dict[str, ParameterValue]  # The machine's resolved parameters, by `ParameterSpec.label`.
    bias: bool
    schema: Schema
    scaling: Scaling
    vectors: Matrix  # Encoded but not scaled. It has no columns for a precomputed kernel.
    row_numbers: Indices  # Each vector's row in the training file, from 1.
    class_indices: Indices  # Each vector's class; 0 if the model has no classes.
    machines: tuple[Machine, ...]
    options: FitOptions | None = None  # As requested; None in a version 1 file.
    class_weights: Floats | None = None  # The predicted label maximises probability × class weight.
    keep_sentinels: bool = False  # Whether training treated values such as -999 as data.
    positive_class: int | None = None  # The class that binary metrics describe; None in a version 1 file.
    # With probabilities, the positive class is predicted where its probability is at least this.
    # Without, the later class is predicted where f exceeds it, whichever class is positive.
    threshold: float | None = None

    @property
    def spec(self) -> MachineSpec:
        if self.options and self.options.formulation:
            return self.options.formulation.machine_spec
        spec = find_machine(self.kind, self.loss)
        assert spec
        return spec

    @property
    def is_user_defined(self) -> bool:
        return bool(self.options and self.options.formulation)

    @property
    def is_low_rank(self) -> bool:
        """Whether the vectors are Nyström landmarks, and the certificate is for the approximate kernel."""
        return bool(self.options and self.options.rank)

    @property
    def has_probabilities(self) -> bool:
        return all(machine.sigmoid for machine in self.machines)

    @property
    def positive_label(self) -> str | None:
        return None if self.positive_class is None else self.schema.classes[self.positive_class]

    def get_class_names(self, machine: Machine) -> list[str]:
        return [self.schema.classes[index] for index in machine.classes or ()]

    def get_log_weight_ratio(self, machine: Machine) -> float:
        """Return the amount by which the label's log-odds exceed the calibrated ones."""
        if self.threshold is None or not self.has_probabilities:
            return compute_log_weight_ratio(self.class_weights, machine.classes)
        # A threshold t is equivalent to the weights 1 − t for the positive class and t for the other.
        log_ratio = math.log1p(-self.threshold) - math.log(self.threshold)
        return log_ratio if self.positive_class else -log_ratio

    def get_decision_threshold(self, machine: Machine) -> float:
        """Return the value of f above which `machine` predicts the later class of its pair.

        It is infinite if the sigmoid has slope 0, since every row then gets the same label.
        """
        if machine.sigmoid is None:
            return self.threshold or 0.0
        slope, offset = machine.sigmoid
        weighted_offset = offset + self.get_log_weight_ratio(machine)
        if slope == 0:
            return -math.inf if weighted_offset > 0 else math.inf
        return -weighted_offset / slope

    def get_primal_weights(self, machine: Machine) -> tuple[Floats, float]:
        """Return the w and b of `machine` for unscaled features."""
        assert machine.w is not None
        w = machine.w / self.scaling.scale
        return w, machine.b - float(w @ self.scaling.center)
