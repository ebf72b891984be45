"""Trained models on disk: a `.keras` file for each set of weights, their ids, and a record."""

import os
import pkgutil
import shutil
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from models.settings import MODELS
from pipeline.files import check_format, read_json, replacing, write_json
from pipeline.frameworks import load_tensorflow
from preprocessing.dataset import Dataset
from preprocessing.errors import InputError

if TYPE_CHECKING:
    from models.recommender import Recommender
    from pipeline.training import Trained

FORMAT_VERSION = 1
RECORD = "training.json"


def read_record(folder: Path) -> dict[str, Any]:
    """Return what is known of the stored weights; nothing if any are missing."""
    if not (folder / RECORD).exists():
        return {}
    record = read_json(folder / RECORD)
    check_format(folder, "model", record.get("format_version"), FORMAT_VERSION)
    return record if all((folder / name).exists() for name in record["files"].values()) else {}


def newest(record: dict[str, Any]) -> str:
    """Return the name of the weights that have learned the most."""
    return "refitted" if "refitted" in record["files"] else "evaluated"


def save(folder: Path, trained: "Trained", dataset: Dataset, key: str) -> None:
    """Store the weights, and the raw id of each of their rows."""
    files = {name: f"{name}-{key[:8]}.keras" for name in trained.weights}
    for name, weights in trained.weights.items():
        trained.model.set_weights(weights)
        with replacing(folder / files[name]) as temporary:
            trained.model.save(temporary)
    kinds = ["items", "intents", *(["users"] if trained.model.reads_users else [])]
    columns = {kind: getattr(dataset, kind)["id"].combine_chunks() for kind in kinds}
    ids = {kind: pa.ListArray.from_arrays([0, len(own)], own) for kind, own in columns.items()}
    files["ids"] = f"ids-{key[:8]}.parquet"
    with replacing(folder / files["ids"]) as temporary:
        pq.write_table(pa.table(ids), temporary, use_dictionary=False)
    _commit(folder, {"format_version": FORMAT_VERSION, "key": key, "files": files, **trained.facts})


def copy(source: Path, folder: Path) -> None:
    """Store another folder's newest weights, with their ids."""
    record = read_record(source)
    files = {name: record["files"][name] for name in (newest(record), "ids")}
    for name in files.values():
        with replacing(folder / name) as temporary:
            shutil.copyfile(source / name, temporary)
    _commit(folder, record | {"files": files})


def load(folder: str | os.PathLike[str], name: str | None = None) -> "Recommender":
    """Return the model with the "evaluated" or the "refitted" weights; by default the newest."""
    record = read_record(Path(folder))
    if not record or (name := name or newest(record)) not in record["files"]:
        raise InputError(f"{folder} holds no {name or 'trained'} weights. Run `nextitem train`.")
    return load_file(Path(folder, record["files"][name]))


def load_file(path: str | os.PathLike[str]) -> "Recommender":
    """Return the model that `model.save` wrote to a `.keras` file."""
    load_tensorflow()
    import keras

    for model in MODELS.values():
        pkgutil.resolve_name(model)  # Registers the class with Keras.
    try:
        return keras.saving.load_model(path, compile=False)
    except (KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None


def read_ids(folder: Path) -> dict[str, pa.Array]:
    """Return the raw ids of the items, the intents and, if the model reads them, the users."""
    table = pq.ParquetFile(folder / read_record(folder)["files"]["ids"]).read()
    return {kind: table[kind][0].values for kind in table.column_names}


def _commit(folder: Path, record: dict[str, Any]) -> None:
    """Earlier files stay whole until the record names the new ones."""
    earlier = read_record(folder).get("files", {})
    write_json(folder / RECORD, record)
    for name in set(earlier.values()) - set(record["files"].values()):
        (folder / name).unlink(missing_ok=True)
