import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import make_smoothing_spline
from scipy.spatial.distance import cdist

from svmcli.errors import DataError, NoSolutionError, OptionError
from svmcli.operators import reduction
from svmcli.operators.custom import fit_network
from tests.operators.support import make_noisy_curve

X, Y = make_noisy_curve()


def compute_indefinite_kernel(x, z):
    return np.cos(3 * cdist(x, z)) - cdist(x, z)


def compute_cubic_kernel(x, z):
    return cdist(x, z) ** 3 / 12


@settings(max_examples=20)
@given(
    st.integers(0, 10**6), st.sampled_from([None, 0.2]), st.booleans(), st.sampled_from(["dual", "primal"])
)
def test_indefinite_kernel_with_singular_penalty_matches_direct_primal(seed, epsilon, bias, form):
    rng = np.random.default_rng(seed)
    x, y, weights = rng.normal(size=(14, 2)), rng.normal(size=14), rng.uniform(0.5, 2, 14)
    factor = rng.normal(size=(int(rng.integers(6, 15)), 14))
    gram, penalty = compute_indefinite_kernel(x, x), factor.T @ factor
    network = fit_network(
        x, y, compute_indefinite_kernel, penalty, C=2, epsilon=epsilon, weights=weights, bias=bias, form=form
    )

    def build_risk(a, b):
        error = y - gram @ a - b
        loss = cp.square(error) if epsilon is None else cp.pos(error - epsilon) + cp.pos(-error - epsilon)
        return cp.sum_squares(factor @ a) / 2 + 2 * weights @ loss

    problem = cp.Problem(cp.Minimize(build_risk(cp.Variable(14), cp.Variable() if bias else 0)))
    objectives = build_risk(network.a, network.b).value, network.certificate.primal, network.certificate.dual
    assert_allclose(objectives, problem.solve("CLARABEL"), rtol=1e-6, atol=1e-7)
    assert_allclose(penalty @ network.a, gram @ network.certificate.beta, atol=1e-7)


def test_cholesky_reduction_detects_null_vectors_and_negative_eigenvalues(monkeypatch):
    factor = np.random.default_rng(0).normal(size=(30, 40))
    expected = fit_network(X, Y, compute_indefinite_kernel, factor.T @ factor).predict(X)
    monkeypatch.setattr(reduction, "MAX_DIAGONALIZED_ROWS", 0)
    assert_allclose(fit_network(X, Y, compute_indefinite_kernel, factor.T @ factor).predict(X), expected)
    with pytest.raises(NoSolutionError, match="not convex"):
        fit_network(X, Y, compute_indefinite_kernel, factor.T @ factor - 1e-3 * np.eye(40))


@pytest.mark.parametrize("penalty", [None, compute_cubic_kernel])
def test_conditionally_positive_definite_kernel_gives_smoothing_spline(penalty):
    network = fit_network(X, Y, compute_cubic_kernel, penalty, C=5, unpenalised=lambda x: x, conditional=True)
    grid = np.linspace(0.2, 5.5, 9)
    assert_allclose(network.predict(grid), make_smoothing_spline(X, Y, lam=0.1)(grid), atol=1e-7)


@pytest.mark.parametrize(
    ("error_type", "message", "overrides"),
    [
        (NoSolutionError, "not convex", {"penalty": None}),
        (NoSolutionError, "not convex", {"penalty": -np.eye(40)}),
        (DataError, "penalty is not symmetric", {"penalty": np.tri(40)}),
        (DataError, "penalty must have the shape", {"penalty": np.eye(3)}),
        (DataError, "y contains NaN", {"y": Y * np.nan}),
        (OptionError, "^C must be a positive", {"C": -1}),
        (OptionError, "weights must be positive", {"weights": 0 * Y}),
    ],
)
def test_error_names_invalid_argument(error_type, message, overrides):
    arguments = {"x": X, "y": Y, "kernel": compute_indefinite_kernel, "penalty": np.eye(40)}
    with pytest.raises(error_type, match=message):
        fit_network(**arguments | overrides)
