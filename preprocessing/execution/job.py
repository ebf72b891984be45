"""What every worker knows about the run, and the scratch files through which steps talk."""

import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from preprocessing import storage
from preprocessing.logs.columns import Mapping
from preprocessing.logs.formats.text import Spelling
from preprocessing.settings import Settings


@dataclass(frozen=True)
class WorkSizes:
    """How finely the work is cut. It changes no record."""

    block_bytes: int = 2**23
    shard_events: int = 2**20


@dataclass(frozen=True)
class Job:
    settings: Settings
    spelling: Spelling
    columns: Mapping
    catalogue_columns: Mapping
    time_format: str | None
    # The launcher reads the clock once, so that all workers agree. Both are in microseconds.
    now: int
    since: int | None
    # A scratch table of the catalogue, as `read_catalogue` gives it.
    catalogue: str | None
    # Users are hashed into this many ranges. A shard is some adjoining ranges.
    buckets: int
    sizes: WorkSizes
    scratch: str
    out: str
    # How the launcher reaches S3.
    store_options: dict[str, Any] = field(default_factory=storage.store_options, repr=False)

    def new_file(self, step: str) -> str:
        """A fresh name, so that a retried task cannot damage what another attempt wrote.

        It lies directly in the scratch folder: a worker may run as another user, and the launcher
        could then not empty a folder that the worker had made.
        """
        return storage.join(self.scratch, f"{step}.{uuid.uuid4().hex}")

    def files(self) -> defaultdict[str, list[str]]:
        """The paths of the scratch files so far, by step."""
        found = defaultdict(list)
        for name in storage.files_under(self.scratch):
            found[name.partition(".")[0]].append(storage.join(self.scratch, name))
        return found

    def save(self, step: str, table: pa.Table) -> str:
        return save(self.new_file(step), table)


def save(path: str, table: pa.Table) -> str:
    with storage.create(path) as file, pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
    return path


def load(path: str) -> pa.Table:
    return pa.ipc.open_stream(storage.read(path)).read_all()
