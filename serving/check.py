"""Run requests against a SavedModel in a fresh process, which has none of the model's code."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from serving.session import Session

Request = tuple[str, dict[str, Any]]  # A signature's name, and its inputs as lists.


def run_in_fresh_process(folder: Path, requests: list[Request]) -> list[dict[str, Any]]:
    """Return each request's outputs, as lists."""
    # -P keeps a user's own serving.py, in the current folder, from being imported.
    command = [sys.executable, "-P", "-m", "serving.check", str(folder)]
    done = subprocess.run(command, input=json.dumps(requests), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(
            f"The export failed in TensorFlow's C++ loader (status {done.returncode}):\n"
            + done.stderr[-2000:]
        )
    return json.loads(done.stdout)


if __name__ == "__main__":
    session = Session(sys.argv[1])
    answers = [session.run(*request) for request in json.load(sys.stdin)]
    json.dump(answers, sys.stdout, default=lambda array: array.tolist())
