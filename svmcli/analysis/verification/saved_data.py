"""Rebuilds a saved model's training context from a data file, and tests that it is the training data."""

from dataclasses import replace

import msgspec
import numpy as np

from svmcli.analysis.verification.result import Violation
from svmcli.data.batches import BatchReader
from svmcli.data.dataset import Dataset, load_dataset
from svmcli.data.scaling import Scaling
from svmcli.errors import DataError
from svmcli.model.model import Model
from svmcli.options import ColumnOptions, FitOptions, ReadOptions
from svmcli.training.context import TrainingContext, build_training_context
from svmcli.utils.formatting import format_list, quote_text
from svmcli.utils.linalg import stack_rows
from svmcli.utils.runtime import Runtime

RELATIVE_TOLERANCE = 1e-9  # For values that the file stores in full, and that only rounding can change.


def load_training_data(path: str, read_options: ReadOptions, columns: ColumnOptions, model: Model) -> Dataset:
    """Read the file by the model's schema, and keep the rows that training would.

    `columns` may name the target and the weights, which a model that was fitted on arrays does not.
    """
    schema = model.schema
    schema = msgspec.structs.replace(
        schema,
        target=schema.target and (columns.target or schema.target),
        weight=columns.weight or schema.weight,
    )
    source = "standard input" if path == "-" else path
    batches = list(BatchReader(path, read_options, schema, with_target=True))
    if not any(batch.weights.any() for batch in batches):
        raise DataError(f"{source} has no usable rows.")
    weights = np.concatenate([batch.weights for batch in batches])
    y = np.concatenate([np.zeros(len(batch.weights)) if batch.y is None else batch.y for batch in batches])
    dataset = Dataset(
        stack_rows([batch.x for batch in batches]),
        y,
        weights,
        np.concatenate([batch.row_numbers[batch.is_usable] for batch in batches]),
        schema,
        source,
        sum(len(batch.row_numbers) for batch in batches),
    ).take(weights > 0)
    if not schema.classes:
        return replace(dataset, y=schema.encode_target(dataset.y))
    if (labels := set(dataset.y)) != set(schema.classes):
        raise DataError(
            f"{source} is not the model's training data: it has the classes {format_list(sorted(labels))}, "
            f"and the model has {format_list(schema.classes)}."
        )
    indices = {label: index for index, label in enumerate(schema.classes)}
    return replace(dataset, y=np.array([indices[label] for label in dataset.y]))


def attach_columns(dataset: Dataset, path: str, read_options: ReadOptions) -> Dataset:
    """Read the file again for a formulation's argument `columns`, which includes the unused columns."""
    schema = dataset.schema
    options = ColumnOptions(
        target=schema.target,
        features=schema.feature_names,
        categorical=tuple(feature.name for feature in schema.features if feature.type == "text"),
        weight=schema.weight,
        missing=schema.missing,
        keep_sentinels=True,
        keep_columns=True,
    )
    read_options = replace(
        read_options,
        na=(*schema.na, *read_options.na),
        date_format=read_options.date_format or schema.date_format,
    )
    return replace(dataset, columns=load_dataset(path, read_options, options, schema.task).columns)


def rebuild_context(model: Model, dataset: Dataset, options: FitOptions, runtime: Runtime) -> TrainingContext:
    """Return the context with the model's own scaling, kernel and parameters, not the current defaults."""
    parameters = {name: value for name, value in model.parameters.items() if name != "lambda"}
    context = build_training_context(dataset, replace(options, parameters=parameters), runtime)
    return replace(context, scaling=model.scaling, x=model.scaling.apply(dataset.x), kernel=model.kernel)


def find_data_violations(model: Model, dataset: Dataset) -> list[Violation]:
    """Compare the model's vectors and their classes with the data."""
    indices = np.minimum(np.searchsorted(dataset.row_numbers, model.row_numbers), len(dataset.y) - 1)
    is_present, violations = dataset.row_numbers[indices] == model.row_numbers, []
    differences = np.zeros(len(indices))
    if model.kernel.name != "precomputed" and len(indices):
        actual, saved = model.scaling.apply(dataset.x[indices]), model.scaling.apply(model.vectors)
        differences = np.ravel(abs(actual - saved).sum(axis=1))
        differences[differences <= RELATIVE_TOLERANCE * np.ravel(abs(saved).sum(axis=1))] = 0.0
    has_other_class = (dataset.y[indices] != model.class_indices) & bool(model.schema.classes)
    for index in np.flatnonzero(~is_present | has_other_class | (differences != 0)):
        size = 1.0
        if not is_present[index]:
            message = "The model has a vector for this row, which is not a training row of the data."
        elif differences[index]:
            size, message = differences[index], "The model's vector differs from this row's features."
        else:
            label = quote_text(model.schema.classes[model.class_indices[index]])
            message = f"The model's vector has the class {label}, and this row has another."
        violations.append(Violation("data", int(model.row_numbers[index]), float(size), message))
    return violations


def find_scaling_violations(model: Model, dataset: Dataset) -> list[Violation]:
    """The training means reveal a change in any row, but are part of the problem only if it is scaled."""
    saved, actual = model.scaling, Scaling.fit(dataset, standardize=False)
    differences = np.abs(actual.fill - saved.fill)
    is_different = differences > RELATIVE_TOLERANCE * (saved.scale + np.abs(saved.fill))
    return [
        Violation(
            "data",
            None,
            float(differences[index]),
            f"The mean of {quote_text(model.schema.encoded_names[index])} is {actual.fill[index]:.9g}, but "
            f"the model was standardised on data with the mean {saved.fill[index]:.9g}.",
        )
        for index in np.flatnonzero(is_different & ((saved.center != 0) | (saved.scale != 1)))
    ]
