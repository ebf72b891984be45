"""What the model knows of an item before anyone buys it: its title, or the catalogue's vector."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from models.content.cosines import Vectors
from models.content.nearest import nearest
from models.content.titles import main_words, word_weights
from models.types import Array

TITLE_WORDS = 8  # A title's other words are common ones, which say little.
VECTOR_AXES = 16  # The principal axes that stand in for words.
_AXES_SAMPLE = 20_000  # Vectors. More would not turn the main axes.
# Each item has this many neighbours with events, or fewer where the export would grow too large,
# and half as many new ones.
MAX_ALIKE, MIN_ALIKE, MAX_PAIRS = 20, 4, 4_000_000


class Words(NamedTuple):
    """[items, W] each: an item's main words, and their weights."""

    ids: Array  # From 1. Zeros fill a short row.
    weights: Array

    @property
    def table_size(self) -> int:
        return int(self.ids.max()) + 1


class Alike(NamedTuple):
    """[items, K] each: the nearest items with events, and from `first_new` on the nearest new."""

    items: Array  # Each part is best first. Padding fills it.
    cosines: Array
    first_new: int

    def best(self, count: int) -> Array:
        """Return the first `count` items of each part."""
        return np.hstack([part[:, :count] for part in np.hsplit(self.items, [self.first_new])])


class Content:
    """Items' words and neighbours. Each is worked out when it is first read.

    Args:
        source: Each item's title, or [items, d] unit vectors. An item without has null or zeros.
        sales: How well each item sells. It is 0 for an item with no events.
        new: Which items with no events may be recommended.
    """

    def __init__(self, source: pa.ChunkedArray | Array, sales: Array, new: Array) -> None:
        self._source, self._sales, self._new = source, sales, new

    @cached_property
    def words(self) -> Words:
        vectors = self._vectors
        if isinstance(vectors, np.ndarray):
            return self._along_axes(vectors)
        return Words(*main_words(vectors, TITLE_WORDS))

    def words_of(self, later: "Content", items: Array) -> Words:
        """Return the words of some of a later catalogue's items, numbered as `words` has them."""
        if isinstance(later._source, np.ndarray):
            return self._along_axes(later._source[items])
        titles = pa.concat_tables(
            pa.table([x], ["title"]) for x in (self._source, later._source.take(items))
        )[0]
        known = len(self._source)
        return Words(*main_words(word_weights(titles, known)[known:], TITLE_WORDS))

    def _along_axes(self, vectors: Array) -> Words:
        """Return the coordinates of vectors on this catalogue's principal axes."""
        described = np.flatnonzero(self._source.any(axis=1))
        sample = self._source[np.random.default_rng(0).permutation(described)[:_AXES_SAMPLE]]
        centre, present = sample.mean(axis=0), np.asarray(vectors.any(axis=1))
        axes = np.linalg.eigh((sample - centre).T @ (sample - centre))[1][:, ::-1][:, :VECTOR_AXES]
        ids = np.arange(1, 1 + axes.shape[1], dtype=np.int32) * present[:, None]
        return Words(ids, (vectors @ axes - centre @ axes) * present[:, None])

    @cached_property
    def alike(self) -> Alike:
        count = int(np.clip(MAX_PAIRS // len(self._new), MIN_ALIKE, MAX_ALIKE))
        # Among equal titles the best seller comes first, and then chance decides, never the id.
        shuffled = np.random.default_rng(0).permutation(len(self._new))
        order = shuffled[np.argsort(-self._sales[shuffled], stable=True)]
        sold = nearest(self._vectors, order[self._sales[order] > 0], count)
        new = nearest(self._vectors, order[self._new[order]], count // 2)
        return Alike(np.hstack([sold[0], new[0]]), np.hstack([sold[1], new[1]]), count)

    @cached_property
    def _vectors(self) -> Vectors:
        source = self._source
        return source if isinstance(source, np.ndarray) else word_weights(source)
