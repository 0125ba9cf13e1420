import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from svmcli.utils.linalg import compute_pivoted_cholesky, find_duplicate_rows, find_unique_rows

SHAPES = st.tuples(st.integers(0, 30), st.integers(1, 3))
# 1e300 absorbs the other terms of a projection, so unequal rows collide.
FINITE_VALUES = [0.0, -0.0, 1.0, -2.5, 1e300]


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csr_array])
@settings(max_examples=50, derandomize=True, deadline=None)
@given(arrays(float, SHAPES, elements=st.sampled_from([*FINITE_VALUES, np.nan]), fill=st.nothing()))
def test_duplicate_rows_match_pairwise_comparison(convert, x):
    labels = np.arange(len(x)) % 2
    is_equal = np.isclose(x[:, None], x, rtol=0, atol=0, equal_nan=True).all(axis=2)
    assert_array_equal(find_duplicate_rows(convert(x)), [row.argmax() for row in is_equal])
    is_equal &= labels[:, None] == labels
    assert_array_equal(find_duplicate_rows(convert(x), labels), [row.argmax() for row in is_equal])


@settings(max_examples=50, derandomize=True, deadline=None)
@given(arrays(float, SHAPES, elements=st.sampled_from(FINITE_VALUES), fill=st.nothing()))
def test_unique_rows_match_numpy(x):
    _, expected_first, expected_inverse = np.unique(x, axis=0, return_index=True, return_inverse=True)
    first, inverse = find_unique_rows(x)
    assert_array_equal(first, expected_first)
    assert_array_equal(inverse, expected_inverse.ravel())


def test_pivoted_cholesky_reveals_the_rank():
    features = np.random.default_rng(0).normal(size=(20, 4))
    matrix = features @ features.T
    factor, order = compute_pivoted_cholesky(matrix, 1e-13)
    assert factor.shape == (20, 4)
    assert_allclose(factor @ factor.T, matrix[np.ix_(order, order)], atol=1e-12)
