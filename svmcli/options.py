"""The options of reading, fitting and tuning, validated on construction. This module imports no NumPy."""

import math
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Self

from svmcli.errors import Message, Option, OptionError, format_message, format_value, join_messages
from svmcli.registry import (
    KERNEL_PARAMETER_NAMES,
    KERNELS,
    KIND_SYNONYMS,
    KINDS,
    LOSSES,
    MACHINES,
    OPERATORS,
    PARAMETERS,
    Formulation,
    KernelSpec,
    MachineSpec,
    OperatorSpec,
    ParameterValue,
    Range,
    Task,
    find_machine,
)

type ClassWeight = str | Mapping[str, float] | None  # "balanced", or a factor for each label.

DEFAULT_MEMORY_MB = 2000
MAX_FOLD_COUNT = 1000
MAX_RANK = 2000
MISSING_POLICIES = ("drop", "mean", "error")
INPUT_FORMATS = ("csv", "libsvm", "arff", "xlsx", "parquet")
THOUSANDS_MARKS = (".", ",", "'", " ")
FIT_CHOICES: dict[str, tuple[str, ...]] = {
    "kind": KINDS,
    "kernel": tuple(name for name, spec in KERNELS.items() if spec.is_selectable),
    "loss": LOSSES,
    "operator": tuple(OPERATORS),
    "form": ("auto", "dual", "primal"),
    "route": ("auto", "whole", "working-set"),
    "solver": ("auto", "osqp", "smo"),
}
_FIT_RANGES = {
    "tol": Range("at least 1e-12 and below 1", lambda value: 1e-12 <= value < 1),
    "seed": Range("a non-negative integer", lambda value: hasattr(value, "__index__") and value >= 0),
}
_RANK_RANGE = Range(
    f"an integer from 1 to {MAX_RANK:,}", lambda value: hasattr(value, "__index__") and 0 < value <= MAX_RANK
)
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
# Switches that are true by default, and so have a flag that negates them.
_NEGATED_SWITCHES = ("bias", "scale", "header")


def get_flag(name: str) -> str:
    label = PARAMETERS[name].label if name in PARAMETERS else name.replace("_", "-")
    return f"-{label}" if len(label) == 1 else f"--no-{label}" if name in _NEGATED_SWITCHES else f"--{label}"


def format_flag(option: Option) -> str:
    """Return `option` as it is typed in a shell."""
    if option.value is None or isinstance(option.value, bool):
        return get_flag(option.name)
    return f"{get_flag(option.name)} {shlex.quote(format_value(option.value))}"


def format_with_flags(message: Message) -> str:
    return format_message(message, format_flag)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value is not None and value not in choices:
        raise OptionError(t"{Option(name)} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_range(name: str, value: object, valid: Range) -> None:
    if not (isinstance(value, Real) and valid.contains(value)):
        text = repr(value) if isinstance(value, str) else str(value)
        raise OptionError(t"{Option(name)} must be {valid.description}, not {text}.")


@dataclass(frozen=True)
class ReadOptions:
    sep: str | None = None
    decimal: str | None = None
    na: tuple[str, ...] = ()
    encoding: str | None = None
    skip_rows: int | None = None
    header: bool = True
    input_format: str | None = None
    thousands: str | None = None
    index_base: int | None = None
    date_format: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        for name in ("sep", "thousands"):
            object.__setattr__(self, name, _SEPARATOR_NAMES.get(getattr(self, name), getattr(self, name)))
        sep = self.sep
        if sep is not None and (len(sep) != 1 or not sep.isascii() or sep.isalnum() or sep in '"\r\n\0.+-'):
            raise OptionError(
                t"{Option('sep')} must be one character such as ';', or tab or space, not {sep!r}."
            )
        check_choice("decimal", self.decimal, (".", ","))
        check_choice("thousands", self.thousands, THOUSANDS_MARKS)
        check_choice("index_base", self.index_base, (0, 1))
        check_choice("input_format", self.input_format, INPUT_FORMATS)
        if self.thousands is not None and self.thousands == self.decimal:
            raise OptionError(t"{Option('thousands')} and {Option('decimal')} are both {self.decimal!r}.")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise OptionError(t"{Option('skip_rows')} must not be negative, but is {self.skip_rows}.")


@dataclass(frozen=True)
class ColumnOptions:
    target: str | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    weight: str | None = None
    missing: str = "mean"
    group: str | None = None
    keep_columns: bool = False  # Retains every column of the table, for a formulation's `columns`.
    keep_all: bool = False  # Disables the exclusion of identifier and constant columns.
    keep_sentinels: bool = False
    calendar: tuple[str, ...] = ()
    log: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, MISSING_POLICIES)


@dataclass(frozen=True)
class FitOptions:
    """None, or an absent parameter, selects the default, which may depend on the data."""

    kind: str | None = None
    loss: str | None = None
    operator: str | None = None
    kernel: str | None = None
    # By name in `registry.PARAMETERS` or in `formulation.parameter_names`.
    parameters: Mapping[str, ParameterValue] = field(default_factory=dict)
    class_weight: ClassWeight = None
    bias: bool = True
    scale: bool = True
    probability: bool = False
    form: str = "auto"
    route: str = "auto"
    tol: float = 1e-3
    seed: int = 0
    solver: str = "auto"
    rank: int | None = None
    positive: str | None = None
    threshold: float | None = None
    time_ordered: bool = False  # Whether folds, those of calibration included, follow the row order.
    formulation: Formulation | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", KIND_SYNONYMS.get(self.kind or "", self.kind))
        given = {name: value for name, value in self.parameters.items() if value is not None}
        object.__setattr__(self, "parameters", given)
        for name, choices in FIT_CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        for name, value in given.items():
            if not (self.formulation and name in self.formulation.parameter_names):
                check_choice("parameters", name, PARAMETERS)
                check_range(name, value, PARAMETERS[name].range)
        for name, valid in _FIT_RANGES.items():
            check_range(name, getattr(self, name), valid)
        if "C" in given and "lam" in given:
            raise OptionError(t"give {Option('C')} or {Option('lam')}, not both: lambda = 1/(2nC).")
        if self.form == "primal" and self.route == "working-set":
            raise OptionError(
                t"{Option('route', self.route)} solves the dual; remove {Option('form', self.form)}."
            )
        if self.solver == "smo" and (self.form == "primal" or self.route == "whole"):
            conflict = Option("form", self.form) if self.form == "primal" else Option("route", self.route)
            raise OptionError(t"{conflict} uses OSQP; remove it or {Option('solver', self.solver)}.")
        self._check_kernel()
        if self.kind or self.formulation:
            self.get_machine_spec(self.task)

    def with_parameters(self, **parameters: ParameterValue) -> Self:
        """Return a copy with `parameters` set; None restores a parameter's default."""
        return replace(self, parameters={**self.parameters, **parameters})

    @property
    def task(self) -> Task | None:
        """None if the target decides."""
        if self.formulation:
            return self.formulation.task
        return next((spec.task for spec in MACHINES if spec.kind == self.kind), None)

    @property
    def has_probabilities(self) -> bool:
        """Whether a classifier has probabilities. Those of a relevance vector machine need no calibration."""
        return self.probability or self.kind == "rvm"

    @property
    def operator_spec(self) -> OperatorSpec:
        return OPERATORS[self.operator or "rkhs"]

    @property
    def kernel_spec(self) -> KernelSpec:
        return KERNELS[self.operator_spec.kernel or self.kernel or "rbf"]

    @property
    def scales_features(self) -> bool:
        return self.scale and self.kernel_spec.scales_features

    def get_machine_spec(self, task: Task | None) -> MachineSpec:
        """Return the selected machine. Raise `OptionError` for an option that it would ignore."""
        if self.formulation:
            spec, machine = self.formulation.machine_spec, t"{Option('formulation', self.formulation.name)}"
            if self.loss or self.kind not in (None, spec.kind):
                conflict = Option("loss", self.loss) if self.loss else Option("kind", self.kind)
                raise OptionError(t"{machine} declares its own {spec.task} machine; remove {conflict}.")
        else:
            spec = self._find_registered_machine(task)
            machine = t"{Option('kind', spec.kind)}"
            machine += t" with {Option('loss', spec.loss)}" if spec.loss else t""
        for name in self._find_unused_options(spec, task):
            remedy = "add its argument to the declaration" if self.formulation else "change the kind"
            raise OptionError(t"{Option(name)} has no effect on {machine}; remove it or {remedy}.")
        if self.parameters.get("C") == math.inf and not spec.has_hard_margin:
            raise OptionError(t"{Option('C', math.inf)} is a hard margin, and {machine} needs a finite C.")
        return spec

    def _find_registered_machine(self, task: Task | None) -> MachineSpec:
        kind = self.kind or ("svc" if task == "classification" else "svr")
        if spec := find_machine(kind, self.loss):
            return spec
        losses = [Option("loss", other.loss) for other in MACHINES if other.kind == kind and other.loss]
        accepted = join_messages(" or ", losses) if losses else t"no {Option('loss')}"
        raise OptionError(t"{Option('kind', kind)} takes {accepted}, not {self.loss}.")

    def _find_unused_options(self, spec: MachineSpec, task: Task | None) -> list[str]:
        used = {
            *spec.parameter_names,
            *KERNEL_PARAMETER_NAMES,
            *(["lam"] if "C" in spec.parameter_names else []),
        }
        may_classify = task in ("classification", None)
        is_used = {
            "operator": spec.has_operator,
            "bias": spec.has_optional_bias,
            "class_weight": may_classify,
            "probability": may_classify,
            "positive": may_classify,
            "threshold": may_classify,
            "form": spec.formulation is not None,
            "route": spec.formulation is not None,
            "solver": spec.formulation is not None,
            "rank": spec.formulation is not None and self.operator_spec.name == "rkhs",
        }
        return [name for name in self.parameters if name not in used] + [
            name for name in is_used if not is_used[name] and getattr(self, name) != getattr(FitOptions, name)
        ]

    def _check_kernel(self) -> None:
        kernel = self.kernel_spec
        if self.kernel not in (None, kernel.name):
            raise OptionError(
                t"{Option('operator', self.operator)} selects its own kernel; "
                t"remove {Option('kernel', self.kernel)}."
            )
        if self.rank is not None:
            check_range("rank", self.rank, _RANK_RANGE)
            if kernel.name == "linear" or not kernel.is_psd or self.parameters.get("coef0", 0) < 0:
                raise OptionError(
                    t"{Option('rank')} approximates a nonlinear positive semidefinite kernel, "
                    t"not this {kernel.name} kernel."
                )
        for name in KERNEL_PARAMETER_NAMES:
            if name in self.parameters and name not in kernel.parameter_names:
                raise OptionError(t"{Option(name)} has no effect on the {kernel.name} kernel; remove it.")


@dataclass(frozen=True)
class SearchOptions:
    values: Mapping[str, tuple[ParameterValue, ...]] = field(default_factory=dict)  # By parameter.
    folds: int = 5
    time_ordered: bool = False
    metric: str | None = None
    scheduler: str | None = None
    tune_threshold: bool = False
    kernels: tuple[str, ...] = ()
    losses: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 2 <= self.folds <= MAX_FOLD_COUNT:
            raise OptionError(t"{Option('folds')} must be from 2 to {MAX_FOLD_COUNT:,}, not {self.folds}.")
        if self.scheduler is not None and not re.fullmatch(r"(\w+://)?[^\s/]+:\d{1,5}", self.scheduler):
            raise OptionError(
                t"{Option('scheduler')} must be an address such as tcp://HOST:8786, not {self.scheduler!r}."
            )
