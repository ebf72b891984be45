"""The best k of each row, and the gathers that go with it."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import keras
from keras import ops

from models.settings import PADDING
from models.types import Tensor

Batch = TypeVar("Batch")

NEVER = float("-inf")
RESERVED = 1000.0  # Added to a sort key, it outweighs any difference of scores.
_MIN_WIDTH_FOR_BLOCKS = 2048  # A shorter row is ranked faster in one piece.


def top_k(log_scores: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best items and their scores. A short list ends in padding, which scores 0."""
    best, items = largest(log_scores, k)
    return ranked(items, best)


def best_items(keys: Tensor, depth: Tensor) -> Tensor:
    """Return the items with the highest keys, as many as `depth` or as each row's `depth`.

    Padding takes the place of the others, and of those that are ruled out.
    """
    best, items = largest(keys, ops.max(depth))
    inside = ops.arange(ops.max(depth), dtype="int32") < ops.reshape(depth, (-1, 1))
    return ops.where(ops.logical_and(inside, best > NEVER), items, PADDING)


def largest(values: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """Return what `ops.top_k` does, ties included, several times as fast on a CPU.

    The k largest values of a row lie in the k blocks with the largest maxima, and a maximum is far
    cheaper to find than a ranking.
    """
    width = values.shape[1]
    if width is None or width < _MIN_WIDTH_FOR_BLOCKS:
        return ops.top_k(values, k)
    size = 2 ** round(math.log2(width / 10) / 2)  # At k = 10, both top-k calls are equally wide.
    count, rows = math.ceil(width / size), ops.shape(values)[0]
    if width % size:
        values = ops.concatenate([values, ops.full((rows, -width % size), NEVER)], axis=1)
    blocks = ops.reshape(values, (-1, size))
    maxima = ops.reshape(ops.max(blocks, axis=1), (-1, count))
    taken = ops.minimum(k, count)
    chosen = -ops.top_k(-ops.top_k(maxima, taken)[1], taken)[0]  # In order, so that ties are too.
    members = ops.take(blocks, chosen + row_numbers(chosen) * count, axis=0)
    best, places = ops.top_k(ops.reshape(members, (rows, taken * size)), k)
    return best, pick(chosen, places // size) * size + places % size


def spread(values: Tensor, columns: Tensor) -> Tensor:
    """Return `values[:, columns]`. A CPU gathers rows many times as fast as columns."""
    return ops.transpose(ops.take(ops.transpose(values), columns, axis=0))


def ranked(items: Tensor, log_scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return items and scores, with padding in place of the items that were ruled out."""
    return ops.where(log_scores > NEVER, items, PADDING), ops.exp(log_scores)


def pick(values: Tensor, columns: Tensor) -> Tensor:
    """Return `take_along_axis(values, columns, 1)`, in a third of the operations."""
    return ops.take(values, columns + row_numbers(values) * ops.shape(values)[1])


def row_numbers(values: Tensor) -> Tensor:
    return ops.arange(ops.shape(values)[0], dtype="int32")[:, None]


def take_rows(batch: Batch, rows: Tensor) -> Batch:
    """Return some rows of every tensor in a structure."""
    return keras.tree.map_structure(lambda x: x if x is None else ops.take(x, rows, axis=0), batch)


def for_rows(
    chosen: Tensor, answer: Callable[[Tensor], Sequence[Tensor]], others: Sequence[Tensor]
) -> list[Tensor]:
    """Return `others` with `answer(rows)` in the [B] `chosen` rows, padded to their widths."""

    def replaced() -> list[Tensor]:
        count, parts = ops.shape(chosen)[0], []
        rows = ops.cast(ops.nonzero(chosen)[0], "int32")
        places = count - 1 + ops.cumsum(ops.cast(chosen, "int32"))
        places = ops.where(chosen, places, ops.arange(count, dtype="int32"))
        for whole, part in zip(others, answer(rows), strict=True):
            if len(whole.shape) == 2:
                part = ops.pad(part, ((0, 0), (0, ops.shape(whole)[1] - ops.shape(part)[1])))
            parts.append(ops.take(ops.concatenate([whole, part]), places, axis=0))
        return parts

    return ops.cond(ops.any(chosen), replaced, lambda: list(others))
