"""Which items occur together, counted over events that are grouped by user and in order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]

REACH = 10  # Events this far apart still occur together.
DECAY = 0.75  # The weight of each further step between them.
MAX_EVENTS = 5_000_000  # Only this many are counted, which bounds memory.


class Cooccurrence:
    """[items, items] weights of the column's item coming after the row's.

    `direct` counts the very next event, and `forward` those within reach. With `weights`, one for
    each event, a pair counts as much as its later event.
    """

    def __init__(self, users: Array, items: Array, size: int, weights: Array | None = None) -> None:
        users, items = users[:MAX_EVENTS], items[:MAX_EVENTS]
        worth = (np.ones(len(items)) if weights is None else weights[:MAX_EVENTS]).astype("float32")
        self.counts = np.maximum(np.bincount(items, minlength=size), 1).astype(np.float32)

        def at(distance: int) -> sparse.csr_array:
            same = users[distance:] == users[:-distance]
            pairs = items[:-distance][same], items[distance:][same]
            values = worth[distance:][same] * DECAY ** (distance - 1)
            return sparse.csr_array((values, pairs), shape=(size, size))

        self.direct = at(1)
        self.forward = sum(map(at, range(2, REACH + 1)), self.direct)

    def near(self) -> sparse.csr_array:
        """Return both directions, each row divided by the root of its item's count."""
        either = self.forward + 0.5 * self.forward.T  # Coming before counts half.
        return sparse.diags_array(self.counts**-0.5) @ either

    def closest(self, count: int) -> Array:
        """Return [items, count]: the nearest items, discounted for their popularity, or padding."""
        matrix = self.near()
        near = matrix.tocoo()
        closeness = near.data * self.counts[near.col] ** -0.25
        # A positive float's bits order as it does, so one sort of integers ranks every row.
        order = np.argsort(
            (near.row.astype(np.int64) << 32) - closeness.view(np.int32), stable=True
        )
        ranks = np.arange(len(order)) - matrix.indptr[near.row[order]]
        kept, ranks = order[ranks < count], ranks[ranks < count]
        closest = np.zeros((len(self.counts), count), np.int32)
        closest[near.row[kept], ranks] = near.col[kept]
        return closest
