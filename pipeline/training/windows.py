"""One shard of training windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from models.events import Events
from models.layers.event_encoder import gap_buckets
from pipeline.data.period import Period
from pipeline.data.tfrecords import read_records
from preprocessing.arrays import Array, changes, offsets, ranges, runs

_IDS = ("items", "intents", "targets", "target_intents")


class Focus(NamedTuple):
    """What a warm start trains: each window with a new event, and a share of the others."""

    first_new: Array  # [users] The flat index of each user's first new event.
    replay: float
    seed: int

    def chooses(self, users: Array, last_targets: Array) -> Array:
        chosen = last_targets >= self.first_new[users]
        others = np.random.default_rng(self.seed).permutation(np.flatnonzero(~chosen))
        chosen[others[: math.ceil(self.replay * len(others))]] = True
        return chosen


@dataclass(frozen=True)
class Windows:
    """Windows joined end to end. Each array of ids ends in a 0, so that index −1 is padding."""

    inputs: Events  # "items", "intents", and the other fields that the model reads.
    targets: Array
    target_intents: Array
    users: Array
    # One entry for each (history, next item) pair that the windows train, as flat indices:
    pairs: Array  # its target,
    contexts: Array  # the last item of its history,
    starts: Array  # the start of its window,
    ends: Array  # and, for each position, the end of its window.
    is_target: Array  # For each position, whether its target is one to predict.

    @classmethod
    def read(
        cls,
        files: Sequence[str],
        period: Period,
        fields: Sequence[str] = (),
        focus: Focus | None = None,
        row_length: int = 0,
    ) -> Self:
        """A record holds only ids. Its user and offset find the other `fields` in the histories.

        Without a `focus`, the windows of a history that fits in `row_length` become one.
        """
        records = read_records(
            files, ["user", "offset"], dict.fromkeys([*_IDS, "contexts"], np.int32)
        )
        if len(files) > 1 and not focus:
            records = _joined(records, row_length)
        lengths, contexts, histories = records["lengths"], records["contexts"], period.histories
        users = np.repeat(records["user"].astype(np.int32), lengths)
        user_starts = histories.bounds[:, 0]
        firsts = histories.positives_before(user_starts[records["user"]]) + records["offset"]
        places = ranges(firsts, lengths)
        # A return in a later split of the period takes back a target that its window still names.
        known_lengths = (histories.span(period.splits[-1])[1] - user_starts)[users]
        is_target = histories.counted(
            histories.positive(places + 1), known_lengths, only_targets=True
        )
        trained = is_target & (contexts >= 0)
        if focus:
            chosen = focus.chooses(records["user"], histories.positive(firsts + lengths))
            trained &= np.repeat(chosen, lengths)
        bounds, pairs = offsets(lengths).astype(np.int32), np.flatnonzero(trained).astype(np.int32)
        starts = np.repeat(bounds[:-1], lengths)[pairs]
        events = histories.positive(places)
        inputs = Events({name: histories.events[name][events] for name in fields})
        inputs |= {name: records[name] for name in ("items", "intents")}
        if "gaps" in fields:
            before, times = histories.positive(places - 1), histories.events["times"]
            follows = (before < events) & (before >= user_starts[users])
            inputs["gaps"] = np.asarray(gap_buckets(times[events], times[before] * follows))
        return cls(
            inputs=inputs.map(_with_padding),
            targets=_with_padding(records["targets"]),
            target_intents=_with_padding(records["target_intents"]),
            users=_with_padding(users),
            pairs=pairs,
            contexts=starts + contexts[pairs],
            starts=starts,
            ends=_with_padding(np.repeat(bounds[1:], lengths)),
            is_target=_with_padding(is_target),
        )

    def shuffled(self, random: np.random.Generator) -> Self:
        """Return the windows with each basket's inputs in a random order, if steps are read."""
        if "steps" not in self.inputs or (opens := changes(self.ends, self.inputs["steps"])).all():
            return self
        order = np.argsort(np.cumsum(opens) + random.random(len(opens)))
        moved = {name: self.inputs[name][order] for name in ("items", "intents", "types")}
        return replace(self, inputs=Events(self.inputs | moved))

    def following(self, pairs: Array, count: int) -> Array:
        """Return the indices of `count` events from each of `pairs` on; −1 for a non-target."""
        indices = pairs[..., None] + np.arange(count, dtype=np.int32)
        indices = np.where(
            (pairs >= 0)[..., None] & (indices < self.ends[pairs, None]), indices, -1
        )
        return np.where(self.is_target[indices], indices, -1)


def _joined(records: dict[str, Array], most: int) -> dict[str, Array]:
    """Join the overlapping records of each user whose records end within `most` events.

    Every split has its own window, which repeats the earlier events as context. So a short history
    would be encoded once for each split.
    """
    order = np.lexsort((records["lengths"], records["offset"], records["user"]))
    users, starts, lengths = (records[name][order] for name in ("user", "offset", "lengths"))
    ends, (firsts, counts) = starts + lengths, runs(users)
    is_long = np.repeat(np.maximum.reduceat(ends, firsts), counts) > most
    opens = changes(users) | is_long | (starts > np.roll(ends, 1))
    windows, new_starts = np.cumsum(opens) - 1, starts[opens]
    new_lengths = np.maximum.reduceat(ends, np.flatnonzero(opens)) - new_starts
    shifts = starts - new_starts[windows]
    sources = ranges(offsets(records["lengths"])[order], lengths)
    places = ranges(offsets(new_lengths)[windows] + shifts, lengths)
    joined = {"user": users[opens], "offset": new_starts, "lengths": new_lengths}
    for name in _IDS:
        joined[name] = np.zeros(new_lengths.sum(), np.int32)
        joined[name][places] = records[name][sources]
    contexts, joined["contexts"] = records["contexts"][sources], np.full_like(joined["items"], -1)
    joined["contexts"][places[contexts >= 0]] = (contexts + np.repeat(shifts, lengths))[
        contexts >= 0
    ]
    return joined


def _with_padding(values: Array) -> Array:
    return np.pad(values, (0, 1))
