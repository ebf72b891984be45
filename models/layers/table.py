"""A table with one row for each id."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops
from numpy.typing import NDArray

from models.indexing import take
from models.settings import Sizes
from models.types import Tensor


class SharedPart(NamedTuple):
    """What some ids add to their own rows: a weighted sum of rows that other ids use too."""

    table: keras.Variable
    rows: Tensor  # [..., n]
    weights: Tensor  # [..., n]


class Table(keras.layers.Layer):
    """Vectors that are looked up by id, and scored against queries in float32.

    `of` says whose they are: "users", "items", "intents", or the "types" or "gaps" of events.
    In training, it may be read only by the batch's own ids of that kind.
    """

    excerpt: Tensor | None = None  # See `reading_excerpts`.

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
        if self.excerpt is not None:
            return take(self.excerpt, ids)
        vectors = rows_of(self.rows, ids)
        for table, rows, weights in self.shared_parts(ids):
            columns = ops.unstack(ops.cast(rows, "int32"), axis=-1), ops.unstack(weights, axis=-1)
            for row, weight in zip(*columns, strict=True):
                vectors += take(table, row) * weight[..., None]
        return vectors

    def shared_parts(self, ids: Tensor | None) -> list[SharedPart]:
        """Return one for each of `tables` after the first."""
        return []

    def dot(self, queries: Tensor, ids: Tensor | None = None) -> Tensor:
        """Return [N, K] products of [N, D] queries with the rows of [K] or [N, K] ids."""
        queries, vectors = ops.cast(queries, "float32"), self(ids)
        if ids is None:
            return ops.matmul(queries, ops.transpose(vectors))
        if len(vectors.shape) == 2:
            # The two minus signs change no value. Without them XLA merges the transpose into the
            # gradient's matrix product, which then takes twice as long on a CPU.
            return ops.matmul(-queries, -ops.transpose(vectors))
        return ops.sum(queries[:, None, :] * vectors, axis=-1)


@contextlib.contextmanager
def reading_excerpts(tables: Sequence[Table], excerpts: Sequence[Tensor]) -> Iterator[None]:
    """Let each table read from an excerpt, whose rows have their shared parts added already."""
    try:
        for table, excerpt in zip(tables, excerpts, strict=True):
            table.excerpt = excerpt
        yield
    finally:
        for table in tables:
            table.excerpt = None


def rows_of(values: keras.Variable, ids: Tensor | None) -> Tensor:
    return ops.convert_to_tensor(values) if ids is None else take(values, ids)


def constant(values: NDArray[Any], dtype: str) -> keras.Variable:
    """Hold an array outside the graph, which is copied many times and may not exceed 2 GB."""
    return keras.Variable(values, dtype=dtype, trainable=False, autocast=False)
