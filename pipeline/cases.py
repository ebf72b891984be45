"""What a held-out split asks of a recommender."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pipeline.arrays import Array, ranges, runs
from pipeline.histories import Histories
from preprocessing.dataset import Dataset

BLOCK_SCORES = 2**22  # Scores held at once, unless that is fewer than MIN_BLOCK users' worth.
MIN_BLOCK, MAX_BLOCK = 32, 1024


@dataclass(frozen=True)
class Cases:
    """One ranking for each user. `ends` and `firsts` are flat indices into the histories."""

    histories: Histories
    users: Array
    ends: Array  # The history is the user's events before this one.
    firsts: Array  # The targets are `counts` events from this one on.
    counts: Array

    @classmethod
    def of(cls, dataset: Dataset, histories: Histories, split: str, draw: int = 0) -> Self:
        """Under the ratio split a user's targets are all held-out events; else one of them."""
        starts, stops = histories.span(split)
        users = np.flatnonzero(stops > starts)
        firsts, counts = starts[users], (stops - starts)[users]
        if dataset.summary["split"]["method"] != "ratio":
            # Not train.seed: every model must meet the same events.
            firsts, counts = (
                firsts + np.random.default_rng(draw).integers(counts),
                np.ones_like(counts),
            )
        ends = firsts
        if not dataset.summary["ordered"]:
            ties = runs(histories.times)[0]
            tie_starts = ties[np.searchsorted(ties, firsts, side="right") - 1]
            ends = np.maximum(tie_starts, histories.bounds[users, 0])
        return cls(histories, users.astype(np.int32), ends, firsts, counts)

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, chosen: Array | slice) -> Self:
        parts = self.users, self.ends, self.firsts, self.counts
        return type(self)(self.histories, *(part[chosen] for part in parts))

    @property
    def lengths(self) -> Array:
        return self.ends - self.histories.bounds[self.users, 0]

    def history(self) -> Array:
        return self.histories.padded(self.users, self.ends)

    def targets(self) -> tuple[Array, Array]:
        """Return the case and the item of each distinct target, in order of case."""
        items = self.histories.items[ranges(self.firsts, self.counts)]
        keys = np.unique(np.repeat(np.arange(len(self)), self.counts) << 32 | items)
        return keys >> 32, (keys & 0xFFFFFFFF).astype(np.int32)

    def with_ties(self, stops: Array) -> Self:
        """Make targets of all events, up to the users' `stops`, that have the same history."""
        ties = np.append(runs(self.histories.times)[0], len(self.histories.times))
        stops = np.minimum(
            ties[np.searchsorted(ties, self.firsts, side="right")], stops[self.users]
        )
        return replace(self, counts=np.maximum(self.counts, stops - self.firsts))

    def repeats(self) -> Array:
        """Return whether each of `targets` is in its case's history."""
        (owners, items), starts = self.targets(), self.ends - self.lengths
        earlier = self.histories.items[ranges(starts, self.lengths)]
        return np.isin(
            owners << 32 | items, np.repeat(np.arange(len(self)), self.lengths) << 32 | earlier
        )

    def sample(self, limit: int) -> Self:
        """Return at most `limit` cases, short histories first. Users are in a random order."""
        first = self[:limit]
        return first[np.argsort(first.lengths, kind="stable")]

    def blocks(self, items: int) -> Iterator[Self]:
        size = int(np.clip(BLOCK_SCORES // items, MIN_BLOCK, MAX_BLOCK))
        return (self[start : start + size] for start in range(0, len(self), size))
