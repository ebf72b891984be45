"""Recommenders that only count. A model that cannot beat them is not worth serving."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise, starmap
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from models.events import Events
from models.ranking.cooccurrence import DECAY, REACH, Cooccurrence, strongest_near
from models.ranking.neighbours import group_leaders
from models.ranking.statistics import Statistics
from models.types import Array

# The co-occurrence baseline keeps about this many pairs (256 MB), shared out by the items' counts.
MAX_PAIRS = 2**25
MIN_PAIRS_PER_ITEM = 50
# With fewer terms than this for each history, a sparse product is quick however full it is.
DENSE_TERMS = 2**15
INTENT_LEADERS = 21  # The best sellers of an item's intent, of which it may itself be one.

# [B, items], dense where the histories move many of the items.
Added: TypeAlias = sparse.csr_array | Array


class Baseline(NamedTuple):
    """An item's score is what it has for everyone, plus what the history adds to it."""

    common: Array  # [items]
    personal: Callable[[Events], Added] | None = None  # Of [B, n] events.
    finds_new_items: bool = False
    reads_anchors: bool = False  # Whether it is given a cart's items in place of the history.

    def added(self, history: Events) -> Added:
        """Return what each history adds."""
        if self.personal:
            return self.personal(history)
        return bag(history["items"][:, :0], len(self.common))


def baselines(statistics: Statistics) -> dict[str, Baseline]:
    """Return the baselines for the events of one period. Popularity breaks their ties."""
    counts, size = statistics.counts.astype(np.float32), len(statistics.counts)
    together = Cooccurrence(statistics.users, statistics.items, size, statistics.steps)
    near, tie_break = _strongest_pairs(together), 1e-4 * counts / counts.max()

    found = {
        "popular": Baseline(counts),
        "recently_popular": Baseline(statistics.recent_shares),
        "cooccurrence": Baseline(tie_break, lambda history: _product(_faded(history, size), near)),
        # Popularity adds at most half a count, so it orders only items with equal counts.
        "own_frequent": Baseline(5000 * tie_break, lambda history: bag(history["items"], size)),
        "own_latest": Baseline(5000 * tie_break, lambda history: _latest(history, size)),
    }
    if statistics.content:
        items, cosines, _ = statistics.content.alike
        alike = bag(items, size, cosines)
        found["title_neighbours"] = Baseline(tie_break, lambda h: _faded(h, size) @ alike, True)
    return found


def placement_baselines(statistics: Statistics) -> dict[str, Baseline]:
    """Return the baselines that only carts and product pages have."""
    size, shares = len(statistics.counts), statistics.recent_shares
    baskets = statistics.basket_table.sign()
    baskets = baskets @ sparse.diags_array(np.maximum(baskets.sum(axis=0), 1) ** -0.5)
    by_item, tie_break = baskets.T.tocsr(), 1e-4 * shares

    def cosines(cart: Events) -> Added:
        return _product(bag(cart["items"], size) @ by_item, baskets)

    def of_intent(page: Events) -> sparse.csr_array:
        return bag(leaders[page["items"][:, 0]], size)

    leaders = group_leaders(statistics.attributes["intent"], shares, INTENT_LEADERS)
    return {
        "basket_cosine": Baseline(tie_break, cosines, reads_anchors=True),
        "same_intent": Baseline(shares, of_intent, reads_anchors=True),
    }


def _strongest_pairs(together: Cooccurrence) -> sparse.csr_array:
    """Return [items, items] closeness, without the weakest pairs of a long log."""
    limits = np.maximum(MAX_PAIRS * together.counts / together.counts.sum(), MIN_PAIRS_PER_ITEM)
    return sparse.vstack(list(together.blocks(partial(strongest_near, limits))), format="csr")


def _product(weights: sparse.csr_array, table: sparse.csr_array) -> Added:
    """Return `weights @ table`. A best seller's row can be nearly full, and then so is the sum."""
    terms = np.sum(table.indptr[weights.indices + 1] - table.indptr[weights.indices])
    if terms < weights.shape[0] * max(DENSE_TERMS, table.shape[1] // 8):
        return weights @ table
    spans = starmap(slice, pairwise(weights.indptr))
    return np.stack([weights.data[span] @ table[weights.indices[span]] for span in spans])


def bag(items: Array, size: int, weights: Array | float = 1.0) -> sparse.csr_array:
    """Return [B, size] sums of the weights of [B, n] items."""
    rows, columns = np.nonzero(items * (weights != 0))
    values = np.broadcast_to(np.float32(weights), items.shape)[rows, columns]
    return sparse.csr_array((values, (rows, items[rows, columns])), shape=(len(items), size))


def _ages(history: Events) -> Array:
    """Return [B, n]: how many events came in later steps."""
    real, steps = history["items"] > 0, np.maximum.accumulate(history["steps"], axis=1)
    later = real.sum(axis=1, keepdims=True) - real.cumsum(axis=1)
    closes = (np.diff(steps, append=0) != 0) | (steps == 0)
    return np.maximum.accumulate((later * closes)[:, ::-1], axis=1)[:, ::-1]


def _faded(history: Events, size: int) -> sparse.csr_array:
    """Return [B, size] counts of the latest items, each faded for the events after its step."""
    ages = _ages(history)
    return bag(history["items"], size, (ages < REACH) * DECAY ** ages.clip(max=REACH))


def _latest(history: Events, size: int) -> sparse.csr_array:
    """Return [B, size] whole numbers, which are higher for an item that was had more lately."""
    items, ages = history["items"][:, ::-1], _ages(history)[:, ::-1]
    newest = np.zeros(items.shape, bool)
    keys = np.arange(len(items))[:, None] * size + items
    newest.ravel()[np.unique(keys, return_index=True)[1]] = True
    return bag(items, size, newest * (ages.max(axis=1, keepdims=True, initial=0) + 1 - ages))
