"""The score report and its baseline against scikit-learn's metrics and dummy estimators, with row weights."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.dummy import DummyClassifier, DummyRegressor

from svmcli.data.batches import Batch
from svmcli.data.dataset import build_dataset
from svmcli.errors import DataError, format_message
from svmcli.model.multiclass import compute_vote_scores
from svmcli.model.predictor import Predictor
from svmcli.model.scoring import build_score_warnings, score_batches
from svmcli.options import FitOptions
from svmcli.report.plots.scores import compute_calibration_curve
from svmcli.training.pipeline import train_model

CLASSES = np.array(["a", "b", "c"], object)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # scikit-learn's, about absent classes.


def make_rows(class_count, seed, row_count=60):
    """Rounded features make scores tie. The large offset tests R² for cancellation."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 2)).round()
    signal = x[:, 0] + rng.normal(size=row_count)
    if not class_count:
        return x, signal + 1e7
    return x, np.searchsorted(np.quantile(signal, [0.3, 0.8][: class_count - 1]), signal)


@cache
def fit_model(class_count, probability=False):
    task, classes = "classification" if class_count else "regression", tuple(CLASSES[:class_count])
    dataset = build_dataset(*make_rows(class_count, 0), None, task, classes=classes)
    return train_model(dataset, FitOptions(probability=probability)).model


def make_weights(seed, row_count=60):
    weights = np.random.default_rng(seed).uniform(-0.3, 3, row_count).clip(0)
    return weights if seed % 3 else np.ones(row_count)


def score_rows(model, x, y, weights):
    batches = [
        Batch(x[rows], np.ones(len(rows), bool), rows + 1, None, y[rows], weights[rows])
        for rows in np.array_split(np.arange(len(y)), 3)
    ]
    return score_batches(Predictor(model), batches)[1]


def compute_expected_scores(y, predicted, scores, probabilities, weights, positive):
    """`scores` has a column for each class."""
    indices = range(scores.shape[1]) if positive is None else [positive]
    ranking = np.eye(scores.shape[1])[y][:, indices].squeeze(), scores[:, indices].squeeze()
    f1_labels = None if positive is None else [positive]
    return {
        "accuracy": metrics.accuracy_score(y, predicted, sample_weight=weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, sample_weight=weights),
        "f1": metrics.f1_score(y, predicted, labels=f1_labels, average="macro", sample_weight=weights),
        "auc": metrics.roc_auc_score(*ranking, sample_weight=weights),
        "average_precision": metrics.average_precision_score(*ranking, sample_weight=weights),
        "log_loss": None
        if probabilities is None
        else metrics.log_loss(y, probabilities, sample_weight=weights),
    }


@settings(max_examples=30)
@given(st.integers(1, 10**6), st.sampled_from([(2, 0), (2, 1), (3, None), (3, 2)]), st.booleans())
def test_classification_report_equals_scikit_learn(seed, shape, probability):
    class_count, positive = shape
    model = replace(fit_model(class_count, probability), positive_class=positive)
    (x, y), weights, predictor = make_rows(class_count, seed), make_weights(seed), Predictor(model)
    report, f = score_rows(model, x, CLASSES[y], weights), predictor.compute_decisions(x)
    probabilities = predictor.compute_probabilities(f) if probability else None
    if class_count == 2:
        scores = np.c_[-f, f]
    else:
        scores = probabilities if probability else compute_vote_scores(f, class_count)
    predicted = predictor.predict_class_indices(f)
    expected = compute_expected_scores(y, predicted, scores, probabilities, weights, positive)
    assert {key: report[key] for key in expected} == pytest.approx(expected, abs=1e-10)

    dummy = DummyClassifier().fit(x, y, weights)
    priors = dummy.predict_proba(x)
    expected = compute_expected_scores(
        y, dummy.predict(x), priors, priors if probability else None, weights, positive
    )
    assert report["baseline"] == pytest.approx(expected | {"prediction": CLASSES[dummy.predict(x)[0]]})


@settings(max_examples=15)
@given(st.integers(1, 10**6))
def test_regression_report_equals_scikit_learn(seed):
    model, (x, y), weights = fit_model(0), make_rows(0, seed), make_weights(seed)
    report = score_rows(model, x, y, weights)
    references = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    for actual, predicted in (
        (report, Predictor(model).compute_decisions(x)[:, 0]),
        (report["baseline"], DummyRegressor().fit(x, y, weights).predict(x)),
    ):
        for key, reference in references.items():
            assert actual[key] == pytest.approx(reference(y, predicted, sample_weight=weights), abs=1e-8)


@pytest.mark.parametrize("value", [0.0, 0.1, 1e7 / 3])
def test_r2_of_a_constant_target_is_undefined(value):
    report = score_rows(fit_model(0), make_rows(0, 1)[0], np.full(60, value), np.ones(60))
    assert report["r2"] is None and report["baseline"]["r2"] is None


def test_a_class_first_seen_in_a_later_batch_counts_as_errors():
    model, (x, y), weights = fit_model(2, True), make_rows(2, 1), make_weights(1)
    y = CLASSES[y]
    y[45:55] = "c"
    predictor, report = Predictor(model), score_rows(model, x, y, weights)
    f = predictor.compute_decisions(x)
    arguments = {"y_true": y, "y_pred": predictor.predict_labels(f), "sample_weight": weights}
    assert report["classes"] == ["a", "b", "c"] and "'c'" in build_score_warnings(report)[0]
    assert_allclose(report["confusion"], metrics.confusion_matrix(**arguments)[:, :2])
    assert report["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(**arguments))
    assert_allclose(list(report["recall"].values()), metrics.recall_score(**arguments, average=None))
    assert report["auc"] == pytest.approx(metrics.roc_auc_score(y == "a", -f, sample_weight=weights))
    assert report["precision"]["c"] is None and report["log_loss"] is None


def test_rows_of_one_class_have_no_auc_and_keep_the_training_minority_positive():
    x, _ = make_rows(2, 1)
    report = score_rows(fit_model(2), x, np.full(60, "a", object), np.ones(60))
    assert report["positive"] == "a" and report["auc"] is None
    assert report["balanced_accuracy"] == report["accuracy"] < report["baseline"]["accuracy"] == 1


def test_a_model_that_predicts_one_class_gives_a_warning():
    model, (x, y) = fit_model(2), make_rows(2, 1)
    assert build_score_warnings(score_rows(model, x, CLASSES[y], np.ones(60))) == []
    (warning,) = build_score_warnings(score_rows(replace(model, threshold=-99), x, CLASSES[y], np.ones(60)))
    assert "predicts only one class, 'b'" in format_message(warning)


def test_rows_without_weight_are_an_error():
    with pytest.raises(DataError, match="weight 0"):
        score_rows(fit_model(0), *make_rows(0, 1), np.zeros(60))


def test_calibration_curve_equals_scikit_learn():
    probabilities, draws = np.random.default_rng(0).random((2, 300))
    expected = calibration_curve(draws < probabilities, probabilities, n_bins=10, strategy="quantile")
    assert_allclose(
        compute_calibration_curve(probabilities, draws < probabilities, np.ones(300)), expected[::-1]
    )
