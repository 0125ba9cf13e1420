"""Derives the standard form from a primal that is s/2·‖w‖² plus a loss for each row, however it is written.

At the optimum, βᵢ = −Lᵢ′(fᵢ)/s. For a piecewise quadratic loss, the graph of βᵢ against fᵢ is a polyline.
Each segment on which βᵢ changes, a kink or a quadratic piece of the loss, is a variable of the form.
"""

from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.linalg import null_space
from scipy.sparse.csgraph import connected_components

from formulations.base import Dual, QuadraticForm, make_problem
from formulations.matrices import ProblemMatrices
from svmcli.errors import FormulationError
from svmcli.solver.canonicalization import CompiledDual
from svmcli.solver.kkt import compute_losses
from svmcli.solver.piecewise_loss import (
    MAX_BLOCK_SIZE,
    ROUNDING,
    BlockGroup,
    NotSeparableError,
    SlackProblem,
    eliminate_slacks,
)
from svmcli.solver.probing import RowProblem
from svmcli.solver.standard_form import StandardForm
from svmcli.utils.arrays import Floats, Indices, Mask

# A weaker penalty on b makes K + κ too ill-conditioned for decomposition.
MAX_KERNEL_OFFSET = 100.0


def derive_standard_form(declared: RowProblem, matrices: ProblemMatrices) -> CompiledDual | None:
    """Return None unless `matrices`, in the variables of `declared`, have a loss for each row."""
    matrices, row_count = matrices.drop_vacuous_rows(), declared.fitted.size
    w, g, b = (_get_columns(matrices, item) for item in (declared.w, declared.fitted, declared.b))
    is_slack = np.ones(len(matrices.q), bool)
    is_slack[np.r_[g, b]] = False
    variable_labels, constraint_labels = _label_blocks(matrices, is_slack)
    is_penalty = is_slack & np.isin(variable_labels, variable_labels[w])
    is_loss_constraint, is_slack = ~np.isin(constraint_labels, variable_labels[w]), is_slack & ~is_penalty
    try:
        if (
            not (len(w) and len(g))
            or matrices.p[g].nnz
            or matrices.p[b].nnz > matrices.is_separably_curved[b].sum()
        ):
            raise NotSeparableError
        scale = _compute_penalty_scale(matrices, w, is_penalty, ~is_loss_constraint)
        a = matrices.a[is_loss_constraint]
        problem = SlackProblem(
            matrices.p[is_slack][:, is_slack],
            matrices.q[is_slack],
            a[:, is_slack],
            matrices.h[is_loss_constraint],
            int(is_loss_constraint[: matrices.equality_count].sum()),
            *_find_constraint_rows(a, g, b, declared.b_factor),
        )
        # The objective's linear term is qᵀ(f − b) + q_b·b.
        slopes = matrices.q[g]
        totals = (matrices.q[b] / declared.b_factor - slopes.sum()) / scale
        totals[np.abs(totals) * scale <= ROUNDING * np.abs(slopes).sum()] = 0.0
        b_curvature = matrices.p.diagonal()[b].sum() / declared.b_factor**2
        if b_curvature and (totals.any() or scale > MAX_KERNEL_OFFSET * b_curvature):
            raise NotSeparableError
        if is_slack.any():
            groups = eliminate_slacks(
                problem, variable_labels[is_slack], constraint_labels[is_loss_constraint]
            )
            form, offset = _conjugate_losses(groups, slopes, scale)
        elif slopes.any() or totals.any():
            raise NotSeparableError
        else:
            form, offset = _build_hard_margin_form(problem, row_count), 0.0
    except NotSeparableError:
        return None
    kernel_offset = float(scale / b_curvature) if b_curvature else 0.0
    if not kernel_offset:
        form = replace(form, equalities=np.ones((len(b), len(form))), totals=totals)
    sign = 1 if isinstance(declared.problem.objective, cp.Minimize) else -1
    return replace(
        make_compiled_dual(form),
        objective_scale=sign * scale,
        objective_offset=sign * (offset + matrices.r),
        kernel_offset=kernel_offset,
    )


def make_compiled_dual(form: StandardForm) -> CompiledDual:
    """Return `form` in the variables of `declare_standard_dual`."""
    names = tuple(f"t{number + 1}" for number in range(len(form) // form.row_count))
    return CompiledDual(form, names, np.ones(len(form)))


def declare_standard_dual(compiled: CompiledDual, quadratic: QuadraticForm) -> Dual:
    """Return the standard form as a CVXPY problem."""
    form = compiled.form
    variables = [cp.Variable(form.row_count, name=name) for name in compiled.variable_names]
    t, beta = cp.hstack(variables), sum(variables[1:], variables[0])
    objective = quadratic(beta) / 2 - form.linear @ t
    for variable, diagonal in zip(variables, np.split(form.diagonal, len(variables)), strict=True):
        objective += diagonal @ cp.square(variable) / 2
    equalities = [row @ t - total == 0 for row, total in zip(form.equalities, form.totals, strict=True)]
    return Dual(make_problem(objective, t >= form.lower, t <= form.upper, *equalities), beta, equalities)


def _get_columns(matrices: ProblemMatrices, variable: cp.Variable | None) -> Indices:
    return np.arange(len(matrices.q))[matrices.columns.get(getattr(variable, "id", -1), slice(0))]


def _label_blocks(matrices: ProblemMatrices, is_included: Mask) -> list[Indices]:
    """Return the connected component of each variable and of each constraint, without the other variables."""
    size, constraint_count = len(matrices.q), len(matrices.h)
    edges = sparse.csr_array(sparse.vstack([matrices.p, matrices.a]) * is_included)
    edges.eliminate_zeros()
    edges.resize(size + constraint_count, size + constraint_count)
    return np.split(connected_components(edges, directed=False)[1].astype(np.intp), [size])


def _compute_penalty_scale(matrices: ProblemMatrices, w: Indices, columns: Mask, rows: Mask) -> float:
    """Return s if the block of w, with any variables that CVXPY defines from w, is s/2·‖w‖²."""
    a = matrices.a[rows]
    if columns.sum() > MAX_BLOCK_SIZE or a[:, ~columns].nnz or rows[matrices.equality_count :].any():
        raise NotSeparableError
    basis = null_space(a[:, columns].toarray())
    w_basis = basis[np.searchsorted(np.flatnonzero(columns), w)]
    is_determined = basis.shape[1] == len(w) == np.linalg.matrix_rank(w_basis)
    if not is_determined or matrices.h[rows].any() or matrices.q[columns].any():
        raise NotSeparableError
    basis = basis @ np.linalg.inv(w_basis)
    hessian = basis.T @ matrices.p[columns][:, columns] @ basis
    scale = float(hessian[0, 0])
    if not np.abs(hessian - scale * np.eye(len(w))).max() < 10 * ROUNDING * scale:
        raise NotSeparableError
    return scale


def _find_constraint_rows(
    a: sparse.csr_array, g: Indices, b: Indices, b_factor: float
) -> tuple[Floats, Indices]:
    """Return each constraint's coefficient of f = g + b, and the row of that f, or −1."""
    entries, factors, rows = a[:, g].tocoo(), np.zeros(a.shape[0]), np.full(a.shape[0], -1)
    factors[entries.row], rows[entries.row] = entries.data, entries.col
    if entries.nnz > np.count_nonzero(factors):
        raise NotSeparableError
    if len(b):
        b_factors = a[:, b].toarray().ravel() / b_factor
        if factors.any() and np.allclose(b_factors, -factors, ROUNDING, 0):
            raise FormulationError(
                "the primal uses phi @ w - b, but predictions add b; return Primal(problem, w, -b)."
            )
        if not np.allclose(b_factors, factors, ROUNDING, 0):
            raise NotSeparableError
    return factors, rows


def _build_hard_margin_form(problem: SlackProblem, row_count: int) -> StandardForm:
    """The KKT check supports hard constraints only in the form fᵢ/pᵢ ≥ 1."""
    order = np.argsort(problem.rows)
    if (
        problem.equality_count
        or not np.array_equal(problem.rows[order], np.arange(row_count))
        or problem.h.max() >= 0
    ):
        raise NotSeparableError
    linear = (problem.h / problem.factors)[order]
    return _make_form(
        linear, 0 * linear, np.where(linear > 0, 0.0, -np.inf), np.where(linear > 0, np.inf, 0.0)
    )


def _make_form(*arrays: Floats) -> StandardForm:
    """The arrays p, d, l and u each have a row for each data row."""
    linear, diagonal, lower, upper = (array.ravel("F") + 0.0 for array in arrays)
    rows = np.arange(len(linear)) % len(arrays[0])
    return StandardForm(linear, diagonal, lower, upper, np.zeros((0, len(rows))), np.zeros(0), rows)


def _find_breakpoints(groups: list[BlockGroup], row_count: int) -> tuple[Floats, Floats]:
    """Return each row's sorted breakpoints, padded with larger values, and a point in each interval."""
    pairs = [
        (group.rows, end) for group in groups for piece in group.pieces for end in (piece.low, piece.high)
    ]
    if not pairs:
        raise NotSeparableError
    rows, points = (np.concatenate(arrays) for arrays in zip(*pairs, strict=True))
    order = np.flatnonzero(np.isfinite(points))
    order = order[np.lexsort((points[order], rows[order]))]
    rows, points = rows[order], points[order]
    spacing = float(np.abs(points).mean()) if points.any() else 1.0
    is_new = np.diff(points, prepend=np.inf) > ROUNDING * (np.abs(points) + spacing)
    is_new |= np.diff(rows, prepend=-1) > 0
    rows, points = rows[is_new], points[is_new]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    last = np.zeros(row_count)
    last[rows] = points
    breakpoints = last[:, None] + spacing * np.arange(1, ranks.max(initial=-1) + 2)
    breakpoints[rows, ranks] = points
    if not len(points):
        return breakpoints, last[:, None]
    ends = np.c_[breakpoints[:, 0] - spacing, breakpoints, breakpoints[:, -1] + spacing]
    return breakpoints, (ends[:, 1:] + ends[:, :-1]) / 2


def _evaluate_losses(groups: list[BlockGroup], slopes: Floats, points: Floats) -> Floats:
    """Return the slope, curvature and value of each row's loss at its row of `points`."""
    totals = np.zeros((3, *points.shape))
    totals[0], totals[2] = slopes[:, None], slopes[:, None] * points
    for group in groups:
        np.add.at(totals.swapaxes(0, 1), group.rows, group.evaluate_pieces(points).swapaxes(0, 1))
    return totals


def _conjugate_losses(groups: list[BlockGroup], slopes: Floats, scale: float) -> tuple[StandardForm, float]:
    """Return the form without its equality, and the constant by which the losses exceed those of the form."""
    row_count = len(slopes)
    breakpoints, midpoints = _find_breakpoints(groups, row_count)
    slope, curvature, _ = _evaluate_losses(groups, slopes, midpoints) / scale
    # Segments alternate between intervals and breakpoints. β decreases from one vertex to the next.
    is_quadratic = curvature > 0
    infinities = np.full(row_count, np.inf)
    ends = np.c_[-infinities, breakpoints.repeat(2, axis=1), infinities]
    terms = curvature.repeat(2, axis=1) * np.where(is_quadratic.repeat(2, axis=1), ends, 0.0)
    vertices = -slope.repeat(2, axis=1) - terms
    rounding = np.abs(slope).max(axis=1) + np.abs(terms).max(axis=1, where=np.isfinite(terms), initial=0.0)
    rounding = ROUNDING * rounding[:, None]
    vertices[np.abs(vertices) <= rounding] = 0.0
    upper, lower = vertices[:, :-1], vertices[:, 1:]
    linear, diagonal = np.zeros((2, *upper.shape))
    diagonal[:, ::2] = np.divide(1.0, curvature, out=np.zeros(curvature.shape), where=is_quadratic)
    linear[:, ::2] = np.where(is_quadratic, -slope * diagonal[:, ::2], midpoints)
    linear[:, 1::2] = breakpoints

    # The segment nearest to β = 0 comes first, and is β. The others are increments from their nearer end.
    is_used = upper - lower > rounding
    distances, variable_count = np.maximum(np.maximum(lower, -upper), 0.0), is_used.sum(axis=1).max(initial=1)
    order = np.lexsort((distances, ~is_used))[:, :variable_count]
    linear, diagonal, lower, upper, is_used = (
        np.take_along_axis(array, order, axis=1) for array in (linear, diagonal, lower, upper, is_used)
    )
    start = np.where(order < order[:, :1], lower, upper)
    is_used[:, 0], start[:, 0] = True, 0.0
    start[~is_used] = 0.0
    linear = np.where(is_used, linear - diagonal * start, linear[:, :1])
    diagonal, lower, upper = (
        np.where(is_used, array, 0.0) for array in (diagonal, lower - start, upper - start)
    )
    form, f = _make_form(linear, diagonal, lower, np.maximum(lower, upper)), linear[:, :1]
    values = _evaluate_losses(groups, slopes, f)[2]
    return form, float(values.sum() - scale * compute_losses(form, (linear - f).ravel("F")).sum())
