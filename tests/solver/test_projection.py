import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from svmcli.solver.projection import find_piecewise_linear_root, project_onto_box_hyperplane


@given(seed=st.integers(0, 10**6), size=st.integers(1, 30))
def test_the_projection_is_feasible_and_optimal(seed, size):
    rng = np.random.default_rng(seed)
    point, weights = 3 * rng.normal(size=size), 10 ** rng.uniform(-2, 2, size)
    lower, upper = -rng.random(size), rng.random(size)
    total = rng.uniform(lower.sum(), upper.sum())
    t = project_onto_box_hyperplane(point, lower, upper, total, weights)
    assert ((lower <= t) & (t <= upper)).all() and t.sum() == pytest.approx(total, abs=1e-10)
    # No pair of variables has a feasible descent direction.
    gradient = (t - point) / weights
    assert gradient[t > lower].max(initial=-np.inf) <= gradient[t < upper].min(initial=np.inf) + 1e-10


@given(seed=st.integers(0, 10**6))
def test_the_root_matches_brents_method(seed):
    rng = np.random.default_rng(seed)
    (start, rate), constant = rng.normal(size=(2, 12)), 20 * rng.normal()
    lower, upper = np.where(rng.random(12) < 0.2, -np.inf, -1.0), np.ones(12)
    expected = brentq(
        lambda s: constant + 0.1 * s + rate @ np.clip(start + s * rate, lower, upper), -1e5, 1e5
    )
    actual = find_piecewise_linear_root(start, rate, lower, upper, rate, constant, 0.1)
    assert actual == pytest.approx(expected, rel=1e-9, abs=1e-10)
