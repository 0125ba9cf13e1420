"""Validation of a dataset against an operator's domain, and the operator's null space on that dataset."""

import numpy as np

from svmcli.data.dataset import Dataset
from svmcli.errors import DataError, Message, Option, OptionError
from svmcli.operators.null_space import NullSpaceBasis
from svmcli.options import FitOptions
from svmcli.registry import OperatorSpec
from svmcli.utils.arrays import Floats, Matrix
from svmcli.utils.formatting import format_count, format_list
from svmcli.utils.linalg import to_dense

DIMENSION_NAMES = {1: "one dimension", 2: "two dimensions"}


def has_dimension(dataset: Dataset, dimension: int | None) -> bool:
    """Return whether `dataset` has exactly `dimension` features, all numeric. None matches any dataset."""
    schema = dataset.schema
    return dimension is None or (schema.encoded_width == dimension and bool(schema.numeric_mask.all()))


def check_dimension(dataset: Dataset, dimension: int | None, subject: Message) -> None:
    if dimension is None or has_dimension(dataset, dimension):
        return
    names = [feature.name + (" (text)" if feature.categories else "") for feature in dataset.schema.features]
    raise DataError(
        t"{subject} in {DIMENSION_NAMES[dimension]} only, so it needs exactly "
        t"{format_count(dimension, 'numeric feature')}, but {dataset.source} has {format_list(names)}. "
        t"Select the features, or use {Option('operator', 'gaussian')}, which takes any number."
    )


def evaluate_null_space(operator: OperatorSpec, x: Matrix) -> Floats:
    """Return the unpenalised functions other than the constant, evaluated at the rows of `x`."""
    return to_dense(x) if operator.null_space_degree == 1 else np.empty((x.shape[0], 0))


def build_null_space(dataset: Dataset, options: FitOptions, scaled_x: Matrix) -> NullSpaceBasis:
    """Return the selected operator's null space. Raise an error if the operator does not apply."""
    operator = options.operator_spec
    option = Option("operator", operator.name)
    check_dimension(dataset, operator.dimension, t"{option} is defined")
    if operator.null_space_degree is not None and not options.bias:
        raise OptionError(
            t"{option} does not penalise constants, so it needs a bias; remove {Option('bias', False)}."
        )
    columns = evaluate_null_space(operator, scaled_x)
    null_space = NullSpaceBasis.from_columns(columns, options.bias)
    if null_space.rank < columns.shape[1]:
        degeneracy = "are collinear" if columns.shape[1] == 2 else "are constant"
        raise DataError(
            t"{dataset.source}: the rows {degeneracy} in {format_list(dataset.schema.feature_names)}, "
            t"so the linear part of {option} is undetermined."
        )
    return null_space
