"""Evaluates the declared primal at the solution, and compares it with the certificate.

The certificate derives its primal objective from the declared dual, so alone it cannot detect a dual that
belongs to another primal. Here w and the free variables (b, ρ, ε, γ) are fixed in the declared primal, and
its remaining variables, the slacks, are minimised out.
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from formulations.base import Primal
from svmcli.errors import FormulationError, NotReachedError, Option
from svmcli.kernels.factorization import compute_exact_factor
from svmcli.solver.kkt import Certificate
from svmcli.solver.osqp_backend import estimate_optimal_value
from svmcli.solver.program import QuadraticProgram
from svmcli.utils.arrays import Floats

RELATIVE_TOLERANCE = 1e-6  # Far above OSQP's error on the slacks, and far below a mistaken coefficient.


def _make_disagreement_error(reason: str) -> FormulationError:
    return FormulationError(f"the declared primal and dual disagree: {reason}. Correct the formulation.")


@dataclass(frozen=True)
class PrimalPoint:
    w: Floats
    free_values: Floats  # In the order of `find_free_variables`.


@dataclass(frozen=True)
class PrimalEvaluation:
    objective: float  # ∞ if no slacks satisfy the constraints, −∞ if it is unbounded below.
    error_bound: float  # Of `objective`.
    violation: float  # The largest among the constraints that have no slack variable.


def find_free_variables(primal: Primal, row_count: int) -> list[cp.Variable]:
    """Return the multipliers of the dual's equalities: b, then the other variables not indexed by row."""
    bias_variables = primal.b.variables()
    excluded_ids = {variable.id for variable in (primal.w, *bias_variables)}
    variables = sorted(primal.problem.variables(), key=lambda variable: variable.id)
    return bias_variables + [
        variable
        for variable in variables
        if variable.id not in excluded_ids and variable.shape != (row_count,)
    ]


def read_primal_point(primal: Primal, row_count: int) -> PrimalPoint:
    values = [np.ravel(variable.value) for variable in find_free_variables(primal, row_count)]
    return PrimalPoint(np.asarray(primal.w.value), np.concatenate([[], *values]))


def check_primal(
    program: QuadraticProgram, certificate: Certificate, osqp_point: PrimalPoint | None = None
) -> None:
    """Raise `FormulationError` unless the primal on the full features Φ agrees with `certificate`.

    `osqp_point` is OSQP's own solution of the primal. Its objective must not be below the dual bound.
    """
    phi = compute_exact_factor(program.gram)
    has_weights = certificate.w is not None and len(certificate.w) == phi.shape[1]
    w = np.asarray(certificate.w) if has_weights else certificate.beta @ phi
    if not _compare_objectives(program, certificate, phi, w, osqp_point):
        raise NotReachedError(
            t"OSQP did not converge on the slack variables of the declared primal, so its objective cannot "
            t"be compared with the certificate. Remove {Option('form', 'primal')}."
        )


def check_projected_primal(program: QuadraticProgram, certificate: Certificate) -> None:
    """As `check_primal`, in O(rows): the features are projected onto w, which preserves f and ‖w‖."""
    norm = certificate.squared_norm**0.5
    _compare_objectives(program, certificate, certificate.fitted[:, None] / (norm or 1.0), np.array([norm]))


def _compare_objectives(
    program: QuadraticProgram,
    certificate: Certificate,
    phi: Floats,
    w: Floats,
    osqp_point: PrimalPoint | None = None,
) -> bool:
    """Return False if the declared primal could not be evaluated."""
    if not (certificate.squared_norm or program.form.linear.any()):
        return True  # w = 0 to working precision, and the certificate's objectives are rounded to 0.
    primal, row_count = program.declare_primal(phi), len(phi)
    if primal.b.variables() and not len(certificate.multipliers):
        raise _make_disagreement_error(
            "the primal has the variable b, but the dual has no equality constraint"
        )
    f_error = float(np.abs(phi @ w - certificate.fitted).max()) + 2 * certificate.rounding_error
    evaluation = evaluate_primal(primal, PrimalPoint(w, certificate.multipliers), row_count, f_error)
    if evaluation is None:
        return False
    if evaluation.violation > f_error + 2 * certificate.violation or evaluation.objective == np.inf:
        raise _make_disagreement_error("the solution of the dual violates a constraint of the primal")
    tolerance = (
        RELATIVE_TOLERANCE * (abs(certificate.primal) + certificate.squared_norm)
        + abs(certificate.primal - certificate.dual)
        + abs(w @ w - certificate.squared_norm)
        + np.abs(certificate.beta).sum() * (certificate.violation + f_error)
    )
    if not abs(evaluation.objective - certificate.primal) <= tolerance + evaluation.error_bound:
        raise _make_disagreement_error(
            f"at the solution the primal objective is {evaluation.objective:.10g}, and the certificate "
            f"has {certificate.primal:.10g}"
        )
    at_osqp_point = osqp_point and evaluate_primal(primal, osqp_point, row_count, f_error)
    if (
        at_osqp_point
        and at_osqp_point.violation <= 0
        and at_osqp_point.objective < certificate.dual - tolerance - at_osqp_point.error_bound
    ):
        raise _make_disagreement_error(
            f"the primal has a feasible point with the objective {at_osqp_point.objective:.10g}, below the "
            f"dual bound {certificate.dual:.10g}"
        )
    return True


def evaluate_primal(
    primal: Primal, point: PrimalPoint, row_count: int, f_error: float
) -> PrimalEvaluation | None:
    """Minimise `primal` over the variables that `point` does not fix; None if OSQP does not converge.

    `f_error` bounds the rounding error of f at each row.
    """
    free_variables = find_free_variables(primal, row_count)
    if sum(variable.size for variable in free_variables) != len(point.free_values):
        free_variables = primal.b.variables()
    constants, offset = {id(primal.w): cp.Constant(point.w)}, 0
    for variable in free_variables:
        values = point.free_values[offset : offset + variable.size]
        constants[id(variable)] = cp.Constant(values.reshape(variable.shape))
        offset += variable.size
    objective = primal.problem.objective.tree_copy(constants)
    constraints = [constraint.tree_copy(constants) for constraint in primal.problem.constraints]
    violation = max(
        (float(np.max(constraint.violation())) for constraint in constraints if not constraint.variables()),
        default=0.0,
    )
    slack_problem = cp.Problem(
        objective, [constraint for constraint in constraints if constraint.variables()]
    )
    if not slack_problem.variables():
        return PrimalEvaluation(float(objective.value), 0.0, violation)
    estimate = estimate_optimal_value(slack_problem, f_error)
    return estimate and PrimalEvaluation(*estimate, violation)
