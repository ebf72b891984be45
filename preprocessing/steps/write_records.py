"""Writes one shard's histories and windows as TFRecords."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from preprocessing import storage
from preprocessing.arrays import Array, hash_text, mix, offsets, places_in, ranges, to_numpy
from preprocessing.dataset import SPLITS, history_file, window_file
from preprocessing.execution.job import Job, load
from preprocessing.records.encoding import RecordFile, lists, varints, write_examples
from preprocessing.shards.days import DayFiles, count_shard_days
from preprocessing.shards.histories import Shard, ShardHistories
from preprocessing.shards.splits import split_points
from preprocessing.shards.windows import cut_windows, window_events
from preprocessing.steps.number_and_split import Census


class Written(NamedTuple):
    shard: Shard
    census: Census
    # By the name that each file is to have in the dataset.
    files: dict[str, RecordFile]
    # A scratch table of each `item` index and its events in each split, without negative ones.
    counts: str
    # All events in each split.
    events: dict[str, int]
    checksum: int
    days: DayFiles | None


def write_shard(task: tuple[Shard, Census], job: Job) -> Iterator[Written]:
    shard, census = task
    histories, vocabulary = ShardHistories.load(shard), load(census.vocabulary.items)
    indices = places_in(histories.item_ids, vocabulary["id"])
    item_codes, intent_codes = varints(indices), varints(to_numpy(vocabulary["intent"])[indices])
    lengths = histories.lengths
    validation_start, test_start = split_points(histories, job.settings.split.method, census.cuts)
    fields = _stored_fields(histories, census)
    history = {
        "user": varints(census.first_user + np.arange(len(lengths))),
        "items": lists(item_codes.take(histories.items), lengths),
        **{name: lists(varints(values), lengths) for name, values in fields.items()},
        "validation_start": varints(validation_start),
        "test_start": varints(test_start),
    }
    files = {history_file(shard.index, census.shards): _write(history, job)}
    del history

    bounds = np.stack([np.zeros_like(lengths), validation_start, test_start, lengths])
    events = dict(zip(SPLITS, np.diff(bounds.sum(axis=1)).tolist(), strict=True))
    items, contexts, starts, bounds = window_events(histories, bounds)
    counts = {"item": indices}
    for split, begin, end in zip(SPLITS, bounds, bounds[1:], strict=False):
        cut = cut_windows(contexts, starts, begin, end, job.settings.windows)
        inputs, targets = items[cut.positions], items[1:][cut.positions]
        windows = {
            "user": varints(census.first_user + cut.users),
            "offset": varints(cut.offsets),
            "items": lists(item_codes.take(inputs), cut.lengths),
            "intents": lists(intent_codes.take(inputs), cut.lengths),
            "targets": lists(item_codes.take(targets), cut.lengths),
            "target_intents": lists(intent_codes.take(targets), cut.lengths),
            "contexts": lists(varints(cut.contexts), cut.lengths),
        }
        files[window_file(split, shard.index, census.shards)] = _write(windows, job)
        in_split = items[ranges(starts + begin, end - begin)]
        counts[split] = np.bincount(in_split, minlength=len(indices))
    counts_file = job.save("counts", pa.table(counts))
    days = count_shard_days(histories, indices, len(census.type_counts), job)
    yield Written(shard, census, files, counts_file, events, _checksum(histories, fields), days)


def _stored_fields(histories: ShardHistories, census: Census) -> dict[str, Array]:
    """The fields after `items`, with types numbered among those that have kept events."""
    fields = {name: histories.get(name) for name in census.fields if name != "items"}
    if "types" in fields:
        fields["types"] = offsets(census.type_counts[1:] > 0)[fields["types"]]
    return fields


def _write(features: dict[str, pa.Array], job: Job) -> RecordFile:
    path = job.new_file("records")
    with storage.create(path) as file:
        return RecordFile(path, len(features["user"]), write_examples(file, features))


def _checksum(histories: ShardHistories, fields: dict[str, Array]) -> int:
    """The sum of a hash of each event's user, place and fields, which no sharding changes."""
    places: Array = ranges(hash_text(histories.user_ids).view(np.int64), histories.lengths)
    items = hash_text(histories.item_ids)[histories.items]
    others = (values.astype(np.int64, copy=False) for values in fields.values())
    return int(mix(places, items, *others).sum())
