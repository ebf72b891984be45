"""The events that a model or baseline may learn from, and what is counted over them."""

from functools import cached_property

import numpy as np

from models.cooccurrence import Cooccurrence
from models.scoring import Catalogue
from models.settings import UNKNOWN, Sizes
from pipeline.arrays import Array
from pipeline.histories import Histories
from preprocessing.dataset import SPLITS, Dataset

# Above this share of repeated events, items that a user has seen stay in the recommendations.
REPEAT_THRESHOLD = 0.02
RECENT_SHARE = 0.1


class Period:
    """All events up to the end of the split `through`. Nothing here sees a later one."""

    def __init__(self, dataset: Dataset, histories: Histories, through: str) -> None:
        self.dataset, self.histories = dataset, histories
        self.splits = SPLITS[: SPLITS.index(through) + 1]
        self.sizes = Sizes(len(histories.bounds), len(dataset.items), len(dataset.intents))
        self.item_intents = dataset.items["intent"].to_numpy().astype(np.int32)
        self.users, events = histories.through(through)
        self.items, self.times = histories.items[events], histories.times[events]
        self.counts = np.bincount(self.items, minlength=self.sizes.items)

    @cached_property
    def repeat_share(self) -> float:
        """The share of events whose item the same user had before."""
        pairs = np.sort(self.users.astype(np.int64) * self.sizes.items + self.items)
        return float(np.sum(pairs[1:] == pairs[:-1]) / max(len(pairs), 1))

    def excludes_seen(self, setting: bool | str) -> bool:
        return self.repeat_share <= REPEAT_THRESHOLD if setting == "auto" else bool(setting)

    @cached_property
    def recent_shares(self) -> Array:
        """Each item's share of the newest tenth of events. Older events only break ties."""
        if self.dataset.summary["timed"]:
            recent = self.times >= np.quantile(self.times, 1 - RECENT_SHARE, method="lower")
        else:
            lengths = np.bincount(self.users)
            left = np.cumsum(lengths)[self.users] - np.arange(len(self.users))
            recent = left <= np.ceil(RECENT_SHARE * lengths)[self.users]
        counts = np.bincount(self.items[recent], minlength=self.sizes.items)
        weights = counts + self.counts / (2 * self.counts.max())
        return (weights / weights.sum()).astype(np.float32)

    @cached_property
    def attributes(self) -> Array:
        """[items, kinds] Of the attributes that the dataset has, each item's index."""
        columns = np.stack([self.item_intents], axis=1)
        return columns[:, columns.max(axis=0) > UNKNOWN]

    @cached_property
    def together(self) -> Cooccurrence:
        return Cooccurrence(self.users, self.items, self.sizes.items)

    @property
    def last_time(self) -> str | None:
        """The time of the newest event, in UTC."""
        if not self.dataset.summary["timed"]:
            return None
        return f"{np.datetime64(int(self.times.max()), 'us')}Z"

    def catalogue(self, exclude_seen: bool) -> Catalogue:
        return Catalogue(
            item_intents=self.item_intents,
            known_items=self.counts > 0,
            known_users=np.bincount(self.users, minlength=self.sizes.users) > 1,
            popularity=self.recent_shares,
            exclude_seen=exclude_seen,
        )
