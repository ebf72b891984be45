"""Stored events as a request to an export. Importing this does not import TensorFlow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from models.events import Events
from preprocessing.arrays import Array, changes
from preprocessing.dataset import FIRST_INDEX, Dataset
from preprocessing.errors import InputError
from preprocessing.events import TARGET
from serving.manifest import Manifest
from serving.session import unfiltered
from serving.settings import MAX_IDS, NEXT, PLAIN_NEXT

FIELDS = ("items", "types", "times", "steps", "signals")
Call = tuple[str, dict[str, Any]]  # A signature's name, and its inputs.


class Slot(NamedTuple):
    """What every row of a request asks for."""

    k: int
    placement: str = PLAIN_NEXT
    anchors: Sequence[str] = ()

    def check(self, manifest: Manifest) -> None:
        """Refuse what the graph would answer with a short or an empty list."""
        if self.k not in range(manifest.limits.k + 1):
            raise InputError(
                f"k is {self.k}, and must be from 0 to {manifest.limits.k} (the setting "
                "export.max_k)."
            )
        if self.placement not in (names := manifest.placements or (NEXT,)):
            advice = "" if manifest.placements else " Export it again to get the others."
            known = ", ".join(names)
            raise InputError(
                f"The export has no placement {self.placement!r}. It has {known}.{advice}"
            )

    def call(self, manifest: Manifest, users: Any, history: Any = None, **fields: Any) -> Call:
        """`history` is [B, n] ids, and `fields` are its `types` and `times`."""
        none: list[list[str]] = [[]] * len(users)
        history = none if history is None else history
        if not manifest.placements:  # Release 0.1.0 exported it.
            return "recommend", unfiltered(users, history, self.k)
        shared = {"name": self.placement, "anchors": list(self.anchors), "k": self.k}
        inputs = {"user": users, "history": history, "types": none, "times": none, "exclude": none}
        return "placement", inputs | fields | {n: [x] * len(users) for n, x in shared.items()}


class Requests:
    """Turns a dataset's events into calls. The version need not have come from that dataset."""

    def __init__(self, manifest: Manifest, dataset: Dataset) -> None:
        self._manifest, self._timed = manifest, dataset.summary.timed
        self._items = dataset.items["id"].to_numpy()
        self._types = np.array(["", *dataset.summary.event_types], object)

    def __call__(self, users: Any, events: Events, slot: Slot) -> Call:
        """Return the call for users' ids and their [B, n] standing events."""
        if not self._manifest.placements:
            return "recommend", self.without_types(users, events, slot.k)
        events = events.map(lambda values: values[:, -MAX_IDS:])
        real, times = events["items"] > 0, np.zeros(events["items"].shape, np.int64)
        times[real] = seconds(np.nonzero(real)[0], events.map(lambda x: x[real]), self._timed)
        history, types = self._items[events["items"]], self._types[events["types"]]
        return slot.call(self._manifest, users, history, types=types, times=times)

    def without_types(self, users: Any, events: Events, k: int) -> dict[str, Any]:
        """Return the inputs of `recommend`, which learns what was bought from `exclude`."""
        inputs = unfiltered(users, history := self._items[events["items"][:, -MAX_IDS:]], k)
        if self._manifest.exclude_seen:
            inputs["exclude"] = np.where(events["signals"][:, -MAX_IDS:] == TARGET, history, "")
        return inputs


def seconds(users: Array, events: Events, timed: bool) -> Array:
    """Return times that a request can carry: that of each step's first event, or its number."""
    steps = events["steps"]  # They are 0 where equal times alone make the steps.
    if not timed:
        return steps.astype(np.int64)
    opens = changes(users, steps) | (steps == 0)
    return (events["times"][opens] // 10**6)[opens.cumsum() - 1]


def named_users(dataset: Dataset) -> Array:
    """Return the indices of the users who are no guests, or of all if the log has no others."""
    named = ~dataset.users["anonymous"].to_numpy()[FIRST_INDEX:]
    return FIRST_INDEX + np.flatnonzero(named | ~named.any())
