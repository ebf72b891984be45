"""Folders in an object store, through fsspec."""

import contextlib
import random
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any

from serving.errors import ServingError

CLIENTS = {"s3": "s3fs", "gs": "gcsfs"}  # For each scheme, the package that reads it.
LEASE = timedelta(minutes=15)
_LOCK = ".nextitem-lock-"
_THREADS = 8


def is_url(path: object) -> bool:
    return "://" in str(path)


class Store:
    """The objects below a URL. Names are relative to it. A failure raises an `OSError`."""

    def __init__(self, url: str) -> None:
        scheme, _, root = url.partition("://")
        if scheme not in CLIENTS or not root.strip("/"):
            raise ServingError(f"Cannot use {url}. Give a path, or s3://BUCKET/… or gs://BUCKET/….")
        self.url, self._root = url.rstrip("/"), root.strip("/")
        try:
            import fsspec

            self._files: Any = fsspec.filesystem(
                scheme, use_listings_cache=False, skip_instance_cache=True
            )
        except ImportError:
            raise ServingError(
                f"{url} needs a client. Install it: pip install {CLIENTS[scheme]}"
            ) from None

    def list(self, folder: str = "") -> dict[str, Any]:
        """Return the names below a folder, each with something that changes when it does."""
        found = self._call("find", self._path(folder), detail=True)
        return {
            path.removeprefix(self._path("")): info.get("ETag") or info.get("etag")
            for path, info in found.items()
            if path.startswith(self._path("")) and not path.endswith("/")
        }

    def read(self, name: str) -> bytes:
        return self._call("cat_file", self._path(name))

    def download(self, names: Iterable[str], folder: Path, prefix: str = "") -> None:
        """Copy each object `prefix` + name to that name in a local folder."""

        def fetch(name: str) -> None:
            if not (target := folder / name).resolve().is_relative_to(folder.resolve()):
                raise ServingError(f"{self.url}/{prefix}{name} is not a valid name for a file.")
            target.parent.mkdir(parents=True, exist_ok=True)
            self._call("get_file", self._path(prefix + name), str(target))

        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(fetch, names))

    def upload(self, names: Iterable[str], folder: Path, prefix: str = "") -> None:
        """Do the reverse of `download`, in no particular order."""

        def send(name: str) -> None:
            self._call("put_file", str(folder / name), self._path(prefix + name))

        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(send, names))

    def copy(self, name: str, target: str) -> None:
        self._call("cp_file", self._path(name), self._path(target))

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self._call("rm_file", self._path(name))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Wait until no other writer is at work. The mark of a killed one lapses after LEASE.

        A writer leaves its mark before it looks for others, so of two, at least one sees both.
        """
        mine = _LOCK + uuid.uuid4().hex
        while True:
            self._call("pipe_file", self._path(mine), b"")
            try:
                if self._alone(mine):
                    yield
                    return
            finally:
                self.remove([mine])
            time.sleep(random.uniform(0.1, 1))

    def _alone(self, mine: str) -> bool:
        now = self._call("modified", self._path(mine))  # By the store's clock, like the others.
        for path in self._call("ls", self._root, detail=False):
            if (name := path.rpartition("/")[2]).startswith(_LOCK) and name != mine:
                with contextlib.suppress(FileNotFoundError):
                    if now - self._call("modified", path) < LEASE:
                        return False
                    self.remove([name])
        return True

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        try:
            return getattr(self._files, method)(*arguments, **options)
        except Exception as error:  # Each client has errors of its own.
            kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
            raise kind(
                f"Cannot use {self.url}: {str(error).rstrip('.')}. Check the bucket, its free "
                "space and your credentials."
            ) from error
