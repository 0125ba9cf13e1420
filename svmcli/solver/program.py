"""The solver's inputs: a formulation applied to one Gram matrix, and a warm start."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Self

import numpy as np

from formulations.base import Dual, Primal, gram_form
from svmcli.errors import Message
from svmcli.kernels.factorization import compute_exact_factor
from svmcli.kernels.gram import GramMatrix
from svmcli.solver.canonicalization import CompiledDual, compile_dual
from svmcli.solver.kkt import EPS, Certificate
from svmcli.solver.standard_form import StandardForm
from svmcli.utils.arrays import Floats

OBJECTIVE_ROUNDING = 1e-11  # The relative error of an objective, which is a long sum.
SCALING_ROUNDING = 4 * EPS  # The relative distance of a scaled multiplier from its scaled bound.

# Maps the equality multipliers to the scale of f, by which KKT violations are divided.
type ViolationScale = Callable[[Floats], float]


@dataclass(frozen=True)
class QuadraticProgram:
    formulation: ModuleType  # Has primal(phi, **arguments) and dual(quadratic, **arguments).
    arguments: Mapping[str, Any]
    compiled_dual: CompiledDual
    gram: GramMatrix
    violation_scale: ViolationScale
    advice: Message  # Appended to the error if the tolerance is not reached.
    outlier_slack: float  # Slack beyond this is excluded from the denominator in `compute_gap`.

    @classmethod
    def from_formulation(
        cls,
        formulation: ModuleType,
        arguments: Mapping[str, Any],
        gram: GramMatrix,
        violation_scale: float | ViolationScale = 1.0,
        *,
        compiled_dual: CompiledDual | None = None,
        advice: Message = "",
        outlier_slack: float = math.inf,
    ) -> Self:
        get_scale = violation_scale if callable(violation_scale) else lambda _: violation_scale
        compiled_dual = compiled_dual or compile_dual(formulation, arguments)
        return cls(formulation, arguments, compiled_dual, gram, get_scale, advice, outlier_slack)

    @property
    def form(self) -> StandardForm:
        return self.compiled_dual.form

    def declare_primal(self, phi: Floats | None = None) -> Primal:
        return self.formulation.primal(
            compute_exact_factor(self.gram) if phi is None else phi, **self.arguments
        )

    def declare_dual(self) -> Dual:
        return self.formulation.dual(gram_form(self.gram.to_array()), **self.arguments)

    def compute_violation(self, certificate: Certificate) -> float:
        return certificate.violation / self.violation_scale(certificate.multipliers)

    def compute_gap(self, certificate: Certificate) -> float:
        """Return the gap relative to the objective without the loss of extreme outliers, which dilutes it."""
        excess_slack = certificate.bounded * np.maximum(certificate.slack - self.outlier_slack, 0)
        outlier_loss, primal = float(np.abs(certificate.beta) @ excess_slack), abs(certificate.primal)
        if not 0 < outlier_loss < primal < math.inf:
            return certificate.gap
        difference = abs(certificate.primal - certificate.dual) - OBJECTIVE_ROUNDING * primal
        return max(certificate.gap, difference / (primal - outlier_loss))

    def compute_error(self, certificate: Certificate) -> float:
        """Return the quantity that `tol` bounds."""
        return max(self.compute_violation(certificate), self.compute_gap(certificate))

    def compute_gradient(self, certificate: Certificate | None) -> Floats:
        """Return p − Kβ − d∘t at `certificate`, or at t = 0."""
        t = certificate.t if certificate else 0.0
        return self.compute_linear_residual(certificate) - self.form.diagonal * t

    def compute_linear_residual(self, certificate: Certificate | None) -> Floats:
        """Return p − Kβ at `certificate`, or at β = 0."""
        return self.form.linear - (certificate.fitted[self.form.row_indices] if certificate else 0.0)


@dataclass(frozen=True)
class WarmStart:
    """The solution for the same rows and kernel at another C or ν."""

    t: Floats
    fitted: Floats | None = None  # Kβ from the KKT check.
    is_scalable: bool = False  # Whether an active bound or an equality total is proportional to C or ν.

    def scale_multipliers(self, factor: float) -> Self:
        """Bounded multipliers scale with their bounds, and so do the free ones that balance them."""
        if not (self.is_scalable and np.isfinite(factor)):
            return self
        return replace(self, t=factor * self.t, fitted=None if self.fitted is None else factor * self.fitted)

    def snap_to_bounds(self, form: StandardForm) -> Self:
        bounds = [form.lower, form.upper]
        is_near = [np.abs(self.t - bound) <= SCALING_ROUNDING * np.abs(self.t) for bound in bounds]
        return replace(self, t=np.select(is_near, bounds, self.t))
