"""Small array routines that several steps share."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Array = NDArray[Any]

_CACHED_ROWS = 2**15
_TAIL_MASKS = np.array([2 ** (8 * size) - 1 for size in range(9)], np.uint64)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


@cache
def constant(names: tuple[str, ...]) -> pa.Array:
    """Converting a list takes longer than searching a small block for its names."""
    return pa.array(names, pa.string())


def to_numpy(column: pa.Array | pa.ChunkedArray) -> Array:
    return whole(column).to_numpy(zero_copy_only=False)


def is_in(values: pa.Array, others: pa.Array | pa.ChunkedArray) -> Array:
    return to_numpy(pc.is_in(values, whole(others)))


def places_in(few: pa.Array | pa.ChunkedArray, many: pa.Array | pa.ChunkedArray) -> Array:
    """The index in `many` of each of `few`, which are distinct, and are all there once.

    `index_in` would make its hash table of the larger array, which takes several times as long.
    """
    rows = pc.index_in(whole(many), whole(few))
    places = np.empty(len(few), np.int32)
    places[to_numpy(rows.drop_null())] = np.flatnonzero(to_numpy(rows.is_valid()))
    return places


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
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=bounds[1:])
    return bounds


def ranges(starts: Array | int, lengths: Array) -> Array:
    """The concatenation of `arange(start, start + length)`."""
    bounds = offsets(lengths)
    places = np.repeat(starts - bounds[:-1], lengths)
    places += np.arange(bounds[-1])
    return places


def changes(*keys: Array) -> Array:
    """True at the first row, and where any key differs from the row before."""
    changed = np.zeros(len(keys[0]), bool)
    changed[:1] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return changed


def mix(*columns: Array) -> Array:
    """A 64-bit hash of each row of 64-bit integers, by SplitMix64's finaliser."""
    hashes = np.full(len(columns[0]), 0x9E3779B97F4A7C15, np.uint64)
    for rows in cached_runs(len(hashes)):
        state = hashes[rows]
        for column in columns:
            state += column[rows].view(np.uint64)
            state ^= state >> 30
            state *= 0xBF58476D1CE4E5B9
            state ^= state >> 27
            state *= 0x94D049BB133111EB
            state ^= state >> 31
    return hashes


def cached_runs(size: int) -> list[slice]:
    """Runs of rows so short that many passes over one stay in the processor's cache."""
    return [slice(start, start + _CACHED_ROWS) for start in range(0, size, _CACHED_ROWS)]


def text_bytes(column: pa.Array | pa.ChunkedArray) -> tuple[Array, Array]:
    """The bytes of all the strings, and the `offsets` of each in them. No byte is copied."""
    text = whole(column.cast(pa.string()))
    if not len(text):
        return np.zeros(0, np.uint8), np.zeros(1, np.int32)
    bounds = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, text.offset * 4)
    data = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    return data[bounds[0] : bounds[-1]], bounds - bounds[0] if bounds[0] else bounds


def hash_text(column: pa.Array | pa.ChunkedArray) -> Array:
    """A 64-bit hash of each string that, unlike `hash`, is the same in every process."""
    data, bounds = text_bytes(column)
    data = np.concatenate([data, np.zeros(8, np.uint8)])
    word_at: Array = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    starts, lengths = bounds[:-1], np.diff(bounds)
    hashes = np.empty(len(starts), np.uint64)
    for rows in cached_runs(len(starts)):
        hashes[rows] = _hash_words(word_at, starts[rows].astype(int), lengths[rows].astype(int))
    return hashes


def _hash_words(word_at: Array, start: Array, length: Array) -> Array:
    hashes, shortest = length.view(np.uint64) << 56, length.min()
    for done in range(0, max(int(length.max()), 1), 8):
        rows = slice(None) if not done or shortest > done else np.flatnonzero(length > done)
        words = word_at[start[rows] + done]
        if shortest < done + 8:
            words &= _TAIL_MASKS.take(length[rows] - done, mode="clip")
        hashes[rows] = mix(hashes[rows] ^ words)
    return hashes


def runs(*keys: Array) -> tuple[Array, Array]:
    """Return the starts and lengths of the runs in which every key stays the same."""
    starts = np.flatnonzero(changes(*keys))
    return starts, np.diff(starts, append=len(keys[0]))
