"""Large fits by SMO, alone and in batches, against LIBSVM."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm

from svmcli import estimators


def make_data(row_count, feature_count=4, class_count=None):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, feature_count))
    y = np.sin(2 * x[:, 0]) + x[:, 1] + 0.2 * rng.normal(size=row_count)
    return x, y if class_count is None else y.argsort().argsort() * class_count // row_count


def get_stats(estimator):
    return [machine.certificate.solver_stats for machine in estimator.model_.machines]


def compute_decisions(estimator, x):
    return getattr(estimator, "decision_function", estimator.predict)(x)


@pytest.mark.parametrize(
    "name, row_count, feature_count, parameters",
    [
        ("SVC", 6000, 4, {"C": 5.0}),
        ("SVC", 2500, 130, {"C": 5.0}),
        ("SVR", 5200, 2, {"C": 0.3, "epsilon": 0.2}),
        ("NuSVC", 2500, 4, {"nu": 0.3}),
        ("NuSVR", 1500, 4, {"C": 1.0, "nu": 0.3}),
        ("OneClassSVM", 2500, 4, {"nu": 0.1}),
    ],
)
def test_smo_matches_libsvm_on_any_core_count(name, row_count, feature_count, parameters):
    x, y = make_data(row_count, feature_count, 2 if "SVC" in name else None)
    parameters = parameters | {"gamma": 1 / feature_count, "tol": 1e-5}
    expected = compute_decisions(getattr(svm, name)(**parameters).fit(x, y), x[:200])
    serial, parallel = (
        getattr(estimators, name)(**parameters, solver="smo", scale=False, jobs=jobs).fit(x, y)
        for jobs in (1, 2)
    )
    assert get_stats(serial)[0].solver == "smo" and get_stats(serial)[0].osqp_iterations == 0
    assert_allclose(compute_decisions(serial, x[:200]), expected, atol=1e-3)
    assert np.array_equal(serial.dual_coef_, parallel.dual_coef_)


@pytest.mark.parametrize(
    "kernel, row_count, expected",
    [("rbf", 10_000, "osqp"), ("rbf", 10_001, "smo"), ("linear", 5000, "osqp"), ("linear", 5001, "newton")],
)
def test_the_default_solver_depends_on_the_row_count(kernel, row_count, expected):
    x, y = make_data(row_count, class_count=2)
    assert get_stats(estimators.SVC(kernel=kernel).fit(x, y))[0].solver == expected


def test_calibration_does_not_change_the_default_solver():
    model = estimators.SVC(probability=True).fit(*make_data(900, class_count=3))
    assert {stats.solver for stats in get_stats(model)} == {"osqp"}


def test_osqp_is_available_above_its_default_size():
    x, y = make_data(10_500, class_count=2)
    osqp, smo = (estimators.SVC(solver=solver).fit(x, y) for solver in ("osqp", "smo"))
    assert get_stats(osqp)[0].solver == "osqp"
    assert_allclose(osqp.decision_function(x[:200]), smo.decision_function(x[:200]), atol=0.02)


@pytest.mark.parametrize("name, parameters", [("SVC", {"C": 2.0}), ("NuSVC", {"nu": 0.4})])
@pytest.mark.parametrize("row_count, class_count", [(403, 20), (1103, 5)], ids=["stacked", "one by one"])
def test_batches_of_class_pairs_match_libsvm(name, parameters, row_count, class_count, monkeypatch):
    monkeypatch.setattr("svmcli.training.qp.QPTrainer.train", lambda *_: pytest.fail("a pair left the batch"))
    x, y = make_data(row_count, class_count=class_count)
    parameters = parameters | {"gamma": 0.5, "decision_function_shape": "ovo"}
    expected = getattr(svm, name)(**parameters, tol=1e-7).fit(x, y).decision_function(x)
    serial, parallel = (
        getattr(estimators, name)(**parameters, solver="smo", scale=False, jobs=jobs).fit(x, y)
        for jobs in (1, 2)
    )
    assert_allclose(serial.decision_function(x), expected, atol=5e-3)
    assert np.array_equal(serial.dual_coef_, parallel.dual_coef_)
