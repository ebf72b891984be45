"""A table with one row for each item, intent or user."""

from typing import Any

import keras
from keras import ops

from models.settings import Sizes
from models.types import Tensor


class Table(keras.layers.Layer):
    """Vectors that are looked up by id, and scored against queries in float32.

    `of` says whose they are: "users", "items" or "intents".
    """

    def __init__(self, sizes: Sizes, of: str, width: int, deviation: float, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.of = of
        self.rows = self.add_weight(
            name="rows",
            shape=(getattr(sizes, of), width),
            initializer=keras.initializers.RandomNormal(stddev=deviation),
        )
        self.built = True

    @property
    def tables(self) -> list[keras.Variable]:
        return [self.rows]

    def call(self, ids: Tensor | None = None) -> Tensor:
        """Return the rows of `ids`, or all rows."""
        if ids is None:
            return ops.convert_to_tensor(self.rows)
        return ops.take(self.rows, ids, axis=0)

    def dot(self, queries: Tensor, ids: Tensor | None = None) -> Tensor:
        """Return [N, K] products of [N, D] queries with the rows of [K] or [N, K] ids."""
        queries, vectors = ops.cast(queries, "float32"), self(ids)
        if ids is None:
            return ops.matmul(queries, ops.transpose(vectors))
        if len(vectors.shape) == 2:
            # The signs cancel. They keep XLA from folding the transpose into the gradient's
            # product, which a CPU then takes twice as long over.
            return ops.matmul(-queries, -ops.transpose(vectors))
        return ops.sum(queries[:, None, :] * vectors, axis=-1)


class ItemTable(Table):
    """An item's vector is its own row plus one for each attribute, such as its intent and brand.

    Rare items borrow what others taught their attributes, and new items have nothing else. This
    matters in training only: afterwards the sums are the rows of a plain table.
    """

    def __init__(self, sizes: Sizes, width: int, deviation: float, **kwargs: Any) -> None:
        super().__init__(sizes, "items", width, deviation, **kwargs)
        self.kinds = len(sizes.attributes)
        if self.kinds:
            self.attribute_rows = self.add_weight(
                name="attribute_rows", shape=(sum(sizes.attributes), width), initializer="zeros"
            )
            self.attributes = self.add_weight(  # Indices into `attribute_rows`.
                name="attributes",
                shape=(sizes.items, self.kinds),
                dtype="int64",
                initializer="zeros",
                trainable=False,
            )

    @property
    def tables(self) -> list[keras.Variable]:
        return [self.rows, self.attribute_rows] if self.kinds else [self.rows]

    def call(self, ids: Tensor | None = None) -> Tensor:
        vectors = super().call(ids)
        if not self.kinds:
            return vectors
        attributes = self.attributes if ids is None else ops.take(self.attributes, ids, axis=0)
        for indices in ops.unstack(ops.cast(attributes, "int32"), axis=-1):
            vectors += ops.take(self.attribute_rows, indices, axis=0)
        return vectors
