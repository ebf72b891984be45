"""A base path that a server watches: adding a version, pruning, and rolling back.

TF Serving serves the highest number. So numbers only rise, and a rollback is a new version that
copies an old one. Each manifest names its `previous` version, which is where a rollback leads.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from preprocessing import storage
from preprocessing.object_store import Store
from serving import versions
from serving.errors import ServingError
from serving.manifest import GRAPH, MANIFEST, Manifest, Publication, read_manifest, write_manifest
from serving.session import Session


class BasePath:
    """Numbered versions in a folder. `open_base_path` returns one."""

    def __init__(self, path: str) -> None:
        self.path = path

    def live(self) -> int | None:
        """Return the highest number that holds a model."""
        return max((number for number, whole in self._numbers().items() if whole), default=None)

    def manifest(self, number: int) -> Manifest:
        try:
            data = self._manifest(number)
        except (FileNotFoundError, NotADirectoryError):
            data = b""
        return Manifest.parse(data, self.name(number))

    def manifests(self) -> dict[int, Manifest]:
        """Return the manifest of each version that nextitem wrote in a format that it knows."""
        found = {}
        for number in self._numbers():
            with contextlib.suppress(ServingError):
                found[number] = self.manifest(number)
        return found

    def name(self, number: int) -> str:
        return f"{self.path.rstrip('/')}/{number}"

    def add(self, source: Path, published: Publication, keep: int) -> int | None:
        """Publish a copy of an export, and return its number.

        Args:
            source: The export's folder.
            published: For its manifest. Unless its `previous` is still live, nothing is published.
            keep: How many versions to leave.
        """
        with self.locked():
            if self.live() != published.previous:
                return None
            number = self._publish(source, published)
            with contextlib.suppress(OSError):  # It is live. The next publisher prunes again.
                self.prune(keep)
            return number

    def roll_back(self) -> dict[str, int]:
        """Publish a copy of the version that was live before the live one."""
        if (live := self.live()) is None:
            raise ServingError(
                f"{self.path} holds no exported model. Name a folder of numbered versions."
            )
        with self.locked():
            if self.live() != live:
                raise ServingError(f"{self.path} has a new live version. Look at it first.")
            _, restored, previous = [*islice(self._lineage(), 3), None, None][:3]
            if restored is None:
                raise ServingError(f"{self.path} has nothing from before version {live}.")
            with self.fetched(restored) as source:
                earlier = read_manifest(source, self.name(restored)).published or Publication()
                Session(source)  # A version that does not load would leave the bad one live.
                number = self._publish(
                    source, earlier.replace(previous=previous, restores=restored)
                )
        return {"version": number, "restores": restored, "replaces": live}

    def rolled_back(self) -> set[str]:
        """Return the keys of the models that a rollback took out of service."""
        manifests, undone = self.manifests(), list[int]()
        for number, manifest in manifests.items():
            if manifest.published and manifest.published.restores is not None:
                undone += range(manifest.published.restores + 1, number)
        in_service = {manifests[n].model_key for n in self._lineage() if n in manifests}
        return {manifests[n].model_key for n in undone if n in manifests} - in_service

    def reference(self) -> int | None:
        """Return the version that a new model must keep up with. It is the live one by default."""
        live, manifests = self.live(), self.manifests()
        published = manifests[live].published if live in manifests else None
        return published.reference if published and published.reference in manifests else live

    def prune(self, keep: int) -> None:
        """Keep `keep` of nextitem's versions: those that led to the live one, then the newest.

        The live version's reference stays too.
        """
        ours, whole = self.manifests(), self._numbers()
        wanted = dict.fromkeys([*self._lineage(), *sorted(filter(whole.get, ours), reverse=True)])
        for number in ours.keys() - {*islice(wanted, keep), self.reference()}:
            self._remove(number)

    @contextlib.contextmanager
    def fetched(self, number: int) -> Iterator[Path]:
        """Give a local folder that holds a version."""
        yield versions.list_versions(self.path)[number]

    def locked(self) -> contextlib.ExitStack:
        """Wait for other publishers. This also shows whether the path can be written."""
        try:
            return storage.lock(os.path.join(self.path, versions.LOCK))
        except OSError as error:
            if storage.is_url(self.path):  # The store has explained it.
                raise
            raise ServingError(f"Cannot write in {self.path}: {error.strerror}.") from None

    def _lineage(self) -> Iterator[int]:
        """Yield the live version, the one before it, and so on."""
        whole = [number for number, has_graph in self._numbers().items() if has_graph]
        manifests, number = self.manifests(), max(whole, default=None)
        while number is not None and number in whole:
            yield number
            below = max((n for n in whole if n < number), default=None)
            published = manifests[number].published if number in manifests else None
            number = published.previous if published else below

    def _publish(self, source: Path, published: Publication) -> int:
        published = published.replace(time=datetime.now(UTC).isoformat(timespec="seconds"))
        with self._staging() as staged:
            shutil.copytree(source, staged)
            write_manifest(staged, read_manifest(source).replace(published=published))
            return self._place(staged)

    def _numbers(self) -> dict[int, bool]:
        """Return every number in use, and whether it has a graph."""
        return {n: (p / GRAPH).is_file() for n, p in versions.list_versions(self.path).items()}

    def _manifest(self, number: int) -> bytes:
        return Path(self.name(number), MANIFEST).read_bytes()

    def _staging(self) -> contextlib.AbstractContextManager[Path]:
        return versions.staging(self.path)

    def _place(self, staged: Path) -> int:
        return int(versions.publish(staged, self.path).name)

    def _remove(self, number: int) -> None:
        with self._staging() as away:
            storage.move(self.name(number), away)


class StoredBasePath(BasePath):
    """The same in an object store, which cannot rename a folder.

    A version's manifest is its first object and its graph is its last, so that an unfinished one
    is known to be nextitem's, and never loads.
    """

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._store = Store(path, ServingError)

    @contextlib.contextmanager
    def fetched(self, number: int) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            names = [name.partition("/")[2] for name in self._store.list(f"{number}/")]
            self._store.download(names, Path(folder), f"{number}/")
            yield Path(folder)

    def _numbers(self) -> dict[int, bool]:
        names = self._store.list()
        folders = {name.partition("/")[0] for name in names}
        return {int(n): f"{n}/{GRAPH}" in names for n in folders if versions.is_number(n)}

    def _manifest(self, number: int) -> bytes:
        return self._store.read(f"{number}/{MANIFEST}")

    @contextlib.contextmanager
    def _staging(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "version")

    def _place(self, staged: Path) -> int:
        number = max(self._numbers(), default=0) + 1
        names = set(storage.files_under(str(staged)))
        try:
            for group in ({MANIFEST}, names - {MANIFEST, GRAPH}, {GRAPH}):
                self._store.upload(group, staged, f"{number}/")
        except BaseException:
            with contextlib.suppress(OSError):
                self._remove(number)
            raise
        return number

    def _remove(self, number: int) -> None:
        graph, manifest = f"{number}/{GRAPH}", f"{number}/{MANIFEST}"
        others = self._store.list(f"{number}/").keys() - {graph, manifest}
        for group in ({graph}, others, {manifest}):
            self._store.remove(group)


def open_base_path(path: str | os.PathLike[str]) -> BasePath:
    return (StoredBasePath if storage.is_url(path) else BasePath)(os.fspath(path))


def find_version(path: str | os.PathLike[str]) -> tuple[BasePath, int]:
    """Return the newest version of a run or a base path, or else the one that `path` names."""
    for base in map(open_base_path, (os.path.join(path, "export"), path)):
        if (number := base.live()) is not None:
            return base, number
    parent, name = os.path.split(os.fspath(path).rstrip("/"))
    if (
        versions.is_number(name)
        and int(name) in (base := open_base_path(parent or ".")).manifests()
    ):
        return base, int(name)
    raise ServingError(
        f"{path} holds no exported model. Name a run, a base path or a version, "
        "or run `nextitem export` first."
    )


def rollback(base_path: str | os.PathLike[str]) -> dict[str, int]:
    """Put the previous version live again. Return `version`, `restores` and `replaces`.

    Args:
        base_path: The folder or URL of numbered versions that a server watches.
    """
    return open_base_path(base_path).roll_back()
