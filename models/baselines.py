"""Recommenders that only count. A model that cannot beat them is not worth serving."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from models.cooccurrence import DECAY, REACH, Cooccurrence

Array = NDArray[Any]


class Baseline(NamedTuple):
    """An item's score is what it has for everyone, plus what the history gives to a few."""

    common: Array  # [items]
    personal: Callable[
        [Array], sparse.csr_array
    ]  # From [B, n], padded at the start, to [B, items].


def baselines(users: Array, items: Array, recent_shares: Array) -> dict[str, Baseline]:
    """Return the baselines for the events of one period. Popularity breaks their ties."""
    size = len(recent_shares)
    counts = np.bincount(items, minlength=size).astype(np.float32)
    near = Cooccurrence(users, items, size).near()
    tie_break = 1e-4 * counts / counts.max()

    def nothing(history: Array) -> sparse.csr_array:
        return bag(history[:, :0], size)

    return {
        "popular": Baseline(counts, nothing),
        "recently_popular": Baseline(recent_shares, nothing),
        "cooccurrence": Baseline(tie_break, lambda h: bag(h[:, -REACH:], size, DECAY) @ near),
        "own_frequent": Baseline(5000 * tie_break, lambda history: bag(history, size)),
    }


def bag(history: Array, size: int, decay: float = 1.0) -> sparse.csr_array:
    """Return [B, size] counts of the histories' items, each faded for its steps from the end."""
    rows, columns = np.nonzero(history)
    weights = (decay ** (history.shape[1] - 1 - columns)).astype(np.float32)
    return sparse.csr_array((weights, (rows, history[rows, columns])), shape=(len(history), size))
