"""Counts the work of each method during one solve, and names the method whose result was used."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from svmcli.utils.solver_stats import SolverStats

# Rejected blocks per accepted block. Even a random step is accepted now and then, far from the optimum.
MAX_REJECTION_RATIO = 3


@dataclass
class SolverCounters:
    osqp_iterations: int = 0
    smo_iterations: int = 0
    newton_steps: int = 0
    cg_iterations: int = 0
    # Whether polishing started from OSQP's solution of the full problem.
    used_osqp_solution: bool = False
    # The objective decrease from accepted OSQP blocks, and from the SMO steps that replaced the others.
    osqp_decrease: float = 0.0
    smo_decrease: float = 0.0
    accepted_block_count: int = 0

    def build_stats(self, method: str, is_linear_system: bool) -> SolverStats:
        """`is_linear_system`: the dual has no bounds, so one Newton step is a direct Cholesky solve."""
        is_reliable = self.smo_iterations <= MAX_REJECTION_RATIO * self.accepted_block_count
        if method == "newton" and not self.used_osqp_solution:
            solver = "newton"  # Blocks only start it on a sample, and take a few last steps.
        elif self.used_osqp_solution or (is_reliable and self.osqp_decrease > self.smo_decrease):
            solver = "osqp"
        elif self.smo_decrease or (method == "smo" and not self.newton_steps):
            solver = "smo"
        elif self.cg_iterations:
            solver = "cg"
        else:
            solver = "cholesky" if is_linear_system else "newton"
        return SolverStats(
            solver, self.osqp_iterations, self.smo_iterations, self.newton_steps, self.cg_iterations
        )


_active_counters: ContextVar[SolverCounters] = ContextVar("active_counters")


def get_counters() -> SolverCounters:
    """The counters of this thread's current solve. Outside `count_work`, counts are discarded."""
    return _active_counters.get(None) or SolverCounters()


@contextmanager
def count_work() -> Iterator[SolverCounters]:
    """A nested solve adds to the counters of the enclosing one."""
    counters = get_counters()
    with _active_counters.set(counters):
        yield counters
