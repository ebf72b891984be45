"""What a request may rule out, and the choice of the best that remain."""

from typing import NamedTuple

from keras import ops

from models.indexing import extent, pick, row_numbers
from models.ranking.sparse import ItemValues
from models.ranking.top_k import NEVER, spread
from models.settings import PADDING, UNKNOWN
from models.types import Tensor


class Filters(NamedTuple):
    """[B, n] indices. A row of only padding allows everything; the unknown index allows nothing."""

    exclude: Tensor
    allow_items: Tensor
    allow_intents: Tensor

    def apply(self, scores: Tensor, item_intents: Tensor, intent_count: int) -> Tensor:
        """Return [B, items] scores with the items that do not qualify ruled out."""

        def restricted() -> Tensor:
            by_item = _allowed(self.allow_items, scores.shape[1])
            by_intent = spread(_allowed(self.allow_intents, intent_count), item_intents)
            return ops.where(ops.logical_and(by_item, by_intent), scores, NEVER)

        lists = ops.concatenate([self.allow_items, self.allow_intents], axis=1)
        return exclude(
            ops.cond(ops.any(lists != PADDING), restricted, lambda: scores), self.exclude
        )

    def admit(self, items: Tensor, intents: Tensor, item_count: int) -> Tensor:
        """Return whether each of a few [B, K] items qualifies, as `apply` would decide."""

        def allowed(ids: Tensor, allow: Tensor) -> Tensor:
            return ops.logical_or(_allows_all(allow), among(ids, allow))

        both = ops.logical_and(
            allowed(items, self.allow_items), allowed(intents, self.allow_intents)
        )
        # For a very long list, a flag for each item takes far less memory than `among`.
        excluded = pick(_listed(self.exclude, item_count), items)
        return ops.logical_and(both, ops.logical_not(ops.logical_and(excluded, items > UNKNOWN)))


def exclude(scores: Tensor, items: Tensor) -> Tensor:
    """Return [B, items] scores with each row's [B, n] items ruled out."""
    return put(scores, items, NEVER)


def put(table: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    """Return the table with [B, n] values, or with one value, in each row's [B, n] columns."""
    rows = ops.zeros_like(columns) + row_numbers(columns)
    places = ops.reshape(ops.stack([rows, columns], axis=-1), (-1, 2))
    return ops.scatter_update(
        table, places, ops.ravel(ops.broadcast_to(values, ops.shape(columns)))
    )


def _allows_all(allow: Tensor) -> Tensor:
    return ops.all(allow == PADDING, axis=1, keepdims=True)


def _listed(ids: Tensor, count: int) -> Tensor:
    """Return [B, count]: whether each id is among its row's."""
    return put(ops.zeros((extent(ids, 0), count), "bool"), ids, True)


def _allowed(allow: Tensor, count: int) -> Tensor:
    listed = _listed(allow, count)
    real = ops.arange(count, dtype="int32") > UNKNOWN
    return ops.logical_or(ops.logical_and(listed, real), _allows_all(allow))


def among(ids: Tensor, lists: Tensor) -> Tensor:
    """Return whether [B, K] ids are in their rows' lists, without comparing every pair."""
    lists = ops.pad(lists, ((0, 0), (1, 0)))  # A width of 0 is valid too.
    listed = ItemValues(lists, ops.ones_like(lists, "float32")[..., None]).of(ids)[..., 0]
    return ops.logical_and(listed > 0, ids > UNKNOWN)
