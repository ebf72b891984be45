"""What a version says about itself, in assets.extra/manifest.json."""

import hashlib
import os
from pathlib import Path
from typing import Any

from pydantic import Field

from preprocessing.stored import Record, VersionedRecord
from serving.errors import ServingError

GRAPH = "saved_model.pb"
MANIFEST = "assets.extra/manifest.json"


class Limits(Record):
    """The most that one request may hold."""

    k: int
    rows: int
    ids: int


class DataSize(Record):
    """What the gate compares a later log with."""

    rows: int
    rejected_share: float
    items: int
    undated_rejects: int | None = None  # The rejected rows that belong to no day.


class Publication(Record):
    previous: int | None = None  # The version that a rollback of this one restores.
    restores: int | None = None  # The version that this one copies, if a rollback made it.
    time: str = ""
    comparison: dict[str, Any] | None = None  # What the gate measured.
    reference: int | None = None  # The version that later models must keep up with, if not this.
    track: dict[str, Any] | None = None  # The gate's evidence from earlier nights.


class Manifest(VersionedRecord):
    KIND = "export"
    REMEDY = "Remove it, or run `nextitem export` again."
    ERROR = ServingError

    limits: Limits
    search: dict[str, Any]
    placements: tuple[str, ...] = ()  # The names that `placement` takes. Release 0.1.0 had none.
    name: str = ""  # The output `model` of `placement`.
    stores_histories: bool = False
    graph_sha256: str = ""
    published: Publication | None = None
    # Of the run that made it:
    settings: dict[str, Any] = Field(default_factory=dict)
    item_column: str | int | None = None
    fingerprint: str = ""
    model_key: str = ""
    catalogue: str = ""  # A digest, if `refresh` replaced that of the dataset.
    weights: str = ""
    trained_through: str | None = None
    seen_through: str | None = None
    exclude_seen: bool = False
    derived: dict[str, Any] = Field(default_factory=dict)  # Settings that the data decided.
    data: DataSize | None = None
    metrics: dict[str, Any] = Field(default_factory=dict)


def read_manifest(folder: str | os.PathLike[str], name: str | None = None) -> Manifest:
    """Return a version's manifest, if this nextitem can use the version. Errors call it `name`."""
    path, name = Path(folder, MANIFEST), name or str(folder)
    manifest = Manifest.parse(path.read_bytes() if path.is_file() else b"", name)
    # The loader checks the weights, but would run a damaged graph.
    if manifest.graph_sha256 != _graph_digest(folder):
        raise ServingError(f"{name} has a damaged graph. Remove it, and export again.")
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST).parent.mkdir(exist_ok=True)
    (folder / MANIFEST).write_text(manifest.replace(graph_sha256=_graph_digest(folder)).to_json())


def _graph_digest(folder: str | os.PathLike[str]) -> str:
    graph = Path(folder, GRAPH)
    return hashlib.sha256(graph.read_bytes()).hexdigest() if graph.is_file() else ""
