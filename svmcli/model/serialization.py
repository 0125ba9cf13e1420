"""The model file: one JSON document with a format version and a checksum, validated on loading."""

import codecs
import functools
import hashlib
import itertools
import math
import os
import reprlib
import struct
import sys
from collections.abc import Collection
from dataclasses import fields, replace
from typing import Any, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from svmcli.data.scaling import Scaling
from svmcli.data.schema import Schema
from svmcli.errors import LimitError, ModelError
from svmcli.kernels.functions import Kernel
from svmcli.model.decision_rule import check_threshold
from svmcli.model.model import Machine, Model, OptimalityCertificate, Posterior
from svmcli.options import FitOptions
from svmcli.registry import KERNEL_PARAMETER_NAMES, KERNELS, OPERATORS, PARAMETERS, find_machine
from svmcli.utils.arrays import Floats, Indices, Matrix
from svmcli.utils.atomic_file import open_atomic

FORMAT_NAME = "svmcli-model"
FORMAT_VERSION = 2
MAX_FILE_BYTES = 2 * 10**9
MAX_VECTOR_VALUES = 80_000_000  # At up to 25 bytes each, they fit in MAX_FILE_BYTES.
MAX_ROW_NUMBER = 2**62  # Keeps index arithmetic within int64.
_NEGATIVE_ZERO = struct.pack("<d", -0.0)


class _StoredMachine(msgspec.Struct):
    """A `Machine` under the file's keys."""

    classes: tuple[int, int] | None
    support: Indices
    coefficients: Floats
    b: float
    w: Floats | None = None
    certificate: OptimalityCertificate | None = msgspec.field(default=None, name="optimum")
    posterior: Posterior | None = None
    sigmoid: tuple[float, float] | None = None
    diagnostics: dict[str, float | int] = msgspec.field(default_factory=dict, name="facts")


class _StoredModel(msgspec.Struct):
    """A `Model` under the file's keys."""

    kind: str
    loss: str | None
    operator: str | None
    kernel: Kernel
    parameters: dict[str, float | int | bool | str | None]  # None is infinity; "-inf" is its negative.
    bias: bool
    schema: Schema
    scaling: Scaling
    vectors: Floats  # Row-major if dense; else the values of a CSR matrix with the next two fields.
    vector_columns: Indices | None
    vector_starts: Indices | None
    row_numbers: Indices = msgspec.field(name="rows")
    class_indices: Indices = msgspec.field(name="labels")
    machines: tuple[_StoredMachine, ...]
    # A field that a released version lacks needs a default under which its files predict as they did.
    options: dict[str, Any] | None = None
    class_weights: Floats | None = None
    keep_sentinels: bool = False
    positive_class: int | None = None
    threshold: float | None = None


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    data = serialize_model(model)
    with open_atomic(path) as stream:
        stream.write(data)


def load_model(path: str | os.PathLike[str]) -> Model:
    """`path` may be "-" for standard input."""
    source = "the model on standard input" if path == "-" else os.fspath(path)
    try:
        if path == "-":
            return deserialize_model(sys.stdin.buffer.read(MAX_FILE_BYTES + 1), source)
        _check_file_size(os.stat(path).st_size, source)
        with open(path, "rb") as stream:
            return deserialize_model(stream.read(MAX_FILE_BYTES + 1), source)
    except OSError as error:
        raise ModelError(f"cannot read {source}: {error.strerror}.") from None


def serialize_model(model: Model) -> bytes:
    if model.vectors.size > MAX_VECTOR_VALUES:
        raise LimitError(
            f"the model's vectors hold {model.vectors.size:,} values, which exceeds the model file's limit "
            f"of {MAX_VECTOR_VALUES:,}. Fit fewer rows or features."
        )
    body = msgspec.to_builtins(_encode_model(model), enc_hook=lambda array: array.tolist())
    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "sha256": compute_checksum(body)}
    return msgspec.json.encode(header | {"model": body}) + b"\n"


def deserialize_model(data: bytes, source: str = "the model") -> Model:
    _check_file_size(len(data), source)
    if not data.strip():
        raise ModelError(f"{source} is empty: the fit that should have written it may have failed.")
    try:
        document = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8))
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        if data.lstrip().startswith(b"{"):
            raise _make_invalid_file_error(source, "it is truncated or is not valid JSON") from None
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise ModelError(f"{source} is not an svmcli model file. Make one with: svmcli fit DATA -o MODEL")
    version = document.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ModelError(
            f"{source} has the newer format version {version}, and this svmcli reads up to version "
            f"{FORMAT_VERSION}. Upgrade svmcli."
        )
    try:
        _check_value("version", version, range(1, FORMAT_VERSION + 1))
        if compute_checksum(document.get("model")) != document.get("sha256"):
            raise ModelError("`sha256` does not match the contents, so it was edited after it was saved")
        stored = msgspec.convert(document["model"], _StoredModel, dec_hook=_decode_array)
        model = _decode_model(stored)
        _validate_model(model)
    except (ValueError, OverflowError, RecursionError, msgspec.ValidationError) as error:
        raise _make_invalid_file_error(source, str(error)) from None
    return model


def compute_checksum(value: Any) -> str:
    """Hash a JSON value, independently of whitespace, key order and the notation of numbers."""
    digest = hashlib.sha256()
    update, pack_number = digest.update, struct.Struct("<cd").pack

    @functools.cache
    def encode_keys(keys: tuple[str, ...]) -> list[tuple[str, bytes]]:
        return [(key, b'[2"%d:%b' % (len(key), key.encode())) for key in sorted(keys)]

    # Adding 0.0 turns -0.0 into 0.0.
    def update_digest(item: Any) -> None:
        if item is None:
            update(b"null")
        elif isinstance(item, str):
            update(b'"%d:%b' % (len(item), item.encode()))
        elif isinstance(item, (list, tuple)):
            update(b"[%d" % len(item))
            try:
                packed = struct.pack(f"<{len(item)}d", *item)
            except struct.error:
                for element in item:
                    update_digest(element)
            else:
                update(np.frombuffer(packed, "<f8") + 0.0 if _NEGATIVE_ZERO in packed else packed)
        elif isinstance(item, dict):
            update(b"{%d" % len(item))
            for key, encoded_key in encode_keys(tuple(item)):
                update(encoded_key)
                update_digest(item[key])
        else:
            update(pack_number(b"#", item + 0.0))

    update_digest(value)
    return digest.hexdigest()


def _check_file_size(byte_count: int, source: str) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise LimitError(f"{source} exceeds the limit of {MAX_FILE_BYTES // 10**9} GB for a model file.")


def _make_invalid_file_error(source: str, reason: str) -> ModelError:
    return ModelError(
        f"{source} is not a valid model file: {reason.rstrip('.')}. Restore it from a copy, or fit it again."
    )


def _encode_model(model: Model) -> _StoredModel:
    vectors = model.vectors
    is_dense = isinstance(vectors, np.ndarray)
    values: dict[str, Any] = vars(model) | {
        "parameters": {name: _encode_number(value, None) for name, value in model.parameters.items()},
        "vectors": vectors.ravel() if is_dense else vectors.data,
        "vector_columns": None if is_dense else vectors.indices,
        "vector_starts": None if is_dense else vectors.indptr,
        "machines": tuple(_StoredMachine(**vars(machine)) for machine in model.machines),
        "options": model.options and _encode_options(model.options),
    }
    return _StoredModel(**values)


def _decode_model(stored: _StoredModel) -> Model:
    values: dict[str, Any] = {field.name: getattr(stored, field.name) for field in fields(Model)} | {
        "parameters": {name: _decode_number(value, None) for name, value in stored.parameters.items()},
        "vectors": _decode_vectors(stored),
        "machines": tuple(Machine(**msgspec.structs.asdict(machine)) for machine in stored.machines),
        "options": None if stored.options is None else _decode_options(stored.options),
    }
    return Model(**values)


def _encode_number(value: Any, infinity: str | None) -> Any:
    return infinity if value == math.inf else "-inf" if value == -math.inf else value


def _decode_number(value: Any, infinity: str | None) -> Any:
    return math.inf if value == infinity else -math.inf if value == "-inf" else value


def _encode_options(options: FitOptions) -> dict[str, Any]:
    """Normalize types and order, so that C=3 and C=3.0 give the same bytes. Infinity becomes "inf"."""
    options = _decode_options(msgspec.to_builtins(options, enc_hook=lambda scalar: scalar.item()))
    parameters = {name: _encode_number(value, "inf") for name, value in options.parameters.items()}
    return vars(options) | {"parameters": parameters}


def _decode_options(values: dict[str, Any]) -> FitOptions:
    given = msgspec.convert(values.get("parameters", {}), dict[str, float | int | bool | str])
    given = {name: _decode_number(value, "inf") for name, value in given.items()}
    options = msgspec.convert(values | {"parameters": given}, FitOptions, strict=False)
    formulation = options.formulation and replace(options.formulation, declaration=None)
    declared_names = formulation.parameter_names if formulation else ()
    parameters = {
        name: given[name] if name in declared_names else PARAMETERS[name].value_type(given[name])
        for name in (*PARAMETERS, *declared_names)
        if name in given
    }
    return replace(options, parameters=parameters, formulation=formulation)


def _decode_array(annotation: Any, values: Any) -> NDArray[Any]:
    scalar_type = get_args(get_args(annotation)[1])[0]
    try:
        elements = msgspec.convert(
            values, list[bool | float] if scalar_type is np.bool_ else list[float | list[float]]
        )
    except msgspec.ValidationError:
        # msgspec appends the field's path to a ValueError.
        raise ValueError(f"expected an array of numbers, not {reprlib.repr(values)}") from None
    return np.array(elements, scalar_type if scalar_type in (np.intp, np.bool_) else float)


def _decode_vectors(stored: _StoredModel) -> Matrix:
    row_count = len(stored.row_numbers)
    column_count = 0 if stored.kernel.name == "precomputed" else stored.schema.encoded_width
    if stored.vector_columns is None or stored.vector_starts is None:
        _check_shape("vectors", stored.vectors, row_count * column_count)
        return stored.vectors.reshape(row_count, column_count)
    from scipy.sparse import csr_array

    _check_shape("vector_columns", stored.vector_columns, len(stored.vectors))
    _check_shape("vector_starts", stored.vector_starts, row_count + 1)
    _check_bounds("vector_columns", stored.vector_columns, 0, column_count - 1)
    parts = (stored.vectors, stored.vector_columns, stored.vector_starts)
    vectors = csr_array(parts, (row_count, column_count))
    vectors.check_format(full_check=True)
    return vectors


def _validate_model(model: Model) -> None:
    """Check that the fields are consistent with each other. Errors name the file's keys."""
    schema, kernel, vector_count = model.schema, model.kernel, len(model.row_numbers)
    if (spec := find_machine(model.kind, model.loss)) is None:
        raise ModelError(f"no machine has `kind` {model.kind!r} and `loss` {model.loss!r}")
    _check_value("schema.task", schema.task, [spec.task or schema.task])
    for name in model.parameters.keys() - (model.spec.parameter_names if model.is_user_defined else ()):
        if isinstance(value := model.parameters[name], str):
            raise ModelError(f"`parameters.{name}` is {value!r}; expected a number")
    _check_value("operator", model.operator, [None, *OPERATORS])
    _check_value("kernel.name", kernel.name, KERNELS)
    for name in KERNEL_PARAMETER_NAMES:
        number, valid = getattr(kernel, name), PARAMETERS[name].range
        if name not in KERNELS[kernel.name].parameter_names:
            _check_value(f"kernel.{name}", number, [None])
        elif number is None or not valid.contains(number):
            raise ModelError(f"`kernel.{name}` is {number}; expected {valid.description}")
    is_precomputed = kernel.name == "precomputed"
    if not is_precomputed:
        _check_value("schema.sparse", schema.is_sparse, [not isinstance(model.vectors, np.ndarray)])
    _check_shape("scaling.scale", model.scaling.scale, schema.encoded_width)
    _check_shape("rows", model.row_numbers, vector_count)
    _check_bounds("rows", model.row_numbers, 1, schema.encoded_width if is_precomputed else MAX_ROW_NUMBER)
    _check_shape("labels", model.class_indices, vector_count)
    _check_bounds("labels", model.class_indices, 0, max(len(schema.classes) - 1, 0))
    if (class_weights := model.class_weights) is not None:
        _check_shape("class_weights", class_weights, len(schema.classes))
        if (class_weights <= 0).any():
            raise ModelError(f"`class_weights` contains {class_weights.min()}; expected positive values")
    _check_value("positive_class", model.positive_class, [None, *range(len(schema.classes))])
    if model.threshold is not None:
        check_threshold(model.threshold, schema, model.has_probabilities)
        _check_value("positive_class", model.positive_class, [0, 1])
    if options := model.options:
        _check_value("options.kind", options.kind, [model.kind])
        _check_value("options.loss", options.loss, [model.loss])
        for label in options.class_weight if isinstance(options.class_weight, dict) else ():
            _check_value("options.class_weight", label, schema.classes)
    pairs: list[object] = [*itertools.combinations(range(len(schema.classes)), 2)] or [None]
    if len(model.machines) != len(pairs):
        raise ModelError(f"`machines` has length {len(model.machines)}; expected {len(pairs)}")
    has_weights = kernel.name == "linear" or any(machine.w is not None for machine in model.machines)
    for index, (machine, pair) in enumerate(zip(model.machines, pairs, strict=True)):
        _check_value(f"machines[{index}].classes", machine.classes, [pair])
        _validate_machine(model, machine, f"machines[{index}]", has_weights)


def _validate_machine(model: Model, machine: Machine, key: str, has_weights: bool) -> None:
    support_count = len(machine.support)
    _check_shape(f"{key}.support", machine.support, support_count)
    _check_bounds(f"{key}.support", machine.support, 0, len(model.row_numbers) - 1)
    _check_shape(f"{key}.coefficients", machine.coefficients, support_count)
    for name in ("alpha", "slack", "bounded") if machine.certificate else ():
        _check_shape(f"{key}.optimum.{name}", getattr(machine.certificate, name), support_count)
    if has_weights:
        _check_shape(f"{key}.w", machine.w, model.schema.encoded_width)
    if posterior := machine.posterior:
        _check_shape(f"{key}.posterior.covariance", posterior.covariance, *[support_count + 1] * 2)
    if machine.classes is None:
        _check_value(f"{key}.sigmoid", machine.sigmoid, [None])


def _check_value(key: str, value: object, expected: Collection[object]) -> None:
    if value not in expected:
        raise ModelError(f"`{key}` is {value!r}; expected {' or '.join(map(repr, expected))}")


def _check_shape(key: str, array: NDArray[Any] | None, *expected: int) -> None:
    if array is None:
        raise ModelError(f"`{key}` is null; expected an array of shape {expected}")
    if array.shape != expected:
        raise ModelError(f"`{key}` has shape {array.shape}; expected {expected}")


def _check_bounds(key: str, array: NDArray[Any], lower: float, upper: float) -> None:
    if len(outside := array[(array < lower) | (array > upper)]):
        raise ModelError(f"`{key}` contains {outside[0]}; expected values from {lower} to {upper}")
