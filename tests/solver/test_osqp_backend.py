import cvxpy as cp
import numpy as np
import pytest

from svmcli.solver.osqp_backend import get_block_solver, iterate_problem
from svmcli.utils.runtime import Runtime

RNG = np.random.default_rng(0)
FACTOR, GRADIENT = RNG.normal(size=(30, 60)) / 8, RNG.normal(size=30)
HESSIAN = FACTOR @ FACTOR.T


def declare_block(has_equality):
    x = cp.Variable(30)
    constraints = [x >= -1, x <= 1, *([cp.sum(x) == 0] if has_equality else [])]
    return x, cp.Problem(cp.Minimize(cp.quad_form(x, HESSIAN) / 2 - GRADIENT @ x), constraints)


@pytest.mark.parametrize("has_equality", [True, False])
def test_the_block_solver_matches_clarabel(has_equality):
    (expected, problem), ones = declare_block(has_equality), np.ones(30)
    problem.solve("CLARABEL")
    actual = get_block_solver(30, has_equality).solve(HESSIAN, GRADIENT, -ones, ones, ones, 1e-6)
    np.testing.assert_allclose(actual.clip(-1, 1), expected.value, atol=2e-3)


def test_a_worker_process_gives_the_same_iterates():
    def collect_iterates(worker_runtime):
        x, problem = declare_block(True)
        return [
            (count, x.value.tolist()) for count in iterate_problem(problem, 1e-9, 100, 10, worker_runtime)
        ]

    expected = collect_iterates(None)
    assert len(expected) > 1 and collect_iterates(Runtime()) == expected
