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
    """[items, items] weights, each row divided by the root of its item's count."""

    def __init__(self, users: Array, items: Array, size: int) -> None:
        users, items = users[:MAX_EVENTS], items[:MAX_EVENTS]
        self._counts = np.maximum(np.bincount(items, minlength=size), 1).astype(np.float32)

        def at(distance: int) -> sparse.csr_array:
            same = users[distance:] == users[:-distance]
            weights = np.full(same.sum(), DECAY ** (distance - 1), np.float32)
            pairs = items[:-distance][same], items[distance:][same]
            return sparse.csr_array((weights, pairs), shape=(size, size))

        damping, direct = sparse.diags_array(self._counts**-0.5), at(1)
        forward = sum(map(at, range(2, REACH + 1)), direct)
        self.follows = damping @ direct
        self.near = damping @ (forward + 0.5 * forward.T)  # Coming before counts half.

    def neighbours(self, count: int) -> tuple[Array, Array]:
        """Return each item's closest items, [items, count], and [items, count, 2] strengths.

        The strengths are `near`, discounted for the neighbour's popularity, and `follows`.
        """
        near = self.near.tocoo()
        closeness = near.data * self._counts[near.col] ** -0.25
        # A positive float's bits order as it does, so one sort of integers ranks every row.
        order = np.argsort(
            (near.row.astype(np.int64) << 32) - closeness.view(np.int32), stable=True
        )
        ranks = np.arange(len(order)) - self.near.indptr[near.row[order]]
        kept, ranks = order[ranks < count], ranks[ranks < count]
        rows, columns = near.row[kept], near.col[kept]
        neighbours = np.zeros((len(self._counts), count), np.int32)
        strengths = np.zeros((*neighbours.shape, 2), np.float32)
        neighbours[rows, ranks], strengths[rows, ranks, 0] = columns, closeness[kept]
        if len(kept):
            strengths[rows, ranks, 1] = self.follows[rows, columns]
        return neighbours, strengths
