"""Times the fast search beside exact search, in turns, and measures its recall on other users.

    python benchmarks/inference/search.py RUN EXACT_VERSION FAST_VERSION

The versions are two exports of the run, with `export.search` set to `exact` and to `fast`.
"""

import argparse
import time

import numpy as np
from speed import Run

from serving.manifest import read_manifest
from serving.session import Session

USERS, TURN = 500, 25


def main(run: str, exact: str, fast: str) -> None:
    print("The export's own report:", read_manifest(fast).search)
    requests, sessions = Run(run).requests(USERS), (Session(exact), Session(fast))
    times, items = np.zeros((2, USERS)), np.zeros((2, USERS, 10), object)
    for session in sessions:
        session.run("serving_default", requests[0])
    for first in range(0, USERS, TURN):
        for side, session in enumerate(sessions):
            for user in range(first, first + TURN):
                start = time.perf_counter()
                items[side, user] = session.run("serving_default", requests[user])["items"][0]
                times[side, user] = 1000 * (time.perf_counter() - start)
    for name, values in zip(("exact", "fast"), times, strict=True):
        print(f"{name}: p50 {np.median(values):.2f} ms, p99 {np.quantile(values, 0.99):.2f} ms")
    recall = (items[0][:, :, None] == items[1][:, None, :]).any(axis=2).mean()
    print(f"{np.median(times[0]) / np.median(times[1]):.1f} times as fast, recall {recall:.4f}")
    print(f"The exact lists hold {len(set(items[0].flat)):,} different items.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "exact", "fast"):
        parser.add_argument(name)
    main(**vars(parser.parse_args()))
