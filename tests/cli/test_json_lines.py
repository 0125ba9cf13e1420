import io
import json

import pandas as pd
import pytest

KEPT_CELLS = ["=1+1", "007", "1.50", "", "NA", 'two\n"lines"', "é\x1b[31m\x9b\u2028"]


@pytest.fixture
def fit_model(svmcli, tmp_path):
    def fit_model(targets, *options):
        text = "u,y\n" + "".join(f"{index},{target}\n" for index, target in enumerate(targets))
        svmcli("fit", "-", "-o", tmp_path / "m.json", *options, stdin=text)
        return tmp_path / "m.json"

    return fit_model


def parse_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_values_are_never_altered(svmcli, fit_model):
    model = fit_model(["=A1", "=A1", "007", "007"])
    text = pd.DataFrame({"u": [0, 3, 0, 3, 0, 3, None], "=note": KEPT_CELLS}).to_csv(index=False)
    result = svmcli(
        "predict", model, "-", "--format", "jsonl", "--keep", "=note", "--missing", "drop", stdin=text
    )
    labels = ["=A1", "007"] * 3 + [None]
    assert parse_lines(result) == [
        {"prediction": p, "=note": c} for p, c in zip(labels, KEPT_CELLS, strict=True)
    ]
    assert "\x9b" not in result.stdout and "leading" not in result.stderr


@pytest.mark.parametrize("kind", ["svr", "one-class"])
def test_numbers_equal_those_of_csv(svmcli, fit_model, kind):
    model = fit_model([0.5, 1.25, 2.5, 2.75], "--kind", kind, "--target", "y", "--missing", "drop")
    arguments, text = ("predict", model, "-", "--decision"), "u\n1.5\nNA\n90\n"
    rows = parse_lines(svmcli(*arguments, "--format", "jsonl", stdin=text))
    assert rows[1] == {"prediction": None, "decision": None}
    assert pd.DataFrame(rows).equals(pd.read_csv(io.StringIO(svmcli(*arguments, stdin=text).stdout)))
