"""Every user's events, in order."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from models.events import Events
from pipeline.data.signals import standing, standing_targets
from pipeline.data.tfrecords import read_records
from preprocessing.arrays import Array, changes, offsets, ranges
from preprocessing.dataset import FIRST_INDEX, SPLITS, Dataset
from preprocessing.events import EVENT_FIELDS, NEGATIVE

_STANDING_FIELDS = {"items", "signals", "undone_by"}


@dataclass(frozen=True)
class Histories:
    """All events end to end. User u has those from `bounds[u, 0]` to `bounds[u, 3]`."""

    # The stored fields, and "steps". A user's events with equal steps happened together, and are
    # not each other's history.
    events: Events
    bounds: Array  # [users, 4] Where train, validation and test start, and where test ends.
    split_method: str = "time"

    @classmethod
    def load(cls, dataset: Dataset) -> Self:
        stored = dataset.summary.event_fields
        fields = {field.name: field.dtype for field in EVENT_FIELDS if field.name in stored}
        records = read_records(dataset.history_files(), ["validation_start", "test_start"], fields)
        events = Events({name: records[name] for name in fields})
        if "steps" not in events:
            is_first = changes(events["times"]) | dataset.summary.ordered
            events["steps"] = np.cumsum(is_first, dtype=np.int32)
        lengths = records["lengths"]
        within = [0 * lengths, records["validation_start"], records["test_start"], lengths]
        bounds = offsets(lengths)[:-1, None] + np.stack(within, axis=1)
        return cls(events, np.pad(bounds, ((FIRST_INDEX, 0), (0, 0))), dataset.summary.split.method)

    def cut_at(self, time: int) -> Self:
        """Return the same events, with those up to `time` to train and all later ones to test."""
        earlier, (starts, _, _, ends) = offsets(self.events["times"] <= time), self.bounds.T
        cuts = starts + earlier[ends] - earlier[starts]
        bounds = np.stack([starts, cuts, cuts, ends], axis=1)
        return replace(self, bounds=bounds, split_method="time")

    def span(self, split: str) -> tuple[Array, Array]:
        """Return where a split starts and ends, for each user."""
        number = SPLITS.index(split)
        return self.bounds[:, number], self.bounds[:, number + 1]

    def select(self, starts: Array, ends: Array, only_targets: bool = False) -> tuple[Array, Array]:
        """Return the user and the flat index of each `standing` event in the users' spans."""
        users = np.repeat(np.arange(len(starts), dtype=np.int32), ends - starts)
        places = ranges(starts, ends - starts)
        if "signals" not in self.events:
            return users, places
        kept = self.counted(places, (ends - self.bounds[:, 0])[users], only_targets)
        return users[kept], places[kept]

    def until(self, ends: Array) -> tuple[Array, Events]:
        """Return each user's `standing` events before the flat indices `ends`, and their users.

        If that is all the events, they share this object's arrays.
        """
        lengths = ends - self.bounds[:, 0]
        users = np.repeat(np.arange(len(ends), dtype=np.int32), lengths)
        kept = self.before(ends)
        if "signals" in self.events:
            names = self.events.keys() & _STANDING_FIELDS
            events = Events({name: self.events[name][kept] for name in names})
            stands = standing(events, lengths.astype(np.int32)[users])
            users = users[stands]
            kept[kept.copy()] = stands
        return users, Events(self.events) if kept.all() else self.events.map(lambda x: x[kept])

    def before(self, ends: Array) -> Array:
        """Return whether each event lies before its user's flat index in `ends`."""
        lengths = np.stack([ends - self.bounds[:, 0], self.bounds[:, 3] - ends], axis=1)
        return np.repeat(np.tile([True, False], len(ends)), lengths.ravel())

    def counted(self, places: Array, lengths: Array, only_targets: bool = False) -> Array:
        """Return which events at `places` are `standing` in histories of these lengths."""
        if "signals" not in self.events:
            return np.ones(places.shape, bool)
        names = self.events.keys() & _STANDING_FIELDS
        events = Events({name: self.events[name][places] for name in names})
        return (standing_targets if only_targets else standing)(events, lengths)

    @cached_property
    def signals(self) -> set[int]:
        """The signals that some event has."""
        return set(np.flatnonzero(np.bincount(self.events["signals"])).tolist())

    def positives_before(self, places: Array) -> Array:
        """Count the events before flat indices that are not negative. Windows hold only those."""
        return places - np.searchsorted(self._negatives, places)

    def positive(self, numbers: Array) -> Array:
        """Return the flat indices of the events that have these `positives_before`."""
        earlier = self._negatives - np.arange(len(self._negatives))
        return numbers + np.searchsorted(earlier, numbers, side="right")

    @cached_property
    def _negatives(self) -> Array:
        return np.flatnonzero(self.events["signals"] == NEGATIVE)

    def padded(
        self, users: Array, ends: Array | None = None, fields: Collection[str] = ()
    ) -> Events:
        """Return the [users, n] events before the flat indices `ends`, with some `fields` or all.

        Padding is at the start, and in place of each event that is not `standing`.
        """
        ends = self.bounds[users, 3] if ends is None else ends
        lengths = (ends - self.bounds[users, 0])[:, None]
        ages = np.arange(lengths.max(initial=0), 0, -1)
        places = np.maximum(ends[:, None] - ages, 0)
        real = (ages <= lengths) & self.counted(places, lengths)
        wanted = [name for name in self.events if name in fields or not fields]
        return Events({name: self.events[name][places] * real for name in wanted})
