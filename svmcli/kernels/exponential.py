"""In-place exp of non-positive numbers.

Without AVX-512, NumPy's exp dominates a large fit, and a few whole-array operations are faster.
"""

import functools

import numpy as np
from numpy.lib.introspect import opt_func_info

from svmcli.utils.arrays import Floats

TABLE_BITS = 10  # The table's spacing is 2⁻¹⁰.
TABLE_RANGE = 40  # exp(−40) is below float64 rounding.
MIN_ARRAY_SIZE = 2**14  # On smaller arrays the extra calls cost more than they save.
# Adding this rounds to a multiple of 2⁻¹⁰, and leaves that multiple in the low bits.
ROUNDING_OFFSET = np.float64(1.5 * 2.0 ** (52 - TABLE_BITS))


def exp_in_place(x: Floats) -> Floats:
    if x.size < MIN_ARRAY_SIZE or _has_avx512_exp():
        return np.exp(x, out=x)
    return exp_by_table(x) if x.dtype == np.float64 else exp_by_pade(x)


def exp_by_pade(x: Floats) -> Floats:
    """For float32: the [2/2] Padé approximant of exp(x/16), squared four times. It is within 2e-6 of exp."""
    x.clip(-20.0, -1e-20, out=x)
    denominator = 3080.910443553467 / x
    denominator += x
    denominator -= 96.28593139163335
    np.divide(192.5571354309109, denominator, out=x)
    x += 1
    for _ in range(4):
        np.square(x, out=x)
    return x


def exp_by_table(x: Floats) -> Floats:
    """For float64: exp(−q) from a table at the nearest multiple q of 2⁻¹⁰, times a cubic in the remainder r.

    exp(r) = (s³ + 3s + 2)/6 with s = r + 1. The relative error is below 4e-15; values below 5e-18 become 0.
    """
    scratch = ROUNDING_OFFSET - x
    indices = scratch.view(np.int64) - ROUNDING_OFFSET.view(np.int64)
    scratch -= ROUNDING_OFFSET - 1
    x += scratch
    np.square(x, out=scratch)
    scratch += 3
    scratch *= x
    scratch += 2
    _build_table().take(indices, out=x, mode="clip")
    x *= scratch
    return x


@functools.cache
def _build_table() -> Floats:
    """exp(−q)/6 at each multiple q of the spacing, then 0. The table fits in the CPU cache."""
    return np.append(np.exp(np.arange(TABLE_RANGE << TABLE_BITS) / -(2.0**TABLE_BITS)) / 6, 0.0)


@functools.cache
def _has_avx512_exp() -> bool:
    target = opt_func_info("^exp$").get("exp", {}).get("dd", {}).get("current", "")
    return "AVX512" in target or "X86_V4" in target
