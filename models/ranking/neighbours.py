"""Each item's few neighbours: those that occur near it, and some of its own brand."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from models.ranking.cooccurrence import Cooccurrence, Pairs, strongest
from models.settings import PADDING, UNKNOWN
from models.types import Array

# Each item has this many by co-occurrence, or fewer where the export would grow too large.
MAX_CLOSEST, MIN_CLOSEST, MAX_PAIRS = 32, 4, 8_000_000


class Neighbours(NamedTuple):
    """[items, K] arrays. The counts are `Pairs`', over the roots of both items' own counts."""

    items: NDArray[np.int32]  # Padding fills a short row.
    next: NDArray[np.float32]
    after: NDArray[np.float32]
    before: NDArray[np.float32]
    together: NDArray[np.float32]


def find_neighbours(
    users: Array, items: Array, brands: Array, sales: Array, new: Array, steps: Array | None = None
) -> Neighbours:
    """Return each item's closest items, its brand's best by `sales`, and its brand's `new` ones.

    `users`, `items` and `steps` are events, as `Cooccurrence` takes them. The other arrays have a
    row for each item.
    """
    count = int(np.clip(MAX_PAIRS // len(brands), MIN_CLOSEST, MAX_CLOSEST))
    # A user with many events says less about each pair of them.
    lengths = np.bincount(users)
    weights = np.maximum(lengths, 1) ** -0.5
    weights /= np.average(weights, weights=lengths)
    together = Cooccurrence(users, items, len(brands), steps, weights.astype(np.float32))
    of_brand = (
        group_leaders(brands, sales, count // 2),
        group_leaders(brands, 1.0 * new, count // 4),
    )
    blocks = list(together.blocks(partial(_of_block, together.counts, of_brand, count)))
    width = max(1, *(np.count_nonzero(block[0], axis=1).max() for block in blocks))
    return Neighbours(
        *(np.vstack([p[:, :width] for p in parts]) for parts in zip(*blocks, strict=True))
    )


def _of_block(counts: Array, of_brand: tuple[Array, ...], count: int, pairs: Pairs) -> list[Array]:
    """Return the fields of `Neighbours` for the items of `pairs`."""
    closest = _closest(pairs.near, counts, count)
    found = _distinct(np.hstack([closest, *(part[pairs.items] for part in of_brand)]))
    damping = (counts[pairs.items, None] * counts[found]) ** -0.5
    counted = pairs.next, pairs.after, pairs.before, pairs.together
    return [found, *(_look_up(matrix, found) * damping for matrix in counted)]


def _closest(near: sparse.csr_array, counts: Array, count: int) -> Array:
    """Return [rows, count]: the nearest items, discounted for their popularity, or padding."""
    discounted = near.copy()
    discounted.data *= counts[near.indices] ** -0.25
    rows, ranks, columns, _ = strongest(discounted, count)
    closest = np.zeros((near.shape[0], count), np.int32)
    closest[rows, ranks] = columns
    return closest


def _look_up(matrix: sparse.csr_array, columns: Array) -> Array:
    """Return each row's values in its own [rows, K] columns."""
    matrix.sort_indices()
    rows = np.repeat(np.arange(len(columns)), columns.shape[1])
    return matrix[rows, columns.ravel()].reshape(columns.shape)


def group_leaders(groups: Array, appeal: Array, count: int) -> Array:
    """Return [items, count]: the most appealing items of each item's group, if it has one."""
    order = np.lexsort((-appeal, groups)).astype(np.int32)
    places = np.searchsorted(groups[order], groups)[:, None] + np.arange(count)
    leaders = np.append(order, np.int32(PADDING))[np.minimum(places, len(order))]
    fits = (groups[leaders] == groups[:, None]) & (groups[leaders] > UNKNOWN)
    return np.where(fits & (appeal[leaders] > 0), leaders, PADDING)


def _distinct(items: Array) -> Array:
    """Return each row's distinct items, then padding."""
    items = np.sort(items, axis=1)
    items[:, 1:] *= items[:, 1:] != items[:, :-1]
    return np.sort(items, axis=1)[:, ::-1]
