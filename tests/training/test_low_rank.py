import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge

from svmcli.estimators import RN, SVC, SVR, load

X = np.random.default_rng(0).normal(size=(1500, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]


@pytest.mark.parametrize("memory", [2000, 0.1], ids=["stored", "implicit"])
@pytest.mark.parametrize(
    "estimator, reference, y",
    [
        (SVC(C=1.0), svm.SVC(kernel="linear", tol=1e-6), Y > 0),
        (SVR(C=1.0, epsilon=0.3), svm.SVR(kernel="linear", epsilon=0.3, tol=1e-6), Y),
        (RN(C=1.0), Ridge(alpha=0.5), Y),
    ],
    ids=["svc", "svr", "rn"],
)
def test_the_model_is_a_linear_machine_on_its_landmarks(estimator, reference, y, memory, tmp_path):
    estimator.set_params(rank=30, gamma=0.3, scale=False, tol=1e-6, memory=memory).fit(X, y)
    assert len(estimator.support_vectors_) == 30
    features = Nystroem(gamma=0.3, n_components=30).fit(estimator.support_vectors_)
    reference.fit(features.transform(X), y)
    estimator.save(tmp_path / "model.json")
    method = "decision_function" if y.dtype == bool else "predict"
    actual = getattr(load(tmp_path / "model.json"), method)(X + 0.1)
    assert_allclose(actual, getattr(reference, method)(features.transform(X + 0.1)), atol=1e-3)


def test_a_rank_above_the_row_count_gives_the_exact_machine():
    exact, low_rank = (SVR(rank=rank, gamma=2.0).fit(X[:80], Y[:80]).predict(X) for rank in (None, 500))
    assert_allclose(low_rank, exact, atol=1e-6)


def test_all_class_pairs_share_the_landmarks(svmcli, report, examples, tmp_path):
    path, model = examples / "penguins.csv", tmp_path / "model.json"
    assert "approximate kernel" in " ".join(svmcli("fit", path, "--rank", 20).stdout.split())
    svmcli("tune", path, "--rank", 20, "-C", "1,10", "--gamma", 0.1, "-o", model)
    assert len(load(model).support_vectors_) <= 20
    assert json.loads(model.read_text())["model"]["options"]["rank"] == 20
    assert report("score", model, path)["accuracy"] > 0.97


@pytest.mark.parametrize("arguments", ["--rank 0", "--rank 5 --kernel linear", "--rank 5 --kind rvm"])
def test_an_inapplicable_rank_is_an_error(arguments, svmcli, examples):
    assert "--rank" in svmcli("fit", examples / "mcycle.csv", *arguments.split(), code=2).stderr
