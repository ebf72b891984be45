"""Each item's nearest items by cosine, from the words of titles or from dense vectors.

A small catalogue compares all pairs. A large one is sorted several times, each time by a few words
drawn from every item (weighted min-hashing), and items are compared with those that land near
them. A dense vector's words are its nearest k-means centres.
"""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise, product, starmap
from typing import NamedTuple

import numpy as np
from scipy import sparse

from models.content.cosines import Cosines, Vectors
from models.content.titles import main_words
from models.settings import PADDING
from models.spreading import spread
from models.types import Array

MAX_PAIRS = 20_000**2  # Compared exactly. For titles, that takes a few seconds.
ROUNDS = 12  # Sorts of a large catalogue. Time grows in step with them, and recall ever less.
_STEP = 192  # Candidates from one window to the next. With fewer, SciPy's overhead dominates.
_WORDS = 12  # Drawn from. A title's lighter words add little to a cosine.
_POWER = 2  # A word's odds are its weight to this power. It finds more in titles than 1 or 4.
_KEY_BITS = (20, 16, 14)  # For each drawn word. A later one has fewer items to tell apart.
_CENTRES = 2048  # Fixed, so that time is linear. On made-up clusters, 512 miss twice as many.
_BLOCK = 2**21  # Numbers held at once.
_TILE = 384, 4096  # Items and candidates compared at once. Their cosines take 6 MB.
_PART = 8 * _TILE[0]  # Items that one worker compares with all the candidates.
_HEAPS_EACH = 3  # For each neighbour wanted. More give a tighter bound, which costs more to find.


def nearest(vectors: Vectors, among: Array, count: int) -> tuple[Array, Array]:
    """Return [items, count] each: every item's nearest other items, best first, and their cosines.

    `vectors` has a float32 row for each item, of at most unit length; a zero row has no neighbours.
    `among` lists the items that may be neighbours, and the earlier one wins at equal cosines.
    Only positive cosines count, and padding with a cosine of 0 fills a short row. Beyond
    `MAX_PAIRS`, some neighbours give way to more distant ones, but every cosine is exact.
    """
    hashes = _hash_rows(vectors)
    among = _contenders(np.asarray(among, np.int64), hashes, count + 1)
    by_merit = np.append(PADDING, among[::-1]).astype(np.int32)
    merits = np.zeros(len(hashes), np.int64)
    merits[among] = np.arange(len(among), 0, -1)
    # A positive float's bits order as it does, so one integer holds a cosine and, below it, the
    # merit that names the neighbour and settles ties. The spare column is for the item itself.
    best = np.zeros((len(hashes), count + 1), np.int64)
    # Of items with equal vectors, only the first is compared.
    distinct, firsts, copies = np.unique(hashes, return_index=True, return_inverse=True)
    present = np.sort(firsts[distinct != 0])
    search = _Comparison(vectors, merits, count + 1)
    if len(present) * len(among) <= MAX_PAIRS or len(among) <= ROUNDS * _STEP:
        found = spread(partial(search.with_all, among), _cut(present, _PART))
    else:
        dense = isinstance(vectors, np.ndarray)
        words = _centres_as_words(vectors, among) if dense else main_words(vectors, _WORDS)
        found = spread(partial(search.in_windows, present, among, words, hashes), range(ROUNDS))
    for items, scores in found:
        best[items] = _merge(best[items], scores)
    best = best[firsts[copies]]
    unrelated, itself = best < 2**32, best % 2**32 == merits[:, None]
    best[unrelated | itself] = 0
    best = np.sort(best, axis=1)[:, :0:-1]
    return by_merit[best % 2**32], (best >> 32).astype(np.int32).view(np.float32)


def _hash_rows(vectors: Vectors) -> Array:
    """Return a number for each row: the same for equal rows, and 0 for a zero row."""
    factors = np.random.default_rng(0).integers(2**64, size=vectors.shape[1], dtype=np.uint64)
    if isinstance(vectors, np.ndarray):
        parts = np.array_split(vectors, 1 + vectors.size // _BLOCK)
        # Adding 0 turns −0 into 0, whose bits differ.
        return np.concatenate([(part + 0).view(np.uint32) @ factors for part in parts])
    bits = vectors.data.view(np.uint32)
    return sparse.csr_array((bits, vectors.indices, vectors.indptr), vectors.shape) @ factors


def _contenders(among: Array, hashes: Array, copies: int) -> Array:
    """Return those of `among` that have a vector, with only the first `copies` of equal ones."""
    among = among[np.sort(np.unique(among, return_index=True)[1])]
    among = among[(hashes[among] != 0) & (among != PADDING)]
    order = np.argsort(hashes[among], stable=True)
    grouped = hashes[among[order]]
    earlier_copies = np.arange(len(among)) - np.searchsorted(grouped, grouped)
    return among[np.sort(order[earlier_copies < copies])]


def _merge(best: Array, scores: Array) -> Array:
    """Return each row's highest distinct values of both arrays, as many as `best` has."""
    both = np.sort(np.hstack([best, scores]), axis=1)
    both[:, 1:] *= both[:, 1:] != both[:, :-1]
    return np.sort(both, axis=1)[:, -best.shape[1] :]


class _Comparison(NamedTuple):
    """The parts of a search. Each returns some items, and [items, count] of their best scores."""

    vectors: Vectors
    merits: Array
    count_kept: int

    def with_all(self, among: Array, items: Array) -> tuple[Array, Array]:
        return items, self._compare(items, among, [(range(len(items)), range(len(among)))])

    def in_windows(
        self, present: Array, among: Array, words: tuple[Array, Array], hashes: Array, seed: int
    ) -> tuple[Array, Array]:
        """Compare each item with the candidates around it in one of the sorted orders."""
        keys = _sort_keys(*words, hashes, np.random.default_rng(seed))
        candidates = among[np.argsort(keys[among], stable=True)]
        items = present[np.argsort(keys[present])]
        cuts = np.searchsorted(keys[items], keys[candidates[_STEP::_STEP]], side="right")
        groups = starmap(range, pairwise([0, *cuts.tolist(), len(items)]))
        # Windows overlap, so that an item at an edge still meets all the copies of itself.
        places, margin = range(len(candidates)), self.count_kept
        windows = (places[max(0, at - margin) : at + _STEP + margin] for at in places[::_STEP])
        return items, self._compare(items, candidates, zip(groups, windows, strict=True))

    def _compare(
        self, items: Array, candidates: Array, groups: Iterable[tuple[range, range]]
    ) -> Array:
        """`groups` are places in `items`, each with the places in `candidates` to compare."""
        cosines, merits = Cosines(self.vectors, items, candidates), self.merits[candidates]
        best = np.zeros((len(items), self.count_kept), np.int64)
        for group, window in groups:
            for rows, columns in product(_slices(group, _TILE[0]), _slices(window, _TILE[1])):
                best[rows] = _keep_best(best[rows], cosines.tile(rows, columns), merits[columns])
        return best


def _keep_best(best: Array, cosines: Array, merits: Array) -> Array:
    """Return `best`, [items, count], updated from [candidates, items] cosines."""
    size, count = best.shape
    # Few cosines can be among an item's best. If the candidates are dealt into heaps, none is
    # below the top of the heap that ranks `count`. Only the others are worth ranking.
    least = np.full(size, np.finfo(np.float32).smallest_subnormal)
    if (heaps := min(len(cosines), _HEAPS_EACH * count)) >= count:
        tops = cosines[: len(cosines) // heaps * heaps].reshape(-1, heaps, size).max(axis=0)
        least = np.maximum(least, np.sort(tops.T, axis=1)[:, -count])
    items, candidates = np.divmod(np.flatnonzero((cosines >= least).T), len(cosines))
    found = np.bincount(items, minlength=size)
    scores = np.zeros((size, count + found.max()), np.int64)
    scores[:, :count] = best
    places = np.arange(count, count + len(items)) - (found.cumsum() - found)[items]
    bits = cosines[candidates, items].view(np.int32)
    scores[items, places] = np.left_shift(bits, 32, dtype=np.int64) | merits[candidates]
    scores.sort(axis=1)
    return scores[:, -count:]


def _sort_keys(words: Array, weights: Array, hashes: Array, rng: np.random.Generator) -> Array:
    """Return keys that sort items by a few words drawn from each, and then by their hashes."""
    # Every item draws with the same luck, so items that share heavy words tend to draw the same.
    luck = 1 / rng.exponential(size=words.max() + 1)
    labels = rng.integers(2**64, size=len(luck), dtype=np.uint64)
    keys = hashes * labels[0]
    for rows in _cut(np.arange(len(words)), _BLOCK // _WORDS):
        order = np.argsort(-luck[words[rows]] * weights[rows] ** _POWER, stable=True)
        drawn = np.take_along_axis(words[rows], order[:, : len(_KEY_BITS)], axis=1)
        for column, bits in zip(drawn.T[::-1], _KEY_BITS[::-1], strict=True):
            keys[rows] = (labels[column] << (64 - bits)) | (keys[rows] >> bits)
    return keys


def _centres_as_words(vectors: Array, among: Array) -> tuple[Array, Array]:
    """Return [items, words] each: the nearest k-means centres, and weights that fall by rank."""
    # The centres need only spread over the items, so a small sample and a few steps will do.
    sample = vectors[np.random.default_rng(0).permutation(among)[: 32 * _CENTRES]]
    centres = sample[:_CENTRES].copy()
    for _ in range(4):
        homes = _closest(sample, centres, 1)[:, 0]
        centres += sparse.eye_array(len(centres), dtype=np.float32, format="csc")[:, homes] @ sample
        centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    words = _closest(vectors, centres, min(_WORDS, len(centres)))
    return words, np.broadcast_to(1 / np.arange(1, words.shape[1] + 1), words.shape)


def _closest(vectors: Array, centres: Array, count: int) -> Array:
    """Return [vectors, count]: the nearest centres, best first."""
    closest = np.zeros((len(vectors), count), np.int32)
    for rows in _cut(np.arange(len(vectors)), _TILE[0]):
        cosines = vectors[rows] @ centres.T
        for rank in range(count):  # For so few, this is several times as fast as a sort.
            closest[rows, rank] = cosines.argmax(axis=1)
            cosines[np.arange(len(rows)), closest[rows, rank]] = -np.inf
    return closest


def _cut(rows: Array, size: int) -> list[Array]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _slices(places: range, size: int) -> list[slice]:
    return [slice(start, min(start + size, places.stop)) for start in places[::size]]
