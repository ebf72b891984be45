"""The seconds of `nextitem run` from nothing, in turns with a release and with a warm night.

python benchmarks/whole_run.py [--release CHECKOUT] [--warm DATE] --out FOLDER -- LOG [OPTIONS]

OPTIONS are those of `nextitem run`.
CHECKOUT runs with this Python's packages. A run from nothing starts with an empty compilation
cache. A warm night learns the events from DATE on, with the cache of the night before.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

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


def main(release: Path | None, out: Path, warm: str | None, arguments: list[str]) -> None:
    sides = {"from nothing": partial(from_nothing, HERE, out / "ours", arguments)}
    if release:
        sides["the release"] = partial(from_nothing, release, out / "release", arguments)
    if warm:
        sides["a warm night"] = partial(warm_night, out / "night", arguments, warm)
    rounds = [{name: timed() for name, timed in sides.items()} for _ in range(ROUNDS)]
    for name in sides:
        least, median, most = np.quantile([own[name] for own in rounds], [0, 0.5, 1])
        print(f"{name}: {median:.1f} s ({least:.1f} to {most:.1f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--release", type=Path, metavar="CHECKOUT")
    parser.add_argument("--warm", metavar="DATE")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("arguments", nargs="+")
    main(**vars(parser.parse_args()))
