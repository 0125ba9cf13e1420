import numpy as np
import pytest

from formulations import rn, svmc, svmr
from svmcli.errors import InseparableError
from svmcli.solver.kkt import DualIterate, KKTChecker
from svmcli.solver.newton.proximal_newton import solve_proximal_newton

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 3))
Y = np.sign(X[:, 0] + RNG.normal(size=50))
parametrize_spaces = pytest.mark.parametrize("is_row_space", [True, False])


def solve_from_origin(program, is_row_space):
    form, gram = program.form, program.gram.precompute() if is_row_space else program.gram
    origin = DualIterate(np.zeros(len(form)))
    return solve_proximal_newton(form, gram.take(form.row_indices), origin, form.linear, 1e-10)


@parametrize_spaces
@pytest.mark.parametrize("formulation, arguments", [(svmc, {}), (rn, {}), (svmr, {"epsilon": 0.1})])
def test_a_singular_problem_matches_clarabel(formulation, arguments, is_row_space, build_program):
    program = build_program(X, Y, 2.0, formulation, **arguments)
    result = solve_from_origin(program, is_row_space)
    certificate = KKTChecker(program.form, program.gram).check(result.iterate)
    assert certificate.dual == pytest.approx(program.declare_primal(X).problem.solve("CLARABEL"), rel=1e-7)
    assert certificate.violation < 1e-8
    np.testing.assert_allclose(
        result.linear_residual, program.compute_linear_residual(certificate), atol=1e-8
    )


@parametrize_spaces
def test_an_unbounded_dual_is_detected(is_row_space, build_program):
    with pytest.raises(InseparableError, match="not separable"):
        solve_from_origin(build_program(X, Y, np.inf), is_row_space)
