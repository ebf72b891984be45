"""Minimum counts for users and items, applied again and again until both hold (the k-core)."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from preprocessing.arrays import places_in, to_numpy
from preprocessing.execution.job import Job
from preprocessing.shards.histories import Shard, of_active_users
from preprocessing.shards.vocabulary import distinct_ids


def find_rare_items(shards: list[Shard], job: Job) -> Iterator[tuple[Shard, str | None]]:
    """Pairs each shard with a scratch file that flags its items that are common enough.

    Only one flag for each item is held in memory. Each round reads the shards, drops the users who
    have too few events with flagged items, and counts the items again.
    """
    keep = job.settings.filter
    if keep.min_item_events == 1:
        yield from ((shard, None) for shard in shards)
        return
    ids = distinct_ids(shard.column("item_ids") for shard in shards)
    indices = [places_in(shard.column("item_ids"), ids) for shard in shards]
    common = np.ones(len(ids), bool)
    while True:
        counts, occurs = np.zeros(len(ids), np.int64), np.zeros(len(ids), bool)
        for shard, index in zip(shards, indices, strict=True):
            items, lengths = to_numpy(shard.column("items")), to_numpy(shard.column("lengths"))
            positive, flagged = shard.positive(), common[index][items]
            remaining = of_active_users(flagged, positive, lengths, keep.min_user_events)
            counts[index] += np.bincount(items[remaining & positive], minlength=len(index))
            occurs[index[items[remaining]]] = True
        # An item with no events left was dropped with its users, so it changes nothing.
        rare = occurs & (counts < keep.min_item_events)
        if not rare.any():
            break
        common &= ~rare
    for shard, index in zip(shards, indices, strict=True):
        yield shard, job.save("common", pa.table({"common": common[index]}))
