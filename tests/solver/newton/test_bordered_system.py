"""The Newton systems of a general QP, against a dense solve."""

import numpy as np
import pytest
from scipy import sparse

from svmcli.solver.newton.bordered_system import BorderedSystem

ROW_COUNT = 40


@pytest.mark.parametrize("width", [3, 18, ROW_COUNT, 100])
@pytest.mark.parametrize("has_chain", [False, True])
def test_successive_factorizations_match_a_dense_solve(width, has_chain):
    rng, identity = np.random.default_rng(width), np.eye(ROW_COUNT)
    phi = np.tril(rng.normal(size=(ROW_COUNT, width)), max(width - ROW_COUNT, 0))
    slack_rows = np.diff(identity, axis=0) if has_chain else identity
    a = np.block(
        [[phi, np.ones((ROW_COUNT, 1)), identity], [np.zeros((len(slack_rows), width + 1)), slack_rows]]
    )
    p = np.diag(np.r_[np.ones(width), np.zeros(ROW_COUNT + 1)])
    system = BorderedSystem(sparse.csr_array(p), sparse.csr_array(a))
    for inactive_fraction, sigma in [(0.0, 0.1), (0.05, 0.1), (0.5, 0.1), (0.05, 0.3), (1.0, 0.3)]:
        diagonal = np.r_[np.full(len(p), sigma), -rng.uniform(0.1, 1, len(a))]
        is_included = np.r_[np.ones(len(p), bool), rng.random(len(a)) >= inactive_fraction]
        matrix = np.block([[p, a.T], [a, np.zeros((len(a), len(a)))]]) + np.diag(diagonal)
        rhs, expected = rng.normal(size=len(matrix)), np.zeros(len(matrix))
        expected[is_included] = np.linalg.solve(matrix[is_included][:, is_included], rhs[is_included])
        assert system.factorize_matrix(diagonal, is_included)(rhs) == pytest.approx(expected, abs=1e-9)
