"""Exported models, checked against LIBSVM's svm-predict and svm-scale."""

import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

needs_libsvm = pytest.mark.skipif(
    not (shutil.which("svm-predict") and shutil.which("svm-scale")), reason="LIBSVM's tools are not on PATH"
)
EXPORT = ("export", "model.json", "--to", "libsvm")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_table(labels=None, row_count=70, seed=0):
    """Return numeric columns of different scales, with zeros, a categorical column and the target."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 3)) * (rng.random((row_count, 3)) > 0.2)
    shade = rng.choice(["dark", "light"], row_count)
    y = x[:, 0] + np.sin(2 * x[:, 1]) + (shade == "dark") + 0.2 * rng.normal(size=row_count)
    if labels:
        y = np.array(labels)[y.argsort().argsort() * len(labels) // row_count]
    return pd.DataFrame({"a": 3 * x[:, 0], "b": x[:, 1] / 2, "shade": shade, "c": x[:, 2] + 4, "y": y})


def write_tables(labels=None, seed=0):
    make_table(labels, seed=seed).to_csv("train.csv", index=False)
    make_table(labels, 200, seed + 1).to_csv("new.csv", index=False)


def parse_csv(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype={"name": str})


def run_svm_predict(data_path="rows.txt", *options):
    subprocess.run(
        ["svm-predict", *options, data_path, "model.libsvm", "out.txt"], check=True, capture_output=True
    )
    return pd.read_csv("out.txt", sep=" ") if options else np.loadtxt("out.txt")


def run_svm_scale(data_path):
    with open("scaled.txt", "w") as scaled:
        subprocess.run(["svm-scale", "-r", "model.libsvm.range", data_path], check=True, stdout=scaled)
    return "scaled.txt"


def write_libsvm(path, x, y):
    """Write a LIBSVM file independently of the exporter."""
    with open(path, "w") as stream:
        for label, row in zip(y, np.asarray(x, float).tolist(), strict=True):
            print(label, *(f"{index}:{value}" for index, value in enumerate(row, 1) if value), file=stream)


def predict_with_svmcli(svmcli, data="new.csv"):
    """Return svmcli's predictions as LIBSVM labels, and a mask of the rows without a tied vote."""
    predicted = parse_csv(svmcli("predict", "model.json", data, "--decision"))
    legend = parse_csv(svmcli(*EXPORT, "--legend")).query("part == 'label'")
    if legend.empty:
        return predicted.prediction.to_numpy(float), np.ones(len(predicted), bool)
    votes = pd.DataFrame(0, predicted.index, legend.name)
    for name, values in predicted.filter(like="_vs_").items():
        positive, negative = name.removeprefix("decision_").split("_vs_")
        votes[positive] += values > 0
        votes[negative] += values <= 0
    is_untied = votes.eq(votes.max(axis=1), axis=0).sum(axis=1).eq(1).to_numpy() | (len(legend) == 2)
    numbers = dict(zip(legend.name, legend.number, strict=True))
    return predicted.prediction.astype(str).map(numbers).to_numpy(float), is_untied


def assert_same_predictions(svmcli, *options, train="train.csv", new="new.csv"):
    svmcli("fit", train, "-o", "model.json", *options)
    svmcli(*EXPORT, "-o", "model.libsvm")
    svmcli(*EXPORT, "--data", new, "-o", "rows.txt")
    expected, is_untied = predict_with_svmcli(svmcli, new)
    assert is_untied.mean() > 0.8
    assert_allclose(run_svm_predict()[is_untied], expected[is_untied], rtol=1e-9, atol=1e-9)


TWO_CLASSES, FOUR_CLASSES = ("no", "yes"), ("d", "a", "c", "b")


@needs_libsvm
@pytest.mark.parametrize(
    "labels, options",
    [
        (TWO_CLASSES, ""),
        (TWO_CLASSES, "--kernel poly --degree 2 --coef0 0.5 --no-scale"),
        (TWO_CLASSES, "--kernel linear --loss squared-hinge --no-bias"),
        (TWO_CLASSES, "--probability"),
        (TWO_CLASSES, "--threshold 0.4"),
        (TWO_CLASSES, "--probability --positive no --threshold 0.2"),
        (TWO_CLASSES, "--log c"),
        (TWO_CLASSES, "--kind rvm --kernel sigmoid"),
        (TWO_CLASSES, "--kind bpm"),
        (FOUR_CLASSES, ""),
        (FOUR_CLASSES, "--kernel linear"),
        (FOUR_CLASSES, "--kind nu-svc --nu 0.3"),
        (None, "--kind svr"),
        (None, "--kind svr --epsilon 100"),
        (None, "--kind svr --loss quantile --kernel linear"),
        (None, "--kind svr --loss huber --kernel poly"),
        (None, "--kind nu-svr"),
        (None, "--kind rn"),
        (None, "--kind rn --operator ridge --kernel sigmoid"),
        (None, "--kind rn --operator ridge --kernel linear"),
        (None, "--kind rn --operator gaussian --loss epsilon"),
        (None, "--kind rvm"),
        (None, "--kind one-class --nu 0.2"),
    ],
)
def test_svm_predict_agrees(svmcli, labels, options):
    write_tables(labels)
    assert_same_predictions(svmcli, *options.split())


@needs_libsvm
@settings(max_examples=5)
@given(st.lists(st.integers(-(10**9), 10**9), min_size=2, max_size=5, unique=True), st.integers(0, 99))
def test_integer_labels_keep_their_values(svmcli, labels, seed):
    write_tables(labels, seed)
    assert_same_predictions(svmcli, "--kind", "svc", "-C", 10)
    assert set(run_svm_predict()) == set(labels)


@pytest.mark.parametrize("labels", [(0.5, 1.5), (1, 2**31), ("07", "7")])
def test_other_numeric_labels_are_numbered(svmcli, labels):
    write_tables(labels)
    svmcli("fit", "train.csv", "-o", "model.json", "--categorical", "y")
    exported = svmcli(*EXPORT, "--range", "range")
    assert "\nlabel 1 0\n" in exported.stdout
    assert "Labels: 0 is '" in exported.stderr


@needs_libsvm
@pytest.mark.parametrize("labels, tolerance", [(TWO_CLASSES, 1e-6), (FOUR_CLASSES, 5e-3)])
@pytest.mark.parametrize("options", ["--probability", "--probability --kernel linear", "--kind rvm"])
def test_probabilities_match_svm_predict(svmcli, labels, tolerance, options):
    """For more than two classes LIBSVM stops its coupling iteration at a residual of 0.005 / classes."""
    write_tables(labels)
    svmcli("fit", "train.csv", "-o", "model.json", *options.split())
    svmcli(*EXPORT, "-o", "model.libsvm")
    svmcli(*EXPORT, "--data", "new.csv", "-o", "rows.txt")
    expected = (
        parse_csv(svmcli("predict", "model.json", "new.csv", "--probability")).filter(like="p_").to_numpy()
    )
    actual = run_svm_predict("rows.txt", "-b", "1")
    assert_allclose(actual[[str(number) for number in range(len(labels))]], expected, atol=tolerance)
    is_untied = np.diff(np.sort(expected))[:, -1] > 2 * tolerance
    assert_array_equal(actual["labels"][is_untied], expected.argmax(axis=1)[is_untied])


@needs_libsvm
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_the_range_file_scales_raw_rows(svmcli, kernel):
    """svm-scale prints six digits."""
    write_tables()
    svmcli("fit", "train.csv", "-o", "model.json", "--kernel", kernel)
    svmcli(*EXPORT, "-o", "model.libsvm", "--range", "model.libsvm.range")
    indices = parse_csv(svmcli(*EXPORT, "--legend")).name
    new = pd.get_dummies(pd.read_csv("new.csv"), prefix_sep="=")
    write_libsvm("raw.txt", new[indices], new.y)
    assert_allclose(run_svm_predict(run_svm_scale("raw.txt")), predict_with_svmcli(svmcli)[0], atol=1e-4)
    if kernel == "linear":
        assert_allclose(run_svm_predict("raw.txt"), predict_with_svmcli(svmcli)[0], atol=1e-12)


@needs_libsvm
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_wide_sparse_files_give_the_same_predictions(svmcli, kernel):
    rng = np.random.default_rng(0)
    x = rng.random((160, 400)) * (rng.random((160, 400)) < 0.03)
    x[:, :2], x[0, -1], x[-1] = rng.normal(size=(160, 2)), 1, 0
    y = x[:, 0] + x[:, 1] ** 2
    write_libsvm("train.txt", x[:80], y[:80])
    write_libsvm("new.txt", x[80:], y[80:])
    assert_same_predictions(svmcli, "--kernel", kernel, train="train.txt", new="new.txt")
    assert_allclose(run_svm_predict("new.txt"), predict_with_svmcli(svmcli, "new.txt")[0], atol=1e-4)


@needs_libsvm
@pytest.mark.parametrize("labels", [None, FOUR_CLASSES])
def test_a_precomputed_kernel_gives_the_same_predictions(svmcli, labels):
    """The kernel has exact zeros and a subnormal value, which LIBSVM's reader mishandles."""
    train = make_table(labels)
    for name, rows in {"train.csv": train, "new.csv": make_table(labels, seed=1)}.items():
        gram = np.maximum(1 - np.abs(rows.a.to_numpy()[:, None] - train.a.to_numpy()) / 6, 0)
        gram.flat[gram.argmin()] = 1e-310
        pd.DataFrame(gram).add_prefix("k").assign(y=rows.y).to_csv(name, index=False)
    assert_same_predictions(svmcli, "--kernel", "precomputed")


@needs_libsvm
@pytest.mark.parametrize("labels", [None, (1, 2)])
@pytest.mark.parametrize("row_count", [70, 50])
def test_a_precomputed_model_keeps_shuffled_serial_numbers(svmcli, labels, row_count):
    table = make_table(labels)
    gram = np.exp(-(np.subtract.outer(table.a.to_numpy(), table.a.to_numpy()) ** 2) / 8)
    lines = [
        " ".join([str(label), *(f"{index}:{value}" for index, value in enumerate([number, *row]))]) + "\n"
        for number, (label, row) in enumerate(zip(table.y, gram, strict=True), 1)
    ]
    Path("new.txt").write_text("".join(lines))
    Path("train.txt").write_text("".join(np.random.default_rng(0).permutation(lines)[:row_count]))
    assert_same_predictions(svmcli, "--kernel", "precomputed", train="train.txt", new="new.txt")
    assert_allclose(run_svm_predict("new.txt"), predict_with_svmcli(svmcli, "new.txt")[0], atol=1e-9)


@needs_libsvm
def test_a_decision_of_exactly_zero_gives_the_same_label(svmcli):
    write_tables(TWO_CLASSES)
    make_table(TWO_CLASSES).assign(c=1e4).to_csv("new.csv", index=False)
    assert_same_predictions(svmcli, "--no-bias")
    assert not parse_csv(svmcli("predict", "model.json", "new.csv", "--decision")).decision.any()


@needs_libsvm
def test_tied_votes_go_to_the_last_tied_class_as_the_warning_states(svmcli):
    noise = np.random.default_rng(0).normal(size=(560, 2))
    rows = pd.DataFrame(noise, columns=["a", "b"]).assign(y=np.resize(list("pqr"), 560))
    rows[:60].to_csv("train.csv", index=False)
    rows[60:].to_csv("new.csv", index=False)
    assert_same_predictions(svmcli)
    assert set(run_svm_predict()[~predict_with_svmcli(svmcli)[1]]) == {2}
    mismatch_count = np.count_nonzero(run_svm_predict() != predict_with_svmcli(svmcli)[0])
    assert f"In {mismatch_count} rows" in svmcli(*EXPORT, "--data", "new.csv").stderr
    assert "the last tied class" in svmcli(*EXPORT, "-o", "model.libsvm").stderr


@needs_libsvm
def test_missing_values_are_imputed_as_in_predict(svmcli, examples):
    penguins = examples / "penguins.csv"
    assert_same_predictions(svmcli, "--missing", "mean", train=penguins, new=penguins)
    lines = svmcli(*EXPORT, "--data", penguins, "--with-target").stdout.splitlines()
    assert [int(line.split()[0]) for line in lines] == list(
        pd.Categorical(pd.read_csv(penguins).species).codes
    )


@pytest.mark.parametrize(
    "column, cell, expected", [("a", None, "--missing drop"), ("shade", "pink", "'pink' was never seen")]
)
def test_a_row_is_dropped_only_on_request(svmcli, tmp_path, column, cell, expected):
    write_tables()
    svmcli("fit", "train.csv", "-o", "model.json", "--missing", "drop")
    new = make_table()
    new.loc[4, column] = cell
    new.to_csv("new.csv", index=False)
    assert expected in svmcli(*EXPORT, "--data", "new.csv", "-o", "rows.txt", code=1).stderr
    assert not (tmp_path / "rows.txt").exists()
    assert len(svmcli(*EXPORT, "--data", "new.csv", "--missing", "drop").stdout.splitlines()) == len(new) - 1


def test_a_scaled_model_requires_a_range_file(svmcli, tmp_path):
    write_tables()
    svmcli("fit", "train.csv", "-o", "model.json")
    result = svmcli(*EXPORT, code=2)
    assert "--range" in result.stderr and not result.stdout
    assert "svm-scale -r out.range" in svmcli(*EXPORT, "-o", "out").stderr
    assert svmcli(*EXPORT, "--range", "limits").stdout == (tmp_path / "out").read_text()
    assert (tmp_path / "limits").read_text() == (tmp_path / "out.range").read_text()


@pytest.mark.parametrize("options", ["--no-scale", "--kernel linear"])
def test_other_models_need_no_range_file(svmcli, tmp_path, options):
    write_tables()
    model = svmcli("fit", "train.csv", "-o", "-", *options.split()).stdout
    assert svmcli("export", "-", "--to", "libsvm", stdin=model).stdout.startswith("svm_type epsilon_svr\n")
    svmcli("export", "-", "--to", "libsvm", "-o", "out", stdin=model)
    assert not (tmp_path / "out.range").exists()


@pytest.mark.parametrize(
    "options, name",
    [("--kernel laplacian", "laplacian"), ("--kind rn --operator cubic-spline --features a", "cubic-spline")],
)
def test_the_error_names_an_unsupported_kernel(svmcli, tmp_path, options, name):
    write_tables()
    svmcli("fit", "train.csv", "-o", "model.json", *options.split())
    assert f"LIBSVM has no {name} kernel" in svmcli(*EXPORT, "-o", "out", code=1).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "options",
    [
        "-o out --range out",
        "--range -",
        "--range model.json",
        "--legend --data new.csv",
        "-o out --with-target",
    ],
)
def test_conflicting_options_are_rejected(svmcli, options):
    write_tables()
    svmcli("fit", "train.csv", "-o", "model.json")
    assert not svmcli(*EXPORT, *options.split(), code=2).stdout


@needs_libsvm
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_wide_sparse_model_keeps_the_indices_of_its_input(svmcli, kernel):
    rng = np.random.default_rng(0)
    for name, indices in (("train.txt", [3, 700, 90_000]), ("new.txt", [3, 8, 700, 90_000])):
        with open(name, "w") as stream:
            for row in rng.normal(size=(30, len(indices))):
                print(row[0] - row[-1], *map("{}:{}".format, indices, row, strict=True), file=stream)
    assert_same_predictions(svmcli, "--kernel", kernel, train="train.txt", new="new.txt")
    expected = predict_with_svmcli(svmcli, "new.txt")[0]
    assert_allclose(run_svm_predict("new.txt"), expected, rtol=1e-9)


def test_logarithmic_target_is_refused_by_name(svmcli):
    make_table().to_csv("train.csv", index=False)
    svmcli("fit", "train.csv", "--target", "c", "--log", "c", "-o", "model.json")
    assert "--log" in svmcli(*EXPORT, code=1).stderr
