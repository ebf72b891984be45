"""The score of a `similar` placement: how much an item is like the anchors."""

import numpy as np
from keras import ops

from models.catalogue import Catalogue
from models.indexing import extent, pick, take
from models.layers.table import constant
from models.ranking.sparse import ItemValues
from models.recommender import Recommender
from models.settings import PADDING
from models.types import Tensor

# The log score is SHARPNESS · (mean cosine of vectors + mean cosine of titles − 2), plus
# POPULARITY_WEIGHT · log of the item's share of recent events.
SHARPNESS, POPULARITY_WEIGHT = 4.0, 0.1


class Lookalikes:
    """Anchors are [B, m], as `read_anchors` returns them."""

    def __init__(self, model: Recommender, catalogue: Catalogue) -> None:
        self._vectors = model.output_items
        lengths = np.linalg.norm(self._vectors(), axis=1)
        learned = catalogue.known_items & (lengths > 0)
        if catalogue.learned_items is not None:
            learned &= catalogue.learned_items
        self._scales = constant(learned / np.maximum(lengths, 1e-6), "float32")
        # A new item is put level with the least popular of those that have events.
        shares = catalogue.popularity.astype(np.float64)
        least = shares[shares > 1e-15].min(initial=1.0)
        prior = POPULARITY_WEIGHT * np.log(np.maximum(shares, least)) - 2 * SHARPNESS
        self._prior = constant(np.where(catalogue.recommendable, prior, -np.inf), "float32")
        self._titles = None
        if content := catalogue.blend and catalogue.blend.statistics.content:
            items, cosines, _ = content.alike
            self._titles = constant(items, "int64"), constant(cosines, "float32")
            learned |= cosines.any(axis=1)
        self.comparable = constant(learned & catalogue.known_items, "bool")

    def log_scores(self, anchors: Tensor) -> Tensor:
        """Return [B, items], with −∞ for an item that is not recommendable."""
        real = ops.cast(anchors != PADDING, "float32")
        shares = SHARPNESS * real / ops.maximum(ops.sum(real, axis=1, keepdims=True), 1)
        query = ops.sum(self._directions(anchors) * shares[..., None], axis=1)
        scores = self._vectors.dot(query) * self._scales + self._prior
        if self._titles is None:
            return scores
        items, cosines = (take(table, anchors) for table in self._titles)
        shape = extent(anchors, 0), extent(anchors, 1) * items.shape[2]
        values = ops.reshape(cosines * shares[..., None], (*shape, 1))
        return ItemValues(ops.reshape(ops.cast(items, "int32"), shape), values).add_to_all(scores)

    def nearest_anchor(self, anchors: Tensor, items: Tensor) -> Tensor:
        """Return, for each of [B, K] items, the anchor that added most to its score."""
        gains = ops.matmul(self._directions(items), ops.swapaxes(self._directions(anchors), 1, 2))
        if self._titles is not None:
            alike, cosines = (take(table, anchors)[:, None] for table in self._titles)
            listed = ops.cast(alike, "int32") == items[..., None, None]
            gains += ops.sum(ops.where(listed, cosines, 0.0), axis=3)
        gains = ops.where(anchors[:, None] != PADDING, gains, -2.0)
        return ops.where(items != PADDING, pick(anchors, ops.argmax(gains, axis=2)), PADDING)

    def _directions(self, items: Tensor) -> Tensor:
        return self._vectors(items) * take(self._scales, items)[..., None]
