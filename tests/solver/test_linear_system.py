import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from svmcli.solver.linear_system import iterate_conjugate_gradients, make_woodbury_inverse
from svmcli.utils.runtime import Runtime

RNG = np.random.default_rng(0)
FACTOR, DIAGONAL, GRADIENT = RNG.normal(size=(40, 5)), RNG.uniform(0.5, 2, 40), RNG.normal(size=40)
HESSIAN = FACTOR @ FACTOR.T + np.diag(DIAGONAL)


def test_the_woodbury_inverse_matches_a_direct_solve():
    apply_inverse = make_woodbury_inverse(FACTOR.copy(), DIAGONAL, Runtime())
    assert_allclose(apply_inverse(GRADIENT), np.linalg.solve(HESSIAN, GRADIENT), atol=1e-12)


@pytest.mark.parametrize("equality_count", [0, 1, 3])
def test_conjugate_gradients_converge_in_rank_plus_one_iterations(equality_count):
    equalities = np.random.default_rng(1).normal(size=(equality_count, 40))
    kkt_matrix = np.block([[HESSIAN, equalities.T], [equalities, np.zeros((equality_count, equality_count))]])
    expected = np.linalg.solve(kkt_matrix, np.r_[GRADIENT, np.zeros(equality_count)])[:40]
    iterates = iterate_conjugate_gradients(
        HESSIAN.dot, lambda vector: vector / DIAGONAL, equalities, GRADIENT
    )
    steps = [step for step, _ in itertools.islice(iterates, 7)]
    assert_allclose(steps @ equalities.T, 0, atol=1e-10)
    assert_allclose(steps[-1], expected, atol=1e-7)
