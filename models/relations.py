"""Each item's few related items, and how they are related. The blend weighs these ties."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from models.cooccurrence import Cooccurrence
from models.settings import PADDING, UNKNOWN

Array = NDArray[Any]

TIES = (
    "after",
    "after_root",
    "before",
    "before_root",
    "next",
    "same_brand",
    "same_small_brand",
    "same_intent",
    "same_brand_and_intent",
    "related",
)


class Relations(NamedTuple):
    neighbours: NDArray[np.int32]  # [items, K] Padding fills a short row.
    ties: NDArray[np.float32]  # [items, K, TIES]


def relate(
    users: Array, items: Array, intents: Array, brands: Array, sales: Array, new: Array, count: int
) -> Relations:
    """Relate each item to the `count` that occur nearest it, and to some of its own brand.

    Those are the brand's best by `sales`, and some that are `new`. `users` and `items` are events,
    grouped by user and in order. The other arrays have a row for each item.
    """
    # A user with many events says less about each pair of them.
    weights = np.bincount(users)[users] ** -0.5
    together = Cooccurrence(users, items, len(intents), weights / weights.mean())
    siblings = _leaders(brands, sales, count // 2), _leaders(brands, 1.0 * new, count // 4)
    neighbours = _distinct(np.hstack([together.closest(count), *siblings]))
    own = np.broadcast_to(np.arange(len(intents), dtype=np.int32)[:, None], neighbours.shape)
    damping = (together.counts[own] * together.counts[neighbours]) ** -0.5

    def look_up(matrix: sparse.csr_array, rows: Array, columns: Array) -> Array:
        matrix.sort_indices()
        return matrix[rows.ravel(), columns.ravel()].reshape(rows.shape) * damping

    after = look_up(together.forward, own, neighbours)
    before = look_up(together.forward, neighbours, own)
    brand, intent = ((x[own] == x[neighbours]) & (x[own] > UNKNOWN) for x in (brands, intents))
    ties = {
        "after": after,
        "after_root": np.sqrt(after),
        "before": before,
        "before_root": np.sqrt(before),
        "next": look_up(together.direct, own, neighbours),
        "same_brand": brand,
        "same_small_brand": brand / np.sqrt(np.bincount(brands), dtype=np.float32)[brands, None],
        "same_intent": intent,
        "same_brand_and_intent": brand & intent,
        "related": np.ones_like(brand),
    }
    stacked = np.stack([ties[name] for name in TIES], axis=2, dtype=np.float32)
    stacked[neighbours == PADDING] = 0
    return Relations(neighbours, stacked)


def _leaders(groups: Array, appeal: Array, count: int) -> Array:
    """Return [items, count]: the most appealing items of each item's group, if it has one."""
    order = np.lexsort((-appeal, groups)).astype(np.int32)
    places = np.searchsorted(groups[order], groups)[:, None] + np.arange(count)
    leaders = np.append(order, np.int32(PADDING))[np.minimum(places, len(order))]
    fits = (groups[leaders] == groups[:, None]) & (groups[leaders] > UNKNOWN)
    return np.where(fits & (appeal[leaders] > 0), leaders, PADDING)


def _distinct(items: Array) -> Array:
    """Return each row's distinct items, then padding, in as few columns as hold them."""
    items = np.sort(items, axis=1)
    items[:, 1:] *= items[:, 1:] != items[:, :-1]
    width = max(1, np.count_nonzero(items, axis=1).max())
    return np.ascontiguousarray(np.sort(items, axis=1)[:, ::-1][:, :width])
