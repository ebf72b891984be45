"""Which times lie too far from the rest of the log to be believed."""

from collections.abc import Mapping

import numpy as np

from preprocessing.logs.times import DAY

# The grain, in days, at which gaps of years are found.
_PERIOD = 30


def usual_times(rows_by_day: Mapping[int, int], max_gap_years: float) -> tuple[int, int]:
    """The span [start, stop) around the median time that no long gap interrupts."""
    days, counts = np.array(sorted(rows_by_day.items())).T
    periods, so_far = days // _PERIOD, np.cumsum(counts)
    era = np.cumsum(np.diff(periods, prepend=periods[0]) - 1 > max_gap_years * 365.25 / _PERIOD)
    usual = era == era[np.searchsorted(so_far, so_far[-1] / 2, "right")]
    days = days[usual]
    return int(days[0]) * DAY, (int(days[-1]) + 1) * DAY
