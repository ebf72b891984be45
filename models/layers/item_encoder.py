"""The item encoder: an item's vector is a sum of named parts."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from models.content.content import Words
from models.layers.table import SharedPart, Table, rows_of
from models.settings import Sizes
from models.types import Array, Tensor

_FOLDED_AT_ONCE = 2**15  # Items. Each part of a vector makes a copy of them.


class ItemTable(Table):
    """An item's own row, plus a vector for each of its attributes and of its title's main words.

    Rare items borrow what others taught those, and new items have nothing else. With `unit`, the
    sum is scaled to length 1.
    Keras files hold this class's name, so renaming it needs a migration.
    """

    def __init__(
        self, sizes: Sizes, width: int, deviation: float, unit: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(sizes, "items", width, deviation, **kwargs)
        self.first_rows, count = {}, 0  # Where each attribute's values start in `attribute_rows`.
        for name, values in sizes.attributes:
            self.first_rows[name], count = count, count + values
        if count:
            self.attribute_rows = self.add_weight((count, width), "zeros", name="attribute_rows")
            self.attributes = self._item_data("attributes", len(self.first_rows), "int64")
        word_count, words_per_item = sizes.words
        self.has_words = word_count > 0
        if self.has_words:
            self.word_rows = self.add_weight((word_count, width), "zeros", name="word_rows")
            self.words = self._item_data("words", words_per_item, "int64")
            self.word_weights = self._item_data("word_weights", words_per_item, "float32")
        self.unit, self.folded = unit, not (count or self.has_words or unit)

    @property
    def tables(self) -> list[keras.Variable]:
        return list(self.trainable_weights)

    def call(self, ids: Tensor | None = None) -> Tensor:
        vectors = super().call(ids)
        return unit_length(vectors) if self.unit and not self.folded else vectors

    def shared_parts(self, ids: Tensor | None) -> list[SharedPart]:
        parts = []
        if self.first_rows and not self.folded:
            rows = rows_of(self.attributes, ids)
            parts.append(SharedPart(self.attribute_rows, rows, ops.ones_like(rows, "float32")))
        if self.has_words and not self.folded:
            weights = rows_of(self.word_weights, ids)
            parts.append(SharedPart(self.word_rows, rows_of(self.words, ids), weights))
        return parts

    def set_parts(
        self, attributes: Mapping[str, Array], words: Words | None, trained: Array
    ) -> None:
        """Give every item its attributes and words. One that is not `trained` gets no own row."""
        if self.first_rows:
            rows = [first + attributes[name] for name, first in self.first_rows.items()]
            self.attributes.assign(np.stack(rows, axis=1))
        if words is not None:
            self.words.assign(words.ids)
            self.word_weights.assign(words.weights)
        if not self.folded:
            self.rows.assign(self.rows.numpy() * trained[:, None])

    def relabel(self, items: Array, attributes: Mapping[str, Array], words: Words | None) -> None:
        """Give some items other attributes and words. One that has no row here adds nothing."""

        def assign(data: keras.Variable, columns: Any, values: Array) -> None:
            changed = data.numpy()
            changed[items, columns] = values
            data.assign(changed)

        ends = [*self.first_rows.values(), self.attribute_rows.shape[0]] if self.first_rows else []
        for column, (name, first) in enumerate(self.first_rows.items()):
            if name in attributes:  # The first row is that of padding, which is never trained.
                rows = first + attributes[name]
                assign(self.attributes, column, np.where(rows < ends[column + 1], rows, first))
        if words and self.has_words:
            known = words.ids < self.word_rows.shape[0]
            assign(self.words, slice(None), words.ids * known)
            assign(self.word_weights, slice(None), words.weights * known)

    def fold(self) -> None:
        """Add the shared vectors into the items' rows, so that scoring reads one table."""
        shared = self.tables[1:]
        if self.unit or any(table.numpy().any() for table in shared):
            self.folded = False
            ids = np.arange(self.rows.shape[0], dtype=np.int32)
            blocks = np.split(ids, range(_FOLDED_AT_ONCE, len(ids), _FOLDED_AT_ONCE))
            self.rows.assign(np.concatenate([ops.convert_to_numpy(self(own)) for own in blocks]))
            for table in shared:
                table.assign(ops.zeros_like(table))
        self.folded = True

    def _item_data(self, name: str, columns: int, dtype: str) -> keras.Variable:
        shape = self.rows.shape[0], columns
        return self.add_weight(shape, "zeros", dtype, trainable=False, name=name)


def unit_length(vectors: Tensor) -> Tensor:
    return vectors * ops.rsqrt(ops.sum(vectors * vectors, axis=-1, keepdims=True) + 1e-8)
