"""The tuned threshold against an exhaustive search, and its score against selection bias."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from svmcli.data.dataset import build_dataset
from svmcli.model.metrics import get_metric
from svmcli.training.folds import make_folds
from svmcli.tuning.threshold import ThresholdTuner

REFERENCES = {
    "accuracy": lambda y, predicted, weights: np.average(y == predicted, weights=weights),
    "balanced-accuracy": lambda y, p, weights: metrics.balanced_accuracy_score(y, p, sample_weight=weights),
    "f1": lambda y, predicted, weights: metrics.f1_score(y, predicted, pos_label=0, sample_weight=weights),
}


def tune_threshold(scores, y, weights, name, probability_class=None, is_time_ordered=False):
    dataset = build_dataset(np.arange(len(y))[:, None], y, weights, "classification", classes=("a", "b"))
    folds, metric = make_folds(dataset, 3, is_time_ordered, 0), get_metric(name, 0)
    tuner = ThresholdTuner(dataset, folds, metric, probability_class, is_time_ordered)
    threshold, confusions = tuner.tune_threshold([scores[fold.test_indices] for fold in folds])
    return threshold, confusions, metric.combine_folds(confusions, is_time_ordered)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from(list(REFERENCES)), st.sampled_from([None, 0, 1]))
def test_threshold_is_the_best_cut(seed, name, probability_class):
    rng = np.random.default_rng(seed)
    y, weights = (np.arange(30) % 3 > 0) * 1, rng.uniform(0.5, 2, 30)
    scores = ((y if probability_class != 0 else 1 - y) * 0.3 + rng.uniform(0, 0.7, 30)).round(1)

    def compute_score(cut):
        is_above = scores > cut if probability_class is None else scores >= cut
        return REFERENCES[name](y, 1 - is_above if probability_class == 0 else 1 * is_above, weights)

    threshold, _, _ = tune_threshold(scores, y, weights, name, probability_class)
    assert compute_score(threshold) >= max(map(compute_score, np.unique(scores)[:-1] + 0.05)) - 1e-12
    assert probability_class is None or 0 < threshold < 1


def test_score_of_random_decisions_is_not_inflated_by_the_selection():
    rng, y = np.random.default_rng(0), (np.arange(60) % 5 > 0) * 1
    reported, selected = [], []
    for scores in rng.normal(size=(60, len(y))):
        threshold, _, score = tune_threshold(scores, y, None, "balanced-accuracy")
        reported.append(score)
        selected.append(metrics.balanced_accuracy_score(y, scores > threshold))
    assert np.mean(reported) == pytest.approx(0.5, abs=0.025) and np.mean(selected) > 0.57


def test_time_ordered_fold_uses_only_earlier_folds():
    y = np.arange(40) % 2
    scores = y + 10.0 * (np.arange(40) >= 20)  # The last two folds need another threshold than the first.
    _, confusions, _ = tune_threshold(scores, y, None, "accuracy", is_time_ordered=True)
    assert not confusions[0].any() and confusions[1].tolist() == [[0, 5], [0, 5]]
