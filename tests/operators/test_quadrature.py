import numpy as np
from numpy.testing import assert_allclose

from svmcli.operators.quadrature import CircleKernel


def test_penalty_matrix_squares_spectral_weights():
    x = np.linspace(0, 1, 7)[:, None]
    expected = CircleKernel((1, 0.25), 0, 1)(x, x)
    assert_allclose(CircleKernel((1, -0.5), 0, 1).integrate_penalty(x, x), expected, atol=1e-13)
