"""The solver that produced one machine, and its iteration counts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SolverStats:
    solver: str  # osqp, smo, newton, cholesky or cg
    osqp_iterations: int = 0
    smo_iterations: int = 0
    newton_steps: int = 0
    cg_iterations: int = 0
