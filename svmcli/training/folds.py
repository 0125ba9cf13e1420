"""Cross-validation folds: stratified, grouped and time-ordered."""

import itertools
from dataclasses import dataclass

import numpy as np

from svmcli.data.dataset import Dataset
from svmcli.errors import DataError, Message, Option
from svmcli.utils.arrays import Floats, Indices
from svmcli.utils.formatting import format_count, format_list, quote_text


@dataclass(frozen=True)
class Fold:
    test_indices: Indices
    end: int  # Rows from this index on are in neither the training set nor the test set.

    @property
    def train_indices(self) -> Indices:
        return np.delete(np.arange(self.end), self.test_indices)


def make_folds(
    dataset: Dataset, fold_count: int, time_ordered: bool, seed: int, option_name: str = "folds"
) -> list[Fold]:
    """Return folds that each have test rows, and training rows of every class.

    `option_name` is the option that sets `fold_count`, for error messages.
    """
    y, groups, classes = dataset.y, _get_groups(dataset, time_ordered), dataset.schema.classes
    unit_count, unit = (len(y), "row") if groups is None else (len(np.unique(groups)), "group")
    if unit_count < fold_count + time_ordered:
        raise DataError(
            t"{dataset.source} has {format_count(unit_count, unit)}, and {fold_count} folds need "
            t"{fold_count + time_ordered}. Give a smaller {Option(option_name)}, or more data."
        )
    if classes:
        _check_class_sizes(dataset, fold_count, option_name)
    if time_ordered:
        folds = make_time_ordered_folds(dataset, fold_count)
    else:
        groups = dataset.fold_groups
        # With more folds than groups of duplicate rows, each group is a fold.
        fold_count = fold_count if groups is None else min(fold_count, len(np.unique(groups)))
        folds = make_shuffled_folds(y, bool(classes), groups, fold_count, seed)
    for number, fold in enumerate(folds if classes else (), 1):
        if len(absent := np.flatnonzero(np.bincount(y[fold.train_indices], minlength=len(classes)) == 0)):
            reason = (
                t"it trains on the rows before row {dataset.row_numbers[fold.test_indices[0]]:,}. "
                t"Try a smaller {Option(option_name)}."
                if time_ordered
                else "all are in its test groups, or are copies of one row. "
                "Merge such a class with another, or remove it."
            )
            raise DataError(
                t"{dataset.source}: fold {number} has no rows of class "
                t"{format_list([classes[index] for index in absent])} to train on: {reason}"
            )
    return folds


def make_shuffled_folds(
    y: Floats, by_class: bool, groups: Indices | None, fold_count: int, seed: int
) -> list[Fold]:
    """Partition the rows into test sets, stratified by class or by target value, keeping groups together."""
    rng = np.random.default_rng(seed)
    if groups is None:
        fold_indices = _assign_stratified_folds(y, by_class, fold_count, rng)
    elif (assignment := _assign_uniform_groups(y, by_class, groups, fold_count, rng)) is not None:
        fold_indices = assignment
    else:
        fold_indices = _assign_groups_greedily(y if by_class else np.zeros(len(y)), groups, fold_count, rng)
    return [Fold(np.flatnonzero(fold_indices == index), len(y)) for index in range(fold_count)]


def describe_split(dataset: Dataset, time_ordered: bool) -> str:
    order = "time-ordered" if time_ordered else "shuffled"
    if _get_groups(dataset, time_ordered) is not None:
        return f"{order}, grouped"
    return order if time_ordered else f"{order}, stratified"


def build_fold_warnings(dataset: Dataset, time_ordered: bool) -> list[Message]:
    """Return a warning for each kind of related rows that was detected."""
    warnings: list[Message] = []
    if not time_ordered:
        if dataset.key_name:
            key = quote_text(dataset.key_name)
            warnings.append(t"Rows with the same {key} share a fold; {Option('group')} overrides this.")
        if dataset.fold_groups is not dataset.groups:
            warnings.append("Duplicate rows share a fold.")
    return warnings


def _get_groups(dataset: Dataset, time_ordered: bool) -> Indices | None:
    """Time-ordered folds ignore a detected key, because in panel data every key recurs in every period."""
    return None if time_ordered and dataset.key_name else dataset.groups


def make_time_ordered_folds(dataset: Dataset, fold_count: int) -> list[Fold]:
    """Each fold tests a block of consecutive rows or groups, and trains on all earlier rows.

    There are no folds unless there are more rows or groups than `fold_count`.
    """
    starts = _find_group_starts(dataset)
    if not (size := len(starts) // (fold_count + 1)):
        return []
    boundaries = [*starts[len(starts) - fold_count * size :: size], len(dataset.y)]
    return [Fold(np.arange(start, end), end) for start, end in itertools.pairwise(boundaries)]


def _find_group_starts(dataset: Dataset) -> Indices:
    """Return the index of each group's first row. Without groups, each row is a group."""
    if (groups := _get_groups(dataset, time_ordered=True)) is None:
        return np.arange(len(dataset.y))
    starts = np.flatnonzero(np.diff(groups, prepend=groups[0] - 1))
    if len(restarts := np.setdiff1d(starts, np.unique(groups, return_index=True)[1])):
        raise DataError(
            t"{dataset.source}: row {dataset.row_numbers[restarts[0]]:,} returns to an earlier group. "
            t"With {Option('time_ordered', True)}, each group's rows must be consecutive."
        )
    return starts


def _check_class_sizes(dataset: Dataset, fold_count: int, option_name: str) -> None:
    sizes = np.bincount(dataset.y)
    if len(rare := np.flatnonzero(sizes < fold_count)):
        names, min_size = format_list([dataset.schema.classes[index] for index in rare]), int(sizes.min())
        subject = f"class {names} has" if len(rare) == 1 else f"the classes {names} have as few as"
        remedy = t"Give {Option(option_name, min_size)}, merge" if min_size > 1 else "Merge"
        raise DataError(
            t"{dataset.source}: {subject} {format_count(min_size, 'row')}, too few for {fold_count} folds. "
            t"{remedy} such a class with another, or remove its rows."
        )


def _assign_stratified_folds(y: Floats, by_class: bool, fold_count: int, rng: np.random.Generator) -> Indices:
    """Sort the rows by target, breaking ties at random, and assign them to folds round-robin."""
    rounds = np.tile(np.arange(fold_count), (len(y) // fold_count + 1, 1))
    if not by_class:
        # Continuous targets seldom tie, so the randomness comes from permuting each round.
        rounds = rng.permuted(rounds, axis=1)
    fold_indices = np.empty(len(y), np.intp)
    fold_indices[np.lexsort((rng.permutation(len(y)), y))] = rounds.ravel()[: len(y)]
    return fold_indices


def _assign_uniform_groups(
    y: Floats, by_class: bool, groups: Indices, fold_count: int, rng: np.random.Generator
) -> Indices | None:
    """Stratify small groups that each have one target value, such as duplicates; return None for others."""
    _, first, inverse, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    if 2 * fold_count * sizes.max() > len(y) or (y != y[first][inverse]).any():
        return None
    # Within a class, ordering by size also balances the folds' row counts.
    strata = y[first] * (sizes.max() + 1) + sizes if by_class else y[first]
    return _assign_stratified_folds(strata, by_class, fold_count, rng)[inverse]


def _assign_groups_greedily(y: Floats, groups: Indices, fold_count: int, rng: np.random.Generator) -> Indices:
    """Assign each group, largest first, to the fold that has the smallest fraction of the group's classes."""
    group_indices, class_indices = (np.unique(values, return_inverse=True)[1] for values in (groups, y))
    group_fractions = np.zeros((group_indices.max() + 1, class_indices.max() + 1))
    np.add.at(group_fractions, (group_indices, class_indices), 1 / np.bincount(class_indices)[class_indices])
    group_sizes = np.bincount(group_indices)
    fold_fractions, fold_sizes = np.zeros((fold_count, group_fractions.shape[1])), np.zeros(fold_count)
    fold_by_group = np.empty(len(group_sizes), np.intp)
    for group in np.lexsort((rng.permutation(len(group_sizes)), -group_sizes)):
        fold_by_group[group] = fold = np.lexsort((fold_sizes, fold_fractions @ group_fractions[group]))[0]
        fold_fractions[fold] += group_fractions[group]
        fold_sizes[fold] += group_sizes[group]
    return fold_by_group[group_indices]
