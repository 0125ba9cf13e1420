import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from svmcli.kernels.gram import DenseGramMatrix
from svmcli.solver.newton.kkt_system import BorderedCholesky
from svmcli.utils.runtime import Runtime

MATRIX, CURVATURE = rbf_kernel(np.random.default_rng(0).normal(size=(300, 3))), np.full(300, 0.1)
GRAM = DenseGramMatrix.from_array(MATRIX, Runtime())


@pytest.mark.parametrize("equality_count", [0, 1, 2])
def test_one_factor_solves_with_added_and_removed_variables(equality_count):
    rng = np.random.default_rng(1)
    equalities, damping = rng.normal(size=(equality_count, 300)), 0.01 * np.eye(equality_count)
    factorization = BorderedCholesky(GRAM, np.arange(200), CURVATURE, equalities)
    for start, stop in [(0, 200), (10, 200), (0, 215), (20, 210), (0, 200)]:
        free, rhs = np.arange(start, stop), rng.normal(size=stop - start + equality_count)
        hessian = (MATRIX + np.diag(CURVATURE))[start:stop, start:stop]
        kkt_matrix = np.block([[hessian, equalities[:, free].T], [equalities[:, free], -damping]])
        assert factorization.can_solve(free, CURVATURE)
        actual = np.concatenate(factorization.solve(free, rhs[: len(free)], rhs[len(free) :], damping))
        np.testing.assert_allclose(actual, np.linalg.solve(kkt_matrix, rhs), atol=1e-9)


def test_a_wide_border_or_another_curvature_requires_a_new_factor():
    factorization = BorderedCholesky(GRAM, np.arange(200), CURVATURE, np.ones((1, 300)))
    assert not factorization.can_solve(np.arange(300), CURVATURE)
    assert not factorization.can_solve(np.arange(200), 2 * CURVATURE)
