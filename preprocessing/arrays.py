"""Small array routines that several steps share."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Array = NDArray[Any]

_TAIL_MASKS = np.array([2 ** (8 * size) - 1 for size in range(9)], np.uint64)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def to_numpy(column: pa.Array | pa.ChunkedArray) -> Array:
    return whole(column).to_numpy(zero_copy_only=False)


def is_in(values: pa.Array, others: pa.Array | pa.ChunkedArray) -> Array:
    return to_numpy(pc.is_in(values, whole(others)))


def as_lists(matrix: Array) -> pa.Array:
    """A list for each row, without a copy."""
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def as_matrix(lists: pa.Array | pa.ChunkedArray) -> Array:
    """The inverse of `as_lists`."""
    return to_numpy(whole(lists).flatten()).reshape(len(lists), lists.type.list_size)


def encode(column: pa.Array | pa.ChunkedArray) -> tuple[Array, pa.Array]:
    """A column as (codes, distinct values)."""
    encoded = pc.dictionary_encode(whole(column))
    return to_numpy(encoded.indices), encoded.dictionary


def offsets(lengths: Array) -> Array:
    """Where each of some adjoining runs starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: Array | int, lengths: Array) -> Array:
    """The concatenation of `arange(start, start + length)`."""
    bounds = offsets(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


def changes(*keys: Array) -> Array:
    """True at the first row, and where any key differs from the row before."""
    changed = np.zeros(len(keys[0]), bool)
    changed[:1] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return changed


def mix(*columns: Array) -> Array:
    """A 64-bit hash of each row of 64-bit integers, by SplitMix64's finaliser."""
    state = np.full(len(columns[0]), 0x9E3779B97F4A7C15, np.uint64)
    for column in columns:
        state += column.view(np.uint64)
        state ^= state >> 30
        state *= 0xBF58476D1CE4E5B9
        state ^= state >> 27
        state *= 0x94D049BB133111EB
        state ^= state >> 31
    return state


def hash_text(column: pa.Array | pa.ChunkedArray) -> Array:
    """A 64-bit hash of each string that, unlike `hash`, is the same in every process."""
    text = whole(column)
    if not len(text):
        return np.zeros(0, np.uint64)
    bounds = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, text.offset * 4)
    data = np.concatenate([np.frombuffer(text.buffers()[2], np.uint8), np.zeros(8, np.uint8)])
    word_at: Array = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    start, length = bounds[:-1].astype(np.int64), np.diff(bounds).astype(np.int64)
    hashes = length.view(np.uint64) << 56
    for done in range(0, max(int(length.max()), 1), 8):
        rows = slice(None) if not done or length.min() > done else np.flatnonzero(length > done)
        words = word_at[start[rows] + done] & _TAIL_MASKS[np.minimum(length[rows] - done, 8)]
        hashes[rows] = mix(hashes[rows] ^ words)
    return hashes


def runs(*keys: Array) -> tuple[Array, Array]:
    """Return the starts and lengths of the runs in which every key stays the same."""
    starts = np.flatnonzero(changes(*keys))
    return starts, np.diff(starts, append=len(keys[0]))
