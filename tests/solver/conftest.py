import numpy as np
import pytest

from formulations import svmc
from svmcli.kernels.functions import Kernel
from svmcli.kernels.gram import build_gram_matrix
from svmcli.solver.program import QuadraticProgram
from svmcli.utils.runtime import Runtime


@pytest.fixture(scope="session")
def build_program():
    def build(x, y, costs=1.0, formulation=svmc, kernel=None, **arguments):
        gram = build_gram_matrix(kernel or Kernel("linear"), np.asarray(x, float), Runtime())
        arguments |= {"y": np.asarray(y, float), "c": np.ones(len(y)) * costs}
        return QuadraticProgram.from_formulation(formulation, arguments, gram)

    return build
