"""The keys of the model file and of every --json report are public: each one in json_keys.json must stay."""

import json
from pathlib import Path

import pytest

EXPECTED_KEYS = json.loads(Path(__file__).with_name("json_keys.json").read_text(encoding="utf-8"))


def collect_keys(value, prefix=""):
    if isinstance(value, list):
        return set().union(*(collect_keys(item, prefix) for item in value))
    if isinstance(value, dict):
        nested = (collect_keys(item, f"{prefix}{key}.") for key, item in value.items())
        return {prefix + key for key in value}.union(*nested)
    return set()


def run_json_command(command, examples, tmp_path, svmcli, report):
    name, data, *options = command.split()
    data, model_path = examples / data, tmp_path / "model.json"
    if name not in ("model", "score"):
        return report(name, data, *options)
    svmcli("fit", data, *options, "-o", model_path)
    return report("score", model_path, data) if name == "score" else json.loads(model_path.read_bytes())


@pytest.mark.parametrize("command", EXPECTED_KEYS)
def test_output_has_every_pinned_key(command, examples, tmp_path, svmcli, report):
    actual = collect_keys(run_json_command(command, examples, tmp_path, svmcli, report))
    assert set(EXPECTED_KEYS[command].split()) - actual == set()
