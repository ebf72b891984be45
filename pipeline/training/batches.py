"""The training input. A batch is a pure function of the seed, the epoch and the step."""

import functools
import itertools
import math
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from models.layers.event_encoder import EVENT_FIELDS
from models.recommender import Recommender
from pipeline.config import TrainSettings
from pipeline.data.period import Period
from pipeline.runtime import untuned
from pipeline.training.negatives import Everything, Sampled, Unseen
from pipeline.training.packing import Layout, PackedRows, SlidingWindows
from pipeline.training.windows import Focus, Windows
from preprocessing.arrays import Array
from preprocessing.errors import InputError

CHUNK_STEPS = 32  # Batches are assembled this many at a time.
INTENT_NEGATIVES = 64  # Intents are few, and their own loss is a light one.
# Of the histories, those that are trained without types and times, as most signatures give them.
BARE_SHARE = 0.25


class Batches:
    """Reads a period's windows one shard at a time, and shuffles within and between shards."""

    def __init__(
        self,
        period: Period,
        model: Recommender,
        settings: TrainSettings,
        focus: Focus | None = None,
    ) -> None:
        self._focus = focus
        self._period, self._model, self._settings = period, model, settings
        self._files = list(zip(*map(period.dataset.window_files, period.splits), strict=True))
        longest = int(np.bincount(period.users).max(initial=1))
        self._length = min(model.settings.max_length, longest)
        self._shard = functools.lru_cache(maxsize=1)(self._read)
        shards = map(self._shard, range(len(self._files)))
        rows, pairs = zip(*((packer.rows, len(w.pairs)) for w, packer in shards), strict=True)
        self.targets_per_epoch = sum(pairs)
        if not self.targets_per_epoch:
            raise InputError(
                "Nothing to learn: in the training period, no event to predict follows another "
                "of its user. Use a longer log or another split.method, or set columns.order."
            )
        queries = self._length if model.packs_rows else 1
        self._rows = min(max(rows), max(1, round(settings.batch_size / queries)))
        self._steps = [math.ceil(count / self._rows) for count in rows]
        self.steps_per_epoch = sum(self._steps)
        intents = period.attributes["intent"] if model.has_intent_head else None
        self._samplers = {"item": self._sampler(period.items, settings.negatives, intents)}
        if intents is not None:
            count = min(settings.negatives, INTENT_NEGATIVES)
            self._samplers["intent"] = self._sampler(intents[period.items], count)

    def dataset(self, first_step: int, context: tf.distribute.InputContext) -> tf.data.Dataset:
        """Return this worker's batches from `first_step` on, for each of its replicas in turn."""
        replicas = context.num_replicas_in_sync
        local = np.split(np.arange(replicas), context.num_input_pipelines)[
            context.input_pipeline_id
        ]

        def own(values: Array) -> Array:
            return values[:, local].reshape(-1, *values.shape[2:])

        def chunks() -> Iterator[Any]:
            return (tf.nest.map_structure(own, c) for c in self.chunks(first_step, replicas))

        signature = tf.nest.map_structure(
            lambda values: tf.TensorSpec((None, *values.shape[1:]), values.dtype), next(chunks())
        )
        # TensorFlow never lets go of a generator's function, and this one leads to the model and
        # all the events. So the dataset owns it, and TensorFlow gets a weak reference.
        weak = weakref.proxy(chunks)
        chunked = tf.data.Dataset.from_generator(weak, output_signature=signature)
        chunked.source = chunks
        return untuned(chunked.prefetch(2).unbatch())

    def chunks(self, first_step: int = 0, replicas: int = 1) -> Iterator[Any]:
        """Yield (rows, tasks) without end, with [steps, replicas] in front of every shape."""
        first_epoch, skip = divmod(first_step, self.steps_per_epoch)
        for epoch in itertools.count(first_epoch):
            for shard in self._random(epoch).permutation(len(self._files)):
                if skip < self._steps[shard]:
                    yield from self._shard_chunks(epoch, shard, skip, replicas)
                skip = max(0, skip - self._steps[shard])

    def _shard_chunks(self, epoch: int, shard: int, skip: int, replicas: int) -> Iterator[Any]:
        windows, packer = self._shard(int(shard))
        random, steps = self._random(epoch, shard), self._steps[shard]
        layout, windows = packer.arrange(random), windows.shuffled(random)
        # Each step takes every n-th row, so the empty ones (−1) do not all fall in the last.
        order = np.full(steps * self._rows, -1)
        order[: packer.rows] = random.permutation(packer.rows)
        order = order.reshape(self._rows, steps).T
        for start in range(skip - skip % CHUNK_STEPS, steps, CHUNK_STEPS):
            rows = Layout(*(part[order[start : start + CHUNK_STEPS]] for part in layout))
            chunk = self._assemble(windows, rows, self._random(epoch, shard, start), replicas)
            wanted = slice(max(0, skip - start), None)
            yield tf.nest.map_structure(lambda values, wanted=wanted: values[wanted], chunk)

    def _assemble(
        self, windows: Windows, layout: Layout, random: np.random.Generator, replicas: int
    ) -> Any:
        """Look up a [steps, rows, ...] layout's ids, draw for it, and divide it among replicas."""
        steps, count, queries = layout.pairs.shape
        share = math.ceil(count / replicas)

        def by_row(values: Array) -> Array:
            extra = [(0, 0), (0, share * replicas - count)] + [(0, 0)] * (values.ndim - 2)
            return np.pad(values, extra).reshape(steps, replicas, share, *values.shape[2:])

        def by_query(values: Array) -> Array:
            return by_row(values).reshape(steps, replicas, share * queries, *values.shape[3:])

        users = windows.users[layout.pairs]
        row_starts = np.repeat(np.arange(share, dtype=np.int32) * self._length, queries)
        rows = {
            **windows.inputs.map(lambda column: by_row(column[layout.inputs])),
            "positions": by_row(layout.positions),
            "slots": by_query(layout.slots) + row_starts,
            "users": by_query(users),
            "seeds": by_row(random.integers(2**31, size=(steps, count), dtype=np.int32)),
        }
        if self._model.settings.events:
            told = by_row(random.random((steps, count, 1)) >= BARE_SHARE)
            rows |= {name: rows[name] * told for name in EVENT_FIELDS}
        targets = windows.following(layout.pairs, self._model.settings.targets)
        real = (targets >= 0).astype(np.float32)
        weights = by_query(real / real.sum(axis=(1, 2, 3), keepdims=True))
        tasks = {}
        for head, sampler in self._samplers.items():
            drawn = sampler.draw(random, users.reshape(steps, -1))
            if sampler.shared:
                negatives = np.repeat(drawn[:, None], replicas, axis=1)
            else:
                negatives = by_query(drawn.reshape(steps, count, queries, -1))
            ids = windows.targets if head == "item" else windows.target_intents
            tasks[head] = {
                "targets": self._candidates(head, by_query(ids[targets])),
                "negatives": self._candidates(head, negatives, sampler.groups),
                "weights": weights,
            }
        return rows, tasks

    def _candidates(self, head: str, ids: Array, groups: int | None = None) -> dict[str, Array]:
        candidates = {"ids": ids}
        if head == "item" and self._model.has_intent_head:
            candidates["intents"] = self._period.attributes["intent"][ids[..., :groups]]
        if (corrections := self._samplers[head].corrections) is not None:
            candidates["corrections"] = corrections[ids]
        return candidates

    def _read(self, shard: int) -> tuple[Windows, PackedRows | SlidingWindows]:
        windows = Windows.read(
            self._files[shard], self._period, self._model.event_fields, self._focus, self._length
        )
        packer = PackedRows if self._model.packs_rows else SlidingWindows
        return windows, packer(windows, self._length)

    def _sampler(self, ids: Array, count: int, intents: Array | None = None) -> Everything:
        counts = np.bincount(ids)
        match self._model.settings.loss:
            case "sampled":
                return Sampled(counts, count, self._settings.negative_power, intents)
            case "binary":
                return Unseen(counts, count, self._period.users, ids)
        return Everything(counts)

    def _random(self, *place: int) -> np.random.Generator:
        key = (len(self._period.splits), *place)
        return np.random.default_rng(np.random.SeedSequence(self._settings.seed, spawn_key=key))
