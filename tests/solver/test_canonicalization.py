from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from formulations import Dual, rn, svmc, svmr
from svmcli.solver.canonicalization import compile_dual

Y, COSTS = np.array([1.0, -1, 1]), np.array([1.0, 2, 3])


def test_classification_variables_are_signed_by_the_label():
    dual = compile_dual(svmc, {"y": Y, "c": COSTS})
    form = dual.form
    assert_array_equal([form.linear, form.lower, form.upper], [Y, [0, -2, 0], [1, 0, 3]])
    assert (form.equalities.tolist(), form.totals.tolist()) == ([[1, 1, 1]], [0])
    assert_array_equal(dual.pack_variables({"alpha": COSTS}), Y * COSTS)
    assert_array_equal(dual.unpack_variables(Y * COSTS)["alpha"], COSTS)


def test_the_squared_loss_has_a_diagonal_term_and_no_bounds():
    form = compile_dual(rn, {"y": Y, "c": COSTS}).form
    assert form.has_no_bounds and not form.has_hard_constraints
    assert_allclose(form.diagonal, 1 / (2 * COSTS))


def test_selecting_rows_equals_compiling_those_rows():
    rows = np.array([2, 1])
    actual = compile_dual(svmr, {"y": Y, "c": COSTS, "epsilon": 0.1}).select_rows(rows)
    expected = compile_dual(svmr, {"y": Y[rows], "c": COSTS[rows], "epsilon": 0.1})
    np.testing.assert_equal(vars(actual.form), vars(expected.form))
    assert_array_equal(actual.signs, expected.signs)


def test_a_general_inequality_is_rejected():
    alpha = cp.Variable(3)
    dual = Dual(cp.Problem(cp.Minimize(-cp.sum(alpha)), [cp.sum(alpha) <= 1]), alpha, [])
    with pytest.raises(ValueError, match="only per-row variables"):
        compile_dual(SimpleNamespace(dual=lambda quadratic: dual), {})
