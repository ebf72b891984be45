"""Running the graph, here or on a cluster, and Beam's options for that.

Importing Beam takes seconds, so only the functions import it.
"""

import io
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from functools import cache, lru_cache, partial
from typing import Any

from preprocessing import storage
from preprocessing.errors import InputError
from preprocessing.execution.dask_cluster import client_arguments, map_on_workers
from preprocessing.execution.failures import supervising
from preprocessing.execution.job import Job
from preprocessing.execution.memory import importing_for_good, keeping_freed_memory
from preprocessing.execution.remote_job import follow, reporting_warnings

_LOCAL_RUNNER = "FnApiRunner"
_DASK_RUNNER = "apache_beam.runners.dask.dask_runner.DaskRunner"  # Beam has no short name for it.
_MAX_LOCAL_WORKERS = 8  # Each adds a shard to the peak memory.
_PROGRESS_SECONDS = 3.0  # Each report lists the scratch folder, which may be in a store.


@contextmanager
def using_beam(arguments: Sequence[str]) -> Iterator[Any]:
    """Give Beam's options, parsed from `arguments`. In the block, they also apply to S3 URLs."""
    # Beam warns of missing extras through the root logger, and logs the errors that it raises.
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        options = _parse_options(arguments)
        storage.use_beam_options(options if arguments else None)
        yield options
    finally:
        storage.use_beam_options(None)
        logging.disable(before)


def run(files: list[str], job: Job, options: Any, report: Callable[[str], None]) -> None:
    import apache_beam as beam

    from preprocessing.graph import build

    name = _runner_name(options)
    local = [path for path in (*files, job.out) if not storage.is_url(path)]
    if local and "dataflow" in name.lower():
        raise InputError(
            "Dataflow's workers cannot reach this machine's files. "
            "Give the log and the output folder as gs:// URLs."
        )
    if not storage.is_url(job.out):
        # Only its owner may move a folder, and the workers may run as another user.
        os.makedirs(storage.join(job.out, "histories"))
    with ExitStack() as stack:
        runner = None
        is_local = name == _LOCAL_RUNNER
        stack.enter_context(keeping_freed_memory() if is_local else reporting_warnings(report))
        if name == _DASK_RUNNER:
            from preprocessing.execution.dask_runner import dask_runner

            runner = stack.enter_context(dask_runner(options, job.scratch, report))
        with supervising(job), _progress(job, report):
            build(pipeline := beam.Pipeline(runner, options), files, job)
            result = pipeline.run(False)  # Without Beam's test that the graph survives encoding.
            if name not in (_LOCAL_RUNNER, _DASK_RUNNER):  # These return when they have ended.
                follow(result, report)


def cluster_map(
    arguments: Sequence[str], report: Callable[[str], None]
) -> Callable[..., Iterator[Any]] | None:
    """Return a `map` that uses the Dask cluster that Beam's options name, if they do."""
    if arguments:
        with using_beam(arguments) as options:
            if _runner_name(options) == _DASK_RUNNER:
                return partial(map_on_workers, client_arguments(options), report)
    return None


def _runner_name(options: Any) -> str:
    from apache_beam.options.pipeline_options import StandardOptions

    return options.view_as(StandardOptions).runner


@cache
def _options_class() -> Any:
    with importing_for_good():
        from apache_beam.options.pipeline_options import PipelineOptions

    class Options(PipelineOptions):
        # Beam builds an argument parser for each view, hundreds of times for one graph. Views
        # share their values with the options, so they can be kept.
        @lru_cache(maxsize=64)  # noqa: B019
        def view_as(self, cls: Any) -> Any:
            return super().view_as(cls)

    return Options


def _parse_options(arguments: Sequence[str]) -> Any:
    options_class = _options_class()
    from apache_beam.options.pipeline_options import StandardOptions

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, _MAX_LOCAL_WORKERS)
    try:
        with redirect_stderr(io.StringIO()) as complaint:
            options = options_class([f"--direct_num_workers={workers}", *arguments])
            standard = options.view_as(StandardOptions)
            # `DirectRunner` would download a binary. `FnApiRunner` opens no port and runs threads,
            # which scale since Arrow and NumPy release the GIL.
            short = (standard.runner or "direct").lower().removesuffix("runner")
            names = {"direct": _LOCAL_RUNNER, "fnapi": _LOCAL_RUNNER, "dask": _DASK_RUNNER}
            standard.runner = names.get(short, standard.runner)
            if arguments:
                _check_options(options)
    except SystemExit:
        cause = complaint.getvalue().rpartition("error: ")[2].strip()
        raise InputError(f"Beam refuses its options: {cause}.") from None
    return options


def _check_options(options: Any) -> None:
    from apache_beam.runners import create_runner

    if _runner_name(options) == _DASK_RUNNER:
        client_arguments(options)
    given = options.get_all_options()
    try:
        create_runner(given["runner"])
    except (ImportError, ValueError) as error:
        raise InputError(f"Beam refuses its options: {error}") from None
    if given["direct_running_mode"] != "in_memory":
        raise InputError(
            "--direct_running_mode opens unprotected ports on every network interface. "
            "Leave it out: a local run already uses the machine's cores."
        )
    # A cluster's runner has options that only its job server knows.
    unknown = options.get_all_options(retain_unknown_options=True).keys() - given.keys()
    if unknown and given["runner"] in (_LOCAL_RUNNER, _DASK_RUNNER):
        raise InputError(f"--{min(unknown)} is not an option of Beam. Check its spelling.")


@contextmanager
def _progress(job: Job, report: Callable[[str], None]) -> Iterator[None]:
    """Report what has reached the scratch folder, which works the same on every runner."""
    done = threading.Event()

    def watch() -> None:
        last = None
        while not done.wait(_PROGRESS_SECONDS):
            with suppress(OSError):  # A listing that fails costs only a line of progress.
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
    files = job.files()
    shards = len(files["ordered-times"])
    if written := len(files["counts"]):
        return f"Writing records: {written} of {shards} shards"
    if shards:
        return f"Ordering histories: {shards} shards so far"
    if blocks := len(files["events"]):
        return f"Reading: {blocks} blocks of {job.sizes.block_bytes / 1e6:.0f} MB so far"
    return "Cutting the log into blocks"
