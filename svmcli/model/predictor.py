"""Evaluates the decision function f(x), and from it labels, probabilities and predictive uncertainty."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmcli.errors import DataError
from svmcli.kernels import tiles
from svmcli.kernels.gram import GramMatrix
from svmcli.kernels.tiles import AugmentedFeatures
from svmcli.model.decision_rule import apply_threshold
from svmcli.model.model import Machine, Model
from svmcli.model.multiclass import couple_pairwise_probabilities, predict_by_vote
from svmcli.utils.arrays import Floats, Indices, Matrix
from svmcli.utils.linalg import find_duplicate_rows, to_dense
from svmcli.utils.runtime import Runtime, limit_blas_threads

# Bounds each temporary array of voting and coupling to 32 MiB.
MAX_CHUNK_VALUES = 2**22
# Compiled code saves its start-up time on this many kernel values.
MIN_COMPILED_ENTRIES = 3 * 10**8


class Predictor:
    """Every argument `x` holds rows that are encoded but not scaled."""

    def __init__(self, model: Model, runtime: Runtime | None = None) -> None:
        self.model, self.runtime = model, runtime or Runtime.from_limits()
        self.pairs = [machine.classes for machine in model.machines if machine.classes]
        self._biases = np.array([machine.b for machine in model.machines])
        weights = [machine.w for machine in model.machines if machine.w is not None]
        self._weights = np.transpose(weights) if weights else None
        self._groups = [] if model.kernel.name == "linear" else _group_vectors_by_class(model)
        if model.kernel.name != "precomputed" and self._groups:
            scaled = model.scaling.apply(model.vectors)
            self._origin = tiles.estimate_center(scaled)
            self._vectors = AugmentedFeatures.from_features(model.kernel, scaled, self._origin)
            self._group_vectors = [self._vectors[group.vector_indices] for group in self._groups]

    def compute_decisions(self, x: Matrix) -> Floats:
        """Return f(x), with a column for each machine."""
        scaled = self.model.scaling.apply(x)
        decisions = np.repeat(self._biases[:, None], x.shape[0], axis=1).T  # Each column is contiguous.
        is_large = (
            x.shape[0] * sum(len(group.vector_indices) for group in self._groups) >= MIN_COMPILED_ENTRIES
        )
        runtime = replace(self.runtime, uses_numba=True) if is_large else self.runtime
        with limit_blas_threads(), np.errstate(over="ignore", invalid="ignore"):
            if self._weights is not None:
                decisions += scaled @ self._weights
            features = self._augment_features(scaled) if self._groups else None
            for index, (vector_indices, machine_indices, coefficients) in enumerate(self._groups):
                terms = (
                    scaled[:, self.model.row_numbers[vector_indices] - 1] @ coefficients
                    if features is None
                    else tiles.compute_product(features, self._group_vectors[index], coefficients, runtime)
                )
                decisions.T[machine_indices] += terms.T
        if not np.isfinite(decisions).all():
            raise DataError(
                "a row has values too large for f(x) to be finite; compare it with the training data."
            )
        return decisions

    def map_decisions(self, function: Callable[[Floats], NDArray[Any]], x: Matrix) -> NDArray[Any]:
        """Apply `function` to f(x), holding the decision values of only one chunk of rows at a time."""
        slices = self.split_rows(x.shape[0])
        chunks = (x[rows] for rows in slices) if len(slices) > 1 else [x]  # A sparse slice is a copy.
        return np.concatenate([function(self.compute_decisions(chunk)) for chunk in chunks])

    def split_rows(self, row_count: int) -> list[slice]:
        """Return chunks of rows whose decision values and votes fit in `MAX_CHUNK_VALUES`."""
        coupling_size = len(self.model.schema.classes) ** 2 * self.model.has_probabilities
        step = MAX_CHUNK_VALUES // (len(self.model.machines) + coupling_size) + 1
        return [slice(start, start + step) for start in range(0, max(row_count, 1), step)]

    def predict_class_indices(self, decisions: Floats) -> Indices:
        if self.model.has_probabilities:
            return self.predict_from_probabilities(self.compute_probabilities(decisions))
        if (threshold := self.model.threshold) is not None:
            return apply_threshold(decisions[:, 0], threshold, None)
        return predict_by_vote(decisions, len(self.model.schema.classes))

    def predict_from_probabilities(self, probabilities: Floats) -> Indices:
        """Return the class indices for the result of `compute_probabilities`."""
        threshold, positive_class = self.model.threshold, self.model.positive_class
        if threshold is not None:
            return apply_threshold(probabilities[:, positive_class], threshold, positive_class)
        return self._apply_class_weights(probabilities).argmax(axis=1)

    def compute_threshold_scores(self, decisions: Floats) -> Floats:
        """Return what a binary model's threshold cuts: the positive class's probability, or else f."""
        if self.model.has_probabilities:
            return self.compute_probabilities(decisions)[:, self.model.positive_class]
        return decisions[:, 0]

    def predict_labels(self, decisions: Floats) -> NDArray[Any]:
        """Return class names, regression values, or for a one-class machine 1 (inlier) and −1 (outlier)."""
        schema = self.model.schema
        if schema.task == "classification":
            return np.array(schema.classes, dtype=object)[self.predict_class_indices(decisions)]
        if schema.task == "regression":
            return schema.decode_target(decisions[:, 0])
        return np.where(decisions[:, 0] > 0, 1, -1)

    def compute_probabilities(self, decisions: Floats) -> Floats:
        """Return the probabilities, with a column for each class."""
        slope, offset = np.transpose([machine.sigmoid or (1.0, 0.0) for machine in self.model.machines])
        pairwise = np.exp(-np.logaddexp(0.0, -(slope * decisions + offset)))
        return couple_pairwise_probabilities(pairwise, self.pairs, len(self.model.schema.classes))

    def compute_weighted_probabilities(self, decisions: Floats) -> Floats:
        """Return probability × class weight, with a column for each class. The label maximises it."""
        return self._apply_class_weights(self.compute_probabilities(decisions))

    def compute_kernel_values(self, x: Matrix, machine: Machine) -> Floats:
        """Return k(x, vector), with a column for each of the machine's vectors."""
        model, scaled = self.model, self.model.scaling.apply(x)
        if not len(machine.support):
            return np.empty((x.shape[0], 0))
        with limit_blas_threads():
            if model.kernel.name == "linear":
                return to_dense(scaled @ model.scaling.apply(model.vectors[machine.support]).T)
            if (features := self._augment_features(scaled)) is None:
                return to_dense(scaled[:, model.row_numbers[machine.support] - 1])
            return tiles.compute_block(features, self._vectors[machine.support], self.runtime)

    def compute_predictive_std(self, x: Matrix) -> Floats:
        """Return the standard deviation of a new target. The model must have a posterior."""
        machine = self.model.machines[0]
        assert machine.posterior
        design = np.c_[np.ones(x.shape[0]), self.compute_kernel_values(x, machine)]
        with limit_blas_threads():
            variance = np.einsum("ij,ij->i", design @ machine.posterior.covariance, design)
        std = np.sqrt(machine.posterior.noise + np.maximum(variance, 0))
        # The delta method: the derivative of exp(f) is the prediction.
        return std * self.map_decisions(self.predict_labels, x) if self.model.schema.has_log_target else std

    def _apply_class_weights(self, probabilities: Floats) -> Floats:
        class_weights = self.model.class_weights
        return probabilities if class_weights is None else probabilities * class_weights

    def _augment_features(self, scaled: Matrix) -> AugmentedFeatures | None:
        """Return None for a precomputed kernel, whose rows are already kernel values."""
        kernel = self.model.kernel
        if kernel.name == "precomputed":
            return None
        return AugmentedFeatures.from_features(kernel, scaled, self._origin)


def compute_training_decisions(
    machine: Machine, gram: GramMatrix, scaled_x: Matrix, row_indices: Indices | None = None
) -> Floats:
    """Return a classifier's f on the training rows `row_indices` (default: all), reusing their Gram matrix.

    `machine` is not yet part of a model: its `support` indexes the rows of `gram` and `scaled_x`.
    A classifier has `w` only with the linear kernel, where it replaces the kernel expansion.
    """
    if machine.w is not None:
        return (scaled_x if row_indices is None else scaled_x[row_indices]) @ machine.w + machine.b
    coefficients = np.bincount(machine.support, machine.coefficients, len(gram)).astype(float)
    return gram.matvec(coefficients, row_indices) + machine.b


class _VectorGroup(NamedTuple):
    vector_indices: Indices
    machine_indices: Indices
    coefficients: Floats  # Shape (vectors, machines).


def _group_vectors_by_class(model: Model) -> list[_VectorGroup]:
    """A vector usually appears only in its class's machines, so one dense matrix would be mostly zeros."""
    machines = model.machines
    support = np.concatenate([machine.support for machine in machines])
    values = np.concatenate([machine.coefficients for machine in machines])
    entry_machines = np.repeat(np.arange(len(machines)), [len(machine.support) for machine in machines])
    group_ids = model.class_indices[support] if len(machines) > 1 else np.zeros_like(support)
    # Duplicate dense vectors are evaluated once. Those of a precomputed kernel have no features to compare.
    if isinstance(model.vectors, np.ndarray) and model.vectors.shape[1]:
        support = find_duplicate_rows(model.vectors)[support]
    order, groups = np.argsort(group_ids, kind="stable"), []
    for entries in np.split(order, np.flatnonzero(np.diff(group_ids[order])) + 1) if len(order) else ():
        vector_indices, rows = np.unique(support[entries], return_inverse=True)
        machine_indices, columns = np.unique(entry_machines[entries], return_inverse=True)
        shape = len(vector_indices), len(machine_indices)
        coefficients = np.bincount(rows * shape[1] + columns, values[entries], shape[0] * shape[1])
        groups.append(_VectorGroup(vector_indices, machine_indices, coefficients.reshape(shape)))
    return groups
