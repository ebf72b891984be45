"""Cells as text, as numbers and as lists."""

import uuid
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.arrays import Array, constant, offsets, text_bytes, to_numpy

_MARKERS = ["NULL", "None", "NaN", "N/A", "NA", "#N/A", "<NA>", "nil", "undefined", "(null)"]
MISSING = tuple(
    {"", "\\N", "-", "(not set)", *_MARKERS, *map(str.lower, _MARKERS), *map(str.upper, _MARKERS)}
    - {"na"}
)
_ENDS_MARKER = np.isin(np.arange(256), [ord(marker[-1]) for marker in MISSING if marker])
# How a spreadsheet saves a long number, having dropped its last digits.
_ROUNDED = r"^\d([.,]\d{1,5})?E\+\d\d$"


class Numbers(NamedTuple):
    """Numbers as `whole + fraction`, which keeps all 19 digits of an integer."""

    whole: Array
    fraction: Array
    valid: Array


def as_text(column: pa.Array) -> pa.Array:
    """Trimmed text, with "" for null. A list gives its first element."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return as_text(column.dictionary_decode())
    if is_list(column):
        filled = pc.if_else(pc.greater(pc.list_value_length(column), 0), column, None)
        return as_text(pc.list_element(filled, 0))
    if kind == pa.uuid():
        column = pa.array([v and str(uuid.UUID(bytes=v)) for v in column.storage.to_pylist()])
    text = column.cast(pa.string())
    if pa.types.is_floating(kind):
        # pandas stores a column of integers as floats as soon as one is missing.
        limit = 2 ** (np.finfo(kind.to_pandas_dtype()).nmant + 1)
        exact = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), float(limit)))
        integers = pc.if_else(exact, column, None).cast(pa.int64(), safe=False)
        text = pc.coalesce(integers.cast(pa.string()), text)
    return trimmed(text.fill_null("") if text.null_count else text)


def trimmed(text: pa.Array) -> pa.Array:
    """Most columns hold only printable ASCII without spaces, which is quick to tell."""
    is_plain = text_bytes(text)[0].view(np.int8).min(initial=127) > ord(" ")
    return text if is_plain else pc.utf8_trim_whitespace(text)


def is_list(column: pa.Array) -> bool:
    return isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray) and (
        not pa.types.is_map(column.type)
    )


def with_elements(lists: pa.Array, elements: pa.Array) -> pa.Array:
    """Lists as long as `lists`, of other elements."""
    return pa.LargeListArray.from_arrays(offsets(list_lengths(lists)), elements)


def list_lengths(lists: pa.Array) -> Array:
    return to_numpy(pc.list_value_length(lists).fill_null(0)).astype(np.int64)


def is_missing(text: pa.Array) -> Array:
    """Only the cells that end as a marker does are looked up, and most ids end with a digit."""
    data, bounds = text_bytes(text)
    found = bounds[1:] == bounds[:-1]
    if len(data):
        found |= _ENDS_MARKER.take(data.take(bounds[1:] - 1))
    if found.any():
        found[found] = to_numpy(pc.is_in(text.filter(found), constant(MISSING)))
    return found


def matches(text: pa.Array, pattern: str) -> Array:
    return to_numpy(pc.match_substring_regex(text, pattern))


def parse_numbers(text: pa.Array) -> Numbers:
    whole, fraction = np.zeros(len(text), np.int64), np.zeros(len(text))
    length = to_numpy(pc.binary_length(text))
    valid = to_numpy(pc.ascii_is_decimal(text)) & (length <= 19)
    if (length == 19).any():
        valid &= (length < 19) | to_numpy(pc.less_equal(text, str(2**63 - 1)))
    if valid.all():
        return Numbers(to_numpy(text.cast(pa.int64())), fraction, valid)
    whole[valid] = to_numpy(text.filter(valid).cast(pa.int64()))

    rows = np.flatnonzero(~valid & matches(text, r"^[+-]?[\d.,]+([eE][+-]?\d{1,2})?$"))
    rest = _without_commas(text.take(rows))
    readable = matches(rest, r"^[+-]?(\d+\.?\d*|\.\d+)([eE].*)?$") & ~matches(rest, _ROUNDED)
    values = to_numpy(rest.filter(readable).cast(pa.float64()))
    rows, values = rows[readable][abs(values) < 2**63], values[abs(values) < 2**63]
    whole[rows], fraction[rows], valid[rows] = np.floor(values), values % 1, True
    return Numbers(whole, fraction, valid)


def _without_commas(text: pa.Array) -> pa.Array:
    """Reads 1,234,567 and 4,5. Leaves 1,234 unreadable, since it may be either kind."""
    if not pc.any(pc.match_substring(text, ",")).as_py():
        return text
    grouped = matches(text, r"^\d{1,3}((,\d{3}){2,}|(,\d{3})+\.\d+)$")
    decimal = ~matches(text, r"^[1-9]\d{0,2},\d{3}$")
    text = pc.if_else(grouped, pc.replace_substring(text, ",", ""), text)
    return pc.if_else(decimal, pc.replace_substring(text, ",", "."), text)
