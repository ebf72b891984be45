"""Which items occur together, counted over events that are grouped by user and in order.

A long log has too many distinct pairs to hold. So the counts are made for a few items at a time,
each from all of its events, and callers keep only the strongest.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from models.spreading import spread
from models.types import Array

REACH = 10  # Steps with fewer events than this between them still occur together.
DECAY = 0.75  # The weight of each event between them.
BLOCK_EVENTS = 2**17  # Counted at once. Each makes up to 2 × REACH pairs.
MAX_PARTNERS = 100  # A larger basket is sampled, since its pairs grow with the square of its size.
# By the number of events between two steps.
_FADING = np.append(np.float32(DECAY) ** np.arange(REACH, dtype=np.float32), np.float32(0))


class Pairs(NamedTuple):
    """Weighted counts, [len(items), all items], of the column's item beside the row's."""

    items: slice  # Whose rows these are.
    next: sparse.csr_array  # It was in the very next step.
    after: sparse.csr_array  # It came later, within reach.
    before: sparse.csr_array
    together: sparse.csr_array  # It was in the same basket.
    near: sparse.csr_array  # All of these, divided by the root of the row's item's count.


class Cooccurrence:
    """Counts pairs of events. Each event of a basket of n weighs 1 / √n, wherever it stands.

    Args:
        users, items: Of each event.
        size: The number of items.
        steps: Each event's step, numbered from 0 through the log. By default, each has its own.
        weights: One for each user. A pair counts as much as its user.
    """

    def __init__(
        self,
        users: Array,
        items: Array,
        size: int,
        steps: Array | None = None,
        weights: Array | None = None,
    ) -> None:
        self._steps = np.arange(len(items), dtype=np.int32) if steps is None else steps
        # What needs the largest working arrays comes first, while little else is held.
        bounds = np.append(np.int32(0), np.bincount(self._steps).cumsum().astype(np.int32))
        self._blocks = _cut_items(items, np.diff(bounds)[self._steps], size)
        counts = np.bincount(items, minlength=size)
        self.counts = np.maximum(counts, 1).astype(np.float32)
        self._by_item, self._starts = _group_by_item(items), np.append(0, counts.cumsum())
        self._opens, self._closes = _lay_out(bounds, users[bounds[:-1]])
        self._weights = None if weights is None else weights[users[bounds[:-1]]]
        self._partners = _sample_partners(items, self._steps, bounds, size)

    def blocks(self, reduce: Callable[[Pairs], Any] | None = None) -> Iterator[Any]:
        """Yield the `Pairs` of every item, in order of item, or what `reduce` keeps of them.

        `reduce` runs where the block is counted, which may be another machine.
        """
        return spread(partial(self._block, reduce), self._blocks)

    def _block(self, reduce: Callable[[Pairs], Any] | None, items: slice) -> Any:
        later = np.arange(1, REACH + 1, dtype=np.int32)
        after, before = self._count(items, later), self._count(items, -later)
        together = self._together(items)
        either = after + 0.5 * before + 1.5 * together  # Coming before counts half.
        near = sparse.diags_array(self.counts[items] ** -0.5) @ either
        pairs = Pairs(items, self._count(items, later[:1]), after, before, together, near)
        return reduce(pairs) if reduce else pairs

    def _together(self, items: slice) -> sparse.csr_array:
        """Count the other items of the items' own baskets."""
        counts = self._count(items, np.zeros(1, np.int32))
        rows = np.repeat(np.arange(items.start, items.stop), np.diff(counts.indptr))
        counts.data[counts.indices == rows] = 0
        counts.eliminate_zeros()
        return counts

    def _count(self, items: slice, distances: Array) -> sparse.csr_array:
        """Add up the events that lie this many steps from each event of the items."""
        starts = self._starts[items.start : items.stop + 1]
        shape = items.stop - items.start, self._partners.shape[0]
        total = sparse.csr_array((shape[0], len(self.counts)), dtype=np.float32)
        for start in range(starts[0], starts[-1], 2 * BLOCK_EVENTS):  # One item may have many more.
            stop = min(start + 2 * BLOCK_EVENTS, starts[-1])
            steps = self._steps[self._by_item[start:stop]]
            bounds = (starts.clip(start, stop) - start) * len(distances)
            others = (steps[:, None] + distances).clip(0, shape[1] - 1)
            cells = self._worth(steps, distances).ravel(), others.ravel(), bounds.astype(np.int32)
            listed = sparse.csr_array(cells, shape)
            listed.eliminate_zeros()
            total += listed @ self._partners
        return total

    def _worth(self, steps: Array, distances: Array) -> Array:
        """Return [steps, distances]: what an event in a step is worth to the one that far away."""
        opens, closes = self._opens[steps + REACH, None], self._closes[steps + REACH, None]
        # Adjoining steps are read as one row, which is faster than one at a time.
        firsts = steps + (REACH + distances.min())
        if distances[0] > 0:
            between = sliding_window_view(self._opens, len(distances))[firsts] - closes
        else:
            between = opens - sliding_window_view(self._closes, len(distances))[firsts][:, ::-1]
        worth = _FADING.take(between, mode="clip") / np.sqrt(closes - opens, dtype="f")
        return worth if self._weights is None else worth * self._weights[steps, None]


def _sample_partners(items: Array, steps: Array, bounds: Array, size: int) -> sparse.csr_array:
    """Return [steps, items]: the weights of each step's events. It takes `bounds` for its own."""
    sizes = np.diff(bounds)[steps]
    possible = np.arange(1, sizes.max(initial=0) + 1)
    chances = np.minimum(MAX_PARTNERS / possible, 1)
    weights = (possible**-0.5 / chances).astype(np.float32)[sizes - 1]
    crowded = np.flatnonzero(sizes > MAX_PARTNERS)
    crowded = crowded[np.lexsort((items[crowded], steps[crowded]))]
    weights[crowded] *= np.random.default_rng(0).random(len(crowded)) < chances[sizes[crowded] - 1]
    del sizes
    cells = weights, items.astype(np.int32), bounds
    partners = sparse.csr_array(cells, (len(bounds) - 1, size))
    partners.eliminate_zeros()
    return partners


def _lay_out(bounds: Array, users: Array) -> tuple[Array, Array]:
    """Return where each step opens and closes, on a line of events with users out of reach.

    REACH steps, also out of reach, pad each end.
    """
    is_first = np.diff(users, prepend=users[:1] - 1) != 0
    end = int(bounds[-1]) + REACH * (int(is_first.sum()) + 1)
    gaps = REACH * is_first.cumsum(dtype=np.int32 if end < 2**31 else np.int64)
    opens, closes = (
        np.pad(places + gaps, REACH, constant_values=(0, end))
        for places in (bounds[:-1], bounds[1:])
    )
    return opens, closes


def _group_by_item(items: Array) -> Array:
    """Return a stable `argsort`. Sorting integers that hold the index is many times as fast."""
    keys = np.left_shift(items, 32, dtype=np.int64)
    keys |= np.arange(len(items), dtype=np.int32)
    keys.sort()
    return keys.astype(np.int32)


def _cut_items(items: Array, sizes: Array, size: int) -> list[slice]:
    """Return runs of items that take about equally long. `sizes` are of each event's step."""
    # An event in a basket of 5 makes about as many pairs as one alone.
    work = np.bincount(items, sizes.clip(5, MAX_PARTNERS) / 5)
    earlier = np.append(0, work.cumsum())[:-1] // BLOCK_EVENTS
    firsts = np.flatnonzero(np.diff(earlier, prepend=-1)).tolist()
    return list(map(slice, firsts, [*firsts[1:], size]))


def strongest(matrix: sparse.csr_array, limits: Array | int) -> tuple[Array, Array, Array, Array]:
    """Return the row, rank, column and value of each row's largest `limits` positive cells."""
    cells = matrix.tocoo()
    # A positive float's bits order as it does, so one sort of integers ranks every row.
    order = np.argsort((cells.row.astype(np.int64) << 32) - cells.data.view(np.int32), stable=True)
    ranks = np.arange(len(order)) - matrix.indptr[cells.row]
    kept = ranks < np.broadcast_to(limits, matrix.shape[:1])[cells.row]
    return cells.row[kept], ranks[kept], cells.col[order[kept]], cells.data[order[kept]]


def strongest_near(limits: Array, pairs: Pairs) -> sparse.csr_array:
    """Return `pairs.near` with at most `limits` cells in each item's row."""
    near = pairs.near
    if (np.diff(near.indptr) > limits[pairs.items]).any():
        rows, _, columns, values = strongest(near, limits[pairs.items])
        return sparse.csr_array((values, (rows, columns)), near.shape)
    return near
