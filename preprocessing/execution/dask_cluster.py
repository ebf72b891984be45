"""Reaching a Dask cluster, and mapping a function over its workers."""

import importlib.metadata
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from preprocessing.errors import InputError

Part = TypeVar("Part")
Outcome = TypeVar("Outcome")

CONNECT_SECONDS = 5  # Dask's own default is 30.


def client_arguments(options: Any) -> dict[str, Any]:
    """Return the arguments for Dask's client that Beam's `--dask_*` options give."""
    try:
        from distributed.comm.addressing import get_address_host_port
    except ImportError:
        raise InputError("--runner=DaskRunner needs Dask: pip install 'nextitem[dask]'") from None
    from apache_beam.runners.dask.dask_runner import DaskOptions

    given = options.view_as(DaskOptions)
    if not (given.address or given.scheduler_file):
        # Dask would start a cluster of its own, with a dashboard on every network interface.
        raise InputError(
            "--runner=DaskRunner needs --dask_client_address=tcp://HOST:PORT, the address of a "
            "running scheduler. On one machine, leave both out."
        )
    try:
        if given.address:
            get_address_host_port(given.address)
    except ValueError:
        raise InputError(f"--dask_client_address={given.address} is not tcp://HOST:PORT.") from None
    if given.scheduler_file and not Path(given.scheduler_file).is_file():
        raise InputError(f"--dask_scheduler_file={given.scheduler_file} is not a file.")
    return {
        "address": given.address,
        "scheduler_file": given.scheduler_file,
        "name": given.name or "nextitem",
        "timeout": given.timeout if isinstance(given.timeout, int) else CONNECT_SECONDS,
        "connection_limit": given.connection_limit,
    }


@contextmanager
def connected(arguments: dict[str, Any]) -> Iterator[Any]:
    """Give a client of the scheduler. Closing it cancels the tasks that have not begun."""
    from distributed import Client, KilledWorker
    from distributed.comm.core import CommClosedError

    where = arguments["address"] or arguments["scheduler_file"]
    try:
        client = Client(**arguments, set_as_default=False)
    except OSError as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {where} ({error}). Check --dask_client_address, or "
            "allow more seconds with --dask_connection_timeout."
        ) from None
    try:
        _check_installations(client)
        yield client
    except KilledWorker as error:
        raise OSError(
            f"Dask's workers keep dying at one task, last {error.last_worker.address}. See their "
            "logs: they may need more memory for each thread."
        ) from None
    except (CancelledError, CommClosedError):
        raise OSError(f"Lost the Dask cluster at {where}. See its scheduler's log.") from None
    finally:
        client.close()


def map_on_workers(
    arguments: dict[str, Any],
    report: Callable[[str], None],
    function: Callable[[Part], Outcome],
    parts: Sequence[Part],
) -> Iterator[Outcome]:
    """Do as `map` does. The function, with all that it holds, is sent once to each worker.

    Hours of training may lie between two calls. So if the cluster has gone, or goes, the rest is
    done in this process.
    """
    done = 0
    try:
        with connected(arguments) as client:
            for outcome in _in_order(client, function, parts):
                done += 1
                yield outcome
    except (InputError, OSError) as error:
        report(f"Counting on this machine. {error}")
        yield from map(function, parts[done:])


def _in_order(client: Any, function: Callable[[Any], Any], parts: Sequence[Any]) -> Iterator[Any]:
    """Only a few parts are begun ahead, so that outcomes do not pile up on the workers."""
    if not (threads := sum(client.nthreads().values())):
        raise OSError("The Dask cluster has no workers.")
    [sent] = client.scatter([function], broadcast=True, hash=False)
    begun: deque[Any] = deque()
    for part in parts:
        begun.append(client.submit(operator.call, sent, part, pure=False))
        if len(begun) > 2 * threads:
            yield begun.popleft().result()
    while begun:
        yield begun.popleft().result()


def _check_installations(client: Any) -> None:
    """Without this, a missing package shows as a failure to unpickle a task."""
    version, found = importlib.metadata.version, {}
    try:
        found["scheduler"] = client.run_on_scheduler(version, "nextitem")
    except ImportError:
        found["scheduler"] = None
    for address, answer in client.run(version, "nextitem", on_error="return").items():
        if not isinstance(answer, OSError):  # A worker that has just died will get no task.
            found[f"worker {address}"] = answer
    for name, answer in found.items():
        if answer != (own := version("nextitem")):
            has = f"nextitem {answer}" if isinstance(answer, str) else "no nextitem"
            raise InputError(f"Dask's {name} has {has}. Install nextitem {own} there.")
