"""Writing a dataset under a temporary name, so that it appears whole or not at all."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from preprocessing import storage
from preprocessing.dataset import EARLIER, SUMMARY, work_folder
from preprocessing.errors import InputError

_OURS = re.compile(
    r"(histories/)?(dataset_info\.json|features\.json|\w+-\w+\.tfrecord-\d+-of-\d+|\.DS_Store)"
    r"|(items|users|intents|brands|catalogue|vectors|days)\.parquet|summary\.json|rejected\.jsonl"
)
# A file in the work folder that says that `out` may be incomplete.
_BEGUN = "replacing"


@contextmanager
def staged(out: str) -> Iterator[tuple[str, str]]:
    """Give a scratch folder, and a folder that becomes `out` if the block ends well."""
    out = out.rstrip("/") if storage.is_url(out) else os.path.realpath(os.path.expanduser(out))
    work = work_folder(out)
    scratch, new = storage.join(work, "scratch"), storage.join(work, "new")
    with ExitStack() as stack:
        interrupted = bool(storage.files_under(new)) or storage.exists(storage.join(work, _BEGUN))
        _check_replaceable(out, interrupted)
        if not storage.is_url(out):
            stack.enter_context(_locked_folder(work, out))
        _recover(out, work)
        _clear_leftovers(work)
        try:
            yield scratch, new
            _check_replaceable(out, interrupted=True)
            _replace(out, new, work)
        finally:
            # If this fails, the work folder stays, since it may hold the only dataset.
            _recover(out, work)
            storage.remove_folder(work)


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


def _replace(out: str, new: str, work: str) -> None:
    """At every moment, either `out` or the folder `EARLIER` holds a whole dataset, if one did."""
    earlier = storage.join(work, EARLIER)
    if not storage.is_url(out):
        if os.path.exists(out):
            storage.move(out, earlier)
        storage.move(new, out)
        return
    _transfer(out, earlier, storage.copy)
    storage.write(storage.join(work, _BEGUN), b"")
    storage.remove(storage.join(out, SUMMARY))
    storage.remove_folder(out)
    _transfer(new, out, storage.move)


def _recover(out: str, work: str) -> None:
    """Undo a replacement that did not end. Then mark the copy in `EARLIER` as no longer needed."""
    earlier, begun = storage.join(work, EARLIER), storage.join(work, _BEGUN)
    if not storage.exists(storage.join(out, SUMMARY)):
        if storage.exists(begun):
            storage.remove_folder(out)
            _transfer(earlier, out, storage.copy)
        elif not storage.is_url(out) and storage.exists(storage.join(earlier, SUMMARY)):
            storage.move(earlier, out)
    storage.remove(begun)
    # A folder is deleted a file at a time. Without its summary, it does not pass for a dataset.
    with suppress(PermissionError):
        storage.remove(storage.join(earlier, SUMMARY))


def _transfer(source: str, target: str, operation: Callable[[str, str], None]) -> None:
    """An object store handles one file at a time. Readers look for the summary, so it is last."""
    for name in sorted(storage.files_under(source), key=lambda name: name == SUMMARY):
        operation(storage.join(source, name), storage.join(target, name))


def _clear_leftovers(work: str) -> None:
    for name in ("scratch", "new", EARLIER):
        storage.remove_folder(folder := storage.join(work, name))
        if storage.files_under(folder):
            raise InputError(f"Cannot remove {folder}, which a run left. Have its owner remove it.")


@contextmanager
def _locked_folder(folder: str, out: str) -> Iterator[None]:
    """Make and lock a folder. Afterwards, remove the parents that this made, if they are empty."""
    created = [parent for parent in Path(folder).parents if not parent.exists()]
    try:
        os.makedirs(folder, exist_ok=True)
        lock = storage.lock(folder, wait=False)
    except BlockingIOError:
        raise InputError(f"Another run is writing {out}. Wait for it to end.") from None
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    try:
        with lock:
            yield
    finally:
        with suppress(OSError):
            for parent in created:
                parent.rmdir()
