"""The estimators in scikit-learn's tools, on data frames, and to and from the command line."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmcli.errors import DataError, NotReachedError, OptionError
from svmcli.estimators import BPM, RN, RVC, RVR, SVC, SVR, NuSVC, NuSVR, OneClassSVM, load


@pytest.fixture(scope="module")
def penguins(examples):
    """A table with text columns and missing values."""
    return pd.read_csv(examples / "penguins.csv")[::3].reset_index(drop=True)


@pytest.fixture(scope="module")
def blobs():
    y = np.arange(60) % 3
    return np.random.default_rng(0).normal(size=(60, 3)) + y[:, None], y


def parse_output(result):
    return pd.read_csv(io.StringIO(result.stdout))


@pytest.mark.parametrize(
    "estimator, target, options",
    [
        (SVC(C=3, class_weight={"Adelie": 2}), "species", "-C 3 --class-weight Adelie=2"),
        (SVC(kernel="linear", bias=False), "year", "--kind svc --kernel linear --no-bias"),
        (NuSVC(nu=0.2, probability=True), "species", "--kind nu-svc --nu 0.2 --probability"),
        (RVC(), "species", "--kind rvm"),
        (BPM(seed=3), "species", "--kind bpm --seed 3"),
        (SVR(loss="huber", delta=0.5), "year", "--kind svr --loss huber --delta 0.5"),
        (NuSVR(scale=False), "year", "--kind nu-svr --no-scale"),
        (RN(lam=0.01, operator="sobolev"), "year", "--kind rn --lambda 0.01 --operator sobolev"),
        (RVR(), "year", "--kind rvm"),
        (OneClassSVM(nu=0.1), None, "--kind one-class --nu 0.1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_model_files_equal_those_of_the_command_line(svmcli, tmp_path, penguins, estimator, target, options):
    data, cli_path, python_path = (tmp_path / name for name in ("data.csv", "cli.json", "python.json"))
    table = (
        penguins.assign(year=penguins.year + np.linspace(0, 1, len(penguins)))
        if estimator.task == "regression"
        else penguins
    )
    x, y = (table.drop(columns=target), table[target]) if target else (table, None)
    pd.concat([x, y], axis=1).to_csv(data, index=False)
    fitted = clone(estimator).set_params(missing="mean").fit(x, y)
    fitted.save(python_path)
    svmcli(
        "fit",
        data,
        "-o",
        cli_path,
        "--missing",
        "mean",
        *options.split(),
        *(["--target", target] if target else []),
    )
    assert python_path.read_bytes() == cli_path.read_bytes()

    loaded = load(cli_path)
    assert type(loaded) is type(estimator)
    expected = parse_output(svmcli("predict", python_path, data)).prediction
    assert list(loaded.predict(table[table.columns[::-1]])) == pytest.approx(list(expected))
    assert_array_equal(loaded.predict(x), pickle.loads(pickle.dumps(fitted)).predict(x))


@pytest.mark.parametrize(
    "estimator", [SVR(kernel="poly", degree=2, scale=False), RN(operator="sobolev", lam=0.1)]
)
def test_a_loaded_estimator_refits_to_the_same_model(tmp_path, blobs, estimator):
    x, y = blobs
    estimator.fit(x, y).save(tmp_path / "model.json")
    assert_allclose(clone(load(tmp_path / "model.json")).fit(x, y).predict(x), estimator.predict(x))


@settings(max_examples=15)
@given(
    st.one_of(
        st.lists(labels, min_size=2, max_size=3, unique=True)
        for labels in (
            st.integers(-1000, 1000),
            st.integers(-9, 9).map(float),
            st.booleans(),
            st.sampled_from(["007", "07", "a", "B", "nan", "inf", "é"]),
        )
    )
)
def test_label_types_survive_save_and_load(tmp_path_factory, blobs, labels):
    path, x = tmp_path_factory.mktemp("labels") / "model.json", blobs[0]
    fitted = SVC().fit(x, np.resize(labels, len(x)))
    fitted.save(path)
    assert list(map(repr, load(path).classes_.tolist())) == list(map(repr, sorted(labels)))
    assert_array_equal(load(path).predict(x), fitted.predict(x))


def test_a_grid_may_span_kernels_and_losses(blobs):
    grid = {
        "svr__kernel": ["linear", "rbf"],
        "svr__gamma": [0.1],
        "svr__loss": ["epsilon", "huber"],
        "svr__epsilon": [0.1],
    }
    search = GridSearchCV(make_pipeline(StandardScaler(), SVR()), grid, cv=2, error_score="raise").fit(*blobs)
    assert len(set(search.cv_results_["mean_test_score"])) == 4
    assert search.best_score_ > 0.4


def test_grid_search_with_a_precomputed_kernel(blobs):
    (x, y), grid = blobs, {"C": [0.1, 10]}
    precomputed = GridSearchCV(SVC(kernel="precomputed"), grid, cv=3).fit(rbf_kernel(x, gamma=0.5), y)
    computed = GridSearchCV(SVC(gamma=0.5, scale=False), grid, cv=3).fit(x, y)
    assert_array_equal(precomputed.cv_results_["mean_test_score"], computed.cv_results_["mean_test_score"])


def test_attributes_reproduce_the_decision_values(blobs):
    x, y = blobs[0] * [1, 50, 0.1] + 20, blobs[1] > 0
    linear, rbf = SVC(kernel="linear").fit(x, y), SVC(gamma=0.3).fit(x, y)
    assert_allclose(x @ linear.coef_[0] + linear.intercept_, linear.decision_function(x))
    scale = StandardScaler().fit(x).transform
    kernel = rbf_kernel(scale(x), scale(rbf.support_vectors_), gamma=0.3)
    assert_allclose(kernel @ rbf.dual_coef_[0] + rbf.intercept_, rbf.decision_function(x))
    assert not hasattr(rbf, "coef_")


def test_support_indices_include_dropped_rows(blobs):
    x, y = blobs[0].copy(), blobs[1]
    x[1, 0] = np.nan
    fitted = SVC(missing="drop").fit(x, y, sample_weight=np.arange(60) > 0)
    assert_array_equal(x[fitted.support_], fitted.support_vectors_)
    assert "Left out 1 row" in fitted.notes_[0]


def test_sparse_and_dense_rows_are_interchangeable(blobs):
    x, y = blobs
    expected = SVC().fit(x, y).decision_function(csr_matrix(x))
    assert_allclose(SVC().fit(csr_matrix(x), y).decision_function(x), expected, atol=1e-8)


@pytest.mark.parametrize("estimator", [SVC(probability=True), RVC()], ids=repr)
def test_the_prediction_is_the_most_probable_class(blobs, estimator):
    x, y = blobs
    probabilities = estimator.fit(x, y + 5).predict_proba(x)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(estimator.predict(x), probabilities.argmax(axis=1) + 5)
    assert probabilities[np.arange(60), y].mean() > 0.5


def test_probability_must_be_set_before_fit(blobs):
    fitted = SVC().fit(*blobs)
    assert not hasattr(fitted, "predict_proba")
    with pytest.raises(OptionError, match="fit it again"):
        fitted.set_params(probability=True).predict_proba(blobs[0])


def test_rvr_predictive_std_matches_the_noise():
    x = np.linspace(-5, 5, 150)[:, None]
    y = np.sin(x[:, 0]) + np.random.default_rng(0).normal(0, 0.2, 150)
    means, predictive_stds = RVR(gamma=3).fit(x, y).predict(x, return_std=True)
    assert_allclose(means, np.sin(x[:, 0]), atol=0.2)
    assert_allclose(predictive_stds, 0.2, rtol=0.2)


@pytest.mark.parametrize("missing", ["drop", "error"])
def test_an_unseen_category_raises_instead_of_dropping_the_row(penguins, missing):
    x, y = penguins.dropna().drop(columns="species"), penguins.dropna().species
    with pytest.raises(DataError, match="'island'.*'Atlantis'"):
        SVC(missing=missing).fit(x, y).predict(x.assign(island="Atlantis"))


def test_an_unseen_category_sets_no_indicator_by_default(penguins):
    x, y = penguins.dropna()[["island", "year"]], penguins.dropna().species
    encoded = pd.get_dummies(x, dtype=float).assign(year=x.year - 2008.0)
    expected = SVC(scale=False).fit(encoded.to_numpy(), y).decision_function([[0, 0, 0, 0]])
    actual = (
        SVC(scale=False).fit(x, y).decision_function(pd.DataFrame({"island": ["Atlantis"], "year": 2008}))
    )
    assert_allclose(actual, expected, atol=1e-7)


def test_class_weights_may_name_an_absent_class_but_not_misspell_one(blobs):
    SVC(class_weight={0: 1, 1: 2, 2: 1, 3: 5}).fit(*blobs)
    with pytest.raises(OptionError, match="not a class"):
        SVC(class_weight={7: 2}).fit(*blobs)


@pytest.mark.parametrize(
    "options",
    [
        {"C": -1},
        {"C": 1, "lam": 1},
        {"kernel": "cubic"},
        {"gamma": "wide"},
        {"jobs": 0},
        {"memory": None},
        {"missing": "no"},
    ],
)
def test_invalid_arguments_raise_option_error(blobs, options):
    with pytest.raises(OptionError):
        SVC(**options).fit(*blobs)


def test_time_limit_applies_to_fit_but_not_to_predict(blobs, monkeypatch):
    with pytest.raises(NotReachedError):
        SVC(time_limit=1e-9).fit(*blobs)
    fitted = SVC(time_limit=1000).fit(*blobs)
    monkeypatch.setattr("svmcli.utils.runtime.time.time", lambda: 1e18)
    assert fitted.score(*blobs) > 0.7


def test_save_before_fit_raises(tmp_path):
    with pytest.raises(NotFittedError):
        SVC().save(tmp_path / "model.json")


def test_without_scikit_learn_the_error_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import svmcli.estimators"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError" in result.stderr and ".[sklearn]" in result.stderr
