"""What a request may rule out, and the choice of the best that remain."""

from typing import NamedTuple

from keras import ops

from models.settings import PADDING, UNKNOWN
from models.types import Tensor

NEVER = float("-inf")


class Filters(NamedTuple):
    """[B, n] indices. A row of only padding allows everything; the unknown index allows nothing."""

    exclude: Tensor
    allow_items: Tensor
    allow_intents: Tensor

    def apply(self, scores: Tensor, item_intents: Tensor, intent_count: int) -> Tensor:
        """Return [B, items] scores with the items that do not qualify ruled out."""

        def restricted() -> Tensor:
            by_item = _allowed(self.allow_items, scores.shape[1])
            by_intent = ops.take(_allowed(self.allow_intents, intent_count), item_intents, axis=1)
            return ops.where(ops.logical_and(by_item, by_intent), scores, NEVER)

        lists = ops.concatenate([self.allow_items, self.allow_intents], axis=1)
        return exclude(
            ops.cond(ops.any(lists != PADDING), restricted, lambda: scores), self.exclude
        )

    def admit(self, items: Tensor, intents: Tensor) -> Tensor:
        """Return whether each of a few [B, K] items qualifies, as `apply` would decide."""

        def allowed(ids: Tensor, allow: Tensor) -> Tensor:
            return ops.logical_or(_allows_all(allow), _among(ids, allow))

        both = ops.logical_and(
            allowed(items, self.allow_items), allowed(intents, self.allow_intents)
        )
        return ops.logical_and(both, ops.logical_not(_among(items, self.exclude)))


def exclude(scores: Tensor, items: Tensor) -> Tensor:
    """Return [B, items] scores with each row's [B, n] items ruled out."""
    return _put(scores, items, NEVER)


def top_k(log_scores: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best items and their scores. A short list ends in padding, which scores 0."""
    best, items = ops.top_k(log_scores, k)
    return ranked(items, best)


def ranked(items: Tensor, log_scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return items and scores, with padding in place of the items that were ruled out."""
    return ops.where(log_scores > NEVER, items, PADDING), ops.exp(log_scores)


def pick(values: Tensor, columns: Tensor) -> Tensor:
    """Return `take_along_axis(values, columns, 1)`, in a third of the operations."""
    rows, width = ops.shape(values)
    return ops.take(values, columns + ops.arange(rows, dtype="int32")[:, None] * width)


def _put(table: Tensor, columns: Tensor, value: float) -> Tensor:
    rows = ops.zeros_like(columns) + ops.arange(ops.shape(columns)[0], dtype="int32")[:, None]
    places = ops.reshape(ops.stack([rows, columns], axis=-1), (-1, 2))
    return ops.scatter_update(table, places, ops.full_like(places[:, 0], value, table.dtype))


def _allows_all(allow: Tensor) -> Tensor:
    return ops.all(allow == PADDING, axis=1, keepdims=True)


def _allowed(allow: Tensor, count: int) -> Tensor:
    listed = _put(ops.zeros((ops.shape(allow)[0], count), "bool"), allow, True)
    real = ops.arange(count, dtype="int32") > UNKNOWN
    return ops.logical_or(ops.logical_and(listed, real), _allows_all(allow))


def _among(ids: Tensor, lists: Tensor) -> Tensor:
    return ops.logical_and(ops.any(ids[:, :, None] == lists[:, None, :], axis=2), ids > UNKNOWN)
