"""Running the graph, here or on a cluster."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from preprocessing import storage
from preprocessing.errors import InputError
from preprocessing.job import Job

_PROGRESS_SECONDS = 3.0
_MAX_LOCAL_WORKERS = 8


def run(
    files: list[str], job: Job, beam_options: Sequence[str], report: Callable[[str], None]
) -> None:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    from preprocessing.graph import build

    # Beam's default runner downloads a binary, and its other local modes listen on every
    # interface. This one runs threads, which scale since Arrow and NumPy release the GIL.
    workers = min(os.cpu_count() or 1, _MAX_LOCAL_WORKERS)
    defaults = ["--runner=FnApiRunner", f"--direct_num_workers={workers}"]
    options = PipelineOptions([*defaults, *beam_options])
    try:
        with _progress(job, report), beam.Pipeline(options=options) as pipeline:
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
