"""Work on several cores. TensorFlow and NumPy let go of the interpreter's lock in their loops."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
THREADS = min(8, _CORES)  # More would only wait for the interpreter's lock.


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = THREADS
) -> list[Result]:
    """Return `function` of each item, in order. After an error or Ctrl-C, no other one begins."""
    with ThreadPoolExecutor(min(threads, THREADS)) as pool:
        return list(pool.map(function, items))
