"""The pairs of an operator and a kernel that the equivalence study compares."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from svmcli.data.dataset import Dataset
from svmcli.errors import Message, Option, OptionError
from svmcli.kernels.factorization import validate_psd
from svmcli.kernels.tiles import AugmentedFeatures, compute_block, estimate_center
from svmcli.operators import quadrature
from svmcli.operators.custom import PairwiseFunction
from svmcli.operators.domain import DIMENSION_NAMES, build_null_space, check_dimension, has_dimension
from svmcli.options import FitOptions
from svmcli.registry import KERNEL_PARAMETER_NAMES, KERNELS, OPERATORS, OperatorSpec
from svmcli.training.context import TrainingContext, build_training_context
from svmcli.utils.arrays import Floats
from svmcli.utils.linalg import to_dense
from svmcli.utils.runtime import Runtime

# For each operator with a Green's function: a description of its penalty, and the quadrature of its D.
PENALTIES: dict[str, tuple[str, Callable[..., Floats]]] = {
    "sobolev": ("integral of f^2 + f'^2", quadrature.integrate_sobolev),
    "gaussian": ("sum over all derivatives", quadrature.integrate_gaussian),
    "linear-spline": ("integral of f'^2", quadrature.integrate_linear_spline),
    "cubic-spline": ("integral of f''^2", quadrature.integrate_cubic_spline),
    "thin-plate": ("bending energy", quadrature.integrate_thin_plate),
    "periodic": ("integral of f''^2 over a period", quadrature.integrate_periodic),
}
# The operators that are defined in any dimension, but whose quadrature is not.
QUADRATURE_DIMENSIONS = {"sobolev": 1}
SPECTRAL_WEIGHTS = {"spectrum-0-1": (1.0, 1.0, 0.0), "spectrum-half": (1.0, 1.0, 0.5)}
# Excludes periodic, since only the user knows whether x is an angle.
DEFAULT_OPERATORS = ("sobolev", "gaussian", "linear-spline", "cubic-spline", "thin-plate", "ridge")


@dataclass(frozen=True)
class OperatorCase:
    name: str
    description: str
    context: TrainingContext
    kernel: PairwiseFunction
    penalty: PairwiseFunction | None  # ⟨Pk(x, ·), Pk(z, ·)⟩. None for ridge, which penalises a, not f.

    @property
    def operator(self) -> OperatorSpec:
        return self.context.options.operator_spec

    @property
    def is_conditional(self) -> bool:
        return self.operator.null_space_degree is not None


def build_operator_cases(
    dataset: Dataset, options: FitOptions, runtime: Runtime
) -> tuple[list[OperatorCase], list[Message]]:
    """Return the cases of the requested operator, or of every applicable default operator, and warnings."""
    operator = Option("operator", options.operator)
    if options.operator == "rkhs":
        raise OptionError(t"{operator} has D = K by definition; choose another, or omit it to compare all.")
    if options.kernel == "precomputed":
        raise OptionError(
            t"equivalence evaluates the kernel at new points; remove {Option('kernel', options.kernel)}."
        )
    check_dimension(
        dataset, QUADRATURE_DIMENSIONS.get(options.operator or ""), t"equivalence integrates {operator}"
    )
    names, warnings = ([options.operator], []) if options.operator else _select_operators(dataset, options)
    cases = [
        _build_case(build_training_context(dataset, _adapt_options(options, name), runtime)) for name in names
    ]
    if options.operator in (None, "periodic") and has_dimension(dataset, 1):
        cases += [_build_spectral_case(name, cases[-1].context) for name in SPECTRAL_WEIGHTS]
    return cases, warnings


def _select_operators(dataset: Dataset, options: FitOptions) -> tuple[list[str], list[Message]]:
    names: list[str] = []
    skipped_by_reason: dict[str, list[str]] = {}
    for name in DEFAULT_OPERATORS:
        dimension = QUADRATURE_DIMENSIONS.get(name, OPERATORS[name].dimension)
        if dimension and not has_dimension(dataset, dimension):
            skipped_by_reason.setdefault(f"{DIMENSION_NAMES[dimension]} only", []).append(name)
        elif not options.bias and OPERATORS[name].null_space_degree is not None:
            skipped_by_reason.setdefault("only with a bias", []).append(name)
        else:
            names.append(name)
    if not has_dimension(dataset, 1):
        skipped_by_reason[f"{DIMENSION_NAMES[1]} only"].append("the spectra")
    # Never empty: no dataset has both one and two dimensions.
    skipped = "; ".join(f"{', '.join(group)} ({reason})" for reason, group in skipped_by_reason.items())
    return names, [t"Skipped {skipped}. {Option('features')} selects the numeric columns to use."]


def _adapt_options(options: FitOptions, operator: str) -> FitOptions:
    """Return the options of one operator's network, without the kernel options that it would reject."""
    kernel = OPERATORS[operator].kernel
    unused_names = set(KERNEL_PARAMETER_NAMES) - set(KERNELS[kernel].parameter_names) if kernel else set()
    return replace(
        options,
        kind="rn",
        loss=options.loss or "epsilon",
        operator=operator,
        kernel=None if kernel else options.kernel,
        parameters={name: value for name, value in options.parameters.items() if name not in unused_names},
    )


def _build_case(context: TrainingContext) -> OperatorCase:
    name, kernel = context.options.operator_spec.name, context.kernel
    origin = estimate_center(to_dense(context.x))
    build_null_space(context.dataset, context.options, context.x)  # Validates the operator's domain.

    def evaluate_kernel(x: Floats, z: Floats) -> Floats:
        rows, columns = (AugmentedFeatures.from_features(kernel, points, origin) for points in (x, z))
        return compute_block(rows, columns, context.runtime)

    if name == "ridge":
        validate_psd(context.gram, kernel)  # The network accepts an indefinite kernel, but the SVM does not.
        description = f"sum of squared coefficients, so D = I; {kernel.name} kernel"
        return OperatorCase(name, description, context, evaluate_kernel, None)
    description, integrate = PENALTIES[name]
    penalty = partial(integrate, gamma=kernel.gamma) if kernel.gamma else integrate
    description += "; k is its Green's function; D by quadrature"
    return OperatorCase(name, description, context, evaluate_kernel, penalty)


def _build_spectral_case(name: str, context: TrainingContext) -> OperatorCase:
    x = to_dense(context.x)
    kernel = quadrature.CircleKernel(SPECTRAL_WEIGHTS[name], float(x.min()), float(np.ptp(x)) or 1.0)
    weights = ", ".join(f"{weight:g}" for weight in kernel.spectral_weights)
    description = f"integral of f'^2 on a circle; k weights its spectrum by {weights}, ...; D by FFT"
    return OperatorCase(name, description, context, kernel, kernel.integrate_penalty)
