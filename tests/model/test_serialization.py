import functools
import io
import json
import operator
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from svmcli.data.schema import Feature, FileFormat, Schema
from svmcli.data.stored_columns import StoredColumns
from svmcli.errors import ModelError, SvmcliError
from svmcli.model.predictor import Predictor
from svmcli.model.serialization import (
    _StoredMachine,
    _StoredModel,
    compute_checksum,
    deserialize_model,
    serialize_model,
)
from svmcli.options import FitOptions
from svmcli.registry import Formulation
from svmcli.report.tables import iter_vector_frames


@pytest.fixture(scope="module")
def model_bytes(svmcli, examples):
    return svmcli("fit", examples / "penguins.csv", "-o", "-").stdout_bytes


def test_serialization_is_deterministic(model_bytes, svmcli, examples):
    assert serialize_model(deserialize_model(model_bytes)) == model_bytes
    assert svmcli("fit", examples / "penguins.csv", "-o", "-").stdout_bytes == model_bytes


def test_whitespace_key_order_and_bom_are_ignored(model_bytes):
    indented = json.dumps(json.loads(model_bytes), indent=2, sort_keys=True).replace("\n", "\r\n")
    assert json.loads(serialize_model(deserialize_model(indented.encode("utf-8-sig")))) == json.loads(
        model_bytes
    )


@pytest.mark.parametrize(
    "corrupt, expected_message",
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: data.replace(b'"gamma":0.1', b'"gamma":0.2'), "edited"),
        (lambda data: data.replace(b"Gentoo", b"gentoo"), "edited"),
        (lambda data: data.replace(b'"version":2', b'"version":99'), "newer format"),
        (lambda data: b"", "empty"),
        (lambda data: b"x,y\n1,2\n", "not an svmcli model"),
        (lambda data: b"\x80\x04\x95pickle", "not an svmcli model"),
    ],
)
def test_error_for_a_corrupt_file_names_the_file_and_the_cause(
    corrupt, expected_message, model_bytes, svmcli, examples, tmp_path
):
    path = tmp_path / "corrupt.json"
    path.write_bytes(corrupt(model_bytes))
    result = svmcli("predict", path, examples / "penguins.csv", code=1)
    assert expected_message in result.stderr and "corrupt.json" in result.stderr and not result.stdout


def iter_json_slots(node):
    """Yield (container, key) for every field, and for the first two elements of every list."""
    for key in node if isinstance(node, dict) else range(min(len(node), 2)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_json_slots(node[key])


@settings(max_examples=400)
@given(
    index=st.integers(0, 10**6),
    value=st.sampled_from([None, -1, 0, 10**30, 0.5, True, "", "linear", [], [[]], [1, "a"], [[1]], {}, ...]),
)
def test_a_mutated_model_with_a_valid_checksum_predicts_or_raises_a_clear_error(model_bytes, index, value):
    document = json.loads(model_bytes)
    slots = list(iter_json_slots(document["model"]))
    node, key = slots[index % len(slots)]
    if value is ...:
        del node[key]
    else:
        node[key] = value
    document["sha256"] = compute_checksum(document["model"])
    try:
        model = deserialize_model(json.dumps(document).encode())
        predictor = Predictor(model)
        labels = predictor.predict_labels(
            predictor.compute_decisions(np.ones((3, model.schema.encoded_width)))
        )
    except SvmcliError as error:
        assert "the model" in str(error) or "too large" in str(error)
    else:
        assert set(labels) <= set(model.schema.classes) and list(iter_vector_frames(model))


@pytest.mark.parametrize(
    "path, value, expected_message",
    [
        (
            "machines.0.coefficients",
            [1.0],
            r"`machines\[0\].coefficients` has shape \(1,\); expected \(\d+,\)",
        ),
        ("machines.1.optimum.alpha", [], r"`machines\[1\].optimum.alpha` has shape \(0,\)"),
        ("machines.2.classes", [0, 1], r"`machines\[2\].classes` is \(0, 1\); expected \(1, 2\)"),
        ("machines.0.support.0", -4, r"`machines\[0\].support` contains -4; expected values from 0"),
        ("machines.0.w", [1.0], r"`machines\[0\].w` has shape \(1,\)"),
        ("machines.0.facts", [], r"machines\[0\].facts"),
        ("machines", [], "`machines` has length 0; expected 3"),
        ("labels.0", 3, "`labels` contains 3; expected values from 0 to 2"),
        ("rows.0", 0, "`rows` contains 0"),
        ("vectors", [1.0], r"`vectors` has shape \(1,\)"),
        ("kind", "tree", "`kind` 'tree'"),
        ("kernel.gamma", -1, "`kernel.gamma` is -1.0; expected a positive number"),
        ("kernel.degree", 2, "`kernel.degree` is 2; expected None"),
        ("class_weights", [1, 0, 1], "`class_weights` contains 0.0"),
        ("options.class_weight", {"Emperor": 2}, "`options.class_weight` is 'Emperor'"),
        ("options.parameters", {"C": -1}, "C must be .*, not -1"),
        ("scaling.center.0", "1", "scaling.center"),
        ("scaling", {"fill": [0], "center": [0], "scale": [1]}, r"`scaling.scale` has shape \(1,\)"),
    ],
)
def test_validation_error_names_the_field_and_its_value(model_bytes, path, value, expected_message):
    document = json.loads(model_bytes)
    *parent_keys, key = (int(part) if part.isdigit() else part for part in path.split("."))
    functools.reduce(operator.getitem, parent_keys, document["model"])[key] = value
    document["sha256"] = compute_checksum(document["model"])
    with pytest.raises(ModelError, match=expected_message):
        deserialize_model(json.dumps(document).encode())


def test_options_record_the_given_parameters_in_registry_order(svmcli, examples):
    arguments = ["--kernel", "poly", "--degree", 2, "-C", "inf", "-o", "-"]
    data = svmcli("fit", examples / "xor.csv", *arguments).stdout_bytes
    assert b'"parameters":{"C":"inf","degree":2}' in data
    assert deserialize_model(data).options.parameters == {"C": np.inf, "degree": 2}


@settings(max_examples=200)
@given(index=st.integers(0, 10**6), replacement=st.binary(max_size=3), length=st.integers(0, 3))
def test_corrupt_bytes_never_load_as_a_different_model(model_bytes, index, replacement, length):
    index %= len(model_bytes)
    try:
        model = deserialize_model(model_bytes[:index] + replacement + model_bytes[index + length :])
    except SvmcliError as error:
        assert "the model" in str(error)
    else:
        assert serialize_model(model) == model_bytes


def assert_contains(actual, expected):
    """Assert that `actual` equals `expected`, except for keys that a later version added."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == expected


def find_released_models():
    return sorted((Path(__file__).parents[1] / "models").glob("*/*.json"))


@pytest.mark.parametrize("path", find_released_models(), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_model_keeps_every_field_and_prediction(path, svmcli):
    resaved = json.loads(serialize_model(deserialize_model(path.read_bytes())))
    assert_contains(resaved["model"], json.loads(path.read_bytes())["model"])
    expected = pd.read_csv(path.with_suffix(".csv"))
    flags = ["--probability"] * any(name.startswith("p_") for name in expected)
    flags += ["--deviation"] * ("deviation" in expected)
    data = path.with_name(f"{path.stem.split('-')[0]}.input")
    output = svmcli("predict", path, data, "--decision", *flags).stdout
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(output)), expected, rtol=1e-9)


def collect_set_keys(value):
    """Return the keys, at any depth, whose value is not null, false, zero or empty."""
    if isinstance(value, dict):
        return {key for key in value if value[key]}.union(*map(collect_set_keys, value.values()))
    return set().union(*map(collect_set_keys, value)) if isinstance(value, list) else set()


def test_released_models_cover_every_field_of_the_format():
    documents = [json.loads(path.read_bytes()) for path in find_released_models()]
    types = (
        Schema,
        Feature,
        FileFormat,
        StoredColumns,
        FitOptions,
        Formulation,
        _StoredModel,
        _StoredMachine,
    )
    expected = {field.encode_name for type_ in types for field in msgspec.inspect.type_info(type_).fields}
    assert expected - collect_set_keys(documents) == {"declaration"}  # The user's code is never stored.
