"""Files that were refused or too costly. The objectives are Clarabel's."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_svmlight_file
from sklearn.svm import SVC

DATA = Path(__file__).parent / "data"


@pytest.mark.parametrize(
    ("name", "options", "primal", "b"),
    [
        ("spaces_then_tab.data", ["--target", "x1"], 320.689559, 15.974049),
        ("spaces_then_tab.data", ["--target", "x1", "--no-header"], 320.689559, 15.974049),
        ("weka.arff", [], 11.238789, 0.124841),
        ("precomputed_serial.txt", ["--kernel", "precomputed"], 5.860449, 0.939581),
    ],
)
def test_optimum(report, name, options, primal, b):
    [machine] = report("fit", DATA / name, *options)["machines"]
    assert (machine["primal"], machine["b"]) == pytest.approx((primal, b), abs=2e-6)


@pytest.fixture
def predict_decisions(svmcli, tmp_path):
    def predict_decisions(training_text, new_text, *options):
        svmcli("fit", "-", "-o", tmp_path / "m.json", *options, stdin=training_text)
        result = svmcli(
            "predict", tmp_path / "m.json", "-", "--decision", "--format", "jsonl", stdin=new_text
        )
        assert not result.stderr
        return [json.loads(line)["decision"] for line in result.stdout.splitlines()]

    return predict_decisions


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1), slice(0, 9)])
@pytest.mark.parametrize("serial", ["0:?", "0:99", ""])
def test_serial_numbers_select_the_kernel_columns(predict_decisions, rows, serial):
    path = DATA / "precomputed_serial.txt"
    lines = path.read_text().splitlines(keepends=True)
    new_text = "".join(f"0 {serial} {line.split(' ', 2)[2]}" for line in lines)
    actual = predict_decisions("".join(lines[rows]), new_text, "--kernel", "precomputed", "-C", 5)
    x, y = load_svmlight_file(path)
    gram = x.toarray()[:, 1:]
    reference = SVC(C=5, kernel="precomputed", tol=1e-9).fit(gram[rows, rows], y[rows])
    assert_allclose(actual, reference.decision_function(gram[:, rows]), atol=1e-5)


def test_repeated_serial_number_raises(svmcli):
    result = svmcli("fit", "-", "--kernel", "precomputed", stdin="1 0:1 1:1 2:0\n2 0:1 1:0 2:1\n", code=1)
    assert "line 2" in result.stderr and "serial number" in result.stderr


def test_large_index_costs_only_the_stored_values(predict_decisions, tmp_path):
    path = DATA / "large_sparse_index.txt"
    new_text = "1 1:1 2000000:2\n1 2:1 777:1 90000:2 2000000:2\n"  # 777 and 90000 are not in training.
    actual = predict_decisions(path.read_text(), new_text, "--gamma", 0.1, "--no-scale")
    assert (tmp_path / "m.json").stat().st_size < 50_000

    def parse_rows(text):
        rows = [dict(pair.split(":") for pair in line.split()[1:]) for line in text.splitlines()]
        return pd.DataFrame(rows).astype(float).fillna(0).to_numpy()

    x, y = parse_rows(path.read_text() + new_text), np.loadtxt(path, usecols=0)
    assert_allclose(actual, SVC(gamma=0.1, tol=1e-9).fit(x[:-2], y).decision_function(x[-2:]), atol=1e-5)
