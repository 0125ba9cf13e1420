import importlib

import cvxpy as cp
import numpy as np
import pytest

from formulations import Primal, dualize, gram_form, svmc
from formulations.wolfe import derive_dual
from svmcli.registry import MACHINES, PARAMETERS

ROW_COUNT = 14
DECLARED = {(spec.formulation, spec.task): spec for spec in MACHINES if spec.formulation}


def solve_reference(problem):
    return problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)


def make_data(task="classification"):
    rng = np.random.default_rng(0)
    phi = rng.normal(size=(ROW_COUNT, 3)) + 0.5
    y = phi[:, 0] + rng.normal(size=ROW_COUNT)
    return phi, y if task == "regression" else np.sign(y - np.median(y)), rng.uniform(0.5, 2, ROW_COUNT)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("spec", DECLARED.values(), ids=lambda spec: f"{spec.formulation}-{spec.task}")
def test_derived_dual_meets_declared_dual(spec, bias):
    module = importlib.import_module(f"formulations.{spec.formulation}")
    phi, y, c = make_data(spec.task)
    arguments = {name: PARAMETERS[name].default(1.0) * 0.9 for name in spec.parameter_names if name != "C"}
    arguments |= {"bias": bias} if spec.has_optional_bias else {}
    primal = module.primal(phi, y, c, **arguments)
    declared, derived = module.dual(gram_form(phi @ phi.T), y, c, **arguments), derive_dual(primal)

    assert solve_reference(derived.problem) == pytest.approx(-solve_reference(declared.problem), rel=1e-8)
    assert derived.eliminated["w"].value == pytest.approx(declared.beta.value @ phi, abs=1e-5)
    # The derived multipliers, under the declared names, are optimal for the declared dual.
    for variable in declared.problem.variables():
        variable.value = derived.multipliers[variable.name()][0].value
    assert -declared.problem.objective.value == pytest.approx(derived.problem.value, rel=1e-7)
    assert max((np.max(item.violation()) for item in declared.problem.constraints), default=0) < 1e-7


def test_multipliers_are_named_after_the_constraints():
    phi, y, c = make_data()
    base = svmc.primal(phi, y, c)
    extra = [(base.w[1] >= 0.4).set_label("floor"), cp.sum(base.w) == 0.3, cp.abs(base.w[0]) <= 0.1]
    problem = cp.Problem(base.problem.objective, [*base.problem.constraints, *extra])
    derived = derive_dual(Primal(problem, base.w, base.b, base.multipliers))

    assert solve_reference(derived.problem) == pytest.approx(solve_reference(problem), rel=1e-8)
    declared = {name: pair for name, pair in derived.multipliers.items() if pair[1] is not None}
    assert set(declared) == {"alpha", "multiplier_2", "floor", "multiplier_4", "multiplier_5"}
    for variable, constraint in declared.values():
        assert variable.value == pytest.approx(constraint.dual_value, abs=1e-5)
    assert derived.stationarity["b"].dual_value == pytest.approx(base.b.value, abs=1e-5)


X, Z = cp.Variable(3, name="x"), cp.Variable((2, 3), name="z", bounds=[-1, 2])
COUPLING = np.array([[2.0, 1, 0], [1, 2, 0], [0, 0, 0]])
PROBLEMS = {
    "unconstrained": cp.Problem(cp.Minimize(cp.sum_squares(X) - cp.sum(X) + 4)),
    "linear": cp.Problem(cp.Minimize(cp.norm1(X - 1) + 7), [cp.sum(X) <= 1]),
    "singular": cp.Problem(cp.Minimize(cp.quad_form(X, COUPLING) - cp.sum(X)), [[np.inf, 0.1, 2] >= X]),
    "maximized": cp.Problem(cp.Maximize(cp.sum(Z) - cp.norm(X - 2) ** 2), [np.arange(6).reshape(2, 3) >= Z]),
    "huber": cp.Problem(cp.Minimize(cp.sum(cp.huber(X - [1, 5, -9], 0.5)) + cp.sum_squares(X))),
}


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
def test_dual_has_the_optimal_value_of_the_primal(problem):
    dual = dualize(problem)
    assert type(dual.objective) is not type(problem.objective)
    assert solve_reference(dual) == pytest.approx(solve_reference(problem), rel=1e-7)


@pytest.mark.parametrize(
    ("objective", "cause"), [(-cp.sum_squares(X), "not convex"), (cp.norm(X), "not a quadratic program")]
)
def test_other_problems_are_refused(objective, cause):
    with pytest.raises(ValueError, match=cause):
        dualize(cp.Problem(cp.Minimize(objective)))
