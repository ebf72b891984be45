"""The table of the log's days: each shard's counts, and their sum. docs/dataset.md has it."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from preprocessing.arrays import Array, as_lists, as_matrix, changes, is_in, to_numpy
from preprocessing.execution.job import Job, load
from preprocessing.logs.clock import HOUR, day_starts, local_times
from preprocessing.meaning.guests import is_anonymous
from preprocessing.shards.histories import ShardHistories
from preprocessing.shards.tally import Tally

_NEVER = np.iinfo(np.int64).max


class DayFiles(NamedTuple):
    """One shard's scratch tables."""

    # For each `day` from the shard's first to its last, the counts that add up over shards.
    counts: str
    # Each `item` index, its first `day` in the shard, and its `events` on that day.
    debuts: str


def count_shard_days(
    histories: ShardHistories, item_indices: Array, type_count: int, job: Job
) -> DayFiles | None:
    """None if the shard has no events with times. `item_indices` are in the vocabulary."""
    if "timestamp" not in job.columns or not len(histories.times):
        return None
    hours = local_times(histories.times, job.settings.input.timezone) // HOUR
    first = int(hours.min()) // 24
    hours -= first * 24
    days = hours // 24
    span = int(days.max()) + 1
    counts = {"day": first + np.arange(span), "hours": _as_rows(hours, span, 24)}
    counts |= _count_users(histories, days, span, job)
    if "types" in histories.events:
        counts["types"] = _as_rows(days * type_count + histories.events["types"], span, type_count)

    items, first_days = histories.items, np.full(len(item_indices), _NEVER)
    np.minimum.at(first_days, items, days)
    events = np.bincount(items[days == first_days[items]], minlength=len(item_indices))
    debuts = {"item": item_indices, "day": first + first_days, "events": events}
    return DayFiles(job.save("days", pa.table(counts)), job.save("debuts", pa.table(debuts)))


def _as_rows(cells: Array, rows: int, width: int) -> pa.Array:
    """How often each cell of a matrix occurs. Cells are numbered row by row."""
    return as_lists(np.bincount(cells, minlength=rows * width).reshape(rows, width))


def _count_users(histories: ShardHistories, days: Array, span: int, job: Job) -> dict[str, Array]:
    user_days = np.repeat(np.arange(len(histories.lengths)) * span, histories.lengths) + days
    if (user_days[1:] < user_days[:-1]).any():  # Clocks were put back across midnight.
        order = np.argsort(user_days)
        user_days, days = user_days[order], days[order]
    named = ~is_anonymous(histories.user_ids, job.columns)
    starts = histories.starts[named]
    on_first_day = np.searchsorted(user_days, user_days[starts], "right") - starts
    return {
        "users": np.bincount(days[changes(user_days)], minlength=span),
        "anonymous": np.bincount(days[np.repeat(~named, histories.lengths)], minlength=span),
        "new_users": np.bincount(days[starts], on_first_day, span).astype(np.int64),
    }


def days_table(
    shards: list[DayFiles], tally: Tally, item_ids: pa.Array, has_type: Array, job: Job
) -> pa.Table:
    """`has_type` says which of the shards' types are the summary's."""
    days = _active_days(shards, tally)
    totals = _add_up(shards, days, len(has_type))
    events, types = totals["hours"].sum(axis=1), totals["types"][:, has_type]
    type_offsets = pa.array(np.arange(len(days) + 1) * types.shape[1], pa.int32())
    return pa.table(
        {
            "day": pa.array(days.astype(np.int32), pa.date32()),
            "start": day_starts(days, job.settings.input.timezone),
            "events": events,
            "hours": as_lists(totals["hours"]),
            "users": totals["users"],
            "duplicates": _on_days(tally.duplicates_by_day, days),
            "rejected": _on_days(tally.rejected_by_day, days),
            "new_items": _count_new_items(shards, days, item_ids, job),
            "named": events - totals["anonymous"],
            "new_users": totals["new_users"],
            "types": pa.ListArray.from_arrays(type_offsets, pa.array(types.ravel())),
        }
    )


def _busy_days(shard: DayFiles) -> pa.Table:
    counts = load(shard.counts)
    return counts.filter(to_numpy(counts["users"]) > 0)


def _active_days(shards: list[DayFiles], tally: Tally) -> Array:
    days = {*tally.duplicates_by_day, *tally.rejected_by_day}
    for shard in shards:
        days.update(_busy_days(shard)["day"].to_pylist())
    return np.array(sorted(days), np.int64)


def _add_up(shards: list[DayFiles], days: Array, type_count: int) -> dict[str, Array]:
    totals: dict[str, Array] = {
        name: np.zeros(len(days), np.int64) for name in ("users", "anonymous", "new_users")
    }
    totals["hours"] = np.zeros((len(days), 24), np.int64)
    totals["types"] = np.zeros((len(days), type_count), np.int64)
    for counts in map(_busy_days, shards):
        rows = np.searchsorted(days, to_numpy(counts["day"]))
        for name in totals.keys() & counts.column_names:
            read = as_matrix if totals[name].ndim == 2 else to_numpy
            totals[name][rows] += read(counts[name])
    return totals


def _on_days(counts: Counter[int], days: Array) -> Array:
    return np.array([counts[day] for day in days.tolist()], np.int64)


def _count_new_items(shards: list[DayFiles], days: Array, item_ids: pa.Array, job: Job) -> Array:
    """For each day, the events of the unlisted items that first occur on it."""
    first_days, events = np.full(len(item_ids), _NEVER), np.zeros(len(item_ids), np.int64)
    for shard in shards:
        items, own_days, own_events = map(to_numpy, load(shard.debuts).columns)
        so_far = first_days[items]
        events[items] = events[items] * (so_far <= own_days) + own_events * (own_days <= so_far)
        first_days[items] = np.minimum(so_far, own_days)
    new = events > 0
    if job.catalogue:
        new &= ~is_in(item_ids, load(job.catalogue)["item"])
    rows = np.searchsorted(days, first_days[new])
    return np.bincount(rows, events[new], len(days)).astype(np.int64)
