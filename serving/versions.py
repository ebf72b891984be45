"""The numbered folders under a base path."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from preprocessing import storage
from serving.errors import ServingError

WARMUP = "assets.extra/tf_serving_warmup_requests"
STORED_USERS = "assets.extra/users.parquet"  # With stored histories: each `id`, and its `events`.
LOCK = ".nextitem-lock"  # Held by whoever writes a base path, or a run folder in a store.
_STAGING = ".nextitem-staging-"


def is_number(name: str) -> bool:
    return name.isascii() and name.isdigit()


def list_versions(base_path: str | os.PathLike[str]) -> dict[int, Path]:
    """Return every entry with a number for a name, as TF Serving does, the newest first."""
    found = (p for p in Path(base_path).glob("*") if is_number(p.name))
    return dict(sorted(((int(path.name), path) for path in found), reverse=True))


def newest_version(base_path: str | os.PathLike[str]) -> Path:
    for folder in list_versions(base_path).values():
        return folder
    raise ServingError(f"{base_path} holds no exported model. Run `nextitem export` first.")


@contextmanager
def staging(base_path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a path, beside the versions but unseen by a server, in which to build one."""
    if storage.is_url(base_path):
        raise ServingError(f"{base_path} is a URL. Export to a local or mounted path.")
    with ExitStack() as stack:
        try:
            os.makedirs(base_path, exist_ok=True)
            with storage.lock(base_path):
                for leftover in Path(base_path).glob(f"{_STAGING}*/"):
                    # An export in progress holds its folder's lock. A killed one no longer does.
                    with suppress(OSError), storage.lock(leftover, wait=False):
                        shutil.rmtree(leftover)
                parent = tempfile.mkdtemp(prefix=_STAGING, dir=base_path)
                stack.enter_context(storage.lock(parent))
        except OSError as error:
            raise ServingError(f"Cannot write in {base_path}: {error.strerror}.") from None
        stack.callback(storage.remove_folder, parent)
        yield Path(parent, "version")


def publish(staged: Path, base_path: str | os.PathLike[str]) -> Path:
    """Rename a finished folder to the next number, for all who can read the base path."""
    _share(staged, base_path)
    with storage.lock(base_path):
        version = Path(base_path, str(max(list_versions(base_path), default=0) + 1))
        storage.move(staged, version, sync=True)
    return version


def _share(staged: Path, base_path: str | os.PathLike[str]) -> None:
    """Give a version the base path's readers, whatever the umask was."""
    base, has_acl = os.stat(base_path), False
    with suppress(AttributeError, OSError):  # Not every system has access control lists.
        has_acl = "system.posix_acl_access" in os.listxattr(base_path)
    for path in (staged, *staged.rglob("*")):
        own = path.stat()
        # The base path's mode names its readers only for files of the same owner and group.
        # Other files are open to all, and the base path itself keeps strangers out.
        alike = (own.st_uid, own.st_gid) == (base.st_uid, base.st_gid) and not has_acl
        readers = (base.st_mode if alike else 0o777) & (0o555 if path.is_dir() else 0o444)
        with suppress(OSError):  # A mounted bucket or share may have one mode for all its files.
            path.chmod(own.st_mode | readers)
