"""scikit-learn's conventional arguments and attributes, and the keywords for decision rules and features."""

import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, random_array
from sklearn import svm
from sklearn.base import clone
from sklearn.feature_selection import RFE
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.model_selection import cross_val_score

from svmcli.errors import LimitError, ModelError
from svmcli.estimators import BPM, RN, RVC, RVR, SVC, SVR, NuSVC, OneClassSVM, load

RANDOM = np.random.default_rng(0)
CLASSES = np.arange(60) % 5 % 3
X = RANDOM.normal(size=(60, 3)) + CLASSES[:, None]
BINARY = (CLASSES == 2) * 7


def save_and_load(estimator, tmp_path):
    estimator.save(tmp_path / "model.json")
    return load(tmp_path / "model.json")


def test_random_state_selects_the_seed():
    def predict(**arguments):
        return SVC(probability=True, **arguments).fit(X, BINARY).predict_proba(X)

    assert_array_equal(predict(random_state=None), predict(seed=0))
    assert_array_equal(predict(random_state=np.int64(5), seed=1), predict(seed=5))
    state = np.random.RandomState(3)
    first, second = predict(random_state=state), predict(random_state=state)
    assert_array_equal(first, predict(random_state=np.random.RandomState(3)))
    assert np.abs(first - second).max() > 1e-4


def test_cache_size_overrides_memory():
    assert_allclose(SVC(cache_size=1).fit(X, CLASSES).intercept_, SVC().fit(X, CLASSES).intercept_)
    with pytest.raises(LimitError):
        RN(operator="ridge", cache_size=0.001).fit(X, CLASSES)


def test_only_verbose_prints(capsys, monkeypatch):
    monkeypatch.setattr("svmcli.estimators.progress.PROGRESS_INTERVAL_SECONDS", 0)
    SVC().fit(X, BINARY)
    assert capsys.readouterr().out == ""
    fitted = SVC(verbose=1).fit(X, BINARY)
    assert f"[SVC] {len(fitted.support_)} vectors in " in capsys.readouterr().out
    pickle.loads(pickle.dumps(BPM(verbose=True).fit(X[:10], BINARY[:10])))
    assert "[BPM] billiard" in capsys.readouterr().out


@pytest.mark.parametrize(
    "estimator, shape",
    [(SVC(), (3,)), (NuSVC(nu=0.3), (3,)), (RVC(), (3,)), (BPM(), (3,))]
    + [(estimator, ()) for estimator in (SVR(), RN(), RVR(), OneClassSVM())],
    ids=repr,
)
def test_n_iter_has_the_shape_of_scikit_learn(estimator, shape, tmp_path):
    assert not hasattr(estimator, "n_iter_")
    counts = estimator.fit(X[:20], CLASSES[:20]).n_iter_
    assert np.shape(counts) == shape and np.min(counts) >= 1
    assert_array_equal(save_and_load(estimator, tmp_path).n_iter_, counts)


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 3.0}])
def test_class_weight_attribute_equals_scikit_learn(class_weight):
    actual, expected = (cls(class_weight=class_weight).fit(X, CLASSES) for cls in (SVC, svm.SVC))
    assert_allclose(actual.class_weight_, expected.class_weight_)


@pytest.mark.parametrize(
    "name, arguments", [("SVC", {}), ("SVR", {"C": 1, "epsilon": 0.1}), ("OneClassSVM", {})]
)
@pytest.mark.parametrize("convert", [np.asarray, csr_array, pd.DataFrame])
def test_callable_kernel_equals_scikit_learn(name, arguments, convert):
    weights, method = np.arange(40) % 3, "predict" if name == "SVR" else "decision_function"
    actual = globals()[name](kernel=laplacian_kernel, **arguments).fit(convert(X[:40]), CLASSES[:40], weights)
    expected = getattr(svm, name)(kernel=laplacian_kernel, tol=1e-9, **arguments)
    expected.fit(X[:40][weights > 0], CLASSES[:40][weights > 0], weights[weights > 0])
    restored = pickle.loads(pickle.dumps(actual))
    assert_allclose(getattr(restored, method)(convert(X[40:])), getattr(expected, method)(X[40:]), atol=1e-4)


def count_shared_letters(left, right):
    return [[len(set(a) & set(b)) for b in right] for a in left]


def test_callable_kernel_takes_any_rows_but_cannot_be_saved(tmp_path):
    words, labels = ["ab", "abc", "bca", "ac", "xy", "xyz", "zy", "zx"], [0] * 4 + [1] * 4
    estimator = SVC(kernel=count_shared_letters)
    assert cross_val_score(estimator, words, labels, cv=2, error_score="raise").min() == 1
    assert estimator.fit(words, labels).predict(["zzx", "cab"]).tolist() == [1, 0]
    with pytest.raises(ModelError, match="callable kernel"):
        estimator.save(tmp_path / "model.json")
    assert not any(tmp_path.iterdir())


def test_callable_kernel_keeps_its_own_training_rows():
    x = X.copy()
    fitted = SVC(kernel=laplacian_kernel).fit(x, BINARY)
    expected, x[:] = fitted.decision_function(X), 0
    assert_array_equal(fitted.decision_function(X), expected)
    with pytest.raises(ValueError, match="2 features"):
        fitted.predict(X[:, :2])


@pytest.mark.parametrize(
    "estimator, column",
    [
        (SVC(probability=True, threshold=0.2), 1),
        (RVC(positive=0, threshold=0.9), 0),
        (SVC(threshold=-0.8), None),
    ],
    ids=repr,
)
def test_threshold_sets_the_labels_and_survives_save_and_load(estimator, column, tmp_path):
    loaded = save_and_load(estimator.fit(X, BINARY), tmp_path)
    scores = estimator.decision_function(X) if column is None else estimator.predict_proba(X)[:, column]
    expected = np.where((scores > estimator.threshold) == (column != 0), 7, 0)
    assert_array_equal(loaded.predict(X), expected)
    assert (expected != clone(estimator).set_params(threshold=None).fit(X, BINARY).predict(X)).any()
    assert loaded.get_params() == estimator.get_params()


@pytest.mark.parametrize("cls", [SVR, RVR])
def test_log_equals_transforming_the_array(cls, tmp_path):
    y, x = X[:, 0] + X[:, 1] ** 2 / 4, np.c_[np.exp(X[:, 0]), X[:, 1:]]
    loaded = save_and_load(cls(log=["x1", "y"]).fit(x, np.exp(y)), tmp_path)
    assert_allclose(loaded.predict(x), np.exp(cls().fit(X, y).predict(X)), rtol=1e-4)
    assert loaded.log == ("x1", "y")


def test_calendar_and_date_format_survive_save_and_load(tmp_path):
    dates = pd.date_range("2020-01-01", periods=90)
    x, y = pd.DataFrame({"day": dates.strftime("%d/%m/%Y")}), (dates.day_of_week > 4) * 1.0
    loaded = save_and_load(SVR(calendar="day", date_format="%d/%m/%Y").fit(x[::2], y[::2]), tmp_path)
    assert (loaded.calendar, loaded.date_format) == (("day",), "%d/%m/%Y")
    assert loaded.score(x[1::2], y[1::2]) > 0.5 > SVR().fit(x[::2], y[::2]).score(x[1::2], y[1::2])


def test_squared_loss_is_the_ridge_classifier():
    actual = SVC(loss="squared", kernel="linear", C=0.25, scale=False).fit(X, BINARY)
    assert_allclose(
        actual.decision_function(X), RidgeClassifier(2).fit(X, BINARY).decision_function(X), atol=1e-6
    )


@pytest.mark.parametrize("name, kernel", [("poly", "poly"), ("laplacian", laplacian_kernel)])
def test_network_without_bias_is_kernel_ridge_at_its_default_gamma(name, kernel):
    actual = RN(kernel=kernel, C=0.25, gamma=1 / 3, bias=False, scale=False).fit(X[:40], CLASSES[:40])
    expected = KernelRidge(2, kernel=name).fit(X[:40], CLASSES[:40])
    assert_allclose(actual.predict(X[40:]), expected.predict(X[40:]), atol=1e-6)


def test_bool_columns_of_get_dummies_are_single_features(examples):
    table = pd.read_csv(examples / "penguins.csv").dropna()[::4]
    x, y = (
        pd.get_dummies(table.drop(columns="species")).assign(rare=np.arange(len(table)) == 0),
        table.species,
    )
    estimator = SVC(kernel="linear")
    assert_allclose(estimator.fit(x, y).coef_, clone(estimator).fit(x.to_numpy(float), y).coef_, atol=1e-9)
    assert RFE(estimator, n_features_to_select=3, step=4).fit(x, y).support_.sum() == 3
    selector = RFE(estimator, n_features_to_select=3, step=4, importance_getter="scaled_coef_")
    assert "bill_length_mm" in selector.fit(x, y).get_feature_names_out()
    actual, expected = (cross_val_score(estimator, rows, y, cv=3) for rows in (x, x.to_numpy(float)))
    assert_allclose(actual, expected, equal_nan=False)


@pytest.mark.parametrize("arguments", [{"kernel": "linear"}, {"gamma": "scale"}, {"gamma": "auto"}], ids=str)
def test_wide_sparse_input_keeps_its_columns(arguments, tmp_path):
    x = csr_array(
        random_array((60, 10_100), density=1e-3, rng=0) + csr_array(np.c_[X, np.zeros((60, 10_097))])
    )
    actual = save_and_load(SVC(scale=False, **arguments).fit(x[:40], BINARY[:40]), tmp_path)
    expected = svm.SVC(tol=1e-9, **arguments).fit(x[:40].toarray(), BINARY[:40])
    assert_allclose(actual.decision_function(x[40:]), expected.decision_function(x[40:].toarray()), atol=1e-3)
    assert_array_equal(actual.support_vectors_.toarray(), x[actual.support_].toarray())
    if "kernel" in arguments:
        assert_allclose(csr_array(actual.coef_).toarray(), expected.coef_, atol=1e-4)


@pytest.mark.filterwarnings("error")
def test_numpy_scalars_integer_switches_and_none_give_the_same_model_file(tmp_path):
    expected = SVC(C=2, gamma=0.5, threshold=0.25, class_weight={7: 2}, bias=False, probability=True)
    actual = SVC(
        C=np.int64(2),
        gamma=np.float32(0.5),
        threshold=np.float32(0.25),
        class_weight={7: np.float32(2)},
        bias=0,
        probability=np.True_,
        keep_sentinels=0,
        solver=None,
        form=None,
    )
    expected.fit(X, BINARY).save(tmp_path / "expected.json")
    assert save_and_load(actual.fit(X, BINARY), tmp_path).bias is False
    assert (tmp_path / "model.json").read_bytes() == (tmp_path / "expected.json").read_bytes()


@pytest.mark.parametrize(
    ("name", "value"), [("scale", "no"), ("keep_sentinels", "no"), ("class_weight", [1, 2]), ("C", "1")]
)
def test_argument_of_the_wrong_type_is_named_with_its_value(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be") as error:
        SVC(**{name: value}).fit(X, BINARY)
    assert str(error.value).endswith(f"not {value!r}.")


def test_linear_kernel_ignores_rank():
    actual, expected = (SVC(kernel="linear", rank=rank).fit(X, BINARY) for rank in (2, None))
    assert_array_equal(actual.coef_, expected.coef_)


def test_low_rank_multiclass_estimator_lacks_dual_coef():
    assert not hasattr(SVC(rank=10).fit(X, CLASSES), "dual_coef_")


def test_overlapping_validation_leaves_the_warning_filters_unchanged():
    """If the second call starts within the first, it also ends after it."""
    first_started, second_started, first_finished = (threading.Event() for _ in range(3))

    class BlockingArray:
        def __init__(self, started, resume):
            self.started, self.resume = started, resume

        def __array__(self, dtype=None, copy=None):
            self.started.set()
            self.resume.wait(timeout=0.2)
            return X

    estimator, expected = SVC().fit(X, BINARY), list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(estimator.predict, BlockingArray(first_started, second_started))
        first.add_done_callback(lambda _: first_finished.set())
        first_started.wait(timeout=10)
        second = pool.submit(estimator.predict, BlockingArray(second_started, first_finished))
        assert_array_equal(first.result(), second.result())
    assert warnings.filters == expected
