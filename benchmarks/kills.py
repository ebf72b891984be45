"""Kills `nextitem run` at random moments of each stage, reruns it, and compares with a whole run.

python benchmarks/kills.py LOG [the other arguments of `nextitem run`, without --out]
"""

import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

KILLS = {"prepare": 2, "train": 4, "evaluate": 2, "export": 2}


def start(out: Path) -> subprocess.Popen[bytes]:
    command = [Path(sys.executable).with_name("nextitem"), "run", *sys.argv[1:], "--out", out]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, start_new_session=True, **quiet)


def finish(out: Path) -> tuple[Any, bool]:
    """Return the metrics and the losses, and whether training went on from a checkpoint."""
    process = start(out)
    messages = process.communicate()[1].decode()
    if process.returncode or not list(out.glob("export/[0-9]*/saved_model.pb")):
        sys.exit(messages)
    metrics = json.loads((out / "metrics.json").read_text())
    losses = [epoch["loss"] for epoch in metrics.pop("training")["epochs"]]
    return (metrics, losses), "Resuming" in messages


def stage(out: Path) -> str:
    ends = {"prepare": "config.toml", "train": "model/training.json", "evaluate": "metrics.json"}
    return next((name for name, file in ends.items() if not (out / file).exists()), "export")


def wait_for(name: str, process: subprocess.Popen[bytes], out: Path) -> float:
    """Return the time at which the run has passed the stages before `name`, or has ended."""
    order = [*KILLS, "the end"]
    while process.poll() is None and order.index(stage(out)) < order.index(name):
        time.sleep(0.02)
    return time.monotonic()


def main(scratch: Path) -> None:
    with start(scratch / "unbroken") as process:
        marks = [wait_for(name, process, scratch / "unbroken") for name in [*KILLS, "the end"]]
    (expected, _), chance, failures = finish(scratch / "unbroken"), random.Random(0), 0
    for (name, count), (begins, ends) in zip(KILLS.items(), itertools.pairwise(marks), strict=True):
        for number in range(count):
            out = scratch / f"{name}-{number}"
            with start(out) as process:
                wait_for(name, process, out)
                time.sleep(delay := (ends - begins) * (number + chance.random()) / count)
                if running := process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
            where = stage(out) if running else "nothing (it had ended)"
            found, resumed = finish(out)
            failures += found != expected
            print(f"{name} + {delay:.1f} s, in {where}: {resumed=}, same={found == expected}")
    sys.exit(failures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
