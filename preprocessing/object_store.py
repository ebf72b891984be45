"""Folders in an object store. All of nextitem reaches a store through this file, and fsspec."""

import random
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, BinaryIO

from preprocessing.errors import InputError

# For each scheme, the package that reads it.
CLIENTS = {"s3": "s3fs", "gs": "gcsfs", "abfs": "adlfs", "hdfs": "pyarrow", "webhdfs": "requests"}
# Longer than an upload should take. The Dockerfile has TF Serving wait for longer still.
LEASE = timedelta(minutes=15)
_THREADS = 8  # Hides the latency of small requests, within the 10 connections of S3's client.
BLOCK_BYTES = 2**23  # Sent as one part. S3 refuses parts of less than 5 MiB.
_READ_AHEAD_BYTES = 2**14  # Little, since a task reads only its own part of a file.
# What each client calls the value that changes when an object does.
_REVISION_KEYS = "ETag", "etag", "modificationTime", "mtime"


class Store:
    """The objects below a URL. Names are relative to it. A failure raises an `OSError`.

    Args:
        url: A bucket, or a folder in one.
        error: What to raise for a URL that no installed client can read.
        options: Arguments for the scheme's fsspec client.
    """

    def __init__(self, url: str, error: type[ValueError] = InputError, **options: Any) -> None:
        import fsspec

        scheme, bucket, folder = split_url(url)
        if scheme not in CLIENTS or not bucket:
            raise error(f"Cannot use {url}. Give a path, or s3://BUCKET/… or gs://BUCKET/….")
        self.url = url.rstrip("/")
        try:
            options |= {"use_listings_cache": False, "skip_instance_cache": True}
            self._client, root = fsspec.url_to_fs(f"{scheme}://{bucket}", **options)
        except ImportError:
            raise error(f"{url} needs a client: pip install {CLIENTS[scheme]}") from None
        self._root = f"{root.rstrip('/')}/{folder.strip('/')}".rstrip("/") + "/"

    def list(self, folder: str = "") -> dict[str, tuple[int, str]]:
        """Return the names below a folder, which ends in `/`, each with its size and revision."""
        return self._files(self._call("find", folder, detail=True), folder)

    def match(self, pattern: str) -> dict[str, tuple[int, str]]:
        """Return the same for the names that match a pattern with wildcards."""
        pattern = re.sub(r"(^|/)\*\*(?=[^/])", r"\1**/*", pattern)  # fsspec refuses `**.csv`.
        return self._files(self._call("glob", pattern, detail=True), "")

    def exists(self, name: str) -> bool:
        with suppress(FileNotFoundError):  # fsspec's own `exists` may hide any failure.
            return bool(self._call("info", name))
        return False

    def open(self, name: str, mode: str) -> BinaryIO:
        if mode == "rb":
            return self._call("open", name, block_size=_READ_AHEAD_BYTES, cache_type="readahead")
        return self._call("open", name, mode, block_size=BLOCK_BYTES)

    def read(self, name: str, start: int = 0, size: int = -1) -> bytes:
        """Return an object's bytes from `start`: at most `size`, or else all."""
        span = {"start": start, "end": start + size} if size >= 0 else {"start": start or None}
        try:
            return self._call("cat_file", name, **span) if size else b""
        except FileNotFoundError:
            raise
        except OSError:
            if self._call("size", name) <= start:  # A store refuses a range that has no bytes.
                return b""
            raise

    def download(self, names: Iterable[str], folder: Path, prefix: str = "") -> None:
        """Copy each object `prefix` + name to that name in a local folder."""

        def fetch(name: str) -> None:
            if not (target := folder / name).resolve().is_relative_to(folder.resolve()):
                raise InputError(f"{self.url}/{prefix}{name} is not a valid name for a file.")
            target.parent.mkdir(parents=True, exist_ok=True)
            self._call("get_file", prefix + name, str(target))

        _in_threads(fetch, names)

    def upload(self, names: Iterable[str], folder: Path, prefix: str = "") -> None:
        """Do the reverse of `download`, in no particular order."""
        with self._explaining():
            put = self._client.put_file
            _in_threads(lambda name: put(str(folder / name), self._root + prefix + name), names)

    def copy(self, name: str, target: str) -> None:
        self._call("cp_file", name, self._root + target)

    def remove(self, names: Iterable[str]) -> None:
        """Remove those of the objects that exist, in no particular order."""

        def remove_one(name: str) -> None:
            with suppress(FileNotFoundError):
                self._call("rm_file", name)

        _in_threads(remove_one, names)

    @contextmanager
    def leased(self, name: str) -> Iterator[None]:
        """Be the only holder of `name`. This is how `storage.lock` works in a store.

        A writer leaves a marker object before it looks for others, so of two, at least one sees
        both. The marker of a writer that was killed lapses after LEASE.
        """
        mine = f"{name}-{uuid.uuid4().hex}"
        while True:
            self._call("pipe_file", mine, b"")
            try:
                if self._is_only_marker(mine, f"{name}-"):
                    yield
                    return
            finally:
                self.remove([mine])
            time.sleep(random.uniform(0.1, 1))  # At random, so that two do not meet again.

    def _is_only_marker(self, mine: str, prefix: str) -> bool:
        now = self._call("modified", mine)  # By the store's clock, like the others.
        for path in self._call("ls", "", detail=False):
            if (name := path.rpartition("/")[2]).startswith(prefix) and name != mine:
                with suppress(FileNotFoundError):
                    if now - self._call("modified", name) < LEASE:
                        return False
                    self.remove([name])
        return True

    def _files(self, found: dict[str, Any], folder: str) -> dict[str, tuple[int, str]]:
        return {
            path.removeprefix(self._root): (info["size"], str([*map(info.get, _REVISION_KEYS)]))
            for path, info in found.items()
            if info["type"] == "file" and path.startswith(self._root + folder) and path[-1] != "/"
        }

    def _call(self, method: str, name: str, *arguments: Any, **options: Any) -> Any:
        with self._explaining():
            return getattr(self._client, method)(self._root + name, *arguments, **options)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each client has errors of its own.
            kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
            raise kind(
                f"Cannot use {self.url}: {str(error).rstrip('.')}. Check the bucket, its free "
                "space and your credentials."
            ) from error


def split_url(url: str) -> tuple[str, str, str]:
    """Return the scheme, the bucket or host, and the name in it."""
    scheme, _, rest = url.partition("://")
    bucket, _, name = rest.partition("/")
    return scheme, bucket, name


def _in_threads(function: Callable[[str], object], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(function, names))
