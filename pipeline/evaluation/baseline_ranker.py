"""Ranks the whole catalogue by a baseline, touching only the items that a history moves."""

import numpy as np

from models.baselines import Baseline, bag
from models.catalogue import Catalogue
from models.events import Events
from models.settings import PADDING
from preprocessing.arrays import Array


class SparseRanker:
    """Gives what `rank_targets` and a top-k would for the baseline's [B, items] scores."""

    def __init__(self, baseline: Baseline, catalogue: Catalogue) -> None:
        self._personal = baseline.added
        self._common = np.where(catalogue.recommendable, baseline.common, -np.inf).astype(
            np.float32
        )
        self._best_first = np.argsort(-self._common, kind="stable")
        self._ascending = self._common[self._best_first[::-1]]

    def __call__(
        self, events: Events, left_out: Array, cases: Array, targets: Array, k: int
    ) -> tuple[Array, Array]:
        """Return the ranks of the targets, and [B, k] best items, without [B, n] `left_out` ones.

        `cases` is in ascending order.
        """
        history, size = events["items"], len(self._common)
        personal, seen = self._personal(events), bag(left_out, size)
        scores, worst = self._common.copy(), np.empty(len(targets))
        top, firsts = (
            np.zeros((len(history), k), np.int32),
            cases.searchsorted(range(len(history) + 1)),
        )
        for row in range(len(history)):
            cells = slice(*personal.indptr[row : row + 2])
            lifted, out = personal.indices[cells], seen.indices[slice(*seen.indptr[row : row + 2])]
            # `scores` is changed in place for this row, and restored below.
            scores[out] = -np.inf
            kept = scores[lifted] > -np.inf
            moved = np.concatenate([out, lifted[kept]])
            before = self._common[moved]
            scores[lifted] += personal.data[cells]
            after = scores[moved]
            for place in range(firsts[row], firsts[row + 1]):
                own = scores[targets[place]]
                change = np.count_nonzero(after >= own) - np.count_nonzero(before >= own)
                ahead = size - self._ascending.searchsorted(own) + change
                worst[place] = ahead if own > -np.inf else np.inf
            if k:
                best = self._best(scores, moved, after, k + len(out))[:k]
                top[row, : len(best)] = np.where(scores[best] > -np.inf, best, PADDING)
            scores[moved] = before
        return worst, top

    def _best(self, scores: Array, moved: Array, values: Array, count: int) -> Array:
        """The best items are among those that the history raised and those best for everyone."""
        if len(moved) > count:
            moved = moved[values >= np.partition(values, -count)[-count]]
        items = np.union1d(moved, self._best_first[:count])
        return items[np.argsort(-scores[items], kind="stable")]
