"""Parses a block's rows into events, and accounts for those that are filtered or rejected."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.arrays import Array, encode, hash_text, text_bytes
from preprocessing.events import COLUMN_FIELDS
from preprocessing.execution.job import Job
from preprocessing.logs.clock import HOUR, count_days, local_days
from preprocessing.logs.fields import RoleColumns, without_point_zero
from preprocessing.logs.formats.base import REPEATED_HEADER
from preprocessing.logs.times import UNREADABLE, parse_times
from preprocessing.logs.values import as_text, is_missing, matches, parse_numbers
from preprocessing.meaning import guests
from preprocessing.meaning.amounts import parse_amounts
from preprocessing.meaning.categories import first_labels
from preprocessing.meaning.event_types import (
    MAX_TYPES,
    RETURN,
    as_type_names,
    hash_types,
    is_negative,
    too_many_types,
)
from preprocessing.shards.tally import REJECTS, Tally

# A long number that has passed through a float, in a spreadsheet or a data frame.
_ROUNDED_ID = r"\d([.,]\d+)?[eE]\+\d\d$"


@dataclass
class _RowTypes:
    """Each row's type, as an index into `names`."""

    names: list[str]
    codes: Array

    def count(self, rows: Array) -> Counter[str]:
        counts: Counter[str] = Counter()
        for code, size in enumerate(np.bincount(self.codes[rows]).tolist()):
            counts[self.names[code]] += size
        return +counts

    def with_returns(self, quantities: Array, job: Job) -> "_RowTypes":
        """Makes a return of each row that has a negative quantity and no negative type."""
        negative = np.array([is_negative(name, job.settings.events) for name in self.names], bool)
        returned = (quantities < 0) & ~negative[self.codes]
        return _RowTypes([*self.names, RETURN], np.where(returned, len(self.names), self.codes))


def sift(cells: RoleColumns, guest_ids: Collection[str], job: Job) -> tuple[pa.Table, Tally]:
    """The rows that are wanted and valid. Any other counts under its first filter, or fault."""
    columns, size = cells.columns, len(cells.lines)
    events, faults = _parse(cells, guest_ids, job)
    tally = Tally(read=size + len(cells.malformed), guest_ids=set(guest_ids))
    types = _RowTypes([""], np.zeros(size, np.int8))
    if "event" in columns:
        codes, distinct = encode(columns["event"])
        if len(distinct) > MAX_TYPES:
            raise too_many_types()
        types = _RowTypes(as_type_names(distinct), codes)

    skipped = _is_skipped(events["time"], job)
    tally.filtered["skipped_day"], wanted = int(skipped.sum()), ~skipped
    for reason, unwanted in _filters(events, types, faults, job):
        dropped = unwanted & wanted
        tally.filtered[reason] = int(dropped.sum())
        wanted &= ~unwanted
        if reason == "event_type":
            tally.other_events = set(sorted(types.count(dropped))[:20])
        if reason == "no_item":
            tally.itemless = types.count(dropped)
    _reject(cells, faults, wanted, tally, job)
    valid = ~np.logical_or.reduce(list(faults.values()))
    _date_rejects(events["time"], wanted & ~valid, faults, tally, job)
    if job.catalogue:
        # `filter.until` and `.skip_days` stand for a log without those rows, so they tell nothing.
        removed = valid & ~wanted & ~skipped & ~_is_late(events["time"], job)
        tally.note_filtered(columns["item"].filter(removed), events["time"][removed], job)

    keep = wanted & valid
    if "quantity" in columns:
        types = types.with_returns(events["quantity"], job)
    if "quantity" in columns or "event" in columns:
        events["event"] = hash_types(types.names)[types.codes]
        tally.types = types.count(keep)
    events.pop("rating", None)
    return (pa.table(events) if keep.all() else pa.table(events).filter(keep)), tally


def _parse(
    cells: RoleColumns, guest_ids: Collection[str], job: Job
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The events' columns, and for each kind of fault the rows that have it."""
    settings = job.settings.input
    columns = {
        role: without_point_zero(column) if role in ("basket", "session") else column
        for role, column in cells.columns.items()
    }
    users, items = guests.name_users(columns, guest_ids), columns["item"]
    events = {"user": users, "item": items, "line": cells.lines}
    faults = {"no_user": is_missing(users), "no_item": is_missing(items)}
    faults["rounded_id"] = _is_rounded(users) | _is_rounded(items)
    events["time"] = np.zeros(len(cells.lines), np.int64)
    if "timestamp" in columns:
        events["time"] = parse_times(columns["timestamp"], job.time_format, settings.timezone)
        faults["unreadable_time"] = events["time"] == UNREADABLE
        faults["future_time"] = events["time"] > job.now + settings.max_hours_ahead * HOUR
    if "order" in columns:
        events["order"], events["order_fraction"], valid = parse_numbers(columns["order"])
        faults["unreadable_order"] = ~valid
    if "rating" in columns:
        whole, fraction, valid = parse_numbers(columns["rating"])
        events["rating"] = np.where(valid, whole + fraction, np.nan)
        faults["unreadable_rating"] = ~valid & ~is_missing(columns["rating"])
    return events | _parse_optional(columns, events["time"], job), faults


def _parse_optional(columns: dict[str, pa.Array], times: Array, job: Job) -> dict[str, Any]:
    """The columns in which an unreadable value is only unknown."""
    events = {}
    if guests.has_stand_in(columns):
        events["visit"] = guests.hash_visits(columns, times)
    if "basket" in columns:
        events["basket"] = hash_text(columns["basket"]) * guests.names_one(columns["basket"])
    if "quantity" in columns:
        events["quantity"] = np.nan_to_num(parse_amounts(columns["quantity"]))
    for role in ("intent", "brand", "title"):
        if role in columns:
            separator = "" if role == "title" else job.settings.input.intent_separator
            events[role] = first_labels(columns[role], separator)
    for name, dtype, role, parse in COLUMN_FIELDS:
        if parse and role in columns:
            events[name] = parse(columns[role]).astype(dtype)
    return events


def _is_rounded(ids: pa.Array) -> Array:
    if not (text_bytes(ids)[0] == ord("+")).any():  # Much quicker than the pattern.
        return np.zeros(len(ids), bool)
    # An anonymous id has its role in front, such as " basket ".
    return matches(ids, rf"^( \w+ )?{_ROUNDED_ID}")


def _filters(
    events: dict[str, Any], types: _RowTypes, faults: dict[str, Array], job: Job
) -> Iterator[tuple[str, Array]]:
    """Each filter's reason and rows. A filter passes a row whose value it cannot read."""
    keep = job.settings.filter
    if keep.events:
        yield "event_type", ~np.isin(types.names, as_type_names(pa.array(keep.events)))[types.codes]
    if keep.since or keep.until:
        early = events["time"] < (-np.inf if job.since is None else job.since)
        yield "period", (early | _is_late(events["time"], job)) & ~faults["unreadable_time"]
    if keep.min_rating is not None:
        yield "rating", ~(events["rating"] >= keep.min_rating) & ~faults["unreadable_rating"]
    if "event" in job.columns:
        # Without types, nothing tells a page view from a row that has lost its item.
        yield "no_item", faults["no_item"]


def _is_skipped(times: Array, job: Job) -> Array:
    skipped = np.zeros(len(times), bool)
    if dates := job.settings.filter.skip_days:
        readable = times != UNREADABLE
        days = local_days(times[readable], job.settings.input.timezone)
        skipped[readable] = np.isin(days, np.array(dates, "datetime64[D]").astype(np.int64))
    return skipped


def _is_late(times: Array, job: Job) -> Array:
    until = job.settings.filter.until
    return times >= (job.settings.input.microseconds(until) if until else np.inf)


def _reject(
    cells: RoleColumns, faults: dict[str, Array], wanted: Array, tally: Tally, job: Job
) -> None:
    """Rejects the lines that did not parse, and each wanted row under its first fault."""
    broken = [
        {"source": cells.path, "line": line, "reason": reason, "row": text[:1000]}
        for line, reason, text in cells.malformed
        if reason != REPEATED_HEADER
    ]
    tally.filtered[REPEATED_HEADER] = len(cells.malformed) - len(broken)
    rejects = [pa.Table.from_pylist(broken, REJECTS)]
    for reason, faulty in faults.items():
        if (faulty := faulty & wanted).any():
            rejects.append(_describe(cells, faulty, reason))
            wanted = wanted & ~faulty
    tally.reject(pa.concat_tables(rejects).sort_by("line"), job)


def _date_rejects(
    times: Array, rejected: Array, faults: dict[str, Array], tally: Tally, job: Job
) -> None:
    """Counts each day's rejected rows. One with a faulty time has no day, whatever its reason."""
    if "timestamp" in job.columns:
        dated = times[rejected & ~faults["unreadable_time"] & ~faults["future_time"]]
        tally.rejected_by_day.update(count_days(local_days(dated, job.settings.input.timezone)))


def _describe(cells: RoleColumns, rows: Array, reason: str) -> pa.Table:
    shown = [
        pc.binary_join_element_wise(
            f"{role}=", pc.utf8_slice_codeunits(as_text(column.filter(rows)), 0, 256), ""
        )
        for role, column in cells.columns.items()
    ]
    text = pc.binary_join_element_wise(*shown, ", ")
    source, reasons = pa.repeat(cells.path, len(text)), pa.repeat(reason, len(text))
    return pa.table([source, cells.lines.filter(rows), reasons, text], schema=REJECTS)
