"""The account of every row: kept, filtered or rejected."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pyarrow as pa

from preprocessing.arrays import Array
from preprocessing.errors import InputError
from preprocessing.execution.job import Job, load
from preprocessing.meaning.event_types import purchase_types

REJECTS = pa.schema(
    {"source": pa.string(), "line": pa.int64(), "reason": pa.string(), "row": pa.string()}
)
_ITEM_TIMES = pa.schema({"item": pa.string(), "time": pa.int64()})
_FIXES = {
    "wrong_field_count": "check input.delimiter, and that fields which hold it are quoted",
    "no_user": "check columns.user. A guest's row needs columns.basket or columns.session",
    "no_item": "check columns.item. If these are page views, name their type with columns.event",
    "rounded_id": "a spreadsheet dropped digits, so export the ids again as text",
    "unreadable_time": "check columns.timestamp, or set input.time_format",
    "future_time": "check this machine's clock, input.timezone and input.time_format, or raise "
    "input.max_hours_ahead",
    "outlying_time": "check input.time_format, or raise input.max_gap_years",
    "unreadable_order": "columns.order must hold numbers",
    "unreadable_rating": "columns.rating must hold numbers",
}
_FILTER_KEYS = {
    "skipped_day": "filter.skip_days",
    "event_type": "filter.events",
    "period": "filter.since and filter.until",
    "rating": "filter.min_rating",
    "no_item": "the lack of an item (columns.item)",
    "rare_user": "filter.min_user_events",
    "rare_item": "filter.min_item_events",
}


@dataclass
class Tally:
    read: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    filtered: Counter[str] = field(default_factory=Counter)
    # Scratch tables with the schema `REJECTS`.
    reject_files: list[str] = field(default_factory=list)
    # Scratch tables of the `item` and `time` of events that a filter removed.
    filtered_files: list[str] = field(default_factory=list)
    # Some of the types that `filter.events` dropped, to show if it drops everything.
    other_events: set[str] = field(default_factory=set)
    # By type: the rows that reading kept, and those that it filtered for having no item.
    types: Counter[str] = field(default_factory=Counter)
    itemless: Counter[str] = field(default_factory=Counter)
    # The user ids that were found to stand for guests.
    guest_ids: set[str] = field(default_factory=set)
    # By local day: rows that repeat another, dropped or not, and rows rejected but not for a time.
    duplicates_by_day: Counter[int] = field(default_factory=Counter)
    rejected_by_day: Counter[int] = field(default_factory=Counter)

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for tally in tallies:
            total.read += tally.read
            total.rejected += tally.rejected
            total.filtered += tally.filtered
            total.reject_files += tally.reject_files
            total.filtered_files += tally.filtered_files
            total.other_events |= tally.other_events
            total.types += tally.types
            total.itemless += tally.itemless
            total.guest_ids |= tally.guest_ids
            total.duplicates_by_day.update(tally.duplicates_by_day)
            total.rejected_by_day.update(tally.rejected_by_day)
        return total

    @property
    def kept(self) -> int:
        return self.read - self.rejected.total() - self.filtered.total()

    def reject(self, rows: pa.Table, job: Job) -> None:
        if len(rows):
            counts = rows["reason"].value_counts().to_pylist()
            self.rejected.update({count["values"]: count["counts"] for count in counts})
            self.reject_files.append(job.save("rejects", rows))

    def rejects(self) -> Iterator[dict[str, Any]]:
        for path in self.reject_files:
            yield from (row for batch in load(path).to_batches(1024) for row in batch.to_pylist())

    def note_filtered(self, items: pa.Array, times: Array, job: Job) -> None:
        """Remembers filtered events, so that their items are not taken for new ones."""
        if len(items):
            events = pa.table([items, times], schema=_ITEM_TIMES)
            self.filtered_files.append(job.save("filtered", _earliest([events])))

    def earliest_filtered(self) -> pa.Table:
        """Each `item` that `note_filtered` was given, with its earliest `time`."""
        held = [_ITEM_TIMES.empty_table()]
        for path in self.filtered_files:
            held.append(load(path))
            if sum(map(len, held)) > 4 * len(held[0]):
                held = [_earliest(held)]
        return _earliest(held)

    def describe_guest_ids(self) -> list[str]:
        return [
            f"The user id {name!r} has too many visits for one person, so it counts as no user."
            for name in sorted(self.guest_ids)
        ]

    def check(self, max_rejected_share: float) -> None:
        """Stops a run that has rejected too much, or has nothing left."""
        if not self.read:
            raise InputError("The log is empty: it has no rows. Check the path and the export.")
        # Page views and unwanted types must not hide that most of the wanted rows are faulty.
        rows = self.read - self.filtered["skipped_day"]
        wanted = rows - self.filtered["event_type"] - self.filtered["no_item"]
        faulty = sum(self.rejected[reason] for reason in _FIXES if reason != "wrong_field_count")
        rejected = self.rejected.total()
        if rejected > max_rejected_share * rows or 0 < rejected == rows:
            raise InputError(self._too_many_rejects(rows, max_rejected_share))
        if faulty > max_rejected_share * wanted:
            raise InputError(self._too_many_rejects(wanted, max_rejected_share))
        self._check_item_column(max_rejected_share)
        if not self.kept:
            causes = [
                f"{key} dropped {self.filtered[reason]:,}"
                for reason, key in _FILTER_KEYS.items()
                if self.filtered[reason]
            ]
            types = ", ".join(map(repr, sorted(self.other_events)[:20]))
            raise InputError(
                f"The filters leave none of the {self.read:,} rows: {'; '.join(causes)}. "
                f"Loosen them.{f' Other event types in the log: {types}.' if types else ''}"
            )

    def _check_item_column(self, limit: float) -> None:
        """Some type must mostly have an item. If the log has purchases, they must."""
        rows = self.types + self.itemless
        names = purchase_types(sorted(rows)) or sorted(rows)
        itemless, total = (sum(count[name] for name in names) for count in (self.itemless, rows))
        if itemless > limit * total and all(self.itemless[n] > self.types[n] for n in names):
            raise InputError(
                f"{itemless:,} of the {total:,} events of type {', '.join(map(repr, names[:20]))} "
                "have no item (no_item). Check columns.item. To go on without these rows, leave "
                "their types out of filter.events, or raise input.max_rejected_share."
            )

    def _too_many_rejects(self, rows: int, limit: float) -> str:
        [(commonest, _)] = self.rejected.most_common(1)
        counts = ", ".join(f"{count:,} {reason}" for reason, count in self.rejected.most_common())
        examples = [
            f"  {row['source']}, line {row['line']}: {commonest}: "
            + json.dumps(row["row"][:120], ensure_ascii=False)
            for row in islice((row for row in self.rejects() if row["reason"] == commonest), 3)
        ]
        return "\n".join(
            [
                f"{self.rejected.total():,} of {rows:,} rows were rejected ({counts}), and "
                f"input.max_rejected_share allows {limit * 100:g}%. For example:",
                *examples,
                *self.describe_guest_ids(),
                f"To fix it, {_FIXES.get(commonest, 'repair these lines')}. To go on without "
                "these rows, raise input.max_rejected_share.",
            ]
        )


def _earliest(tables: list[pa.Table]) -> pa.Table:
    by_item = pa.concat_tables(tables).group_by("item", use_threads=False)
    return by_item.aggregate([("time", "min")]).rename_columns({"time_min": "time"})
