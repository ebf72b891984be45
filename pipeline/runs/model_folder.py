"""Trained weights on disk: a `.keras` file for each set, their raw ids, and training.json."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from models.settings import ModelSettings, RankerWeights
from pipeline.files import write_text
from preprocessing.arrays import Array
from preprocessing.dataset import Dataset
from preprocessing.storage import replacing
from preprocessing.stored import Record, VersionedRecord

RECORD = "training.json"


class TrainingLog(Record):
    """How training went. docs/evaluation.md describes it, as `training` in metrics.json."""

    model: str
    seconds: float
    refit_seconds: float
    targets_per_second: float
    replicas: int
    devices: list[str] | None = None  # Release 0.1.0 recorded neither these nor the precision.
    precision: str | None = None
    best_epoch: int
    epochs: list[dict[str, int | float]]
    warm_start: dict[str, dict[str, int]] | None


class TrainingRecord(VersionedRecord):
    """training.json. Its format version is the whole folder's.

    Format 1 stored each item's vector folded into one row, which loads as an item encoder with no
    part but the id.
    """

    KIND, FORMAT_VERSION = "model", 2
    REMEDY = "Delete it, and train again."

    key: str  # A digest of the dataset, the settings and the model that it started from.
    files: dict[
        str, str
    ]  # Of "ids", of "events", and of the "evaluated" and the "refitted" weights.
    exclude_seen: bool
    blend: dict[str, float] | None  # Weights, by the name of their feature.
    ranker: RankerWeights | None = None
    kind_rankers: dict[str, RankerWeights] = Field(default_factory=dict)  # By kind of placement.
    counts_baskets: bool = True  # Whether its pairs were counted by basket, and not by position.
    settings: ModelSettings
    trained_through: dict[str, str | None]  # For each set of weights, its last event's time.
    seen_through: str | None  # The time of the last event that had any part in the model.
    training: TrainingLog

    @classmethod
    def migrate(cls, data: dict[str, Any], version: int) -> dict[str, Any]:
        return data | {"counts_baskets": False} if version == 1 else data

    @property
    def newest(self) -> str:
        """The name of the weights that have learned the most."""
        return "refitted" if "refitted" in self.files else "evaluated"


def read_record(folder: Path) -> TrainingRecord | None:
    """Return the record, unless it or any file that it names is missing."""
    record = TrainingRecord.read(folder / RECORD)
    return record if record and all((folder / n).exists() for n in record.files.values()) else None


def read_key(folder: Path) -> str | None:
    return record.key if (record := read_record(folder)) else None


def read_ids(folder: Path, record: TrainingRecord) -> dict[str, pa.Array]:
    """Return the raw ids of the items, intents, types and, if the model reads them, users."""
    table = pq.ParquetFile(folder / record.files["ids"]).read()
    return {kind: table[kind][0].values for kind in table.column_names}


def save(
    folder: Path,
    record: TrainingRecord,
    model: Any,
    weights: Mapping[str, list[Array]],
    dataset: Dataset,
    events: pa.Table,
) -> None:
    """Store each set of a Keras model's weights, their rows' raw ids, and the `events` seen."""
    for name, values in weights.items():
        model.set_weights(values)
        with replacing(folder / record.files[name]) as temporary:
            model.save(temporary)
    kinds = ["items", "intents", *(["users"] if model.reads_users else [])]
    columns = {kind: getattr(dataset, kind)["id"].combine_chunks() for kind in kinds}
    columns["types"] = pa.array(["", *dataset.summary.event_types])
    ids = {kind: pa.ListArray.from_arrays([0, len(own)], own) for kind, own in columns.items()}
    with replacing(folder / record.files["ids"]) as temporary:
        pq.write_table(pa.table(ids), temporary, use_dictionary=False)
    with replacing(folder / record.files["events"]) as temporary:
        pq.write_table(events, temporary, use_dictionary=["user"])
    _commit(folder, record)


def copy(source: Path, record: TrainingRecord, folder: Path) -> None:
    """Store another folder's newest weights, with their ids and events."""
    files = {n: file for n, file in record.files.items() if n in (record.newest, "ids", "events")}
    for name in files.values():
        with replacing(folder / name) as temporary:
            shutil.copyfile(source / name, temporary)
    _commit(folder, record.replace(files=files))


def _commit(folder: Path, record: TrainingRecord) -> None:
    """Earlier files stay whole until the record names the new ones."""
    earlier = read_record(folder)
    write_text(folder / RECORD, record.to_json())
    for name in set(earlier.files.values() if earlier else ()) - set(record.files.values()):
        (folder / name).unlink(missing_ok=True)
