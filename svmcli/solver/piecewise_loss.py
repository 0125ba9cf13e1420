"""Eliminates slack variables, which leaves each row's loss as a piecewise quadratic function of its f.

The slack variables fall into small independent blocks, each a QP with one row's f as its parameter. For a
fixed active set, a block's solution is affine in f, and is optimal on an interval of f. Enumerating the
active sets of all blocks of one shape at once therefore gives every piece exactly.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from svmcli.utils.arrays import Floats, Indices, Mask
from svmcli.utils.linalg import find_duplicate_rows

MAX_BLOCK_SIZE = 40  # Variables and constraints.
MAX_ACTIVE_SETS = 3000  # Bounds the enumeration for one block.
ROUNDING = 1e-13  # Relative to the terms of a sum.
MIN_RELATIVE_SINGULAR_VALUE = 1e-11


class NotSeparableError(Exception):
    """The primal is not a multiple of ‖w‖² plus a finite loss for each row."""


@dataclass(frozen=True)
class SlackProblem:
    """min ½zᵀPz + qᵀz  subject to  Az + factors∘f[rows] = h, or ≤ h after the equalities."""

    p: sparse.csr_array
    q: Floats
    a: sparse.csr_array
    h: Floats
    equality_count: int
    factors: Floats
    rows: Indices  # Of each constraint; −1 if it does not involve f.


@dataclass(frozen=True)
class Piece:
    """One active set of many blocks. From `low` to `high`, each has the derivative slope + curvature·f."""

    low: Floats
    high: Floats
    slope: Floats
    curvature: Floats
    solution: Floats  # z = solution[..., 0] + f·solution[..., 1]


@dataclass(frozen=True)
class BlockGroup:
    rows: Indices  # The data row of each block.
    p: Floats
    q: Floats
    pieces: list[Piece]

    def evaluate_pieces(self, points: Floats) -> Floats:
        """Return the slope, curvature and value of each block at its row of `points`."""
        f = points[self.rows]
        result, best_distance = np.zeros((3, *f.shape)), np.full(f.shape, np.inf)
        for piece in self.pieces:
            distance = np.maximum(piece.low[:, None] - f, f - piece.high[:, None])
            blocks, columns = np.nonzero(distance < best_distance)
            best_distance[blocks, columns] = distance[blocks, columns]
            z = piece.solution[blocks, :, 0] + f[blocks, columns, None] * piece.solution[blocks, :, 1]
            value = np.vecdot(z, np.matvec(self.p[blocks], z) / 2 + self.q[blocks])
            result[:, blocks, columns] = piece.slope[blocks], piece.curvature[blocks], value
        if not (best_distance <= 10 * ROUNDING * np.abs(points).max()).all():
            raise NotSeparableError  # Some f is infeasible, or has an unbounded loss.
        return result


def eliminate_slacks(
    problem: SlackProblem, variable_labels: Indices, constraint_labels: Indices
) -> list[BlockGroup]:
    """The labels, from 0, identify each variable's and each constraint's block."""
    block_count = 1 + max(variable_labels.max(initial=0), constraint_labels.max(initial=0))
    has_row, block_rows = problem.rows >= 0, np.zeros(block_count, np.intp)
    block_rows[constraint_labels[has_row]] = problem.rows[has_row]
    all_labels = variable_labels, constraint_labels[: problem.equality_count], constraint_labels
    shapes = np.transpose([np.bincount(labels, minlength=block_count) for labels in all_labels])
    is_coupled = (block_rows[constraint_labels] != problem.rows)[has_row].any()
    if is_coupled or (shapes[:, 0] + shapes[:, 2]).max() > MAX_BLOCK_SIZE:
        raise NotSeparableError
    codes, groups = shapes @ (MAX_BLOCK_SIZE + 1) ** np.arange(3), []
    for code in np.unique(codes[codes > 0]):
        is_member = codes == code
        variables, constraints = (
            _stack_members(labels, is_member) for labels in (variable_labels, constraint_labels)
        )
        p, q = _gather_blocks(problem.p, variables, variables), problem.q[variables]
        a, rhs = _gather_blocks(problem.a, constraints, variables), np.c_[problem.h, -problem.factors]
        pieces = _enumerate_pieces(p, q, a, rhs[constraints], shapes[is_member.argmax(), 1])
        groups.append(BlockGroup(block_rows[is_member], p, q, list(pieces)))
    return groups


def _stack_members(labels: Indices, is_member: Mask) -> Indices:
    """Return the indices that have each selected label, in a row for each label."""
    indices = np.flatnonzero(is_member[labels])
    return indices[np.argsort(labels[indices], kind="stable")].reshape(np.count_nonzero(is_member), -1)


def _gather_blocks(matrix: sparse.csr_array, rows: Indices, columns: Indices) -> Floats:
    blocks = np.zeros((*rows.shape, columns.shape[1]))
    if blocks.size:
        entries = matrix[rows.ravel()][:, columns.ravel()].tocoo()
        blocks.reshape(rows.size, -1)[entries.row, entries.col % columns.shape[1]] = entries.data
    return blocks


def _enumerate_pieces(p: Floats, q: Floats, a: Floats, rhs: Floats, equality_count: int) -> Iterator[Piece]:
    """The last axis of `rhs`, and of the arrays derived from it, has a constant and a coefficient of f."""
    size, constraint_count = q.shape[1], a.shape[1]
    candidates = (
        [*range(equality_count), *inequalities]
        for count in range(size - equality_count + 1)
        for inequalities in itertools.combinations(range(equality_count, constraint_count), count)
    )
    active_sets = list(itertools.islice(candidates, MAX_ACTIVE_SETS + 1))
    if not size or len(active_sets) > MAX_ACTIVE_SETS:
        raise NotSeparableError
    # Scaling the objective and the constraints makes the rank test independent of their units.
    objective_scale, row_scales = (
        np.where(largest > 0, largest, 1.0)
        for largest in (np.abs(p).max(axis=(1, 2), keepdims=True), np.abs(a).max(axis=2, keepdims=True))
    )
    a, rhs = a / row_scales, rhs / row_scales
    kkt = np.block([[p / objective_scale, a.mT], [a, np.zeros((len(a), constraint_count, constraint_count))]])
    kkt_rhs = np.concatenate([np.stack([-q, 0 * q], axis=2) / objective_scale, rhs], axis=1)
    distinct, inverse_indices = np.unique(find_duplicate_rows(kkt.reshape(len(kkt), -1)), return_inverse=True)
    for active in active_sets:
        unknowns = np.r_[:size, size + np.array(active, np.intp)]
        inverses, is_regular = _invert_matrices(kkt[np.ix_(distinct, unknowns, unknowns)])
        if not is_regular.any():
            continue
        solution = _multiply_and_snap(inverses[inverse_indices], kkt_rhs[:, unknowns])
        z, multipliers = solution[:, :size], solution[:, size:]
        inactive = np.setdiff1d(np.arange(constraint_count), active)
        slacks = _multiply_and_snap(-a[:, inactive], z, rhs[:, inactive])
        # The active set is optimal where each constant + rate·f is non-negative.
        constant, rate = np.moveaxis(np.concatenate([multipliers[:, equality_count:], slacks], axis=1), 2, 0)
        root = -constant / np.where(rate == 0, 1.0, rate)
        low = root.max(axis=1, where=rate > 0, initial=-np.inf)
        high = root.min(axis=1, where=rate < 0, initial=np.inf)
        is_valid = is_regular[inverse_indices] & (low < high) & ~((rate == 0) & (constant < 0)).any(axis=1)
        if is_valid.any():
            derivative = _multiply_and_snap(-rhs[:, None, active, 1], multipliers) * objective_scale
            ends = np.where(is_valid, low, np.inf), np.where(is_valid, high, -np.inf)
            yield Piece(*ends, derivative[:, 0, 0], derivative[:, 0, 1], z)


def _invert_matrices(matrices: Floats) -> tuple[Floats, Mask]:
    """Return the inverse of each symmetric matrix, and whether it has one."""
    magnitudes = np.abs(np.linalg.eigvalsh(matrices))
    is_regular = magnitudes.min(axis=1) > MIN_RELATIVE_SINGULAR_VALUE * magnitudes.max(axis=1)
    inverses = np.linalg.inv(np.where(is_regular[:, None, None], matrices, np.eye(matrices.shape[1])))
    inverses[np.abs(inverses) < ROUNDING / 100 * np.abs(inverses).max(axis=(1, 2), keepdims=True)] = 0.0
    return inverses, is_regular


def _multiply_and_snap(left: Floats, right: Floats, addend: Floats | float = 0.0) -> Floats:
    """Return left @ right + addend, with 0 for an entry that is only rounding error."""
    result = left @ right + addend
    return np.where(np.abs(result) <= ROUNDING * (np.abs(left) @ np.abs(right) + np.abs(addend)), 0.0, result)
