"""The estimators' keyword arguments, and the way that messages name them."""

import inspect
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from svmcli.errors import SvmcliError
from svmcli.estimators import BPM, RN, RVC, RVR, SVC, SVR, NuSVC, NuSVR, OneClassSVM

COMMON = {
    **dict.fromkeys(["gamma", "degree", "coef0", "jobs", "time_limit"]),
    **dict.fromkeys(["random_state", "cache_size", "date_format"]),
    "verbose": False,
    "calendar": (),
    "log": (),
    "kernel": "rbf",
    "scale": True,
    "missing": "mean",
    "keep_sentinels": False,
    "tol": 1e-3,
    "seed": 0,
    "memory": 2000,
}
CLASSIFIER = {"bias": True, "class_weight": None, "decision_function_shape": "ovr"}
CLASSIFIER |= {"positive": None, "threshold": None}
CALIBRATION = {"probability": False, "time_ordered": False}
FORMULATION = {"formulation": None, "formulation_params": None}
SOLVER = {"form": "auto", "route": "auto", "solver": "auto", "rank": None}
COST = {"C": None, "lam": None}
REGRESSOR = COST | SOLVER | {"bias": True}
DEFAULTS = {
    SVC: CLASSIFIER | SOLVER | COST | CALIBRATION | FORMULATION | {"loss": "hinge"},
    NuSVC: CLASSIFIER | SOLVER | CALIBRATION | {"nu": 0.5},
    RVC: CLASSIFIER,
    BPM: CLASSIFIER | COST | CALIBRATION,
    SVR: REGRESSOR | FORMULATION | {"loss": "epsilon", "epsilon": None, "delta": None, "quantile": None},
    NuSVR: REGRESSOR | {"nu": 0.5},
    RN: REGRESSOR | {"kernel": None, "operator": None, "loss": "squared", "epsilon": None},
    RVR: {"bias": True},
    OneClassSVM: SOLVER | {"nu": 0.5},
}
CLI_FLAG = re.compile(r"(?<![\w-])(--[a-z]|-[A-Za-z]\b)")

X = np.random.default_rng(0).normal(size=(40, 2))
LABELS = np.arange(40) % 2
TARGETS = X[:, 0] + X[:, 1] ** 2
X_WITH_NAN = np.r_[[[np.nan, 0]], X[1:]]
X_WITH_SENTINEL = np.where(np.arange(40)[:, None] % 8, X, -999)


@pytest.mark.parametrize("cls", DEFAULTS)
def test_signature_has_the_documented_keywords_and_defaults(cls):
    parameters = inspect.signature(cls).parameters.values()
    assert {parameter.name: parameter.default for parameter in parameters} == COMMON | DEFAULTS[cls]
    assert {parameter.kind for parameter in parameters} == {inspect.Parameter.KEYWORD_ONLY}


@pytest.mark.parametrize(
    "estimator, x, y, keyword",
    [
        (SVC(C=-1), X, LABELS, "C must"),
        (SVC(C=1, lam=1), X, LABELS, "C or lam"),
        (SVC(loss="huber"), X, LABELS, "loss='hinge'"),
        (SVC(form="primal", route="working-set"), X, LABELS, "route='working-set'"),
        (SVC(class_weight={7: 2}), X, LABELS, "class_weight"),
        (SVC(class_weight="even"), X, LABELS, "class_weight"),
        (SVC(C=np.inf, kernel="linear"), X, LABELS, "C"),
        (SVC(kernel="sigmoid", gamma=5), X, LABELS, "kernel"),
        (SVC(kernel="precomputed"), X, LABELS, "precomputed"),
        (SVC(missing="no"), X, LABELS, "missing must"),
        (SVC(missing="error"), pd.DataFrame(X_WITH_NAN), LABELS, "missing="),
        (SVC(scale=False), X * 1e-80, LABELS, "scale="),
        (SVC(), X_WITH_SENTINEL, LABELS, "keep_sentinels"),
        (SVC(time_limit=1e-9), X, LABELS, "time_limit"),
        (SVC(random_state=-1), X, LABELS, "random_state must"),
        (SVC(random_state="a"), X, LABELS, "random_state must"),
        (SVC(cache_size=0), X, LABELS, "cache_size must"),
        (SVC(positive=7), X, LABELS, "positive names"),
        (SVC(threshold=2, probability=True), X, LABELS, "threshold must"),
        (SVC(log=[0]), X, LABELS, "log takes column names"),
        (SVC(log="x1", kernel=np.inner), X, LABELS, "callable kernel"),
        (SVC(log="x1"), X, LABELS, "log"),
        (SVC(calendar="x1"), X, LABELS, "calendar"),
        (SVC(kernel=lambda a, b: a @ b[1:].T), X, LABELS, r"kernel\(X, Y\) must return .* \(40, 40\)"),
        (NuSVC(nu=0.9), X, np.arange(40) < 5, "nu"),
        (NuSVC(nu=0.01, kernel="linear"), X, LABELS, "nu"),
        (SVR(C=np.inf), X, TARGETS, "C=inf"),
        (RN(operator="sobolev", kernel="poly"), X, TARGETS, "operator='sobolev'"),
        (RN(operator="cubic-spline"), X, TARGETS, "cubic-spline"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_keywords_and_no_flags(estimator, x, y, keyword):
    with pytest.raises(SvmcliError, match=keyword) as raised:
        estimator.fit(x, y)
    assert not CLI_FLAG.search(str(raised.value))


def test_prediction_errors_name_keywords_and_no_flags():
    with pytest.raises(SvmcliError, match="missing=") as raised:
        SVC(missing="error").fit(pd.DataFrame(X), LABELS).predict(pd.DataFrame(X_WITH_NAN))
    assert not CLI_FLAG.search(str(raised.value))


@pytest.mark.parametrize(
    "estimator, x, y, expected_text",
    [
        (SVC(missing="drop"), X_WITH_NAN, LABELS, "missing='mean'"),
        (SVC(), X_WITH_NAN, LABELS, "mean"),
        (SVC(probability=True), X, np.arange(40) < 2, "fold"),
        (RN(), X, np.r_[1e6, TARGETS[1:]], "outlier"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_notes_are_strings_with_keywords_and_no_flags(estimator, x, y, expected_text):
    notes = "\n".join(estimator.fit(x, y).notes_)
    assert expected_text in notes and not CLI_FLAG.search(notes)


# It runs in a subprocess, because the estimators read the registry on import.
EXTENDED_REGISTRY_SCRIPT = """
import pickle, sys, types
import numpy as np
from formulations import huber
from svmcli import registry
from svmcli.registry import MachineSpec, ParameterSpec

formulation = sys.modules["formulations.knee"] = types.ModuleType("formulations.knee")
formulation.primal = lambda phi, y, c, knee, bias=True: huber.primal(phi, y, c, delta=knee, bias=bias)
formulation.dual = lambda form, y, c, knee, bias=True: huber.dual(form, y, c, delta=knee, bias=bias)
registry.PARAMETERS["knee"] = ParameterSpec("knee", "k", "", registry.POSITIVE, lambda _: 1.0)
registry.MACHINES += (
    MachineSpec("svr", "knee", "A new loss", "regression", "knee", ("C", "knee")),
    MachineSpec("knee-svr", None, "A new kind", "regression", "knee", ("C", "knee")),
)
registry.KINDS += ("knee-svr",)
registry.LOSSES += ("knee",)

from svmcli.estimators import SVR, KneeSVR, load

x = np.random.default_rng(0).normal(size=(30, 2))
y = x[:, 0] ** 2
expected = SVR(loss="huber", delta=0.1).fit(x, y).predict(x)
for estimator in (SVR(loss="knee", knee=0.1), KneeSVR(knee=0.1)):
    estimator.fit(x, y).save(sys.argv[1])
    for restored in (load(sys.argv[1]), pickle.loads(pickle.dumps(estimator))):
        assert type(restored) is type(estimator) and restored.get_params() == estimator.get_params()
        np.testing.assert_allclose(restored.predict(x), expected)
"""


def test_a_new_loss_parameter_and_kind_need_only_registry_entries(tmp_path):
    command = [sys.executable, "-c", EXTENDED_REGISTRY_SCRIPT, tmp_path / "model.json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
