"""A real `serve` process on loopback."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager
from typing import NamedTuple

SERVE = "import sys; from serving.server import serve; serve(sys.argv[1], rest_port=0, grpc_port=0)"


class Addresses(NamedTuple):
    rest: str
    grpc: str


@contextmanager
def running(base_path, log):
    command = [sys.executable, "-P", "-c", SERVE, str(base_path)]
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as process:
        try:
            pattern = r"REST at (http://[^/]+)/.* gRPC at (\S+)\n"
            found = eventually(lambda: re.search(pattern, log.read_text()) or process.poll())
            assert process.poll() is None, log.read_text()
            yield Addresses(*found.groups())
        finally:
            process.terminate()
    assert process.returncode == 0
    assert "Traceback" not in log.read_text()


def eventually(condition):
    for _ in range(6000):
        if result := condition():
            return result
        time.sleep(0.05)
    raise AssertionError("It never happened.")
