"""Mean imputation and standardization of the encoded columns, by weighted training statistics."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from svmcli.data.dataset import Dataset
from svmcli.data.training_features import compute_densities
from svmcli.errors import ModelError
from svmcli.utils.arrays import Floats, Mask, Matrix

_BLOCK_CELLS = 100_000  # Temporary arrays of this size fit the CPU cache.
_MIN_MEASUREMENT_DENSITY = 0.9
_MIN_MEASUREMENT_RATIO = 5


@dataclass(frozen=True)
class Scaling:
    fill: Floats
    center: Floats
    scale: Floats

    def __post_init__(self) -> None:
        shapes = self.fill.shape, self.center.shape, self.scale.shape
        if len(set(shapes)) > 1 or self.scale.ndim != 1:
            raise ModelError(
                f"fill, center and scale must be vectors of one length, but have shapes {shapes}"
            )
        if (self.scale <= 0).any():
            raise ModelError(f"scale must be positive, but has the value {self.scale.min():g}")

    @classmethod
    def fit(cls, dataset: Dataset, standardize: bool) -> Self:
        mean, std = _compute_moments(dataset.x, dataset.weights)
        is_scaled = dataset.schema.numeric_mask & standardize
        if standardize and dataset.has_sparse_features:
            # Sparse features share one unit, and dividing each by its std would amplify the rarest.
            is_scaled &= _find_measurement_columns(dataset.x, std)
        center = np.where(is_scaled & (not dataset.schema.has_sparse_input), mean, 0.0)
        return cls(mean, center, np.where(is_scaled & (std > 0), std, 1.0))

    @property
    def is_identity(self) -> bool:
        return not self.center.any() and bool((self.scale == 1).all())

    def apply(self, x: Matrix) -> Matrix:
        if not isinstance(x, np.ndarray):
            scaled = x.copy()
            scaled.data = np.where(np.isnan(x.data), self.fill[x.indices], x.data)
            if len(columns := np.flatnonzero(self.center)):  # The numeric columns beside sparse indicators.
                row_count = x.shape[0]
                parts = np.tile(self.center[columns], row_count), np.tile(columns, row_count)
                scaled = scaled - type(x)((*parts, np.arange(row_count + 1) * len(columns)), shape=x.shape)
            scaled.data /= self.scale[scaled.indices]
            return scaled
        if self.is_identity and not np.isnan(x).any():
            return x
        # Halving is exact, and prevents overflow in the subtraction.
        with np.errstate(over="ignore"):
            scaled = x * 0.5
            np.copyto(scaled, self.fill * 0.5, where=np.isnan(scaled))
            scaled -= self.center * 0.5
            scaled /= self.scale
            scaled *= 2
        return scaled


def _find_measurement_columns(x: Matrix, std: Floats) -> Mask:
    """Among sparse features, find dense columns in a far larger unit, such as an income among indicators."""
    magnitudes = (
        np.fmax.reduce(np.abs(x)) if isinstance(x, np.ndarray) else abs(x).nanmax(axis=0).toarray().ravel()
    )
    typical_magnitude = np.median(magnitudes[magnitudes > 0]) if (magnitudes > 0).any() else 0.0
    is_dense = compute_densities(x) >= _MIN_MEASUREMENT_DENSITY
    return is_dense & (std / _MIN_MEASUREMENT_RATIO > typical_magnitude)


def compute_weighted_variances(x: Matrix, weights: Floats) -> Floats:
    """Return each column's population variance, which is infinite on overflow."""
    with np.errstate(over="ignore"):
        return _compute_moments(x, weights)[1] ** 2


def _compute_moments(x: Matrix, weights: Floats) -> tuple[Floats, Floats]:
    """Return each column's mean and standard deviation after mean imputation."""
    fractions = weights / weights.max()
    fractions /= fractions.sum()
    is_dense = isinstance(x, np.ndarray)
    if is_dense:
        x = x.reshape(len(x), -1)
        low, high = np.nan_to_num(np.fmin.reduce(x)), np.nan_to_num(np.fmax.reduce(x))
    else:
        low, high = (np.nan_to_num(reduce(axis=0).toarray().ravel()) for reduce in (x.nanmin, x.nanmax))
    # Dividing by a power of two near the column's magnitude prevents overflow and underflow of the squares.
    unit = np.ldexp(0.5, np.frexp(np.maximum(-low, high))[1])
    mean, variance = (_compute_dense_moments if is_dense else _compute_sparse_moments)(x, fractions, unit)
    is_constant = low == high
    return np.where(is_constant, low, mean * unit), np.where(is_constant, 0.0, np.sqrt(variance) * unit)


def _compute_dense_moments(x: Floats, fractions: Floats, unit: Floats) -> tuple[Floats, Floats]:
    step = max(1, _BLOCK_CELLS // x.shape[1])
    blocks = [(x[row : row + step], fractions[row : row + step]) for row in range(0, len(x), step)]
    total, present_weight, variance = np.zeros((3, x.shape[1]))
    for block, weights in blocks:
        is_missing = np.isnan(block)
        if is_missing.any():
            total += weights @ np.where(is_missing, 0.0, block / unit)
            present_weight += weights @ ~is_missing
        else:
            total += weights @ (block / unit)
            present_weight += weights.sum()
    mean = np.divide(total, present_weight, out=total, where=present_weight > 0)
    for block, weights in blocks:
        variance += weights @ np.fmax((block / unit - mean) ** 2, 0.0)  # fmax replaces NaN with 0.
    return mean, variance


def _compute_sparse_moments(x: Matrix, fractions: Floats, unit: Floats) -> tuple[Floats, Floats]:
    values, weights = x.data / unit[x.indices], np.repeat(fractions, np.diff(x.indptr))

    def sum_columns(terms: Floats) -> Floats:
        return np.bincount(x.indices, terms, minlength=x.shape[1]).astype(float)

    is_missing = np.isnan(values)
    zero_weight = np.maximum(1 - sum_columns(weights), 0)
    present_weight = 1 - sum_columns(weights * is_missing)
    values, weights = np.where(is_missing, 0.0, values), weights * ~is_missing
    mean = np.divide(
        sum_columns(weights * values), present_weight, out=np.zeros(x.shape[1]), where=present_weight > 0
    )
    return mean, sum_columns(weights * (values - mean[x.indices]) ** 2) + zero_weight * mean**2
