"""The best k of each row, and the gathers that go with it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import keras
from keras import ops

from models.indexing import extent, pick, take
from models.settings import PADDING
from models.types import Tensor

Batch = TypeVar("Batch")

NEVER = float("-inf")
RESERVED = 1000.0  # Added to a sort key, it outweighs any difference of scores.
_MIN_WIDTH_FOR_BLOCKS = 2048  # A shorter row is ranked faster in one piece.
_BLOCKS_PER_VALUE, _MIN_BLOCKS = 2, 128
_LOWEST = -3e38  # Only −∞ is below it.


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

    A row is cut into blocks, and a maximum is far cheaper to find than a ranking. At least k values
    reach the k-th largest maximum, and seldom many more, so only those are ranked.
    The column of a value of −∞ means nothing.
    """
    width = values.shape[1]
    if width is None or width < _MIN_WIDTH_FOR_BLOCKS:
        return ops.top_k(values, k)
    size = ops.maximum(width // ops.maximum(_BLOCKS_PER_VALUE * k, _MIN_BLOCKS), 1)
    count = width // size
    maxima = ops.max(ops.reshape(values[:, : count * size], (-1, count, size)), axis=2)
    least = ops.min(ops.top_k(maxima, ops.maximum(k, 1), sorted=False)[0], axis=1, keepdims=True)
    found = ops.nonzero(ops.ravel(values >= ops.maximum(least, _LOWEST)))[0]
    starts = ops.arange(extent(values, 0) + 1, dtype="int32") * width
    bounds = ops.expand_dims(ops.cast(ops.searchsorted(found, starts), "int32"), 1)
    firsts, ends = bounds[:-1], bounds[1:]
    numbers = firsts + ops.arange(ops.maximum(ops.max(ends - firsts), k), dtype="int32")
    places = take(ops.pad(found, ((0, 1),)), ops.minimum(numbers, ends))
    best, order = ops.top_k(ops.where(numbers < ends, take(ops.ravel(values), places), NEVER), k)
    return best, pick(places, order) % width


def spread(values: Tensor, columns: Tensor) -> Tensor:
    """Return `values[:, columns]`. A CPU gathers rows many times as fast as columns."""
    return ops.transpose(take(ops.transpose(values), columns))


def ranked(items: Tensor, log_scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return items and scores, with padding in place of the items that were ruled out."""
    return ops.where(log_scores > NEVER, items, PADDING), ops.exp(log_scores)


def take_rows(batch: Batch, rows: Tensor) -> Batch:
    """Return some rows of every tensor in a structure."""
    return keras.tree.map_structure(lambda x: x if x is None else take(x, rows), batch)


def for_rows(
    chosen: Tensor, answer: Callable[[Tensor], Sequence[Tensor]], others: Sequence[Tensor]
) -> list[Tensor]:
    """Return `others` with `answer(rows)` in the [B] `chosen` rows, padded to their widths."""

    def replaced() -> list[Tensor]:
        count, parts = extent(chosen, 0), []
        rows = ops.cast(ops.nonzero(chosen)[0], "int32")
        places = count - 1 + ops.cumsum(ops.cast(chosen, "int32"))
        places = ops.where(chosen, places, ops.arange(count, dtype="int32"))
        for whole, part in zip(others, answer(rows), strict=True):
            if len(whole.shape) == 2:
                part = ops.pad(part, ((0, 0), (0, extent(whole, 1) - extent(part, 1))))
            parts.append(take(ops.concatenate([whole, part]), places))
        return parts

    return ops.cond(ops.any(chosen), replaced, lambda: list(others))
