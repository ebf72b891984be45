"""Keeping the costs of freeing memory low, in the C library and in Python's collector."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # From malloc.h.
_DURING = {_TRIM_THRESHOLD: 2**28, _TOP_PAD: 2**26, _MMAP_THRESHOLD: 2**25}
# Once set, glibc no longer adapts these. They are the values that it reaches with large arrays.
_AFTER = {_TRIM_THRESHOLD: 2**26, _TOP_PAD: 2**17}


def release_memory() -> None:
    """Free what only cycles hold, such as a stage's models, and hand free memory to the kernel."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def importing_for_good() -> Iterator[None]:
    """Spare the collector a framework's objects, which live as long as the process.

    It would search them during the import, at each `release_memory` and at exit.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # An import's garbage leads to its callers' variables, which would never be freed.
        gc.collect()
        gc.freeze()
        if collecting:
            gc.enable()


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Have the C library keep freed memory for now, and give it back afterwards.

    Steps make and drop arrays of some megabytes. By default glibc hands each back to the kernel,
    which then zeroes every page for the next.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    library = ctypes.CDLL(None)
    for setting in _DURING.items():
        library.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _AFTER.items():
            library.mallopt(*setting)
        library.malloc_trim(0)
