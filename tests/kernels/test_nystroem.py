import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from svmcli.kernels.functions import Kernel
from svmcli.kernels.gram import build_gram_matrix
from svmcli.kernels.nystroem import NystroemApproximation, NystroemGramMatrix
from svmcli.utils.runtime import Runtime

X = np.random.default_rng(0).normal(size=(600, 4))


@pytest.mark.parametrize("memory_bytes", [10**9, 1], ids=["stored", "implicit"])
def test_the_approximation_matches_its_definition(memory_bytes):
    gram = build_gram_matrix(Kernel("rbf", 0.3), X, Runtime(2, memory_bytes))
    nystroem = NystroemApproximation.from_sample(gram, 40, 1e-10)
    columns = rbf_kernel(X, X[nystroem.landmarks], gamma=0.3)
    expected = columns @ np.linalg.solve(columns[nystroem.landmarks], columns.T)
    actual, beta, rows = nystroem.build_gram_matrix(), np.cos(np.arange(600)), np.arange(0, 600, 3)
    assert isinstance(actual, NystroemGramMatrix) == (memory_bytes == 1)
    assert_allclose(actual.to_array(), expected, atol=1e-10)
    assert_allclose(actual.take(rows).matvec(beta[rows]), expected[rows][:, rows] @ beta[rows], atol=1e-9)
    design = np.c_[actual.feature_matrix.get_rows(rows), np.ones(200)] * beta[rows, None]
    normal_matrix = actual.feature_matrix.compute_normal_matrix(rows, np.ones((200, 1)), beta[rows])
    assert_allclose(normal_matrix, design.T @ design, atol=1e-8)
