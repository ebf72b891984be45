"""How a cart's items, its anchors, enter the score."""

from collections.abc import Mapping

from keras import ops

from models.events import INPUT_ONLY, Events
from models.indexing import extent, pick, take
from models.layers.event_encoder import previous
from models.layers.table import constant
from models.placements.baskets import Companions
from models.ranking.sparse import ItemValues, Lookup, roots
from models.settings import PADDING
from models.types import Tensor

MAX_ANCHORS = 20  # The last of a larger cart are read. All are left out of its list.
COMPANION_WEIGHT = 5.0  # In the first pass.
# A request has no time of its own, so a cart is taken to follow the last event by a day.
_CART_DELAY = 24 * 3600 * 10**6


def read_anchors(anchors: Tensor, known_items: Tensor) -> Tensor:
    """Return each row's last known anchors, once each and in a fixed order, in a column or more."""
    anchors = ops.pad(anchors, ((0, 0), (1, 0)))
    known = ops.cast(take(known_items, anchors), "int32")
    count = ops.clip(ops.max(ops.sum(known, axis=1)), 1, MAX_ANCHORS)
    columns = ops.top_k(known * ops.arange(extent(known, 1), dtype="int32"), count)[0]
    descending = ops.top_k(pick(anchors, columns), count)[0]
    return ops.where(descending == previous(descending), PADDING, descending)


def with_cart(history: Mapping[str, Tensor], anchors: Tensor) -> Events:
    """Return the history with [B, m] anchors as its latest basket."""

    def after(values: Tensor, delay: int) -> Tensor:
        return ops.max(ops.pad(values, ((0, 0), (1, 0))), axis=1, keepdims=True) + delay

    cart = {"items": anchors, "signals": INPUT_ONLY}
    for name, delay in (("times", _CART_DELAY), ("steps", 1)):
        if name in history:
            cart[name] = after(history[name], delay)
    real = anchors != PADDING
    return Events(
        (name, ops.concatenate([x, ops.cast(real, x.dtype) * ops.cast(own, x.dtype)], axis=1))
        for name, x in history.items()
        for own in [cart.get(name, 0)]
    )


class CartTerms:
    """The cosines over baskets between items and the [B, m] anchors of `read_anchors`."""

    names = ("cart_mean", "cart_root", "cart_best")
    history_names = ("cart_size",)

    def __init__(self, companions: Companions) -> None:
        self._items = constant(companions.items, "int64")
        self._cosines = constant(companions.cosines, "float32")

    def bonus(self, anchors: Tensor) -> ItemValues:
        """Return what the first pass adds, anchor by anchor."""
        items, cosines = self._companions(anchors)
        return ItemValues(items, COMPANION_WEIGHT * ops.sqrt(cosines / _size(anchors)))

    def features(self, anchors: Tensor, lookup: Lookup) -> tuple[Tensor, Tensor]:
        """Return the ranker's columns: [B, K, names] and [B, history_names]."""
        companions, cosines = self._companions(anchors)
        size = _size(anchors)
        powers = cosines / size, ops.sqrt(cosines) / size, roots(cosines, [1 / 6])
        terms = ops.concatenate(powers, axis=2)
        sums = lookup(ItemValues(companions, terms))
        # Under a high power, the nearest anchor rules the sum.
        return roots(sums, [2, 1, 6]), ops.log(size[:, 0])

    def _companions(self, anchors: Tensor) -> ItemValues:
        shape = extent(anchors, 0), extent(anchors, 1) * self._items.shape[1]
        items, cosines = (take(x, anchors) for x in (self._items, self._cosines))
        return ItemValues(
            ops.reshape(ops.cast(items, "int32"), shape), ops.reshape(cosines, (*shape, 1))
        )


def _size(anchors: Tensor) -> Tensor:
    """Return [B, 1, 1]: how many anchors each row has, or 1."""
    return ops.maximum(ops.sum(ops.cast(anchors != PADDING, "float32"), axis=1), 1)[:, None, None]
