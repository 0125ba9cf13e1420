"""The exact decomposition of one prediction: f(x) − b as a sum over the vectors, or over the features."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmcli.data.batches import Batch
from svmcli.errors import DataError, Option
from svmcli.model.model import Machine, Model
from svmcli.model.predictor import Predictor
from svmcli.utils.arrays import Floats, Matrix
from svmcli.utils.formatting import format_count
from svmcli.utils.linalg import to_dense

# A smaller difference between w·x and the vectors' sum, relative to Σ|wⱼxⱼ|, is rounding error.
MIN_RELATIVE_REMAINDER = 1e-12


@dataclass(frozen=True)
class Decomposition:
    """One machine's f(x) = Σ contributions + remainder + b."""

    machine: Machine
    decision: float
    kernel_values: Floats  # k(vector, x) for each of `machine.support`.
    remainder: float  # The part of w·x that no vector carries, such as a spline's linear term.
    terms: Floats | None  # For the linear kernel, each feature's part of w·x.

    @property
    def contributions(self) -> Floats:
        return self.machine.coefficients * self.kernel_values


@dataclass(frozen=True)
class RowExplanation:
    model: Model
    row_number: int
    x: Matrix  # The row, encoded but not scaled.
    prediction: Any
    probabilities: Floats | None
    decompositions: list[Decomposition]  # One for each machine.
    closest: Decomposition  # Among several, that of the predicted class and its closest rival.


def find_row(batches: Iterable[Batch], row_number: int) -> Matrix:
    """Return the encoded data row `row_number`, counted from 1. Later batches are not read."""
    row_count = 0
    for batch in batches:
        if len(indices := np.flatnonzero(batch.row_numbers[batch.is_usable] == row_number)):
            return batch.x[indices]
        if row_number <= (row_count := int(batch.row_numbers.max(initial=row_count))):
            raise DataError(
                t"row {row_number} has no prediction, because of a missing value or an unseen category. "
                t"Pass {Option('missing', 'mean')} to impute it."
            )
    raise DataError(
        t"{Option('row', row_number)} is past the end of the data: {format_count(row_count, 'row')}."
    )


def explain_row(predictor: Predictor, x: Matrix, row_number: int) -> RowExplanation:
    model, decisions = predictor.model, predictor.compute_decisions(x)
    decompositions = [
        _decompose_decision(predictor, machine, x, decision)
        for machine, decision in zip(model.machines, decisions[0].tolist(), strict=True)
    ]
    closest_index = 0
    if len(model.machines) > 1:
        signs = (np.array(predictor.pairs) == predictor.predict_class_indices(decisions)[0]) @ [-1, 1]
        closest_index = int(np.where(signs, signs * decisions[0], np.inf).argmin())
    probabilities = predictor.compute_probabilities(decisions)[0] if model.has_probabilities else None
    prediction = predictor.predict_labels(decisions).item()
    return RowExplanation(
        model, row_number, x, prediction, probabilities, decompositions, decompositions[closest_index]
    )


def _decompose_decision(predictor: Predictor, machine: Machine, x: Matrix, decision: float) -> Decomposition:
    model, kernel_values = predictor.model, predictor.compute_kernel_values(x, machine)[0]
    if machine.w is None:
        return Decomposition(machine, decision, kernel_values, 0.0, None)
    products = to_dense(model.scaling.apply(x))[0] * machine.w
    if model.kernel.name != "linear":
        return Decomposition(machine, decision, kernel_values, math.fsum(products), None)
    # w is the sum of the vectors only at the exact optimum, and only if no constraint acts on w.
    remainder = math.fsum(products) - math.fsum(machine.coefficients * kernel_values)
    is_negligible = abs(remainder) <= MIN_RELATIVE_REMAINDER * np.abs(products).sum()
    terms = np.add.reduceat(products, [columns.start for columns in model.schema.encoded_slices.values()])
    return Decomposition(machine, decision, kernel_values, 0.0 if is_negligible else remainder, terms)
