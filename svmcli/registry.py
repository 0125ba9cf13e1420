"""The parameters, kernels, operators, machines and metrics, each specified once.

Flags, help, estimator arguments, tuning grids and reports derive from these tables. To add a machine, declare
it in `formulations/` and add its `MachineSpec`, and a `ParameterSpec` for each new parameter, here.
This module imports no NumPy, so that `--help` is quick.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

type Task = Literal["classification", "regression", "unsupervised"]
type ParameterValue = Any  # A number; for a parameter of a user's formulation, also a bool or a string.

# Products and quotients of three such values stay within float64.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-100, 1e100


@dataclass(frozen=True)
class Range:
    description: str
    contains: Callable[[Any], bool]


POSITIVE = Range("a positive number (1e-100 to 1e100)", lambda value: MIN_MAGNITUDE <= value <= MAX_MAGNITUDE)


@dataclass(frozen=True)
class ParameterSpec:
    """A numeric parameter of a machine or a kernel."""

    name: str  # The estimators' keyword, and the formulation's argument.
    symbol: str
    help: str
    range: Range
    # Maps the target's standard deviation to the default. None if training derives it from other data.
    default: Callable[[float], float] | None = None
    value_type: type = float
    public_name: str = ""  # In flags and reports, if it differs from `name`.
    is_tunable: bool = True
    regularizes: bool = False  # Whether a larger value gives a simpler machine.

    @property
    def label(self) -> str:
        return self.public_name or self.name


_TARGET_STD = "the target's standard deviation without extreme outliers"

# In the order of a tuning grid's axes, of which the first is swept with warm starts.
PARAMETERS = {
    spec.name: spec
    for spec in (
        ParameterSpec(
            "C",
            "C",
            f"Cost of errors; inf is the hard margin. Default: 1, or for svr {_TARGET_STD}.",
            Range(
                f"{POSITIVE.description} or inf", lambda value: POSITIVE.contains(value) or value == math.inf
            ),
        ),
        ParameterSpec(
            "lam", "λ", "Instead of -C: lambda = 1/(2nC).", POSITIVE, public_name="lambda", regularizes=True
        ),
        ParameterSpec(
            "nu",
            "ν",
            "Upper bound on the fraction of margin errors or outliers. Default: 0.5.",
            Range("above 0 and at most 1", lambda value: 0 < value <= 1),
            lambda _: 0.5,
            regularizes=True,
        ),
        ParameterSpec("gamma", "γ", "Kernel scale. Default: 1 / the sum of the feature variances.", POSITIVE),
        ParameterSpec(
            "degree",
            "d",
            "Degree of the poly kernel. Default: 3.",
            Range("an integer from 1 to 100", lambda value: value in range(1, 101)),
            lambda _: 3,
            int,
        ),
        ParameterSpec(
            "coef0",
            "c₀",
            "Constant term of the poly and sigmoid kernels. Default: 1.",
            Range("a finite number", lambda value: abs(value) <= MAX_MAGNITUDE),
            lambda _: 1.0,
        ),
        ParameterSpec(
            "epsilon",
            "ε",
            f"Half-width of the tube, in the target's units. Default: a tenth of {_TARGET_STD}.",
            Range("zero or a positive number", lambda value: 0 <= value <= MAX_MAGNITUDE),
            lambda target_std: target_std / 10,
            regularizes=True,
        ),
        ParameterSpec(
            "delta",
            "δ",
            f"Residual at which the Huber loss becomes linear. Default: {_TARGET_STD}.",
            POSITIVE,
            lambda target_std: target_std,
        ),
        ParameterSpec(
            "quantile",
            "τ",
            "The quantile that --loss quantile estimates. Default: 0.5.",
            Range("between 0 and 1", lambda value: 0 < value < 1),
            lambda _: 0.5,
            is_tunable=False,  # It defines the quantity to predict, so scores are not comparable.
        ),
    )
}


@dataclass(frozen=True)
class KernelSpec:
    """A kernel's properties. `svmcli.kernels.functions` evaluates it."""

    name: str
    formula: str  # k(x, z) for display; braces hold parameter values.
    parameter_names: tuple[str, ...] = ()
    libsvm_name: str | None = None
    # The function's argument is −scale·‖x − z‖² if radial, else scale·⟨x, z⟩ + coef0; scale = γ^gamma_power.
    is_radial: bool = False
    gamma_power: int = 1
    is_nonsmooth_at_zero: bool = False  # An infinite slope in the argument amplifies rounding error.
    is_psd: bool = True  # Positive semidefinite on all data, provided that coef0 ≥ 0.
    scales_features: bool = True
    is_selectable: bool = True  # False for a Green's function that only its operator selects.


KERNELS = {
    spec.name: spec
    for spec in (
        KernelSpec("rbf", "exp(−γ‖x − z‖²)", ("gamma",), "rbf", is_radial=True),
        KernelSpec("linear", "⟨x, z⟩", (), "linear"),
        KernelSpec("poly", "(γ⟨x, z⟩ + {coef0})^{degree}", ("gamma", "degree", "coef0"), "polynomial"),
        KernelSpec(
            "laplacian",
            "exp(−γ‖x − z‖)",
            ("gamma",),
            is_radial=True,
            gamma_power=2,
            is_nonsmooth_at_zero=True,
        ),
        KernelSpec("sigmoid", "tanh(γ⟨x, z⟩ + {coef0})", ("gamma", "coef0"), "sigmoid", is_psd=False),
        KernelSpec("precomputed", "", (), "precomputed", is_psd=False, scales_features=False),
        KernelSpec(
            "linear-spline",
            "−‖x − z‖/2",
            is_radial=True,
            is_nonsmooth_at_zero=True,
            is_psd=False,
            is_selectable=False,
        ),
        KernelSpec("cubic-spline", "‖x − z‖^3/12", is_radial=True, is_psd=False, is_selectable=False),
        KernelSpec(
            "thin-plate", "‖x − z‖² ln ‖x − z‖/(8π)", is_radial=True, is_psd=False, is_selectable=False
        ),
        # The period is 2π in the file's units.
        KernelSpec(
            "periodic", "Σₘ cos(m(x − z))/(πm^4)", is_radial=True, scales_features=False, is_selectable=False
        ),
    )
}
KERNEL_PARAMETER_NAMES = tuple(
    dict.fromkeys(name for spec in KERNELS.values() for name in spec.parameter_names)
)


@dataclass(frozen=True)
class OperatorSpec:
    """A regularization operator P, for the penalty ‖Pf‖²."""

    name: str
    kernel: str | None = None  # Its Green's function; None if the `kernel` option selects the kernel.
    dimension: int | None = None  # The required number of features; None for any.
    # Polynomials up to this degree are unpenalised, and the kernel is conditionally positive definite.
    null_space_degree: int | None = None


OPERATORS = {
    spec.name: spec
    for spec in (
        OperatorSpec("rkhs"),
        OperatorSpec("ridge"),
        OperatorSpec("sobolev", "laplacian"),
        OperatorSpec("gaussian", "rbf"),
        OperatorSpec("linear-spline", "linear-spline", 1, 0),
        OperatorSpec("cubic-spline", "cubic-spline", 1, 1),
        OperatorSpec("thin-plate", "thin-plate", 2, 1),
        OperatorSpec("periodic", "periodic", 1),
    )
}


@dataclass(frozen=True)
class MachineSpec:
    kind: str
    loss: str | None
    title: str
    task: Task | None  # None if the target decides.
    formulation: str | None  # Its module in `formulations`; None if it is not a quadratic program.
    parameter_names: tuple[str, ...] = ()  # All but C are keyword arguments of the formulation.
    has_optional_bias: bool = True
    has_operator: bool = False
    has_hard_margin: bool = False  # Whether C may be infinite.
    has_linear_loss: bool = False  # A loss linear in the residual makes the target's scale the default C.
    # The name of the primal variable that is the dual's last equality multiplier, if that is not b.
    multiplier_name: str | None = None
    libsvm_type: str | None = None  # Default: c_svc or epsilon_svr, by the task.
    is_sparse: bool = True  # False if every row is a vector, so that plots mark none.
    vector_title: str = "Support vectors"
    vector_status: str | None = None  # Of every vector, for a machine without a dual.

    @property
    def has_variable_margin(self) -> bool:
        """Whether the margin ρ is a primal variable, by which the saved f is divided."""
        return self.multiplier_name == "rho"


# The first entry of a kind has its default loss.
MACHINES = (
    MachineSpec(
        "svc",
        "hinge",
        "Support vector classification",
        "classification",
        "svmc",
        ("C",),
        has_hard_margin=True,
    ),
    MachineSpec(
        "svc", "squared-hinge", "Squared-hinge classification", "classification", "squared_hinge", ("C",)
    ),
    MachineSpec(
        "svc", "squared", "Least-squares classification", "classification", "rn", ("C",), is_sparse=False
    ),
    MachineSpec(
        "svr",
        "epsilon",
        "Support vector regression",
        "regression",
        "svmr",
        ("C", "epsilon"),
        has_linear_loss=True,
    ),
    MachineSpec("svr", "huber", "Huber regression", "regression", "huber", ("C", "delta")),
    MachineSpec(
        "svr",
        "quantile",
        "Quantile regression",
        "regression",
        "quantile",
        ("C", "quantile"),
        has_linear_loss=True,
    ),
    MachineSpec(
        "rn",
        "squared",
        "Regularization network",
        "regression",
        "rn",
        ("C",),
        has_operator=True,
        is_sparse=False,
    ),
    MachineSpec(
        "rn",
        "epsilon",
        "Regularization network",
        "regression",
        "svmr",
        ("C", "epsilon"),
        has_operator=True,
        has_linear_loss=True,
    ),
    MachineSpec(
        "nu-svc",
        None,
        "Nu-classification",
        "classification",
        "nu_svc",
        ("nu",),
        multiplier_name="rho",
        libsvm_type="nu_svc",
    ),
    MachineSpec(
        "nu-svr",
        None,
        "Nu-regression",
        "regression",
        "nu_svr",
        ("C", "nu"),
        has_linear_loss=True,
        multiplier_name="epsilon",
        libsvm_type="nu_svr",
    ),
    MachineSpec(
        "one-class",
        None,
        "One-class machine",
        "unsupervised",
        "one_class",
        ("nu",),
        has_optional_bias=False,
        libsvm_type="one_class",
    ),
    MachineSpec(
        "rvm",
        None,
        "Relevance vector machine",
        None,
        None,
        vector_title="Relevance vectors",
        vector_status="relevant",
    ),
    MachineSpec(
        "bpm",
        None,
        "Bayes point machine",
        "classification",
        None,
        ("C",),
        has_hard_margin=True,
        is_sparse=False,
        vector_title="Vectors",
        vector_status="expansion",
    ),
)
KIND_SYNONYMS = {"svmc": "svc", "svmr": "svr"}
KINDS = tuple(dict.fromkeys(spec.kind for spec in MACHINES))
LOSSES = tuple(dict.fromkeys(spec.loss for spec in MACHINES if spec.loss))

# The metrics that `tune` can optimise; the first of a task is its default.
METRICS: dict[Task, tuple[str, ...]] = {
    "classification": ("accuracy", "balanced-accuracy", "f1", "auc", "log-loss"),
    "regression": ("r2", "rmse", "mae", "pinball"),
}


# Distinguishes a formulation's own parameter from the cost or from a kernel's parameter of the same name.
PARAMETER_KEY_PREFIX = "param."


def get_parameter_key(keyword: str) -> str:
    """Return the name, in options, grids and reports, of a keyword argument of a user's formulation."""
    is_reserved = keyword in ("C", "lam", "kernel", "loss", *KERNEL_PARAMETER_NAMES)
    return PARAMETER_KEY_PREFIX * is_reserved + keyword


def get_parameter_spec(name: str) -> ParameterSpec:
    """Return the entry of `PARAMETERS`, or a generic one for a parameter of a user's formulation."""
    return PARAMETERS.get(name) or ParameterSpec(name, name, "", Range("any value", lambda _: True))


@dataclass(frozen=True)
class Formulation:
    """A machine that a user's file declares. `svmcli.training.declaration.load_formulation` creates it."""

    name: str  # Of the file, without its directory, or of the module.
    task: Task
    parameter_names: tuple[str, ...] = ()  # See `get_parameter_key`.
    has_optional_bias: bool = True
    declaration: Any = field(default=None, compare=False, repr=False)  # The user's code; None in a model.

    @property
    def machine_spec(self) -> MachineSpec:
        return MachineSpec(
            "svc" if self.task == "classification" else "svr",
            None,
            f"Formulation {self.name}",
            self.task,
            self.name,
            ("C", *self.parameter_names),
            has_optional_bias=self.has_optional_bias,
            has_hard_margin=True,
            has_linear_loss=self.task == "regression",
        )


def find_machine(kind: str, loss: str | None = None) -> MachineSpec | None:
    return next((spec for spec in MACHINES if spec.kind == kind and loss in (None, spec.loss)), None)
