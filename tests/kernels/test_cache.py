import numpy as np
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from svmcli.kernels.cache import BATCH_ROWS, CachedGramMatrix, RowCache, precompute_gram
from svmcli.kernels.functions import Kernel
from svmcli.kernels.gram import build_gram_matrix
from svmcli.utils.runtime import Runtime

X = np.random.default_rng(2).normal(size=(800, 3))
GRAM, EXPECTED = build_gram_matrix(Kernel("rbf", 0.3), X, Runtime()), rbf_kernel(X, gamma=0.3)


def test_a_small_cache_returns_correct_rows():
    rng, cached = np.random.default_rng(2), CachedGramMatrix.from_gram(GRAM, memory_bytes=1)
    assert cached.cache.capacity < 800
    for _ in range(8):
        rows, beta = rng.permutation(800)[:100], rng.normal(size=800)
        assert_allclose(cached.cache.get_block(rows, rows), EXPECTED[np.ix_(rows, rows)], atol=1e-5)
        assert_allclose(cached.matvec(beta, single_precision=True), EXPECTED @ beta, atol=1e-3)


def test_a_product_caches_only_its_rows_and_a_submatrix_reuses_them():
    cached, beta = CachedGramMatrix.from_gram(GRAM, 10**7), np.arange(800) % 7 == 0
    assert_allclose(cached.matvec(beta, single_precision=True), EXPECTED @ beta, atol=1e-3)
    rows, actual = np.random.default_rng(0).integers(800, size=300), np.empty((300, 300), np.float32)
    cached.take(rows).fill_array(actual)
    assert_allclose(actual, EXPECTED[np.ix_(rows, rows)], atol=1e-5)
    assert np.array_equal(cached.cache.slot_of_row >= 0, beta)


def test_the_least_recently_used_rows_are_evicted():
    cache = RowCache(GRAM, memory_bytes=1)
    first, second, third = np.arange(3 * BATCH_ROWS // 2).reshape(3, -1)
    for rows in (first, second, first, third):
        cache.load_rows(rows)
    assert np.flatnonzero(cache.slot_of_row >= 0).tolist() == [*first, *third]


def test_a_float64_product_bypasses_the_cache():
    beta = np.random.default_rng(0).normal(size=800)
    assert_allclose(precompute_gram(GRAM, 10**7).matvec(beta), EXPECTED @ beta, rtol=0, atol=1e-12)


def test_precomputation_respects_the_memory_limit():
    required_bytes = 4 * 800**2
    assert precompute_gram(GRAM, required_bytes - 1) is None
    assert_allclose(precompute_gram(GRAM, required_bytes).cache.values, EXPECTED, atol=1e-5)
