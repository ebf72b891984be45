"""Files on the local disk or behind a URL: reading, writing under a temporary name, and locking.

A local path loads no client, and may hold characters such as `[`.
"""

import fcntl
import io
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from preprocessing.object_store import BLOCK_BYTES, Store, split_url

_store_options: dict[str, Any] = {}
_buckets: dict[str, Store] = {}  # All threads share a bucket's client.
_buckets_lock = threading.Lock()


class File(NamedTuple):
    path: str
    size: int
    modified: float | str  # A time, or a store's revision. It changes when the file does.


def is_url(path: object) -> bool:
    return "://" in str(path)


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def open_file(path: str) -> BinaryIO:
    """Open a file's bytes as they are stored, whatever its extension."""
    return _store(path).open(_name(path), "rb") if is_url(path) else open(path, "rb")


def open_stream(path: str) -> BinaryIO:
    """Open a file that will be read through in small pieces. Its bytes are fetched in blocks."""
    file: Any = open_file(path)
    return io.BufferedReader(file, BLOCK_BYTES) if is_url(path) else file


def create(path: str) -> BinaryIO:
    """Open a new file under its final name. See also `replacing`."""
    if is_url(path):
        return _store(path).open(_name(path), "wb")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return open(path, "wb")


def read(path: str, start: int = 0, size: int = -1) -> bytes:
    """Return a file's bytes, or some. A store sends only those, in one request."""
    if is_url(path):
        return _store(path).read(_name(path), start, size)
    with open_file(path) as file:
        file.seek(start)
        return file.read(size)


def write(path: str, data: bytes | memoryview) -> None:
    with create(path) as file:
        file.write(data)


def exists(path: str) -> bool:
    return _store(path).exists(_name(path)) if is_url(path) else Path(path).exists()


def match(pattern: str) -> list[File]:
    """Return the files that match a URL with wildcards."""
    found = (store := _store(pattern)).match(_name(pattern))
    return sorted(File(join(store.url, name), *details) for name, details in found.items())


def files_under(folder: str) -> list[str]:
    """Return the paths of all files below a folder, relative to it."""
    if is_url(folder):
        prefix = _name(join(folder, ""))
        return sorted(name.removeprefix(prefix) for name in _store(folder).list(prefix))
    return sorted(
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, _, names in os.walk(folder)
        for name in names
    )


def move(source: str | Path, target: str | Path, *, sync: bool = False) -> None:
    """Rename a file, or a local folder.

    With `sync`, its content reaches the disk first, so that a power cut cannot leave the new name
    on empty files.
    """
    if is_url(source):
        copy(str(source), str(target))
        remove(str(source))
        return
    for path in (source, *Path(source).rglob("*")) if sync else ():
        if os.path.isfile(path):
            with open(path, "rb") as file:
                os.fsync(file.fileno())
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    os.replace(source, target)


def copy(source: str, target: str) -> None:
    """Copy a file within a bucket."""
    _store(source).copy(_name(source), _name(target))


def remove(path: str) -> None:
    if exists(path):
        _store(path).remove([_name(path)]) if is_url(path) else os.remove(path)


def remove_folder(folder: str) -> None:
    if is_url(folder):
        _store(folder).remove(_store(folder).list(_name(join(folder, ""))))
    else:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(path: str | Path, writer: str = "partial") -> Iterator[Path]:
    """Give a temporary local path, whose file becomes `path` if the block ends well.

    Args:
        path: A path or a URL.
        writer: Part of the temporary name. Writers that hold no lock must differ in it. Under a
            lock, the default lets a run overwrite what a killed one left.
    """
    parent, name = os.path.split(path)
    if is_url(path):
        store = Store(parent)
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch, name)
            store.upload([name], Path(scratch))  # An object appears only when it is whole.
        return
    temporary = Path(parent, f".{writer}-{name}")
    temporary.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary
        move(temporary, path, sync=True)
    finally:
        temporary.unlink(missing_ok=True)


def lock(path: str | os.PathLike[str], *, wait: bool = True) -> ExitStack:
    """Take a lock now, and return a context that releases it.

    Args:
        path: A local folder, a lock file to be made, or a URL. A local lock dies with its process.
            Only a file's lock holds between machines that share a disk.
        wait: If false, raise `BlockingIOError` when another process holds a local lock.
    """
    parent, name = os.path.split(path)
    with ExitStack() as held:
        if is_url(path):
            held.enter_context(Store(parent).leased(name))
        else:
            Path(parent).mkdir(parents=True, exist_ok=True)
            flags = os.O_RDONLY if os.path.isdir(path) else os.O_RDWR | os.O_CREAT
            held.callback(os.close, descriptor := os.open(path, flags, 0o666))
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        return held.pop_all()


def use_beam_options(options: Any) -> None:
    """Reach S3 as Beam's `--s3_*` and `--aws_*` options say. `None` goes back to the defaults."""
    given = {} if options is None else options.get_all_options(drop_default=True)
    use_store_options({key: given[key] for key in given if key.startswith(("s3_", "aws_"))})
    _buckets.clear()  # The credentials in the environment may have changed too.


def store_options() -> dict[str, Any]:
    """Return those of Beam's options that say how to reach S3."""
    return dict(_store_options)


def use_store_options(options: dict[str, Any]) -> None:
    """Reach S3 as another process does. A worker keeps its clients if nothing changes."""
    with _buckets_lock:
        if options != _store_options:
            _store_options.clear()
            _store_options.update(options)
            _buckets.clear()


def _store(url: str) -> Store:
    scheme, bucket, _ = split_url(url)
    with _buckets_lock:
        if (root := f"{scheme}://{bucket}") not in _buckets:
            _buckets[root] = Store(root, **_client_arguments(scheme))
        return _buckets[root]


def _client_arguments(scheme: str) -> dict[str, Any]:
    if scheme != "s3" or not _store_options:
        return {}
    from apache_beam.io.aws.clients.client_options import get_client_kwargs
    from apache_beam.options.pipeline_options import S3Options

    return {"client_kwargs": get_client_kwargs(_store_options, S3Options)}


def _name(url: str) -> str:
    return split_url(url)[2]
