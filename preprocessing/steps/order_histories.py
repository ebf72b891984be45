"""Gathers one shard's events from the spills, and puts them in order."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.arrays import Array, changes, encode, hash_text, mix, to_numpy
from preprocessing.events import COLUMN_FIELDS, NEGATIVE
from preprocessing.execution.job import Job
from preprocessing.logs.clock import count_days, local_days
from preprocessing.logs.times import format_time
from preprocessing.meaning.baskets import spread_statuses
from preprocessing.meaning.event_types import TypeMeanings
from preprocessing.shards.duplicates import recount_duplicates
from preprocessing.shards.histories import Shard, ShardHistories
from preprocessing.shards.labels import LABEL_ROLES, LoggedLabels
from preprocessing.shards.tally import REJECTS, Tally
from preprocessing.steps.plan_shards import ShardPlan


def order_shard(task: ShardPlan, job: Job) -> Iterator[Shard]:
    shard, labels = Shard(task.shard.index, Tally.total([task.shard.tally])), LoggedLabels()
    names = [name for name in task.schema.names if name not in (*LABEL_ROLES, "line", "visit")]
    events, limit = task.schema.empty_table().select(names), 2 * job.sizes.shard_events
    capped_early = False
    for piece in task.pieces:
        loaded = _without_outliers(piece.load(task.schema), piece.source, task, shard.tally, job)
        labels.add_events(loaded, _is_negative(loaded, task.types))
        events = pa.concat_tables([events, loaded.select(names)])
        if len(events) > limit:
            # Only robots make a shard this large. Capping them early bounds the memory.
            events = events.take(_order(events, task.types, shard.tally, job)[1])
            limit, capped_early = max(limit, 2 * len(events)), True
    shard.files["labels"] = job.save("labels", labels.table())
    shard = _order(events, task.types, shard.tally, job)[0].save(shard, "ordered", job)
    if capped_early:
        pieces = (piece.load(task.schema) for piece in task.pieces)
        usual = (piece.filter(~_is_outlying(piece, task)) for piece in pieces)
        shard.tally.duplicates_by_day = recount_duplicates(usual, job)
    yield shard


def _is_negative(events: pa.Table, types: TypeMeanings) -> Array:
    if "event" not in events.column_names:
        return np.zeros(len(events), bool)
    return types.signals[types.indices(to_numpy(events["event"]))] == NEGATIVE


def _is_outlying(events: pa.Table, task: ShardPlan) -> Array:
    times = to_numpy(events["time"])
    return (times < task.usual_times[0]) | (times >= task.usual_times[1])


def _without_outliers(
    events: pa.Table, source: str, task: ShardPlan, tally: Tally, job: Job
) -> pa.Table:
    outlying = _is_outlying(events, task)
    if not outlying.any():
        return events
    rejects = [
        {
            "source": source,
            "line": row["line"],
            "reason": "outlying_time",
            "row": f"user={row['user']}, item={row['item']}, timestamp={format_time(row['time'])}",
        }
        for row in events.filter(outlying).sort_by("line").to_pylist()
    ]
    tally.reject(pa.Table.from_pylist(rejects, REJECTS), job)
    return events.filter(~outlying)


def _order(
    events: pa.Table, types: TypeMeanings, tally: Tally, job: Job
) -> tuple[ShardHistories, Array]:
    """Sorts, and drops duplicates and the oldest events of robots. Also gives the rows kept."""
    users, user_ids = _encode_by_hash(events["user"])
    items, item_ids = encode(events["item"])
    columns = {name: to_numpy(events[name]) for name in set(events.column_names) - {"user", "item"}}
    fields = {"items": items, "times": columns["time"]} | _optional_fields(users, columns, types)
    rows, close = _sort_roughly(users, columns["time" if "timestamp" in job.columns else "order"])

    tied = rows[close]

    def of_tied(arrays: dict[str, Array], *names: str) -> list[Array]:
        return [arrays[name][tied] for name in names if name in arrays]

    # Equal times are shuffled. A hash of the item alone would be an order that a model can learn.
    user_hashes, item_hashes = hash_text(user_ids)[users[tied]], hash_text(item_ids)[items[tied]]
    shuffle = mix(user_hashes, columns["time"][tied], item_hashes)
    # Rows that agree in all of these are duplicates. By `actions`, a return follows its purchase.
    keys = [users[tied], *of_tied(columns, "time", "order", "order_fraction"), shuffle]
    keys += [*of_tied(fields, "items", "actions"), *of_tied(columns, "event", "basket")]
    # Of duplicates, the one with the largest values is kept, whichever came first in the file.
    values = of_tied(fields, "quantities", *(field.name for field in COLUMN_FIELDS))
    ranking = np.lexsort([*keys, *(-column for column in values)][::-1])
    rows[close] = tied[ranking]

    fields = {name: column[rows] for name, column in fields.items()}
    histories = ShardHistories(user_ids, np.bincount(users), item_ids, fields)
    repeated = np.flatnonzero(close)[~changes(*(key[ranking] for key in keys))]
    days = local_days(histories.times[repeated], job.settings.input.timezone)
    tally.duplicates_by_day = Counter(count_days(days))
    return _drop_surplus(histories, rows, repeated, tally, job)


def _drop_surplus(
    histories: ShardHistories, rows: Array, repeated: Array, tally: Tally, job: Job
) -> tuple[ShardHistories, Array]:
    """Drops the duplicates, which are at the places `repeated`, and the events over the cap."""
    distinct = np.ones(len(rows), bool)
    distinct[repeated] = not job.settings.filter.drop_duplicates
    keep = _newest(distinct, histories, job.settings.filter.max_user_events)
    if keep.all():
        return histories, rows
    capped = distinct & ~keep
    tally.filtered.update(duplicate=int((~distinct).sum()), over_user_cap=int(capped.sum()))
    if job.catalogue:
        items = histories.item_ids.take(histories.items[capped])
        tally.note_filtered(items, histories.times[capped], job)
    return histories.keep(keep), rows[keep]


def _optional_fields(
    users: Array, columns: dict[str, Array], types: TypeMeanings
) -> dict[str, Array]:
    """The fields that the log gives besides items and times, and what LinkEvents works from."""
    fields = {field.name: columns[field.name] for field in COLUMN_FIELDS if field.name in columns}
    if "event" in columns:
        fields["types"] = types.indices(columns["event"])
        if types.statuses and "basket" in columns:
            fields["types"] = spread_statuses(users, columns["basket"], fields["types"], types)
        fields["signals"] = types.signals[fields["types"]]
        fields["actions"] = types.actions[fields["types"]]
    if "basket" in columns:
        fields["baskets"] = columns["basket"]
    if "order" in columns:
        fields["orders"] = mix(columns["order"], columns["order_fraction"])
    if "quantity" in columns:
        fields["quantities"] = np.abs(columns["quantity"])
    return fields


def _encode_by_hash(column: pa.ChunkedArray) -> tuple[Array, pa.Array]:
    codes, ids = encode(column)
    table = pa.table({"hash": hash_text(ids), "id": ids})
    order = to_numpy(pc.sort_indices(table, [("hash", "ascending"), ("id", "ascending")]))
    return np.argsort(order)[codes], ids.take(order)


def _newest(events: Array, histories: ShardHistories, cap: int) -> Array:
    """Of the events that a mask selects, each user's last `cap`."""
    if histories.lengths.max(initial=0) <= cap:
        return events
    ends = np.repeat(np.cumsum(histories.count(events)), histories.lengths)
    return events & (ends - np.cumsum(events) < cap)


def _sort_roughly(users: Array, values: Array) -> tuple[Array, Array]:
    """Sorts by user and by as many leading bits of a value as fit in one 64-bit key.

    That is several times as fast as sorting on all the keys. Returns the order, and which of its
    places have a neighbour with the same key and so remain to be settled.
    """
    if not len(users):
        return np.zeros(0, np.int64), np.zeros(0, bool)
    values = (values - values.min()).view(np.uint64)
    room = 63 - int(users.max()).bit_length()
    keys = users.astype(np.uint64) << room | values >> max(0, int(values.max()).bit_length() - room)
    rows = np.argsort(keys)
    same = ~changes(keys[rows])
    return rows, same | np.roll(same, -1)
