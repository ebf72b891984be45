"""The negatives of each objective, for one head. They come from the fitted period only."""

import numpy as np

from models.tfrs import tfrs
from preprocessing.arrays import Array

_GROUP, _MIN_GROUPS = 4, 64  # Negatives that share an intent, and the fewest intents for that.
_REDRAWS = 16  # Even a user who has seen half of the items then lacks one negative in 65,536.


class Everything:
    """Every id that has events."""

    shared = True
    groups: int | None = None  # After this many negatives, their intents repeat.
    corrections: Array | None = None

    def __init__(self, counts: Array) -> None:
        self.ids = np.flatnonzero(counts).astype(np.int32)

    def draw(self, random: np.random.Generator, users: Array) -> Array:
        """Return negatives for [steps, N] users: [steps, K] if shared, else [steps, N, K]."""
        return np.tile(self.ids, (len(users), 1))


class Sampled(Everything):
    """One set for each step, drawn in proportion to count ** power.

    With each id's `intents`, only `groups` intents are drawn, and then as many ids of each.
    """

    def __init__(
        self, counts: Array, count: int, power: float, intents: Array | None = None
    ) -> None:
        super().__init__(counts)
        self.count, self._groups = count, count
        if intents is not None and count >= _MIN_GROUPS * _GROUP and count % _GROUP == 0:
            self.groups = self._groups = count // _GROUP
            self.ids = self.ids[np.argsort(intents[self.ids], stable=True)]
            self._intents = intents[self.ids]
        weights = counts[self.ids] ** float(power)
        self._cumulative = np.cumsum(weights) / weights.sum()
        # TFRS clips probabilities at 1e-6, which a large catalogue is below. A common factor
        # cancels in the softmax, so pass each one relative to the largest.
        relative = (weights / weights.max()).astype(np.float32)
        correct = tfrs.layers.loss.SamplingProbablityCorrection()
        self.corrections = np.zeros(len(counts), np.float32)
        self.corrections[self.ids] = correct(np.zeros_like(relative), relative)

    def draw(self, random: np.random.Generator, users: Array) -> Array:
        places = self._places(_stratified(random, len(users), self._groups))
        if not self.groups:
            return self.ids[places]
        intents, bounds = self._intents[places], np.append(0, self._cumulative)
        first, end = (self._intents.searchsorted(intents, side) for side in ("left", "right"))
        shares = _stratified(random, places.size, _GROUP).reshape(*places.shape, _GROUP)
        points = bounds[first, None] + shares * (bounds[end] - bounds[first])[..., None]
        places = self._places(points).clip(first[..., None], end[..., None] - 1)
        return self.ids[places].swapaxes(1, 2).reshape(len(users), self.count)

    def _places(self, points: Array) -> Array:
        return np.searchsorted(self._cumulative[:-1], points)


def _stratified(random: np.random.Generator, rows: int, count: int) -> Array:
    """Return one point from each of `count` equal parts of [0, 1], which spares duplicates."""
    return (np.arange(count) + random.random((rows, count))) / count


class Unseen(Everything):
    """Each query's own, uniform over the ids that its user has no event with."""

    shared = False

    def __init__(self, counts: Array, count: int, users: Array, ids: Array) -> None:
        super().__init__(counts)
        self.count, self._stride = count, np.int64(len(counts))
        self._seen = np.unique(users * self._stride + ids)
        # Most draws are unseen, and a flag at a hash of the pair shows that without a search.
        self._may_be_seen = np.zeros(min(16 * len(self._seen) + 1, 2**27 - 1), bool)
        self._may_be_seen[self._seen % len(self._may_be_seen)] = True

    def draw(self, random: np.random.Generator, users: Array) -> Array:
        """A user may have seen nearly everything: what stays undrawn is padding."""
        owners = np.repeat(users.ravel(), self.count)
        drawn, open_ = np.zeros(len(owners), np.int32), np.arange(len(owners))
        for _ in range(_REDRAWS):
            ids = self.ids[random.integers(len(self.ids), size=len(open_))]
            keys = owners[open_] * self._stride + ids
            seen = self._may_be_seen[keys % len(self._may_be_seen)]
            seen[seen] = self._seen[np.searchsorted(self._seen[:-1], keys[seen])] == keys[seen]
            drawn[open_[~seen]], open_ = ids[~seen], open_[seen]
        return drawn.reshape(*users.shape, self.count)
