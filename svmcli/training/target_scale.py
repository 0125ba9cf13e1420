"""The standard deviation of a regression target without its extreme outliers."""

import numpy as np

from svmcli.data.scaling import compute_weighted_variances
from svmcli.utils.arrays import Floats, Mask

# An extreme outlier is farther from the median than these multiples of the other rows'
# root-mean-square distance and of their largest distance.
MIN_RMS_RATIO, MIN_GAP_RATIO = 10, 2
MAX_OUTLIER_FRACTION = 0.1
MAX_SINGLE_OUTLIER_FRACTION = 0.25
# Rows whose root-mean-square distance exceeds this multiple of the median distance have no typical
# scale, as in an exponential decay. Only MAX_SCALE_FREE_FRACTION of such a target can be outliers.
MAX_RMS_TO_MEDIAN_RATIO, MAX_SCALE_FREE_FRACTION = 100, 0.01
TIE_TOLERANCE = 1e-12


def compute_target_std(y: Floats, weights: Floats, outliers: Mask) -> float:
    return float(compute_weighted_variances(y[~outliers], weights[~outliers])[0]) ** 0.5


def find_extreme_outliers(y: Floats, counts: Floats) -> Mask:
    """Return the largest set of rows that meets the thresholds above. `counts` are frequency weights.

    Rows equal to the median are ignored, so that the nonzero values of a zero-inflated target are
    compared with each other.
    """
    values, value_counts = _count_values(y, counts)
    median = _compute_median(values, value_counts)
    with np.errstate(over="ignore", invalid="ignore"):
        all_distances = np.abs(values - median)
        order = np.argsort(all_distances, kind="stable")
        order = order[all_distances[order] > TIE_TOLERANCE * abs(median)]
        if len(order) < 2:
            return np.zeros(len(y), bool)
        distances, value_counts = all_distances[order], value_counts[order]
        # Entry k describes the split that keeps distances[: k + 1].
        kept_count = np.cumsum(value_counts)[:-1]
        rms = np.sqrt(np.cumsum(value_counts * distances**2)[:-1] / kept_count)
        is_separated = distances[1:] > np.maximum(MIN_RMS_RATIO * rms, MIN_GAP_RATIO * distances[:-1])
        has_scale = rms <= MAX_RMS_TO_MEDIAN_RATIO * _compute_median(distances, value_counts)
    total = value_counts.sum()
    max_count = np.where(has_scale, MAX_OUTLIER_FRACTION, MAX_SCALE_FREE_FRACTION) * total
    max_count = np.maximum(max_count, min(1.0, MAX_SINGLE_OUTLIER_FRACTION * total))
    splits = np.flatnonzero(is_separated & (total - kept_count <= max_count + 1e-9 * total))
    return np.abs(y - median) > distances[splits[0]] if len(splits) else np.zeros(len(y), bool)


def _count_values(y: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Return the distinct values of `y` in ascending order, and the total count of each."""
    if (counts == 1).all():  # Unit counts need only a sort, which is far faster than an argsort.
        values, row_counts = np.unique(y, return_counts=True)
        return values, row_counts.astype(float)
    values, inverse = np.unique(y, return_inverse=True)
    return values, np.bincount(inverse, counts).astype(float)


def _compute_median(sorted_values: Floats, counts: Floats) -> float:
    """Return the weighted median: the midpoint of the lower and the upper one."""
    cumulative = np.cumsum(counts)
    lower, upper = np.searchsorted(cumulative, cumulative[-1] / 2 * (1 + np.array([-1e-12, 1e-12])))
    return float(sorted_values[lower] / 2 + sorted_values[upper] / 2)
