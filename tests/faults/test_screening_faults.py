"""Columns that are kept, excluded, rejected or left unscaled under default settings."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_svmlight_files

from svmcli.data.dataset import build_dataset, load_dataset
from svmcli.data.scaling import Scaling
from svmcli.data.sentinels import find_sentinels
from svmcli.errors import DataError
from svmcli.estimators import SVC, SVR
from svmcli.options import ColumnOptions, ReadOptions

DATA = Path(__file__).parent / "data"


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture
def load_frame(tmp_path):
    def load_frame(frame, task=None, **options):
        frame.to_csv(tmp_path / "data.csv", index=False)
        return load_dataset(str(tmp_path / "data.csv"), ReadOptions(), ColumnOptions(**options), task)

    return load_frame


def make_frame(row_count=120):
    random = np.random.default_rng(0)
    return pd.DataFrame({"f": random.normal(size=row_count), "y": random.normal(size=row_count)})


def test_one_class_keeps_a_constant_column(svmcli, model_path):
    svmcli("fit", DATA / "one_class_constant.csv", "--kind", "one-class", "--nu", 0.1, "-o", model_path)
    output = svmcli("predict", model_path, DATA / "one_class_constant_new.csv", "--decision").stdout
    predictions = pd.read_csv(io.StringIO(output))
    assert predictions["prediction"].tolist() == [1, -1]
    assert_allclose(predictions["decision"], [0.122234, -1.085846], atol=1e-6)


def test_one_class_keeps_a_constant_text_column(svmcli, model_path):
    training = pd.read_csv(DATA / "one_class_constant.csv").assign(alarms="none").to_csv(index=False)
    svmcli("fit", "-", "--kind", "one-class", "--nu", 0.1, "-o", model_path, stdin=training)
    output = svmcli(
        "predict", model_path, "-", stdin="f1,f2,alarms\n-0.06,1.74,none\n-0.06,1.74,fire\n"
    ).stdout
    assert pd.read_csv(io.StringIO(output))["prediction"].tolist() == [1, -1]


def test_sentinel_is_an_error_whose_advice_works(svmcli, report, model_path):
    error = svmcli("fit", DATA / "sentinel.csv", code=1).stderr
    assert "--na -200" in error
    assert "--keep-sentinels" in error
    svmcli("fit", DATA / "sentinel.csv", "--na", "-200", "-o", model_path)
    assert report("score", model_path, DATA / "sentinel_new.csv")["rmse"] == pytest.approx(0.0145, abs=1e-4)
    svmcli("fit", DATA / "sentinel.csv", "--keep-sentinels")


@pytest.mark.parametrize("column", ["f", "y"])
def test_sentinel_in_a_feature_or_target(load_frame, column):
    frame = make_frame()
    frame.loc[[3, 50], column] = -999
    with pytest.raises(DataError, match=f"line 5, column '{column}': -999 .* 2 rows"):
        load_frame(frame)
    for x in (frame[["f"]], frame[["f"]].to_numpy()):
        with pytest.raises(DataError, match=r"row 4.*-999.*keep_sentinels"):
            SVR().fit(x, frame["y"])


def test_single_extreme_value_is_data_for_one_class_and_in_a_target(load_frame):
    frame = make_frame()
    frame.loc[3, "y"] = 999
    assert load_frame(frame).y.max() == 999
    assert load_frame(frame, "unsupervised").x.max() == 999
    assert build_dataset(frame.to_numpy(), None, None, "unsupervised").x.max() == 999
    with pytest.raises(DataError, match="na='999'"):
        load_frame(frame, target="f")
    frame.loc[50, "y"] = 999
    with pytest.raises(DataError, match="na='999'"):
        load_frame(frame, "unsupervised")


RANDOM = np.random.default_rng(0)
AGES = RANDOM.integers(18, 66, 300)
RATINGS = RANDOM.integers(1, 6, 300)
AMOUNTS = RANDOM.lognormal(8, 1, 300).round()
ZERO_INFLATED = AMOUNTS * (RANDOM.random(300) < 0.1)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (AGES, [-1]),
        (AGES, [99]),
        (AGES, [-999, 9999]),
        (AGES / 7, [999.9]),
        (AGES - 40, [-200]),
        (RATINGS, [98, 99]),
        (RATINGS, [-99]),
        (AMOUNTS, [-999]),
        (AMOUNTS, [9999999]),
        (AGES / 100, [-1]),
        (AGES, [1e20]),
    ],
)
def test_sentinels_are_found(values, codes):
    assert find_sentinels(np.r_[values, np.repeat(codes, 6), np.nan].astype(float)) == codes


@pytest.mark.parametrize(
    "values",
    [
        np.minimum(AGES * 2, 99),
        np.minimum(AMOUNTS, 9999),
        ZERO_INFLATED,
        np.r_[ZERO_INFLATED, [99999] * 4],
        np.r_[AGES + 1000, [0] * 50],
        RATINGS - 2,
        np.sign(AGES - 40.5),
        (RATINGS > 2) * 99,
        10.0 ** (RATINGS - 2),
        np.maximum(RANDOM.normal(size=300), -1),
        np.r_[AGES, 2150],
    ],
)
def test_ordinary_columns_have_no_sentinels(values):
    assert find_sentinels(values.astype(float)) == []


def test_sparse_text_features_keep_their_scale(svmcli, report, model_path):
    svmcli("fit", DATA / "tfidf.txt", "--kernel", "linear", "-o", model_path)
    assert report("score", model_path, DATA / "tfidf_new.txt")["accuracy"] == pytest.approx(257 / 300)
    x, y, new_x, new_y = load_svmlight_files([DATA / "tfidf.txt", DATA / "tfidf_new.txt"])
    for rows in (x, x.toarray()):
        assert SVC(kernel="linear").fit(rows, y).score(new_x, new_y) == pytest.approx(257 / 300)


def test_narrow_libsvm_file_keeps_its_scale(tmp_path):
    counts = np.random.default_rng(0).poisson(0.2, (60, 50))
    lines = [
        f"{i % 2} " + " ".join(f"{j + 1}:{v}" for j, v in enumerate(row) if v) for i, row in enumerate(counts)
    ]
    (tmp_path / "counts.txt").write_text("\n".join(lines))
    dataset = load_dataset(str(tmp_path / "counts.txt"), ReadOptions(), ColumnOptions(), None)
    assert Scaling.fit(dataset, True).is_identity


def test_measurement_among_sparse_features_is_scaled():
    x = np.c_[AMOUNTS, np.eye(48)[AGES - 18]]
    scaling = Scaling.fit(build_dataset(sparse.csr_array(x), None, None, "unsupervised"), True)
    assert_allclose(scaling.scale, [AMOUNTS.std(), *np.ones(48)])


@pytest.mark.parametrize(
    "counter",
    [np.arange(120), np.arange(1001, 1121), np.arange(120, 0, -1), np.delete(np.arange(123), [5, 9, 70])],
)
@pytest.mark.parametrize("index", [0, 1])
def test_row_counter_is_excluded_under_any_name(load_frame, counter, index):
    frame = make_frame()
    frame.insert(index, "foo", counter)
    assert load_frame(frame).schema.feature_names == ("f",)
    assert load_frame(frame, features=("foo", "f")).schema.feature_names == ("foo", "f")


def test_counter_is_kept_as_the_only_feature_or_a_time_index(load_frame):
    frame = make_frame()
    assert load_frame(frame.assign(f=np.arange(120))).schema.feature_names == ("f",)
    for name in ("t", "day", "x"):
        assert load_frame(frame.assign(**{name: np.arange(120)}), target="y").schema.feature_names == (
            "f",
            name,
        )


@pytest.mark.parametrize(("name", "template"), [("patient_id", "{}"), ("Subject", "{}"), ("who", "P{:03}")])
def test_repeated_key_is_excluded_and_groups_the_rows(load_frame, name, template):
    frame, codes = make_frame(), np.arange(120) % 30
    frame.insert(1, name, [template.format(code) for code in codes])
    for options in ({}, {"ignore": (name,)}, {"features": ("f",)}):
        dataset = load_frame(frame, **options)
        assert dataset.schema.feature_names == ("f",)
        assert dataset.groups.tolist() == codes.tolist()
    assert load_frame(frame, categorical=(name,)).groups is None


def test_key_with_few_values_stays_a_feature(load_frame):
    dataset = load_frame(make_frame().assign(store_id=np.arange(120) % 4), target="y")
    assert (dataset.schema.feature_names, dataset.groups) == (("f", "store_id"), None)


def test_rows_without_a_key_are_separate_groups(load_frame):
    keys = [f"P{index % 30:03}" for index in range(118)]
    groups = load_frame(make_frame().assign(patient=[*keys, "", ""]), target="y").groups
    assert np.unique(groups, return_counts=True)[1].tolist() == [4] * 28 + [3, 3, 1, 1]
