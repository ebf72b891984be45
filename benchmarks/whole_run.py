"""The seconds of `nextitem run` from nothing, in turns with a release or with a warm night.

python benchmarks/whole_run.py --release CHECKOUT --out FOLDER -- LOG [OPTIONS OF `nextitem run`]
python benchmarks/whole_run.py --warm DATE --out FOLDER -- LOG [OPTIONS OF `nextitem run`]

CHECKOUT runs with this Python's packages. A run from nothing starts with an empty compilation
cache. A warm night learns the events from DATE on, with the cache of the night before.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE, ROUNDS = Path(__file__).resolve().parents[1], 3
MAIN = "import sys; from pipeline.cli import main; sys.exit(main())"


def run(code: Path, home: Path, *arguments: object) -> float:
    """Run the checkout `code`, with its run folder and its cache in `home`."""
    environment = os.environ | {"PYTHONPATH": str(code), "XDG_CACHE_HOME": str(home / "cache")}
    command = [sys.executable, "-P", "-c", MAIN, "run", "--out", home / "run", *arguments]
    start = time.perf_counter()
    subprocess.run([*map(str, command)], env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def from_nothing(code: Path, home: Path, arguments: list[str]) -> float:
    shutil.rmtree(home, ignore_errors=True)
    return run(code, home, *arguments)


def warm_night(home: Path, arguments: list[str], date: str) -> float:
    """Each round starts from a copy of the same earlier night."""
    earlier = home.with_name("earlier")
    nightly = [*arguments, "--warm-start", home / "run", "--publish", home / "live"]
    shutil.rmtree(home, ignore_errors=True)
    if earlier.exists():
        shutil.copytree(earlier, home)
    else:
        run(HERE, home, *nightly, f"--set=filter.until={date}")
        shutil.copytree(home, earlier)
    return run(HERE, home, *nightly)


def main(release: Path, out: Path, warm: str | None, arguments: list[str]) -> None:
    ours, others = [], []
    for _ in range(ROUNDS):
        ours.append(from_nothing(HERE, out / "ours", arguments))
        if warm:
            others.append(warm_night(out / "night", arguments, warm))
        else:
            others.append(from_nothing(release, out / "release", arguments))
        print(f"{ours[-1]:.1f} s, and {others[-1]:.1f} s", flush=True)
    medians = statistics.median(ours), statistics.median(others)
    other = "a warm night" if warm else "the release"
    print(f"From nothing: {medians[0]:.1f} s; {other}: {medians[1]:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    other = parser.add_mutually_exclusive_group(required=True)
    other.add_argument("--release", type=Path, metavar="CHECKOUT")
    other.add_argument("--warm", metavar="DATE")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("arguments", nargs="+")
    main(**vars(parser.parse_args()))
