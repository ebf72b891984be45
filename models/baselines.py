"""Recommenders that only count. A model that cannot beat them is not worth serving."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from models.cooccurrence import DECAY, REACH, Cooccurrence

Array = NDArray[Any]
# Maps [B, n] histories, padded at the start, to [B, items] scores.
Baseline = Callable[[Array], Array]


def baselines(users: Array, items: Array, recent_shares: Array) -> dict[str, Baseline]:
    """Return the baselines for the events of one period. Popularity breaks their ties."""
    size = len(recent_shares)
    counts = np.bincount(items, minlength=size).astype(np.float32)
    near = Cooccurrence(users, items, size).near()
    tie_break = 1e-4 * counts / counts.max()

    def bag(history: Array, weights: Array) -> sparse.csr_array:
        rows, columns = np.nonzero(history)
        entries = weights.astype(np.float32)[columns], (rows, history[rows, columns])
        return sparse.csr_array(entries, shape=(len(history), size))

    def by_cooccurrence(history: Array) -> Array:
        last = history[:, -REACH:]
        return (bag(last, DECAY ** np.arange(last.shape[1])[::-1]) @ near).toarray() + tie_break

    def own_frequent(history: Array) -> Array:
        return bag(history, np.ones(history.shape[1])).toarray() + 5000 * tie_break

    return {
        "popular": lambda history: np.tile(counts, (len(history), 1)),
        "recently_popular": lambda history: np.tile(recent_shares, (len(history), 1)),
        "cooccurrence": by_cooccurrence,
        "own_frequent": own_frequent,
    }
