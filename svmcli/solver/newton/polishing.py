"""Polishing: iterative refinement by Newton's method to working precision, with exact zeros and bounds."""

from dataclasses import replace

import numpy as np

from svmcli.solver.kkt import Certificate, DualIterate, KKTChecker
from svmcli.solver.newton.proximal_newton import compute_diagonal_scaling, solve_proximal_newton
from svmcli.solver.program import QuadraticProgram

POLISHING_TOLERANCE = 1e-12  # The smallest `tol` that the options accept.
ACCEPTABLE_ERROR = 1e-10  # Below this, another refinement changes no reported digit.
MAX_REFINEMENTS = 5  # Refinement converges in one or two, or stagnates.
MIN_IMPROVEMENT_FACTOR = 2  # A refinement that gains less has reached the rounding error.
SNAP_TOLERANCE = 1e-10  # A distance from a bound below this fraction of the largest multiplier is rounding.
MAX_SNAP_ERROR_FACTOR = 10  # If snapping multiplies the error by more, the small multipliers were real.


def polish_solution(
    program: QuadraticProgram,
    checker: KKTChecker,
    certificate: Certificate,
    acceptable_error: float = ACCEPTABLE_ERROR,
) -> Certificate:
    """Refine from recomputed residuals until the error stops decreasing, and return the best certificate."""
    compute_error = program.compute_error
    certificates: list[Certificate] = []
    for _ in range(MAX_REFINEMENTS):
        best_error = min(map(compute_error, certificates), default=np.inf)
        iterate = refine_solution(program, certificate, POLISHING_TOLERANCE)
        certificate = checker.check(
            _snap_to_bounds(program, iterate, program.violation_scale(certificate.multipliers))
        )
        if compute_error(certificate) > acceptable_error:
            unsnapped = checker.check(iterate)
            if compute_error(unsnapped) < compute_error(certificate) / MAX_SNAP_ERROR_FACTOR:
                certificate = unsnapped
        certificates.append(certificate)
        if not acceptable_error < compute_error(certificate) <= best_error / MIN_IMPROVEMENT_FACTOR:
            break
    return min(certificates, key=compute_error)


def refine_solution(program: QuadraticProgram, certificate: Certificate, tolerance: float) -> DualIterate:
    form = program.form
    multipliers = None if form.groups else certificate.multipliers
    iterate = solve_proximal_newton(
        form,
        program.gram.take(form.row_indices),
        DualIterate(form.cancel_paired_variables(certificate.t), certificate.w, multipliers),
        program.compute_linear_residual(certificate),
        tolerance * program.violation_scale(certificate.multipliers),
        extra_iteration=True,
    ).iterate
    return replace(iterate, t=form.cancel_paired_variables(iterate.t))


def _snap_to_bounds(program: QuadraticProgram, iterate: DualIterate, violation_scale: float) -> DualIterate:
    form, t = program.form, iterate.t
    kernel_scale, scaling = compute_diagonal_scaling(program.gram)
    multiplier_scale = max(np.abs(t).max(), violation_scale / kernel_scale)
    tolerance = (
        SNAP_TOLERANCE * np.minimum(multiplier_scale, form.upper - form.lower) / scaling[form.row_indices]
    )
    for bound in (form.lower, form.upper):
        t = np.where(np.abs(t - bound) <= tolerance, bound, t)
    return replace(iterate, t=form.restore_equalities(t))
