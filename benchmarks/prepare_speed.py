"""Times the whole `nextitem prepare` command against Polars, on generated logs.

python benchmarks/prepare_speed.py FOLDER [--rows 5000000 50000000] [--repeats 3]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
NEXTITEM = Path(sys.executable).with_name("nextitem")


def measure(*command: object) -> tuple[float, float]:
    """A command's seconds from start to exit, and its peak resident memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen([str(part) for part in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e6


def compare(folder: Path, rows: int, repeats: int, polars: bool) -> None:
    log, out = folder / f"{rows}.csv", folder / f"run-{rows}"
    if not log.exists():
        measure(sys.executable, HERE / "generate_log.py", rows, log)
    commands = {"prepare": [NEXTITEM, "prepare", log, "--out", out]}
    if polars:
        commands["polars"] = [
            sys.executable,
            HERE / "prepare_polars.py",
            log,
            folder / "polars.parquet",
        ]
    runs = {name: [] for name in commands}
    for _ in range(repeats):
        shutil.rmtree(out, ignore_errors=True)
        for name, command in commands.items():
            runs[name].append(measure(*command))
    for name, results in runs.items():
        seconds, megabytes = zip(*results, strict=True)
        print(
            f"{rows:,} rows, {name}: median {statistics.median(seconds):.2f} s "
            f"({min(seconds):.2f} to {max(seconds):.2f}), peak {max(megabytes):.0f} MB"
        )
    if polars:
        ours, theirs = (statistics.median(run[0] for run in results) for results in runs.values())
        print(f"prepare takes {ours / theirs:.2f} times as long as Polars")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the logs, which are kept, and the output")
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000, 50_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for size in arguments.rows:
        # Polars holds the whole log in memory, so it runs on the smallest only.
        compare(arguments.folder, size, arguments.repeats, polars=size == min(arguments.rows))
