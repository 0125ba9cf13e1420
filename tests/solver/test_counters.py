"""OSQP's own solution before polishing, and a report that names only the solver whose result was used."""

import cvxpy as cp
import numpy as np
import osqp
import pytest

from svmcli.data.dataset import build_dataset
from svmcli.options import FitOptions
from svmcli.registry import MACHINES
from svmcli.report.fit import build_fit_json, format_fit_report
from svmcli.solver import dispatch
from svmcli.solver.osqp_backend import MAX_BLOCK_ITERATIONS, BlockSolver
from svmcli.training.context import build_training_context
from svmcli.training.pipeline import make_qp_trainer, train_model
from svmcli.utils.runtime import Runtime

parametrize_machines = pytest.mark.parametrize(
    "spec", [spec for spec in MACHINES if spec.formulation], ids=lambda spec: f"{spec.kind}-{spec.loss}"
)


def make_inputs(row_count, feature_count=3, **arguments):
    options = FitOptions(**arguments)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, feature_count))
    y = np.sin(2 * x[:, 0]) + x[:, -1] + 0.5 * rng.normal(size=row_count)
    y, classes = ((y > 0) * 1, ("a", "b")) if options.task == "classification" else (y, ())
    return build_dataset(x, y, None, options.task, classes=classes), options


def build_program(dataset, options):
    context = build_training_context(dataset, options, Runtime())
    return make_qp_trainer(context).build_problem(context.subproblems[0])


def solve_with_clarabel(program):
    values, vectors = np.linalg.eigh(program.gram.to_array())
    return program.declare_primal(vectors * np.sqrt(np.maximum(values, 0))).problem.solve(cp.CLARABEL)


def fit_and_report(row_count, **arguments):
    """Return the machine's JSON report, and the text report with its line breaks removed."""
    result = train_model(*make_inputs(row_count, **arguments))
    scores = {"training": result.compute_training_score()}
    return build_fit_json(result, scores)["machines"][0], " ".join(format_fit_report(result, scores).split())


@pytest.fixture(params=["failed set-up", "nan", "noise"])
def broken_osqp(request, monkeypatch):
    rng, original_solve = np.random.default_rng(0), osqp.OSQP.solve
    scale = 100.0 if request.param == "noise" else np.nan

    def raise_setup_error(*arguments, **keywords):
        raise osqp.OSQPException(4)

    def corrupt_solution(self, **keywords):
        result = original_solve(self, **keywords)
        result.x = scale * rng.normal(size=len(result.x))
        return result

    if request.param == "failed set-up":
        monkeypatch.setattr(osqp.OSQP, "setup", raise_setup_error)
    else:
        monkeypatch.setattr(osqp.OSQP, "solve", corrupt_solution)
    monkeypatch.setattr(BlockSolver, "solve", lambda self, *_: scale * rng.normal(size=self.size))


@parametrize_machines
@pytest.mark.parametrize("form", ["dual", "primal"])
def test_polishing_starts_from_an_osqp_solution_near_the_optimum(spec, form, monkeypatch):
    initial_points, polish = [], dispatch.polish_solution

    def record_initial_point(program, checker, certificate, tol):
        initial_points.append(certificate)
        return polish(program, checker, certificate, tol)

    monkeypatch.setattr(dispatch, "polish_solution", record_initial_point)
    inputs = make_inputs(60, kind=spec.kind, loss=spec.loss, form=form)
    stats = train_model(*inputs).model.machines[0].certificate.solver_stats
    assert initial_points[0].dual == pytest.approx(solve_with_clarabel(build_program(*inputs)), rel=1e-4)
    assert stats.solver == "osqp" and stats.osqp_iterations > 0


@pytest.mark.parametrize("kind", ["svc", "svr", "nu-svc", "one-class"])
def test_osqp_blocks_do_the_work_of_a_large_fit(kind):
    machine, text = fit_and_report(1500, kind=kind)
    stats = machine["solver_stats"]
    assert stats["solver"] == "osqp"
    # A block takes at most MAX_BLOCK_ITERATIONS iterations, and a rejected block costs one SMO step.
    assert stats["smo_iterations"] <= 0.2 * stats["osqp_iterations"] / MAX_BLOCK_ITERATIONS
    assert f"(OSQP on blocks); {stats['osqp_iterations']:,} OSQP iterations" in text


@pytest.mark.parametrize(
    "row_count, arguments, expected_solver, expected_text",
    [
        (80, {"kind": "svc"}, "newton", "by Newton's method"),
        (80, {"kind": "rn"}, "cholesky", "by Cholesky factorisation"),
        (400, {"kind": "svc"}, "smo", "by SMO steps"),
        (1100, {"kind": "svc"}, "smo", "by SMO steps"),
    ],
)
def test_a_broken_osqp_is_not_reported(row_count, arguments, expected_solver, expected_text, broken_osqp):
    machine, text = fit_and_report(row_count, **arguments)
    assert machine["gap"] <= 1e-3
    assert machine["solver_stats"]["solver"] == expected_solver
    assert expected_text in text and "in OSQP" not in text and "OSQP on" not in text


@pytest.mark.parametrize(
    "row_count, operator, loss",
    [(1000, None, None), (300, "ridge", None), (300, "cubic-spline", None), (250, "cubic-spline", "epsilon")],
)
def test_regularization_networks_use_osqp(row_count, operator, loss):
    machine, text = fit_and_report(row_count, feature_count=1, kind="rn", operator=operator, loss=loss)
    assert machine["solver_stats"]["solver"] == "osqp" and machine["solver_stats"]["osqp_iterations"] > 0
    assert "whole problem in OSQP" in text


@pytest.mark.parametrize(
    "row_count, solver, count", [(1001, "cholesky", "newton_steps"), (3100, "cg", "cg_iterations")]
)
def test_large_regularization_networks_name_their_method(row_count, solver, count):
    machine, text = fit_and_report(row_count, kind="rn")
    stats = machine["solver_stats"]
    assert (stats["solver"], stats["osqp_iterations"]) == (solver, 0) and stats[count] > 0
    assert "OSQP" not in text


def test_counts_do_not_accumulate_across_fits():
    dataset, options = make_inputs(80, kind="svc")
    first, second = (
        train_model(dataset, options).model.machines[0].certificate.solver_stats for _ in range(2)
    )
    assert first == second
