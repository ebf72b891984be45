"""Checks each new day of a log against the days before it. It needs no model and no TensorFlow."""

from collections.abc import Iterator, Sequence
from datetime import date

import numpy as np
import pyarrow as pa

from pipeline.release.verdict import Check
from preprocessing.arrays import Array
from preprocessing.logs.times import DAY

EARLIER_DAYS, MIN_EARLIER_DAYS = 56, 5  # That a day is compared with. Closed ones do not count.
MIN_EVENTS = 30  # Fewer, whether expected or odd, may be chance.
# A day's number of events may be these multiples of the usual one: in a steady shop, and in one
# whose days vary as widely as is allowed for. In between, it is SPREADS standard deviations.
STEADY_BOUNDS, WIDEST_BOUNDS, SPREADS = (0.6, 2.0), (0.16, 6.0), 4.0
# How far each share may lie above that of nine in ten earlier days.
MAX_RISES = {"new_items": 0.15, "new_users": 0.35, "duplicates": 0.1, "types": 0.25}
MIN_TYPE_SHARE = 0.2  # Of what a type has on nine in ten earlier days.
_HOUR = DAY // 24


class DayChecks:
    """A dataset's table of days.

    Args:
        table: `Dataset.days`.
        type_names: Of its column `types`.
        seen_through: The time of the last event that the live version has seen.
    """

    def __init__(self, table: pa.Table, type_names: Sequence[str], seen_through: int) -> None:
        self.dates: list[date] = table["day"].to_pylist()
        self._type_names, self._seen = type_names, seen_through
        self._columns = {name: np.array(table[name].to_pylist()) for name in table.column_names[1:]}
        self._starts = self._columns["start"]

    def row_of(self, times: Array | int) -> Array:
        return np.searchsorted(self._starts, times, "right") - 1

    def to_check(self, last_time: int, rewritten: Sequence[int] = ()) -> list[int]:
        """Return the rows of the days with new events, and of those that hold `rewritten` times."""
        rows = {
            int(r) for t in rewritten if (r := self.row_of(t)) >= 0 and t < self._starts[r] + DAY
        }
        new = self._starts > self._seen
        if (row := self.row_of(self._seen)) >= 0 and last_time > self._seen:
            new[row] = self._columns["hours"][row, self._hour(row, self._seen) + 1 :].any()
        return sorted(rows | set(np.flatnonzero(new).tolist()))

    def checks(self, row: int, now: int, max_rejected_rise: float) -> Iterator[Check]:
        """Yield the checks of one day. `now` is the time up to which the log could hold events."""
        column = self._columns
        learned = np.flatnonzero(column["events"][: min(row, self.row_of(self._seen) + 1)])
        if len(earlier := learned[-EARLIER_DAYS:]) < MIN_EARLIER_DAYS:
            return
        yield from self._volume(row, earlier, now)
        kept, rises = column["events"], MAX_RISES | {"rejected": max_rejected_rise}
        rows = kept + column["duplicates"] + column["rejected"]
        for name, key, totals, what in (
            ("unknown_items", "new_items", kept, "events name an item that no earlier day had"),
            ("unknown_users", "new_users", column["named"], "events with a user name a new one"),
            ("duplicates", "duplicates", rows, "rows are duplicates"),
            ("rejects", "rejected", rows, "rows were rejected"),
        ):
            shares = column[key] / np.maximum(totals, 1)
            bound = np.quantile(shares[earlier], 0.9) + rises[key]
            yield self._check(
                name,
                row,
                shares[row] <= bound or column[key][row] < MIN_EVENTS,
                f"{shares[row]:.1%} of the {totals[row]:,} {what}. Usually "
                f"{np.median(shares[earlier]):.1%} do, and {min(bound, 1):.1%} may.",
            )
        if self._type_names:
            yield self._types(row, earlier)

    def _volume(self, row: int, earlier: Array, now: int) -> Iterator[Check]:
        hours = self._hours_covered(row, now)
        counts = self._columns["hours"][:, :hours].sum(axis=1)
        weekdays = np.array([day.weekday() for day in self.dates])
        typical = np.full(7, np.median(counts[earlier]))
        for weekday in range(7):
            if len(same := earlier[weekdays[earlier] == weekday]) > 1:
                typical[weekday] = np.median(counts[same])
        deviations = np.log((counts[earlier] + 1) / (typical[weekdays[earlier]] + 1))
        spread = SPREADS * np.subtract(*np.quantile(deviations, [0.84, 0.16])) / 2
        low = np.clip(np.exp(-spread), WIDEST_BOUNDS[0], STEADY_BOUNDS[0])
        high = np.clip(np.exp(spread), STEADY_BOUNDS[1], WIDEST_BOUNDS[1])
        if np.sum(weekdays[earlier] == weekdays[row]) < 2:  # That weekday's own level is unknown.
            low, high = WIDEST_BOUNDS
        # The last week may show a new level, or may have been a sale that is over.
        usual, trend = typical[weekdays[row]], np.exp(np.median(deviations[-7:]))
        low, high = low * usual * min(trend, 1), high * usual * max(trend, 1)
        if max(usual, counts[row]) >= MIN_EVENTS:
            is_part = self._columns["hours"][earlier, hours:].any()  # Not if times are dates.
            part = f" before {hours:02}:00" if is_part else ""
            yield self._check(
                "volume",
                row,
                (counts[row] >= low or usual < MIN_EVENTS)
                and counts[row] <= max(high, 3 * MIN_EVENTS),
                f"there are {counts[row]:,} events{part}, where a {self.dates[row]:%A} usually has "
                f"{usual:,.0f}. It may have {low:,.0f} to {high:,.0f}.",
            )

    def _hours_covered(self, row: int, now: int) -> int:
        """Return how many hours of a day the log should hold. Its last day may not be over."""
        if row < len(self.dates) - 1:
            return 24
        last = int(np.flatnonzero(self._columns["hours"][row]).max(initial=0))
        if now < self._starts[row] + DAY:
            return last
        # An export that lags behind the clock ends at about the same hour each night.
        return 1 + max(last, self._hour(self.row_of(self._seen), self._seen))

    def _hour(self, row: Array | int, time: int) -> int:
        return int(np.clip((time - self._starts[row]) // _HOUR, 0, 23))

    def _types(self, row: int, earlier: Array) -> Check:
        counts, events = self._columns["types"], self._columns["events"]
        shares = counts / np.maximum(events, 1)[:, None]
        rare, usual, common = np.quantile(shares[earlier], [0.1, 0.5, 0.9], axis=0)
        too_few = (shares[row] < MIN_TYPE_SHARE * rare) & (rare * events[row] >= MIN_EVENTS)
        too_many = (shares[row] > common + MAX_RISES["types"]) & (counts[row] >= MIN_EVENTS)
        odd = [
            f"{shares[row, n]:.1%} of the events are of the type {self._type_names[n]!r}, where "
            f"usually {usual[n]:.1%} are"
            for n in np.flatnonzero(too_few | too_many).tolist()
        ]
        text = "; ".join(odd) or "each type of event has about its usual share"
        return self._check("event_types", row, not odd, f"{text}.")

    def _check(self, name: str, row: int, passed: bool, text: str) -> Check:
        return day_check(name, self.dates[row], passed, text)


def day_check(name: str, day: date, passed: bool, text: str) -> Check:
    return Check(
        name=name, passed=bool(passed), text=f"On {day}, {text}", day=str(day), refusal="bad_data"
    )
