"""Ranks the whole catalogue by a baseline."""

import numpy as np
from scipy import sparse

from models.baselines import Baseline, bag
from models.catalogue import Catalogue
from models.events import Events
from models.settings import PADDING
from pipeline.evaluation.metrics import rank_targets
from preprocessing.arrays import Array, ranges, runs

_NO_CHANGE = np.float32(1e-37)  # Stands for 0, which a sparse sum would drop.
_SAMPLE_FACTOR = 32  # A larger sample of the best sellers leaves fewer items to sort.


class BaselineRanker:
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
        """Return the targets' ranks, and [B, k] best items, without [B, n] `left_out` ones."""
        added = self._personal(events)
        if not isinstance(added, np.ndarray):
            return self._rank_moved(added, left_out, cases, targets, k)
        scores = np.add(added, self._common, out=added)
        np.put_along_axis(scores, left_out, -np.inf, axis=1)
        return rank_targets(scores, cases, targets), _best(self._contenders(scores, k), k)

    def _contenders(self, scores: Array, k: int) -> sparse.csr_array:
        """Return the cells of [B, items] scores that can be among a row's best k."""
        # The k-th best of any items is a floor for the k-th best of all.
        sample = np.sort(scores[:, self._best_first[: _SAMPLE_FACTOR * k]], axis=1)
        floor = sample[:, -k:].min(axis=1, initial=np.inf).clip(np.finfo(np.float32).min)
        cells = np.divmod(np.flatnonzero(scores >= floor[:, None]), scores.shape[1])
        return sparse.csr_array((scores[cells], cells), scores.shape)

    def _rank_moved(
        self, added: sparse.csr_array, left_out: Array, cases: Array, targets: Array, k: int
    ) -> tuple[Array, Array]:
        """Do the same, touching only the few items that each history moves."""
        size, out = len(self._common), left_out != PADDING
        # The best items are among those that the history raised and those best for everyone.
        leaders = self._best_first[: (k + out.sum(axis=1).max()) * (k > 0)]
        listed = np.hstack([left_out, np.broadcast_to(leaders, (len(out), len(leaders)))])
        changes = np.repeat([-np.inf, _NO_CHANGE], [out.shape[1], len(leaders)])
        moved = added + bag(listed, size, changes)
        moved.data[moved.data == _NO_CHANGE] = 0
        own, before = self._common[targets] + moved[cases, targets], self._common[moved.indices]
        moved.data += before
        # A target's rank for everyone changes by the moved items that pass it, either way.
        spans = zip(
            moved.indptr[cases].tolist(), moved.indptr[cases + 1].tolist(), own, strict=True
        )
        passing = [
            np.count_nonzero(moved.data[start:end] >= score)
            - np.count_nonzero(before[start:end] >= score)
            for start, end, score in spans
        ]
        ranks = size - self._ascending.searchsorted(own) + np.array(passing)
        return np.where(own > -np.inf, ranks, np.inf), _best(moved, k)


def _best(scores: sparse.csr_array, k: int) -> Array:
    """Return each row's k highest columns, the lower of equal ones first, and then padding."""
    top, lengths = np.full((scores.shape[0], k), PADDING, np.int32), np.diff(scores.indptr)
    if not k:
        return top
    least = np.full(len(top), np.finfo(np.float32).min)
    for row in np.flatnonzero(lengths > 4 * k):  # A shorter row is quicker to sort whole.
        values = scores.data[scores.indptr[row] : scores.indptr[row + 1]]
        least[row] = max(least[row], np.partition(values, -k)[-k])
    places = np.flatnonzero(scores.data >= np.repeat(least, lengths))
    rows = scores.indptr.searchsorted(places, side="right") - 1
    items = scores.indices[places[np.lexsort((scores.indices[places], -scores.data[places], rows))]]
    columns = ranges(0, runs(rows)[1])
    top[rows[columns < k], columns[columns < k]] = items[columns < k]
    return top
