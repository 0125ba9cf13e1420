"""The kernel functions. Each maps an array of arguments to kernel values, and may overwrite it.

The argument is −scale·‖x − z‖² for a radial kernel, and scale·⟨x, z⟩ + coef0 otherwise.
NumPy, the compiled loops and the script of `explain --code` all run these definitions.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from svmcli.kernels.exponential import exp_in_place
from svmcli.registry import KERNELS, KernelSpec
from svmcli.utils.arrays import Floats

# Numba also compiles the functions of these kernels, with a SIMD vector in place of the array.
COMPILED_KERNEL_NAMES = ("rbf", "laplacian", "poly")


@dataclass(frozen=True)
class Kernel:
    name: str
    gamma: float | None = None
    degree: int | None = None
    coef0: float | None = None

    @property
    def spec(self) -> KernelSpec:
        return KERNELS[self.name]

    @property
    def is_psd(self) -> bool:
        """Whether the Gram matrix is positive semidefinite on all data."""
        return self.spec.is_psd and (self.coef0 or 0) >= 0

    @property
    def argument_scale(self) -> float:
        return (self.gamma or 1.0) ** self.spec.gamma_power

    def evaluate(self, argument: Floats) -> Floats:
        function = KERNEL_FUNCTIONS[self.name]
        return function(argument) if self.degree is None else function(argument, self.degree)

    def to_dict(self) -> dict[str, str | float]:
        """Return the name and the parameters that are not None."""
        return {name: value for name, value in vars(self).items() if value is not None}


def compute_distance(argument: Floats) -> Floats:
    """Convert a radial kernel's argument to the scaled distance r."""
    return np.sqrt(np.abs(argument))


def evaluate_linear(argument: Floats) -> Floats:
    return argument


def evaluate_polynomial(argument: Floats, degree: int) -> Floats:
    """argument**degree by binary exponentiation, which is much faster than np.power."""
    power, bit = argument, 1
    while 2 * bit <= degree:
        bit *= 2
    while bit := bit // 2:
        power = power * power
        if degree & bit:
            power *= argument
    return power


def evaluate_sigmoid(argument: Floats) -> Floats:
    return np.tanh(argument, out=argument)


def evaluate_rbf(argument: Floats) -> Floats:
    """exp(−r²)"""
    return exp_in_place(argument)


def evaluate_laplacian(argument: Floats) -> Floats:
    """exp(−r)"""
    return exp_in_place(-compute_distance(argument))


def evaluate_linear_spline(argument: Floats) -> Floats:
    """−r/2"""
    return np.multiply(compute_distance(argument), -0.5, out=argument)


def evaluate_cubic_spline(argument: Floats) -> Floats:
    """r³/12"""
    r = compute_distance(argument)
    return np.multiply(r, r * r / 12, out=argument)


def evaluate_thin_plate(argument: Floats) -> Floats:
    """r² ln r / 8π, which is 0 at r = 0."""
    squared = np.abs(argument, out=argument)
    squared *= np.log(np.maximum(squared, np.finfo(squared.dtype).tiny)) / (16 * np.pi)
    return squared


def evaluate_periodic(argument: Floats) -> Floats:
    """Σ cos(mr) / πm⁴ over m ≥ 1, which equals a Bernoulli polynomial of degree 4 in r/2π modulo 1."""
    phase = np.divide(compute_distance(argument), 2 * np.pi, out=argument)
    phase -= np.floor(phase)
    phase *= 1 - phase
    phase *= phase
    phase -= 1 / 30
    return np.multiply(phase, -(np.pi**3) / 3, out=phase)


KERNEL_FUNCTIONS: dict[str, Callable[..., Floats]] = {
    "linear": evaluate_linear,
    "poly": evaluate_polynomial,
    "sigmoid": evaluate_sigmoid,
    "rbf": evaluate_rbf,
    "laplacian": evaluate_laplacian,
    "linear-spline": evaluate_linear_spline,
    "cubic-spline": evaluate_cubic_spline,
    "thin-plate": evaluate_thin_plate,
    "periodic": evaluate_periodic,
}
