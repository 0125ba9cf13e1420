"""A user's formulation in the estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from formulations import huber
from svmcli.errors import OptionError
from svmcli.estimators import SVC, SVR, load

X = np.random.default_rng(0).normal(size=(24, 2))
Y = X[:, 0] + X[:, 1] ** 2
PINBALL = """
import pathlib
import cvxpy as cp
from formulations import Primal

pathlib.Path(__file__).with_name("executed").touch()
TASK = "regression"

def primal(phi, y, c, bias=True, tau=0.5):
    w, b = cp.Variable(phi.shape[1]), cp.Variable()
    residual = y - phi @ w - b
    loss = cp.maximum(tau * residual, (tau - 1) * residual)
    return Primal(cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + c @ loss)), w, b)
"""


@pytest.fixture
def pinball_path(tmp_path):
    (tmp_path / "pinball.py").write_text(PINBALL)
    return tmp_path / "pinball.py"


def test_grid_search_varies_a_parameter_of_the_file(pinball_path):
    taus, estimator = [0.2, 0.7], SVR(formulation=pinball_path, C=2)
    actual = GridSearchCV(estimator, {"formulation_params__tau": taus}, cv=2, error_score="raise").fit(X, Y)
    expected = GridSearchCV(SVR(loss="quantile", C=2), {"quantile": taus}, cv=2).fit(X, Y)
    assert_allclose(actual.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], atol=1e-3)
    assert estimator.formulation_params is None


def test_a_module_can_be_cloned_and_pickled():
    estimator = clone(SVR(formulation=huber, formulation_params={"delta": 0.2}, C=1))
    assert estimator.formulation is huber
    restored = pickle.loads(pickle.dumps(estimator.fit(X, Y)))
    expected = SVR(loss="huber", delta=0.2, C=1).fit(X, Y).predict(X)
    assert_allclose(restored.predict(X), expected, atol=1e-5)
    assert_allclose(clone(restored).fit(X, Y).predict(X), expected, atol=1e-5)


def test_a_loaded_model_never_executes_the_file(pinball_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted = SVR(formulation="pinball.py", formulation_params={"tau": 0.8}).fit(X, Y)
    fitted.save("model.json")
    (tmp_path / "executed").unlink()
    loaded = load("model.json")
    assert_array_equal(loaded.predict(X), fitted.predict(X))
    with pytest.raises(OptionError, match="set formulation"):
        clone(loaded).fit(X, Y)
    assert not (tmp_path / "executed").exists()
    assert_array_equal(loaded.set_params(formulation=pinball_path).fit(X, Y).predict(X), fitted.predict(X))


@pytest.mark.parametrize(
    "estimator, message",
    [
        (SVC(), "TASK = 'regression'"),
        (SVR(loss="huber"), "remove loss='huber'"),
        (SVR(formulation_params={"tao": 1}), "no parameter 'tao'"),
        (SVR(formulation_params=[1]), "must be a dictionary"),
    ],
)
def test_conflicting_arguments_are_named(pinball_path, estimator, message):
    with pytest.raises(OptionError, match=message):
        estimator.set_params(formulation=pinball_path).fit(X, Y > 1)


def test_a_classifier_passes_its_data_frame_as_columns(examples):
    frame = pd.DataFrame({"u": X[:, 0], "v": X[:, 1], "group": np.where(X[:, 0] > 0, "a", "b")})
    path, parameters = examples.parent / "formulations" / "fair_svm.py", {"column": "group", "limit": 0.01}
    decisions = (
        SVC(formulation=path, formulation_params=parameters).fit(frame, Y > 1).decision_function(frame)
    )
    group_means = pd.Series(decisions).groupby(frame.group).mean()
    assert np.abs(group_means - decisions.mean()).max() == pytest.approx(0.01, abs=1e-5)
