"""The positive class and the threshold of a classifier: their defaults, validation and overrides."""

import math
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from svmcli.data.categories import match_label
from svmcli.data.schema import Schema
from svmcli.errors import Option, OptionError
from svmcli.model.model import Model
from svmcli.options import FitOptions
from svmcli.utils.arrays import Floats, Indices
from svmcli.utils.formatting import format_list, quote_text

if TYPE_CHECKING:
    from svmcli.data.dataset import Dataset


def resolve_positive_class(options: FitOptions, dataset: Dataset) -> int | None:
    """Validate `options.positive` and `options.threshold`, and return the index of the positive class."""
    check_threshold(options.threshold, dataset.schema, options.has_probabilities)
    if options.positive is not None:
        return _find_class(options.positive, dataset.schema)
    if len(dataset.schema.classes) != 2:
        return None
    return find_minority_class(np.bincount(dataset.y, dataset.weights, 2))


def find_minority_class(class_totals: Floats) -> int:
    """Return the index of the smaller of the first two classes; the later one on a tie."""
    return int(class_totals[1] <= class_totals[0])


def apply_threshold(scores: Floats, threshold: float, probability_class: int | None) -> Indices:
    """Return class indices. `scores` is the probability of `probability_class`, or f if that is None."""
    if probability_class is None:
        return (scores > threshold).astype(np.intp)
    return np.where(scores >= threshold, probability_class, 1 - probability_class)


def override_decision_rule(model: Model, positive: str | None, threshold: float | None) -> Model:
    """Return `model` with the given positive class and threshold. `positive` alone changes no label."""
    check_threshold(threshold, model.schema, model.has_probabilities)
    index = model.positive_class if positive is None else _find_class(positive, model.schema)
    if threshold is None:
        threshold = model.threshold
        if threshold is not None and model.has_probabilities and index != model.positive_class:
            threshold = 1 - threshold
    elif index is None and model.has_probabilities:
        raise OptionError(
            t"this model file records no positive class; give {Option('positive')} "
            t"with {Option('threshold')}."
        )
    return replace(model, positive_class=index, threshold=threshold)


def check_threshold(threshold: float | None, schema: Schema, has_probabilities: bool) -> None:
    if threshold is None:
        return
    option = Option("threshold")
    check_binary_task(option, schema)
    if not (isinstance(threshold, Real) and math.isfinite(threshold)):
        raise OptionError(t"{option} must be a finite number, not {threshold!r}.")
    if has_probabilities and not 0 < threshold < 1:
        raise OptionError(
            t"this model has probabilities, so {option} must be above 0 and below 1, not {threshold:g}."
        )


def check_binary_task(option: Option, schema: Schema) -> None:
    if not schema.classes:
        raise OptionError(t"{option} requires two classes, but the task is {schema.task}.")
    if len(schema.classes) > 2:
        raise OptionError(
            t"{option} requires two classes, but the target has {len(schema.classes)}. "
            t"To favour a class, fit with {Option('class_weight')}."
        )


def _find_class(label: str, schema: Schema) -> int:
    if not schema.classes:
        raise OptionError(t"{Option('positive')} names a class, but the task is {schema.task}.")
    if (index := match_label(label, schema.classes)) is None:
        raise OptionError(
            t"{Option('positive')} names {quote_text(label)}, "
            t"but the classes are {format_list(schema.classes)}."
        )
    return index
