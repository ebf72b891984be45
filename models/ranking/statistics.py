"""What is counted over the events that a model may learn from."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from models.content.content import Content
from models.events import TARGET, Events
from models.layers.event_encoder import gap_buckets
from models.placements.baskets import Companions, basket_table, find_companions, visits
from models.ranking.neighbours import Neighbours, find_neighbours
from models.types import Array

RECENT_SHARE = 0.1  # Of the events. It is the size of a held-out split, which they best predict.
# The same item again within this time, with nothing in between, is a double click or a row that
# was delivered twice. In microseconds.
ECHO_TIME = 60 * 10**6
TREND_HALF_LIFE = 0.12  # As a share of all events. With less, one short burst fills the list.
PART_EVENTS = 2**22


class Statistics:
    """Counts with a row for each item. Each is worked out when it is first read.

    Args:
        users: The user of each event. They ascend, and a user's events are oldest first.
        events: The events.
        attributes: Each item's "intent" and "brand", as indices.
        may_be_new: Which items are `new` for as long as they have no event.
        type_names: The name of each index in the events' "types".
    """

    content: Content | None = None  # Where items have titles or vectors.

    def __init__(
        self,
        users: Array,
        events: Events,
        attributes: Mapping[str, Array],
        may_be_new: Array,
        type_names: Sequence[str] = ("",),
    ) -> None:
        self.type_names = type_names
        self.users, self.events, self.attributes = users, events, attributes
        self.items, self.times = events["items"], events["times"]
        self.counts = np.bincount(self.items, minlength=len(may_be_new))
        self.new = may_be_new & (self.counts == 0)

    @cached_property
    def recent_counts(self) -> Array:
        """Each item's count among the newest tenth of events, or of each history if untimed."""
        if self.times.any():
            recent = self.times >= np.quantile(self.times, 1 - RECENT_SHARE, method="lower")
        else:
            lengths = np.bincount(self.users)
            left = np.cumsum(lengths)[self.users] - np.arange(len(self.users))
            recent = left <= np.ceil(RECENT_SHARE * lengths)[self.users]
        return np.bincount(self.items[recent], minlength=len(self.counts))

    @property
    def recent_shares(self) -> Array:
        """Each item's share of the recent events. Older events only order those that are level."""
        weights = self.recent_counts + self.counts / (2 * self.counts.max())
        return (weights / weights.sum()).astype(np.float32)

    @cached_property
    def repeat_counts(self) -> Array:
        """Each item's events by a user who had it before."""
        counts = np.zeros_like(self.counts)
        for part in self._parts():
            pairs = np.sort(self._user_item_pairs(part))
            counts += np.bincount(
                pairs[1:][pairs[1:] == pairs[:-1]] % len(counts), None, len(counts)
            )
        return counts

    @cached_property
    def repeat_share(self) -> float:
        """The share of a user's targets that return to an item of an earlier occasion.

        It is the mean over users, without the one who repeats most, so that no robot decides it.
        """
        shares = np.sort(np.concatenate([self._repeat_shares(part) for part in self._parts()]))
        return float(shares[: max(1, len(shares) - 1)].mean()) if len(shares) else 0.0

    def _repeat_shares(self, part: slice) -> Array:
        """Return that share for each user of a part who has several targets."""
        pairs, times = self._user_item_pairs(part), self.times[part]
        targets = self._targets(part)
        order = targets[np.argsort(pairs[targets], stable=True)]
        again, echo = np.diff(pairs[order], prepend=-1) == 0, np.zeros(len(order), bool)
        if times.any():
            moments = np.cumsum(np.diff(times, prepend=0) != 0)[order]
            soon = np.diff(times[order]) <= ECHO_TIME
            echo[1:] = again[1:] & soon & (np.diff(moments) <= 1)
        events, repeats = (np.bincount(self.users[part][order], x) for x in (~echo, again & ~echo))
        return repeats[events > 1] / events[events > 1]

    @property
    def sales(self) -> Array:
        """How well each item sells. Recent sales count double, since today's sellers are meant."""
        return np.log1p(self.counts) + 2 * np.log1p(self.recent_counts)

    @cached_property
    def steps(self) -> Array:
        """Each event's step, numbered from 0 through the log."""
        steps = self.events["steps"]
        opens = (np.diff(self.users) != 0) | (np.diff(steps) != 0) | (steps[1:] == 0)
        return np.cumsum(np.append(False, opens), dtype=np.int32)[: len(steps)]

    @cached_property
    def event_ages(self) -> Array:
        """For each event, the share of events that came later: of its own history, if untimed."""
        if self.times.any():
            times, ages = np.sort(self.times), np.empty(len(self.times), np.float32)
            for part in self._parts():
                # Searching for the times in their own order keeps within the processor's cache.
                order = np.argsort(self.times[part])
                later = len(times) - np.searchsorted(times, self.times[part][order], "right")
                ages[part][order] = later / len(times)
            return ages
        lengths, step_ends = np.bincount(self.users), np.bincount(self.steps).cumsum()
        later = lengths.cumsum()[self.users] - step_ends[self.steps]
        return (later / lengths[self.users]).astype(np.float32)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether the time between a user's steps varies. Times may be made up to give an order."""
        buckets: set[int] = set()
        for part in self._parts():
            users, steps, times = self.users[part], self.steps[part], self.times[part]
            later = np.flatnonzero((np.diff(users) == 0) & (np.diff(steps) != 0)) + 1
            buckets |= {*np.unique(gap_buckets(times[later], times[later - 1])).tolist()}
        return len(buckets) > 1

    @cached_property
    def ordered(self) -> bool:
        """Whether a user's events with equal times are mostly separate steps, and no basket."""
        tied = (np.diff(self.users) == 0) & (np.diff(self.times) == 0) & (self.times[1:] != 0)
        return bool(2 * np.count_nonzero(np.diff(self.steps)[tied]) > tied.sum())

    @cached_property
    def neighbours(self) -> Neighbours:
        brands = self.attributes["brand"]
        return find_neighbours(self.users, self.items, brands, self.sales, self.new, self.steps)

    @cached_property
    def has_baskets(self) -> bool:
        """Whether most targets share their step with another. If not, visits serve as baskets."""
        shared = targets = 0
        for part in self._parts():
            sizes = np.unique(self.steps[part][self._targets(part)], return_counts=True)[1]
            shared, targets = shared + sizes[sizes > 1].sum(), targets + sizes.sum()
        return bool(2 * shared > targets)

    @cached_property
    def basket_table(self) -> sparse.csr_array:
        baskets = self.steps if self.has_baskets else visits(self.users, self.times)
        return basket_table(baskets, self.events, self.event_ages, len(self.counts))

    @cached_property
    def companions(self) -> Companions:
        return find_companions(self.basket_table)

    @cached_property
    def trend(self) -> Array:
        """Each item's share of the targets, faded by age. A user counts once for each item."""
        totals = np.zeros(len(self.counts))
        for part in self._parts():
            targets = self._targets(part)[::-1]
            latest = targets[np.unique(self._user_item_pairs(part)[targets], return_index=True)[1]]
            weights = 0.5 ** (self.event_ages[part][latest] / TREND_HALF_LIFE)
            totals += np.bincount(self.items[part][latest], weights, len(totals))
        shares = totals + 1e-3 * self.recent_shares  # Items that were only viewed come last.
        return (shares / shares.sum()).astype(np.float32)

    def _parts(self) -> list[slice]:
        """Cut the events between users, so that a long log's working arrays stay small."""
        cuts = np.searchsorted(self.users, self.users[PART_EVENTS::PART_EVENTS]).tolist()
        return [slice(*pair) for pair in itertools.pairwise([0, *cuts, len(self.users)])]

    def _targets(self, part: slice) -> Array:
        return np.flatnonzero(self.events.map(lambda column: column[part])["signals"] == TARGET)

    def _user_item_pairs(self, part: slice) -> Array:
        return self.users[part].astype(np.int64) * len(self.counts) + self.items[part]
