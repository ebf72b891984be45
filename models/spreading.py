"""Where the parts of a long count run: on this machine's cores, or on a caller's workers.

Modules whose functions are spread import no Keras, so that a worker needs no TensorFlow.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Part = TypeVar("Part")
Outcome = TypeVar("Outcome")
# As `map`. The function can be pickled, and holds the arrays that all the parts share.
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_MAX_THREADS = 4  # Each adds a part to the peak memory.
_mappers: list[Mapper | None] = [None]


@contextmanager
def spreading(mapper: Mapper | None) -> Iterator[None]:
    """In the block, `spread` uses `mapper`, on every thread. `None` means this machine."""
    _mappers.append(mapper)
    try:
        yield
    finally:
        _mappers.pop()


def spread(function: Callable[[Part], Outcome], parts: Sequence[Part]) -> Iterator[Outcome]:
    """Yield each part's outcome, in order. Where it is worked out changes no bit of it."""
    if len(parts) < 2:
        return map(function, parts)
    return (_mappers[-1] or _map_on_threads)(function, parts)


def _map_on_threads(function: Callable[[Any], Any], parts: Sequence[Any]) -> Iterator[Any]:
    """NumPy and SciPy release the GIL. Unlike the pool's `map`, this holds only a few outcomes."""
    threads = min(CORES, _MAX_THREADS)
    begun: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for part in parts:
            begun.append(pool.submit(function, part))
            if len(begun) > threads:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
