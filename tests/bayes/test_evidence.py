import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import Covariance, multivariate_normal
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks import tipping
from benchmarks.tipping import GRID, X, compute_spline_kernel, sinc
from svmcli.bayes import evidence
from svmcli.errors import LimitError, NotReachedError
from tests.bayes.support import FittedMachine, make_noisy_classes

NOISY_SINC = sinc(X) + np.random.default_rng(1).normal(0, 0.1, len(X))


def compute_max_gain(functions, covariance, targets):
    """Return the largest gain in log evidence from adding one of `functions`, by the dense formula."""
    solved = np.linalg.solve(covariance, functions)
    ratio = np.maximum((targets @ solved) ** 2 / np.sum(functions * solved, axis=0), 1.0)
    return np.max(ratio - 1 - np.log(ratio)) / 2


@pytest.mark.parametrize("row_count", [60, 500])
def test_regression_reaches_local_maximum_of_dense_evidence(row_count):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (row_count, 2))
    y = 5 * np.sin(x[:, 0]) + x[:, 1] + rng.normal(size=row_count)
    rvm = FittedMachine("rvm", x, y, gamma=0.5, scale=False, bias=False)
    gram, posterior = rbf_kernel(x, gamma=0.5), rvm.machine.posterior
    basis = gram[:, rvm.support_indices]
    precisions = np.diag(np.linalg.inv(posterior.covariance[1:, 1:]) - basis.T @ basis / posterior.noise)

    def build_covariance(precisions=precisions, noise=posterior.noise):
        return noise * np.eye(row_count) + basis / precisions @ basis.T

    def compute_log_evidence(**overrides):
        factor = np.linalg.cholesky(build_covariance(**overrides))
        return multivariate_normal(cov=Covariance.from_cholesky(factor)).logpdf(y)

    covariance, log_evidence = build_covariance(), compute_log_evidence()
    assert rvm.machine.diagnostics["log_evidence"] == pytest.approx(log_evidence, abs=1e-6)
    assert rvm.machine.coefficients == pytest.approx(y @ np.linalg.solve(covariance, basis) / precisions)
    assert compute_max_gain(gram, covariance, y) < 1e-4
    for scale in 0.9, 1.1:
        assert compute_log_evidence(noise=scale * posterior.noise) < log_evidence
        for perturbed in precisions * (1 + (scale - 1) * np.eye(len(precisions))[:5]):
            assert compute_log_evidence(precisions=perturbed) < log_evidence + 1e-5


def test_classification_reaches_posterior_mode_and_stationary_evidence():
    x, y = make_noisy_classes()
    rvm = FittedMachine("rvm", x, y, gamma=0.5, scale=False, bias=False)
    gram, f, weights = rbf_kernel(x, gamma=0.5), rvm(x), rvm.machine.coefficients
    basis, p = gram[:, rvm.support_indices], expit(f)
    # At the mode the gradients of the likelihood and the prior cancel, which gives the precisions.
    precisions, curvature = (y - p) @ basis / weights, p * (1 - p)
    posterior = np.linalg.inv(np.diag(precisions) + basis.T * curvature @ basis)
    assert precisions * (weights**2 + posterior.diagonal()) == pytest.approx(1, abs=0.02)
    covariance = np.diag(1 / curvature) + basis / precisions @ basis.T
    assert compute_max_gain(gram, covariance, f + (y - p) / curvature) < 1e-4
    assert rvm.predictor.compute_probabilities(f[:, None])[:, 1] == pytest.approx(p)


def test_predictive_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    x = rng.uniform(-10, 10, (3300, 1))
    y = 50 + 20 * sinc(x[:, 0]) + rng.normal(0, 2, len(x))
    rvm = FittedMachine("rvm", x[:300], y[:300])
    z_scores = (y[300:] - rvm(x[300:])) / rvm.predictor.compute_predictive_std(x[300:])
    assert np.mean(np.abs(z_scores) < 1.96) == pytest.approx(0.95, abs=0.03)


def test_predictive_std_matches_dense_gaussian_process():
    rvm = FittedMachine("rvm", X[:, None], NOISY_SINC, gamma=0.2, scale=False)
    posterior, points = rvm.machine.posterior, np.r_[X, -12.0, 0.05][:, None]
    basis = np.c_[np.ones(len(points)), rbf_kernel(points, X[rvm.support_indices, None], gamma=0.2)]
    precisions = np.diag(np.linalg.inv(posterior.covariance) - basis[:100].T @ basis[:100] / posterior.noise)
    prior = basis / np.r_[1e-4, precisions[1:]] @ basis.T + posterior.noise * np.eye(len(basis))
    explained = prior[100:, :100] @ np.linalg.solve(prior[:100, :100], prior[:100, 100:])
    expected = np.sqrt(np.diag(prior[100:, 100:] - explained))
    assert rvm.predictor.compute_predictive_std(points[100:]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("y", "options", "max_rmse"),
    [
        pytest.param(NOISY_SINC, {}, 0.05, id="default width"),
        pytest.param(NOISY_SINC, {"gamma": 0.4}, 0.05, id="wide"),
        pytest.param(NOISY_SINC, {"kernel": "sigmoid"}, 0.06, id="indefinite"),
        pytest.param(sinc(X), {}, 1e-4, id="no noise"),
        pytest.param(sinc(X), {"kernel": "laplacian"}, 2e-3, id="interpolating"),
    ],
)
def test_ill_conditioned_kernels_recover_sinc(y, options, max_rmse):
    f = FittedMachine("rvm", X[:, None], y, **options)(GRID[:, None])
    assert np.sqrt(np.mean((f - sinc(GRID)) ** 2)) < max_rmse


def test_indefinite_precomputed_kernel_is_accepted():
    rvm = FittedMachine("rvm", compute_spline_kernel(X, X), sinc(X), kernel="precomputed")
    assert rvm(compute_spline_kernel(GRID, X)) == pytest.approx(sinc(GRID), abs=1e-3)


def test_fit_is_equivariant_under_affine_target_transform():
    original, transformed = (
        FittedMachine("rvm", X[:, None], y, gamma=4.0) for y in (NOISY_SINC, 1e9 + 1000 * NOISY_SINC)
    )
    assert (transformed(GRID[:, None]) - 1e9) / 1000 == pytest.approx(original(GRID[:, None]), abs=1e-4)
    expected_noise = 1e6 * original.machine.posterior.noise
    assert transformed.machine.posterior.noise == pytest.approx(expected_noise, rel=1e-4)


def test_slope_is_recovered_from_unscaled_timestamps():
    timestamps, y = 1.7e9 + 1000 * X[:, None], 2 * X + NOISY_SINC - sinc(X)
    rvm = FittedMachine("rvm", timestamps, y, kernel="linear", scale=False)
    assert rvm.machine.w == pytest.approx([0.002], rel=0.01)


def test_constant_target_has_no_relevance_vectors():
    rvm = FittedMachine("rvm", X[:, None], np.full(len(X), 3.0))
    assert (len(rvm.support_indices), rvm.machine.b) == (0, pytest.approx(3.0))


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_separable_classes_give_sparse_model(kernel):
    x = np.random.default_rng(0).normal(size=(600, 2))
    y = x[:, 0] > x[:, 1]
    rvm = FittedMachine("rvm", x[:120], y[:120], kernel=kernel)
    assert np.mean((rvm(x) > 0) == y) > 0.96
    assert len(rvm.support_indices) < 8


def test_step_size_control_prevents_cycling(monkeypatch):
    x = np.random.default_rng(254).normal(size=(60, 2))
    y = x[:, 0] * x[:, 1] + 0.1 * np.cos(9 * x[:, 0]) > 0
    options = {"kernel": "poly", "gamma": 2e-4, "bias": False}
    monkeypatch.setattr(evidence, "MAX_POSTERIOR_UPDATES", 300)
    assert np.isfinite(FittedMachine("rvm", x, y, **options).machine.diagnostics["log_evidence"])
    monkeypatch.setattr(evidence.StepSizeController, "record_iterate", lambda self, fitted: None)
    with pytest.raises(NotReachedError, match="did not converge"):
        FittedMachine("rvm", x, y, **options)


def test_non_convergence_raises_error(monkeypatch):
    monkeypatch.setattr(evidence, "MAX_POSTERIOR_UPDATES", 3)
    with pytest.raises(NotReachedError, match="did not converge"):
        FittedMachine("rvm", X[:, None], NOISY_SINC)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from(["rbf", "poly", "laplacian", "sigmoid"]), st.integers(-4, 1))
def test_random_regression_converges_with_error_at_most_target_variance(seed, kernel, log_gamma):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rng.integers(8, 40), 2)).round(1)
    y = np.sin(2 * x[:, 0]) + rng.choice([0, 0.3]) * rng.normal(size=len(x))
    rvm = FittedMachine("rvm", x, y, kernel=kernel, gamma=10.0**log_gamma)
    assert rvm(x) == pytest.approx(rvm.result.subproblem_results[0].fitted, abs=1e-6)
    assert np.mean((rvm(x) - y) ** 2) <= y.var() * (1 + 1e-9)


def test_relevance_vector_limit_is_enforced(monkeypatch):
    monkeypatch.setattr(evidence, "MAX_BASIS_SIZE", 20)
    with pytest.raises(LimitError, match="more than 20 relevance vectors"):
        FittedMachine("rvm", X[:, None], sinc(X), kernel="laplacian")


def test_noise_free_sinc_matches_published_result():
    error, vector_count = tipping.run_noise_free_sinc()
    assert error == pytest.approx(0.0070, abs=0.001)
    assert vector_count == pytest.approx(9, abs=1)


def test_noisy_sinc_matches_published_result():
    error, vector_count = np.mean(tipping.run_noisy_sinc(lambda rng: rng.normal(0, 0.1, 100), 15), axis=0)
    assert error == pytest.approx(0.0326, abs=0.005)
    assert vector_count < 8


def test_ripley_matches_published_result():
    error, vector_count = np.mean(tipping.run_ripley(8), axis=0)
    assert error == pytest.approx(9.3, abs=0.7)
    assert vector_count == pytest.approx(4, abs=0.5)


def test_pima_matches_published_result():
    error, vector_count = tipping.evaluate_classifier(*tipping.load_example("pima"), gamma=1 / 32)
    assert error == pytest.approx(19.6, abs=1.0)
    assert vector_count == pytest.approx(4, abs=1)
