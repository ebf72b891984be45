"""Following a job that a cluster runs: its id, its runner's warnings, and cancelling it."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

_DATAFLOW_LOGGER = "apache_beam.runners.dataflow.internal.apiclient"


class _Reporter(logging.Handler):
    """Errors are left out: the one that ends the job is raised."""

    def __init__(self, report: Callable[[str], None]) -> None:
        super().__init__()
        self._report = report
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage().strip()
        if record.levelno == logging.WARNING and message not in self._seen:
            self._seen.add(message)
            self._report(f"Warning from the runner: {message}")
        elif record.name == _DATAFLOW_LOGGER and "monitoring console" in message:
            self._report(message)


@contextmanager
def reporting_warnings(report: Callable[[str], None]) -> Iterator[None]:
    """Pass on what the runner logs. Beam's runners tell of a job's trouble in no other way."""
    root, dataflow = logging.root, logging.getLogger(_DATAFLOW_LOGGER)
    handlers, disabled, level = root.handlers, root.manager.disable, dataflow.level
    root.handlers = [_Reporter(report)]
    logging.disable(logging.NOTSET)
    dataflow.setLevel(logging.INFO)
    try:
        yield
    finally:
        root.handlers = handlers
        logging.disable(disabled)
        dataflow.setLevel(level)


def follow(result: Any, report: Callable[[str], None]) -> None:
    """Wait for the job behind a `PipelineResult`. Ctrl-C cancels it."""
    # Dataflow's result has a method. That of Flink, Spark and Prism has only the attribute.
    job = result.job_id() if hasattr(result, "job_id") else getattr(result, "_job_id", "")
    name = f"Job {job}".rstrip()
    ended: Future[None] = Future()

    def wait() -> None:
        try:
            ended.set_result(result.wait_until_finish())
        except BaseException as error:
            ended.set_exception(error)

    try:
        # If Beam's wait were interrupted, it would stop the job server that has to cancel the job.
        threading.Thread(target=wait, daemon=True).start()
        report(f"{name} was submitted")
        ended.result()
    except KeyboardInterrupt:
        try:
            result.cancel()
        except Exception as error:  # Each runner has errors of its own.
            report(f"{name} could not be cancelled, and may still be running: {error}")
        else:
            report(f"{name} was cancelled")
        raise
