"""Formats numbers for checking by hand: exact fractions in a tiny problem, and rounding error as zero."""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from svmcli.explain.document import Number
from svmcli.explain.fit import ExplainedFit
from svmcli.report.layout import format_number
from svmcli.utils.arrays import Floats

MAX_FRACTION_MAGNITUDE = 1e4  # Above this, the spacing of float64 approaches the tolerance.
# About one irrational number in 100,000 is within this tolerance of a fraction with such a denominator.
MAX_DENOMINATOR, FRACTION_TOLERANCE = 2000, 2e-12
ZERO_TOLERANCE = 1e-9  # Relative to the scale of f.
MAX_EXACT_DIGITS, CONSTANT_ROUNDING = 10, 2e-15  # The second is relative.
MAX_CONSTANT_FRACTION_LENGTH = 5  # In characters.
CONSTANT_CACHE_SIZE = 8192  # Each frame of the slider lists the same data.
MULTIPLIER_ZERO_TOLERANCE = 1e-13  # Relative to the largest multiplier.


def find_fraction(value: float, tolerance: float = FRACTION_TOLERANCE) -> Fraction | None:
    """Return the simple fraction that equals `value` up to rounding error, if there is one."""
    if not abs(value) < MAX_FRACTION_MAGNITUDE:
        return None
    nearest = Fraction(value).limit_denominator(MAX_DENOMINATOR)
    return nearest if abs(nearest - value) <= tolerance * min(abs(value), 10) else None


def format_decimal(value: float, digits: int = 6) -> Number:
    return Number(format_number(float(value), digits).replace("inf", "∞"))


def format_exact(value: float) -> Number:
    """Return the shortest decimal that an option reads back as `value`."""
    return Number(repr(float(value)).removesuffix(".0").replace("inf", "∞"))


@functools.lru_cache(CONSTANT_CACHE_SIZE)
def format_constant(value: float, digits: int = 6) -> Number:
    """Format a number of the problem: exactly if it is a short decimal or a fraction, else rounded."""
    if abs(float(format_number(value, MAX_EXACT_DIGITS)) - value) <= CONSTANT_ROUNDING * abs(value):
        return format_decimal(value, MAX_EXACT_DIGITS)
    fraction = find_fraction(value)
    is_short = fraction is not None and len(str(abs(fraction))) <= MAX_CONSTANT_FRACTION_LENGTH
    return Number(str(fraction)) if is_short else format_decimal(value, digits)


def format_constants(values: Floats, scale: float | Floats | None = None) -> list[Number]:
    """Print enough digits to resolve differences. Rounding error relative to `scale` is printed as 0."""
    magnitude, value_range = np.abs(values).max(), np.ptp(values)
    tolerance = CONSTANT_ROUNDING * (magnitude if scale is None else scale)
    digits = 6 + int(max(0, math.log10(magnitude / value_range))) if value_range > 1e-9 * magnitude else 6
    return [format_constant(value, digits) for value in np.where(np.abs(values) <= tolerance, 0.0, values)]


def format_root(value: float) -> Number:
    """Format a number that may be the square root of a fraction."""
    if find_fraction(value) is not None or (square := find_fraction(value**2)) is None:
        return format_constant(value)
    return Number("-" * int(value < 0) + (f"√{square}" if square.is_integer() else f"√({square})"))


@dataclass(frozen=True)
class NumberFormatter:
    uses_fractions: bool
    decision_scale: float
    max_multiplier: float
    fraction_tolerance: float = FRACTION_TOLERANCE

    @classmethod
    def from_fit(cls, fit: ExplainedFit) -> Self:
        t = fit.certificate.t
        uses_fractions = fit.is_small and None not in map(find_fraction, t)
        return cls(uses_fractions, fit.violation_scale, float(np.abs(t).max()))

    def __call__(self, value: float, digits: int = 6) -> Number:
        fraction = find_fraction(value, self.fraction_tolerance) if self.uses_fractions else None
        return format_decimal(value, digits) if fraction is None else Number(str(fraction))

    def format_decision(self, value: float, factor: float = 1.0) -> Number:
        """Format a value that enters f times `factor`, with enough digits to resolve `decision_scale`."""
        magnitude = abs(value) * factor / self.decision_scale
        if magnitude <= ZERO_TOLERANCE:
            return Number("0")
        return self(value, min(max(6, int(math.log10(magnitude)) + 5), 15) if math.isfinite(magnitude) else 6)

    def format_multiplier(self, value: float) -> Number:
        return self(0.0 if abs(value) <= MULTIPLIER_ZERO_TOLERANCE * self.max_multiplier else value)

    def format_symbol_value(self, symbol: str, value: float) -> Number:
        return self.format_multiplier(value) if symbol[0] in "αβμca" else self.format_decision(value)
