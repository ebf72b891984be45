"""What is bought together: each item's companions, counted over baskets or visits."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from models.events import TARGET, Events
from models.ranking.cooccurrence import strongest
from models.types import Array

VISIT_GAP = 30 * 60 * 10**6  # A longer pause ends a visit. In microseconds.
MAX_BASKET = 200  # A larger one is cut up at random: its pairs grow with the square of its size.
MAX_EVENTS = 10_000_000  # Only the newest are counted.
# Each item has this many companions, or fewer where the export would grow too large.
MAX_COMPANIONS, MIN_COMPANIONS, MAX_PAIRS = 64, 4, 4_000_000
HALF_LIFE = 0.3  # Of a basket's weight, as a share of all events.
DAMPING = 0.5  # A basket's weight is its size to minus this power.
# Added to each item's weight, so that two rare items in one basket do not look inseparable.
SHRINKAGE = 1.0
_BLOCK_PAIRS = 2**23  # Counted at once.


class Companions(NamedTuple):
    """[items, K] each: the items that share most baskets with an item, and their cosines."""

    items: Array  # Padding fills a short row.
    cosines: Array


def visits(users: Array, times: Array) -> Array:
    """Number the visits of events that are grouped by user. Without times, a user has one."""
    opens = (users[1:] != users[:-1]) | (np.diff(times) > VISIT_GAP)
    return np.cumsum(np.append(False, opens), dtype=np.int32)[: len(users)]


def basket_table(baskets: Array, events: Events, ages: Array, size: int) -> sparse.csr_array:
    """Return [baskets, items] with 1 + the age where a basket has an item as a target."""
    counted = events["signals"] == TARGET
    if counted.sum() > MAX_EVENTS:
        counted &= ages <= np.partition(ages[counted], MAX_EVENTS)[MAX_EVENTS]
    counted = np.flatnonzero(counted)
    keys = baskets[counted].astype(np.int64) * size + events["items"][counted]
    keys, firsts = np.unique(keys, return_index=True)
    rows, items = np.divmod(keys, size)
    parts = -(-np.bincount(rows) // MAX_BASKET)
    rows = (parts.cumsum() - parts)[rows] + np.random.default_rng(0).integers(parts[rows])
    cells = 1 + ages[counted[firsts]], (rows.astype(np.int32), items.astype(np.int32))
    return sparse.csr_array(cells, shape=(max(parts.sum(), 1), size), dtype=np.float32)


def find_companions(table: sparse.csr_array) -> Companions:
    """Return the nearest items by their cosine over a `basket_table`'s weighted baskets."""
    sizes, size = np.diff(table.indptr), table.shape[1]
    weights = 0.5 ** ((table.data - 1) / HALF_LIFE) * np.repeat(sizes, sizes) ** -DAMPING
    weights /= weights.mean() if len(weights) else 1
    lengths = np.sqrt(np.bincount(table.indices, weights, size) + SHRINKAGE)
    cells = np.float32(np.sqrt(weights) / lengths[table.indices]), table.indices, table.indptr
    by_basket = sparse.csr_array(cells, table.shape)
    by_item = by_basket.T.tocsr()

    count = int(np.clip(MAX_PAIRS // size, MIN_COMPANIONS, MAX_COMPANIONS))
    found = Companions(np.zeros((size, count), np.int32), np.zeros((size, count), np.float32))
    work = np.bincount(table.indices, np.repeat(sizes, sizes), size).cumsum() // _BLOCK_PAIRS
    firsts = np.flatnonzero(np.diff(work, prepend=-1)).tolist()
    for start, stop in zip(firsts, [*firsts[1:], size], strict=True):
        cosines = by_item[start:stop] @ by_basket
        owners = np.repeat(np.arange(start, stop), np.diff(cosines.indptr))
        cosines.data[cosines.indices == owners] = 0
        cosines.eliminate_zeros()
        rows, ranks, columns, values = strongest(cosines, count)
        found.items[start + rows, ranks], found.cosines[start + rows, ranks] = columns, values
    width = max(1, np.count_nonzero(found.items, axis=1).max())
    return Companions(*(part[:, :width] for part in found))
