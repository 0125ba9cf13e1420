"""Writes a model, its scaling and data rows in the formats of LIBSVM's svm-predict and svm-scale."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from svmcli.data.batches import Batch
from svmcli.errors import DataError, ModelError, Option
from svmcli.model.model import Machine, Model
from svmcli.model.multiclass import build_coefficient_matrix
from svmcli.registry import KERNELS
from svmcli.utils.arrays import Floats, Indices, Matrix
from svmcli.utils.linalg import to_dense

_MODEL_HEADER = b"svm_type "
_RANGE_HEADER = b"x\n0 1\n"
_COMMAS_TO_SPACES = bytes.maketrans(b",", b" ")


@dataclass(frozen=True)
class LibsvmExporter:
    """Classes are written in reverse order, because LIBSVM takes the first class of a pair as positive."""

    model: Model

    def __post_init__(self) -> None:
        if not self.model.kernel.spec.libsvm_name:
            supported = ", ".join(spec.name for spec in KERNELS.values() if spec.libsvm_name)
            raise ModelError(
                f"LIBSVM has no {self.model.kernel.name} kernel, so this model cannot be exported. "
                f"It has {supported}."
            )
        if self.model.schema.has_log_target:
            raise ModelError(
                t"LIBSVM cannot invert the {Option('log')} of a target, so this model cannot be exported."
            )

    @property
    def needs_scaling(self) -> bool:
        """Whether rows must be scaled for the exported model. Linear weights include the scaling."""
        return self.model.kernel.name != "linear" and not self.model.scaling.is_identity

    @property
    def has_shifted_labels(self) -> bool:
        """Whether class weights or a threshold can make the label differ from the most probable class."""
        model = self.model
        return model.has_probabilities and any(map(model.get_log_weight_ratio, model.machines))

    @cached_property
    def labels(self) -> dict[str, int]:
        """Each class's LIBSVM label: its value if all are distinct 32-bit integers, otherwise its index."""
        classes = self.model.schema.classes
        with contextlib.suppress(ValueError):
            values = list(map(float, classes))
            is_int32 = all(value.is_integer() and abs(value) < 2**31 for value in values)
            if is_int32 and len(set(values)) == len(classes):
                return dict(zip(classes, map(int, values), strict=True))
        return {name: index for index, name in enumerate(classes)}

    @cached_property
    def column_indices(self) -> Indices:
        """Each encoded column's LIBSVM index. For a precomputed kernel, its training row's serial number."""
        schema = self.model.schema
        if schema.file_format and schema.file_format.has_serial_numbers:
            return np.array([int(name.removeprefix("x")) for name in schema.feature_names])
        return schema.input_indices + 1

    def iter_model_lines(self) -> Iterator[bytes]:
        model = _convert_to_kernel_expansion(self.model)
        order = np.argsort(-model.class_indices, kind="stable")
        for name, values in self._build_header(model).items():
            yield " ".join(map(str, [name, *values])).encode() + b"\n"
        yield b"SV\n"
        if model.kernel.name == "precomputed":
            serial_numbers = self.column_indices[model.row_numbers[order] - 1]
            vectors: Iterable[bytes] = (b"0:%d" % number for number in serial_numbers)
        else:
            vectors = _format_sparse_rows(self._transform_rows(model.vectors[order]))
        for coefficients, vector in zip(build_coefficient_matrix(model)[::-1, order].T, vectors, strict=True):
            yield b"%b %b\n" % (_format_numbers(coefficients.tolist()), vector)

    def iter_range_lines(self) -> Iterator[bytes]:
        """svm-scale maps each feature's two limits to 0 and 1, and extrapolates linearly."""
        scaling, width = self.model.scaling, self.model.schema.encoded_width
        center, scale = (
            (scaling.center, scaling.scale) if self.needs_scaling else (np.zeros(width), np.ones(width))
        )
        yield _RANGE_HEADER
        indices = self.column_indices.tolist()
        for index, limits in sorted(zip(indices, np.c_[center, center + scale].tolist(), strict=True)):
            yield _format_numbers([index, *limits]) + b"\n"

    def iter_data_lines(self, batch: Batch) -> Iterator[bytes]:
        """Return input lines for svm-predict. The label is 0 if `batch` has no targets."""
        x = self._transform_rows(batch.x)
        if self.model.kernel.name == "precomputed":
            rows = self._format_kernel_rows(x, batch.row_numbers[batch.is_usable])
        else:
            rows = _format_sparse_rows(x)
        targets: list[Any] = [0] * x.shape[0] if batch.y is None else batch.y.tolist()
        if batch.y is not None and self.labels:
            unseen_label = max(self.labels.values()) + 1
            targets = [self.labels.get(name, unseen_label) for name in targets]
        return (b"%r %b\n" % line for line in zip(targets, rows, strict=True))

    def _format_kernel_rows(self, x: Matrix, row_numbers: Indices) -> Iterator[bytes]:
        """LIBSVM looks up a kernel value by its position in the line, so zeros are written too."""
        values = np.zeros(self.column_indices.max())
        for index, row_number in enumerate(row_numbers.tolist()):
            values[self.column_indices - 1] = to_dense(x[[index]])[0]
            yield _format_numbers(dict(enumerate([row_number, *_flush_subnormals(values)])))

    def _transform_rows(self, x: Matrix) -> Matrix:
        """Impute missing values, and scale `x` if the exported model needs it."""
        scaling = self.model.scaling
        if not self.needs_scaling:
            scaling = replace(
                scaling, center=np.zeros_like(scaling.center), scale=np.ones_like(scaling.scale)
            )
        return self.model.schema.expand_columns(scaling.apply(x))

    def _build_header(self, model: Model) -> dict[str, list[Any]]:
        class_count = len(self.labels)
        machines = sorted(model.machines, key=lambda machine: (machine.classes or ())[::-1], reverse=True)
        parameters = model.kernel.to_dict()
        header: dict[str, list[Any]] = {
            "svm_type": [model.spec.libsvm_type or ("c_svc" if class_count else "epsilon_svr")],
            "kernel_type": [model.kernel.spec.libsvm_name],
            **{name: [parameters[name]] for name in ("degree", "gamma", "coef0") if name in parameters},
            "nr_class": [class_count or 2],
            "total_sv": [len(model.row_numbers)],
            "rho": [-machine.b for machine in machines],
        }
        if class_count:
            header["label"] = list(self.labels.values())[::-1]
            if model.has_probabilities:
                # probB subtracts the log weight ratio from f, so that the probabilities stay calibrated.
                weight_ratios = [model.get_log_weight_ratio(machine) for machine in machines]
                header |= {"probA": [-1] * len(machines), "probB": weight_ratios}
            header["nr_sv"] = np.bincount(model.class_indices, minlength=class_count)[::-1].tolist()
        return header


def is_exported_pair(model_path: Path, range_path: Path) -> bool:
    """Return whether the paths hold a LIBSVM model and a range file in the format of `iter_range_lines`.

    svm-scale formats numbers differently (%.17g), so its own range files do not match.
    """
    if not (model_path.is_file() and range_path.is_file()):
        return False
    with model_path.open("rb") as model_file, range_path.open("rb") as range_file:
        if (model_file.read(len(_MODEL_HEADER)), range_file.read(len(_RANGE_HEADER))) != (
            _MODEL_HEADER,
            _RANGE_HEADER,
        ):
            return False
        try:
            return all(
                line == _format_numbers([int(line.split()[0]), *map(float, line.split()[1:])]) + b"\n"
                for line in range_file
            )
        except ValueError, IndexError:
            return False


def _convert_to_kernel_expansion(model: Model) -> Model:
    """Return a model with the same predictions whose machines are all Σ coefficient·k(vector, x) + b."""
    if model.kernel.name == "linear":
        model = _convert_weights_to_vectors(model)
    return replace(model, machines=tuple(_convert_to_log_odds(model, machine) for machine in model.machines))


def _convert_weights_to_vectors(model: Model) -> Model:
    """Represent each linear machine by the single vector w, for unscaled features."""
    weights, biases = zip(*map(model.get_primal_weights, model.machines), strict=True)
    return replace(
        model,
        vectors=np.array(weights),
        row_numbers=np.arange(len(weights)),
        class_indices=np.array([machine.classes[1] if machine.classes else 0 for machine in model.machines]),
        machines=tuple(
            replace(machine, support=np.array([index]), coefficients=np.ones(1), b=biases[index])
            for index, machine in enumerate(model.machines)
        ),
    )


def _convert_to_log_odds(model: Model, machine: Machine) -> Machine:
    """Fold the sigmoid, class weights and threshold into f, so that its sign gives the label without -b 1."""
    if machine.sigmoid is None:
        return replace(machine, b=machine.b - model.get_decision_threshold(machine))
    slope, offset = machine.sigmoid
    offset += model.get_log_weight_ratio(machine)
    return replace(machine, coefficients=slope * machine.coefficients, b=slope * machine.b + offset)


def _format_sparse_rows(x: Matrix) -> Iterator[bytes]:
    """Yield the index:value pairs of each row, without zeros."""
    if isinstance(x, np.ndarray):
        rows = ((np.flatnonzero(row), row[row != 0]) for row in x)
    else:
        x = x.sorted_indices()
        rows = ((x.indices[start:stop], x.data[start:stop]) for start, stop in pairwise(x.indptr))
    for columns, values in rows:
        yield _format_numbers(dict(zip((columns + 1).tolist(), _flush_subnormals(values), strict=True)))


def _flush_subnormals(values: Floats) -> list[float]:
    """Replace subnormal numbers, which svm-predict rejects, with 0. Raise `DataError` on overflow."""
    magnitudes = np.abs(values)
    if not magnitudes.max(initial=0) < np.inf:
        raise DataError("a row has values too large to scale; compare it with the training data.")
    return np.where(magnitudes < np.finfo(float).tiny, 0.0, values).tolist()


def _format_numbers(numbers: list[float] | dict[int, float]) -> bytes:
    """Join with spaces. The JSON encoder gives the shortest round-trip digits, much faster than `repr`."""
    return msgspec.json.encode(numbers).translate(_COMMAS_TO_SPACES, b'[]{}"')
