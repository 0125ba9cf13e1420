"""The regularization path: its leave-one-out metrics against refitting, LIBSVM and analytic values."""

import io

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.svm import SVC, SVR

from formulations import ball
from svmcli.analysis.leave_one_out import compute_span_changes
from svmcli.analysis.path import compute_path
from svmcli.analysis.path_metrics import compute_radius
from svmcli.data.dataset import build_dataset
from svmcli.kernels.gram import DenseGramMatrix
from svmcli.model.predictor import Predictor
from svmcli.options import FitOptions
from svmcli.registry import OPERATORS
from svmcli.solver.program import QuadraticProgram
from svmcli.training.context import build_training_context
from svmcli.training.pipeline import make_qp_trainer, train_model
from svmcli.utils.runtime import Runtime


def compute_steps(dataset, options, *costs):
    return compute_path(dataset, options, [options.with_parameters(C=C) for C in costs], Runtime()).steps


def refit_leave_one_out(dataset, options):
    """Return each row's f from a fit without it."""
    models = (train_model(dataset.take(mask), options).model for mask in ~np.eye(len(dataset.y), dtype=bool))
    return np.array(
        [Predictor(model).compute_decisions(dataset.x[[row]])[0, 0] for row, model in enumerate(models)]
    )


def compute_reference_error(classifier, dataset):
    return np.mean(cross_val_predict(classifier, dataset.x, dataset.y, cv=LeaveOneOut()) != dataset.y)


def encode_status(certificate):
    return np.sign(certificate.beta) * (1 + certificate.bounded)


def make_blobs(seed, row_count, class_count=2):
    y = np.arange(row_count) % class_count
    x = np.random.default_rng(seed).normal(size=(row_count, 3)) + 1.8 * np.eye(3)[y]
    return build_dataset(x, y, None, "classification", classes=tuple("abc"[:class_count]))


@pytest.mark.parametrize(
    "operator, bias", [*((operator, True) for operator in OPERATORS), ("rkhs", False), ("ridge", False)]
)
def test_leave_one_out_error_of_a_network_is_exact(operator, bias):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, (10, 2 if operator == "thin-plate" else 1))
    x[0] = x[1]
    y, weights = np.sin(x).sum(axis=1) + 0.3 * rng.normal(size=10) + 5, rng.uniform(0.5, 3, 10)
    dataset = build_dataset(x, y, weights, "regression")
    gamma = 0.8 if operator in ("rkhs", "ridge", "sobolev", "gaussian") else None
    options = FitOptions(kind="rn", operator=operator, parameters={"gamma": gamma}, bias=bias, scale=False)
    residuals = y - refit_leave_one_out(dataset, options.with_parameters(C=7))
    expected = np.average(residuals**2, weights=weights)
    assert_allclose(compute_steps(dataset, options, 1, 7)[1]["loo_mse"], expected, 1e-8)


@settings(max_examples=4)
@given(st.integers(0, 10**6), st.sampled_from([2, 3]))
def test_bounds_hold_against_refitting(seed, class_count):
    dataset = make_blobs(seed, 30, class_count)
    steps = compute_steps(dataset, FitOptions(parameters={"gamma": 0.4}, scale=False), 0.5, 5, 1e5)
    assert steps[-1]["hard_margin"] and not steps[0]["hard_margin"]
    for step in steps:
        error = compute_reference_error(SVC(C=step["C"], gamma=0.4, tol=1e-7, break_ties=True), dataset)
        assert step["xi_alpha"] is None or error <= step["xi_alpha"] <= step["support_share"]
        assert not step["hard_margin"] or error <= step["radius_margin"]


def test_bounds_hold_without_a_bias():
    dataset, options = make_blobs(3, 20), FitOptions(parameters={"gamma": 0.4}, scale=False, bias=False)
    for step in compute_steps(dataset, options, 0.3, np.inf):
        error = np.mean((refit_leave_one_out(dataset, options.with_parameters(C=step["C"])) > 0) != dataset.y)
        assert 0 < error <= step["xi_alpha"] < step["support_share"]


@pytest.mark.parametrize("class_count", [2, 3])
def test_step_matches_libsvm_and_the_span_estimates_its_leave_one_out_error(class_count):
    dataset, libsvm = make_blobs(0, 120, class_count), SVC(C=2, gamma=0.4, tol=1e-9, break_ties=True)
    step = compute_steps(dataset, FitOptions(parameters={"gamma": 0.4}, scale=False), 0.2, 2)[1]
    libsvm.fit(dataset.x, dataset.y)
    assert step["support_vectors"] == len(libsvm.support_)
    assert step["training_error"] == pytest.approx(1 - libsvm.score(dataset.x, dataset.y))
    error = compute_reference_error(libsvm, dataset)
    assert abs(step["span"] - error) < error - step["training_error"]


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"bias": False},
        {"loss": "huber", "parameters": {"delta": 0.3}},
        {"kind": "rn", "loss": "epsilon", "operator": "cubic-spline"},
    ],
)
def test_span_is_exact_if_no_other_row_changes_status(overrides):
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 6, (16, 1))
    y, weights = np.sin(x[:, 0]) + 0.4 * rng.normal(size=16), 0.02 + (x[:, 0] * 7 % 1 > 0.4)
    options = FitOptions(scale=False, **overrides).with_parameters(C=2)
    context = build_training_context(build_dataset(x, y, weights, "regression"), options, Runtime())
    trainer = make_qp_trainer(context)
    program = trainer.build_problem(context.subproblems[0])
    full, comparison_count = trainer.solve_problem(program).certificate, 0
    for row, mask in enumerate(~np.eye(16, dtype=bool)):
        arguments = {
            name: value[mask] if np.ndim(value) else value for name, value in program.arguments.items()
        }
        reduced_program = QuadraticProgram.from_formulation(
            trainer.formulation, arguments, program.gram.take(np.flatnonzero(mask)), program.violation_scale
        )
        reduced = trainer.solve_problem(reduced_program).certificate
        if full.beta[row] and (encode_status(reduced) == encode_status(full)[mask]).all():
            expected = program.gram.matvec(full.beta - np.insert(reduced.beta, row, 0))
            expected += (full.multipliers - reduced.multipliers) @ program.form.equalities[:, :16]
            assert_allclose(compute_span_changes(program, full)[row], expected[row], atol=1e-7)
            comparison_count += 1
    assert comparison_count >= 3


def test_span_estimates_the_leave_one_out_risk_of_a_regression():
    features = make_blobs(1, 120).x
    x, y = features[:, :2], np.sin(features[:, 0]) + 0.3 * features[:, 2]
    options = FitOptions(parameters={"gamma": 0.5, "epsilon": 0.1}, scale=False)
    (step,) = compute_steps(build_dataset(x, y, None, "regression"), options, 0.5)
    predictions = cross_val_predict(SVR(C=0.5, gamma=0.5, epsilon=0.1, tol=1e-7), x, y, cv=LeaveOneOut())
    risk = np.maximum(np.abs(y - predictions) - 0.1, 0).mean()
    assert abs(step["span"] - risk) < 0.1 * risk < risk - step["empirical_risk"]


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 5))
def test_radius_matches_the_minimum_enclosing_ball(seed, row_count, feature_count):
    x, center = (
        np.random.default_rng(seed).normal(3, 1, (row_count, feature_count)),
        cp.Variable((1, feature_count)),
    )
    expected = cp.Problem(cp.Minimize(cp.max(cp.norm(x - center, axis=1)))).solve("CLARABEL")
    assert_allclose(
        compute_radius(DenseGramMatrix.from_array(x @ x.T, Runtime()), True, 1e-8), expected, atol=1e-6
    )
    assert_allclose(2 * ball.primal(x, (x**2).sum(axis=1)).problem.solve("CLARABEL"), expected**2, atol=1e-5)


def test_metrics_match_analytic_values(report, examples, svmcli):
    options = "--kernel", "poly", "--degree", 2, "--gamma", 1, "--no-scale", "-C", "inf,0.0625"
    soft, hard = report("path", examples / "xor.csv", *options)["steps"]
    names = "radius", "norm", "margin", "empirical_risk", "radius_margin"
    assert_allclose([hard[name] for name in names], [6**0.5, 0.5**0.5, 2**0.5, 0, 3])
    assert soft["empirical_risk"] == pytest.approx(0.5) and soft["xi_alpha"] is soft["span"] is None

    options = "--kind", "rn", "--kernel", "linear", "--no-scale", "--target", "y", "--lambda", 1 / 3, "--csv"
    table = pd.read_csv(io.StringIO(svmcli("path", "-", *options, stdin="x,y\n0,0\n1,1\n2,3\n").stdout))
    assert_allclose(table.loc[0, ["C", "norm", "loo_mse"]].astype(float), [0.5, 1, (1 + 0.25 + 4) / 3])


@pytest.mark.parametrize(
    "name, options",
    [
        ("synth_train", ""),
        ("synth_train", "--loss squared-hinge --kernel linear"),
        ("sinc", "--loss huber --gamma 3"),
        ("sinc", "--loss quantile --quantile 0.8 --gamma 3"),
        ("mcycle", "--kind rn --operator cubic-spline --no-scale"),
        ("mcycle", "--kind rn --operator cubic-spline --loss epsilon"),
    ],
)
def test_default_path_is_monotonic_and_its_best_step_matches_fit(report, examples, name, options):
    arguments = examples / f"{name}.csv", *options.split()
    path = report("path", *arguments)
    table, best = pd.DataFrame(path["steps"]), path["best"]
    assert len(table) == 11 and table.chosen.sum() == 1 and table.gap.max() <= 1e-8
    assert np.diff(table.norm).min() > -1e-8 and np.diff(table.empirical_risk).max() < 1e-8
    assert best[path["criterion"]] == table[path["criterion"]].min()
    objective = best["norm"] ** 2 / 2 + best["C"] * path["rows"] * best["empirical_risk"]
    assert_allclose(objective, report("fit", *arguments, "-C", best["C"])["machines"][0]["primal"], 1e-8)


def test_report_labels_bounds_and_estimates_and_the_figure_is_written(svmcli, examples, tmp_path):
    figure = tmp_path / "path.svg"
    text = svmcli("path", examples / "pima_train.csv", "-C", "0.01,1,inf", "--plot", figure).stdout
    assert "xi-alpha     Bound" in text and "span         Estimate" in text and text.count("<- chosen") == 1
    assert "chosen: C = 1" in figure.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--kind nu-svr", 2, "not nu-svr"),
        ("-C 1 --lambda 1", 2, "not both"),
        ("-C 1,inf", 2, "finite C"),
        ("-C 1,-2", 2, "positive"),
        ("--plot path.txt", 2, ".png"),
        ("--memory 0.01", 1, "--memory 1 or more"),
    ],
)
def test_invalid_options_give_a_clear_error(svmcli, examples, options, code, message):
    assert message in svmcli("path", examples / "sinc.csv", *options.split(), code=code).stderr


def test_row_limit_gives_a_clear_error(svmcli):
    rows = "x,y\n" + "".join(f"{row % 97}.5,{row % 2}\n" for row in range(6001))
    assert "6,001 rows; the limit is 6,000" in svmcli("path", "-", stdin=rows, code=1).stderr
