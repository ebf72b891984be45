"""What counting adds to a network's item logit.

A network reads a short window, and needs many events to learn what an item goes with. Counts see
the whole history, and learn from one event. So r^v becomes

    scale · (the network's r^v) + prior(item) + weights · evidence(item, history)

where the evidence is sparse: it is 0 except for the neighbours of the latest items, and for the
user's own items. The few numbers involved are fitted after the network, on validation events.
"""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from models.types import Tensor

LATEST = 10  # The items whose neighbours count.
# How much weight each step back through the history leaves to:
NEIGHBOUR_DECAYS = (0.75, 0.3)  # occurring near an item, and following it directly;
REPEAT_DECAYS = (1.0, 0.99, 0.9)  # having had the item itself.
EVIDENCE = ("near", "follows", "count", "lately", "just_now")


class Blend(NamedTuple):
    scale: float
    intent_scale: float  # Multiplies r^c.
    priors: NDArray[np.float32]  # [items]
    repeat_priors: NDArray[np.float32]  # [items] Added if the user has had the item.
    weights: NDArray[np.float32]  # One for each kind of EVIDENCE.
    neighbours: NDArray[np.int32]  # [items, K] Padding fills a short row.
    strengths: NDArray[np.float32]  # [items, K, 2] See NEIGHBOUR_DECAYS.


class Bonus(NamedTuple):
    """What the evidence adds to some items' logits. An item that repeats has the same value."""

    items: Tensor  # [B, M] In ascending order.
    values: Tensor  # [B, M]

    def add_to_all(self, logits: Tensor) -> Tensor:
        """Return [B, items] logits with the values added. The padding column takes the repeats."""
        places = ops.reshape(ops.stack([_rows(self.items), self.distinct_items()], -1), (-1, 2))
        return ops.scatter_update(logits, places, ops.reshape(self.values, (-1,)), reduction="add")

    def distinct_items(self) -> Tensor:
        """Return the items, with padding in place of each repeat."""
        return ops.where(self.items != ops.pad(self.items, ((0, 0), (1, 0)))[:, :-1], self.items, 0)

    def of(self, items: Tensor) -> Tensor:
        """Return the values of [B, K] items."""
        places, found = locate(self.items, items)
        return ops.where(found, ops.take(self.values, places), 0.0)


def locate(ascending: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
    """Return the flat places of [B, K] items in their own rows of `ascending`, and which exist."""
    keys, wanted = (
        ops.reshape(ops.cast(_rows(ids), "int64") * 2**31 + ops.cast(ids, "int64"), (-1,))
        for ids in (ascending, items)
    )
    places = ops.minimum(ops.searchsorted(keys, wanted), ops.size(keys) - 1)
    found = ops.take(keys, places) == wanted
    return ops.reshape(places, ops.shape(items)), ops.reshape(found, ops.shape(items))


class Blender(keras.layers.Layer):
    """A `Blend` as tensors. `repeats` says whether a user's own items can be recommended."""

    def __init__(self, blend: Blend, repeats: bool, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.scale, self.intent_scale, self.repeats = blend.scale, blend.intent_scale, repeats
        self.priors = constant(blend.priors, "float32")
        self.repeat_priors = constant(blend.repeat_priors, "float32")
        self.factors = constant(blend.weights, "float32")
        self.neighbours = constant(blend.neighbours, "int64")
        self.strengths = constant(blend.strengths, "float32")
        self.built = True

    def call(self, history: Tensor) -> Bonus:
        items, evidence = self.evidence(history)
        values = ops.dot(evidence, self.factors[: evidence.shape[2]])
        if self.repeats:
            seen = evidence[..., EVIDENCE.index("count")] > 0
            values += ops.where(seen, ops.take(self.repeat_priors, items, axis=0), 0.0)
        return Bonus(items, values)

    def evidence(self, history: Tensor) -> tuple[Tensor, Tensor]:
        """Return [B, M] items in ascending order and their [B, M, kinds] evidence.

        `history` is [B, n]: known items only, oldest first, padded at the start.
        """
        rows = ops.shape(history)[0]
        latest = history[:, -LATEST:]
        items = ops.cast(ops.take(self.neighbours, latest, axis=0), "int32")
        terms = (
            ops.take(self.strengths, latest, axis=0) * _fading(latest, NEIGHBOUR_DECAYS)[:, None]
        )
        items = ops.reshape(items, (rows, ops.shape(latest)[1] * self.neighbours.shape[1]))
        terms = ops.reshape(terms, (rows, ops.shape(items)[1], len(NEIGHBOUR_DECAYS)))
        if self.repeats:
            own = ops.cast(history > 0, "float32")[..., None] * _fading(history, REPEAT_DECAYS)
            own = ops.pad(own, ((0, 0), (0, 0), (len(NEIGHBOUR_DECAYS), 0)))
            terms = ops.pad(terms, ((0, 0), (0, 0), (0, len(REPEAT_DECAYS))))
            items, terms = ops.concatenate([items, history], 1), ops.concatenate([terms, own], 1)
        items, totals = _add_up(items, terms)
        return items, ops.log1p(totals)


def constant(values: NDArray[Any], dtype: str) -> keras.Variable:
    """Hold an array outside the graph, which is copied many times and may not exceed 2 GB."""
    return keras.Variable(values, dtype=dtype, trainable=False, autocast=False)


def _rows(ids: Tensor) -> Tensor:
    return ops.zeros_like(ids) + ops.arange(ops.shape(ids)[0], dtype="int32")[:, None]


def _fading(history: Tensor, decays: tuple[float, ...]) -> Tensor:
    """Return [n, decays] weights, which are 1 for the last item."""
    ages = ops.arange(ops.shape(history)[1] - 1, -1, -1, dtype="int32")
    return ops.exp(ops.cast(ages, "float32")[:, None] * np.log(decays, dtype=np.float32))


def _add_up(items: Tensor, terms: Tensor) -> tuple[Tensor, Tensor]:
    """Sort each row's items, and give each the sum of the [B, M, kinds] terms of its repeats."""
    negated, order = ops.top_k(-items, ops.shape(items)[1])
    first = negated != ops.pad(negated, ((0, 0), (1, 0)), constant_values=1)[:, :-1]
    groups = ops.cumsum(ops.reshape(ops.cast(first, "int32"), (-1,))) - 1
    flat = ops.reshape(terms, (-1, terms.shape[2]))
    flat = ops.take(flat, ops.reshape(order + _rows(order) * ops.shape(order)[1], (-1,)), axis=0)
    totals = ops.segment_sum(flat, groups, ops.size(groups))
    return -negated, ops.take(totals, ops.reshape(groups, ops.shape(items)), axis=0)
