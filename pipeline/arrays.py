"""Helpers for lists of lists that are stored as one flat array."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def offsets(lengths: Array) -> Array:
    """Return where each list starts, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: Array | int, lengths: Array) -> Array:
    """Return arange(start, start + length) for each pair, joined."""
    bounds = offsets(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


def runs(*keys: Array) -> tuple[Array, Array]:
    """Return the starts and lengths of the runs in which every key stays the same."""
    changed = np.arange(len(keys[0])) == 0
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    starts = np.flatnonzero(changed)
    return starts, np.diff(starts, append=len(changed))
