"""Beam's runner for Dask, with a `GroupByKey` that spreads the work.

Beam's own keeps as many partitions as the log has files, so one file would run on one worker. Ours
brings each step's results, which are paths, to the launcher, and makes a task of each key. A worker
that dies then costs only its part of the current step.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import dask.bag
from apache_beam.runners.dask import overrides, transform_evaluator
from apache_beam.runners.dask.dask_runner import DaskRunner
from distributed import Future

from preprocessing.execution.dask_cluster import client_arguments, connected
from preprocessing.execution.failures import is_working

_RETRIES = 3  # For a task that raises, as when a connection to a store drops.


class SpreadingDaskRunner(DaskRunner):
    """Runs a pipeline that has no branches, and returns when it has ended."""

    def __init__(self, client: Any) -> None:
        super().__init__()
        self._client = client

    def run_pipeline(self, pipeline: Any, options: Any) -> None:
        pipeline.replace_all(overrides.dask_overrides())
        visitor = self.to_dask_bag_visitor({"partition_size": 1})
        translate = visitor.visit_transform

        def visit_transform(node: Any) -> None:
            # The class is private. requirements-worker.txt holds Beam to one minor version.
            if isinstance(node.transform, overrides._GroupByKeyOnly):
                visitor.bags[node] = self._group(visitor.bags[node.inputs[0].producer])
            else:
                translate(node)

        visitor.visit_transform = visit_transform
        pipeline.visit(visitor)
        self._compute([*visitor.bags.values()][-1])

    def _group(self, bag: Any) -> Any:
        groups = defaultdict(list)
        for key, value in self._compute(bag):
            groups[key].append(transform_evaluator.defenestrate(value))
        return dask.bag.from_sequence(groups.items(), partition_size=1)

    def _compute(self, bag: Any) -> list[Any]:
        return self._client.compute(bag, retries=_RETRIES).result()


@contextmanager
def dask_runner(
    options: Any, scratch: str, report: Callable[[str], None]
) -> Iterator[SpreadingDaskRunner]:
    """Give a runner. On leaving, cancel its tasks, and wait until none writes to `scratch`."""
    with connected(client_arguments(options)) as client:
        count = len(client.nthreads())
        workers = f"workers: {count}" if count else "waiting for a worker"
        report(f"Job {client.id} on {client.scheduler.address}, {workers}")
        try:
            yield SpreadingDaskRunner(client)
        except BaseException as error:
            with suppress(OSError):
                client.cancel([Future(key, client) for key in list(client.futures)])
                while True in client.run(is_working, scratch, on_error="ignore").values():
                    time.sleep(0.1)
                if isinstance(error, KeyboardInterrupt):
                    report(f"Job {client.id} was cancelled")
            raise
