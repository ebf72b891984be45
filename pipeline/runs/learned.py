"""Which events a model has seen, so that a later log shows what was repaired, erased or late."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from preprocessing.arrays import Array, hash_text, mix
from preprocessing.dataset import Dataset
from preprocessing.logs.times import DAY

if TYPE_CHECKING:
    from pipeline.data.histories import Histories

# A day that lost more of its events was rewritten. Fewer go all the time, as when a guest signs up.
REWRITTEN_SHARE = 0.02


class LogChanges(NamedTuple):
    """How a log differs from an earlier one, over the time that both cover."""

    late: int = 0  # Events that have been added.
    erased: int = 0  # Users who are gone.
    rewritten: tuple[int, ...] = ()  # For each such day, the time of an event that it lost.
    first_lost: int | None = None  # The time from which a model has seen what it should not have.

    @property
    def any(self) -> bool:
        return bool(self.late) or self.first_lost is not None

    def describe(self) -> list[str]:
        """Return a sentence for each kind of change."""
        days = ", ".join(str(np.datetime64(time // DAY, "D")) for time in self.rewritten[:5])
        sentences = (
            (
                self.rewritten,
                f"Days that were learned have changed ({len(self.rewritten)}): {days}.",
            ),
            (self.erased, f"Users have been erased from the log: {self.erased:,}."),
            (self.late, f"Events have been added to the time that was learned: {self.late:,}."),
        )
        return [text for happened, text in sentences if happened]


def fingerprints(dataset: Dataset, histories: "Histories") -> pa.Table:
    """Return each event's `time`, and hashes of the `event` and of its `user`, or 0 for a guest.

    An event's type is left out, since an order's status changes as a matter of course.
    """
    events, lengths = histories.events, np.ptp(histories.bounds, axis=1)
    users = np.repeat(hash_text(dataset.users["id"]), lengths)
    named = np.repeat(~dataset.users["anonymous"].to_numpy(), lengths)
    hashes = mix(users, hash_text(dataset.items["id"])[events["items"]], events["times"])
    return pa.table({"time": events["times"], "event": hashes, "user": users * named})


def compare(path: Path, seen_through: int, now: pa.Table, min_user_events: int) -> LogChanges:
    """Compare a model's file of `fingerprints` with those of today's log."""
    then = pq.ParquetFile(path).read()
    old_times, old_events, old_users = (column.to_numpy() for column in then.columns)
    times, events, users = (column.to_numpy() for column in now.columns)
    # A window that rolls on loses its start, and that is no change.
    shared = (old_times >= times.min()) & (old_times <= seen_through)
    first, old_times = old_times.min(), old_times[shared]
    old_events, old_users = old_events[shared], old_users[shared]
    lost = ~np.isin(old_events, events)
    late = ~np.isin(events[(times >= first) & (times <= seen_through)], old_events)

    gone, counts = np.unique(old_users[lost & (old_users != 0)], return_counts=True)
    erased = gone[(counts >= min_user_events) & ~np.isin(gone, users)]
    theirs = np.isin(old_users, erased)
    rewritten = _rewritten_days(old_times, lost & ~theirs)
    starts = [*rewritten, *old_times[theirs].tolist()]
    return LogChanges(int(late.sum()), len(erased), rewritten, min(starts, default=None))


def _rewritten_days(times: Array, lost: Array) -> tuple[int, ...]:
    """Return the first lost time of each day that lost more than `REWRITTEN_SHARE`."""
    _, days, sizes = np.unique(times // DAY, return_inverse=True, return_counts=True)
    firsts = np.full(len(sizes), np.iinfo(np.int64).max)
    np.minimum.at(firsts, days[lost], times[lost])
    return tuple(firsts[np.bincount(days, lost, len(sizes)) > REWRITTEN_SHARE * sizes].tolist())
