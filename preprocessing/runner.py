"""Running the graph, here or on a cluster."""

import io
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any

from preprocessing import storage
from preprocessing.errors import InputError
from preprocessing.job import Job

_PROGRESS_SECONDS = 3.0
_MAX_LOCAL_WORKERS = 8


def parse_options(arguments: Sequence[str]) -> Any:
    """Beam's options, checked and passed on to its file systems. None if there are none."""
    if not arguments:
        return None
    from apache_beam.io.filesystems import FileSystems
    from apache_beam.runners import create_runner

    try:
        with redirect_stderr(io.StringIO()) as complaint:
            options = _with_defaults(arguments)
            given = options.get_all_options()
        create_runner(given["runner"])
    except SystemExit:
        cause = complaint.getvalue().rpartition("error: ")[2].strip()
        raise InputError(f"Beam refuses its options: {cause}.") from None
    except (ImportError, ValueError) as error:
        raise InputError(f"Beam refuses its options: {error}") from None
    if given["direct_running_mode"] != "in_memory":
        raise InputError(
            "--direct_running_mode opens unprotected ports on every network interface. "
            "Leave it out: a local run already uses the machine's cores."
        )
    # A cluster's runner has options that only its job server knows.
    unknown = options.get_all_options(retain_unknown_options=True).keys() - given.keys()
    if unknown and given["runner"] == "FnApiRunner":
        raise InputError(f"--{min(unknown)} is not an option of Beam. Check its spelling.")
    FileSystems.set_options(options)
    return options


def _with_defaults(arguments: Sequence[str]) -> Any:
    from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

    # `DirectRunner` would download a binary. `FnApiRunner` runs threads and opens no port, and
    # threads scale since Arrow and NumPy release the GIL.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, _MAX_LOCAL_WORKERS)
    options = PipelineOptions([f"--direct_num_workers={workers}", *arguments])
    standard = options.view_as(StandardOptions)
    if (standard.runner or "direct").lower().removesuffix("runner") == "direct":
        standard.runner = "FnApiRunner"
    return options


def run(files: list[str], job: Job, options: Any, report: Callable[[str], None]) -> None:
    import apache_beam as beam

    from preprocessing.graph import build

    try:
        with (
            _progress(job, report),
            beam.Pipeline(options=options or _with_defaults([])) as pipeline,
        ):
            build(pipeline, files, job)
    except Exception:
        folder = storage.join(job.scratch, "errors")
        if messages := [storage.read(storage.join(folder, n)) for n in storage.files_under(folder)]:
            raise InputError(min(messages).decode()) from None
        raise


@contextmanager
def quiet_beam() -> Iterator[None]:
    """Beam warns of missing extras through the root logger, and logs the errors that it raises."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)


@contextmanager
def _progress(job: Job, report: Callable[[str], None]) -> Iterator[None]:
    """Reports what has reached the scratch folder, which works the same on every runner."""
    done = threading.Event()

    def watch() -> None:
        last = None
        while not done.wait(_PROGRESS_SECONDS):
            if (message := _describe(job)) != last:
                report(last := message)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _describe(job: Job) -> str:
    def count(step: str) -> int:
        return len(storage.files_under(storage.join(job.scratch, step)))

    if written := count("counts"):
        return f"Wrote {written} shards"
    if ordered := count("times"):
        return f"Ordered {ordered} shards"
    return f"Read {count('events')} blocks"
