"""The base estimator: keyword arguments from the registry, input validation, fitting and prediction."""

import copy
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from svmcli.data.batches import build_batch
from svmcli.data.dataset import Dataset, build_dataset
from svmcli.data.scaling import Scaling, compute_weighted_variances
from svmcli.data.schema import FileFormat, Schema
from svmcli.errors import DataError, ModelError, OptionError, format_message
from svmcli.estimators.attributes import FittedAttributesMixin
from svmcli.estimators.callable_kernel import CallableKernel, KernelFunction
from svmcli.estimators.progress import make_progress_printer, print_summary
from svmcli.estimators.validation import validate_features, warning_filters_lock
from svmcli.model.model import Model
from svmcli.model.predictor import Predictor
from svmcli.model.serialization import save_model
from svmcli.options import DEFAULT_MEMORY_MB, FitOptions, check_choice, check_range
from svmcli.registry import (
    KERNEL_PARAMETER_NAMES,
    MACHINES,
    PARAMETERS,
    Formulation,
    MachineSpec,
    Range,
    Task,
)
from svmcli.training.pipeline import train_model
from svmcli.utils.arrays import Matrix
from svmcli.utils.linalg import to_dense
from svmcli.utils.runtime import Runtime

_OPTION_TYPES = {field.name: field.type for field in fields(FitOptions)}
_FINITE_POSITIVE = Range("a positive number", lambda value: 0 < value < math.inf)
_RANDOM_STATE_RANGE = Range(
    "None, a non-negative integer or a RandomState",
    lambda value: isinstance(value, Integral) and int(value) >= 0,
)


def estimator_dataclass[T: type[KernelMachine]](cls: T) -> T:
    """Generate the constructor of the estimator for `cls.kind`.

    Its keyword arguments are the annotated attributes of `cls` and its bases, and the options and parameters
    that the registry lists for any loss of that kind. An annotated attribute of `cls` overrides a default.
    """
    specs = [spec for spec in MACHINES if spec.kind == cls.kind]
    is_quadratic_program = any(spec.formulation for spec in specs)
    has_calibration = cls.task == "classification" and not cls.has_native_probabilities
    has_option = {
        "loss": specs[0].loss is not None,
        "operator": any(spec.has_operator for spec in specs),
        "bias": any(spec.has_optional_bias for spec in specs),
        "probability": has_calibration,
        "time_ordered": has_calibration,
        "form": is_quadratic_program,
        "route": is_quadratic_program,
        "solver": is_quadratic_program,
        "rank": is_quadratic_program,
    }
    defaults = vars(FitOptions()) | {"loss": specs[0].loss}
    annotations = {name: _OPTION_TYPES[name] for name in has_option if has_option[name]}
    for name in [*KERNEL_PARAMETER_NAMES, *(name for spec in specs for name in _get_parameter_names(spec))]:
        if name not in KernelMachine.__annotations__:
            annotations[name] = PARAMETERS[name].value_type | None
    for name in annotations.keys() - vars(cls).keys():
        setattr(cls, name, defaults.get(name))
    cls.__annotations__ = annotations | cls.__annotations__
    dataclass(cls, kw_only=True, eq=False, repr=False)  # Modifies `cls` in place.
    return cls


def _get_parameter_names(spec: MachineSpec) -> tuple[str, ...]:
    return (*spec.parameter_names, "lam") if "C" in spec.parameter_names else spec.parameter_names


@dataclass(kw_only=True, eq=False, repr=False)
class KernelMachine(FittedAttributesMixin, BaseEstimator):
    kind: ClassVar[str]
    task: ClassVar[Task]
    has_native_probabilities: ClassVar[bool] = False  # If so, it has no `probability` argument.

    kernel: str | KernelFunction | None = "rbf"
    gamma: float | str | None = None
    scale: bool = True
    missing: str = "mean"
    keep_sentinels: bool = False
    calendar: str | Sequence[str] = ()
    log: str | Sequence[str] = ()
    date_format: str | None = None
    tol: float = FitOptions.tol
    seed: int = FitOptions.seed
    jobs: int | None = None
    memory: float = DEFAULT_MEMORY_MB
    time_limit: float | None = None
    random_state: int | np.random.RandomState | None = None  # If given, it overrides `seed`.
    cache_size: float | None = None  # If given, it overrides `memory`.
    verbose: bool | int = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        runtime = self._build_runtime(self.time_limit)
        if self.verbose:
            runtime = replace(runtime, progress_callback=make_progress_printer(type(self).__name__))
        callable_kernel = CallableKernel(self.kernel, copy.copy(X)) if callable(self.kernel) else None
        if callable_kernel:
            x = callable_kernel.compute_matrix(validate_data(self, X, skip_check_array=True))
        elif isinstance(X, pd.DataFrame):  # svmcli.data infers the column types.
            x = validate_data(self, X, skip_check_array=True)
        else:
            x = validate_features(self, X, reset=True, allow_nan=self.missing != "error")
        formulation = self._load_formulation()
        dataset, labels = self._build_dataset(x, y, sample_weight, formulation)
        result = train_model(dataset, self._build_options(dataset, labels, formulation=formulation), runtime)
        self.notes_ = list(map(format_message, result.warnings))
        if self.verbose:
            print_summary(type(self).__name__, result)
        return self._set_model(result.model, labels, callable_kernel)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that the command line reads."""
        model = self._fitted_model
        if self._callable_kernel:
            raise ModelError("a model file cannot hold a callable kernel. Pickle the estimator instead.")
        save_model(model, path)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.allow_nan = self.missing == "mean" and not callable(self.kernel)
        return tags

    def __getstate__(self) -> dict[str, Any]:
        # The predictor holds copies of the vectors and this computer's core count, so it is rebuilt.
        return {name: value for name, value in super().__getstate__().items() if name != "_predictor"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self._predictor = self._build_predictor(self.model_)

    @property
    def _kernel_name(self) -> str | None:
        return "precomputed" if callable(self.kernel) else self.kernel

    def _load_formulation(self) -> Formulation | None:
        return None

    def _encode_targets(self, y: Any) -> tuple[Any, dict[str, Any]]:
        """Return the target values or class indices, and each class's label by its name in the model."""
        return None, {}

    def _build_dataset(
        self, x: Any, y: Any, sample_weight: Any, formulation: Formulation | None
    ) -> tuple[Dataset, list[Any]]:
        """Return the dataset, and the label of each of its classes."""
        target = name if isinstance(name := getattr(y, "name", None), str) else "y"
        calendar, log = _to_names("calendar", self.calendar), _to_names("log", self.log)
        is_precomputed = self._kernel_name == "precomputed"
        if is_precomputed and {*calendar, *log} - {target}:
            raise OptionError(
                "calendar and log transform features, which a precomputed or callable kernel does not use."
            )
        targets, label_by_name = self._encode_targets(y)
        with warning_filters_lock:
            dataset = build_dataset(
                x,
                targets,
                sample_weight,
                self.task,
                self.missing,
                classes=tuple(label_by_name),
                target=target,
                keep_sentinels=_to_bool("keep_sentinels", self.keep_sentinels) or is_precomputed,
                calendar=calendar,
                log=log,
                date_format=self.date_format,
                keep_columns=bool(formulation and formulation.declaration.uses_argument("columns")),
            )
        labels = [label_by_name[name] for name in dataset.schema.classes]
        return replace(dataset, schema=_assume_csv_format(dataset.schema)), labels

    def _build_options(self, dataset: Dataset, labels: list[Any], **overrides: Any) -> FitOptions:
        """Omit the parameters that the kernel and the loss do not use, so that one grid can span several."""
        arguments = self.get_params(deep=False) | {"kernel": self._kernel_name, "seed": self._resolve_seed()}
        arguments = {
            name: _convert_argument(name, value)
            for name, value in (arguments | overrides).items()
            if value is not None
        }
        if self._kernel_name == "linear":
            arguments.pop("rank", None)
        options = FitOptions(
            self.kind, **{name: arguments[name] for name in arguments.keys() & _OPTION_TYPES}
        )
        if isinstance(self.gamma, str):
            arguments["gamma"] = _resolve_gamma(self.gamma, dataset, options.scale)
        spec = options.get_machine_spec(self.task)
        names = (*options.kernel_spec.parameter_names, *_get_parameter_names(spec))
        return options.with_parameters(**{name: arguments.get(name) for name in names})

    def _resolve_seed(self) -> int:
        if self.random_state is None:
            return self.seed
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(np.iinfo(np.int32).max))
        check_range("random_state", self.random_state, _RANDOM_STATE_RANGE)
        return self.random_state

    def _build_runtime(self, time_limit: float | None = None) -> Runtime:
        if not (self.jobs in (None, -1) or (isinstance(self.jobs, Integral) and self.jobs > 0)):
            raise OptionError(f"jobs must be a positive integer, or None for all cores, not {self.jobs!r}.")
        name, memory = ("memory", self.memory) if self.cache_size is None else ("cache_size", self.cache_size)
        check_range(name, memory, _FINITE_POSITIVE)
        if time_limit is not None:
            check_range("time_limit", time_limit, _FINITE_POSITIVE)
        return Runtime.from_limits(None if self.jobs == -1 else self.jobs, memory, time_limit)

    def _build_predictor(self, model: Model) -> Predictor:
        """A model that SMO trained also predicts with compiled code, since that is usually loaded already."""
        certificate = model.machines[0].certificate
        uses_numba = bool(
            certificate and certificate.solver_stats and certificate.solver_stats.solver == "smo"
        )
        return Predictor(model, replace(self._build_runtime(), uses_numba=uses_numba))

    def _set_model(
        self, model: Model, labels: list[Any], callable_kernel: CallableKernel | None = None
    ) -> Self:
        self.model_, self._predictor = model, self._build_predictor(model)
        self._callable_kernel = callable_kernel
        if labels:
            self.classes_ = np.array(labels, object if isinstance(labels[0], str) else None)
        return self

    def _encode_features(self, X: Any) -> Matrix:
        """Encode every row, or raise `DataError`: an array of predictions cannot omit a row."""
        schema = self._fitted_model.schema
        if self._callable_kernel:
            self._callable_kernel.check_dimensions(X)
            rows = validate_data(self, X, reset=False, skip_check_array=True)
            return self._callable_kernel.compute_matrix(rows)
        if schema.missing != self.missing:
            schema = copy.replace(schema, missing=self.missing)
        if schema.is_plain_numeric and not isinstance(X, pd.DataFrame):
            x = validate_features(self, X, reset=False, allow_nan=schema.missing == "mean")
            if schema.is_sparse:
                return schema.compact_columns(csr_array(x))
            return to_dense(x)
        with warning_filters_lock:
            batch, warnings = build_batch(X, schema)
        if not batch.is_usable.all():
            raise DataError(warnings[-1])
        return batch.x


def _assume_csv_format(schema: Schema) -> Schema:
    """Arrays have no file format, so a model records that of `DataFrame.to_csv`, with the target last."""
    columns = (*schema.feature_names, *([] if schema.target is None else [schema.target]))
    file_format = copy.replace(
        schema.file_format or FileFormat(),
        separator=",",
        columns=() if schema.has_sparse_input else columns,
    )
    return copy.replace(schema, file_format=file_format)


def _convert_argument(name: str, value: Any) -> Any:
    """Return a built-in value, since grids hold NumPy scalars and the model file is strictly typed."""
    if _OPTION_TYPES.get(name) is bool:
        return _to_bool(name, value)
    if isinstance(value, dict):
        return {key: _convert_argument(name, item) for key, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def _to_bool(keyword: str, value: Any) -> bool:
    check_choice(keyword, value, (True, False))
    return bool(value)


def _to_names(keyword: str, value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    names = tuple(value) if np.iterable(value) and not isinstance(value, str) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise OptionError(f"{keyword} takes column names, which are x1, x2, ... for an array; not {value!r}.")
    return names


def _resolve_gamma(rule: str, dataset: Dataset, scale: bool) -> float:
    """Apply scikit-learn's rule "auto" or "scale" to the encoded and scaled features."""
    schema = dataset.schema
    width = schema.input_column_count if schema.has_sparse_input else schema.encoded_width
    if rule == "auto":
        return 1 / width
    if rule != "scale":
        raise OptionError(f"gamma must be a number, None, 'scale' or 'auto', not {rule!r}.")
    x, weights = Scaling.fit(dataset, scale).apply(dataset.x), dataset.weights
    means = weights @ x / weights.sum()
    # The columns that sparse input does not store have the mean 0.
    grand_mean = means.sum() / width
    between_columns = np.sum((means - grand_mean) ** 2) + (width - len(means)) * grand_mean**2
    return 1 / (float(compute_weighted_variances(x, weights).sum() + between_columns) or 1.0)
