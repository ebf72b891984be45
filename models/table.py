"""A table with one row for each item, intent or user."""

from typing import Any

import keras
from keras import ops

from models.types import Tensor


class Table(keras.layers.Layer):
    """Vectors that are looked up by id, and scored against queries in float32."""

    def __init__(self, rows: int, width: int, deviation: float, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.rows = self.add_weight(
            name="rows",
            shape=(rows, width),
            initializer=keras.initializers.RandomNormal(stddev=deviation),
        )
        self.built = True

    def call(self, ids: Tensor | None = None) -> Tensor:
        """Return the rows of `ids`, or all rows."""
        if ids is None:
            return ops.convert_to_tensor(self.rows)
        return ops.take(self.rows, ids, axis=0)

    def dot(self, queries: Tensor, ids: Tensor | None = None) -> Tensor:
        """Return [N, K] products of [N, D] queries with the rows of [K] or [N, K] ids."""
        queries, vectors = ops.cast(queries, "float32"), self(ids)
        if len(vectors.shape) == 2:
            return ops.matmul(queries, ops.transpose(vectors))
        return ops.sum(queries[:, None, :] * vectors, axis=-1)
