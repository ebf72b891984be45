"""The items, intents and brands of all shards and the catalogue, in the order of their ids."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.arrays import Array, as_lists, as_matrix, constant, encode, to_numpy, whole
from preprocessing.dataset import FIRST_INDEX, PADDING, UNKNOWN
from preprocessing.execution.job import Job, load
from preprocessing.logs.catalogue import CATALOGUE, OTHER, as_typed
from preprocessing.meaning.categories import choose_intents
from preprocessing.shards.histories import Shard
from preprocessing.shards.labels import LABEL_ROLES, LoggedLabels
from preprocessing.shards.matching import find_available

_RESERVED = ("",) * FIRST_INDEX


class VocabularyFiles(NamedTuple):
    """Scratch tables in which row i is index i, and what was found in making them."""

    items: str
    intents: str
    brands: str
    # The catalogue's other columns, if it has any.
    catalogue: str | None
    vectors: str | None
    conflicts: int
    notes: list[str]


def build_vocabulary(shards: list[Shard], job: Job) -> VocabularyFiles:
    catalogue = load(job.catalogue) if job.catalogue else CATALOGUE.empty_table()
    logged = distinct_ids(shard.column("item_ids") for shard in shards)
    ids = distinct_ids([logged, catalogue["item"]]).sort()
    available, notes = (
        find_available(ids, logged, catalogue, shards)
        if job.catalogue
        else (np.ones(len(ids), bool), [])
    )
    from_log = LoggedLabels(load(shard.files["labels"]) for shard in shards)
    # From here on items are their indices, which are looked up several times as fast as text.
    with_reserved = pa.concat_arrays([constant(_RESERVED), ids])
    rows = pa.array(np.arange(len(with_reserved), dtype=np.int32))
    catalogue, real = _with_indices(catalogue, ids), rows[FIRST_INDEX:]
    labels = {
        role: pa.concat_tables(
            [listed_labels(role, catalogue), _with_indices(from_log.ranked(role), ids)]
        )
        for role in LABEL_ROLES
    }
    labels["intent"] = _as_intents(labels["intent"], real, job)
    intents, intent_indices = _number(first_values(labels["intent"], real))
    brands, brand_indices = _number(first_values(labels["brand"], real))

    items = {
        "id": with_reserved,
        "intent": intent_indices,
        "listed": _is_listed("intent", len(rows), catalogue),
        "brand": brand_indices,
        "brand_listed": _is_listed("brand", len(rows), catalogue),
        "title": first_values(labels["title"], rows),
        "title_listed": _is_listed("title", len(rows), catalogue),
        "available": np.pad(available, (FIRST_INDEX, 0), constant_values=True),
    }
    others, vectors = other_columns(catalogue, rows), listed_vectors(catalogue, rows)
    return VocabularyFiles(
        job.save("vocabulary", pa.table(items)),
        job.save("vocabulary", intents),
        job.save("vocabulary", brands),
        job.save("vocabulary", pa.table(others)) if others else None,
        job.save("vocabulary", pa.table(vectors)) if vectors else None,
        _count_conflicts(labels["intent"]),
        notes,
    )


def distinct_ids(columns: Iterable[pa.Array | pa.ChunkedArray]) -> pa.Array:
    """The union of many columns, holding only a few times its size in memory."""
    held, size = [pa.array([], pa.string())], 0
    for column in columns:
        held.append(whole(column))
        size += len(column)
        if size > 4 * len(held[0]):
            held, size = [pa.chunked_array(held).unique()], 0
    return pa.chunked_array(held).unique() if size else held[0]


def listed_labels(role: str, catalogue: pa.Table) -> pa.Table:
    """Each `item` and `value` that the catalogue gives for a role, an item's best first."""
    listed = pa.table({"item": catalogue["item"], "value": catalogue[role]})
    return listed.drop_null().sort_by([("item", "ascending"), ("value", "ascending")])


def _with_indices(table: pa.Table, ids: pa.Array) -> pa.Table:
    """The rows whose `item` is one of `ids`, with its index in the vocabulary in its place."""
    places = pc.index_in(table["item"], ids if len(table) else ids[:0])
    indices = pc.add(places, pa.scalar(FIRST_INDEX, pa.int32()))
    table = table.set_column(table.column_names.index("item"), "item", indices)
    return table.filter(indices.is_valid()) if indices.null_count else table


def _is_listed(role: str, size: int, catalogue: pa.Table) -> Array:
    """Whether the catalogue itself gives each index a label in this role."""
    listed = to_numpy(catalogue["item"].filter(catalogue[role].is_valid()))
    return np.bincount(listed, minlength=size) > 0


def _as_intents(labels: pa.Table, ids: pa.Array, job: Job) -> pa.Table:
    codes, distinct = encode(labels["value"])
    names, items = distinct.to_pylist(), Counter(first_values(labels, ids).drop_null().to_pylist())
    commas_may_part = job.settings.input.commas_may_part
    intents = choose_intents({name: items[name] for name in names}, commas_may_part)
    values = pa.array([intents[name] for name in names], pa.string()).take(codes)
    return pa.table({"item": labels["item"], "value": values})


def _count_conflicts(labels: pa.Table) -> int:
    by_item = labels.group_by("item", use_threads=False).aggregate([("value", "count_distinct")])
    return int((to_numpy(by_item["value_count_distinct"]) > 1).sum())


def other_columns(catalogue: pa.Table, ids: pa.Array) -> dict[str, pa.Array]:
    """For each id, the catalogue's other cells in its first row."""
    names = [name for name in catalogue.column_names if name.startswith(OTHER)]
    return {n.removeprefix(OTHER): as_typed(first_values(catalogue, ids, n)) for n in sorted(names)}


def listed_vectors(catalogue: pa.Table, ids: pa.Array) -> dict[str, pa.Array]:
    """For each id, the first vector among its rows, or zeros. Empty if the catalogue has none."""
    if "vector" not in catalogue.column_names:
        return {}
    given = as_matrix(catalogue["vector"])
    rows = pc.index_in(ids, pc.if_else(given.any(axis=1), whole(catalogue["item"]), None))
    vectors = given[to_numpy(rows.fill_null(0))]
    vectors[to_numpy(rows.is_null())] = 0
    return {"vector": as_lists(vectors)}


def _number(names: pa.Array) -> tuple[pa.Table, Array]:
    """The vocabulary of these names, and the index of each, both with the reserved rows."""
    distinct = names.drop_null().unique().sort()
    indices = to_numpy(pc.index_in(names, distinct).fill_null(UNKNOWN - FIRST_INDEX)) + FIRST_INDEX
    vocabulary = pa.table({"id": pa.concat_arrays([constant(_RESERVED), distinct])})
    return vocabulary, np.concatenate([[PADDING, UNKNOWN], indices])


def first_values(table: pa.Table, ids: pa.Array, name: str = "value") -> pa.Array:
    """For each id, a column's value in the first row that has that item, or null."""
    return whole(table[name].take(pc.index_in(ids, whole(table["item"]))))
