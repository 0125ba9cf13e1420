import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from svmcli.utils import lapack


@settings(max_examples=15)
@given(st.integers(1, 90), st.sampled_from("CF"), st.integers(0, 10**6))
def test_routines_match_numpy(size, order, seed):
    x = np.random.default_rng(seed).normal(size=(size, size // 2 + 1))
    singular, identity = np.array(x @ x.T, order=order), np.eye(size)
    definite, indefinite = singular + identity, singular - identity
    expected = np.linalg.cholesky(definite)
    factor = lapack.factorize_cholesky(definite.copy(order))
    np.testing.assert_allclose(np.tril(factor), expected, atol=1e-10)
    np.testing.assert_allclose(lapack.invert_lower_triangle(factor) @ expected, identity, atol=1e-10)

    factor, permutation = lapack.factorize_pivoted_cholesky(singular, 1e-10)
    assert factor.shape == x.shape
    np.testing.assert_allclose(factor @ factor.T, singular[np.ix_(permutation, permutation)], atol=1e-9)

    spectrum = np.linalg.eigvalsh(indefinite)
    values, vectors = lapack.compute_negative_eigenpairs(indefinite)
    np.testing.assert_allclose(values, spectrum[spectrum <= 0], atol=1e-9)
    np.testing.assert_allclose(indefinite @ vectors, vectors * values, atol=1e-9)
    diagonal, subdiagonal = lapack.tridiagonalize(indefinite.copy(order))
    np.testing.assert_allclose(
        np.linalg.eigvalsh(np.diag(diagonal) + np.diag(subdiagonal, -1)), spectrum, atol=1e-9
    )


def test_cholesky_rejects_an_indefinite_matrix_and_accepts_an_empty_one():
    with pytest.raises(np.linalg.LinAlgError):
        lapack.factorize_cholesky(np.diag([1.0, -1.0]))
    assert lapack.factorize_cholesky(np.empty((0, 0))).shape == (0, 0)
