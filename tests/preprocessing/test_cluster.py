"""A job server and separate worker processes write the dataset that a local run writes.

Beam's own job service is always tried, and Prism if `prism` is on the PATH. Both listen on every
interface, so they run in a network namespace that has only loopback. The log is in S3.
"""

import fcntl
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import grpc
import pytest
from apache_beam.portability.api import beam_job_api_pb2 as jobs
from apache_beam.portability.api import beam_job_api_pb2_grpc as job_service

from preprocessing import storage
from preprocessing.dataset import Dataset
from preprocessing.errors import InputError
from preprocessing.execution.job import WorkSizes
from tests.preprocessing.support import START, content, prepared, write_csv
from tests.s3 import KEY, SECRET, s3_server

JOB_PORT, POOL_PORT = 8099, 50000
MODULE = [sys.executable, "-m"]
SERVERS = {
    "job-service": [
        *MODULE,
        "apache_beam.runners.portability.local_job_service_main",
        f"--port={JOB_PORT}",
    ],
    "prism": ["prism", f"--job_port={JOB_PORT}", "--serve_http=false"],
}
POOL = [*MODULE, "apache_beam.runners.worker.worker_pool_main", f"--service_port={POOL_PORT}"]
# Stands in for the program of Beam's image that starts a worker with the job's options.
BOOT = """#!/bin/sh
export WORKER_ID="${1#*=}" CONTROL_API_SERVICE_DESCRIPTOR="url: '${5#*=}'"
exec python -m apache_beam.runners.worker.sdk_worker_main
"""
OPTIONS = [
    "--runner=PortableRunner",
    f"--job_endpoint=localhost:{JOB_PORT}",
    "--environment_type=EXTERNAL",
    f"--environment_config=localhost:{POOL_PORT}",
    "--sdk_location=container",
]
CORE = {"min_user_events": 5, "min_item_events": 5}


@pytest.mark.outside
@pytest.mark.parametrize("server", SERVERS)
def test_a_cluster_writes_the_local_dataset(tmp_path, server):
    if not shutil.which(SERVERS[server][0]):
        pytest.skip(f"{server} is not installed")
    rows = [(f"u{n**2 % 3001}", f"i{n**3 % 7919}", START + n % 9973) for n in range(40_000)]
    log = write_csv(tmp_path / "log.csv", [*rows, ("", "i", START), ("u", "i", 15), *rows[:9]])
    items = write_csv(
        tmp_path / "items.csv", [(f"i{n}", n % 9) for n in range(8000)], ("item", "category")
    )
    # The namespace of processes takes the servers and their workers with it when it ends.
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child"]
    command = [*isolated, *MODULE, "tests.preprocessing.test_cluster", server, tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=240)

    remote = Dataset(tmp_path / "cluster")
    assert remote.summary.shards == 4
    assert content(remote) == content(prepared(log, beam=True, items=items, filter=CORE))


def run_on_cluster(server, folder):
    with socket.socket() as device:
        # SIOCSIFFLAGS with IFF_UP, as `ip link set lo up` does.
        fcntl.ioctl(device, 0x8914, struct.pack("16sH22x", b"lo", 1))
    # Each worker starts as `python`.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    (boot := folder / "boot").write_text(BOOT)
    boot.chmod(0o755)
    pool = [*POOL, f"--container_executable={boot}"]
    (folder / "s3").mkdir()
    with s3_server(folder / "s3") as bucket:
        s3 = {"s3_endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
        s3 |= {"s3_access_key_id": KEY, "s3_secret_access_key": SECRET}
        # The workers learn of the store only through Beam's options.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")}
        environment |= {"PIPELINE_OPTIONS": "{}", "AWS_EC2_METADATA_DISABLED": "true"}
        for command, port in [(SERVERS[server], JOB_PORT), (pool, POOL_PORT)]:
            subprocess.Popen(command, env=environment)
            while not is_listening(port):
                time.sleep(0.1)
        options = [*OPTIONS, *(f"--{name}={value}" for name, value in s3.items())]
        sizes, log = WorkSizes(2**17, 2**14), folder / "log.csv"
        arguments = {"beam": options, "items": folder / "items.csv", "sizes": sizes}
        storage.write(f"{bucket}/log.csv", log.read_bytes())
        prepared(f"{bucket}/log.csv", folder / "cluster", filter=CORE, **arguments)
        with pytest.raises(InputError, match=r"^The filters leave none"):
            prepared(log, folder / "none", filter={"min_user_events": 10**6}, **arguments)
        check_cancelling(log, folder / "cancelled", arguments)


def check_cancelling(log, out, arguments):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    said = []

    def interrupt_once_submitted(message):
        said.append(message)
        if message.endswith("was submitted"):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        prepared(log, out, report=interrupt_once_submitted, **arguments)
    [job] = [message.split()[1] for message in said if message.endswith("was cancelled")]
    service = job_service.JobServiceStub(grpc.insecure_channel(f"localhost:{JOB_PORT}"))
    state = service.GetState(jobs.GetJobStateRequest(job_id=job)).state
    assert state in (jobs.JobState.CANCELLING, jobs.JobState.CANCELLED)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    run_on_cluster(sys.argv[1], Path(sys.argv[2]))
