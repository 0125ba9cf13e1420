"""The ridge spectrum, and which standard forms it accepts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formulations import huber, rn, svmr
from svmcli.solver.canonicalization import compile_dual
from svmcli.tuning.evaluation import RidgeSpectrum


def build_spectrum(matrix, y, weights, bias):
    form = compile_dual(rn, {"y": y, "c": np.ones(len(y)), "bias": bias}).form
    assert RidgeSpectrum.supports_form(form)
    return RidgeSpectrum.from_form(matrix, form, weights)


def test_line_through_three_points_matches_the_analytic_solution():
    x = np.arange(3.0)
    beta, multipliers = build_spectrum(np.outer(x, x), np.array([0.0, 1, 3]), np.ones(3), True).solve_dual(
        0.5
    )
    assert [*beta, *multipliers] == pytest.approx([-1 / 3, -1 / 3, 2 / 3, 1 / 3])


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 20), st.booleans())
def test_solution_satisfies_the_kkt_equations_at_every_cost(seed, rank, bias):
    rng = np.random.default_rng(seed)
    x, y, weights = rng.normal(size=(12, rank)), rng.normal(5, size=12), rng.uniform(0.1, 3, 12)
    spectrum = build_spectrum(x @ x.T, y, weights, bias)
    for C in (0.01, 1, 100):
        beta, multipliers = spectrum.solve_dual(C)
        assert len(multipliers) == bias
        assert x @ x.T @ beta + beta / (2 * C * weights) + multipliers.sum() == pytest.approx(y, abs=1e-8)
        assert not bias or beta.sum() == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize(("formulation", "parameters"), [(huber, {"delta": 1.0}), (svmr, {"epsilon": 0.1})])
def test_dual_with_bounds_is_not_supported(formulation, parameters):
    form = compile_dual(formulation, {"y": np.arange(3.0), "c": np.ones(3), **parameters}).form
    assert not RidgeSpectrum.supports_form(form)
