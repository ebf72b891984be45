"""A Dask scheduler and two workers, each a process, on loopback and without dashboards."""

import os
import socket
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, contextmanager

from distributed import Client, get_task_stream

DASK = [sys.executable, "-m", "dask"]
PRIVATE = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"


def options_for(address):
    return ["--runner=DaskRunner", f"--dask_client_address={address}"]


class DaskWorkers(ExitStack):
    """The processes start in `folder`, and know no store's address or keys."""

    def __init__(self, folder):
        super().__init__()
        folder.mkdir(exist_ok=True)
        self._folder, self.address = folder, free_address()
        self.options = options_for(self.address)

    def __enter__(self):
        try:
            self._start("scheduler", f"--port={self.address.rpartition(':')[2]}")
            self.client = self.enter_context(Client(self.address, timeout=60, set_as_default=False))
            worker = "worker", self.address, "--nthreads=1", "--no-nanny", "--local-directory=."
            self._workers = [self._start(*worker) for _ in range(2)]
            self.client.wait_for_workers(2, timeout=60)
        except BaseException:
            self.close()
            raise
        return self

    def kill_one(self):
        self._workers.pop().kill()

    @contextmanager
    def recording(self):
        """Give a mapping that, after the block, has the seconds of each worker's tasks."""
        seconds = defaultdict(list)
        with get_task_stream(self.client) as stream:
            yield seconds
        for task in stream.data:
            spans = (span for span in task["startstops"] if span["action"] == "compute")
            seconds[task["worker"]] += [span["stop"] - span["start"] for span in spans]

    def _start(self, *arguments):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")}
        environment |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
        with (self._folder / "log").open("a") as log:
            process = subprocess.Popen(
                [*DASK, *arguments, *PRIVATE], cwd=self._folder, env=environment, stderr=log
            )
        self.enter_context(process)
        self.callback(process.kill)
        return process
