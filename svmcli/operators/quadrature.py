"""The penalty matrix D(x, z) = ⟨Pk(x, ·), Pk(z, ·)⟩ of each operator, by numerical integration.

Nothing here uses `svmcli.kernels`, so comparing D with K is an independent check.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev, hermite, legendre, polynomial
from scipy.spatial.distance import cdist

from svmcli.utils.arrays import Floats

type ElementwiseFunction = Callable[[Floats], Floats]
# Maps the lag u = t − x to the components of Pk(x, t): scaled derivatives whose squares sum to (Pk)².
type OperatorImage = Callable[[Floats], list[Floats]]

TAIL_LENGTH = 18.0  # exp(−2t) is below float64 rounding error beyond this t.
GAUSSIAN_TERM_COUNT = 56  # The series converges as 2⁻ᵐ.
GAUSSIAN_CUTOFF = 9.0  # The Gaussian is below rounding error beyond this many σ.
# A piecewise polynomial of this size interpolates each integral, as a function of the lag, to rounding error.
SEGMENT_COUNT, SEGMENT_DEGREE = 128, 8
BATCH_SIZE = 8192  # The temporaries of this many entries fit in the CPU cache.
CIRCLE_FREQUENCIES = np.arange(1, 31)
# More than twice the highest frequency, so that FFT differentiation and the trapezoidal rule are exact.
CIRCLE_NODE_COUNT = 64


def integrate_sobolev(x: Floats, z: Floats, gamma: float) -> Floats:
    """(γ/2) ∫ f² + f′²/γ² over the real line, for k = exp(−γr), in units of 1/γ."""

    def apply_operator(u: Floats) -> list[Floats]:
        value = np.exp(-np.abs(u)) / 2**0.5
        return [value, -np.sign(u) * value]

    def integrate_lag(r: Floats) -> Floats:
        return _integrate_piecewise(apply_operator, 0 * r, r, -TAIL_LENGTH, r + TAIL_LENGTH, node_count=22)

    return _interpolate_function(integrate_lag, 0.0, 2 * TAIL_LENGTH, gamma * cdist(x, z))


def integrate_linear_spline(x: Floats, z: Floats) -> Floats:
    """∫ f′², for k = −r/2. If Σa = 0, f is constant outside the range of the data."""
    return _integrate_data_range(lambda u: [-np.sign(u) / 2], x, z)


def integrate_cubic_spline(x: Floats, z: Floats) -> Floats:
    """∫ f″², for k = r³/12. If Σa = Σax = 0, f is linear outside the range of the data."""
    return _integrate_data_range(lambda u: [np.abs(u) / 2], x, z)


def integrate_periodic(x: Floats, z: Floats) -> Floats:
    """∫ f″² over one period, for k = Σ cos(mr)/πm⁴, which is a quartic in r."""

    def apply_operator(u: Floats) -> list[Floats]:
        return [np.abs(u) / 2 - u * u / (4 * np.pi) - np.pi / 6]

    return _integrate_pairs(apply_operator, x % math.tau, z % math.tau, math.tau, node_count=3)


def integrate_thin_plate(x: Floats, z: Floats) -> Floats:
    """∫ (Δf)² over a disc, for k = r² ln r/8π. It equals the bending energy if Tᵀa = 0.

    Δk = (ln r + 1)/2π is harmonic, so its mean on a circle of radius ρ is its value at max(ρ, r). One
    integral over s = ln ρ remains. The disc's radius adds only terms that Tᵀa = 0 cancels.
    """
    distances = cdist(x, z)
    log_radius = np.log(distances.max() or 1.0)

    def integrate_lag(log_lag: Floats) -> Floats:
        def integrate_circle(s: Floats) -> Floats:
            return np.exp(2 * s) * (s + 1) * (np.maximum(s, log_lag) + 1) / math.tau

        inner = _integrate_gauss_legendre(integrate_circle, log_lag - TAIL_LENGTH, log_lag, node_count=24)
        return inner + _integrate_gauss_legendre(integrate_circle, log_lag, log_radius, node_count=24)

    log_distances = np.log(np.maximum(distances, np.exp(log_radius - TAIL_LENGTH)))
    return _interpolate_function(integrate_lag, log_radius - TAIL_LENGTH, log_radius, log_distances)


def integrate_gaussian(x: Floats, z: Floats, gamma: float) -> Floats:
    """Σₘ σ²ᵐ/(2ᵐm!) ∫ (f⁽ᵐ⁾)² / σ√(2π), for k = exp(−r²/2σ²). Each further axis is a factor at lag 0."""
    distances = (2 * gamma) ** 0.5 * cdist(x, z)
    factor = _sum_gaussian_series(np.zeros(1)) ** (x.shape[1] - 1)
    return _interpolate_function(_sum_gaussian_series, 0.0, GAUSSIAN_CUTOFF, distances) * factor


@dataclass(frozen=True)
class CircleKernel:
    """k = Σ (dₘ/ηₘ) ψₘ(x)ψₘ(z), from the spectrum of P = d/dθ: ψₘ = cos mθ or sin mθ, and ηₘ = m².

    The interval of x from `start` to `start + length` maps to half the circle.
    """

    spectral_weights: tuple[float, ...]  # The dₘ, repeated cyclically.
    start: float
    length: float

    def __call__(self, x: Floats, z: Floats) -> Floats:
        return self._evaluate_at_angles(self._to_angles(x), self._to_angles(z))

    def integrate_penalty(self, x: Floats, z: Floats) -> Floats:
        return (
            self._differentiate_kernel(x) @ self._differentiate_kernel(z).T * (math.tau / CIRCLE_NODE_COUNT)
        )

    def _differentiate_kernel(self, x: Floats) -> Floats:
        nodes = np.arange(CIRCLE_NODE_COUNT)[:, None] * (math.tau / CIRCLE_NODE_COUNT)
        samples = self._evaluate_at_angles(self._to_angles(x), nodes)
        return np.fft.irfft(np.fft.rfft(samples) * 1j * np.arange(CIRCLE_NODE_COUNT // 2 + 1))

    def _to_angles(self, x: Floats) -> Floats:
        return np.pi * (x - self.start) / self.length

    def _evaluate_at_angles(self, left: Floats, right: Floats) -> Floats:
        weights = np.resize(self.spectral_weights, len(CIRCLE_FREQUENCIES)) / CIRCLE_FREQUENCIES**2
        return _evaluate_fourier_basis(left) * np.tile(weights, 2) @ _evaluate_fourier_basis(right).T


def _evaluate_fourier_basis(angles: Floats) -> Floats:
    return np.c_[np.cos(angles * CIRCLE_FREQUENCIES), np.sin(angles * CIRCLE_FREQUENCIES)] / np.pi**0.5


def _sum_gaussian_series(lags: Floats) -> Floats:
    """For σ = 1 the m-th derivative of k is ±Heₘ(u)·k(u), so Gauss-Hermite quadrature is exact."""
    nodes, weights = hermite.hermgauss(GAUSSIAN_TERM_COUNT)
    u = np.stack([nodes + lags[:, None] / 2, nodes - lags[:, None] / 2])
    # The three-term recurrence of Heₘ/√(m!).
    previous, current, total = np.zeros_like(u), np.ones_like(u), np.zeros(len(lags))
    for m in range(GAUSSIAN_TERM_COUNT):
        total += (current[0] * current[1]) @ weights / 2**m
        previous, current = current, (u * current - math.sqrt(m) * previous) / math.sqrt(m + 1)
    return total * np.exp(-(lags**2) / 4) / math.sqrt(math.tau)


def _interpolate_function(function: ElementwiseFunction, start: float, end: float, points: Floats) -> Floats:
    """Return `function(points)` from fixed nodes. It must be smooth, and constant beyond `end`."""
    nodes, width = chebyshev.chebpts1(SEGMENT_DEGREE + 1) / 2, (end - start) / SEGMENT_COUNT
    samples = start + width * (np.arange(SEGMENT_COUNT) + 0.5 + nodes[:, None])
    values = function(samples.ravel()).reshape(samples.shape)
    coefficients = np.linalg.solve(polynomial.polyvander(nodes, SEGMENT_DEGREE), values)
    result = np.empty(points.size)
    for first in range(0, points.size, BATCH_SIZE):
        span = slice(first, first + BATCH_SIZE)
        positions = (np.minimum(points.reshape(-1)[span], end) - start) / width
        segments = np.minimum(positions.astype(np.intp), SEGMENT_COUNT - 1)
        offsets, batch = positions - segments - 0.5, coefficients[-1].take(segments)
        for coefficient in coefficients[-2::-1]:
            batch *= offsets
            batch += coefficient.take(segments)
        result[span] = batch
    return result.reshape(points.shape)


def _integrate_data_range(image: OperatorImage, x: Floats, z: Floats) -> Floats:
    start, end = min(x.min(), z.min()), max(x.max(), z.max())
    return _integrate_pairs(image, x - start, z - start, end - start, node_count=2)


def _integrate_pairs(image: OperatorImage, x: Floats, z: Floats, end: float, node_count: int) -> Floats:
    """Integrate from 0 to `end`, for each pair of a row of `x` and a row of `z`."""
    batches = np.array_split(x, min(len(x) * len(z) // (4 * BATCH_SIZE) + 1, len(x)))
    return np.concatenate([_integrate_piecewise(image, rows, z.T, 0.0, end, node_count) for rows in batches])


def _integrate_piecewise(
    image: OperatorImage, x: Floats, z: Floats, start: float, end: float | Floats, node_count: int
) -> Floats:
    """Integrate Pk(x, t)·Pk(z, t) over t, split at x and z, where the integrand is not smooth."""

    def multiply_images(t: Floats) -> Floats:
        return functools.reduce(np.add, map(np.multiply, image(t - x), image(t - z), strict=True))

    low, high = np.minimum(x, z), np.maximum(x, z)
    return (
        _integrate_gauss_legendre(multiply_images, start, low, node_count)
        + _integrate_gauss_legendre(multiply_images, low, high, node_count)
        + _integrate_gauss_legendre(multiply_images, high, end, node_count)
    )


def _integrate_gauss_legendre(
    integrand: ElementwiseFunction, start: float | Floats, end: float | Floats, node_count: int
) -> Floats:
    half_width = np.subtract(end, start) / 2
    return half_width * sum(
        weight * integrand(start + half_width * (1 + node))
        for node, weight in _compute_gauss_legendre_rule(node_count)
    )


@functools.cache
def _compute_gauss_legendre_rule(node_count: int) -> list[tuple[float, float]]:
    return list(zip(*legendre.leggauss(node_count), strict=True))
