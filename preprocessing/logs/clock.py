"""Times as the clocks and calendars of a zone show them. A day is a count from 1970-01-01."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.arrays import Array, to_numpy
from preprocessing.logs.times import DAY

HOUR = DAY // 24


def local_times(times: Array, zone: str) -> Array:
    """What the zone's clocks show at each time, in microseconds."""
    if zone == "UTC" or not len(times):
        return times
    days = times // DAY
    first, last = int(days.min()), int(days.max())
    if last - first > len(times):
        return times + _shifts(times, zone)
    # Asking the zone is slow, so it is asked once a day, and for each row only as clocks change.
    at_midnight = _shifts(np.arange(first, last + 2) * DAY, zone)
    days -= first
    shifts, changing = at_midnight[days], (np.diff(at_midnight) != 0)[days]
    shifts[changing] = _shifts(times[changing], zone)
    return times + shifts


def local_days(times: Array, zone: str) -> Array:
    return local_times(times, zone) // DAY


def day_starts(days: Array, zone: str) -> Array:
    """Each day's first microsecond, also where the clocks skip or repeat midnight."""
    if zone == "UTC":
        return days * DAY
    midnights = pa.array(days * DAY, pa.timestamp("us"))
    starts = pc.assume_timezone(midnights, zone, ambiguous="earliest", nonexistent="latest")
    return to_numpy(starts.cast(pa.int64()))


def count_days(days: Array) -> dict[int, int]:
    """How often each day occurs."""
    if not len(days):
        return {}
    first = days.min()
    counts = np.bincount(days - first)
    present = np.flatnonzero(counts)
    return dict(zip((first + present).tolist(), counts[present].tolist(), strict=True))


def _shifts(times: Array, zone: str) -> Array:
    shown = pc.local_timestamp(pa.array(times, pa.timestamp("us", zone)))
    return to_numpy(shown.cast(pa.int64())) - times
