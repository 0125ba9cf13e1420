"""Every score of a search, against scikit-learn's on the same folds."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from svmcli.data.dataset import build_dataset
from svmcli.model.predictor import Predictor
from svmcli.options import FitOptions, SearchOptions
from svmcli.training.folds import make_folds
from svmcli.training.pipeline import train_model
from svmcli.tuning.search import search_grid
from svmcli.utils.runtime import Runtime

FOLD_COUNT, ROW_COUNT = 3, 60
FULL_GRID = {"C": (0.3, 3, 30), "gamma": (0.1, 1)}
ONE_CANDIDATE = {"C": (1,), "gamma": (0.3,)}


def make_dataset(class_count=0, is_weighted=False, has_missing_values=False, feature_count=3):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROW_COUNT, feature_count))
    y = np.sin(2 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.4, ROW_COUNT)
    if class_count:
        y = np.searchsorted(np.quantile(y, np.linspace(0, 1, class_count + 1)[1:-1] ** 0.7), y)
    if has_missing_values:
        x[::7, 1] = np.nan
    weights = rng.uniform(0.5, 3, ROW_COUNT) if is_weighted else None
    task = "classification" if class_count else "regression"
    return build_dataset(x * 5 + 9, y, weights, task, "mean", classes=tuple("abc"[:class_count]))


def run_search(dataset, values, metric=None, **options):
    search = SearchOptions(values, FOLD_COUNT, metric=metric)
    return search_grid(dataset, FitOptions(**options), search, Runtime())


def make_splits(dataset):
    return [(fold.train_indices, fold.test_indices) for fold in make_folds(dataset, FOLD_COUNT, False, 0)]


def make_kernel_ridge(C, gamma, tol):
    return KernelRidge(alpha=1 / (2 * C), kernel="rbf", gamma=gamma)


def predict_out_of_fold(dataset, method, options):
    """Apply the `Predictor` method to each fold's test rows, after a fit without a warm start."""
    predictions = {}
    for train, test in make_splits(dataset):
        predictor = Predictor(train_model(dataset.take(train), options).model)
        predictions |= zip(test, method(predictor, predictor.compute_decisions(dataset.x[test])), strict=True)
    return np.array([predictions[row] for row in range(ROW_COUNT)])


@pytest.mark.parametrize(
    ("shape", "values", "options", "make_reference"),
    [
        ({"class_count": 2}, FULL_GRID, {}, SVC),
        ({"class_count": 3}, {"C": (1, 10), "gamma": (0.3,)}, {}, partial(SVC, break_ties=True)),
        ({"class_count": 2}, {"nu": (0.3, 0.6), "gamma": (0.3,)}, {"kind": "nu-svc"}, NuSVC),
        ({}, {"C": (1, 9), "gamma": (0.3,), "epsilon": (0.1, 0.5)}, {}, SVR),
        ({"feature_count": 60}, {"C": (1, 9), "gamma": (0.01,), "epsilon": (0.1,)}, {}, SVR),
        ({}, {"C": (1, 9), "nu": (0.3,), "gamma": (0.3,)}, {"kind": "nu-svr"}, NuSVR),
        ({}, FULL_GRID, {"kind": "rn", "bias": False}, make_kernel_ridge),
    ],
)
def test_scaling_and_imputation_are_fitted_inside_each_fold(shape, values, options, make_reference):
    dataset = make_dataset(has_missing_values=True, **shape)
    result, splits = run_search(dataset, values, **options), make_splits(dataset)
    compute_score = metrics.accuracy_score if "class_count" in shape else metrics.r2_score
    assert len(result.candidates) == np.prod([len(axis) for axis in values.values()])
    for candidate in result.candidates:
        reference = make_reference(**candidate.parameters, tol=1e-9)
        pipeline = make_pipeline(SimpleImputer(), StandardScaler(), reference)
        predictions = cross_val_predict(pipeline, dataset.x, dataset.y, cv=splits)
        assert candidate.score == pytest.approx(compute_score(dataset.y, predictions), abs=1e-5)
        expected = [compute_score(dataset.y[test], predictions[test]) for _, test in splits]
        assert candidate.fold_scores == pytest.approx(expected, abs=1e-5)
    assert result.best_candidate.score == max(candidate.score for candidate in result.candidates)


@pytest.mark.parametrize(
    ("metric", "class_count", "compute_score", "options", "parameters"),
    [
        ("accuracy", 3, metrics.accuracy_score, {"class_weight": "balanced"}, {}),
        ("balanced-accuracy", 3, metrics.balanced_accuracy_score, {}, {}),
        ("f1", 2, metrics.f1_score, {"loss": "squared-hinge"}, {}),
        ("f1", 3, partial(metrics.f1_score, average="macro"), {}, {}),
        ("log-loss", 2, metrics.log_loss, {"probability": True}, {}),
        ("r2", 0, metrics.r2_score, {"kind": "rn"}, {}),
        ("rmse", 0, metrics.root_mean_squared_error, {"loss": "huber"}, {}),
        ("mae", 0, metrics.mean_absolute_error, {"kind": "rn", "operator": "ridge"}, {}),
        (None, 0, partial(metrics.mean_pinball_loss, alpha=0.8), {"loss": "quantile"}, {"quantile": 0.8}),
    ],
)
def test_weighted_metric_matches_fits_without_warm_starts(
    metric, class_count, compute_score, options, parameters
):
    dataset = make_dataset(class_count, is_weighted=True)
    result = run_search(
        dataset, {"lam": (0.001, 0.3), "gamma": (0.3,)}, metric, parameters=parameters, **options
    )
    method = Predictor.predict_class_indices if class_count else Predictor.predict_labels
    predictions = predict_out_of_fold(
        dataset,
        Predictor.compute_probabilities if metric == "log-loss" else method,
        FitOptions(parameters={"lam": 0.001, "gamma": 0.3, **parameters}, **options),
    )
    expected = compute_score(dataset.y, predictions, sample_weight=dataset.weights)
    assert result.candidates[1].score == pytest.approx(expected, abs=1e-7)
    assert result.best_candidate.parameters["lam"] == 0.001


def test_auc_compares_rows_within_each_fold():
    dataset = make_dataset(2, is_weighted=True)
    dataset.x[30:] = dataset.x[:30]  # Makes decision values tie.
    expected = []
    for train, test in make_splits(dataset):
        model = train_model(dataset.take(train), FitOptions(parameters={"C": 1, "gamma": 0.3})).model
        decisions = Predictor(model).compute_decisions(dataset.x[test])[:, 0]
        expected.append(
            metrics.roc_auc_score(dataset.y[test], decisions, sample_weight=dataset.weights[test])
        )
    best = run_search(dataset, ONE_CANDIDATE, "auc").best_candidate
    assert best.fold_scores == pytest.approx(expected) and min(expected) < best.score < max(expected)


def test_r2_is_invariant_to_a_large_target_offset():
    dataset = make_dataset()
    expected = run_search(dataset, ONE_CANDIDATE, kind="rn").best_candidate.score
    dataset.y[:] += 1e9
    assert run_search(dataset, ONE_CANDIDATE, kind="rn").best_candidate.score == pytest.approx(
        expected, abs=1e-5
    )
