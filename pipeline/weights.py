"""Trained models on disk: a `.keras` file for each set of weights, and a record that names them."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from models.settings import MODELS
from pipeline.files import check_format, read_json, replacing, write_json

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


def save(folder: Path, trained: "Trained", key: str) -> None:
    """Store the weights. Earlier ones stay whole until the record names the new ones."""
    earlier = read_record(folder).get("files", {})
    files = {name: f"{name}-{key[:8]}.keras" for name in trained.weights}
    for name, weights in trained.weights.items():
        trained.model.set_weights(weights)
        with replacing(folder / files[name]) as temporary:
            trained.model.save(temporary)
    record = {"format_version": FORMAT_VERSION, "key": key, "files": files, **trained.facts}
    write_json(folder / RECORD, record)
    for name in set(earlier.values()) - set(files.values()):
        (folder / name).unlink(missing_ok=True)


def load(folder: Path, name: str) -> "Recommender":
    """Return the model with the "evaluated" or the "refitted" weights."""
    import keras

    record = read_record(folder)
    pkgutil.resolve_name(MODELS[record["training"]["model"]])  # Registers the class with Keras.
    return keras.saving.load_model(folder / record["files"][name], compile=False)
