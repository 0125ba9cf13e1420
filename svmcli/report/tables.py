"""The tables that `predict` and `vectors` write, in chunks of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from svmcli.data.batches import Batch
from svmcli.errors import OptionError
from svmcli.model.model import Machine, Model
from svmcli.model.predictor import Predictor
from svmcli.utils.arrays import Mask, Matrix

_MAX_CHUNK_CELLS = 10**6  # Bounds the memory of the decoded vectors.


@dataclass(frozen=True)
class PredictionTable:
    """One output row for each input row, with empty cells where there is no prediction."""

    predictor: Predictor
    decision: bool = False
    probability: bool = False
    deviation: bool = False

    def __post_init__(self) -> None:
        model = self.predictor.model
        if self.probability and not model.has_probabilities:
            raise OptionError("this model has no probabilities: fit a classifier with --probability.")
        if self.deviation and (model.schema.classes or not model.machines[0].posterior):
            raise OptionError("--deviation requires a regression fitted with --kind rvm.")

    def iter_frames(self, batch: Batch) -> Iterator[pd.DataFrame]:
        offsets = np.r_[0, np.cumsum(batch.is_usable)]  # batch.x holds only the usable rows.
        for chunk in self.predictor.split_rows(len(batch.is_usable)):
            is_usable, start = batch.is_usable[chunk], offsets[chunk.start]
            columns = self._compute_columns(batch.x[start : start + is_usable.sum()])
            frame = pd.DataFrame(
                {name: _scatter_values(column, is_usable) for name, column in columns.items()}
            )
            if batch.kept_columns.shape[1]:
                frame = concat_columns(frame, batch.kept_columns.iloc[chunk].reset_index(drop=True))
            yield frame

    def _compute_columns(self, x: Matrix) -> dict[str, Any]:
        predictor, model = self.predictor, self.predictor.model
        decisions = predictor.compute_decisions(x)
        columns = {"prediction": predictor.predict_labels(decisions)}
        if self.decision:
            names = [
                "decision_{1}_vs_{0}".format(*model.get_class_names(machine))
                for machine in model.machines
                if machine.classes
            ]
            columns |= zip(names if len(names) > 1 else ["decision"], decisions.T, strict=True)
        if self.probability:
            names = [f"p_{label}" for label in model.schema.classes]
            columns |= zip(names, predictor.compute_probabilities(decisions).T, strict=True)
        if self.deviation:
            columns["deviation"] = predictor.compute_predictive_std(x)
        return columns


def _scatter_values(values: Any, mask: Mask) -> pd.Series:
    """Return a column with `values` where `mask` is true, and missing values elsewhere."""
    column = np.full(len(mask), np.nan if values.dtype == float else None)
    column[mask] = values
    return pd.Series(column, dtype=column.dtype)


def concat_columns(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    """Append the input columns `right` to `left`, with the suffix _input on any name that is in both."""
    return pd.concat([left, right.rename(columns={name: f"{name}_input" for name in left})], axis=1)


def get_vector_columns(model: Model, machine: Machine) -> dict[str, Any]:
    """A machine without a dual has no multipliers or slacks, and one status for all its vectors."""
    vector_count, certificate = len(machine.support), machine.certificate
    return {
        "row": model.row_numbers[machine.support],
        "coefficient": machine.coefficients,
        "alpha": certificate.alpha if certificate else np.full(vector_count, None),
        "slack": certificate.slack if certificate else np.full(vector_count, None),
        "status": certificate.status if certificate else np.full(vector_count, model.spec.vector_status),
    }


def iter_vector_frames(model: Model) -> Iterator[pd.DataFrame]:
    """Yield at least one frame, so that a model without vectors still has a header."""
    chunk_size = _MAX_CHUNK_CELLS // len(model.schema.features) + 1
    # The class pair comes last, so that the leading columns are the same for every model.
    pair_columns = ["negative", "positive"] if len(model.machines) > 1 else []
    for machine in model.machines:
        table = pd.DataFrame(get_vector_columns(model, machine))
        if pair_columns:
            table["negative"], table["positive"] = model.get_class_names(machine)
        for start in range(0, max(len(table), 1), chunk_size):
            chunk = slice(start, start + chunk_size)
            frame = table.iloc[chunk].reset_index(drop=True)
            if model.kernel.name != "precomputed":
                frame = concat_columns(frame, model.schema.decode_rows(model.vectors[machine.support[chunk]]))
            yield frame[[*frame.columns.drop(pair_columns), *pair_columns]]
