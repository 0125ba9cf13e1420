from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit

from svmcli.data.dataset import build_dataset
from svmcli.errors import DataError
from svmcli.training.folds import make_folds, make_shuffled_folds

seeds, fold_counts = st.integers(0, 10**6), st.integers(2, 7)


def make_dataset(y, groups=None):
    task, classes = ("regression", ()) if np.asarray(y).dtype == float else ("classification", ("a", "b"))
    dataset = build_dataset(np.arange(len(y))[:, None], y, None, task, classes=classes)
    return replace(dataset, groups=None if groups is None else np.array(groups))


def assert_partition(folds, row_count):
    assert sorted(np.concatenate([fold.test_indices for fold in folds])) == list(range(row_count))
    for fold in folds:
        assert len(fold.test_indices) and sorted([*fold.train_indices, *fold.test_indices]) == list(
            range(row_count)
        )


@settings(max_examples=40)
@given(st.lists(st.integers(7, 40), min_size=2, max_size=5), fold_counts, seeds)
def test_every_class_is_stratified(sizes, fold_count, seed):
    y = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    folds = make_shuffled_folds(y, True, None, fold_count, seed)
    assert_partition(folds, len(y))
    class_counts = np.array([np.bincount(y[fold.test_indices]) for fold in folds])
    assert np.ptp(class_counts, axis=0).max() <= 1 and np.ptp(class_counts.sum(axis=1)) <= 1


def test_a_regression_is_stratified_by_value_and_shuffled_by_the_seed():
    y = np.arange(100.0)
    first, repeated, other = (make_shuffled_folds(y, False, None, 5, seed) for seed in (0, 0, 1))
    assert_partition(first, 100)
    assert all(list(fold.test_indices // 5) == list(range(20)) for fold in first)
    assert list(first[0].test_indices) == list(repeated[0].test_indices) != list(other[0].test_indices)


@settings(max_examples=40)
@given(st.lists(st.integers(1, 30), min_size=7, max_size=30), fold_counts, seeds, st.booleans())
def test_no_group_is_split(sizes, fold_count, seed, by_class):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(3 * np.arange(len(sizes)), sizes))
    folds = make_shuffled_folds(rng.integers(0, 3, len(groups)), by_class, groups, fold_count, seed)
    assert_partition(folds, len(groups))
    assert not any(set(groups[fold.train_indices]) & set(groups[fold.test_indices]) for fold in folds)


def test_groups_of_a_rare_class_go_to_different_folds():
    groups = np.repeat(np.arange(30), 4)
    y = (groups < 5).astype(int)
    assert [y[fold.test_indices].sum() for fold in make_shuffled_folds(y, True, groups, 5, 0)] == [4] * 5


@given(st.integers(8, 60), fold_counts)
def test_time_ordered_folds_match_scikit_learn(row_count, fold_count):
    actual = make_folds(make_dataset(np.arange(row_count, dtype=float)), fold_count, True, 0)
    expected = TimeSeriesSplit(fold_count).split(np.zeros(row_count))
    assert [(list(fold.train_indices), list(fold.test_indices)) for fold in actual] == [
        (list(train), list(test)) for train, test in expected
    ]


def test_time_ordered_folds_split_between_groups():
    folds = make_folds(make_dataset(np.arange(7.0), [5, 5, 5, 0, 2, 2, 2]), 2, True, 0)
    assert [(list(fold.train_indices), list(fold.test_indices)) for fold in folds] == [
        ([0, 1, 2], [3]),
        ([0, 1, 2, 3], [4, 5, 6]),
    ]


@pytest.mark.parametrize(
    ("y", "groups", "time_ordered", "message"),
    [
        ([0.0, 1.0], None, False, "has 2 rows, and 3 folds need 3"),
        ([0.0, 1.0, 2.0, 3.0], [0, 0, 1, 2], True, "has 3 groups, and 3 folds need 4"),
        ([0, 0, 0, 1, 1], None, False, "class 'b' has 2 rows, too few for 3 folds. Give folds=2"),
        ([0, 0, 0, 1, 1, 1], [0, 1, 2, 3, 3, 3], False, "no rows of class 'b' to train on"),
        ([0, 0, 0, 0, 1, 1, 1, 1], None, True, "fold 1 has no rows of class 'b' .* before row 3"),
        ([0.0, 1.0, 2.0, 3.0, 4.0], [0, 1, 2, 3, 1], True, "row 5 returns to an earlier group"),
    ],
)
def test_impossible_folds_raise_data_error(y, groups, time_ordered, message):
    with pytest.raises(DataError, match=message):
        make_folds(make_dataset(y, groups), 3, time_ordered, 0)
