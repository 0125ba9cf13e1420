import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from svmcli.errors import LimitError, NoSolutionError
from svmcli.kernels.factorization import compute_exact_factor, validate_psd
from svmcli.kernels.functions import Kernel
from svmcli.kernels.gram import DenseGramMatrix, build_gram_matrix
from svmcli.utils.runtime import Runtime

X = np.random.default_rng(0).normal(size=(600, 2))
GRAM, EXPECTED = build_gram_matrix(Kernel("rbf", 0.3), X, Runtime()), rbf_kernel(X, gamma=0.3)


def test_the_exact_factor_reproduces_the_matrix():
    factor = compute_exact_factor(GRAM)
    assert_allclose(factor @ factor.T, EXPECTED, atol=1e-12)


def test_only_a_precomputed_matrix_is_corrected_for_rounding():
    gram = DenseGramMatrix.from_array(EXPECTED[:100, :100].round(6), Runtime())
    corrected, warnings = validate_psd(gram, Kernel("precomputed"))
    assert np.linalg.eigvalsh(corrected.to_array()).min() > -1e-12 and len(warnings) == 1
    with pytest.raises(NoSolutionError, match="not positive semidefinite"):
        validate_psd(gram, Kernel("sigmoid", 1.0, None, 1.0))


def test_validation_reports_the_memory_that_it_requires():
    gram = DenseGramMatrix.from_array(EXPECTED, Runtime(memory_bytes=10**6))
    with pytest.raises(LimitError, match="600 rows require 6 MB, and memory is 1 MB"):
        validate_psd(gram, Kernel("precomputed"))
