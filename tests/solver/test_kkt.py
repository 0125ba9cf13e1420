"""The KKT check on a problem small enough to solve by hand: α = (3/8, 1, 1, 3/8), w = 1/2, b = −1."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from svmcli.kernels.functions import Kernel
from svmcli.solver.kkt import DualIterate, KKTChecker

X, Y = np.array([[0.0], [1], [2], [4]]), np.array([-1.0, 1, -1, 1])


def check_alpha(program, alpha):
    return KKTChecker(program.form, program.gram).check(DualIterate(Y * alpha))


def test_the_optimum_is_certified(build_program):
    certificate = check_alpha(build_program(X, Y), [3 / 8, 1, 1, 3 / 8])
    assert (certificate.primal, certificate.dual, certificate.violation) == (21 / 8, 21 / 8, 0)
    assert (certificate.w.tolist(), certificate.multipliers.tolist()) == ([0.5], [-1])
    assert certificate.slack.tolist() == [0, 1.5, 1, 0]
    assert certificate.bounded.tolist() == [False, True, True, False]


def test_the_origin_has_a_violation_of_two(build_program):
    certificate = check_alpha(build_program(X, Y), np.zeros(4))
    assert (certificate.primal, certificate.dual, certificate.violation, certificate.gap) == (4, 0, 2, 1)


@pytest.mark.parametrize("alpha", [[0.5, 1, 1, 3 / 8], [3 / 8, 1.1, 1.1, 3 / 8]], ids=["equality", "box"])
def test_an_infeasible_point_gives_no_dual_bound(alpha, build_program):
    assert check_alpha(build_program(X, Y), alpha).dual == -np.inf


def test_b_is_an_interval_without_free_variables(build_program):
    """With every α at C = 0.01, w = 0.03, and the margins allow −1 ≤ b ≤ 1 − 4w."""
    certificate = check_alpha(build_program(X, Y, 0.01), np.full(4, 0.01))
    assert_allclose(certificate.intervals, [[-1, 0.88]])
    assert certificate.multipliers == pytest.approx([-0.06])


def test_the_cached_product_is_updated_correctly(build_program):
    program = build_program(X, Y, kernel=Kernel("rbf", 0.5))
    checker = KKTChecker(program.form, program.gram)
    for t in (Y * 0.5, Y * [0.6, 0.6, 0.5, 0.5]):
        assert_allclose(checker.check(DualIterate(t)).fitted, rbf_kernel(X, gamma=0.5) @ t, atol=1e-14)
