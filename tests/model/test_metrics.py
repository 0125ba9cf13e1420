"""Every metric against scikit-learn's, with row weights."""

import numpy as np
import pytest
from sklearn import metrics

from svmcli.data.dataset import build_dataset
from svmcli.model.metrics import Predictions, get_metric
from svmcli.model.predictor import Predictor
from svmcli.options import FitOptions
from svmcli.registry import METRICS
from svmcli.training.pipeline import train_model

ROW_COUNT = 90
REFERENCES = {
    "accuracy": metrics.accuracy_score,
    "balanced-accuracy": metrics.balanced_accuracy_score,
    "f1": lambda *arguments, **keywords: metrics.f1_score(*arguments, **keywords, average="macro"),
    "auc": metrics.roc_auc_score,
    "log-loss": metrics.log_loss,
    "r2": metrics.r2_score,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "pinball": metrics.mean_pinball_loss,
}


@pytest.fixture(scope="module")
def fits():
    """A predictor and its training set for each task. The large offset tests R² for cancellation."""
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(ROW_COUNT, 2)), rng.uniform(0.5, 2, ROW_COUNT)
    signal = x[:, 0] + rng.normal(size=ROW_COUNT)
    datasets = {
        "classification": build_dataset(x, (signal > 0.3) * 1, weights, "classification", classes=("a", "b")),
        "regression": build_dataset(x, signal + 1e7, weights, "regression"),
    }
    return {
        task: (Predictor(train_model(dataset, FitOptions(probability=task != "regression")).model), dataset)
        for task, dataset in datasets.items()
    }


@pytest.mark.parametrize("task, name", [(task, name) for task in METRICS for name in METRICS[task]])
def test_metric_equals_scikit_learn(fits, task, name):
    (predictor, dataset), metric = fits[task], get_metric(name)
    decisions = predictor.compute_decisions(dataset.x)
    if name == "log-loss":
        predicted = predictor.compute_probabilities(decisions)
    elif name == "auc" or task == "regression":
        predicted = decisions[:, 0]
    else:
        predicted = predictor.predict_class_indices(decisions)
    # The AUC counts pairs within a fold, so only the other metrics are independent of the split.
    folds = np.array_split(np.arange(ROW_COUNT), 1 if name == "auc" else 3)
    statistics = sum(
        metric.compute_statistics(Predictions.from_dataset(predictor, dataset.take(rows), dataset.y.mean()))
        for rows in folds
    )
    expected = REFERENCES[name](dataset.y, predicted, sample_weight=dataset.weights)
    assert metric.compute_score(statistics) == pytest.approx(expected, rel=1e-10)
