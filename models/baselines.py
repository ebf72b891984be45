"""Recommenders that only count. A model that cannot beat them is not worth serving."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]
# Maps [B, n] histories, padded at the start, to [B, items] scores.
Baseline = Callable[[Array], Array]

REACH = 10  # Events this far apart still occur together.
DECAY = 0.75  # The weight of each further step, between events and back through a history.
MAX_EVENTS = 5_000_000  # Co-occurrence is counted over this many, which bounds its memory.


def cooccurrence(users: Array, items: Array, size: int) -> sparse.csr_array:
    """Return [items, items] weights: how often, and how closely, one item follows another.

    Events come grouped by user and in order. Preceding counts half as much as following.
    """
    users, items = users[:MAX_EVENTS], items[:MAX_EVENTS]
    forward = sparse.csr_array((size, size), dtype=np.float32)
    for distance in range(1, REACH + 1):
        same = users[distance:] == users[:-distance]
        weights = np.full(same.sum(), DECAY ** (distance - 1), np.float32)
        pairs = items[:-distance][same], items[distance:][same]
        forward += sparse.csr_array((weights, pairs), shape=(size, size))
    damping = np.maximum(np.bincount(items, minlength=size), 1).astype(np.float32) ** -0.5
    return sparse.csr_array(sparse.diags_array(damping) @ (forward + 0.5 * forward.T))


def baselines(users: Array, items: Array, recent_shares: Array) -> dict[str, Baseline]:
    """Return the baselines for the events of one period. Popularity breaks their ties."""
    size = len(recent_shares)
    counts = np.bincount(items, minlength=size).astype(np.float32)
    together = cooccurrence(users, items, size)
    tie_break = 1e-4 * counts / counts.max()

    def bag(history: Array, weights: Array) -> sparse.csr_array:
        rows, columns = np.nonzero(history)
        entries = weights.astype(np.float32)[columns], (rows, history[rows, columns])
        return sparse.csr_array(entries, shape=(len(history), size))

    def by_cooccurrence(history: Array) -> Array:
        last = history[:, -REACH:]
        return (bag(last, DECAY ** np.arange(last.shape[1])[::-1]) @ together).toarray() + tie_break

    def own_frequent(history: Array) -> Array:
        return bag(history, np.ones(history.shape[1])).toarray() + 5000 * tie_break

    return {
        "popular": lambda history: np.tile(counts, (len(history), 1)),
        "recently_popular": lambda history: np.tile(recent_shares, (len(history), 1)),
        "cooccurrence": by_cooccurrence,
        "own_frequent": own_frequent,
    }
