"""Today's catalogue on top of a prepared dataset, without the log and without Beam."""

import tempfile
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from preprocessing import storage
from preprocessing.arrays import Array, as_lists, as_matrix, is_in, whole
from preprocessing.dataset import (
    FIRST_INDEX,
    LISTED,
    REFRESH_RECORD,
    SPLITS,
    UNKNOWN,
    Dataset,
    RefreshRecord,
)
from preprocessing.errors import InputError
from preprocessing.execution.planning import CatalogueFiles, report_columns, spellings
from preprocessing.logs.columns import Mapping
from preprocessing.logs.formats.unpacking import Unpacker
from preprocessing.logs.roles.remapping import remap_columns
from preprocessing.logs.sources import Inputs, find_files, patterns_and_frames
from preprocessing.meaning.categories import match_intents
from preprocessing.settings import Settings
from preprocessing.shards.digest import tables_digest
from preprocessing.shards.matching import check_matches
from preprocessing.shards.stock import refresh_available
from preprocessing.shards.vocabulary import (
    first_values,
    listed_labels,
    listed_vectors,
    other_columns,
)


def write_catalogue(
    dataset: Dataset, items: Inputs, settings: Settings, out: str, report: Callable[[str], None]
) -> None:
    """Writes the folder that `Dataset.with_catalogue` reads.

    Every index of the dataset keeps its meaning. New items, intents and brands come after them.

    Args:
        dataset: As `prepare` wrote it, and not one that `with_catalogue` gave.
        items: Today's catalogue, given in any of the ways that `prepare` takes.
        settings: How to read it.
        out: A local folder that does not exist yet.
        report: Receives the columns and what was concluded, a line at a time.

    Raises:
        InputError: The files or the settings are at fault. Nothing was written.
    """
    catalogue, columns = _read(dataset, items, settings, report)
    known, listed = whole(dataset.items["id"]), whole(catalogue["item"]).unique()
    check_matches(known[FIRST_INDEX:], listed, "dataset")
    ids = pa.concat_arrays([known, listed.filter(~is_in(listed, known)).sort()])
    has_column, ignores_marks = "available" in columns, settings.columns.available == ""
    available = refresh_available(dataset, ids, catalogue, has_column, ignores_marks, report)

    tables = _vocabularies(dataset, ids, catalogue, available, settings)
    if others := _other_columns(dataset, ids, catalogue):
        tables["catalogue"] = pa.table(others)
    if (vectors := _vectors(dataset, ids, catalogue, report)) is not None:
        tables["vectors"] = pa.table({"vector": as_lists(vectors)})

    for name, table in tables.items():
        with storage.create(storage.join(out, f"{name}.parquet")) as file:
            pq.write_table(table, file, use_dictionary=False)
    record = RefreshRecord(
        dataset_digest=dataset.summary.digest, digest=tables_digest(tables), columns=columns
    )
    storage.write(storage.join(out, REFRESH_RECORD), record.to_json().encode())


def _read(
    dataset: Dataset, items: Inputs, settings: Settings, report: Callable[[str], None]
) -> tuple[pa.Table, Mapping]:
    """The catalogue as `read_catalogue` gives it, and the column used for each role."""
    patterns, frames = patterns_and_frames(items)
    if not patterns and not frames:
        raise InputError("No catalogue was given. Name a file, a folder or a glob with --items.")
    found, (_, spelling) = find_files(patterns, report=report), spellings(settings)
    with tempfile.TemporaryDirectory() as scratch, Unpacker(scratch, report) as unpacker:
        plain = unpacker.plain_files(found, frames, "catalogue", spelling)
        files = CatalogueFiles(plain, spelling._replace(origins=unpacker.origins), scratch)
        columns = remap_columns(files.sample, files.scan, dataset, settings, report)
        report_columns("Catalogue columns", columns, report)
        return files.read(columns, settings, report), columns


def _vocabularies(
    dataset: Dataset, ids: pa.Array, catalogue: pa.Table, available: Array, settings: Settings
) -> dict[str, pa.Table]:
    """The items, intents and brands. A label is today's, or else the dataset's."""
    old = {name: _padded(dataset.items[name], ids) for name in dataset.items.column_names}
    labels = {role: first_values(listed_labels(role, catalogue), ids) for role in LISTED}
    items = old | {"id": ids, "available": pa.array(available)}
    items |= {split: old[split].fill_null(0) for split in SPLITS}
    for role, flag in LISTED.items():
        items[flag] = pc.or_(old[flag].fill_null(False), labels[role].is_valid())
    items["title"] = pc.coalesce(labels["title"], old["title"])

    intents, brands = whole(dataset.intents["id"]), whole(dataset.brands["id"])
    cut = _as_intents(labels["intent"], old["intent"], intents, settings)
    intents, items["intent"] = _extend(intents, old["intent"], cut)
    if dataset.is_format_1:
        brands = _name_brands(len(brands), old["brand"], labels["brand"])
        # Without the old names, a change of brand cannot be told from the brand's own name.
        had_brand = pc.greater(old["brand"].fill_null(UNKNOWN), UNKNOWN)
        labels["brand"] = pc.if_else(had_brand, None, labels["brand"])
    brands, items["brand"] = _extend(brands, old["brand"], labels["brand"])
    return {
        "items": pa.table(items, schema=dataset.items.schema),
        "intents": pa.table({"id": intents}),
        "brands": pa.table({"id": brands}),
    }


def _as_intents(
    labels: pa.Array, old_indices: pa.Array, intents: pa.Array, settings: Settings
) -> pa.Array:
    """Each item's label, cut to the level of the dataset's `intents`."""
    names, old_names = labels.to_pylist(), intents.take(old_indices.fill_null(UNKNOWN)).to_pylist()
    items = Counter(pair for pair in zip(names, old_names, strict=True) if pair[0] is not None)
    known = set(intents[FIRST_INDEX:].to_pylist())
    cut = match_intents(items, known, settings.input.commas_may_part)
    return pa.array([cut.get(name) for name in names], pa.string())


def _name_brands(count: int, old_indices: pa.Array, labels: pa.Array) -> pa.Array:
    """Names for format 1's brands: what most of each one's items now carry, or else ""."""
    pairs = zip(old_indices.fill_null(UNKNOWN).to_pylist(), labels.to_pylist(), strict=True)
    votes = Counter((index, name) for index, name in pairs if index > UNKNOWN and name)
    names, taken = [""] * count, set()
    for index, name in sorted(votes, key=lambda pair: (-votes[pair], pair)):
        if not names[index] and name not in taken:
            names[index] = name
            taken.add(name)
    return pa.array(names)


def _extend(names: pa.Array, old_indices: pa.Array, labels: pa.Array) -> tuple[pa.Array, pa.Array]:
    """A vocabulary with the new labels after its own, and each item's index in it."""
    given, real = labels.drop_null().unique(), names[FIRST_INDEX:]
    names = pa.concat_arrays([names, given.filter(~is_in(given, real)).sort()])
    indices = pc.add(pc.index_in(labels, names[FIRST_INDEX:]).cast(old_indices.type), FIRST_INDEX)
    return names, pc.coalesce(indices, old_indices).fill_null(UNKNOWN)


def _other_columns(dataset: Dataset, ids: pa.Array, catalogue: pa.Table) -> dict[str, pa.Array]:
    """Today's other columns, and those of the dataset that today's file lacks."""
    columns, old = other_columns(catalogue, ids), dataset.catalogue
    # SQL ignores the case of a name, so `Price` replaces `price`.
    replaced = {name.casefold() for name in columns}
    kept = [name for name in old.column_names if name.casefold() not in replaced]
    columns |= {name: _padded(old[name], ids) for name in kept}
    return {name: columns[name] for name in sorted(columns)}


def _vectors(
    dataset: Dataset, ids: pa.Array, catalogue: pa.Table, report: Callable[[str], None]
) -> Array | None:
    """Each item's vector of today, or else the dataset's. None if the dataset has none."""
    if dataset.vectors is None:
        if "vector" in catalogue.column_names:
            report(
                "The dataset has no vectors, so the catalogue's are not used until you train again."
            )
        return None
    vectors = np.pad(dataset.vectors, ((0, len(ids) - len(dataset.vectors)), (0, 0)))
    if listed := listed_vectors(catalogue, ids):
        today = as_matrix(listed["vector"])
        if today.shape[1] != vectors.shape[1]:
            raise InputError(
                f"The catalogue's vectors have {today.shape[1]} numbers, and those that the model "
                f"was trained with have {vectors.shape[1]}. Train again with this catalogue, or "
                'set columns.vector to "" to keep the earlier vectors.'
            )
        np.copyto(vectors, today, where=today.any(axis=1, keepdims=True))
    return vectors


def _padded(column: pa.ChunkedArray, ids: pa.Array) -> pa.Array:
    """One of the dataset's columns, with null for each new item among `ids`."""
    return pa.concat_arrays([whole(column), pa.nulls(len(ids) - len(column), column.type)])
