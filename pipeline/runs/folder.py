"""The folder of a run: its files, its settings, and which stages are up to date."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w

from pipeline.config import Config, Values, flatten, read_values
from pipeline.files import PathLike, explaining_storage, read_json, write_json, write_text
from pipeline.runs.mirror import Mirror
from preprocessing import storage
from preprocessing.dataset import Dataset
from preprocessing.errors import InputError
from serving.errors import ServingError

# A dataset, metrics and an export are up to date only if this version of nextitem made them.
VERSION = version("nextitem")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


class RunFolder:
    """The `DIR` of every command. `path` is local; `name` is what the user called it."""

    def __init__(self, path: PathLike, url: str | None = None) -> None:
        self.path, self.name = Path(path), url or os.fspath(path)
        self.config = self.path / "config.toml"
        self.dataset = self.path / "dataset"
        self.model = self.path / "model"
        self.logs = self.path / "tensorboard"
        self.metrics = self.path / "metrics.json"
        self.export = self.path / "export"
        self.report = self.path / "report.html"
        self.verdict = self.path / "verdict.json"
        self.tuned = self.path / "tuned.toml"
        self._own = self.path / ".nextitem"
        self.checkpoint = self._own / "checkpoint.npz"
        self.trials = self._own / "trials.log"
        self.start = self._own / "start"  # The model that a warm start begins with.
        self.catalogues = self._own / "catalogues"  # What `refresh` read, by its digest.
        tops = {
            p.name for p in vars(self).values() if isinstance(p, Path) and p.parent == self.path
        }
        self.mirror = Mirror(url, self.path, tops) if url else None
        self._counted: dict[str, dict[str, Any]] = {}

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def shown(self, path: Path) -> str:
        """Return what the user would call one of the folder's paths."""
        return f"{self.name.rstrip('/')}/{path.relative_to(self.path)}"

    def check_ours(self, *paths: Path) -> list[str]:
        """Refuse to replace what nextitem did not write. Return the names that it did write."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Name a folder for the results.")
        written = self.recall("written") or []
        for path in paths:
            if path.name not in written and path.exists():
                raise InputError(
                    f"{self.shown(path)} was not written by nextitem, and would be overwritten. "
                    "Move it, or use another folder."
                )
        return written

    @contextlib.contextmanager
    def writing(self, *paths: Path) -> Iterator[None]:
        """Hold the folder for one command, which will write `paths` and the settings."""
        written = self.check_ours(self.config, *paths)
        created = next(
            (p for p in reversed([self._own, *self._own.parents]) if not p.exists()), None
        )
        if self.mirror:
            self.mirror.lock().close()  # A store that cannot be written fails before any work.
        try:
            lock = storage.lock(self._own / "lock", wait=False)
        except BlockingIOError:
            raise InputError(f"Another nextitem is writing to {self.path}. Wait for it.") from None
        except OSError as error:
            raise InputError(f"Cannot write in {self.name}: {error.strerror}.") from None
        with lock, explaining_storage(self.path):
            try:
                self.remember(
                    "written", sorted({*written, *(p.name for p in (self.config, *paths))})
                )
                yield
            finally:
                if created and not self.dataset.exists():
                    self._remove_empty(created)
                elif self.mirror:  # After a failure too, for the sake of the checkpoint.
                    self.mirror.push()

    @contextlib.contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """Bring back the dataset, settings and start if the block fails. The model needs them."""
        spare = self.path / ".nextitem-undo"
        shutil.rmtree(spare, ignore_errors=True)  # Of a command that was killed.
        notes = "prepare", "dataset-settings", "request", "defaults"
        paths = [self.dataset, self.start, self.config, *(self._own / f"{n}.json" for n in notes)]
        try:
            spare.mkdir()
            for path in filter(Path.exists, paths):
                _link(path, spare / path.name)
            try:
                yield
            except Exception:
                for path in paths if (spare / self.dataset.name).exists() else ():
                    _put_back(spare / path.name, path)
                raise
        finally:
            shutil.rmtree(spare, ignore_errors=True)

    def recall(self, name: str) -> Any:
        """Return what `remember` last stored under this name, or None."""
        path = self._own / f"{name}.json"
        return read_json(path) if path.exists() else None

    def remember(self, name: str, value: Any) -> None:
        write_json(self._own / f"{name}.json", value)

    def counted(self, digest: str) -> dict[str, Any]:
        """Return a place in memory for what is counted from the dataset with this digest."""
        self._counted = {digest: self._counted.get(digest, {})}
        return self._counted[digest]

    def todays(self, dataset: Dataset) -> Dataset:
        """Return the dataset with the catalogue of its last `refresh`, if there was one."""
        name = self.recall("catalogue")
        return dataset.with_catalogue(self.catalogues / name) if name else dataset

    def given_values(self) -> Values:
        """Return the settings that the user chose, on the command line or by editing the file.

        The rest are worked out again, so that another model gets its own defaults.
        """
        defaults = self.recall("defaults") or {}
        values = read_values(self.config if self.config.exists() else None)
        return {key: value for key, value in values.items() if defaults.get(key) != value}

    def write_config(self, config: Config, given: Values) -> None:
        sections = config.section()
        write_text(self.config, tomli_w.dumps(sections))
        self.remember("defaults", {k: v for k, v in flatten(sections).items() if k not in given})

    def _remove_empty(self, created: Path) -> None:
        """Remove the folders, up to `created`, that a command made before it failed."""
        shutil.rmtree(self._own)
        for folder in self._own.parents:
            if not folder.is_relative_to(created) or any(folder.iterdir()):
                break
            folder.rmdir()


def _link(source: Path | str, target: Path | str) -> None:
    """Copy a file or a folder cheaply. nextitem replaces its files, and never writes into one."""
    if os.path.isdir(source):
        shutil.copytree(source, target, copy_function=_link)
        return
    try:
        os.link(source, target)
    except OSError:  # Not every file system has links.
        shutil.copy2(source, target)


def _put_back(spare: Path, path: Path) -> None:
    if path.is_dir():
        path.rename(spare.with_suffix(".failed"))
    path.unlink(missing_ok=True)
    if spare.exists():
        spare.rename(path)


@contextlib.contextmanager
def open_folder(directory: PathLike, only: tuple[str, ...] = ("",)) -> Iterator[RunFolder]:
    """Give a run folder. One in an object store is copied here, and back after each stage.

    Args:
        directory: A path, a URL, or a folder that is already open.
        only: Prefixes of the names to fetch from a store, for a command that only reads.
    """
    if isinstance(directory, RunFolder):
        yield directory
    elif not storage.is_url(directory):
        yield RunFolder(directory)
    else:
        with tempfile.TemporaryDirectory(prefix="nextitem-") as scratch:
            folder = RunFolder(Path(scratch, "run"), str(directory))
            assert folder.mirror
            folder.mirror.pull(only)
            try:
                yield folder
            except (InputError, ServingError) as error:
                raise type(error)(str(error).replace(str(folder.path), folder.name)) from None
