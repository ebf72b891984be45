"""Counts each day's duplicates in a shard that is too large to hold.

Such a shard drops its robots' oldest events as it is read. Whether a dropped event meets its
duplicate then depends on the order of the rows, so they are counted apart, by their hashes.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from preprocessing.arrays import changes, hash_text, mix, to_numpy
from preprocessing.execution.job import Job, load
from preprocessing.logs.clock import count_days, local_days

# Rows that agree in user, item and these are duplicates.
_KEYS = ("time", "order", "order_fraction", "event", "basket")


def recount_duplicates(pieces: Iterable[pa.Table], job: Job) -> Counter[int]:
    files, size = [], 0
    for events in pieces:
        keys = (to_numpy(events[name]) for name in _KEYS if name in events.column_names)
        hashes = mix(hash_text(events["user"]), hash_text(events["item"]), *keys)
        files.append(job.save("hashes", pa.table({"hash": hashes, "time": events["time"]})))
        size += len(events)
    counts: Counter[int] = Counter()
    parts = size // (4 * job.sizes.shard_events) + 1
    for part in range(parts):
        rows = pa.concat_tables(
            table.filter(to_numpy(table["hash"]) % parts == part) for table in map(load, files)
        )
        hashes, times = map(to_numpy, rows.columns)
        order = np.argsort(hashes)
        repeated = times[order[~changes(hashes[order])]]
        counts.update(count_days(local_days(repeated, job.settings.input.timezone)))
    return counts
