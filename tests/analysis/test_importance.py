"""`inspect`: permutation importance, against a loop over the original table and against scikit-learn."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import metrics, svm
from sklearn.datasets import dump_svmlight_file
from sklearn.inspection import permutation_importance

from svmcli.analysis.permutation import iter_permuted_blocks
from svmcli.estimators import load
from svmcli.model.serialization import load_model


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    size, color = random.uniform(1, 9, 90), random.choice(["red", "green", "blue"], 90)
    days = pd.date_range("2021-01-01", periods=90, freq="5D")
    signal = size / 3 + (color == "red") + (days.day_of_week > 4) + random.normal(0, 0.4, 90)
    return pd.DataFrame(
        {
            "size": np.where(np.arange(90) == 5, np.nan, size),
            "color": color,
            "day": days.strftime("%Y-%m-%d"),
            "noise": random.normal(size=90),
            "w": random.integers(0, 4, 90),
            "price": np.exp(signal),
            "label": np.where(signal > 2.7, "high", "low"),
        }
    )


def score_labels(function, **arguments):
    return lambda model, x, y, w: function(y, model.predict(x), sample_weight=w, **arguments)


def score_auc(model, x, y, w):
    return metrics.roc_auc_score(y, model.decision_function(x), sample_weight=w)


def score_one_against_rest_auc(model, x, y, w):
    return metrics.roc_auc_score(y, model.predict_proba(x), sample_weight=w, multi_class="ovr")


def score_log_loss(model, x, y, w):
    return metrics.log_loss(y, model.predict_proba(x), sample_weight=w)


@pytest.mark.parametrize(
    "options, metric, compute_score, sign",
    [
        ("--target label --calendar day", None, score_labels(metrics.accuracy_score), 1),
        ("--target label --threshold 0.6", "f1", score_labels(metrics.f1_score, pos_label="high"), 1),
        ("--target label --kernel linear", "auc", score_auc, 1),
        ("--target label --probability", "log-loss", score_log_loss, -1),
        ("--target color --probability", "auc", score_one_against_rest_auc, 1),
        ("--target color", "balanced-accuracy", score_labels(metrics.balanced_accuracy_score), 1),
        ("--target price --log price,size --calendar day", None, score_labels(metrics.r2_score), 1),
        ("--target price --log price", "mae", score_labels(metrics.mean_absolute_error), -1),
        (
            "--target price --loss quantile --quantile 0.8",
            None,
            score_labels(metrics.mean_pinball_loss, alpha=0.8),
            -1,
        ),
        ("--kind one-class", None, lambda model, x, y, w: np.average(model.predict(x) < 0, weights=w), -1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_importances_equal_a_loop_over_the_table(
    report, table, tmp_path, options, metric, compute_score, sign
):
    data, path = tmp_path / "data.csv", tmp_path / "model.json"
    table.to_csv(data, index=False)
    names = [name for name in ("size", "color", "day", "noise") if f"--target {name}" not in options]
    fit = report("fit", data, "--features", ",".join(names), "--weight", "w", "-o", path, *options.split())
    actual = report(
        "inspect", path, data, "--seed", 3, "--repeats", 2, *(["--metric", metric] if metric else [])
    )

    model, rows, random = load(path), table[table.w > 0], np.random.default_rng(3)
    permutations, y = [random.permutation(len(rows)) for _ in range(2)], rows.get(fit["target"])
    score = compute_score(model, rows, y, rows.w)
    assert actual["score"] == pytest.approx(score)
    assert sorted(entry["feature"] for entry in actual["importances"]) == sorted(names)
    for entry in actual["importances"]:
        name = entry["feature"]
        frames = [rows.assign(**{name: rows[name].to_numpy()[permutation]}) for permutation in permutations]
        losses = [sign * (score - compute_score(model, frame, y, rows.w)) for frame in frames]
        assert_allclose([entry["mean"], entry["std"]], [np.mean(losses), np.std(losses)], atol=1e-9)
    assert (np.diff([entry["mean"] for entry in actual["importances"]]) <= 0).all()


def test_importances_agree_with_scikit_learn_for_csv_and_libsvm_files(svmcli, report, examples, tmp_path):
    table, model = pd.read_csv(examples / "synth_train.csv"), tmp_path / "model.json"
    x, y = table.iloc[:, :2].to_numpy(), table.iloc[:, 2]
    expected = permutation_importance(svm.SVC(gamma=2).fit(x, y), x, y, n_repeats=50, random_state=0)
    dump_svmlight_file(x, y, str(tmp_path / "data.svm"), zero_based=False)
    results = []
    for data in (examples / "synth_train.csv", tmp_path / "data.svm"):
        svmcli("fit", data, "--kind", "svc", "--gamma", 2, "--no-scale", "-o", model)
        importances = report("inspect", model, data, "--repeats", 50)["importances"]
        results.append([[entry["mean"], entry["std"]] for entry in reversed(importances)])
    assert results[0] == results[1]
    assert_allclose(results[0], np.c_[expected.importances_mean, expected.importances_std], atol=0.015)


@pytest.mark.parametrize("max_block_values", [1, 200, 10**6])
def test_sparse_blocks_hold_every_changed_row(monkeypatch, max_block_values):
    monkeypatch.setattr("svmcli.analysis.permutation.MAX_BLOCK_VALUES", max_block_values)
    rng, slices = np.random.default_rng(1), [slice(0, 1), slice(1, 5), slice(5, 6), slice(6, 7), slice(7, 9)]
    x = rng.normal(size=(30, 9)) * (rng.random((30, 9)) < 0.15)
    x[:, 5], x[3, 0] = 0, np.nan
    schema = SimpleNamespace(features=[SimpleNamespace(encoded_width=s.stop - s.start) for s in slices])
    permutation, actual, block_features = rng.permutation(30), np.tile(x, (5, 1, 1)), []
    for features, rows, permuted_x in iter_permuted_blocks(sparse.csr_array(x), schema, permutation, 1):
        actual[features, rows] = permuted_x.toarray()
        block_features += np.unique(features).tolist()
    assert block_features == [0, 1, 3, 4]
    for permuted_x, columns in zip(actual, slices, strict=True):
        expected = x.copy()
        expected[:, columns] = x[permutation, columns]
        assert_allclose(permuted_x, expected, rtol=0)


@pytest.mark.parametrize("metric", ["f1", "auc"])
def test_sparse_rows_give_the_importances_of_dense_rows(svmcli, report, tmp_path, monkeypatch, metric):
    rng, model = np.random.default_rng(2), tmp_path / "model.json"
    x = rng.random((60, 120)).round(2) * (rng.random((60, 120)) < 0.04)
    x[np.arange(120) % 60, np.arange(120)] = 0.5
    y = x[:, :90].reshape(60, 3, 30).sum(axis=2).argmax(axis=1)
    dump_svmlight_file(x, y, str(data := tmp_path / "data.svm"), zero_based=False)
    means = {}
    for is_sparse in (False, True):
        monkeypatch.setattr("svmcli.data.readers.libsvm.prefers_sparse_storage", Mock(return_value=is_sparse))
        svmcli("fit", data, "--kind", "svc", "--gamma", 0.5, "--no-scale", "-o", model)
        assert load_model(model).schema.is_sparse == is_sparse
        result = report("inspect", model, data, "--metric", metric, "--repeats", 1)
        assert result["score"] == pytest.approx(report("score", model, data)[metric])
        means[is_sparse] = {entry["feature"]: entry["mean"] for entry in result["importances"]}
    assert means[True] == pytest.approx(means[False]) and any(means[True].values())
    monkeypatch.setattr("svmcli.analysis.importance.MAX_SPARSE_RANKED_VALUES", 1000)
    assert "120 sparse columns" in svmcli("inspect", model, data, "--metric", "auc", code=1).stderr


def test_the_result_depends_on_the_seed_but_not_on_jobs_or_batches(
    svmcli, report, examples, tmp_path, monkeypatch
):
    svmcli("fit", examples / "pima_train.csv", "--probability", "-o", tmp_path / "model.json")
    command = "inspect", tmp_path / "model.json", examples / "pima_test.csv", "--metric", "log-loss"
    expected = report(*command, "--jobs", 1)
    monkeypatch.setattr("svmcli.kernels.tiles.MIN_THREADED_COST", 0)
    monkeypatch.setattr("svmcli.data.batches.MAX_BATCH_ROWS", 50)
    assert report(*command, "--jobs", 2) == expected != report(*command, "--seed", 1)


@pytest.mark.parametrize("options", [[], ["--no-scale"]])
def test_linear_weights_are_listed_by_standardised_size(svmcli, report, examples, tmp_path, options):
    data, model = examples / "pima_train.csv", tmp_path / "model.json"
    w = report("fit", data, "--kernel", "linear", "-o", model, *options)["machines"][0]["w"]
    expected = (pd.read_csv(data).iloc[:, :-1].std(ddof=0) * w).sort_values(key=abs, ascending=False)
    weights = pd.DataFrame(report("inspect", model, data)["weights"])
    assert list(weights.feature) == list(expected.index)
    assert_allclose(weights.standardised, expected)
    text = svmcli("inspect", model, data, "--top", 2, "--plot", tmp_path / "figure.svg").stdout
    assert text.count("and 5 more") == 2 and "the largest 2 of 7" in (tmp_path / "figure.svg").read_text()


def test_unseen_classes_count_as_errors(svmcli, report, examples, tmp_path):
    table, model = pd.read_csv(examples / "penguins.csv"), tmp_path / "model.json"
    svmcli(
        "fit",
        "-",
        "--target",
        "species",
        "-o",
        model,
        stdin=table[table.species != "Gentoo"].to_csv(index=False),
    )
    result = report("inspect", model, examples / "penguins.csv")
    assert result["score"] == report("score", model, examples / "penguins.csv")["accuracy"] < 0.7
    assert "'Gentoo'" in result["notes"][-1]


@pytest.mark.parametrize(
    "text, options, code, message",
    [
        ("x,y\n1,a\n5,b\n", "--metric r2", 2, "takes --metric accuracy"),
        ("x,y\n1,a\n5,b\n", "--metric log-loss", 2, "--probability"),
        ("x,y\n1,a\n5,a\n", "--metric auc", 1, "lack a class"),
        ("x,y\n1,a\n", "", 1, "at least 2 rows"),
        ("x\n1\n5\n", "", 1, "'y'"),
    ],
)
def test_errors_name_the_cause(svmcli, tmp_path, text, options, code, message):
    svmcli("fit", "-", "-o", tmp_path / "model.json", stdin="x,y\n1,a\n2,a\n4,b\n6,b\n")
    assert (
        message
        in svmcli("inspect", tmp_path / "model.json", "-", *options.split(), stdin=text, code=code).stderr
    )


def test_a_precomputed_kernel_has_no_importances(svmcli, examples):
    directory = examples.parents[1] / "tests" / "models" / "v1"
    assert (
        "--row" in svmcli("inspect", directory / "gram-nusvc.json", directory / "gram.input", code=1).stderr
    )
