import runpy
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks import tipping
from svmcli.bayes import billiard
from svmcli.errors import NoSolutionError
from svmcli.utils.runtime import Runtime
from tests.bayes.support import FittedMachine, make_noisy_classes

HARD_BOUNDARY = {"kernel": "linear", "C": np.inf, "bias": False, "scale": False}


def compute_angle_degrees(a, b):
    return np.degrees(np.arccos(min(a @ b / np.linalg.norm(a) / np.linalg.norm(b), 1.0)))


def estimate_center_by_rejection(normals):
    samples = np.random.default_rng(0).normal(size=(400_000, normals.shape[1]))
    accepted = samples[(samples @ normals.T > 0).all(axis=1)]
    return np.mean(accepted / np.linalg.norm(accepted, axis=1, keepdims=True), axis=0)


def make_separable_classes(seed, row_count, feature_count):
    """Return x, y and the constraint normals of version space."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, feature_count)) * rng.uniform(0.2, 5, (row_count, 1))
    y = np.arange(row_count) % 2 == 0
    normals = x * np.sign(x[:, :1])
    return normals * np.where(y, 1, -1)[:, None], y, normals


@pytest.mark.parametrize(
    ("seed", "row_count", "feature_count"), [(0, 6, 2), (1, 6, 3), (2, 10, 3), (3, 8, 5)]
)
def test_billiard_matches_rejection_sampling(seed, row_count, feature_count):
    x, y, normals = make_separable_classes(seed, row_count, feature_count)
    w = FittedMachine("bpm", x, y, **HARD_BOUNDARY).machine.w
    assert compute_angle_degrees(w, estimate_center_by_rejection(normals)) < 2


def test_diagnostics_describe_largest_inscribed_ball():
    x, y, normals = make_separable_classes(1, 6, 3)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    constraints = {"type": "ineq", "fun": lambda w: normals @ w - 1}
    svm = minimize(lambda w: w @ w, np.ones(3), constraints=constraints, tol=1e-12).x
    machine = FittedMachine("bpm", x, y, **HARD_BOUNDARY).machine
    expected_angle = compute_angle_degrees(svm, machine.w)
    assert machine.diagnostics["ball_radius"] == pytest.approx(1 / np.linalg.norm(svm))
    assert machine.diagnostics["degrees_from_svm"] == pytest.approx(expected_angle, abs=1e-3)
    assert compute_angle_degrees(svm, estimate_center_by_rejection(normals)) > 4


def test_soft_boundary_matches_posterior_mean_of_probit_gaussian_process():
    x, y = make_noisy_classes()
    x, y, rng = x[:12], y[:6], np.random.default_rng(0)
    f = rng.normal(size=(600_000, 12)) @ np.linalg.cholesky(rbf_kernel(x, gamma=0.5) + 1).T
    is_accepted = ((f[:, :6] + rng.normal(0, 0.5, (len(f), 6)) > 0) == y).all(axis=1)
    bpm = FittedMachine("bpm", x[:6], y, C=2.0, gamma=0.5, scale=False)
    assert compute_angle_degrees(bpm(x), f[is_accepted].mean(axis=0)) < 2


def test_standard_error_matches_variation_between_seeds():
    x, y, _ = make_separable_classes(3, 12, 8)
    machines = [FittedMachine("bpm", x, y, seed=seed, **HARD_BOUNDARY).machine for seed in range(6)]
    mean = np.mean([machine.w for machine in machines], axis=0)
    angle_std = np.sqrt(sum(compute_angle_degrees(machine.w, mean) ** 2 for machine in machines) / 5)
    assert 0.5 < angle_std / machines[0].diagnostics["standard_error_degrees"] < 2


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.integers(2, 30), st.integers(1, 4), st.sampled_from(["linear", "rbf"]))
def test_hard_boundary_has_no_training_error(seed, row_count, feature_count, kernel):
    x, y, _ = make_separable_classes(seed, row_count, feature_count)
    assert ((FittedMachine("bpm", x, y, **HARD_BOUNDARY | {"kernel": kernel})(x) > 0) == y).all()


def test_result_is_independent_of_job_count():
    serial, parallel = (FittedMachine("bpm", *make_noisy_classes(), runtime=Runtime(jobs)) for jobs in (1, 2))
    assert serial.machine.coefficients.tolist() == parallel.machine.coefficients.tolist()


@pytest.mark.parametrize("x", [[0.0, 1.0], [1.0, 1.0], [1.0, 2.0]])
def test_empty_version_space_raises_error(x):
    with pytest.raises(NoSolutionError, match="version space is empty.*smaller C"):
        FittedMachine("bpm", np.array(x)[:, None], np.array([False, True]), **HARD_BOUNDARY)


@pytest.mark.parametrize("name", ["synth", "pima"])
def test_default_error_rate_is_close_to_svm_on_noisy_data(name):
    datasets = tipping.load_example(name)
    bpm_error, svm_error = (tipping.evaluate_classifier(*datasets, kind=kind)[0] for kind in ("bpm", "svc"))
    assert bpm_error < svm_error + 2


def test_example_script_draws_version_space(examples, tmp_path, monkeypatch):
    figure = tmp_path / "figure.svg"
    monkeypatch.setattr(sys, "argv", ["version_space.py", str(figure)])
    script = runpy.run_path(str(examples.parent / "version_space.py"), run_name="__main__")
    expected = estimate_center_by_rejection(script["LABELS"][:, None] * script["ROWS"])
    assert compute_angle_degrees(script["fit_direction"]("bpm"), expected) < 2
    assert all(label in figure.read_text() for label in ("Version space", "Largest ball", "Centre of mass"))


@pytest.mark.parametrize("row_count", [6, 16, 21])
def test_compiled_bounces_equal_the_vectorized_ones(monkeypatch, row_count):
    x, y, _ = make_separable_classes(2, row_count, 2)  # On a circle the trajectories are not chaotic.
    expected = FittedMachine("bpm", x, y, **HARD_BOUNDARY).machine.w
    monkeypatch.setattr(billiard, "MIN_COMPILED_UPDATES", 0)
    assert FittedMachine("bpm", x, y, **HARD_BOUNDARY).machine.w == pytest.approx(expected)
    x, y, normals = make_separable_classes(2, row_count, 3)
    w = FittedMachine("bpm", x, y, **HARD_BOUNDARY).machine.w
    assert compute_angle_degrees(w, estimate_center_by_rejection(normals)) < 2
