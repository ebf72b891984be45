"""Writing a dataset under a temporary name, so that it appears whole or not at all."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from preprocessing import storage
from preprocessing.dataset import SUMMARY
from preprocessing.errors import InputError

_OURS = re.compile(
    r"(histories/)?(dataset_info\.json|features\.json|\w+-\w+\.tfrecord-\d+-of-\d+|\.DS_Store)"
    r"|(items|users|intents)\.parquet|summary\.json|rejected\.jsonl"
)


@contextmanager
def staged(out: str) -> Iterator[tuple[str, str]]:
    """Gives a scratch folder, and a folder that becomes `out` if the block ends well."""
    out = out.rstrip("/") if storage.is_url(out) else os.path.realpath(os.path.expanduser(out))
    parent, _, name = out.rpartition("/")
    partial = f"{parent}/.{name}.nextitem-partial"
    scratch, new, old = (storage.join(partial, part) for part in ("scratch", "new", "old"))
    with ExitStack() as stack:
        _check_replaceable(out, interrupted=bool(storage.files_under(new)))
        if not storage.is_url(out):
            stack.enter_context(_locked_folder(partial, out))
        stack.callback(storage.remove_folder, partial)
        for leftover in (scratch, new, old):
            storage.remove_folder(leftover)
        yield scratch, new
        _check_replaceable(out, interrupted=True)
        _replace(out, new, old)


def _check_replaceable(out: str, interrupted: bool) -> None:
    names = storage.files_under(out)
    foreign = [name for name in names if not _OURS.fullmatch(name)]
    summary = storage.join(out, SUMMARY)
    ours = SUMMARY in names and b'"fingerprint"' in storage.read(summary)
    if os.path.isfile(out) or foreign or (names and not ours and not interrupted):
        raise InputError(
            f"{storage.join(out, (foreign or names)[0]) if names else out} was not written by "
            "nextitem, and would be overwritten. Move it, or choose another --out."
        )


def _replace(out: str, new: str, old: str) -> None:
    if not storage.is_url(out):
        if os.path.exists(out):
            os.rename(out, old)
        os.rename(new, out)
        return
    # An object store renames one file at a time. Readers look for the summary, so it is last.
    if storage.exists(storage.join(out, SUMMARY)):
        storage.move(storage.join(out, SUMMARY), storage.join(old, SUMMARY))
    storage.remove_folder(out)
    for name in sorted(storage.files_under(new), key=lambda name: name == SUMMARY):
        storage.move(storage.join(new, name), storage.join(out, name))


@contextmanager
def _locked_folder(folder: str, out: str) -> Iterator[None]:
    """Makes and locks a folder. The lock dies with the process, and empty new parents go."""
    created = [parent for parent in Path(folder).parents if not parent.exists()]
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is writing {out}. Wait for it to end.") from None
        yield
    finally:
        os.close(descriptor)
        with suppress(OSError):
            for parent in created:
                parent.rmdir()
