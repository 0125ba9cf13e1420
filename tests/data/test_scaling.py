import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from svmcli.data.dataset import build_dataset
from svmcli.data.scaling import Scaling, compute_weighted_variances
from svmcli.errors import ModelError


def build_unsupervised(x, weights=None, missing="drop"):
    return build_dataset(x, None, weights, "unsupervised", missing)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_weights_act_as_repeated_rows(seed, container):
    random = np.random.default_rng(seed)
    x, weights = (
        random.normal(3, size=(400, 300)) * (random.random((400, 300)) < 0.6),
        random.integers(1, 4, 400),
    )
    repeated = np.repeat(x, weights, axis=0)
    dataset = build_unsupervised(container(x), weights)
    scaling = Scaling.fit(dataset, True)
    center = repeated.mean(axis=0) if container is np.asarray else 0
    scaled = scaling.apply(dataset.x)
    assert type(scaled) is type(dataset.x)
    assert_allclose(sparse.csr_array(scaled).toarray(), (x - center) / repeated.std(axis=0), atol=1e-12)
    assert_allclose(compute_weighted_variances(dataset.x, dataset.weights), repeated.var(axis=0))


def test_indicators_and_constants_are_not_scaled():
    dataset = build_unsupervised(pd.DataFrame({"k": list("aab"), "c": 0.1}), [1, 2, 4])
    assert Scaling.fit(dataset, True).apply(dataset.x).tolist() == [[1, 0, 0], [1, 0, 0], [0, 1, 0]]


def test_missing_number_is_imputed_with_the_weighted_mean():
    dataset = build_unsupervised([[1.0], [np.nan], [5.0]], [3, 9, 1], "mean")
    assert_allclose(Scaling.fit(dataset, False).apply(dataset.x), [[1], [2], [5]])
    assert np.isnan(dataset.x[1, 0])


@pytest.mark.parametrize(("low", "high"), [(-1.7e308, 1.7e308), (1e-300, 3e-300), (1.7e9, 1.7e9 + 1)])
def test_extreme_values_do_not_overflow(low, high):
    dataset = build_unsupervised([[low], [high], [high], [high], [high]])
    assert_allclose(Scaling.fit(dataset, True).apply(dataset.x).ravel(), [-2, 0.5, 0.5, 0.5, 0.5], rtol=1e-5)


@pytest.mark.parametrize("scale", [[], [0], [-1], [1, 1], [[1]]])
def test_invalid_scale_raises(scale):
    with pytest.raises(ModelError, match="scale"):
        Scaling(np.zeros(1), np.zeros(1), np.array(scale, dtype=float))
