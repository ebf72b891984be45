"""Kills `nextitem run` at random moments, runs it again, and compares with an unbroken run.

python benchmarks/kills.py LOG [the other arguments of `nextitem run`, without --out]
"""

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

KILLS = 10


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


def main(scratch: Path) -> None:
    started = time.monotonic()
    expected, _ = finish(scratch / "unbroken")
    duration, chance, failures = time.monotonic() - started, random.Random(0), 0
    for number in range(KILLS):
        out, moment = scratch / str(number), duration * (number + chance.random()) / KILLS
        with start(out) as process:
            time.sleep(moment)
            running = process.poll() is None
            if running:
                os.killpg(process.pid, signal.SIGKILL)
        where = stage(out) if running else "nothing (it had ended)"
        found, resumed = finish(out)
        failures += found != expected
        print(f"{moment:.0f} s, in {where}: {resumed=}, same={found == expected}", flush=True)
    sys.exit(failures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
