"""Finds how a declared primal depends on its features, by declaring it on small synthetic ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from formulations.base import Primal
from formulations.matrices import ProblemMatrices, compile_matrices, rewrite_problem
from svmcli.utils.arrays import Floats

type PrimalFactory = Callable[[Floats], Primal]  # Maps phi to the primal.

NARROW_WIDTH, WIDE_WIDTH = 3, 5
# Of the variables; the large ones pass the kinks of `pos` and `maximum`.
PROBE_SCALES = (1e-3, 1.0, 1e6, -1e6)
PROBE_TOLERANCE = 1e-11


@dataclass(frozen=True)
class RowProblem:
    """A primal in which the variable `fitted` replaces phi @ w."""

    problem: cp.Problem
    w: cp.Variable
    fitted: cp.Variable
    b: cp.Variable | None
    b_factor: float  # The bias is this multiple of `b`.

    @cached_property
    def matrices(self) -> ProblemMatrices:
        return compile_matrices(self.problem)


def is_rotation_invariant(declare: PrimalFactory, row_count: int) -> bool:
    """Return whether the primal is the same for every factor of K, and so uses no component of w."""
    phi, isometry = np.random.default_rng(0).normal(size=(row_count, NARROW_WIDTH)), _make_isometry()
    narrow, wide = declare(phi), declare(phi @ isometry)
    return _have_equal_values(narrow.problem, narrow.w, wide.problem, wide.w)


def declare_on_rows(declare: PrimalFactory, row_count: int) -> RowProblem | None:
    """Return None unless the primal uses phi only in products of its rows with w, and w is invariant."""
    narrow, wide = (_substitute_products(declare, row_count, width) for width in (NARROW_WIDTH, WIDE_WIDTH))
    return (
        narrow
        if narrow and wide and _have_equal_values(narrow.problem, narrow.w, wide.problem, wide.w)
        else None
    )


def get_product_matrix(node: Any, w: cp.Variable) -> Floats | None:
    """Return the constant M if `node` is M @ w or w @ M.T."""
    if type(node) is not cp.MulExpression:
        return None
    left, right = node.args
    other = left if right is w else right if left is w else None
    if other is None or not other.is_constant():
        return None
    value = other.value.toarray() if hasattr(other.value, "toarray") else other.value
    return np.atleast_2d(value if other is left else value.T)


def _make_isometry() -> Floats:
    return np.linalg.qr(np.random.default_rng(1).normal(size=(WIDE_WIDTH, NARROW_WIDTH)))[0].T


def _substitute_products(declare: PrimalFactory, row_count: int, width: int) -> RowProblem | None:
    """The ratio of the first two columns of phi encodes the row, so any multiple of a row identifies it."""
    phi = np.random.default_rng(width).uniform(1, 2, (row_count, width))
    phi[:, 1] = phi[:, 0] * (1 + np.arange(row_count) / row_count)
    primal, fitted = declare(phi), cp.Variable(row_count, name="fitted")

    def substitute_product(node: Any) -> cp.Expression | None:
        if (matrix := get_product_matrix(node, primal.w)) is None:
            return None
        with np.errstate(all="ignore"):
            codes = np.nan_to_num((matrix[:, 1] / matrix[:, 0] - 1) * row_count)
        rows = np.rint(codes.clip(0, row_count - 1)).astype(np.intp)
        factors = matrix[:, 0] / phi[rows, 0]
        if not np.allclose(matrix, factors[:, None] * phi[rows], PROBE_TOLERANCE, 0):
            return None
        return cp.reshape(cp.multiply(factors, fitted[rows]), node.shape, "F")

    problem, b_variables = rewrite_problem(primal.problem, substitute_product), primal.b.variables()
    if not b_variables:
        return None if np.any(primal.b.value) else RowProblem(problem, primal.w, fitted, None, 1.0)
    b = b_variables[0]
    if len(b_variables) > 1 or b.size > 1:
        return None
    b_values = []
    for value in (0.0, 1.0):
        b.save_value(np.full(b.shape, value))
        b_values.append(np.asarray(primal.b.value).item())
    return None if b_values[0] or not b_values[1] else RowProblem(problem, primal.w, fitted, b, b_values[1])


def _have_equal_values(
    narrow: cp.Problem, narrow_w: cp.Variable, wide: cp.Problem, wide_w: cp.Variable
) -> bool:
    """Compare the objectives and constraints at random points, with `wide_w` the image of `narrow_w`."""
    variables = [
        [item for item in problem.variables() if item is not w]
        for problem, w in ((narrow, narrow_w), (wide, wide_w))
    ]
    parts = [
        [problem.objective.expr, *(item.expr for item in problem.constraints)] for problem in (narrow, wide)
    ]
    shapes = [
        [item.shape for item in (*items, *expressions)]
        for items, expressions in zip(variables, parts, strict=True)
    ]
    has_attributes = any(value is not False and value is not None for value in narrow_w.attributes.values())
    if shapes[0] != shapes[1] or has_attributes:
        return False
    for scale in PROBE_SCALES:
        rng = np.random.default_rng(2)
        narrow_w.save_value(scale * rng.normal(size=NARROW_WIDTH))
        wide_w.save_value(narrow_w.value @ _make_isometry())
        for first, second in zip(*variables, strict=True):
            first.save_value(scale * rng.normal(size=first.shape))
            second.save_value(first.value)
        for first, second in zip(*parts, strict=True):
            with np.errstate(all="ignore"):
                expected, actual = np.asarray(first.value), np.asarray(second.value)
            magnitude = np.abs(expected).max(where=np.isfinite(expected), initial=abs(scale))
            if not np.allclose(actual, expected, 0, PROBE_TOLERANCE * magnitude, equal_nan=True):
                return False
    return True
