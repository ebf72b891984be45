"""What a held-out split asks of a recommender. questions.py has the cases of other placements."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from models.events import Events
from models.settings import Kind
from pipeline.config import EvaluateSettings
from pipeline.data.histories import Histories
from pipeline.threads import in_threads
from preprocessing.arrays import Array, changes, mix, ranges, runs
from preprocessing.events import INPUT_ONLY

BLOCK_SCORES = 2**22  # Scores held at once, unless that is fewer than MIN_BLOCK cases' worth.
MIN_BLOCK, MAX_BLOCK = 16, 1024
MAX_SCORES = 2**25  # In the blocks of all threads together.
# A user counts once in every mean, so more of a heavy user's cases would add time and little else.
MAX_CASES_PER_USER = 20


class CaseLimit(NamedTuple):
    """Up to `users` users get one case each, and more while the total stays within `cases`."""

    users: int
    cases: int

    @classmethod
    def for_evaluation(cls, settings: EvaluateSettings, items: int) -> Self:
        """Two billion scores take a ranker about half a minute on two cores."""
        cases = max(2_000, min(2 * 10**9 // items, 2 * settings.max_users))
        return cls(min(settings.max_users, cases), cases)

    @classmethod
    def for_training(cls, items: int) -> Self:
        """Training validates many times, so each may take only a few seconds."""
        users = min(max(150_000_000 // items, 1_000), 10_000)
        return cls(users, min(users, 2_000))

    @classmethod
    def for_ranker(cls, items: int) -> Self:
        """A case with a hit takes about 25 kB while the ranker trains."""
        cases = min(max(10**9 // items, 2_000), 30_000)
        return cls(cases, cases)


@dataclass(frozen=True)
class Cases:
    """Each case is one ranking: a user's history, and the held-out events that it should find.

    `ends` and `target_places` are flat indices into the histories.
    """

    histories: Histories
    users: Array
    ends: Array  # The history is the user's events before this one.
    firsts: Array  # The targets are `counts` of the `target_places`, from this one on.
    counts: Array
    target_places: Array
    population: int = 0  # The users that these were drawn from.
    bare_share: float = 0.0  # Of the cases, those whose history is given without types and times.
    kind: Kind = "next"  # Of the placement that is asked.
    anchors: Array | None = None  # [cases, m]

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, chosen: Array | slice) -> Self:
        columns = ["users", "ends", "firsts", "counts"] + ["anchors"] * (self.anchors is not None)
        return replace(self, **{name: getattr(self, name)[chosen] for name in columns})

    def with_targets(self, kept: Array) -> Self:
        """Return the cases that have one of the `kept` ones among `targets`, with only those."""
        cases, places = (part[kept] for part in self._target_events())
        firsts, counts = runs(cases)
        return replace(self[cases[firsts]], firsts=firsts, counts=counts, target_places=places)

    def without_history(self, chosen: Array) -> Self:
        return replace(self, ends=np.where(chosen, self.ends - self.lengths, self.ends))

    @property
    def as_sets(self) -> bool:
        """Whether a case's targets are one set. Otherwise each is scored as if it were alone."""
        return self.histories.split_method == "ratio"

    @property
    def lengths(self) -> Array:
        return self.ends - self.histories.bounds[self.users, 0]

    @property
    def user_count(self) -> int:
        return len(np.unique(self.users))

    def history(self, fields: Collection[str] = ()) -> Events:
        events = self.histories.padded(self.users, self.ends, fields)
        if self.bare_share:
            bare = mix(self.ends.astype(np.int64)) % 1000 < 1000 * self.bare_share
            for name in events.keys() & {"types", "times", "steps"}:
                events[name][bare] = 0
            if "signals" in events and INPUT_ONLY in self.histories.signals:
                events["signals"][bare] = INPUT_ONLY
        return events

    def targets(self) -> tuple[Array, Array]:
        """Return the case and the item of each target, in order of case."""
        cases, places = self._target_events()
        return cases, self.histories.events["items"][places]

    def target_types(self) -> Array:
        """Return the type of each of `targets`."""
        return self.histories.events["types"][self._target_events()[1]]

    def target_prices(self) -> Array:
        """Return the price of each of `targets`, or 0."""
        return self.histories.events["prices"][self._target_events()[1]]

    def _target_events(self) -> tuple[Array, Array]:
        cases = np.repeat(np.arange(len(self)), self.counts)
        places = self.target_places[ranges(self.firsts, self.counts)]
        if not self.as_sets:
            return cases, places
        keys = cases << 32 | self.histories.events["items"][places]
        distinct = np.unique(keys, return_index=True)[1]
        return cases[distinct], places[distinct]

    def repeats(self) -> Array:
        """Return whether each of `targets` was a target earlier in its case's history."""
        return self.had(*self.targets())

    def had(self, cases: Array, items: Array) -> Array:
        """Return whether each item was a target earlier in the history of its case."""
        owners = np.repeat(np.arange(len(self)), self.lengths)
        places = ranges(self.ends - self.lengths, self.lengths)
        had = self.histories.counted(places, self.lengths[owners], only_targets=True)
        earlier = self.histories.events["items"][places] * had
        return np.isin(cases << 32 | items, owners << 32 | earlier)

    def in_blocks(self, function: Callable[[Self], Sequence[Any]], items: int) -> list[Array]:
        """Return the arrays of `function`, joined over blocks of cases that score all `items`."""
        size = int(np.clip(BLOCK_SCORES // items, MIN_BLOCK, MAX_BLOCK))
        blocks = (self[start : start + size] for start in range(0, len(self), size))
        results = in_threads(function, blocks, threads=max(1, MAX_SCORES // (size * items)))
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def choose_cases(histories: Histories, split: str, limit: CaseLimit, cold: bool = False) -> Cases:
    """Return a random sample of a split's cases that have a history, short histories first.

    With `cold`, it is of those that have none. The seed is not train.seed, since every model must
    meet the same cases.
    """
    cases = _all_cases(histories, split)
    starts, ends = map(histories.positives_before, (cases.ends - cases.lengths, cases.ends))
    return sample_cases(cases[(starts == ends) == cold], limit)


def sample_cases(cases: Cases, limit: CaseLimit) -> Cases:
    """Return a random sample within the limit, short histories first."""
    random = np.random.default_rng(0)
    users = random.permutation(np.unique(cases.users))
    shuffled = random.permutation(np.flatnonzero(np.isin(cases.users, users[: limit.users])))
    shuffled = shuffled[np.argsort(cases.users[shuffled], kind="stable")]
    turns = ranges(0, runs(cases.users[shuffled])[1])  # 0 for a user's first case, and so on.
    totals = np.cumsum(np.bincount(turns))[:MAX_CASES_PER_USER]
    cases = cases[np.sort(shuffled[turns < max(1, np.sum(totals <= limit.cases))])]
    return replace(cases[np.argsort(cases.lengths, kind="stable")], population=len(users))


def latest_users(histories: Histories, count: int) -> Cases:
    """Return a case with the whole history and no target, for each of the last users to act."""
    starts, ends = histories.bounds[:, 0], histories.bounds[:, -1]
    users = np.flatnonzero(ends > starts).astype(np.int32)
    users = users[np.argsort(histories.events["times"][ends[users] - 1])[-count:]]
    users, none = users[np.argsort((ends - starts)[users])], np.zeros(len(users), np.int64)
    return Cases(histories, users, ends[users], none, none, none[:0])


def step_starts(histories: Histories, users: Array, places: Array) -> Array:
    """Return the flat index at which the step of each of the users' events starts."""
    starts = np.flatnonzero(changes(histories.events["steps"]))
    own = starts[np.searchsorted(starts, places, side="right") - 1]
    return np.maximum(own, histories.bounds[users, 0])


def _all_cases(histories: Histories, split: str) -> Cases:
    """Return a case for each step that has a target, or under the ratio split for each user."""
    users, events = histories.select(*histories.span(split), only_targets=True)
    ends = step_starts(histories, users, events)
    firsts, counts = runs(users) if histories.split_method == "ratio" else runs(users, ends)
    return Cases(histories, users[firsts], ends[firsts], firsts, counts, events)
