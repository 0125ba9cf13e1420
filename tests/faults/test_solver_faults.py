"""Wrong declarations, one-class thresholds, and estimators in threads."""

import importlib
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cvxpy as cp
import numpy as np
import osqp
import pytest
from sklearn.metrics.pairwise import pairwise_kernels

from formulations import operator_network, svmc
from svmcli.data.dataset import build_dataset
from svmcli.estimators import SVC, OneClassSVM
from svmcli.model.serialization import load_model
from svmcli.options import FitOptions
from svmcli.registry import MACHINES, PARAMETERS, find_machine
from svmcli.solver.primal_check import FormulationError
from svmcli.training.pipeline import train_model

DATA = Path(__file__).parent / "data"
MACHINE_OPTIONS = [
    *({"kind": spec.kind, "loss": spec.loss} for spec in MACHINES if spec.formulation),
    {"kind": "svc", "kernel": "linear", "bias": False},
    {"kind": "rn", "operator": "ridge"},
    {"kind": "rn", "operator": "thin-plate", "loss": "epsilon"},
]
parametrize_machines = pytest.mark.parametrize("machine", MACHINE_OPTIONS, ids=str)


def fit_sample(**arguments):
    parameters = {name: arguments.pop(name) for name in PARAMETERS if name in arguments}
    options, rng = FitOptions(parameters=parameters, **arguments), np.random.default_rng(0)
    x = rng.normal(size=(40, 2))
    y = np.sin(2 * x[:, 0]) + x[:, 1] + 0.5 * rng.normal(size=40)
    y, classes = ((y > 0) * 1, ("a", "b")) if options.task == "classification" else (y, ())
    return train_model(build_dataset(x, y, None, options.task, classes=classes), options)


def corrupt_declaration(monkeypatch, machine, function_name, argument_name, factor):
    """Make the machine's `primal` or `dual` multiply one of its arguments by `factor`."""
    name = find_machine(machine["kind"], machine.get("loss")).formulation
    module = operator_network if "operator" in machine else importlib.import_module(f"formulations.{name}")
    original = getattr(module, function_name)

    def declare_corrupted(phi_or_quadratic, **arguments):
        return original(phi_or_quadratic, **arguments | {argument_name: factor * arguments[argument_name]})

    monkeypatch.setattr(module, function_name, declare_corrupted)


@parametrize_machines
@pytest.mark.parametrize("form", ["primal", "auto"])
@pytest.mark.parametrize("function_name", ["primal", "dual"])
@pytest.mark.parametrize("error", ["cost", "target"])
def test_a_wrong_declaration_is_rejected(machine, form, function_name, error, monkeypatch):
    target_error = ("nu", 0.5) if machine["kind"] == "one-class" else ("y", -1.0)
    corrupt_declaration(
        monkeypatch, machine, function_name, *(("c", 1.01) if error == "cost" else target_error)
    )
    with pytest.raises(FormulationError, match="primal and dual disagree"):
        fit_sample(**machine, form=form)


@parametrize_machines
def test_a_correct_declaration_is_accepted(machine):
    assert fit_sample(**machine, form="primal").model.machines[0].certificate.gap < 1e-8


def test_a_wrong_hard_margin_constraint_is_rejected(monkeypatch):
    corrupt_declaration(monkeypatch, {"kind": "svc"}, "primal", "y", 0.9)
    with pytest.raises(FormulationError, match="violates a constraint"):
        fit_sample(kind="svc", C=np.inf, gamma=5.0, form="primal")


def test_a_dual_without_its_upper_bound_is_rejected(monkeypatch):
    """The hard-margin solution has no slack, so the objectives agree there, away from the primal minimum."""
    corrupt_declaration(monkeypatch, {"kind": "svc"}, "dual", "c", 1e6)
    with pytest.raises(FormulationError, match="below the dual bound"):
        fit_sample(kind="svc", gamma=5.0, form="primal")


def test_an_extra_constraint_on_w_is_rejected(monkeypatch, svmcli, examples):
    original = svmc.primal

    def declare_corrupted(phi, **arguments):
        primal = original(phi, **arguments)
        constraints = [*primal.problem.constraints, primal.w <= 0.1]
        return replace(primal, problem=cp.Problem(primal.problem.objective, constraints))

    monkeypatch.setattr(svmc, "primal", declare_corrupted)
    result = svmcli("fit", examples / "pima_train.csv", "--kernel", "linear", "--form", "primal", code=1)
    assert "violates a constraint of the primal" in result.stderr


@pytest.mark.parametrize(
    "file_name, nu, arguments, min_outlier_count",
    [
        ("one_class_outlier.csv", 0.1, "--kernel poly", 49),
        ("one_class_outlier.csv", 0.1, "--kernel poly --degree 5", 47),
        ("one_class_linear.csv", 0.1, "--kernel linear --no-scale", 50),
        ("one_class_small_nu.csv", 0.002, "", 0),
        ("one_class_small_nu.csv", 0.05, "", 30),
        ("one_class_degenerate.csv", 0.3, "--kernel poly --coef0 0 --no-scale", 1),
    ],
)
def test_one_class_saves_the_certified_b(
    file_name, nu, arguments, min_outlier_count, svmcli, report, tmp_path
):
    path, model_path = DATA / file_name, tmp_path / "model.json"
    result = report("fit", path, "--kind", "one-class", "--nu", nu, *arguments.split(), "-o", model_path)
    machine, model = result["machines"][0], load_model(model_path)
    low, high = machine["b_interval"]
    assert low <= model.machines[0].b == machine["b"] <= high

    predictions = svmcli("predict", model_path, path).stdout.splitlines()[1:]
    is_outlier = np.array([line.split(",")[0] == "-1" for line in predictions])
    assert min_outlier_count <= is_outlier.sum() <= nu * len(predictions)
    assert result["training"]["outliers"] == pytest.approx(is_outlier.mean())
    bounded_rows = {vector["row"] for vector in machine["support_vectors"] if vector["status"] == "bounded"}
    assert set(np.flatnonzero(is_outlier) + 1) <= bounded_rows

    x, kernel = model.scaling.apply(np.loadtxt(path, delimiter=",", skiprows=1)), model.kernel.to_dict()
    beta, b = model.machines[0].coefficients, machine["b"]
    expansion = pairwise_kernels(x, x[model.row_numbers - 1], kernel.pop("name"), **kernel) @ beta
    half_norm = beta @ expansion[model.row_numbers - 1] / 2
    primal = half_norm + np.maximum(0, -expansion - b).sum() + nu * len(x) * b
    assert (machine["primal"], machine["dual"]) == pytest.approx((primal, -half_norm), rel=1e-8, abs=0)


@pytest.mark.parametrize("row_count", [150, 1500])
@pytest.mark.parametrize("kernel, scale", [("rbf", True), ("poly", True), ("poly", False)])
@pytest.mark.parametrize("extreme_value", [-999, 1e6])
def test_one_class_finds_outliers_beside_an_extreme_row(row_count, kernel, scale, extreme_value):
    x = np.random.default_rng(row_count).normal(size=(row_count, 2)) + 5
    x[0] = extreme_value, 0.7 * extreme_value
    outlier_count = (OneClassSVM(nu=0.1, kernel=kernel, scale=scale).fit(x).predict(x) < 0).sum()
    assert 0.08 * row_count <= outlier_count <= 0.1 * row_count


@pytest.mark.parametrize(
    "arguments, expected, unexpected",
    [
        ("--kind one-class --kernel poly --no-scale", ["--nu", "--no-scale", "--degree"], ["-C"]),
        ("--kind svr", ["-C"], ["--nu", "--no-scale", "--degree"]),
    ],
)
def test_advice_names_only_options_that_apply(arguments, expected, unexpected, svmcli, monkeypatch):
    monkeypatch.setattr(
        "svmcli.solver.dispatch.polish_solution", lambda program, checker, certificate, tol: certificate
    )
    path = DATA / "one_class_degenerate.csv"
    message = svmcli("fit", path, *arguments.split(), "--tol", 1e-10, code=3).stderr.partition("Try")[2]
    assert [option for option in expected + unexpected if option in message] == expected


def test_the_gap_on_an_unscaled_polynomial_is_within_the_documented_bound(report, examples):
    path = examples / "pima_train.csv"
    machine = report("fit", path, "--kernel", "poly", "--no-scale", "--gamma", 0.1)["machines"][0]
    x = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(7))
    vectors = x[[vector["row"] - 1 for vector in machine["support_vectors"]]]
    alpha = np.array([vector["alpha"] for vector in machine["support_vectors"]])
    f_error = np.finfo(float).eps * (0.1 * vectors @ vectors.T + 1) ** 3 @ alpha
    assert machine["gap"] <= min(f_error.sum() / machine["primal"], 1e-3)


def test_a_sigint_caught_by_osqp_reaches_the_python_handler(monkeypatch):
    original_solve = osqp.OSQP.solve

    def report_interrupt(self, **keywords):
        result = original_solve(self, **keywords)
        result.info.status_val = osqp.SolverStatus.OSQP_SIGINT
        return result

    monkeypatch.setattr(osqp.OSQP, "solve", report_interrupt)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            SVC().fit([[0.0], [1.0], [2.0]], [0, 1, 1])
    finally:
        signal.signal(signal.SIGINT, previous_handler)


THREAD_POOL_SCRIPT = """
import json, signal, sys, warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_info

from svmcli.estimators import RN, RVR, SVC, SVR, NuSVC, OneClassSVM

x = np.random.default_rng(0).normal(size=(1100, 3))
y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2]
jobs = [(SVC, 60), (SVC, 150), (SVC, 1100), (SVR, 90), (SVR, 400), (NuSVC, 100), (OneClassSVM, 120)]
jobs = 3 * [*jobs, (RVR, 50)] + [(RN, 610)]


def fit_and_predict(job):
    estimator_class, row_count = job
    target = y > 0 if "SVC" in estimator_class.__name__ else y
    estimator = estimator_class().fit(x[:row_count], target[:row_count])
    print("fitted")
    return getattr(estimator, "decision_function", estimator.predict)(x).tolist()


def get_state():
    thread_counts = [library["num_threads"] for library in threadpool_info()]
    return {"stdout": id(sys.stdout), "filters": repr(warnings.filters), "thread_counts": thread_counts}


interrupts = []
signal.signal(signal.SIGINT, lambda *_: interrupts.append(True))
expected = {job: fit_and_predict(job) for job in set(jobs)}
shared_estimator = SVC().fit(x, y > 0)
before = get_state()
sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(6) as pool:
    actual = list(pool.map(fit_and_predict, jobs))
    actual += [values.tolist() for values in pool.map(shared_estimator.decision_function, 40 * [x])]
after = get_state()
signal.raise_signal(signal.SIGINT)
is_equal = actual == [expected[job] for job in jobs + 40 * [(SVC, 1100)]]
print(json.dumps([before, after, interrupts, is_equal, len(jobs) + len(expected)]))
"""


def test_estimators_in_threads_leave_the_process_unchanged():
    """In a subprocess, since a failure would corrupt the test runner's own signal handler and stdout."""
    command, environment = (
        [sys.executable, "-c", THREAD_POOL_SCRIPT],
        os.environ | {"OPENBLAS_NUM_THREADS": "2"},
    )
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    before, after, interrupts, is_equal, fit_count = json.loads(result.stdout.splitlines()[-1])
    assert after == before
    assert interrupts == [True]
    assert is_equal
    assert result.stdout.count("fitted") == fit_count
