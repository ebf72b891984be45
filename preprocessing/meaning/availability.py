"""Which items may be recommended: what the catalogue says, and what its silence means."""

import re

import numpy as np
import pyarrow as pa

from preprocessing.arrays import Array, encode
from preprocessing.logs.times import DAY
from preprocessing.logs.values import is_missing
from preprocessing.meaning.amounts import parse_amounts

# A catalogue is full if it lists this share of the log's items, or of the recent ones. A shop's
# whole catalogue lists nearly all of the latter; one department's or supplier's lists far fewer.
FULL_COVERAGE = 0.6
# The recent items are those of the log's last tenth, or last month if that is shorter.
_RECENT = 30 * DAY
_FEWEST_RECENT_ITEMS = 5

_NO = {"false", "f", "no", "n", "off"}
# These are sought in the letters of a value, or of the column's name.
_UNAVAILABLE = re.compile(
    "outofstock|^oos$|^out$|nostock|notinstock|soldout|unavailable|notavailable|nolongeravailable|"
    "discontinued|delisted|unlisted|inactive|disabled|deleted|removed|archived|draft|hidden|"
    "private|unpublished|expired|retired|trash"
)


def parse_availability(text: pa.Array, column: str) -> pa.Array:
    """Reads words, flags and counts of stock. An empty cell gives null.

    In a column with a name such as `discontinued`, a true flag means unavailable.
    """
    codes, distinct = encode(text)
    words = [_letters(value) for value in distinct.to_pylist()]
    flags = ~(parse_amounts(distinct) <= 0) & np.array([word not in _NO for word in words], bool)
    if _UNAVAILABLE.search(_letters(column)):
        flags = ~flags
    flags &= np.array([not _UNAVAILABLE.search(word) for word in words], bool)
    return pa.array(flags, mask=is_missing(distinct)).take(codes)


def coverage(in_catalogue: Array, last_times: Array, first_time: int) -> float:
    """The share of the log's items that the catalogue lists, or of its recent items if larger."""
    end = int(last_times.max())
    since = end - min((end - first_time) // 10, _RECENT)
    since = min(since, np.sort(last_times)[-_FEWEST_RECENT_ITEMS:][0])
    return _larger_share(in_catalogue, last_times >= since)


def coverage_by_periods(in_catalogue: Array, last_periods: Array) -> float:
    """`coverage` where only the period of each item's last event is known, as a rising number."""
    since = np.sort(last_periods)[-_FEWEST_RECENT_ITEMS:][0]
    return _larger_share(in_catalogue, last_periods >= since)


def _larger_share(in_catalogue: Array, is_recent: Array) -> float:
    return float(max(in_catalogue.mean(), in_catalogue[is_recent].mean()))


def _letters(text: str) -> str:
    return re.sub(r"[^a-z]", "", text.lower())
