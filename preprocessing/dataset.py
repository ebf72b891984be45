"""A prepared dataset: the names of its files, and a reader. docs/dataset.md has the format."""

import copy
import os
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from preprocessing import storage
from preprocessing.arrays import Array, as_matrix
from preprocessing.errors import InputError
from preprocessing.settings import WindowSettings
from preprocessing.stored import Record, VersionedRecord

PADDING, UNKNOWN, FIRST_INDEX = 0, 1, 2
SPLITS = ("train", "validation", "test")
# For each label, the column of the items that says whether the catalogue gave it.
LISTED = {"intent": "listed", "brand": "brand_listed", "title": "title_listed"}
SUMMARY = "summary.json"
REJECTED = "rejected.jsonl"
# In the work folder: the earlier dataset, while a new one takes its place.
EARLIER = "earlier"
# In a refreshed catalogue's folder: its record, and the tables that stand in for the dataset's.
REFRESH_RECORD = "catalogue.json"
_CATALOGUE_TABLES = ("items", "intents", "brands", "catalogue", "vectors")


class SplitSummary(Record):
    """The times are in microseconds, and only the split by time has them."""

    method: str
    validation_start: int | None = None
    test_start: int | None = None
    validation_start_utc: str | None = None
    test_start_utc: str | None = None


class Summary(VersionedRecord):
    """summary.json. Its format version is the whole dataset's."""

    KIND = "dataset"
    FORMAT_VERSION = 2
    REMEDY = "Run `nextitem prepare` again."

    rows_read: int
    rows_kept: int
    rejected: dict[str, int]
    filtered: dict[str, int]
    users: int
    items: int
    intents: int
    items_without_events: int
    items_without_intent: int
    items_with_conflicting_intents: int
    columns: dict[str, str | int]
    ordered: bool
    timed: bool
    first_time: int
    last_time: int
    split: SplitSummary
    events: dict[str, int]
    event_types: dict[str, int]
    event_signals: dict[str, int]
    event_fields: list[str]
    windows: WindowSettings
    shards: int
    fingerprint: str
    digest: str = ""
    anonymous_users: int = 0
    items_unavailable: int = 0
    # What the run concluded from the data, in sentences for the user.
    notes: tuple[str, ...] = ()

    @classmethod
    def migrate(cls, data: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 1:
            data |= {"event_types": {}, "event_signals": {}, "event_fields": ["items", "times"]}
        return data


class RefreshRecord(VersionedRecord):
    """catalogue.json, in a folder that `preprocessing.refresh` wrote."""

    KIND = "refreshed catalogue"
    REMEDY = "Run `nextitem refresh` again."

    # The digest of the dataset whose indices the tables extend, and that of the tables.
    dataset_digest: str
    digest: str
    # The column used for each role.
    columns: dict[str, str | int]


def window_file(split: str, shard: int, shards: int) -> str:
    return f"windows-{split}.tfrecord-{shard:05}-of-{shards:05}"


def history_file(shard: int, shards: int) -> str:
    return f"histories/histories-users.tfrecord-{shard:05}-of-{shards:05}"


def work_folder(dataset: str) -> str:
    """Where `prepare` works, beside the dataset that it writes."""
    path = dataset.rstrip("/") if storage.is_url(dataset) else os.path.realpath(dataset)
    parent, _, name = path.rpartition("/")
    return f"{parent}/.{name}.nextitem-partial"


def find_dataset(path: str | os.PathLike[str]) -> str | None:
    """The folder with the dataset of this name. A killed run may have set it aside."""
    folders = os.fspath(path), storage.join(work_folder(os.fspath(path)), EARLIER)
    return next((f for f in folders if storage.exists(storage.join(f, SUMMARY))), None)


class Dataset:
    """The folder that `prepare` wrote. In each vocabulary, row i describes index i."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not (found := find_dataset(path)):
            raise InputError(f"{path} holds no dataset. Run `nextitem prepare` first.")
        self.path = found
        self.summary = Summary.parse(storage.read(self._file(SUMMARY)), self.path)
        # Of the tables that `with_catalogue` put in, if any.
        self.catalogue_digest = ""
        self._catalogue_folder = self.path

    def with_catalogue(self, folder: str | os.PathLike[str]) -> Self:
        """This dataset with the items, intents, brands, catalogue and vectors of a refresh.

        If `folder` does not exist, or was written for another dataset, it is this dataset itself.
        """
        path = storage.join(os.fspath(folder), REFRESH_RECORD)
        if not storage.exists(path):
            return self
        record = RefreshRecord.parse(storage.read(path), path)
        if record.dataset_digest != self.summary.digest:
            return self
        refreshed = copy.copy(self)
        refreshed.catalogue_digest, refreshed._catalogue_folder = record.digest, os.fspath(folder)
        for cached in _CATALOGUE_TABLES:
            vars(refreshed).pop(cached, None)
        return refreshed

    @property
    def is_format_1(self) -> bool:
        """That format kept neither the brands' names nor the items' availability."""
        return not storage.exists(storage.join(self.path, "brands.parquet"))

    @cached_property
    def items(self) -> pa.Table:
        """Each item's id, attributes, availability and count of events in each split."""
        items = _with_default(self._table("items.parquet"), "available", pa.scalar(True))
        # Format 1 took brands and titles only from the catalogue.
        for name, has_label in labelled(items).items():
            items = _with_default(items, name, has_label)
        return _with_default(items, "filtered_at", pa.scalar(None, pa.int64()))

    @cached_property
    def vectors(self) -> Array | None:
        """The catalogue's vectors, if any: [items, d] float32 of length 1, or zeros for none."""
        if storage.exists(self._file("vectors.parquet")):
            return as_matrix(self._table("vectors.parquet")["vector"])
        return None

    @cached_property
    def users(self) -> pa.Table:
        """`id`, and `anonymous`: whether it stands for an order or a session with no user."""
        return _with_default(self._table("users.parquet"), "anonymous", pa.scalar(False))

    @cached_property
    def intents(self) -> pa.Table:
        return self._table("intents.parquet")

    @cached_property
    def brands(self) -> pa.Table:
        """`id`, the brand's name. Format 1 kept no names, so each is ""."""
        if storage.exists(self._file("brands.parquet")):
            return self._table("brands.parquet")
        return pa.table({"id": [""] * (int(self.items["brand"].to_numpy().max()) + 1)})

    @cached_property
    def catalogue(self) -> pa.Table:
        """The catalogue's other columns, under their own names. It may have no columns."""
        if storage.exists(self._file("catalogue.parquet")):
            return self._table("catalogue.parquet")
        return self.items.select([])

    @cached_property
    def days(self) -> pa.Table | None:
        """Counts for each day of the log. None without times, or if an earlier release wrote it."""
        return self._table("days.parquet") if storage.exists(self._file("days.parquet")) else None

    def window_files(self, split: str) -> list[str]:
        """A split's shards, in user order. A shard may hold no records."""
        if split not in SPLITS:
            raise ValueError(f"{split!r} is not one of {SPLITS}")
        shards = self.summary.shards
        return [self._file(window_file(split, shard, shards)) for shard in range(shards)]

    def history_files(self) -> list[str]:
        """The shards of histories, in user order. Shard i has the users of window shard i."""
        shards = self.summary.shards
        return [self._file(history_file(shard, shards)) for shard in range(shards)]

    def _file(self, name: str) -> str:
        is_catalogues = name.removesuffix(".parquet") in _CATALOGUE_TABLES
        return storage.join(self._catalogue_folder if is_catalogues else self.path, name)

    def _table(self, name: str) -> pa.Table:
        with storage.open_file(self._file(name)) as file:
            return pq.ParquetFile(file).read().combine_chunks()


def labelled(items: pa.Table) -> dict[str, pa.ChunkedArray]:
    """`brand_listed` and `title_listed` as they are if no brand or title came from the log."""
    return {
        "brand_listed": pc.greater(items["brand"], UNKNOWN),
        "title_listed": items["title"].is_valid(),
    }


def _with_default(table: pa.Table, name: str, value: pa.Scalar | pa.ChunkedArray) -> pa.Table:
    """Adds a column that an earlier release did not write."""
    if name in table.column_names:
        return table
    column = pa.repeat(value, len(table)) if isinstance(value, pa.Scalar) else value
    return table.append_column(name, column)
