"""One-vs-one classification: voting, pairwise coupling of probabilities, and LIBSVM's coefficient layout."""

import numpy as np

from svmcli.errors import ModelError, Option
from svmcli.model.model import Model
from svmcli.utils.arrays import Floats, Indices

type ClassPairs = list[tuple[int, int]]  # Each machine's negative and positive class index.

# Pairwise probabilities of exactly 0 or 1 can make the coupling system singular.
MIN_PAIRWISE_PROBABILITY = 1e-7


def predict_by_vote(decisions: Floats, class_count: int) -> Indices:
    """Return the class with the most votes. The largest sum of decision values breaks a tie."""
    if class_count == 2:
        return (decisions[:, 0] > 0).astype(np.intp)
    votes, decision_sums = count_votes(decisions, class_count)
    return np.where(votes == votes.max(axis=0), decision_sums, -np.inf).argmax(axis=0)


def count_votes(decisions: Floats, class_count: int) -> tuple[Floats, Floats]:
    """Return the votes and the sums of decision values, each with shape (classes, rows)."""
    votes, decision_sums = np.zeros((2, class_count, len(decisions)))
    # Pairs are sorted by their negative class, for which a decision value of zero also votes.
    for index, values in enumerate(np.split(decisions.T, np.arange(class_count - 1, 1, -1).cumsum())):
        is_won_by_opponent = values > 0
        votes[index + 1 :] += is_won_by_opponent
        votes[index] += len(values) - is_won_by_opponent.sum(axis=0)
        decision_sums[index + 1 :] += values
        decision_sums[index] -= values.sum(axis=0)
    return votes, decision_sums


def compute_vote_scores(decisions: Floats, class_count: int) -> Floats:
    """Return each class's votes plus its sum of decision values mapped into (−⅓, ⅓), which breaks ties."""
    votes, decision_sums = count_votes(decisions, class_count)
    return (votes + decision_sums / (3 * (np.abs(decision_sums) + 1))).T


def couple_pairwise_probabilities(pairwise: Floats, pairs: ClassPairs, class_count: int) -> Floats:
    """Return the class probabilities p that minimise Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)² subject to Σp = 1.

    `pairwise` holds each machine's probability r of its positive class. This is the second method of Wu, Lin
    and Weng (2004). Its KKT conditions are one linear system for each row.
    """
    if class_count == 2:
        return np.c_[1 - pairwise, pairwise]
    negative, positive = np.transpose(pairs)
    r = np.zeros((len(pairwise), class_count, class_count))
    r[:, positive, negative] = np.clip(pairwise, MIN_PAIRWISE_PROBABILITY, 1 - MIN_PAIRWISE_PROBABILITY)
    r[:, negative, positive] = 1 - r[:, positive, negative]
    hessian = -r * r.transpose(0, 2, 1)
    hessian[:, np.arange(class_count), np.arange(class_count)] = (r**2).sum(axis=1)
    # Adding 11ᵀ leaves the minimiser on Σp = 1 unchanged, and makes the matrix invertible.
    unnormalized = np.maximum(np.linalg.solve(hessian + 1, np.ones(class_count)), 0)
    return unnormalized / unnormalized.sum(axis=1, keepdims=True)


def build_coefficient_matrix(model: Model) -> Floats:
    """Return the coefficients of all machines in the layout of LIBSVM and scikit-learn.

    Each vector has a column, which holds its coefficient against each class but its own. The matrix of a
    model without classes has one row.
    """
    if model.is_low_rank and len(model.machines) > 1:
        raise ModelError(
            t"with {Option('rank')}, all pairs of classes share vectors; LIBSVM's layout cannot."
        )
    matrix = np.zeros((max(len(model.schema.classes) - 1, 1), len(model.row_numbers)))
    for machine in model.machines:
        negative, positive = machine.classes or (0, 1)
        row_indices = np.where(model.class_indices[machine.support] == negative, positive - 1, negative)
        matrix[row_indices, machine.support] = machine.coefficients
    return matrix
