"""Searches the box that rounding allows around given multipliers for an optimum of the whole problem.

Propagating each multiplier's rounding error to f would give a tolerance that grows with the number of rows,
and so accept wrong answers. Instead the dual is maximised within the box: if the box contains an optimum,
that point is one. The KKT check of the unrestricted problem then decides.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import linprog

from svmcli.solver.decomposition.driver import DecompositionSolver
from svmcli.solver.dispatch import MAX_CHECK_COUNT, MAX_POLISHED_ROWS, select_method, select_route
from svmcli.solver.kkt import FEASIBILITY_TOLERANCE, Certificate, DualIterate, KKTChecker
from svmcli.solver.newton.kkt_system import has_few_features
from svmcli.solver.newton.polishing import polish_solution
from svmcli.solver.program import QuadraticProgram
from svmcli.solver.standard_form import StandardForm
from svmcli.utils.arrays import Floats

TOLERANCE_FACTOR = 0.1  # The search is this much more accurate than the check that follows it.


def maximize_dual_in_box(
    problem: QuadraticProgram, t: Floats, lower: Floats, upper: Floats, tol: float
) -> Floats | None:
    """Return the best feasible point from `lower` to `upper`, starting from `t`; None if there is none."""
    lower, upper = (np.clip(bound, problem.form.lower, problem.form.upper) for bound in (lower, upper))
    form, gram = replace(problem.form, lower=lower, upper=upper), problem.gram
    if (start := _find_feasible_point(form, t)) is None or (lower == upper).all():
        return start
    restricted = replace(problem, compiled_dual=replace(problem.compiled_dual, form=form))
    method = select_method(restricted)
    select_route(restricted, method)  # Checks the limits on size and memory.
    is_direct = len(gram) <= MAX_POLISHED_ROWS or has_few_features(gram) or not form.is_decomposable
    if is_direct and gram.evaluates_kernel:
        restricted = replace(restricted, gram=gram.precompute())
    checker = KKTChecker(form, restricted.gram)
    certificate = checker.check(DualIterate(start))
    if is_direct:
        return polish_solution(restricted, checker, certificate).t
    solver, target = DecompositionSolver(restricted, method), TOLERANCE_FACTOR * tol
    for _ in range(MAX_CHECK_COUNT):
        if restricted.compute_violation(certificate) <= target:
            break
        certificate = checker.check(solver.compute_iterate(certificate, target / 2))
    return certificate.t


def _find_feasible_point(form: StandardForm, t: Floats) -> Floats | None:
    if form.is_decomposable:
        point = form.project(t)
        allowances = FEASIBILITY_TOLERANCE * np.abs(form.equalities) @ np.abs(point)
        return point if (np.abs(form.equalities @ point - form.totals) <= allowances).all() else None
    scale = float((form.upper - form.lower).max()) or 1.0  # The LP solver's tolerances are absolute.
    result = linprog(
        np.zeros(len(t)),
        A_eq=form.equalities,
        b_eq=(form.totals - form.equalities @ t) / scale,
        bounds=np.c_[form.lower - t, form.upper - t] / scale,
    )
    return np.clip(t + scale * result.x, form.lower, form.upper) if result.success else None


def fit_equality_multipliers(
    problem: QuadraticProgram, certificate: Certificate, first: float | None = None
) -> Floats:
    """Return the equality multipliers that minimise the largest KKT violation. `first` fixes that of b."""
    form, t, count = problem.form, certificate.t, problem.form.equality_count
    fixed = [] if first is None else [first]
    if len(fixed) == count:
        return np.array(fixed)
    gradient = problem.compute_gradient(certificate)
    scale = float(np.abs(gradient).max()) or 1.0
    can_increase, can_decrease = t < form.upper, t > form.lower
    rows = np.r_[-form.equalities.T[can_increase], form.equalities.T[can_decrease]]
    fixed_bounds = [(value / scale, value / scale) for value in fixed]
    result = linprog(
        np.r_[np.zeros(count), 1.0],
        A_ub=np.c_[rows, -np.ones(len(rows))],
        b_ub=np.r_[-gradient[can_increase], gradient[can_decrease]] / scale,
        bounds=[*fixed_bounds, *[(None, None)] * (count - len(fixed)), (0, None)],
    )
    return scale * result.x[:count]
