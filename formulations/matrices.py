"""The matrices of a CVXPY quadratic program, with the position of each declared variable and constraint."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from formulations.base import Array

# A variable with any other attribute is not a vector of independent real numbers.
SIGN_ATTRIBUTES = ("nonneg", "nonpos", "pos", "neg", "bounds")
MAX_QUOTED_LENGTH = 100


class ProblemClassError(ValueError):
    """A problem is not a convex quadratic program with finite data."""


@dataclass(frozen=True)
class ProblemMatrices:
    """min ½xᵀPx + qᵀx + r  subject to  Ax = h in the first `equality_count` rows, and Ax ≤ h in the others.

    x includes the variables that CVXPY adds for atoms such as `abs`. A maximised objective is negated.
    """

    p: sparse.csr_array
    q: Array
    r: float
    a: sparse.csr_array
    h: Array  # ∞ for a vacuous inequality.
    equality_count: int
    columns: dict[int, slice]  # By variable id; entries are in column-major order.
    rows: dict[int, slice]  # By constraint id. The multipliers of these rows are its `dual_value`.

    def drop_vacuous_rows(self) -> ProblemMatrices:
        """Remove the inequalities with h = ∞. `rows` then no longer applies."""
        is_finite = np.isfinite(self.h)
        return self if is_finite.all() else replace(self, a=self.a[is_finite], h=self.h[is_finite])

    @property
    def is_separably_curved(self) -> Array:
        """For each variable, whether its row of P has only a positive diagonal entry."""
        return (self.p.diagonal() > 0) & (np.diff(self.p.indptr) == 1)


def rewrite_problem(problem: cp.Problem, substitute: Callable[[Any], Any]) -> cp.Problem:
    """Replace each subexpression for which `substitute` does not return None. Constraints keep their ids."""

    def rewrite_node(node: Any) -> Any:
        if (replacement := substitute(node)) is not None:
            return replacement
        arguments = [rewrite_node(argument) for argument in node.args]
        is_unchanged = all(new is old for new, old in zip(arguments, node.args, strict=True))
        return node if is_unchanged else node.copy(arguments)

    return cp.Problem(rewrite_node(problem.objective), [rewrite_node(item) for item in problem.constraints])


def _substitute_square(node: Any) -> cp.Expression | None:
    """CVXPY treats `norm(x) ** 2` as a cone and `x @ x` as non-convex; both equal `sum_squares(x)`."""
    if isinstance(node, cp.Power) and not node.is_constant() and node.p.value == 2:
        norm = node.args[0]
        if isinstance(norm, cp.Pnorm) and norm.p == 2 and norm.axis is None:
            return cp.sum_squares(norm.args[0])
    if type(node) is cp.MulExpression and node.args[0] is node.args[1] and node.args[0].ndim == 1:
        return cp.sum_squares(node.args[0])
    return None


def normalize_problem(problem: cp.Problem) -> cp.Problem:
    """Return `problem` as CVXPY accepts it; raise `ProblemClassError` unless it is a convex QP."""
    problem = rewrite_problem(problem, _substitute_square)
    parts = {"the objective": problem.objective}
    parts |= {f"constraint {number}": item for number, item in enumerate(problem.constraints, 1)}
    for name, part in parts.items():
        if not part.is_dcp():
            raise ProblemClassError(
                f"is not convex by CVXPY's DCP rules in {name}: {_format_nonconvex_part(part)}"
            )
    for variable in problem.variables():
        for name, value in variable.attributes.items():
            if name not in SIGN_ATTRIBUTES and value is not False and value is not None:
                raise ProblemClassError(f"is not a quadratic program: the variable {variable} is {name}")
    for parameter in problem.parameters():
        if parameter.value is None:
            raise ProblemClassError(f"has the cp.Parameter {parameter} without a value")
    return problem


def _format_nonconvex_part(part: Any) -> str:
    """Return the innermost subexpression that breaks the DCP rules."""
    while invalid := [argument for argument in part.args if not argument.is_dcp()]:
        part = invalid[0]
    with np.printoptions(threshold=4, edgeitems=1, precision=3):
        text = " ".join(str(part).split())
    return text if len(text) <= MAX_QUOTED_LENGTH else f"{text[:MAX_QUOTED_LENGTH]}..."


def compile_matrices(problem: cp.Problem) -> ProblemMatrices:
    problem = normalize_problem(problem)
    if not problem.variables():
        raise ProblemClassError("has no variables")
    try:
        data, chain, inverse_data = problem.get_problem_data(cp.OSQP, ignore_dpp=True)
    except cp.SolverError:
        raise ProblemClassError(
            "is not a quadratic program: the objective must be a sum of quadratic and piecewise linear "
            "terms, and each constraint linear or piecewise linear"
        ) from None
    except ValueError as error:
        raise ProblemClassError(f"cannot be compiled: {error}".rstrip(".")) from None
    compiled, new_ids = data[cp.settings.PARAM_PROB], chain.compose_var_id_map()
    columns = {}
    for variable in problem.variables():
        start = compiled.var_id_to_col.get(new_ids.get(variable.id, [variable.id])[0])
        if start is not None:
            columns[variable.id] = slice(start, start + variable.size)
    ends = np.cumsum([item.size for item in compiled.constraints]).tolist()
    rows = {
        item.id: slice(end - item.size, end) for item, end in zip(compiled.constraints, ends, strict=True)
    }
    p, a = sparse.csr_array(data["P"]), sparse.csr_array(sparse.vstack([data["A"], data["F"]]))
    p.eliminate_zeros()
    a.eliminate_zeros()
    r, h = float(inverse_data[-1][cp.settings.OFFSET]), np.r_[data["b"], data["G"]]
    if not (np.isfinite(np.r_[p.data, a.data, data["q"], data["b"], r]).all() and (h > -np.inf).all()):
        raise ProblemClassError("has a coefficient that is infinite or NaN")
    return ProblemMatrices(p, data["q"], r, a, h, len(data["b"]), columns, rows)
