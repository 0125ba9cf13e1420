import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from svmcli.data.dataset import build_dataset
from svmcli.model.multiclass import couple_pairwise_probabilities
from svmcli.model.predictor import Predictor
from svmcli.options import FitOptions
from svmcli.training.calibration import CALIBRATION_FOLD_COUNT, fit_sigmoid
from svmcli.training.folds import make_shuffled_folds
from svmcli.training.pipeline import train_model


def make_blobs(row_count, class_count, seed=0):
    """Unit Gaussians with equal priors, and each row's true class probabilities."""
    rng = np.random.default_rng(seed)
    centers = 1.3 * np.c_[np.cos(np.arange(class_count) * 2.0), np.sin(np.arange(class_count) * 2.0)]
    y = np.arange(row_count) % class_count
    x = centers[y] + rng.normal(size=(row_count, 2))
    density = np.exp(-((x[:, None] - centers) ** 2).sum(axis=2) / 2)
    return x, y, density / density.sum(axis=1, keepdims=True)


def make_dataset(x, y, weights=None):
    return build_dataset(x, y, weights, "classification", classes=tuple("abcdef"))


def predict_probabilities(result, x):
    predictor = Predictor(result.model)
    return predictor.compute_probabilities(predictor.compute_decisions(x))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("weighted", [False, True])
def test_two_classes_match_scikit_learn_on_the_same_folds(kernel, weighted):
    x, y, _ = make_blobs(120, 2)
    weights = np.random.default_rng(1).integers(1, 4, 120) if weighted else np.ones(120)
    gamma = {"gamma": 0.5} if kernel == "rbf" else {}
    result = train_model(
        make_dataset(x, y, weights),
        FitOptions(kernel=kernel, scale=False, probability=True, seed=3, parameters=gamma),
    )
    folds = [
        (fold.train_indices, fold.test_indices)
        for fold in make_shuffled_folds(y, True, None, CALIBRATION_FOLD_COUNT, 3)
    ]
    reference = CalibratedClassifierCV(SVC(kernel=kernel, tol=1e-9, **gamma), cv=folds, ensemble=False)
    expected = reference.fit(x, y, sample_weight=weights).predict_proba(x)
    assert predict_probabilities(result, x) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"kind": "nu-svc"}, {"class_weight": {"a": 3.0}}])
def test_multiclass_probabilities_approximate_the_true_ones(options):
    x, y, _ = make_blobs(450, 3)
    x_test, _, expected = make_blobs(2000, 3, seed=1)
    actual = predict_probabilities(
        train_model(make_dataset(x, y), FitOptions(probability=True, parameters={"gamma": 0.1}, **options)),
        x_test,
    )
    assert actual.sum(axis=1) == pytest.approx(1)
    assert np.abs(actual - expected).mean() < 0.04


def test_a_machine_that_overfits_noise_is_not_confident():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(150, 4)), np.arange(150) % 2
    result = train_model(make_dataset(x, y), FitOptions(probability=True, parameters={"C": 1000, "gamma": 2}))
    assert np.abs(predict_probabilities(result, x) - 0.5).max() < 0.2


def test_near_duplicates_in_one_group_share_a_fold():
    x, y = np.random.default_rng(0).normal(size=(60, 4)), np.arange(60) % 2
    duplicated = make_dataset(
        np.r_[x, x + 1e-3], np.r_[y, y]
    )  # Exact copies would share a fold without groups.
    options = FitOptions(probability=True, parameters={"C": 1000, "gamma": 2})
    leaky, grouped = (
        train_model(duplicated, options),
        train_model(replace(duplicated, groups=np.arange(120) % 60), options),
    )
    assert (
        np.abs(predict_probabilities(leaky, x) - 0.5).min()
        > 0.4
        > np.abs(predict_probabilities(grouped, x) - 0.5).max()
    )


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([1e-8, 1.0, 1e8]), st.floats(0.5, 8))
def test_the_sigmoid_is_a_logistic_regression_on_platts_targets(seed, scale, separation):
    rng = np.random.default_rng(seed)
    is_positive, weights = np.arange(200) < rng.integers(60, 190), rng.integers(1, 4, 200).astype(float)
    decisions = rng.normal(size=200) + separation * is_positive
    positive_weight, negative_weight = weights[is_positive].sum(), weights[~is_positive].sum()
    targets = np.where(is_positive, (positive_weight + 1) / (positive_weight + 2), 1 / (negative_weight + 2))
    reference = LogisticRegression(alpha=0, tol=1e-12, solver="newton-cg").fit(
        np.r_[decisions, decisions][:, None],
        np.arange(400) < 200,
        np.r_[weights * targets, weights * (1 - targets)],
    )
    slope, offset = fit_sigmoid(decisions * scale, is_positive, weights)
    assert (slope * scale, offset) == pytest.approx(
        (reference.coef_[0, 0], reference.intercept_[0]), abs=1e-4
    )


def test_the_sigmoid_ignores_the_unit_of_small_weights_and_has_no_negative_slope():
    decisions, is_positive = np.linspace(-2, 2, 40), np.arange(40) >= 10
    assert fit_sigmoid(decisions, is_positive, np.full(40, 1e-6)) == pytest.approx(
        fit_sigmoid(decisions, is_positive, np.ones(40))
    )
    for uninformative in (-decisions, np.full(40, 0.3)):
        slope, offset = fit_sigmoid(uninformative, is_positive, np.ones(40))
        assert (slope, 1 / (1 + np.exp(-offset))) == pytest.approx((0, 0.75), abs=0.01)


@settings(max_examples=20)
@given(st.integers(3, 6), st.integers(0, 10**6))
def test_coupling_is_exact_on_consistent_input_and_otherwise_minimises_the_residual(class_count, seed):
    rng = np.random.default_rng(seed)
    first, second = np.triu_indices(class_count, 1)
    pairs = list(zip(first, second, strict=True))
    p = rng.dirichlet(np.full(class_count, 2.0), 1)
    assert couple_pairwise_probabilities(
        p[:, second] / (p[:, first] + p[:, second]), pairs, class_count
    ) == pytest.approx(p)
    r = rng.uniform(0.02, 0.98, len(pairs))
    reference = minimize(
        lambda q: ((r * q[first] - (1 - r) * q[second]) ** 2).sum(),
        p[0],
        method="SLSQP",
        bounds=[(0, 1)] * class_count,
        constraints={"type": "eq", "fun": lambda q: q.sum() - 1},
        tol=1e-14,
    )
    assert couple_pairwise_probabilities(r[None], pairs, class_count)[0] == pytest.approx(
        reference.x, abs=1e-5
    )


def fit_and_predict(svmcli, tmp_path, data, *options):
    stderr = svmcli("fit", data, "--probability", "-o", tmp_path / "m.json", *options).stderr
    text = svmcli("predict", tmp_path / "m.json", data, "--probability").stdout
    return pd.read_csv(io.StringIO(text), dtype={"prediction": str}).dropna(), stderr


def test_the_label_is_the_most_probable_class_even_where_the_vote_differs(svmcli, tmp_path):
    x, y, _ = make_blobs(150, 4)
    data = tmp_path / "blobs.csv"
    pd.DataFrame(x).add_prefix("x").assign(y=np.array(list("abcd"))[y]).to_csv(data, index=False)
    actual, _ = fit_and_predict(svmcli, tmp_path, data)
    assert ("p_" + actual.prediction == actual.filter(like="p_").idxmax(axis=1)).all()
    assert svmcli("predict", tmp_path / "m.json", data).stdout.split()[1:] == list(actual.prediction)
    svmcli("fit", data, "-o", tmp_path / "m.json")
    assert svmcli("predict", tmp_path / "m.json", data).stdout.split()[1:] != list(actual.prediction)


def test_four_rows_keep_their_labels_with_modest_confidence(svmcli, tmp_path, cases):
    actual, stderr = fit_and_predict(svmcli, tmp_path, cases / "xor.csv", "--kernel", "poly", "--degree", 2)
    assert list(actual.prediction) == list(pd.read_csv(cases / "xor.csv", dtype=str).iloc[:, -1])
    assert actual.filter(like="p_").max(axis=1).to_numpy() == pytest.approx(0.75)
    assert "come from the training rows" in stderr


def test_the_warning_names_a_class_of_one_row(svmcli, tmp_path, cases):
    actual, stderr = fit_and_predict(svmcli, tmp_path, cases / "rare_class.csv")
    assert "common against rare" in stderr
    assert actual.p_rare.idxmax() == 7 and actual.p_rare.max() < 0.7


def test_calibration_skips_folds_where_nu_is_infeasible():
    x, y, _ = make_blobs(44, 2)
    result = train_model(
        make_dataset(x, y), FitOptions(kind="nu-svc", parameters={"nu": 1.0}, probability=True)
    )
    assert (predict_probabilities(result, x).argmax(axis=1) == y).mean() > 0.7


def test_the_seed_determines_the_folds():
    data = make_dataset(*make_blobs(60, 2)[:2])
    first, repeated, other = (
        train_model(data, FitOptions(probability=True, seed=seed)).model.machines[0].sigmoid
        for seed in (0, 0, 1)
    )
    assert first == repeated != other
