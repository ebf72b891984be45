"""A block's columns by role, cleaned in the same way whatever the format."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.arrays import encode, text_bytes, to_numpy, whole
from preprocessing.errors import InputError
from preprocessing.logs.columns import ID_ROLES, OPTIONAL_ROLES, Header, Mapping
from preprocessing.logs.formats.base import FileBlock, Malformed, Source
from preprocessing.logs.lists import unnest_events
from preprocessing.logs.values import as_text, is_list, is_missing, list_lengths, matches

MAX_ID_BYTES = 256
# Above this, a float32 skips whole numbers.
_FLOAT32_INTEGERS = 2**24
# Besides the item, what tells one event from another.
_EVENT_ROLES = ("user", "timestamp", "order", "event", "rating")
# A column that only has the name of one of these, and cannot be text, does not stop a run.
_EXTRAS = ("basket", "session", "quantity", "price", "title", "brand", "available", "product")
_FLOAT_ID = r"^-?(0|[1-9]\d*)\.0$"


class RoleColumns(NamedTuple):
    path: str
    columns: dict[str, pa.Array]
    lines: pa.Array
    malformed: list[Malformed]


def read_cells(source: Source, block: FileBlock, mapping: Mapping) -> Iterator[RoleColumns]:
    """Reads the mapped columns. All become trimmed text, apart from vectors and typed times."""
    header, path = source.header, source.header.path
    places = {
        role: header.alternatives(name) if role in OPTIONAL_ROLES else header.require(role, name)
        for role, name in mapping.items()
    }
    positions = {role: list(chain(*place)) for role, place in places.items()}
    leading = _leading_positions(header, positions)
    # If the file has none of the columns, its first still tells how many rows there are.
    for parsed in source.read(block, list(dict.fromkeys(chain(*positions.values()))) or [0]):
        rows, columns = unnest_events(parsed, header, leading, positions.get("vector", ())), {}
        for role, place in places.items():
            alternatives = [_join([rows.columns[p] for p in parts], role, path) for parts in place]
            column = first_filled(alternatives) if place else pa.repeat("", len(rows.lines))
            if role in ID_ROLES:
                column = _as_ids(column, role, path, rows.lines)
            columns[role] = _with_leading_minus(column) if role == "quantity" else column
        yield RoleColumns(path, columns, rows.lines, rows.malformed)


def float32_error(path: str, role: str, value: float) -> InputError:
    step = np.spacing(np.float32(value))
    return InputError(
        f"In {path}, the {role} column has been stored as float32, which rounds {value:.0f} to a "
        f"multiple of {step:.0f}. The order of events is lost. Export it again from its source, as "
        "int64, float64 or a time."
    )


def first_filled(columns: list[pa.Array]) -> pa.Array:
    first, *others = columns
    for other in others:
        first = pc.if_else(is_missing(as_text(first)), as_text(other), as_text(first))
    return first


def as_labels(text: pa.Array) -> pa.Array:
    """Unlike an id, a label is the same whether or not its accents are separate characters."""
    if text_bytes(text)[0].max(initial=0) > 127:
        labels = [unicodedata.normalize("NFC", label) for label in text.to_pylist()]
        text = pa.array(labels, pa.string())
    return without_point_zero(whole(text.cast(pa.string())))


def _leading_positions(header: Header, positions: dict[str, list[int]]) -> list[int]:
    """The columns that make a row of each element of their lists. Others give their first."""
    items = [*positions.get("item", []), *positions.get("catalogue_item", [])]
    others = [position for role in _EVENT_ROLES for position in positions.get(role, [])]
    item_lists, other_lists = (set(map(header.list_at, p)) - {None} for p in (items, others))
    if len(item_lists | other_lists) > max(len(item_lists), 1):
        raise InputError(f"{header.path}: the columns lie in different lists. Name one list's.")
    return items + [position for position in others if header.list_at(position)]


def _join(parts: list[pa.Array], role: str, path: str) -> pa.Array:
    first, *others = (_convert(part, role, path) for part in parts)
    return as_text(pc.binary_join_element_wise(as_text(first), *others, " ")) if others else first


def _convert(column: pa.Array, role: str, path: str) -> pa.Array:
    if role == "vector":
        return column.storage if isinstance(column, pa.ExtensionArray) else column
    if role in ("timestamp", "order") and column.type == pa.float32():
        largest = pc.max(pc.abs(column)).as_py() or 0
        if largest > _FLOAT32_INTEGERS:
            raise float32_error(path, role, largest)
    if role == "timestamp" and pa.types.is_timestamp(column.type):
        return column
    # Of several labels the first will do, but no id may be dropped.
    if role not in ID_ROLES or not is_list(column) or (list_lengths(column) <= 1).all():
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return as_text(column)
    if role in _EXTRAS:
        return pa.repeat("", len(column))
    raise InputError(f"In {path}, the {role} column holds {column.type}. Store it as text.")


def _as_ids(text: pa.Array, role: str, path: str, lines: pa.Array) -> pa.Array:
    if (long := to_numpy(pc.binary_length(text)) > MAX_ID_BYTES).any():
        raise InputError(
            f"{path}, line {lines[long.argmax()]}: the {role} id is longer than the limit of "
            f"{MAX_ID_BYTES} bytes. Check columns.{role}, or shorten the ids."
        )
    return without_point_zero(text)


def _with_leading_minus(text: pa.Array) -> pa.Array:
    """Accounts write a returned quantity as (3) or 3-, and documents with a true minus sign."""
    codes, distinct = encode(text)
    negative = r"^(?:\(([\d.,]+)\)|([\d.,]+)-|[\x{2212}\x{2013}]([\d.,]+))$"
    return pc.replace_substring_regex(distinct, negative, r"-\1\2\3").take(codes)


def without_point_zero(text: pa.Array) -> pa.Array:
    """Reads 7.0 as 7: once one is missing, pandas writes all of a column's integers that way.

    Each value is judged alone, so that no other row, file or day can change an id.
    """
    if not pc.any(pc.ends_with(text, ".0")).as_py():
        return text
    return pc.if_else(matches(text, _FLOAT_ID), pc.utf8_slice_codeunits(text, 0, -2), text)
