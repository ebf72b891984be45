"""Work on several cores. TensorFlow and NumPy let go of the interpreter's lock in their loops."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from models.spreading import CORES

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = min(8, CORES)  # More would only wait for the interpreter's lock.


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = THREADS
) -> list[Result]:
    """Return `function` of each item, in order. After an error or Ctrl-C, no other one begins."""
    with ThreadPoolExecutor(min(threads, THREADS)) as pool:
        return list(pool.map(function, items))
