"""Ranks the whole catalogue by a baseline, touching only the items that a history moves."""

import numpy as np

from models.baselines import Baseline, bag
from models.catalogue import Catalogue
from models.events import Events
from models.settings import PADDING
from preprocessing.arrays import Array

_NO_CHANGE = np.float32(1e-37)  # Stands for 0, which a sparse sum would drop.


class SparseRanker:
    """Gives what `rank_targets` and a top-k would for the baseline's [B, items] scores.

    B · items must be under 2³².
    """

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
        size, out = len(self._common), left_out != PADDING
        # The best items are among those that the history raised and those best for everyone.
        leaders = self._best_first[: (k + out.sum(axis=1).max()) * (k > 0)]
        listed = np.hstack([left_out, np.broadcast_to(leaders, (len(out), len(leaders)))])
        changes = np.repeat([-np.inf, _NO_CHANGE], [out.shape[1], len(leaders)])
        moved = self._personal(events) + bag(listed, size, changes)
        moved.data[moved.data == _NO_CHANGE] = 0
        rows, starts = np.repeat(np.arange(len(out)), np.diff(moved.indptr)), moved.indptr
        before = self._common[moved.indices]
        after = np.sort(_keys(rows, before + moved.data) * size + moved.indices.astype(np.uint64))

        # A target's rank for everyone changes by the moved items that pass it, either way.
        own = self._common[targets] + moved[cases, targets]
        last = _keys(cases, own)
        passing = after.searchsorted((last + 1) * size)
        passing -= np.sort(_keys(rows, before)).searchsorted(last, side="right")
        ranks = np.where(own > -np.inf, size - self._ascending.searchsorted(own) + passing, np.inf)

        places = starts[:-1, None] + np.arange(k)
        keys, items = np.divmod(np.append(after, np.uint64(0))[places.clip(max=len(after))], size)
        qualifies = keys != _keys(np.arange(len(out))[:, None], np.full(1, -np.inf, np.float32))
        return ranks, (items * (qualifies & (places < starts[1:, None]))).astype(np.int32)


def _keys(rows: Array, scores: Array) -> Array:
    """Return integers that sort by row, and within it from the highest float32 score down."""
    bits = (np.float32(0) - scores).view(np.int32)
    ascending = (bits ^ (bits >> 31 | np.int32(-(2**31)))).view(np.uint32)
    return rows.astype(np.uint64) << 32 | ascending
