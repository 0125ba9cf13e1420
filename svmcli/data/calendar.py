"""The weekday, season and hour features that the `calendar` option derives from local times."""

from typing import Literal

import numpy as np

from svmcli.data.cells import SECONDS_PER_DAY
from svmcli.utils.arrays import Floats

type Cycle = Literal["weekday", "season", "hour"]

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
CYCLE_COLUMN_NAMES: dict[Cycle, tuple[str, ...]] = {
    "weekday": tuple(f"weekday={weekday}" for weekday in WEEKDAYS),
    "season": ("season_sin", "season_cos"),
    "hour": ("hour_sin", "hour_cos"),
}
_EPOCH_WEEKDAY = WEEKDAYS.index("Thu")
_DAYS_PER_YEAR = 365.2425
_MIN_MONTH_DAYS = 28


def select_cycles(seconds: Floats) -> tuple[Cycle, ...]:
    """Return the cycles that the dates resolve: monthly dates have no weekday, and daily dates no hour."""
    days, times = np.divmod(seconds[~np.isnan(seconds)], SECONDS_PER_DAY)
    steps = np.diff(np.unique(days))
    is_resolved: dict[Cycle, bool] = {
        "weekday": bool((steps % len(WEEKDAYS)).any() and steps.min() < _MIN_MONTH_DAYS),
        "season": True,
        "hour": len(np.unique(times)) > 1,
    }
    return tuple(cycle for cycle in is_resolved if is_resolved[cycle])


def encode_cycle(cycle: Cycle, seconds: Floats) -> Floats:
    """Return the columns of `cycle`. A missing date sets no weekday, and its other columns are NaN."""
    days = seconds / SECONDS_PER_DAY
    if cycle == "weekday":
        return np.equal.outer((np.floor(days) + _EPOCH_WEEKDAY) % len(WEEKDAYS), range(len(WEEKDAYS))) * 1.0
    angles = 2 * np.pi * ((days / _DAYS_PER_YEAR if cycle == "season" else days) % 1)
    return np.c_[np.sin(angles), np.cos(angles)]
