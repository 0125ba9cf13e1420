"""Finds the estimator class of each kind in the registry, and loads a model file as a fitted estimator."""

import contextlib
import math
import os
from typing import Any

import numpy as np

from svmcli.data.table import make_default_names
from svmcli.estimators.base import KernelMachine, estimator_dataclass
from svmcli.estimators.classes import Classifier, OutlierDetector, Regressor
from svmcli.model.model import Model
from svmcli.model.serialization import load_model
from svmcli.registry import MACHINES, OPERATORS, PARAMETER_KEY_PREFIX, MachineSpec, Task

_BASE_CLASSES: dict[Task, type[KernelMachine]] = {
    base.task: base for base in (Classifier, Regressor, OutlierDetector)
}
_SUFFIXES: dict[Task, str] = {"classification": "Classifier", "regression": "Regressor"}


def _generate_class(spec: MachineSpec, task: Task) -> type[KernelMachine]:
    """Kind "ls-svc" gives `LsSVC`. A kind for both tasks gets the suffixes Classifier and Regressor."""
    words = (word.upper() if word.startswith("sv") else word.title() for word in spec.kind.split("-"))
    name = "".join(words) + ("" if spec.task else _SUFFIXES[task])
    namespace = {"kind": spec.kind, "__module__": __package__, "__doc__": f"{spec.title}."}
    return estimator_dataclass(type(name, (_BASE_CLASSES[task],), namespace))


def _collect_classes() -> dict[tuple[str, Task], type[KernelMachine]]:
    """Return the class of each (kind, task). Those that `classes.py` does not define are generated."""
    classes = {(cls.kind, cls.task): cls for base in _BASE_CLASSES.values() for cls in base.__subclasses__()}
    for spec in MACHINES:
        for task in [spec.task] if spec.task else _SUFFIXES:
            if (spec.kind, task) not in classes:
                classes[spec.kind, task] = _generate_class(spec, task)
    return classes


ESTIMATOR_CLASSES = _collect_classes()


def load(path: str | os.PathLike[str]) -> KernelMachine:
    """Return a fitted estimator of the model's kind, with the arguments that the file records."""
    model = load_model(path)
    estimator = ESTIMATOR_CLASSES[model.kind, model.schema.task]()
    labels = _parse_labels(model.schema.classes)
    arguments = _get_recorded_arguments(model, labels) if model.options else _infer_arguments(model)
    estimator.set_params(**{name: arguments[name] for name in estimator.get_params() if name in arguments})
    feature_names = model.schema.feature_names
    estimator.n_features_in_ = model.schema.input_column_count
    if len(feature_names) == estimator.n_features_in_ and feature_names != make_default_names(
        len(feature_names)
    ):
        estimator.feature_names_in_ = np.array(feature_names, dtype=object)
    return estimator._set_model(model, labels)


def _get_recorded_arguments(model: Model, labels: list[Any]) -> dict[str, Any]:
    schema = model.schema
    arguments: dict[str, Any] = vars(model.options) | {
        "missing": schema.missing,
        "calendar": tuple(feature.name for feature in schema.features if feature.calendar),
        "log": tuple(feature.name for feature in (*schema.features, schema.target_feature) if feature.log),
        "date_format": schema.date_format,
        "keep_sentinels": model.keep_sentinels,
    }
    label_by_name = dict(zip(model.schema.classes, labels, strict=True))
    arguments["positive"] = (
        None if arguments["positive"] is None else label_by_name[model.positive_label or ""]
    )
    arguments["threshold"] = model.threshold
    if isinstance(factors := arguments["class_weight"], dict):
        arguments["class_weight"] = {label_by_name[name]: factor for name, factor in factors.items()}
    parameters = dict(arguments["parameters"])
    if formulation := arguments["formulation"]:
        del arguments["loss"]
        keys = [key for key in formulation.parameter_names if key in parameters]
        values = {key.removeprefix(PARAMETER_KEY_PREFIX): parameters.pop(key) for key in keys}
        arguments["formulation_params"] = values or None
    return arguments | parameters


def _infer_arguments(model: Model) -> dict[str, Any]:
    """Infer the arguments from a version 1 file, which records only the resolved values."""
    return {
        **model.parameters,
        **model.kernel.to_dict(),
        "kernel": None if model.operator and OPERATORS[model.operator].kernel else model.kernel.name,
        "loss": model.loss,
        "operator": model.operator,
        "bias": model.bias,
        "scale": not model.scaling.is_identity,
        "missing": model.schema.missing,
        "probability": model.has_probabilities,
    }


def _parse_labels(classes: tuple[str, ...]) -> list[Any]:
    """The file stores labels as text. Convert them to int, float or bool if that round-trips exactly."""
    for parse in (int, float, "True".__eq__):
        with contextlib.suppress(ValueError):
            labels = list(map(parse, classes))
            if tuple(map(str, labels)) == classes and all(map(math.isfinite, labels)):
                return labels
    return list(classes)
