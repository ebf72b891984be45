"""The seconds of each stage of one `nextitem run` of one epoch, and its peak memory.

python benchmarks/scale.py LOG --out FOLDER [OPTIONS OF `nextitem run`]

The memory is that of the command and its child processes together, sampled four times a second.
"""

import argparse
import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil

# The last file that each stage writes.
STAGES = {
    "prepare": "dataset/summary.json",
    "train": "model/training.json",
    "evaluate": "report.html",
    "export": "export/1",
}


def memory(process: psutil.Process) -> int:
    with contextlib.suppress(psutil.NoSuchProcess):
        return sum(own.memory_info().rss for own in (process, *process.children(recursive=True)))
    return 0


def main(log: str, out: Path, options: list[str]) -> None:
    program = Path(sys.executable).with_name("nextitem")
    command = [program, "run", log, "--out", out, "--set=train.epochs=1", *options]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    for stage, file in STAGES.items():
        start, peak = time.perf_counter(), 0
        while process.poll() is None and not (out / file).exists():
            peak = max(peak, memory(process))
            time.sleep(0.25)
        print(f"{stage}: {time.perf_counter() - start:.0f} s, {peak / 1e9:.1f} GB", flush=True)
    sys.exit(process.wait())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("log")
    parser.add_argument("--out", type=Path, required=True)
    known, options = parser.parse_known_args()
    main(known.log, known.out, options)
