import numpy as np
import pytest
from scipy import sparse

from formulations.matrices import ProblemMatrices
from svmcli.solver.general_certificate import certify_point

# Minimise x₀ subject to x₀ ≥ 1. The objective and the constraint do not involve x₁.
MATRICES = ProblemMatrices(
    sparse.csr_array((2, 2)),
    np.array([1.0, 0]),
    0.0,
    sparse.csr_array([[-1.0, 0]]),
    np.array([-1.0]),
    0,
    {},
    {},
)


@pytest.mark.parametrize("free_value", [0.0, 1e20])
@pytest.mark.parametrize(
    "x, y, is_optimal", [(1.0, 1.0, True), (2.0, 1.0, False), (0.5, 1.0, False), (1.0, 0.5, False)]
)
def test_only_the_optimum_passes_however_large_another_variable_is(x, y, is_optimal, free_value):
    error = certify_point(MATRICES, np.array([x, free_value]), np.array([y])).error
    assert error == 0 if is_optimal else error > 0.1
