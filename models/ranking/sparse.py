"""Values that only a few of each row's items have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from models.indexing import extent, flat_places, row_numbers, take
from models.types import Tensor

_MAX_TABLE_WIDTH = 2**17


class ItemValues(NamedTuple):
    """An item that is listed several times in a row has the sum of its values. Others have 0."""

    items: Tensor  # [B, M]
    values: Tensor  # [B, M, C]

    def add_to_all(self, logits: Tensor) -> Tensor:
        """Return [B, items] logits with the values, of which C is 1, added."""
        places = ops.ravel(flat_places(self.items, logits.shape[1]))
        added = ops.segment_sum(ops.ravel(self.values), places, ops.size(logits))
        return logits + ops.reshape(added, (-1, logits.shape[1]))

    def of(self, items: Tensor) -> Tensor:
        """Return the [B, K, C] values of [B, K] items."""
        both = ops.concatenate([self.items, items], axis=1)
        keys = ops.cast(row_numbers(both), "int64") * 2**31 + ops.cast(both, "int64")
        distinct, groups = ops.unique(keys, sorted=False, return_inverse=True)
        groups, listed = ops.reshape(groups, ops.shape(both)), extent(self.items, 1)
        values = ops.reshape(self.values, (-1, self.values.shape[2]))
        totals = ops.segment_sum(values, ops.ravel(groups[:, :listed]), ops.size(distinct))
        return take(totals, groups[:, listed:])

    def add_up(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each row's items in order, which are the first of their kind, and their totals."""
        negated, order = ops.top_k(-self.items, extent(self.items, 1))
        first = negated != ops.pad(negated, ((0, 0), (1, 0)), constant_values=1)[:, :-1]
        groups = ops.cumsum(ops.reshape(ops.cast(first, "int32"), (-1,))) - 1
        places = ops.ravel(flat_places(order, extent(order, 1)))
        values = take(ops.reshape(self.values, (-1, self.values.shape[2])), places)
        totals = ops.segment_sum(values, groups, ops.size(groups))
        return -negated, first, take(totals, ops.reshape(groups, ops.shape(order)))


class Lookup:
    """Finds the values of some [B, K] `items` in several `ItemValues`.

    In a small catalogue, a table of each item's place is several times as fast as hashing.
    """

    def __init__(self, items: Tensor, item_count: int) -> None:
        self.items, self._width = items, table_width(item_count)
        if self._width:
            cells, self._count = flat_places(items, item_count), ops.size(items)
            # Any other item's place is negative, and a segment sum leaves such values out.
            self._places = ops.segment_max(
                ops.arange(self._count, dtype="int32"),
                ops.ravel(cells),
                extent(items, 0) * item_count,
            )
            self._own = take(self._places, cells)  # The same for all copies of an item.

    def __call__(self, listed: ItemValues) -> Tensor:
        """Return [B, K, C] values."""
        if not self._width:
            return listed.of(self.items)
        places = take(self._places, ops.ravel(flat_places(listed.items, self._width)))
        values = ops.reshape(listed.values, (-1, listed.values.shape[2]))
        return take(ops.segment_sum(values, places, self._count), self._own)


def table_width(item_count: int) -> int:
    """Return how many numbers a `Lookup` holds for each row."""
    return item_count if item_count <= _MAX_TABLE_WIDTH else 0


def roots(values: Tensor, powers: Sequence[float]) -> Tensor:
    """Return `values ** (1 / powers)`, of which a CPU's own form is ten times as slow."""
    return ops.exp(ops.log(values) / np.array(powers, np.float32))
