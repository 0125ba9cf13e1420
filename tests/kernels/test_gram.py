import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

from svmcli.errors import DataError
from svmcli.kernels.functions import Kernel
from svmcli.kernels.gram import build_gram_matrix
from svmcli.utils.runtime import Runtime

FORMULAS = {
    Kernel("linear"): lambda x: x @ x.T,
    Kernel("poly", 0.3, 5, 2.0): lambda x: (0.3 * x @ x.T + 2) ** 5,
    Kernel("sigmoid", 0.3, None, -1.0): lambda x: np.tanh(0.3 * x @ x.T - 1),
    Kernel("rbf", 0.3): lambda x: np.exp(-0.3 * cdist(x, x, "sqeuclidean")),
    Kernel("laplacian", 0.3): lambda x: np.exp(-0.3 * cdist(x, x)),
}


@pytest.mark.parametrize(
    "layout, uses_numba", [(np.asarray, False), (np.asarray, True), (sparse.csr_array, False)]
)
@pytest.mark.parametrize("kernel", FORMULAS, ids=lambda kernel: kernel.name)
def test_blocks_and_products_match_the_formula(kernel, layout, uses_numba):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 6)) * (rng.random((900, 6)) < 0.6)
    x[700:] = x[:200]
    expected, gram = (
        FORMULAS[kernel](x),
        build_gram_matrix(kernel, layout(x), Runtime(2, uses_numba=uses_numba)),
    )
    scale = np.abs(expected).max()
    assert_allclose(gram.to_array(), expected, atol=1e-13 * scale)
    assert_allclose(gram.diagonal, expected.diagonal(), atol=1e-13 * scale)
    beta, rows = rng.normal(size=900) * (rng.random(900) < 0.7), rng.permutation(900)[:500]
    assert_allclose(gram.matvec(beta), expected @ beta, atol=1e-12 * scale)
    assert_allclose(gram.matvec(beta, rows, single_precision=True), expected[rows] @ beta, atol=1e-4 * scale)


@pytest.mark.parametrize("kernel", [Kernel("linear"), Kernel("rbf", 0.3)], ids=lambda kernel: kernel.name)
@pytest.mark.parametrize("is_precomputed", [False, True])
def test_a_submatrix_with_repeated_rows_matches_the_formula(kernel, is_precomputed):
    rng = np.random.default_rng(0)
    x, indices, beta = rng.normal(size=(1400, 3)), rng.integers(1400, size=2400), rng.normal(size=2400)
    gram = build_gram_matrix(kernel, x, Runtime())
    gram = (gram.precompute() if is_precomputed else gram).take(indices)
    assert_allclose(gram.matvec(beta), FORMULAS[kernel](x[indices]) @ beta, atol=1e-10)


@pytest.mark.parametrize("kernel", list(FORMULAS)[3:], ids=lambda kernel: kernel.name)
@pytest.mark.parametrize("uses_numba", [False, True])
def test_small_distances_far_from_the_center_are_accurate(kernel, uses_numba):
    rng = np.random.default_rng(1)
    x = np.repeat(rng.uniform(1.6e9, 1.7e9, (20, 2)), 10, axis=0) + rng.normal(size=(200, 2))
    gram, expected = build_gram_matrix(kernel, x, Runtime(uses_numba=uses_numba)), FORMULAS[kernel](x)
    assert_allclose(gram.to_array(), expected, atol=1e-13)
    assert_allclose(gram.matvec(np.ones(200), single_precision=True), expected.sum(axis=1), atol=1e-4)


@settings(max_examples=30)
@given(st.integers(1, 1200), st.integers(1, 40), st.sampled_from(list(FORMULAS)), st.integers(0, 10**6))
def test_compiled_code_handles_any_shape(row_count, feature_count, kernel, seed):
    rng = np.random.default_rng(seed)
    x, beta = rng.normal(size=(row_count, feature_count)), rng.normal(size=row_count)
    gram, expected = build_gram_matrix(kernel, x, Runtime(2, uses_numba=True)), FORMULAS[kernel](x)
    rows, scale = rng.integers(row_count, size=rng.integers(1, 70)), np.abs(expected).max()
    assert_allclose(gram.block(rows, np.arange(row_count)), expected[rows], atol=1e-13 * scale)
    assert_allclose(gram.matvec(beta), expected @ beta, atol=1e-12 * scale)


def test_overflow_is_rejected_with_the_kernel_parameters():
    with pytest.raises(DataError, match=r"too large.*gamma=2.*degree=50"):
        build_gram_matrix(Kernel("poly", 2.0, 50, 1.0), np.array([[1.0], [100.0]]), Runtime())
