"""How a failure reaches the caller and the other workers: through files, on every runner.

Runners wrap exceptions, each in its own way, and the local one returns at the first failure while
its other threads go on writing.
"""

import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from preprocessing import errors, storage
from preprocessing.errors import InputError
from preprocessing.execution.job import Job

Result = TypeVar("Result")
_DENIED = "A worker has no permission to use"
# The tasks that are at work in this process, as (scratch folder, thread).
_working: set[tuple[str, int]] = set()


@contextmanager
def supervising(job: Job) -> Iterator[None]:
    """Surround the pipeline. If it fails, stop the tasks and raise a worker's `InputError`."""
    storage.write(_flag(job), b"")
    try:
        yield
    except BaseException as error:
        _stop(job)
        while is_working(job.scratch):
            time.sleep(0.02)
        if messages := [storage.read(path) for path in job.files()["errors"]]:
            kind, _, message = min(messages).decode().partition("\n")
            raise getattr(errors, kind)(message) from None
        # A worker that may not write can report only through the runner's own error.
        if denied := re.search(f"{_DENIED} .*? umask 002\\.", str(error)):
            raise InputError(denied[0]) from None
        raise


def supervised(results: Iterable[Result], job: Job) -> Iterator[Result]:
    """Pass on the results of a task, and end it as soon as any other task has failed."""
    _working.add(task := (job.scratch, threading.get_ident()))
    try:
        storage.use_store_options(job.store_options)
        _check(job)
        for result in results:
            yield result
            _check(job)
    except InputError as error:
        storage.write(job.new_file("errors"), f"{type(error).__name__}\n{error}".encode())
        _stop(job)
        raise
    except PermissionError as error:
        raise InputError(
            f"{_DENIED} {error.filename}. Run the workers as the user who starts the job, or "
            "give both one group, and start the job with umask 002."
        ) from None
    finally:
        _working.discard(task)


def is_working(scratch: str) -> bool:
    """Whether a task of the run with this scratch folder is at work in this process."""
    return any(folder == scratch for folder, _ in _working.copy())


def _flag(job: Job) -> str:
    """The file that exists for as long as the run goes on."""
    return storage.join(job.scratch, "running", "flag")


def _stop(job: Job) -> None:
    storage.remove_folder(storage.join(job.scratch, "running"))


def _check(job: Job) -> None:
    if not storage.exists(_flag(job)):
        raise RuntimeError(
            f"The run has stopped, or this worker cannot reach {job.scratch}. On a cluster, the "
            "output must be on storage that all workers share."
        )
