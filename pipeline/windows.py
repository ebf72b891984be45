"""One shard of training windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.arrays import Array, offsets
from pipeline.records import read_records

_IDS = ("items", "intents", "targets", "target_intents")


@dataclass(frozen=True)
class Windows:
    """Windows joined end to end. Each array of ids ends in a 0, so that index −1 is padding."""

    items: Array
    intents: Array
    targets: Array
    target_intents: Array
    users: Array
    # One entry for each (history, next item) pair that the windows train, as flat indices:
    pairs: Array  # its target,
    contexts: Array  # the last item of its history,
    starts: Array  # the start of its window,
    ends: Array  # and, for each position, the end of its window.

    @classmethod
    def read(cls, files: Sequence[str]) -> Self:
        records = read_records(files, ["user"], dict.fromkeys([*_IDS, "contexts"], np.int32))
        lengths, contexts = records["lengths"], records["contexts"]
        bounds = offsets(lengths).astype(np.int32)
        pairs = np.flatnonzero(contexts >= 0).astype(np.int32)
        starts = np.repeat(bounds[:-1], lengths)[pairs]
        users = np.repeat(records["user"].astype(np.int32), lengths)
        return cls(
            **{name: np.pad(records[name], (0, 1)) for name in _IDS},
            users=np.pad(users, (0, 1)),
            pairs=pairs,
            contexts=starts + contexts[pairs],
            starts=starts,
            ends=np.pad(np.repeat(bounds[1:], lengths), (0, 1)),
        )

    def following(self, pairs: Array, count: int) -> Array:
        """Return the indices of `count` targets from each of `pairs` on, and −1 past the end."""
        indices = pairs[..., None] + np.arange(count, dtype=np.int32)
        return np.where((pairs >= 0)[..., None] & (indices < self.ends[pairs, None]), indices, -1)
