"""The last steps: number users and items, choose the cuts, and write each shard's records."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing import storage
from preprocessing.arrays import Array, hash_text, mix, ranges, to_numpy, whole
from preprocessing.dataset import FIRST_INDEX, SPLITS, history_file, window_file
from preprocessing.histories import Histories, Shard
from preprocessing.job import Job, load
from preprocessing.records import lists, varints, write_examples
from preprocessing.splits import Cuts, find_cuts, split_points
from preprocessing.tally import Tally
from preprocessing.vocabulary import Vocabulary, build_vocabulary
from preprocessing.windows import cut_windows, find_contexts


class Census(NamedTuple):
    """What a shard needs to know about the others."""

    vocabulary: Vocabulary
    cuts: Cuts | None
    shards: int
    first_user: int


class RecordFile(NamedTuple):
    path: str
    records: int
    size: int


class Written(NamedTuple):
    shard: Shard
    census: Census
    # By the name that each file is to have in the dataset.
    files: dict[str, RecordFile]
    # A scratch table of each `item` index and its events in each split.
    counts: str
    checksum: int


def take_census(shards: list[Shard], job: Job) -> Iterator[tuple[Shard, Census]]:
    shards = sorted(shards, key=lambda shard: shard.index)
    Tally.total(shard.tally for shard in shards).check(job.settings.input.max_rejected_share)
    census = Census(
        build_vocabulary(shards, job), find_cuts(shards, job.settings), len(shards), FIRST_INDEX
    )
    for shard in shards:
        yield shard, census
        census = census._replace(first_user=census.first_user + shard.users)


def write_shard(task: tuple[Shard, Census], job: Job) -> Iterator[Written]:
    shard, census = task
    histories, vocabulary = Histories.load(shard), load(census.vocabulary.items)
    indices = to_numpy(pc.index_in(histories.item_ids, whole(vocabulary["id"])))
    item_codes, intent_codes = varints(indices), varints(to_numpy(vocabulary["intent"])[indices])
    lengths, starts = histories.lengths, histories.starts
    validation_start, test_start = split_points(histories, job.settings.split.method, census.cuts)
    history = {
        "user": varints(census.first_user + np.arange(len(lengths))),
        "items": lists(item_codes.take(histories.items), lengths),
        "times": lists(varints(histories.times), lengths),
        "validation_start": varints(validation_start),
        "test_start": varints(test_start),
    }
    files = {history_file(shard.index, census.shards): _write(history, job)}
    del history

    contexts = find_contexts(histories, ordered="order" in job.columns)
    bounds = [np.zeros_like(lengths), validation_start, test_start, lengths]
    counts = {"item": indices}
    for split, begin, end in zip(SPLITS, bounds, bounds[1:], strict=False):
        cut = cut_windows(contexts, starts, begin, end, job.settings.windows)
        inputs, targets = histories.items[cut.positions], histories.items[cut.positions + 1]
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
        events = histories.items[ranges(starts + begin, end - begin)]
        counts[split] = np.bincount(events, minlength=len(indices))
    yield Written(shard, census, files, job.save("counts", pa.table(counts)), _checksum(histories))


def _write(features: dict[str, pa.Array], job: Job) -> RecordFile:
    path = job.new_file("records")
    with storage.create(path) as file:
        return RecordFile(path, len(features["user"]), write_examples(file, features))


def _checksum(histories: Histories) -> int:
    """The sum of a hash of each (user, place, item, time), which no sharding changes."""
    places: Array = ranges(hash_text(histories.user_ids).view(np.int64), histories.lengths)
    items = hash_text(histories.item_ids)[histories.items]
    return int(mix(places, items, histories.times).sum())
