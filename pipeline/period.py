"""The events that a model or baseline may learn from, and what is counted over them."""

from functools import cached_property

import numpy as np

from models.relations import Relations, relate
from models.scoring import Catalogue
from models.settings import UNKNOWN, Sizes
from pipeline.arrays import Array
from pipeline.histories import Histories
from preprocessing.dataset import SPLITS, Dataset

# Above this share of repeated events, items that a user has seen stay in the recommendations.
REPEAT_THRESHOLD = 0.02
RECENT_SHARE = 0.1
NEW_ITEM_SHARE = 1e-20  # Below any item that has an event.
NEIGHBOUR_CELLS = 8_000_000  # Items times neighbours. A large catalogue keeps fewer for each.


class Period:
    """All events up to the end of the split `through`. Nothing here sees a later one."""

    def __init__(self, dataset: Dataset, histories: Histories, through: str) -> None:
        self.dataset, self.histories = dataset, histories
        self.splits = SPLITS[: SPLITS.index(through) + 1]
        self.sizes = Sizes(len(histories.bounds), len(dataset.items), len(dataset.intents))
        self.item_intents = dataset.items["intent"].to_numpy().astype(np.int32)
        self.brands = dataset.items["brand"].to_numpy()
        self.listed = dataset.items["listed"].to_numpy()
        self.users, events = histories.through(through)
        self.items, self.times = histories.items[events], histories.times[events]
        self.counts = np.bincount(self.items, minlength=self.sizes.items)

    @cached_property
    def repeat_counts(self) -> Array:
        """Each item's events by a user who had it before."""
        pairs = np.sort(self.users.astype(np.int64) * self.sizes.items + self.items)
        repeats = pairs[1:][pairs[1:] == pairs[:-1]]
        return np.bincount(repeats % self.sizes.items, minlength=self.sizes.items)

    @property
    def repeat_share(self) -> float:
        return float(self.repeat_counts.sum() / max(len(self.items), 1))

    def excludes_seen(self, setting: bool | str) -> bool:
        return self.repeat_share <= REPEAT_THRESHOLD if setting == "auto" else bool(setting)

    @cached_property
    def recent_counts(self) -> Array:
        """Each item's count among the newest tenth of events."""
        if self.dataset.summary["timed"]:
            recent = self.times >= np.quantile(self.times, 1 - RECENT_SHARE, method="lower")
        else:
            lengths = np.bincount(self.users)
            left = np.cumsum(lengths)[self.users] - np.arange(len(self.users))
            recent = left <= np.ceil(RECENT_SHARE * lengths)[self.users]
        return np.bincount(self.items[recent], minlength=self.sizes.items)

    @property
    def recent_shares(self) -> Array:
        """Each item's share of the recent events. Older events only break ties."""
        weights = self.recent_counts + self.counts / (2 * self.counts.max())
        return (weights / weights.sum()).astype(np.float32)

    @cached_property
    def attributes(self) -> Array:
        """[items, kinds] Of the attributes that the dataset has, each item's index."""
        columns = np.stack([self.item_intents, self.brands], axis=1)
        return columns[:, columns.max(axis=0) > UNKNOWN]

    @cached_property
    def relations(self) -> Relations:
        new = (self.counts == 0) & self.listed
        sales = np.log1p(self.counts) + 2 * np.log1p(self.recent_counts)
        count = int(np.clip(NEIGHBOUR_CELLS // self.sizes.items, 4, 32))
        return relate(self.users, self.items, self.item_intents, self.brands, sales, new, count)

    @property
    def last_time(self) -> str | None:
        """The time of the newest event, in UTC."""
        if not self.dataset.summary["timed"]:
            return None
        return f"{np.datetime64(int(self.times.max()), 'us')}Z"

    def catalogue(self, exclude_seen: bool, new_items: bool = False) -> Catalogue:
        """With `new_items`, what the item catalogue gives an intent is known without events."""
        new = new_items & (self.counts == 0) & self.listed
        return Catalogue(
            item_intents=self.item_intents,
            known_items=(self.counts > 0) | new,
            known_users=np.bincount(self.users, minlength=self.sizes.users) > 1,
            popularity=np.where(new, NEW_ITEM_SHARE, self.recent_shares),
            exclude_seen=exclude_seen,
        )
