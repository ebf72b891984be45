"""Recommendations from a run's newest export, for one history or for every user."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.batch_scoring import score_all_users
from pipeline.files import PathLike
from pipeline.frameworks import load_tensorflow, silenced
from pipeline.run_folder import open_folder
from pipeline.tables import write_tables
from preprocessing.dataset import FIRST_INDEX, SUMMARY, Dataset
from preprocessing.errors import InputError
from preprocessing.lookup import read_history
from serving.errors import ServingError
from serving.session import Session, load_library, unfiltered
from serving.versions import newest_version, read_manifest

_READ = "export/", "dataset/summary", "dataset/items", "dataset/users", "dataset/histories/"


def recommend(
    directory: PathLike,
    *,
    history: Sequence[str] | None = None,
    user: str | None = None,
    k: int = 10,
) -> dict[str, Any]:
    """Return the best `k` items after a history, oldest first, or after a user's stored one."""
    check_ids(history, user)
    with _as_input_error(), open_folder(directory, _READ) as folder:
        version, path = _newest_export(folder, k), folder.dataset
        stored = history is None and bool(user)
        dataset = Dataset(path) if stored or (path / SUMMARY).exists() else None
        history = _stored_history(dataset, user) if stored else list(history or ())
        inputs = unfiltered([user or ""], [history], k)
        answer = {key: rows[0] for key, rows in _open(version).run("recommend", inputs).items()}
        found = answer["items"] != ""
        result = {key: answer[key][found].tolist() for key in ("items", "scores")}
        result |= {"fallback": bool(answer["fallback"]), "history": history}
        if dataset and pc.any(pc.not_equal(dataset.items["title"], "")).as_py():
            result["titles"] = _titles(dataset, result["items"])
            result["history_titles"] = _titles(dataset, history)
    return result


def recommend_all(directory: PathLike, out: PathLike, *, k: int = 10) -> int:
    """Write each user's best `k` items to a .parquet, .csv or .jsonl file. Return the rows."""

    def tables(version: Path, dataset: Dataset) -> Iterator[pa.Table]:
        load_tensorflow()  # It chooses the allocator, which the first session fixes.
        from pipeline.histories import Histories

        session, rows = _open(version), read_manifest(version)["limits"]["rows"]
        yield from score_all_users(session, dataset, Histories.load(dataset), k, rows)

    with _as_input_error(), open_folder(directory, _READ) as folder:
        return write_tables(out, tables(_newest_export(folder, k), Dataset(folder.dataset)))


def check_ids(history: Sequence[str] | None, user: str | None) -> None:
    if isinstance(history, str):
        raise InputError(f"history must be a list of item ids, such as [{history!r}].")
    for value in [*(() if history is None else history), "" if user is None else user]:
        if not isinstance(value, str):
            raise InputError(f"Ids are text: write {str(value)!r}, not {value!r}.")
        if value != value.encode(errors="replace").decode():
            raise InputError(f"The id {value!r} is not valid UTF-8.")


def _newest_export(directory: PathLike, k: int) -> Path:
    version = newest_version(Path(directory, "export"))
    limit = read_manifest(version)["limits"]["k"]
    if k not in range(limit + 1):
        raise InputError(f"k is {k}, and must be from 0 to {limit} (the setting export.max_k).")
    return version


def _open(version: Path) -> Session:
    with silenced():
        load_library()
    return Session(version, parallel=False)


def _stored_history(dataset: Any, user: str | None) -> list[str]:
    index = pc.index(dataset.users["id"], user).as_py()
    if index < FIRST_INDEX:
        raise InputError(f"The dataset has no user {user!r}. For a new user, give --history.")
    return dataset.items["id"].take(read_history(dataset, index)).to_pylist()


def _titles(dataset: Dataset, ids: Sequence[str]) -> list[str]:
    indices = pc.index_in(pa.array(ids, dataset.items["id"].type), dataset.items["id"])
    return [title or "" for title in dataset.items["title"].take(indices).to_pylist()]


@contextlib.contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except ServingError as error:
        raise InputError(str(error)) from None
