"""Prepares one generated file here, on two Dask workers, and on two of which one is killed.

python benchmarks/prepare_cluster.py FOLDER [--rows 5000000]
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from generate_log import generate

sys.path.append(str(Path(__file__).parents[1]))
from tests.preprocessing.dask_workers import DaskWorkers

NEXTITEM = Path(sys.executable).with_name("nextitem")
MAX_SHARE = 0.7


def prepare(log: Path, out: Path, options: list[str], midway=None) -> tuple[str, float]:
    """Return the digest and the seconds. `midway` is called when the first shard is ordered."""
    shutil.rmtree(out, ignore_errors=True)
    start = time.perf_counter()
    command = [NEXTITEM, "prepare", log, "--out", out, "--", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while midway and not any(out.glob(".*/scratch/ordered-times.*")):
            if process.poll() is not None:
                sys.exit("The job ended before a worker could be killed. Give more --rows.")
            time.sleep(0.05)
        if midway:
            midway()
        summary = process.communicate()[0]
    if process.returncode:
        sys.exit(f"{command} failed")
    return json.loads(summary)["digest"], time.perf_counter() - start


def compare(folder: Path, rows: int) -> bool:
    log, out = folder / f"{rows}.csv", folder / f"cluster-{rows}"
    if not log.exists():
        generate(rows, str(log))
    results = {"local": prepare(log, out, [])}
    with DaskWorkers(folder / "dask") as cluster:
        with cluster.recording() as seconds:
            results["two workers"] = prepare(log, out, cluster.options)
        results["one killed"] = prepare(log, out, cluster.options, midway=cluster.kill_one)
    for name, (digest, wall) in results.items():
        print(f"{name}: {digest}, {wall:.1f} s")
    totals = [sum(own) for own in seconds.values()]
    shares = [own / sum(totals) for own in totals]
    print("Shares of the time in tasks:", ", ".join(f"{share:.0%}" for share in shares))
    return len({digest for digest, _ in results.values()}) == 1 and max(shares) <= MAX_SHARE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the log, which is kept, and the output")
    parser.add_argument("--rows", type=int, default=5_000_000)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if not compare(arguments.folder.resolve(), arguments.rows):
        sys.exit(f"The digests differ, or a worker did more than {MAX_SHARE:.0%}.")
