"""The linear terms of the first pass, which the blend weighs.

A network reads a short window, and needs many events to learn what an item goes with. Counts see
the whole history, and learn from one event. So the first pass's r^v is

    scale · (the network's r^v) + shift + Σ weight · feature

To add a feature, add a named column to one of the first four functions. Fitting, every signature
and the fast search then have it. A stored model has no weight of that name, and ignores it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import NDArray

from models.events import Events
from models.indexing import extent, take
from models.layers.table import constant
from models.ranking.sparse import ItemValues, Lookup
from models.ranking.statistics import Statistics
from models.settings import PADDING, UNKNOWN
from models.types import Tensor

Columns = dict[str, NDArray[Any]]
Weights = Mapping[str, float]

# The weights that belong to no feature, at the values that leave the network's logits as they are.
NETWORK_WEIGHTS = {"intent_scale": 1.0, "scale": 1.0, "shift": 0.0}
LATEST = 10  # The items whose neighbours count. At a decay of 0.75, an older one adds under 6%.
# The share of its value that a pair feature keeps for each step back through the history. Each is
# used twice, under these prefixes: over several recent items, and over little but the last one.
NEIGHBOUR_DECAYS = {"": 0.75, "last_": 0.3}
# The same for having had the item itself: ever, in about 100 events, and in about 10.
REPEAT_DECAYS = {"count": 1.0, "lately": 0.99, "just_now": 0.9}


def item_features(statistics: Statistics) -> Columns:
    """[items] What an item has, whatever the history."""
    return {
        "popular": np.log1p(statistics.counts),
        "recent": np.log1p(statistics.recent_counts),
        "new": statistics.counts == 0,
    }


def repeat_features(statistics: Statistics) -> Columns:
    """[items] What an item has if it is in the history."""
    buyers = statistics.counts - statistics.repeat_counts
    return {
        "seen": np.ones(len(buyers)),
        "seen_popular": np.log1p(statistics.counts),
        # Five more buyers keep the repeats of one or two from looking like loyalty.
        "seen_loyal": np.log1p(statistics.repeat_counts / (buyers + 5)),
    }


def pair_features(statistics: Statistics) -> Columns:
    """[items, K] What each neighbour of an item has if that item is among the latest."""
    neighbours, brands = statistics.neighbours, statistics.attributes["brand"]
    same_brand, same_intent = (
        (values[:, None] == values[neighbours.items]) & (values[:, None] > UNKNOWN)
        for values in (brands, statistics.attributes["intent"])
    )
    return {
        "after": neighbours.after,
        "after_root": np.sqrt(neighbours.after),
        "before": neighbours.before,
        "before_root": np.sqrt(neighbours.before),
        "next": neighbours.next,
        "together": neighbours.together,
        "together_root": np.sqrt(neighbours.together),
        "same_brand": same_brand,
        "same_small_brand": same_brand / np.sqrt(np.float32(np.bincount(brands)))[brands, None],
        "same_intent": same_intent,
        "same_brand_and_intent": same_brand & same_intent,
        "related": neighbours.items != PADDING,
    }


def title_features(statistics: Statistics) -> Columns:
    """[items, K] The same for the items that are most like an item, by title or by vector."""
    items, cosines = np.zeros((2, len(statistics.counts), 1), np.int32)
    if statistics.content:
        items, cosines, _ = statistics.content.alike
    return {
        "title": cosines,
        "title_squared": cosines**2,
        "new_title": cosines * statistics.new[items],
    }


class Features:
    """`features(history, candidates)` is [B, K, C]: a column for each of `names`.

    With `weights`, C is 1, and that column is the weighted sum. The same code computes it, from
    tables that were summed in advance. A history is what `known_history` returns.
    """

    def __init__(self, statistics: Statistics, weights: Weights | None = None) -> None:
        self._weights = weights
        item, repeat = item_features(statistics), repeat_features(statistics)
        pair, title = pair_features(statistics), title_features(statistics)
        self.names = [*item, *REPEAT_DECAYS, *repeat]
        self.names += [
            p + name for part in (pair, title) for p in NEIGHBOUR_DECAYS for name in part
        ]
        self._item_table, self._repeat_table = self._table(item), self._table(repeat)
        self._count_table = self._table(
            dict(zip(REPEAT_DECAYS, np.eye(len(REPEAT_DECAYS)), strict=True))
        )
        self._neighbours = [self._neighbour_tables(statistics.neighbours.items, pair)]
        if statistics.content:
            self._neighbours.append(self._neighbour_tables(statistics.content.alike.items, title))
        elif weights is None:
            del self.names[-len(NEIGHBOUR_DECAYS) * len(title) :]
        if unknown := set(weights or ()) - {*self.names, *NETWORK_WEIGHTS}:
            raise ValueError(f"The model weighs {min(unknown)!r}, which is no longer a feature.")

    def __call__(self, history: Events, candidates: Tensor) -> Tensor:
        sparse = self.of_repeats(history), *self.of_neighbours(history)
        lookup = Lookup(candidates, self._item_table.shape[0])
        return self._join([self.of_items(candidates), *map(lookup, sparse)])

    def of_items(self, items: Tensor | None = None) -> Tensor:
        """Return the item features of some items, or of all."""
        return self._item_table if items is None else take(self._item_table, items)

    def of_repeats(self, history: Events) -> ItemValues:
        """Return the history's own items, with their faded counts and their repeat features."""
        items = history["items"]
        own, first, counts = ItemValues(items, fading(history, REPEAT_DECAYS)).add_up()
        of_counts = ops.matmul(ops.log1p(counts), self._count_table)
        values = self._join([of_counts, take(self._repeat_table, own)])
        return ItemValues(own, ops.where(first[..., None], values, 0.0))

    def of_neighbours(self, history: Events) -> list[ItemValues]:
        """Return the latest items' neighbours, by counts and by title, with faded features."""
        summed = self._weights is not None
        return [
            of_latest(history, *tables, NEIGHBOUR_DECAYS, summed) for tables in self._neighbours
        ]

    def _neighbour_tables(
        self, items: NDArray[Any], columns: Columns
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the neighbours, and a table of their features for each decay."""
        if self._weights is None:
            return constant(items, "int64"), [self._table(columns)] * len(NEIGHBOUR_DECAYS)
        return constant(items, "int64"), [self._table(columns, p) for p in NEIGHBOUR_DECAYS]

    def _table(self, columns: Columns, prefix: str = "") -> Tensor:
        """Return the columns on a last axis, or their sum under the weights with this prefix."""
        if (weights := self._weights) is None:
            return constant(np.stack([*columns.values()], axis=-1, dtype=np.float32), "float32")
        terms = (np.float32(weights.get(prefix + name, 0)) * columns[name] for name in columns)
        return constant(np.asarray(sum(terms), np.float32)[..., None], "float32")

    def _join(self, parts: Sequence[Tensor]) -> Tensor:
        if self._weights is None:
            return ops.concatenate(parts, axis=-1)
        return sum(parts[1:], parts[0])


def fading(history: Events, decays: Mapping[str, float], latest: int = 0) -> Tensor:
    """Return [B, n, decays] factors, 1 for the last step, of all events or of the `latest`."""
    items, ages = (history[name][:, -latest:, None] for name in ("items", "ages"))
    factors = ops.exp(ops.cast(ages, "float32") * np.log([*decays.values()], dtype=np.float32))
    return factors * ops.cast(items > 0, "float32")


def of_latest(
    history: Events,
    neighbours: Tensor,
    tables: Sequence[Tensor],
    decays: Mapping[str, float],
    summed: bool = False,
) -> ItemValues:
    """Return the latest items' [items, K] neighbours, with values from [items, K, C] tables.

    Each table is faded by its own decay. Their columns are then joined, or `summed`.
    """
    latest = history["items"][:, -LATEST:]
    shape = extent(latest, 0), extent(latest, 1) * neighbours.shape[1]
    items = ops.cast(take(neighbours, latest), "int32")
    factors = ops.split(fading(history, decays, LATEST)[:, :, None], len(decays), axis=3)
    parts = [take(table, latest) * f for table, f in zip(tables, factors, strict=True)]
    values = sum(parts[1:], parts[0]) if summed else ops.concatenate(parts, axis=3)
    return ItemValues(ops.reshape(items, shape), ops.reshape(values, (*shape, values.shape[3])))
