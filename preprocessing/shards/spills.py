"""The scratch files in which events wait, grouped by user, between reading and ordering."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from preprocessing import storage
from preprocessing.arrays import Array, hash_text, offsets, to_numpy
from preprocessing.execution.job import Job
from preprocessing.logs.clock import count_days
from preprocessing.logs.times import DAY
from preprocessing.shards.tally import Tally


@dataclass
class Spill:
    """One block's valid events on disk: an Arrow batch for each bucket of users."""

    source: str
    first_line: int
    path: str
    schema: pa.Schema
    # Where each bucket starts.
    byte_offsets: Array
    # The events on each day, in UTC.
    days: dict[int, int]
    tally: Tally


class Piece(NamedTuple):
    """The bytes of a spill that belong to one shard."""

    source: str
    path: str
    start: int
    size: int

    def load(self, schema: pa.Schema) -> pa.Table:
        messages = pa.ipc.MessageReader.open_stream(storage.read(self.path, self.start, self.size))
        batches = [pa.ipc.read_record_batch(message, schema) for message in messages]
        return pa.Table.from_batches(batches, schema)


def spill(events: pa.Table, tally: Tally, source: str, first_line: int, job: Job) -> Spill:
    bucket = ((hash_text(events["user"]) >> 32) * job.buckets >> 32).astype(np.uint16)
    bounds = offsets(np.bincount(bucket, minlength=job.buckets))
    batches = events.take(np.argsort(bucket, kind="stable")).combine_chunks().to_batches()
    path, sizes = job.new_file("events"), np.zeros(job.buckets, np.int64)
    with storage.create(path) as file:
        for index in np.flatnonzero(np.diff(bounds)):
            message = batches[0][bounds[index] : bounds[index + 1]].serialize()
            sizes[index] = message.size
            file.write(memoryview(message))
    days = count_days(to_numpy(events["time"]) // DAY)
    return Spill(source, first_line, path, events.schema, offsets(sizes), days, tally)


def deal(spills: list[Spill], job: Job) -> list[list[Piece]]:
    """The pieces of each shard. The number of shards is a power of two."""
    events = sum(part.tally.kept for part in spills)
    shards = min(job.buckets, 2 ** ((events - 1) // job.sizes.shard_events).bit_length())
    pieces: list[list[Piece]] = [[] for _ in range(shards)]
    for part in spills:
        bounds = part.byte_offsets[:: job.buckets // shards].tolist()
        for shard, start, stop in zip(pieces, bounds, bounds[1:], strict=False):
            if stop > start:
                shard.append(Piece(part.source, part.path, start, stop - start))
    return pieces
