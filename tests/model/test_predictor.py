import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import pairwise_kernels

from svmcli.data.dataset import build_dataset
from svmcli.model.predictor import Predictor, compute_training_decisions
from svmcli.options import FitOptions
from svmcli.training.pipeline import train_model


@pytest.mark.parametrize("kernel, parameters", [("linear", {}), ("rbf", {"gamma": 0.4})])
def test_decisions_equal_the_kernel_expansion(kernel, parameters, monkeypatch):
    y = np.arange(60) % 3
    x = np.tile(np.random.default_rng(0).normal(size=(30, 2)), (2, 1)) + y[:, None]  # Each row twice.
    dataset = build_dataset(x, y, None, "classification", classes=("a", "b", "c"))
    result = train_model(dataset, FitOptions(kernel=kernel, parameters=parameters, scale=False))
    model, context = result.model, result.context
    gram = pairwise_kernels(x, model.vectors, kernel, **parameters)
    expected = np.transpose(
        [gram[:, machine.support] @ machine.coefficients + machine.b for machine in model.machines]
    )

    monkeypatch.setattr("svmcli.model.predictor.MAX_CHUNK_VALUES", 100)
    predictor = Predictor(model)
    assert len(predictor.split_rows(len(x))) > 1
    assert_allclose(predictor.map_decisions(np.asarray, x), expected, atol=1e-8)

    machine, row_indices = result.subproblem_results[1].machine, np.array([7, 2, 40])
    assert_allclose(compute_training_decisions(machine, context.gram, context.x), expected[:, 1], atol=1e-8)
    actual = compute_training_decisions(machine, context.gram, context.x, row_indices)
    assert_allclose(actual, expected[row_indices, 1], atol=1e-8)
