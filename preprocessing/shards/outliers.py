"""Which times lie too far from the rest of the log to be believed."""

from collections.abc import Mapping

import numpy as np

from preprocessing.arrays import Array
from preprocessing.logs.times import DAY

# The grain, in days, at which gaps of years are found.
_PERIOD = 30
# A log's last rows are strays if they follow more empty days than this, and are at most this share.
_MAX_EMPTY_DAYS = 60
_STRAY_SHARE = 0.001


def usual_times(rows_by_day: Mapping[int, int], max_gap_years: float) -> tuple[int, int]:
    """The span [start, stop) around the median time that no long gap interrupts, less strays."""
    days, counts = np.array(sorted(rows_by_day.items())).T
    periods, so_far = days // _PERIOD, np.cumsum(counts)
    era = np.cumsum(np.diff(periods, prepend=periods[0]) - 1 > max_gap_years * 365.25 / _PERIOD)
    usual = era == era[np.searchsorted(so_far, so_far[-1] / 2, "right")]
    days = _without_strays(days[usual], counts[usual])
    return int(days[0]) * DAY, (int(days[-1]) + 1) * DAY


def _without_strays(days: Array, counts: Array) -> Array:
    """A row from the future no longer looks like one when an old log is replayed."""
    later_rows = counts.sum() - np.cumsum(counts)[:-1]
    before_gap = np.diff(days) - 1 > _MAX_EMPTY_DAYS
    ends = np.flatnonzero(before_gap & (later_rows <= _STRAY_SHARE * counts.sum()))
    return days[: ends[0] + 1] if len(ends) else days
