"""Cosines between items, a tile at a time. A pair's is the same to the last bit in any tile."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

from models.types import Array

Vectors: TypeAlias = sparse.csr_array | Array


class Cosines:
    """Between the rows `items` and the rows `candidates` of `vectors`. For one thread at a time."""

    def __init__(self, vectors: Vectors, items: Array, candidates: Array) -> None:
        self._vectors, self._items, self._candidates = vectors, items, candidates
        if not isinstance(vectors, np.ndarray):
            # SciPy takes longer to select a tile's rows than to multiply them. So they are put in
            # order once, and a tile is a slice.
            self._item_words, self._candidate_words = vectors[items], vectors[candidates]
            self._places = np.zeros(vectors.shape[1], np.int32)

    def tile(self, items: slice, candidates: slice) -> Array:
        """Return [candidates, items], for these places among them."""
        if not isinstance(self._vectors, np.ndarray):
            return self._of_words(items, candidates)
        # BLAS adds in an order of its own, but sums of whole numbers are exact in any order.
        left, right = (
            np.rint(self._vectors[rows] * 2**24).astype(np.float64)
            for rows in (self._candidates[candidates], self._items[items])
        )
        return (left @ right.T).astype(np.float32) / 2**48

    def _of_words(self, items: slice, candidates: slice) -> Array:
        weights, words, bounds = _rows(self._item_words, items)
        their_weights, their_words, their_bounds = _rows(self._candidate_words, candidates)
        # A dense table of the items' weights, for the words that both sides have. The candidates'
        # other words read row 0, which is zeros.
        places = self._places
        places[their_words] = 1
        shared = np.flatnonzero(places[words])
        places[their_words] = 0
        distinct, rows = np.unique(words[shared], return_inverse=True)
        table = np.zeros((len(distinct) + 1, len(bounds) - 1), np.float32)
        owners = np.repeat(np.arange(table.shape[1]), np.diff(bounds))
        table[rows + 1, owners[shared]] = weights[shared]
        places[distinct] = np.arange(1, len(table))
        cells = their_weights, places[their_words], their_bounds
        places[distinct] = 0
        return sparse.csr_array(cells, (len(their_bounds) - 1, len(table))) @ table


def _rows(matrix: sparse.csr_array, rows: slice) -> tuple[Array, Array, Array]:
    """Return the values, the columns and the bounds of some adjoining rows."""
    bounds = matrix.indptr[rows.start : rows.stop + 1]
    cells = slice(bounds[0], bounds[-1])
    return matrix.data[cells], matrix.indices[cells], bounds - bounds[0]
