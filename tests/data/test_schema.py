import json

import msgspec
import pytest

from svmcli.data.schema import Schema


@pytest.fixture(scope="module")
def schema(load_text, penguins):
    return load_text(penguins, na=("?",)).schema


def decode_schema(document):
    return msgspec.json.decode(json.dumps(document), type=Schema)


def test_schema_round_trips_through_json(schema):
    assert decode_schema(msgspec.to_builtins(schema)) == schema


@pytest.mark.parametrize("value", [5, [], [[]], {}, ["a", "a"], [{"name": "u", "type": "text"}], "\ud800"])
def test_invalid_field_raises(schema, value):
    valid = msgspec.to_builtins(schema)
    keys = [key for key in valid if (key, value) not in (("na", []), ("file_format", {}))]
    for document in [value, *(valid | {key: value} for key in keys)]:
        with pytest.raises(msgspec.DecodeError):
            decode_schema(document)


@pytest.mark.parametrize(
    "fields",
    [
        {"unknown": 1},
        {"features": [{"name": "u", "type": "date", "log": True}]},
        {"features": [{"name": "u", "type": "number", "calendar": ["season"]}]},
        {"file_format": {"stored_columns": {"column_count": 2, "indices": [0, 2], "remainder": 0}}},
        {"target": None},
        {"task": "regression"},
        {"missing": "median"},
        {"features": [{"name": "u", "type": "number"}] * 2},
        {"features": [{"name": "u", "type": "number", "levels": ["a"]}]},
        {"features": [{"name": "u", "type": "text", "levels": ["a", "a"]}]},
        {"file_format": {"decimal": "x"}},
        {"file_format": {"decimal": ",", "thousands": ","}},
        {"file_format": {"index_base": 2}},
    ],
)
def test_violated_invariant_raises(schema, fields):
    with pytest.raises(msgspec.ValidationError):
        decode_schema(msgspec.to_builtins(schema) | fields)
