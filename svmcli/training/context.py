"""The immutable inputs of a fit: scaled features, weights, resolved parameters and subproblems."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from svmcli.data.categories import match_label
from svmcli.data.dataset import Dataset
from svmcli.data.scaling import Scaling, compute_weighted_variances
from svmcli.data.table import check_row_count
from svmcli.errors import DataError, Message, Option, OptionError
from svmcli.kernels.factorization import validate_psd
from svmcli.kernels.functions import Kernel
from svmcli.kernels.gram import DenseGramMatrix, GramMatrix, build_gram_matrix
from svmcli.model.decision_rule import resolve_positive_class
from svmcli.options import ClassWeight, FitOptions
from svmcli.registry import MAX_MAGNITUDE, MIN_MAGNITUDE, PARAMETERS, MachineSpec, ParameterValue
from svmcli.training.target_scale import compute_target_std, find_extreme_outliers
from svmcli.utils.arrays import Floats, Indices, Matrix
from svmcli.utils.formatting import format_count, suggest_name
from svmcli.utils.linalg import to_dense
from svmcli.utils.runtime import Runtime

# The asymmetry, relative to the largest entry, that rounding in a precomputed kernel's file can explain.
SYMMETRY_TOLERANCE = 1e-4


class kernel_property[T]:  # noqa: N801 (named like cached_property)
    """A cached property of a context or a trainer, whose value `with_hyperparameters` preserves.

    Its value must not depend on the machine's parameters, such as C.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        cache: dict[str, T] = getattr(instance, "context", instance).kernel_cache
        if (key := self.compute.__qualname__) not in cache:
            cache[key] = self.compute(instance)
        return cache[key]


@dataclass(frozen=True)
class Subproblem:
    """The rows that train one machine: all rows, or those of one pair of classes with y = ±1."""

    row_indices: Indices
    y: Floats
    classes: tuple[int, int] | None = None


@dataclass(frozen=True)
class TrainingContext:
    dataset: Dataset
    options: FitOptions
    spec: MachineSpec
    scaling: Scaling
    x: Matrix  # The scaled features.
    kernel: Kernel
    weights: Floats  # Row weight × class weight.
    class_weights: Floats | None
    target_std: float  # Of a regression target without its extreme outliers; 1 for other tasks.
    target_outlier_count: int
    runtime: Runtime
    warnings: tuple[Message, ...] = ()
    positive_class: int | None = None
    stored_gram: GramMatrix | None = None  # If given, it replaces the Gram matrix built from `x`.
    # With init=False, `dataclasses.replace` starts an empty cache, so no entry can go stale.
    kernel_cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def with_hyperparameters(self, options: FitOptions) -> Self:
        """Return a context that shares the kernel cache. `options` may differ only in machine parameters."""
        context = replace(self, options=options)
        object.__setattr__(context, "kernel_cache", self.kernel_cache)
        return context

    @cached_property
    def parameters(self) -> dict[str, ParameterValue]:
        """The machine's parameters by label, with defaults resolved."""
        given, values = self.options.parameters, {}
        if "C" in self.spec.parameter_names:
            total_weight = float(self.dataset.weights.sum())
            cost = 1 / (2 * total_weight * given["lam"]) if "lam" in given else given.get("C")
            values["C"] = float(cost or self.default_cost)
            values["lambda"] = 1 / (2 * total_weight * values["C"])
        names = [name for name in self.spec.parameter_names if name != "C"]
        if formulation := self.options.formulation:
            return values | formulation.declaration.resolve_parameters(given, self.target_std)
        return values | _resolve_parameters(names, self.options, self.target_std)

    @property
    def default_cost(self) -> float:
        """The C of a fit that is given neither C nor lambda."""
        # The ridge operator also divides its penalty by the weights.
        exponent = 2 if self.options.operator == "ridge" else 1
        scale = self.target_std if self.spec.has_linear_loss else 1.0
        return scale / get_weight_unit(self.dataset.weights) ** exponent

    @property
    def costs(self) -> Floats:
        return self.parameters.get("C", 1.0) * self.weights

    @kernel_property
    def gram(self) -> GramMatrix:
        """The Gram matrix of all rows. It may be indefinite."""
        if self.stored_gram is not None:
            return self.stored_gram
        if self.kernel.name == "precomputed":
            return DenseGramMatrix.from_array(_extract_precomputed_gram(self.dataset, self.x), self.runtime)
        return build_gram_matrix(self.kernel, self.x, self.runtime)

    @kernel_property
    def validated_gram(self) -> tuple[GramMatrix, Sequence[Message]]:
        """The positive semidefinite Gram matrix, and the warnings from validating it."""
        return validate_psd(self.gram, self.kernel)

    @kernel_property
    def subproblems(self) -> list[Subproblem]:
        y, class_count = self.dataset.y, len(self.dataset.schema.classes)
        if not class_count:
            return [Subproblem(np.arange(len(y)), y)]
        rows_by_class = [np.flatnonzero(y == index) for index in range(class_count)]
        subproblems = []
        for negative, positive in itertools.combinations(range(class_count), 2):
            rows = np.sort(np.concatenate([rows_by_class[negative], rows_by_class[positive]]))
            subproblems.append(
                Subproblem(rows, np.where(y[rows] == positive, 1.0, -1.0), (negative, positive))
            )
        return subproblems


def build_training_context(dataset: Dataset, options: FitOptions, runtime: Runtime) -> TrainingContext:
    spec = options.get_machine_spec(dataset.schema.task)
    check_row_count(dataset.source, len(dataset.y), options)
    scaling = Scaling.fit(dataset, options.scales_features)
    x = scaling.apply(dataset.x)
    target_std, outlier_count, warnings = _measure_target(dataset, spec)
    if options.formulation and spec.task == "regression":
        is_linear = options.formulation.declaration.has_linear_loss(dataset, x, options.parameters)
        spec = replace(spec, has_linear_loss=is_linear)
    kernel = _resolve_kernel(options, x, dataset.weights)
    class_weight = normalize_class_weight(options.class_weight, dataset.schema.classes)
    class_weights = compute_class_weights(class_weight, dataset)
    return TrainingContext(
        dataset=dataset,
        options=options,
        spec=spec,
        scaling=scaling,
        x=x,
        kernel=kernel,
        weights=dataset.weights * (1.0 if class_weights is None else class_weights[dataset.y]),
        class_weights=class_weights,
        target_std=target_std,
        target_outlier_count=outlier_count,
        runtime=runtime,
        warnings=warnings,
        positive_class=resolve_positive_class(options, dataset),
    )


def get_weight_unit(weights: Floats) -> float:
    """Return the weight that counts as one row: 1, or the mean of `weights` if that is below 1."""
    mean = float(weights.mean())
    return mean if mean < 1 - 1e-9 else 1.0


def normalize_class_weight(class_weight: ClassWeight, classes: tuple[str, ...]) -> ClassWeight:
    """Validate `class_weight`, and spell and order its labels as in `classes`."""
    if class_weight is None or class_weight == "balanced":
        return class_weight
    option = Option("class_weight")
    if isinstance(class_weight, str):
        raise OptionError(t"{option} must be 'balanced' or a factor for each label, not {class_weight!r}.")
    factors: dict[int, float] = {}
    for label, factor in class_weight.items():
        index = match_label(label, classes)
        if index is None:
            raise OptionError(
                t"{option} names '{label}', which is not a class.{suggest_name(label, classes)}"
            )
        if index in factors:
            raise OptionError(t"{option} names the class '{classes[index]}' twice.")
        if not MIN_MAGNITUDE < factor < MAX_MAGNITUDE:
            raise OptionError(t"{option} for '{label}' must be a positive number, not {factor}.")
        factors[index] = float(factor)
    return {classes[index]: factors[index] for index in sorted(factors)}


def compute_class_weights(class_weight: ClassWeight, dataset: Dataset) -> Floats | None:
    """Return each class's factor, or None if `class_weight` is None. It must be normalized."""
    classes = dataset.schema.classes
    if class_weight is None:
        return None
    if isinstance(class_weight, str):
        totals = np.bincount(dataset.y, dataset.weights, len(classes))
        # A class that is absent from a training fold gets the factor 1.
        return np.divide(totals.sum(), len(classes) * totals, out=np.ones(len(classes)), where=totals > 0)
    return np.array([class_weight.get(label, 1.0) for label in classes], float)


def _measure_target(dataset: Dataset, spec: MachineSpec) -> tuple[float, int, tuple[Message, ...]]:
    """Return the target's standard deviation without extreme outliers, their count, and a warning of them."""
    if dataset.schema.task != "regression":
        return 1.0, 0, ()
    y, weights = dataset.y, dataset.weights
    outliers = find_extreme_outliers(y, weights / get_weight_unit(weights))
    target_std = compute_target_std(y, weights, outliers)
    total_std = float(compute_weighted_variances(y, weights)[0]) ** 0.5 if outliers.any() else target_std
    for std in (total_std, target_std):
        if std > MAX_MAGNITUDE**0.5 or 0 < std < MAX_MAGNITUDE**-0.5:
            raise DataError(
                f"{dataset.source}: the target's standard deviation, {std:.1e}, is too extreme; "
                "change its unit."
            )
    if not (outlier_count := int(outliers.sum())):
        return target_std or 1.0, 0, ()
    first = int(outliers.argmax())
    effect = (
        "A least-squares fit is sensitive to outliers; support vector regression bounds their influence."
        if spec.loss == "squared" or spec.formulation is None
        else f"The defaults use the standard deviation of the other rows, {target_std:.4g}."
    )
    warning = (
        f"The target has {format_count(outlier_count, 'extreme outlier')} "
        f"(first: {y[first]:g} in row {dataset.row_numbers[first]}). {effect}"
    )
    return target_std or 1.0, outlier_count, (warning,)


def _resolve_parameters(names: Sequence[str], options: FitOptions, target_std: float = 1.0) -> dict[str, Any]:
    """Return, by label, each parameter's given value or else its default in the registry, if it has one."""
    values = {}
    for spec in (PARAMETERS[name] for name in names):
        value = options.parameters.get(spec.name, spec.default(target_std) if spec.default else None)
        values[spec.label] = None if value is None else spec.value_type(value)
    return values


def _resolve_kernel(options: FitOptions, x: Matrix, weights: Floats) -> Kernel:
    parameters = _resolve_parameters(options.kernel_spec.parameter_names, options)
    if "gamma" in parameters and parameters["gamma"] is None:
        total_variance = float(compute_weighted_variances(x, weights).sum()) or 1.0
        parameters["gamma"] = gamma = 1 / total_variance
        if not MIN_MAGNITUDE < gamma < MAX_MAGNITUDE:
            raise DataError(
                t"the features' total variance, {total_variance:.1e}, is too extreme to compute with; "
                t"remove {Option('scale', False)}."
            )
    return Kernel(options.kernel_spec.name, **parameters)


def _extract_precomputed_gram(dataset: Dataset, x: Matrix) -> Floats:
    """Column j of `x` holds the kernel values against input row j, which may have been dropped."""
    if x.shape[1] != dataset.input_row_count or not dataset.schema.numeric_mask.all():
        raise DataError(
            f"{dataset.source}: a precomputed kernel needs one numeric column for each row, besides the "
            f"target, but there are {x.shape[1]:,} columns for {dataset.input_row_count:,} rows. "
            "Exclude any other columns."
        )
    matrix = to_dense(x[:, dataset.row_numbers - 1])
    if np.abs(matrix - matrix.T).max() > SYMMETRY_TOLERANCE * np.abs(matrix).max():
        raise DataError(
            f"{dataset.source}: the precomputed kernel is not symmetric; order its columns like its rows."
        )
    return (matrix + matrix.T) / 2
