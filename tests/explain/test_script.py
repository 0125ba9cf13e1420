import json
import re

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from svmcli.explain.script import build_kernel_code
from svmcli.kernels.functions import Kernel
from svmcli.kernels.gram import build_gram_matrix
from svmcli.registry import KERNELS
from svmcli.utils.runtime import Runtime


def test_script_converges_on_unscaled_features(svmcli, cases, capsys):
    expected = json.loads((cases / "cases.json").read_text())["unscaled_linear"]
    exec(svmcli("explain", cases / expected["file"], *expected["args"].split(), "--code").stdout, {})
    printed = re.findall(r"^(?:primal|dual|b) (.*)", capsys.readouterr().out, re.M)
    assert list(map(float, printed)) == pytest.approx([expected["primal"]] * 2 + [expected["b"]], rel=1e-7)


@pytest.mark.parametrize("name", [name for name in KERNELS if name != "precomputed"])
def test_kernel_code_matches_the_kernel(name):
    values = {"gamma": 0.3, "degree": 3, "coef0": 0.7}
    parameters = {key: values[key] for key in KERNELS[name].parameter_names}
    x = 3 * np.random.default_rng(0).normal(size=(8, 1))
    namespace = {"np": np, "x": x, "cdist": cdist}
    exec(build_kernel_code(Kernel(name, **parameters)), namespace)
    actual = namespace["K"]
    assert actual == pytest.approx(
        build_gram_matrix(Kernel(name, **parameters), x, Runtime()).to_array(), abs=1e-9
    )
