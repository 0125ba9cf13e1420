"""Cross-validation scores that leakage, pooling or the choice of class would inflate."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import f1_score

from svmcli.data.dataset import build_dataset, load_dataset
from svmcli.estimators import SVC
from svmcli.options import ColumnOptions, ReadOptions
from svmcli.training.folds import make_folds

DATA = Path(__file__).parent / "data"


@pytest.fixture
def write_csv(tmp_path):
    def write_csv(x, y):
        pd.DataFrame(x).add_prefix("f").assign(y=y).to_csv(tmp_path / "data.csv", index=False)
        return tmp_path / "data.csv"

    return write_csv


def make_tripled_noise(column_count=4):
    rng = np.random.default_rng(0)
    order = rng.permutation(np.repeat(np.arange(80), 3))
    return rng.normal(size=(80, column_count))[order], rng.integers(0, 2, 80)[order], order


def test_row_counter_does_not_predict_sorted_classes(report):
    result = report("tune", DATA / "headerless_counter.data", "--no-header", "-C", 10, "--gamma", 0.1)
    assert result["score"] == pytest.approx(0.33, abs=0.12)


def test_repeated_key_groups_the_folds(report):
    result = report("tune", DATA / "repeated_id.csv", "-C", 10, "--gamma", 1)
    assert result["score"] == pytest.approx(0.5, abs=0.15)
    assert result["split"] == "shuffled, grouped"
    assert any("'patient_id' share a fold" in note for note in result["notes"])


def test_unnamed_key_groups_the_folds(report, tmp_path):
    pd.read_csv(DATA / "repeated_id.csv").to_csv(tmp_path / "rows.data", header=False, index=False)
    result = report("tune", tmp_path / "rows.data", "--no-header", "-C", 10, "--gamma", 1)
    assert result["score"] == pytest.approx(0.5, abs=0.15)


def test_duplicate_rows_do_not_inflate_scores(report, write_csv):
    path = write_csv(*make_tripled_noise()[:2])
    assert report("tune", path, "-C", 10, "--gamma", 1)["score"] == pytest.approx(0.5, abs=0.15)
    assert report("path", path, "-C", 100, "--gamma", 1)["best"]["span"] > 0.3


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("column_count", [1, 4])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_duplicate_rows_share_a_fold(container, column_count, task):
    x, y, order = make_tripled_noise(column_count)
    classes = ("a", "b") if task == "classification" else ()
    folds = make_folds(build_dataset(container(x), y, None, task, classes=classes), 5, False, 0)
    assert [len(fold.test_indices) for fold in folds] == [48] * 5
    assert not any(np.intersect1d(order[fold.train_indices], order[fold.test_indices]).size for fold in folds)


def test_duplicates_expected_by_chance_are_not_grouped(report, write_csv):
    x = np.random.default_rng(0).integers(0, 2, (200, 3))
    result = report("tune", write_csv(x, x.sum(axis=1) % 2), "-C", 10, "--gamma", 1)
    assert result["score"] == 1
    assert not any("share a fold" in note for note in result["notes"])


def test_time_ordered_score_is_the_mean_of_the_fold_scores(report, write_csv):
    time = np.arange(120) / 12
    path = write_csv(time, 30 * time + 20 * np.sin(2 * np.pi * time))
    result = report("tune", path, "--time-ordered", "--kernel", "linear", "-C", 100)
    assert result["score"] == pytest.approx(np.mean(result["grid"][0]["fold_scores"]))
    assert result["score"] < 0.5  # The pooled R² is above 0.9.


@pytest.mark.parametrize(
    ("arguments", "expected_class"),
    [((), "fraud"), (("--positive", "ok"), "ok"), (("--positive", "OK"), "ok")],
)
def test_f1_scores_the_minority_class_by_default(svmcli, report, write_csv, arguments, expected_class):
    y = np.array(["fraud"] * 10 + ["ok"] * 190)
    x = np.random.default_rng(0).normal(size=(200, 2)) + 2 * (y == "fraud")[:, None]
    path, predictions = write_csv(x, y), y.copy()
    for fold in make_folds(load_dataset(str(path), ReadOptions(), ColumnOptions(), None), 5, False, 0):
        predictions[fold.test_indices] = (
            SVC(C=1, gamma=0.5)
            .fit(x[fold.train_indices], y[fold.train_indices])
            .predict(x[fold.test_indices])
        )
    command = ("tune", path, "--metric", "f1", "-C", 1, "--gamma", 0.5, *arguments)
    result = report(*command)
    assert result["positive"] == expected_class
    assert result["score"] == pytest.approx(f1_score(y, predictions, pos_label=expected_class))
    assert f"for class '{expected_class}'" in svmcli(*command).stdout


def test_unknown_positive_class_is_an_error(svmcli):
    assert "'a', 'b'" in svmcli("tune", DATA / "repeated_id.csv", "--positive", "c", code=2).stderr
