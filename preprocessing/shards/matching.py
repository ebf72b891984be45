"""Matches the log's items with the catalogue's, to find which are available."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.arrays import Array, is_in, places_in, to_numpy, whole
from preprocessing.errors import InputError
from preprocessing.meaning.availability import FULL_COVERAGE, coverage
from preprocessing.shards.histories import Shard

# If neither side has this share of its ids in the other, the matches are likely to be chance.
_CHANCE_MATCHES = 0.1
# Stored summaries have `partial_note` in these words, and no other sign of a partial catalogue.
_PARTIAL = re.compile(r"The catalogue lists only ([\d,]+) .* counts as partial")


def find_available(
    ids: pa.Array, logged: pa.Array, catalogue: pa.Table, shards: list[Shard]
) -> tuple[Array, list[str]]:
    """Whether each of `ids` is available, and a note for the user if the catalogue is partial."""
    listed = whole(catalogue["item"]).unique()
    in_catalogue = is_in(logged, listed)
    check_matches(logged, listed, "log")
    available = said_available(ids, catalogue)

    first_time = min(shard.span[0] for shard in shards if shard.users)
    notes = []
    if coverage(in_catalogue, _last_times(logged, shards), first_time) >= FULL_COVERAGE:
        available &= is_in(ids, listed)
    else:
        notes.append(partial_note(in_catalogue))
    check_some_available(available[is_in(ids, logged)])
    return available, notes


def said_available(ids: pa.Array, catalogue: pa.Table) -> Array:
    """False for the ids that the catalogue marks as unavailable."""
    # Of an item's several rows, one that says it is available is enough.
    says = catalogue["available"]
    refused = is_in(ids, catalogue["item"].filter(pc.invert(says)))
    return ~refused | is_in(ids, catalogue["item"].filter(says))


def partial_note(in_catalogue: Array) -> str:
    """`in_catalogue` has a flag for each of the log's items."""
    return (
        f"The catalogue lists only {in_catalogue.sum():,} of the log's {len(in_catalogue):,} "
        "items, so it counts as partial: the items that it lacks may still be recommended."
    )


def listed_if_partial(notes: Iterable[str]) -> int | None:
    """How many of the log's items a catalogue listed, if a summary's notes call it partial."""
    found = next(filter(None, map(_PARTIAL.match, notes)), None)
    return int(found[1].replace(",", "")) if found else None


def check_some_available(available: Array) -> None:
    """`available` has a flag for each of the log's items."""
    if not available.any():
        raise InputError(
            "The catalogue says that none of the log's items is available, so nothing could be "
            'recommended. Check columns.available, or set it to "" to ignore that column.'
        )


def check_matches(known: pa.Array, listed: pa.Array, source: str) -> None:
    """Stops if the catalogue's ids are not those of `source`, which is "log" or "dataset"."""
    in_catalogue = is_in(known, listed)
    matched = int(in_catalogue.sum())
    if matched < _CHANCE_MATCHES * min(len(known), len(listed)):
        absent = pc.min(known.filter(~in_catalogue)).as_py()
        unused = pc.min(listed.filter(~is_in(listed, known))).as_py()
        finding = (
            f"The catalogue matches only {matched:,} of the {source}'s {len(known):,} items"
            if matched
            else f"No item of the {source} is in the catalogue"
        )
        raise InputError(
            f"{finding}: the {source} has ids like {absent!r}, and the catalogue has ids like "
            f"{unused!r}. Check --items and columns.catalogue_item."
        )


def _last_times(logged: pa.Array, shards: list[Shard]) -> Array:
    last = np.full(len(logged), np.iinfo(np.int64).min)
    for shard in shards:
        indices = places_in(shard.column("item_ids"), logged)
        items, times = to_numpy(shard.column("items")), to_numpy(shard.column("times"))
        np.maximum.at(last, indices[items], times)
    return last
