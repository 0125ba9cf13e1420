"""Assembles trained machines into one model, which stores each shared vector once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from svmcli.model.model import Machine, Model
from svmcli.options import FitOptions
from svmcli.registry import PARAMETERS
from svmcli.training.context import TrainingContext, normalize_class_weight


def assemble_model(context: TrainingContext, machines: Sequence[Machine]) -> Model:
    """The `support` of `machines` indexes the dataset's rows; in the model it indexes the vectors."""
    dataset, is_precomputed = context.dataset, context.kernel.name == "precomputed"
    rows = np.flatnonzero(np.bincount(np.concatenate([machine.support for machine in machines]), minlength=1))
    vectors = np.empty((len(rows), 0)) if is_precomputed else dataset.x[rows]
    # The model stores its vectors with missing values imputed.
    if not isinstance(vectors, np.ndarray):
        vectors.data = np.where(np.isnan(vectors.data), context.scaling.fill[vectors.indices], vectors.data)
    elif vectors.size:
        np.copyto(vectors, context.scaling.fill, where=np.isnan(vectors))
    options = _normalize_options(context)
    return Model(
        kind=context.spec.kind,
        loss=context.spec.loss,
        operator=options.operator,
        kernel=context.kernel,
        parameters=context.parameters,
        bias=options.bias,
        schema=dataset.schema,
        scaling=context.scaling,
        vectors=vectors,
        row_numbers=dataset.row_numbers[rows],
        class_indices=dataset.y[rows] if dataset.schema.classes else np.zeros(len(rows), np.intp),
        machines=tuple(
            replace(machine, support=np.searchsorted(rows, machine.support)) for machine in machines
        ),
        options=options,
        class_weights=context.class_weights,
        keep_sentinels=dataset.keep_sentinels and not is_precomputed,
        positive_class=context.positive_class,
        threshold=None if options.threshold is None else float(options.threshold),
    )


def _normalize_options(context: TrainingContext) -> FitOptions:
    """Return the options in canonical form, so that the command line and the estimators write equal files."""
    options, spec, positive = context.options, context.spec, context.positive_class
    # The estimators pass nu's default explicitly.
    parameters = options.with_parameters(nu=context.parameters.get("nu")).parameters
    return replace(
        options,
        kind=spec.kind,
        positive=None
        if options.positive is None or positive is None
        else context.dataset.schema.classes[positive],
        loss=spec.loss,
        operator=options.operator_spec.name if spec.has_operator else None,
        kernel=None if options.operator_spec.kernel else context.kernel.name,
        parameters={
            name: parameters[name] for name in (*PARAMETERS, *spec.parameter_names) if name in parameters
        },
        formulation=options.formulation and replace(options.formulation, declaration=None),
        class_weight=normalize_class_weight(options.class_weight, context.dataset.schema.classes),
    )
