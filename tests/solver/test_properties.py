"""Properties of the optimum on seeded random problems, for every declared machine."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formulations import gram_form, svmc
from svmcli.data.dataset import build_dataset
from svmcli.model.predictor import Predictor
from svmcli.options import FitOptions
from svmcli.registry import MACHINES
from svmcli.solver.kkt import DualIterate, KKTChecker
from svmcli.training.context import build_training_context
from svmcli.training.pipeline import make_qp_trainer, train_model
from svmcli.utils.runtime import Runtime

DECLARED_MACHINES = [
    spec for spec in MACHINES if spec.formulation and (spec.kind, spec.loss) != ("rn", "epsilon")
]
parametrize_machines = pytest.mark.parametrize("spec", DECLARED_MACHINES, ids=lambda spec: spec.formulation)
given_seed = given(seed=st.integers(0, 10**6))
few_examples = settings(max_examples=4)


def generate_inputs(spec, seed, row_count=None):
    """Return x, y, integer weights and options."""
    rng = np.random.default_rng(seed)
    row_count = row_count or int(rng.integers(12, 50))
    x = rng.normal(size=(row_count, int(rng.integers(2, 5)))) * rng.uniform(0.5, 20) + 3
    y = np.sin(x[:, 0] / x[:, 0].std()) + x[:, 1] / x[:, 1].std() + 0.3 * rng.normal(size=row_count)
    if spec.task == "classification":
        y = (y > np.median(y)).astype(int)
    kernels = ["rbf", "laplacian"] + (["linear", "poly"] if spec.kind not in ("one-class", "nu-svc") else [])
    options = FitOptions(
        kind=spec.kind,
        loss=spec.loss,
        kernel=str(rng.choice(kernels)),
        parameters={
            "C": float(10 ** rng.uniform(-1, 2)) if "C" in spec.parameter_names else None,
            "nu": float(rng.uniform(0.2, 0.5)) if "nu" in spec.parameter_names else None,
        },
        bias=not spec.has_optional_bias or bool(rng.random() < 0.7),
    )
    return x, y, rng.integers(1, 3, row_count), options


def make_dataset(x, y, weights, options):
    classes = ("no", "yes") if options.task == "classification" else ()
    return build_dataset(x, y, weights, options.task, classes=classes)


def fit_and_predict(x, y, weights, options, test_x):
    model = train_model(make_dataset(x, y, weights, options), options).model
    return model.machines[0].certificate, Predictor(model).compute_decisions(test_x)[:, 0]


def assert_same_solution(actual, expected, tolerance=1e-7):
    assert actual[0].primal == pytest.approx(expected[0].primal, rel=tolerance)
    np.testing.assert_allclose(actual[1], expected[1], atol=100 * tolerance * np.abs(expected[1]).max())


def build_trainer_and_program(spec, seed):
    x, y, weights, options = generate_inputs(spec, seed)
    context = build_training_context(make_dataset(x, y, weights, options), options, Runtime())
    trainer = make_qp_trainer(context)
    return trainer, trainer.build_problem(context.subproblems[0])


@parametrize_machines
@few_examples
@given_seed
def test_primal_and_dual_forms_agree(spec, seed):
    x, y, weights, options = generate_inputs(spec, seed)
    primal, dual = (
        fit_and_predict(x, y, weights, replace(options, form=form), x + 1) for form in ("primal", "dual")
    )
    assert max(primal[0].gap, dual[0].gap) <= 1e-8
    assert_same_solution(primal, dual)


@parametrize_machines
@few_examples
@given_seed
def test_the_optimum_matches_clarabel(spec, seed):
    trainer, program = build_trainer_and_program(spec, seed)
    values, vectors = np.linalg.eigh(program.gram.to_array())
    declared = program.declare_primal(vectors * np.sqrt(np.maximum(values, 0)))
    expected = declared.problem.solve(cp.CLARABEL)
    assert trainer.solve_problem(program).certificate.primal == pytest.approx(expected, rel=1e-6)


@parametrize_machines
@few_examples
@given_seed
def test_weight_two_equals_a_duplicate_row(spec, seed):
    x, y, weights, options = generate_inputs(spec, seed)
    repeated = fit_and_predict(np.repeat(x, weights, axis=0), np.repeat(y, weights), None, options, x + 1)
    assert_same_solution(fit_and_predict(x, y, weights, options, x + 1), repeated)


@parametrize_machines
@few_examples
@given_seed
def test_row_order_changes_nothing(spec, seed):
    x, y, weights, options = generate_inputs(spec, seed)
    order = np.random.default_rng(seed).permutation(len(y))
    shuffled = fit_and_predict(x[order], y[order], weights[order], options, x + 1)
    assert_same_solution(fit_and_predict(x, y, weights, options, x + 1), shuffled)


@parametrize_machines
@pytest.mark.parametrize("solver", ["osqp", "smo"])
@settings(max_examples=3)
@given_seed
def test_both_working_set_solvers_agree_with_the_whole_route(spec, solver, seed):
    x, y, weights, options = generate_inputs(spec, seed, row_count=200)
    options = replace(options, bias=options.bias or "nu" in spec.parameter_names)
    whole = fit_and_predict(x, y, weights, replace(options, route="whole"), x + 1)
    with pytest.MonkeyPatch.context() as patch:
        # Without polishing, the working set alone must reach the tolerance.
        patch.setattr("svmcli.training.qp.MAX_POLISHED_ROWS", 0)
        options = replace(options, route="working-set", solver=solver, tol=1e-8)
        working_set = fit_and_predict(x, y, weights, options, x + 1)
    stats = working_set[0].solver_stats
    assert (
        stats.osqp_iterations > 0 if solver == "osqp" else stats.smo_iterations > stats.osqp_iterations == 0
    )
    assert (whole[0].route, working_set[0].route) == ("whole", "working-set")
    assert_same_solution(working_set, whole, 1e-6)


@parametrize_machines
@few_examples
@given_seed
def test_standard_form_gives_the_declared_objective_and_constraints(spec, seed):
    _, program = build_trainer_and_program(spec, seed)
    form, gram = program.form, program.gram.to_array()
    declared = program.declare_dual()
    rng = np.random.default_rng(seed)
    random_point = rng.normal(size=len(form))
    for t in (random_point, form.project(random_point)):
        for variable in declared.problem.variables():
            variable.value = program.compiled_dual.unpack_variables(t)[variable.name()]
        beta = form.sum_by_row(t)
        objective = beta @ gram @ beta / 2 + form.diagonal @ t**2 / 2 - form.linear @ t
        assert declared.problem.objective.value == pytest.approx(objective, rel=1e-10)
        bound_violations = np.maximum(form.lower - t, 0) + np.maximum(t - form.upper, 0)
        infeasibility = bound_violations.sum() + np.abs(form.equalities @ t - form.totals).sum()
        declared_infeasibility = sum(
            np.sum(
                abs(constraint.expr.value)
                if constraint in declared.equalities
                else np.maximum(constraint.expr.value, 0)
            )
            for constraint in declared.problem.constraints
        )
        assert declared_infeasibility == pytest.approx(infeasibility, abs=1e-9)


@parametrize_machines
def test_the_check_rejects_a_point_near_the_optimum(spec):
    trainer, program = build_trainer_and_program(spec, 3)
    optimum = trainer.solve_problem(program).certificate
    noise = 0.01 * np.abs(optimum.t).max() * np.random.default_rng(0).normal(size=len(optimum.t))
    perturbed = KKTChecker(program.form, program.gram).check(
        DualIterate(program.form.project(optimum.t + noise))
    )
    assert perturbed.dual < optimum.dual and optimum.primal < perturbed.primal
    assert program.compute_error(perturbed) > 1e-4


def test_the_check_gives_no_bound_for_an_infeasible_point():
    trainer, program = build_trainer_and_program(DECLARED_MACHINES[0], 3)
    optimum = trainer.solve_problem(program).certificate
    assert KKTChecker(program.form, program.gram).check(DualIterate(optimum.t + 1e-6)).gap == np.inf


def test_formulations_are_solvable_by_cvxpy_alone():
    """The worked example with two rows off the margin, with the multipliers that the textbook gives."""
    x, y = np.array([[0.0], [1], [2], [4]]), np.array([-1.0, 1, -1, 1])
    primal, dual = svmc.primal(x, y, np.ones(4)), svmc.dual(gram_form(x @ x.T), y, np.ones(4))
    assert primal.problem.solve(cp.CLARABEL) == pytest.approx(21 / 8)
    assert dual.problem.solve(cp.CLARABEL) == pytest.approx(-21 / 8)
    assert primal.multipliers["alpha"].dual_value == pytest.approx([3 / 8, 1, 1, 3 / 8], abs=1e-6)
    assert dual.equalities[0].dual_value == pytest.approx(-1, abs=1e-6)
