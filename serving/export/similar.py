"""Each item's nearest items, by the cosine of their learned vectors."""

import numpy as np
import tensorflow as tf

from models.catalogue import Catalogue
from models.indexing import pick
from models.layers.table import constant
from models.recommender import Recommender
from models.settings import PADDING
from models.tfrs import tfrs
from models.types import Tensor


class SimilarItems:
    """An exact index of `count` items. Only an available item is a match.

    One with no learned vector neither has nor is a match.
    """

    def __init__(self, model: Recommender, catalogue: Catalogue) -> None:
        self._vectors = model.output_items
        learned = catalogue.known_items & np.asarray(self._vectors()).any(axis=1)
        if catalogue.learned_items is not None:
            learned &= catalogue.learned_items
        # The index settles a tie by position, so the more popular item comes first.
        by_popularity = np.argsort(-catalogue.popularity, kind="stable").astype(np.int32)
        items = by_popularity[(learned & catalogue.available)[by_popularity]]
        self.count, self._learned = len(items), constant(learned, "bool")
        self.most_matches = min(self.count, max(int(learned.sum()) - 1, 0))
        self._index = tfrs.layers.factorized_top_k.BruteForce().index(
            self._directions(items), tf.constant(items)
        )

    def top(self, items: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        """Return the k nearest others of [B] items and their cosines, or padding and zeros."""
        cosines, nearest = self._index(self._directions(items), k=tf.minimum(k + 1, self.count))
        # An unavailable item has every item in the index as a match, and any other one fewer.
        real = nearest != items[:, None]
        nearest, cosines = tf.where(real, nearest, PADDING), tf.where(real, cosines, 0.0)
        # The item itself need not come first, since another may have the same direction.
        others = tf.math.top_k(tf.cast(real, tf.int32), k).indices
        learned = tf.gather(tf.convert_to_tensor(self._learned), items)[:, None]
        nearest, cosines = pick(nearest, others), pick(cosines, others)
        return tf.where(learned, nearest, PADDING), tf.where(learned, cosines, 0.0)

    def _directions(self, items: Tensor) -> Tensor:
        return tf.math.l2_normalize(self._vectors(items), axis=1)
