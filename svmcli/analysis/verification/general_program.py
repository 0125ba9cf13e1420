"""Verifies a saved machine of a user's formulation that was solved as a general QP.

The file stores no multipliers for it. So the declared primal is evaluated at the saved w and b, and compared
with the lower bound from a new dual solution.
"""

import cvxpy as cp
import numpy as np

from svmcli.analysis.verification.result import MachineVerification, Violation
from svmcli.errors import NotReachedError
from svmcli.model.model import Machine
from svmcli.solver.primal_check import RELATIVE_TOLERANCE, PrimalPoint, evaluate_primal
from svmcli.training.context import Subproblem
from svmcli.training.user_trainer import UserTrainer
from svmcli.utils.arrays import Floats


def verify_general_machine(
    trainer: UserTrainer, subproblem: Subproblem, machine: Machine, w: Floats
) -> MachineVerification:
    """`w` is the saved machine's, in the basis of the declared primal's features."""
    context, recorded = trainer.context, machine.certificate
    bound, primal = trainer.train(subproblem).machine.certificate, trainer.declare_primal(subproblem)
    assert bound and recorded
    free_values, violations = [], []
    for variable in primal.b.variables():  # b is an affine function of one scalar variable.
        offset, end = (float(np.sum(_evaluate_at(primal.b, variable, value))) for value in (0.0, 1.0))
        free_values.append((machine.b - offset) / (end - offset))
    if not free_values and (error := abs(machine.b - float(np.sum(primal.b.value)))):
        violations.append(Violation("bias", None, error, f"b must be {primal.b.value}, not {machine.b:.6g}."))
    f_error = (2 * recorded.kkt_violation + RELATIVE_TOLERANCE) * context.target_std
    evaluation = evaluate_primal(primal, PrimalPoint(w, np.array(free_values)), len(subproblem.y), f_error)
    if evaluation is None:
        raise NotReachedError("OSQP did not converge on the slack variables at the model's w and b.")
    objective, scale = evaluation.objective, abs(bound.primal) or 1.0
    allowance = evaluation.error_bound + RELATIVE_TOLERANCE * scale
    gap = abs(objective - bound.dual) / scale
    if evaluation.violation > f_error or objective == np.inf:
        size = evaluation.violation if objective < np.inf else np.inf
        violations.append(Violation("constraint", None, size, "w and b violate a constraint of the primal."))
    elif gap > context.options.tol + bound.gap + allowance / scale:
        message = f"The primal objective, {objective:.8g}, must equal the dual bound, {bound.dual:.8g}."
        violations.append(Violation("gap", None, gap, message))
    elif abs(objective - recorded.primal) > allowance + recorded.gap * scale:
        violations.append(Violation.from_record("primal", recorded.primal, objective))
    return MachineVerification(subproblem.classes, objective, bound.dual, gap, machine.b, violations)


def _evaluate_at(expression: cp.Expression, variable: cp.Variable, value: float) -> Floats:
    variable.save_value(np.full(variable.shape, value))
    return expression.value
