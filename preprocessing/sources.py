"""Which files the user's paths stand for."""

import glob
import hashlib
import os
from collections.abc import Sequence

from preprocessing import storage
from preprocessing.errors import InputError
from preprocessing.storage import File

TFDS_PREFIX = "tfds:"
_NOT_DATA = ("readme", "license")


def stamp(logs: Sequence[str], items: str | None = None) -> str:
    """A digest that changes when a file is added, removed, resized or touched."""
    files = [find_files(logs), find_files([items] if items else [])]
    return hashlib.sha256(ascii(files).encode()).hexdigest()[:32]


def find_files(patterns: Sequence[str], exclude: Sequence[str] = ()) -> list[File]:
    """Every file that the patterns name, once, in the order of their paths."""
    excluded = {file.path for pattern in exclude for file in _expand(pattern)}
    found = {file for pattern in patterns for file in _expand(pattern)}
    return sorted({file for file in found if file.path not in excluded} or found)


def _expand(pattern: str) -> list[File]:
    if pattern.startswith(TFDS_PREFIX):
        return [File(pattern, 0, 0)]
    files = _expand_url(pattern) if storage.is_url(pattern) else _expand_local(pattern)
    if not files:
        raise InputError(f"No file matches {pattern}. Check the path.")
    return files


def _expand_url(pattern: str) -> list[File]:
    try:
        folder = storage.join(pattern, "")
        inside = [] if glob.has_magic(pattern) else storage.match(folder + "**")
        data = [file for file in inside if _is_data(file.path.removeprefix(folder))]
        return data or storage.match(pattern)
    except (ImportError, OSError, ValueError) as error:
        raise InputError(
            f"Cannot list {pattern}: {error}. Check the URL and your access, and that Beam's "
            "extra for it is installed, such as apache-beam[gcp] or apache-beam[aws]."
        ) from None


def _expand_local(pattern: str) -> list[File]:
    pattern = os.path.expanduser(pattern)
    paths = []
    for path in [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True):
        if os.path.isdir(path):
            paths += [os.path.join(path, name) for name in _data_files(path)]
        else:
            paths.append(path)
    return [_describe(path) for path in paths]


def _data_files(folder: str) -> list[str]:
    """A folder's files, without the results of runs that were written into it."""
    names = storage.files_under(folder)
    marker = "dataset/items.parquet"
    runs = tuple(name.removesuffix(marker) for name in names if name.endswith("/" + marker))
    return [name for name in names if _is_data(name) and not name.startswith(runs)]


def _is_data(name: str) -> bool:
    """False for what lies beside data: `_SUCCESS`, `.DS_Store`, a README."""
    parts = name.lower().split("/")
    return not (any(p.startswith((".", "_")) for p in parts) or parts[-1].startswith(_NOT_DATA))


def _describe(path: str) -> File:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise InputError(
            f"{path} is not a readable file. Save the log to a file that you can read."
        )
    status = os.stat(path)
    return File(os.path.realpath(path), status.st_size, status.st_mtime)
