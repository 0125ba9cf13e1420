import io

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import RBFInterpolator, make_smoothing_spline
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from sklearn.svm import SVR

from svmcli.data.dataset import build_dataset
from svmcli.model.predictor import Predictor
from svmcli.options import FitOptions
from svmcli.registry import OPERATORS
from svmcli.training.pipeline import train_model
from tests.operators.support import make_noisy_curve

X, Y = make_noisy_curve()
GRID = np.linspace(0.2, 5.5, 23)
parametrize_form = pytest.mark.parametrize("form", ["dual", "primal"])


@pytest.fixture
def write_csv(tmp_path):
    def write_columns(name="data", **columns):
        pd.DataFrame(columns).to_csv(tmp_path / f"{name}.csv", index=False)
        return tmp_path / f"{name}.csv"

    return write_columns


@pytest.fixture
def fit_predict(svmcli, tmp_path):
    """Fit and predict with the CLI, through a model file."""

    def run_commands(train_path, test_path, *flags):
        svmcli("fit", train_path, "-o", tmp_path / "model.json", *flags)
        return pd.read_csv(
            io.StringIO(svmcli("predict", tmp_path / "model.json", test_path).stdout)
        ).prediction

    return run_commands


def make_flags(operator, *extra_flags):
    return "--kind", "rn", "--operator", operator, *extra_flags


@parametrize_form
def test_cubic_spline_matches_scipy(write_csv, fit_predict, form):
    weights = np.linspace(0.5, 3, len(X))
    flags = make_flags("cubic-spline", "--no-scale", "-C", 4, "--weight", "w", "--form", form)
    actual = fit_predict(write_csv(x=X, w=weights, y=Y), write_csv("test", x=GRID), *flags)
    assert_allclose(actual, make_smoothing_spline(X, Y, weights, lam=1 / 8)(GRID), atol=1e-8)


def test_cubic_spline_accepts_duplicate_x(examples, write_csv, fit_predict):
    groups = pd.read_csv(examples / "mcycle.csv").groupby("times").accel
    means, grid = groups.mean(), np.linspace(3, 57, 30)
    flags = make_flags("cubic-spline", "--no-scale", "-C", 0.025)
    actual = fit_predict(examples / "mcycle.csv", write_csv(times=grid), *flags)
    assert_allclose(actual, make_smoothing_spline(means.index, means, groups.size(), lam=20)(grid), atol=1e-7)


@parametrize_form
def test_thin_plate_spline_matches_scipy(write_csv, fit_predict, form):
    rng = np.random.default_rng(1)
    x, test_x = rng.uniform(0, 4, (60, 2)), rng.uniform(-1, 5, (20, 2))
    y = np.sin(x[:, 0]) * x[:, 1] + 0.1 * rng.normal(size=60)
    paths = write_csv(u=x[:, 0], v=x[:, 1], y=y), write_csv("test", u=test_x[:, 0], v=test_x[:, 1])
    actual = fit_predict(*paths, *make_flags("thin-plate", "--no-scale", "-C", 30, "--form", form))
    assert_allclose(actual, RBFInterpolator(x, y, smoothing=8 * np.pi / 60)(test_x), atol=1e-9)


@parametrize_form
def test_sobolev_with_epsilon_loss_matches_svr_with_laplacian_kernel(write_csv, fit_predict, form):
    arguments = write_csv(x=X, y=Y), write_csv("test", x=GRID)
    arguments += "--no-scale", "-C", 2, "--gamma", 0.7, "--epsilon", 0.15
    actual = fit_predict(*arguments, *make_flags("sobolev", "--loss", "epsilon", "--form", form))
    assert_allclose(actual, fit_predict(*arguments, "--kind", "svr", "--kernel", "laplacian"), atol=1e-10)
    libsvm = SVR(kernel=lambda x, z: np.exp(-0.7 * cdist(x, z)), C=2, epsilon=0.15, tol=1e-9)
    assert_allclose(actual, libsvm.fit(X[:, None], Y).predict(GRID[:, None]), atol=1e-5)


@parametrize_form
def test_linear_spline_minimizes_risk_over_piecewise_linear_functions(write_csv, fit_predict, form):
    f = cp.Variable(len(X))
    risk = cp.sum(cp.square(cp.diff(f)) / np.diff(X)) / 2 + 3 * cp.sum(cp.pos(cp.abs(Y - f) - 0.1))
    cp.Problem(cp.Minimize(risk)).solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12)
    flags = make_flags("linear-spline", "--no-scale", "--loss", "epsilon", "-C", 3, "--epsilon", 0.1)
    actual = fit_predict(write_csv(x=X, y=Y), write_csv("test", x=GRID), *flags, "--form", form)
    assert_allclose(actual, np.interp(GRID, X, f.value), atol=1e-6)


def test_periodic_matches_penalized_fourier_series_in_unscaled_units(write_csv, fit_predict):
    m = np.arange(1, 401)

    def evaluate_basis(z):
        return np.c_[np.ones(len(z)), np.cos(np.outer(z, m)) / m**2, np.sin(np.outer(z, m)) / m**2]

    basis, penalty = evaluate_basis(X), np.diag(np.r_[0, np.full(800, np.pi / 2)])
    expected = evaluate_basis(GRID) @ np.linalg.solve(basis.T @ basis + penalty, basis.T @ Y)
    actual = fit_predict(write_csv(x=X, y=Y), write_csv("test", x=GRID + 6 * np.pi), *make_flags("periodic"))
    assert_allclose(actual, expected, atol=1e-7)


@parametrize_form
@pytest.mark.parametrize("bias", [True, False])
def test_ridge_with_indefinite_kernel_matches_direct_primal(write_csv, report, form, bias):
    gram = np.tanh(0.3 * np.outer(X, X) - 1)
    assert np.linalg.eigvalsh(gram)[0] < -0.1
    a, b = cp.Variable(len(X)), cp.Variable() if bias else 0
    risk = cp.sum_squares(a) / 2 + 2 * cp.sum(cp.pos(cp.abs(Y - gram @ a - b) - 0.3))
    optimum = cp.Problem(cp.Minimize(risk)).solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    flags = f"--kernel sigmoid --gamma 0.3 --coef0 -1 --loss epsilon --epsilon 0.3 -C 2 --form {form}"
    flags += " --no-scale" + ("" if bias else " --no-bias")
    machine = report("fit", write_csv(x=X, y=Y), *make_flags("ridge"), *flags.split())["machines"][0]
    vectors = pd.DataFrame(machine["support_vectors"])
    assert_allclose([machine["primal"], machine["dual"]], optimum, rtol=1e-8)
    assert_allclose(vectors.coefficient, a.value, atol=1e-5)
    assert 0 < (vectors.status == "inactive").sum() == (vectors.alpha == 0).sum() < len(X)


def test_large_ridge_network_matches_ridge_regression_on_kernel_columns():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(600, 3)), rng.normal(size=600)
    options = FitOptions(kind="rn", operator="ridge", parameters={"gamma": 0.5}, scale=False)
    machine = train_model(build_dataset(x, y, None, "regression"), options).model.machines[0]
    expected = Ridge(alpha=0.5).fit(np.exp(-0.5 * cdist(x, x, "sqeuclidean")), y)
    assert_allclose([*machine.coefficients, machine.b], [*expected.coef_, expected.intercept_], atol=1e-8)


@settings(max_examples=25)
@given(st.sampled_from(list(OPERATORS)), st.sampled_from(["squared", "epsilon"]), st.integers(0, 10**6))
def test_integer_weights_equal_repeated_rows(operator, loss, seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(5, 25))
    x = rng.normal(size=(row_count, OPERATORS[operator].dimension or 1))
    y, counts = np.cos(2 * x).sum(axis=1) + 0.3 * rng.normal(size=row_count), rng.integers(1, 4, row_count)
    options = FitOptions(kind="rn", operator=operator, loss=loss, parameters={"C": 10 ** rng.uniform(-1, 3)})
    weighted = train_model(build_dataset(x, y, counts, "regression"), options)
    repeated = train_model(build_dataset(x.repeat(counts, 0), y.repeat(counts), None, "regression"), options)
    actual, expected = (result.model.machines[0].certificate for result in (weighted, repeated))
    assert max(actual.gap, expected.gap) <= 1e-8
    assert_allclose(actual.primal, expected.primal, rtol=1e-8)
    decisions = Predictor(weighted.model).compute_decisions(x)[:, 0]
    assert_allclose(decisions, weighted.subproblem_results[0].fitted, atol=1e-8)


@pytest.mark.parametrize("loss", ["squared", "epsilon"])
@pytest.mark.parametrize("row_count", [2, 30])
def test_cubic_spline_does_not_penalize_linear_function(write_csv, report, loss, row_count):
    x = np.linspace(1000, 1007, row_count)
    result = report("fit", write_csv(x=x, y=0.3 * x - 7), *make_flags("cubic-spline", "--loss", loss))
    machine = result["machines"][0]
    assert machine["support_vectors"] == [] and machine["primal"] == 0
    assert_allclose([*machine["w"], machine["intercept"]], [0.3, -7], rtol=1e-9)


def test_errors_name_their_cause(svmcli, examples, write_csv):
    def get_error(path, *flags, code=1):
        return svmcli("fit", path, *make_flags(*flags), code=code).stderr

    x = np.arange(6001.0)
    assert "one dimension only" in get_error(examples / "synth_train.csv", "cubic-spline", "--target", "ys")
    assert "two dimensions only" in get_error(examples / "sinc.csv", "thin-plate")
    assert "(text)" in get_error(write_csv(g=list("abab"), y=[0.5, 1, 2, 4]), "thin-plate")
    assert "collinear" in get_error(write_csv(u=x[:9] / 3, v=2 * x[:9], y=x[:9] ** 0.5), "thin-plate")
    assert "--no-bias" in get_error(examples / "sinc.csv", "linear-spline", "--no-bias", code=2)
    assert "limit of 6,000" in get_error(write_csv(x=x / 7, y=np.sin(x)), "cubic-spline")
    assert "--memory 33 or more" in get_error(
        write_csv(x=x[:1000] / 7, y=np.sin(x[:1000])), "ridge", "--memory", 20
    )
