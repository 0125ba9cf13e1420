"""Every machine against another implementation: scikit-learn's where it has one, otherwise Clarabel."""

import re

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from sklearn import svm
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import QuantileRegressor, Ridge
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmcli import estimators
from svmcli.errors import NoSolutionError
from svmcli.estimators import RN, SVC, SVR, NuSVC

GAMMA = 0.4
# LIBSVM keeps kernel values in single precision, which limits how closely it can agree.
LIBSVM_TOLERANCE = 2e-4
ESTIMATOR_ARGUMENTS = {
    "SVC": {"C": 3.0},
    "NuSVC": {"nu": 0.35},
    "SVR": {"C": 2.0, "epsilon": 0.15},
    "NuSVR": {"C": 2.0, "nu": 0.4},
    "OneClassSVM": {"nu": 0.23},
}
KERNEL_ARGUMENTS = {
    "rbf": {"gamma": GAMMA},
    "linear": {},
    "poly": {"gamma": 0.3, "degree": 2, "coef0": 1.0},
}


def make_sample(name, row_count=90, class_count=2, seed=0):
    """Return x, targets for the estimator `name`, row weights and a test set."""
    rng = np.random.default_rng(seed)
    x, test_x = rng.normal(0.7, size=(row_count, 4)), rng.normal(0.7, size=(40, 4))
    y = x[:, 0] + np.sin(2 * x[:, 1]) / 2 + 0.2 * rng.normal(size=row_count)
    if "SVC" in name:
        y = np.digitize(y, np.quantile(y, np.linspace(0, 1, class_count + 1)[1:-1] ** 1.2))
    if name == "OneClassSVM":
        x, test_x = x + 1, test_x + 1  # A linear one-class machine needs the origin outside the data.
    return x, y, rng.uniform(0.5, 2, row_count), test_x


def make_estimator_pair(name, svmcli_arguments=None, **shared_arguments):
    """Return the estimator `name` of svmcli and that of scikit-learn."""
    shared_arguments = ESTIMATOR_ARGUMENTS[name] | shared_arguments
    actual = getattr(estimators, name)(scale=False, **shared_arguments, **svmcli_arguments or {})
    return actual, getattr(svm, name)(tol=1e-7, **shared_arguments)


def compute_decisions(estimator, x):
    return getattr(estimator, "decision_function", estimator.predict)(x)


def assert_same_decisions(actual, expected, test_x, x, y, weights=None, atol=LIBSVM_TOLERANCE):
    actual.fit(x, y, sample_weight=weights)
    expected.fit(x, y, sample_weight=weights)
    assert_allclose(
        compute_decisions(actual, test_x), compute_decisions(expected, test_x), atol=atol, rtol=atol
    )


@pytest.mark.parametrize("form", ["dual", "primal"])
@pytest.mark.parametrize("kernel", KERNEL_ARGUMENTS)
@pytest.mark.parametrize("name", ESTIMATOR_ARGUMENTS)
def test_both_forms_with_row_weights(name, kernel, form):
    x, y, weights, test_x = make_sample(name)
    actual, expected = make_estimator_pair(name, {"form": form}, kernel=kernel, **KERNEL_ARGUMENTS[kernel])
    assert_same_decisions(actual, expected, test_x, x, y, weights)
    assert actual.certificate_.machines[0].form == form
    assert actual.certificate_.gap <= 1e-8


@pytest.mark.parametrize(
    "name, class_count", [*((name, 2) for name in ESTIMATOR_ARGUMENTS), ("SVC", 4), ("NuSVC", 3)]
)
def test_attributes_have_the_same_layout_and_signs(name, class_count):
    x, y, _, test_x = make_sample(name, class_count=class_count)
    actual, expected = make_estimator_pair(name, gamma=GAMMA)
    assert_same_decisions(actual, expected, test_x, x, y)
    for attribute in ("support_", "support_vectors_", "n_support_"):
        assert_array_equal(getattr(actual, attribute), getattr(expected, attribute))
    assert_allclose(actual.dual_coef_, expected.dual_coef_, atol=1e-3, rtol=1e-3)
    assert_allclose(actual.intercept_, expected.intercept_, atol=LIBSVM_TOLERANCE)


@pytest.mark.parametrize("class_count", [2, 4])
def test_linear_weights_and_pairwise_decisions(class_count):
    x, y, _, test_x = make_sample("SVC", class_count=class_count)
    actual, expected = make_estimator_pair("SVC", kernel="linear", decision_function_shape="ovo")
    assert_same_decisions(actual, expected, test_x, x, y)
    assert_allclose(actual.coef_, expected.coef_, atol=LIBSVM_TOLERANCE)


def test_ties_are_broken_as_with_break_ties():
    rng = np.random.default_rng(1)
    x, y, test_x = rng.normal(size=(60, 2)), np.arange(60) % 4, rng.normal(size=(500, 2))
    actual, expected = (estimator.fit(x, y) for estimator in make_estimator_pair("SVC", gamma=GAMMA))
    assert (actual.predict(test_x) != expected.predict(test_x)).any()
    assert_array_equal(actual.predict(test_x), expected.set_params(break_ties=True).predict(test_x))


@pytest.mark.parametrize("class_weight", ["balanced", {0: 4.0, 2: 0.5}])
def test_class_weights(class_weight):
    x, y, _, test_x = make_sample("SVC", class_count=3)
    assert_same_decisions(*make_estimator_pair("SVC", gamma=GAMMA, class_weight=class_weight), test_x, x, y)


@pytest.mark.parametrize("name", ESTIMATOR_ARGUMENTS)
def test_precomputed_kernel(name):
    x, y, weights, test_x = make_sample(name, class_count=3)
    gram, test_gram = rbf_kernel(x, gamma=GAMMA), rbf_kernel(test_x, x, gamma=GAMMA)
    assert_same_decisions(*make_estimator_pair(name, kernel="precomputed"), test_gram, gram, y, weights)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("name", ESTIMATOR_ARGUMENTS)
def test_sparse_rows(name, kernel):
    x, y, weights, test_x = make_sample(name, class_count=3)
    x, test_x = (csr_matrix(matrix * (np.abs(matrix) > 0.6)) for matrix in (x, test_x))
    assert_same_decisions(
        *make_estimator_pair(name, kernel=kernel, **KERNEL_ARGUMENTS[kernel]), test_x, x, y, weights
    )


@pytest.mark.parametrize("rule", ["scale", "auto"])
@pytest.mark.parametrize("container", [np.asarray, csr_matrix])
def test_named_gamma(rule, container):
    x, y, _, test_x = make_sample("SVC")
    x, test_x = (container(matrix + np.arange(4)) for matrix in (x, test_x))
    assert_same_decisions(*make_estimator_pair("SVC", gamma=rule), test_x, x, y)


def test_defaults_equal_a_standardised_pipeline():
    x, y, _, test_x = make_sample("SVC")
    x, test_x = (matrix * [1, 10, 100, 0.01] + 50 for matrix in (x, test_x))
    expected = make_pipeline(StandardScaler(), svm.SVC(tol=1e-7)).fit(x, y)
    assert_allclose(
        SVC().fit(x, y).decision_function(test_x), expected.decision_function(test_x), atol=LIBSVM_TOLERANCE
    )


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("name", ESTIMATOR_ARGUMENTS)
def test_large_fits(name, kernel):
    x, y, weights, test_x = make_sample(name, row_count=1500)
    actual, expected = make_estimator_pair(name, {"tol": 1e-6}, kernel=kernel, **KERNEL_ARGUMENTS[kernel])
    assert_same_decisions(actual, expected, test_x, x, y, weights, atol=1e-3)
    assert actual.certificate_.machines[0].route != "whole"


def test_large_sparse_fit_of_three_classes():
    x, y, weights, test_x = make_sample("SVC", row_count=4500, class_count=3)
    x, test_x = (csr_matrix(matrix * (np.abs(matrix) > 0.3)) for matrix in (x, test_x))
    actual, expected = make_estimator_pair(
        "SVC", {"tol": 1e-6}, gamma=GAMMA, class_weight={0: 2.0}, decision_function_shape="ovo"
    )
    assert_same_decisions(actual, expected, test_x, x, y, weights, atol=1e-3)


ROW_COUNTS_AND_FORMS = [(90, "dual"), (90, "primal"), (1500, "auto")]


@pytest.mark.parametrize("row_count, form", ROW_COUNTS_AND_FORMS)
def test_network_without_bias_is_kernel_ridge(row_count, form):
    x, y, weights, test_x = make_sample("RN", row_count)
    actual = RN(C=2.0, gamma=GAMMA, bias=False, scale=False, form=form, tol=1e-8)
    assert_same_decisions(
        actual, KernelRidge(alpha=1 / 4, kernel="rbf", gamma=GAMMA), test_x, x, y, weights, atol=1e-6
    )


def test_default_kernel_ridge_is_the_linear_network_without_bias():
    x, y, weights, test_x = make_sample("RN")
    actual = RN(C=2.0, kernel="linear", bias=False, scale=False)
    assert_same_decisions(actual, KernelRidge(alpha=1 / 4), test_x, x, y, weights, atol=1e-6)


def test_laplacian_kernel_ridge_needs_a_precomputed_kernel():
    x, y, _, test_x = make_sample("RN")
    expected = KernelRidge(alpha=1 / 4, kernel="laplacian", gamma=GAMMA).fit(x, y).predict(test_x)
    precomputed = RN(C=2.0, kernel="precomputed", bias=False).fit(laplacian_kernel(x, gamma=GAMMA), y)
    assert_allclose(precomputed.predict(laplacian_kernel(test_x, x, gamma=GAMMA)), expected, atol=1e-6)
    euclidean = RN(C=2.0, kernel="laplacian", gamma=GAMMA, bias=False, scale=False).fit(x, y)
    assert np.abs(euclidean.predict(test_x) - expected).max() > 0.05


@pytest.mark.parametrize("class_count", [2, 3])
def test_default_linear_svc_is_one_vs_rest_with_a_constant_feature(class_count):
    x, y, _, test_x = make_sample("SVC", class_count=class_count)
    expected = svm.LinearSVC(dual=False, tol=1e-12).fit(x, y).decision_function(test_x)
    fitted = OneVsRestClassifier(SVC(kernel="linear", loss="squared-hinge", bias=False, scale=False))
    fitted.fit(np.c_[x, np.ones(len(x))], y)
    assert_allclose(fitted.decision_function(np.c_[test_x, np.ones(len(test_x))]), expected, atol=1e-6)


@pytest.mark.parametrize("row_count, form", ROW_COUNTS_AND_FORMS)
def test_linear_network_is_ridge(row_count, form):
    x, y, weights, test_x = make_sample("RN", row_count)
    actual, expected = (
        RN(lam=0.1, kernel="linear", scale=False, form=form, tol=1e-8),
        Ridge(0.1 * weights.sum()),
    )
    assert_same_decisions(actual, expected, test_x, x, y, weights, atol=1e-6)
    assert_allclose(actual.coef_[0], expected.coef_, atol=1e-6)


@pytest.mark.parametrize("row_count, form", ROW_COUNTS_AND_FORMS)
def test_squared_hinge_without_bias_is_linear_svc(row_count, form):
    x, y, weights, test_x = make_sample("SVC", row_count)
    actual = SVC(C=0.7, kernel="linear", loss="squared-hinge", bias=False, scale=False, form=form, tol=1e-8)
    expected = svm.LinearSVC(C=0.7, fit_intercept=False, dual=False, tol=1e-12)
    assert_same_decisions(actual, expected, test_x, x, y, weights, atol=1e-6)


def test_quantile_regression_with_large_c_is_unregularized():
    x, y, weights, test_x = make_sample("SVR")
    actual = SVR(C=1e4, kernel="linear", loss="quantile", quantile=0.8)
    assert_same_decisions(actual, QuantileRegressor(quantile=0.8, alpha=0), test_x, x, y, weights, atol=1e-6)


LOSSES = {
    "huber": ({"delta": 0.2}, lambda r: cp.huber(r, 0.2)),
    "quantile": ({"quantile": 0.8}, lambda r: cp.maximum(0.8 * r, -0.2 * r)),
}


@pytest.mark.parametrize("row_count, form", ROW_COUNTS_AND_FORMS)
@pytest.mark.parametrize("loss", LOSSES)
def test_robust_losses_against_clarabel(loss, row_count, form):
    """The reference works on the explicit features of the kernel (1 + x·z)², and uses no multipliers."""

    def map_features(x):
        padded = np.c_[np.ones(len(x)), x]
        return (padded[:, :, None] * padded[:, None, :]).reshape(len(x), -1)

    (x, y, weights, test_x), (loss_arguments, loss_function) = make_sample("SVR", row_count), LOSSES[loss]
    w, b = cp.Variable(25), cp.Variable()
    problem = cp.Problem(
        cp.Minimize(cp.sum_squares(w) / 2 + 0.5 * weights @ loss_function(y - map_features(x) @ w - b))
    )
    problem.solve("CLARABEL", tol_gap_rel=1e-11, tol_gap_abs=1e-11)
    actual = SVR(
        C=0.5, loss=loss, kernel="poly", degree=2, gamma=1, scale=False, form=form, tol=1e-7, **loss_arguments
    )
    actual.fit(x, y, weights)
    assert actual.certificate_.primal == pytest.approx(problem.value, rel=1e-6)
    assert_allclose(actual.predict(test_x), map_features(test_x) @ w.value + b.value, atol=1e-4)


@pytest.mark.parametrize("sizes", [(10, 70), (7, 23, 60), (20, 60), (150, 1350)])
def test_error_for_an_infeasible_nu_gives_the_largest_feasible_value(sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    x = np.random.default_rng(0).normal(size=(len(y), 3)) + y[:, None]
    with pytest.raises(NoSolutionError, match="largest feasible") as raised:
        NuSVC(nu=0.9).fit(x, y)
    largest = float(re.findall(r"\d\.\d+", str(raised.value))[-1])
    assert largest == pytest.approx(2 * min(sizes) / (min(sizes) + max(sizes)), rel=1e-3)
    fitted = NuSVC(nu=largest).fit(x, y)
    assert fitted.certificate_.gap <= 1e-3
    assert fitted.score(x, y) > 0.5
    with pytest.raises(NoSolutionError):
        NuSVC(nu=largest * 1.002).fit(x, y)
