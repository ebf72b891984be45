"""Keeps the code that XLA compiles for the CPU, so that a later night need not compile it again."""

import contextlib
import hashlib
import importlib.metadata
import os
import shutil
import time
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

_FLAG = "--tf_xla_persistent_cache"
_MAX_AGE = 30 * 24 * 3600
_MIN_FREE_BYTES = 2**28  # TensorFlow fails a step whose code it cannot store.


def use_compilation_cache() -> None:
    """Point TensorFlow to the cache, before it starts. Without a usable folder, there is none."""
    flags = os.environ.get("TF_XLA_FLAGS", "")
    with contextlib.suppress(OSError, RuntimeError):  # The second, for a user with no home.
        if _FLAG not in flags and (folder := _prepared_folder()):
            own = f'{_FLAG}_directory="{folder}" {_FLAG}_device_types=CPU'
            os.environ["TF_XLA_FLAGS"] = f"{flags} {own}".strip()


def _prepared_folder() -> Path | None:
    """The files are machine code, so each processor has a folder, which only its owner writes."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nextitem").absolute()
    maker = importlib.metadata.version("tensorflow"), os.environ.get("XLA_FLAGS"), __cpu_features__
    folder = root / f"xla-{hashlib.sha256(repr(maker).encode()).hexdigest()[:16]}"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for path in root.glob("xla-*/*"):
        if path.stat().st_mtime < time.time() - _MAX_AGE:
            path.unlink(missing_ok=True)
    status = folder.stat()
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o022
    has_room = os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > _MIN_FREE_BYTES
    return folder if is_private and has_room and not {'"', "\\"} & set(str(folder)) else None
