"""Recommendations from an exported version, for one history, for every user, or of one item."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from models.events import Events
from pipeline import terminal
from pipeline.batch.writers import write_tables
from pipeline.data.requests import Requests, Slot
from pipeline.data.signals import standing
from pipeline.files import PathLike
from pipeline.runs.folder import RunFolder, open_folder
from pipeline.runs.lineage import published_to
from pipeline.runtime import load_tensorflow, silenced
from preprocessing.dataset import FIRST_INDEX, Dataset, find_dataset
from preprocessing.errors import InputError
from preprocessing.records.decoding import read_history
from serving.errors import ServingError
from serving.manifest import Manifest, read_manifest
from serving.publishing import BasePath, find_version
from serving.session import Session, load_library
from serving.settings import NEXT
from serving.versions import STORED_USERS

if TYPE_CHECKING:
    from pipeline.batch.scoring import LoadedExport

_READ = (
    *("dataset/summary", "dataset/items", "dataset/users", "dataset/histories/"),
    *(".nextitem/published", ".nextitem/catalogue", "verdict.json"),
)


class _Version(NamedTuple):
    path: Path
    name: str
    manifest: Manifest
    dataset: Dataset | None  # The run's, with today's catalogue.

    def histories(self, advice: str = "") -> Dataset:
        """Return the dataset, for a request that needs users' histories from it."""
        if not self.dataset:
            raise InputError(f"{self.name} holds no users' histories. Name a run's folder{advice}.")
        return self.dataset

    def stores(self, user: str | None) -> bool:
        if not (user and self.manifest.stores_histories):
            return False
        return pc.index(pq.ParquetFile(self.path / STORED_USERS).read()["id"], user).as_py() >= 0

    def load(self) -> "LoadedExport":
        load_tensorflow()  # It chooses the allocator, which the first session fixes.
        from pipeline.batch.scoring import LoadedExport

        with silenced():
            return LoadedExport(self.path, self.dataset, self.name)


def recommend(
    directory: PathLike,
    *,
    history: Sequence[str] | None = None,
    user: str | None = None,
    k: int = 10,
    placement: str = NEXT,
    anchors: Sequence[str] = (),
) -> dict[str, Any]:
    """Return a placement's best `k` items after a history, oldest first, or for a known user.

    Args:
        directory: A run, a base path or a version. Only a run has titles.
        history: Item ids. They follow the user's events if the export stores those.
        user: A user's id. Without `history`, the export or else the run's dataset gives theirs.
        k: How many items.
        placement: Its name.
        anchors: The ids in the cart, or of the item on the page.
    """
    check_ids(history, user)
    check_ids(anchors, None, "anchors")
    slot, shown = Slot(k, placement, anchors), list(() if history is None else history)
    with _open_version(directory) as version:
        slot.check(version.manifest)
        call = slot.call(version.manifest, [user or ""], [shown])
        if user and history is None and not version.stores(user):
            dataset = version.histories(", give --history, or set export.store_histories")
            call = Requests(version.manifest, dataset)([user], _events_of(dataset, user), slot)
            shown = list(call[1]["history"][0])
        answer = {
            key: rows[0]
            for key, rows in _open(version.path, version.manifest.graph_sha256).run(*call).items()
        }
        found = answer["items"] != ""
        answer.setdefault("because", np.full(len(found), ""))
        result = {key: answer[key][found].tolist() for key in ("items", "scores", "because")}
        result |= {"fallback": bool(answer["fallback"]), "history": shown, "export": version.name}
        if version.dataset and pc.any(pc.not_equal(version.dataset.items["title"], "")).as_py():
            lists = {"titles": "items", "because_titles": "because", "history_titles": "history"}
            result |= {key: _titles(version.dataset, result[ids]) for key, ids in lists.items()}
    return result


def recommend_all(
    directory: PathLike,
    out: PathLike,
    *,
    k: int = 10,
    placement: str = NEXT,
    anchors: Sequence[str] = (),
) -> int:
    """Write each user's best `k` items to a file, leaving out guests. Return the rows written.

    Args:
        directory: A run, or a base path or a version that stores histories.
        out: A path or URL that ends in .parquet, .csv or .jsonl.
        k: How many items for each user.
        placement: Its name.
        anchors: Item ids, the same for every user.
    """
    check_ids(anchors, None, "anchors")
    slot = Slot(k, placement, anchors)

    def tables(version: _Version) -> Iterator[pa.Table]:  # Once `out` is known to be writable.
        yield from version.load().recommend_to_all(slot)

    with _open_version(directory) as version:
        slot.check(version.manifest)
        if not version.manifest.stores_histories:
            version.histories(", or set export.store_histories")
        return write_tables(out, tables(version))


def audience(
    directory: PathLike, item: str, *, k: int = 10, out: PathLike | None = None
) -> dict[str, Any]:
    """Return the `users` who are likeliest to want an item, best first, and their `scores`.

    Args:
        directory: A run.
        item: Its id.
        k: How many users.
        out: A file for them too, as `recommend_all` writes one.
    """
    check_ids([item], None)
    if k < 0:
        raise InputError(f"k is {k}, and must be 0 or more.")
    with _open_version(directory) as version:
        version.histories()
        export = version.load()
        from pipeline.batch.audience import find_audience

        table = find_audience(export, item, k)
    if out is not None:
        write_tables(out, [table])
    found = {"users": table["user"].to_pylist(), "scores": table["score"].to_pylist()}
    return found | {"item": item, "export": version.name}


def check_ids(history: Sequence[str] | None, user: str | None, name: str = "history") -> None:
    if isinstance(history, str):
        raise InputError(f"{name} must be a list of item ids, such as [{history!r}].")
    for value in [*(() if history is None else history), "" if user is None else user]:
        if not isinstance(value, str):
            raise InputError(f"Ids are text: write {str(value)!r}, not {value!r}.")
        if value != value.encode(errors="replace").decode():
            raise InputError(f"The id {value!r} is not valid UTF-8.")


@contextlib.contextmanager
def _open_version(directory: PathLike) -> Iterator[_Version]:
    """Give the version that should answer."""
    with _as_input_error(), open_folder(directory, _READ) as folder:
        base, number = _in_service(folder)
        dataset = folder.todays(Dataset(folder.dataset)) if find_dataset(folder.dataset) else None
        with base.fetched(number) as path:
            yield _Version(path, base.name(number), read_manifest(path, base.name(number)), dataset)


def _in_service(folder: RunFolder) -> tuple[BasePath, int]:
    """Return the newest version, or the live one if the run's newest was rolled back."""
    base, number = find_version(folder.name)
    published = published_to(folder)
    if published and base.manifest(number).model_key in published.rolled_back():
        base, number = find_version(published.path)
        terminal.say(f"This run's model was rolled back. The live {base.name(number)} answers.")
    return base, number


@functools.lru_cache(maxsize=1)
def _open(version: Path, graph_sha256: str) -> Session:
    """Loading takes seconds, so the last version stays loaded for the next call."""
    with silenced():
        load_library()
    return Session(version, parallel=False)


def _events_of(dataset: Dataset, user: str) -> Events:
    """Return the user's standing events, as one row."""
    index = pc.index(dataset.users["id"], user).as_py()
    if index < FIRST_INDEX:
        raise InputError(f"The dataset has no user {user!r}. For a new user, give --history.")
    events = Events(read_history(dataset, index))
    kept = standing(events, len(events["items"]))
    return events.map(lambda values: values[None, kept])


def _titles(dataset: Dataset, ids: Sequence[str]) -> list[str]:
    indices = pc.index_in(pa.array(ids, dataset.items["id"].type), dataset.items["id"])
    return [title or "" for title in dataset.items["title"].take(indices).to_pylist()]


@contextlib.contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except ServingError as error:
        raise InputError(str(error)) from None
