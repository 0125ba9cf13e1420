"""The `whole` route: OSQP solves the full declared primal or dual."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from formulations.base import Dual, Primal
from svmcli.solver.kkt import DualIterate
from svmcli.solver.osqp_backend import iterate_problem
from svmcli.solver.primal_check import PrimalPoint, read_primal_point
from svmcli.solver.program import QuadraticProgram

TOLERANCE = 1e-6  # Enough to identify the active set for polishing.
ITERATION_STRIDE = 50  # Iterations between deadline checks and updates of ρ.
MAX_ITERATIONS = 400  # After these, Newton's method gains digits faster than OSQP.
MAX_SMALL_PROBLEM_ITERATIONS = 2000  # On a small problem, iterations are cheaper than CVXPY's compilation.
MAX_SMALL_PROBLEM_VARIABLES = 200  # The size up to which that holds.
MAX_IN_PROCESS_VARIABLES = 1100  # A larger factorisation can block Ctrl-C and the deadline for a second.


@dataclass(frozen=True)
class OsqpSolution:
    """OSQP's last iterate, before polishing."""

    iterate: DualIterate
    primal_point: PrimalPoint | None  # Only if the primal was solved.


def iterate_full_problem(
    program: QuadraticProgram, declared: Primal | Dual, max_iterations: int, stride: int
) -> Iterator[tuple[int, DualIterate]]:
    """Every `stride` OSQP iterations, yield their count and the nearest feasible point of the dual."""
    runtime = program.gram.runtime
    worker_runtime = runtime if len(program.form) > MAX_IN_PROCESS_VARIABLES else None
    for iteration_count in iterate_problem(
        declared.problem, TOLERANCE, max_iterations, stride, worker_runtime
    ):
        runtime.report_progress(f"OSQP iteration {iteration_count}")
        if isinstance(declared, Primal):
            values = {name: constraint.dual_value for name, constraint in declared.multipliers.items()}
        else:
            values = {variable.name(): variable.value for variable in declared.problem.variables()}
        t = program.compiled_dual.pack_variables(values)
        if np.isfinite(t).all():
            yield iteration_count, DualIterate(program.form.project(t))


def solve_full_problem(program: QuadraticProgram, form: str) -> OsqpSolution | None:
    """Solve the "primal" or "dual" `form`. Return None if OSQP finds no optimum."""
    is_small = len(program.form) <= MAX_SMALL_PROBLEM_VARIABLES
    max_iterations = MAX_SMALL_PROBLEM_ITERATIONS if is_small else MAX_ITERATIONS
    declared = program.declare_primal() if form == "primal" else program.declare_dual()
    last = deque(iterate_full_problem(program, declared, max_iterations, ITERATION_STRIDE), maxlen=1)
    if not last:
        return None
    point = read_primal_point(declared, len(program.gram)) if isinstance(declared, Primal) else None
    return OsqpSolution(last[0][1], point)
