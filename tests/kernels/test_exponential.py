import numpy as np

from svmcli.kernels.exponential import exp_by_pade, exp_by_table


def test_the_table_matches_exp_in_float64():
    x = -np.r_[0.0, -1e-15, np.random.default_rng(0).uniform(0, 39.9, 10**5), np.logspace(-300, 1.5, 1000)]
    np.testing.assert_allclose(exp_by_table(x.copy()), np.exp(x), rtol=4e-15)
    assert not exp_by_table(-np.logspace(1.61, 100, 1000)).any()


def test_the_pade_approximant_matches_exp_in_float32():
    x = np.r_[0, 1e-7, -np.inf, -np.random.default_rng(0).uniform(0, 25, 10**5), -np.logspace(-40, 30, 1000)]
    x = x.astype(np.float32)
    np.testing.assert_allclose(exp_by_pade(x.copy()), np.exp(x.astype(float)), rtol=0, atol=2e-6)
