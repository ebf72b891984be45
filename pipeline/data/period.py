"""The events that a model or baseline may learn from, and the scorer that is built on them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from models.catalogue import Blend, Catalogue
from models.content.content import Content
from models.ranking.features import Weights
from models.ranking.scorer import Scorer
from models.ranking.statistics import Statistics
from models.recommender import Recommender
from models.settings import UNKNOWN, RankerWeights, Sizes
from pipeline.data.histories import Histories
from preprocessing.arrays import Array
from preprocessing.dataset import SPLITS, Dataset
from preprocessing.events import INPUT_ONLY

# Above this `repeat_share`, leaving out seen items would lose more targets than it makes room for.
REPEAT_THRESHOLD = 0.02
NEW_ITEM_SHARE = 1e-20  # Below any item that has an event.
NO_TIME = np.iinfo(np.int64).max  # Later than any event.


class Period(Statistics):
    """The standing events up to the end of the split `through`. Nothing here sees a later one."""

    def __init__(self, dataset: Dataset, histories: Histories, through: str) -> None:
        self.dataset, self.histories, items = dataset, histories, dataset.items
        self.splits = SPLITS[: SPLITS.index(through) + 1]
        self.has_inputs = INPUT_ONLY in dataset.summary.event_signals.values()
        types = ["", *dataset.summary.event_types]
        self.sizes = Sizes(
            len(histories.bounds), len(items), len(dataset.intents), types=len(types)
        )
        ends = histories.span(through)[1]
        split = dataset.summary.split
        end = {"train": split.validation_start, "validation": split.test_start}.get(through)
        filtered = items["filtered_at"].fill_null(NO_TIME).to_numpy() < (end or NO_TIME)
        described = items["listed"].to_numpy() | items["title_listed"].to_numpy()
        if dataset.vectors is not None:
            described |= dataset.vectors.any(axis=1)
        may_be_new = described & ~filtered
        may_be_new[histories.events["items"][histories.before(ends)]] = False  # Returns too.
        # A new item's label from the log is from a held-out event, and would give that event away.
        attributes = {
            name: np.where(may_be_new & ~items[listed].to_numpy(), UNKNOWN, items[name]).astype(
                np.int32
            )
            for name, listed in (("intent", "listed"), ("brand", "brand_listed"))
        }
        super().__init__(*histories.until(ends), attributes, may_be_new, types)

    @cached_property
    def content(self) -> Content | None:  # type: ignore[override]
        """The catalogue's vectors, or else the titles that were known by the period's end."""
        items, vectors = self.dataset.items, self.dataset.vectors
        if vectors is not None and vectors.any():
            return Content(vectors, self.sales, self.new)
        known = (self.counts > 0) | items["title_listed"].to_numpy()
        titles = pc.if_else(known, items["title"], None)
        if titles.null_count == len(titles):
            return None
        content = Content(titles, self.sales, self.new)
        return content if content.words.ids.any() else None

    @property
    def known_attributes(self) -> dict[str, Array]:
        """The attributes that some item has."""
        return {name: values for name, values in self.attributes.items() if values.max() > UNKNOWN}

    @property
    def last_time(self) -> str | None:
        """The time of the newest event, in UTC."""
        if not self.dataset.summary.timed:
            return None
        return f"{np.datetime64(int(self.times.max()), 'us')}Z"

    def without_baskets(self) -> "Period":
        """Return the period with each event as its own step, as release 0.1.0 counted pairs."""
        period = Period(self.dataset, self.histories, self.splits[-1])
        period.events["steps"] = np.zeros_like(period.items)
        return period

    def excludes_seen(self, setting: bool | str) -> bool:
        return self.repeat_share <= REPEAT_THRESHOLD if setting == "auto" else bool(setting)

    def catalogue(self, exclude_seen: bool, new_items: bool = False) -> Catalogue:
        """With `new_items`, the `new` ones can be recommended too."""
        new = new_items & self.new
        return Catalogue(
            item_intents=self.attributes["intent"],
            known_items=(self.counts > 0) | new,
            known_users=np.bincount(self.users, minlength=self.sizes.users) > 1,
            popularity=np.where(new, NEW_ITEM_SHARE, self.recent_shares),
            exclude_seen=exclude_seen,
            available=self.dataset.items["available"].to_numpy(),
            signals=self.dataset.summary.event_signals,
            ordered=self.ordered,
            trend=np.where(new, NEW_ITEM_SHARE, self.trend),
        )

    def scorer(
        self,
        model: Recommender,
        exclude_seen: bool,
        blend: Weights | None = None,
        ranker: RankerWeights | None = None,
        kind_rankers: Mapping[str, RankerWeights] = {},
    ) -> Scorer:
        """Return the model's scorer, with this period's counts blended in if there are weights."""
        catalogue = replace(
            self.catalogue(exclude_seen, new_items=bool(blend)),
            blend=Blend(self, blend, ranker, kind_rankers) if blend else None,
            learned_items=self.learned_items(model),
        )
        return Scorer(model, catalogue)

    def learned_items(self, model: Recommender) -> Array:
        """Return which items' vectors say something about them.

        An item with no events has only what its intent, brand and words were taught. An intent or a
        brand teaches nothing unless some of the items with events have the same one, and some
        have another.
        """
        has_events = self.counts > 0
        learned = has_events.copy()
        for values in self.attributes.values() if model.settings.attributes else ():
            teachers = np.bincount(values, weights=has_events)[values]
            learned |= (values > UNKNOWN) & (teachers > 0) & (teachers < has_events.sum())
        if model.settings.titles and self.content:
            words = self.content.words.ids
            taught = np.bincount(words[has_events].ravel(), minlength=words.max() + 1) > 0
            learned |= (taught[words] & (words > 0)).any(axis=1)
        return learned
