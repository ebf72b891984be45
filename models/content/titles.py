"""Titles in any script, as TF-IDF weights of their words."""

import re
import sys
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from models.ranking.cooccurrence import strongest
from models.types import Array

MAX_CHARACTERS = 256  # A longer title is a description, and its start names the item.
_BLOCK = 2**14  # Titles handled at once. Their characters take some tens of megabytes.

_GAP, _SPACED, _UNSPACED = range(3)  # The kinds of character.
# The starts of Unicode's names for the scripts that put no space between words. Korean has spaces,
# but sellers join or split its compounds as they like, and particles cling to its nouns.
_UNSPACED_SCRIPTS = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HANGUL"),
    *("THAI", "LAO", "KHMER", "MYANMAR"),
)
# Soft hyphens, joiners and variation selectors change only how a word is drawn. NFKC would add the
# trade mark sign to its word as "TM".
_IGNORED = re.compile("[\u00ad\u200c\u200d\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef™]")


def word_weights(titles: pa.Array | pa.ChunkedArray, known: int | None = None) -> sparse.csr_array:
    """Return [items, words] float32 TF-IDF weights, with the words in order of code point.

    A row has unit length over all its title's words. A word that only one title has links no
    items, so it gets no column, and leaves its row shorter. A missing title's row is empty.
    With `known`, only that many of the first titles decide the words and how rare each is.
    """
    if not len(titles):
        return sparse.csr_array((0, 0), dtype=np.float32)
    weights = _count_words(titles)
    known = len(titles) if known is None else known
    frequencies = np.bincount(weights.indices[: weights.indptr[known]], minlength=weights.shape[1])
    rarity = 1 + np.log((1 + known) / (1 + frequencies))
    # A word said twice is not twice as telling.
    weights.data = (1 + np.log(weights.data)) * rarity[weights.indices]
    norms = np.sqrt(weights.power(2).sum(axis=1))
    weights.data /= np.repeat(norms, np.diff(weights.indptr))
    return weights.astype(np.float32)[:, np.flatnonzero(frequencies > 1)]


def main_words(weights: sparse.csr_array, count: int) -> tuple[Array, Array]:
    """Return [items, count] each: the heaviest words, as column + 1, and their weights.

    Zeros fill a short row.
    """
    words = np.zeros((weights.shape[0], count), np.int32)
    heaviest = np.zeros(words.shape, np.float32)
    for start in range(0, len(words), _BLOCK):
        rows, ranks, columns, values = strongest(weights[start : start + _BLOCK], count)
        words[start + rows, ranks] = columns + 1
        heaviest[start + rows, ranks] = values
    return words, heaviest


def _count_words(titles: pa.Array | pa.ChunkedArray) -> sparse.csr_array:
    """Return [items, words]: how often each title has each word."""
    blocks = [_split(titles.slice(start, _BLOCK)) for start in range(0, len(titles), _BLOCK)]
    words = pa.chunked_array([words for words, _ in blocks]).combine_chunks()
    bounds = np.append(0, np.concatenate([lengths for _, lengths in blocks]).cumsum())
    # Sorted columns do not depend on the order of the items.
    places = pc.rank(words.dictionary).to_numpy().astype(np.int32) - 1
    columns = places[words.indices.to_numpy()]
    counts = sparse.csr_array((np.ones(len(columns)), columns, bounds), (len(titles), len(places)))
    counts.sum_duplicates()
    return counts


def _split(titles: pa.Array | pa.ChunkedArray) -> tuple[pa.DictionaryArray, Array]:
    """Return the words of all the titles in turn, and how many each title has."""
    texts = [_normalise(title or "") + " " for title in titles.to_pylist()]
    characters = np.frombuffer("".join(texts).encode("utf-32-be"), ">u4")
    starts, stops = _find_words(_kinds(characters))
    title_stops = np.cumsum([len(text) for text in texts])
    lengths = np.diff(np.searchsorted(starts, title_stops), prepend=0)
    return _cut_out(characters, starts, stops).dictionary_encode(), lengths


def _normalise(title: str) -> str:
    title = title[:MAX_CHARACTERS]
    if title.isascii():
        return title.lower()
    # NFKC spells some signs out as many letters, hence the second cut.
    return unicodedata.normalize("NFKC", _IGNORED.sub("", title)).casefold()[:MAX_CHARACTERS]


def _kinds(characters: Array) -> Array:
    """Return each code point's kind, looking each distinct one up once."""
    kinds = np.zeros(sys.maxunicode + 1, np.uint8)
    for code in np.flatnonzero(np.bincount(characters)):
        if unicodedata.category(chr(code))[0] in "LMN":  # Letters, marks and numbers.
            unspaced = unicodedata.name(chr(code), "").startswith(_UNSPACED_SCRIPTS)
            kinds[code] = _UNSPACED if unspaced else _SPACED
    return kinds[characters]


def _find_words(kinds: Array) -> tuple[Array, Array]:
    """Return where words start and stop, in a text that ends with a gap.

    A word is a run of one kind of character. An unspaced run gives its overlapping pairs instead.
    """
    opens, closes = kinds != np.roll(kinds, 1), kinds != np.roll(kinds, -1)
    inside, unspaced = kinds != _GAP, kinds == _UNSPACED
    firsts = (inside & opens) | (unspaced & ~closes)
    lasts = (inside & closes) | (unspaced & ~opens)
    return np.flatnonzero(firsts), np.flatnonzero(lasts) + 1


def _cut_out(characters: Array, starts: Array, stops: Array) -> pa.Array:
    """Return the bytes of each `characters[start:stop]`."""
    bounds = np.append(0, np.cumsum(stops - starts))
    joined = characters[np.repeat(starts - bounds[:-1], stops - starts) + np.arange(bounds[-1])]
    buffers = [None, pa.py_buffer(bounds * joined.itemsize), pa.py_buffer(joined)]
    return pa.Array.from_buffers(pa.large_binary(), len(starts), buffers)
