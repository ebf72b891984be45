"""Times exported models beside RecTools' SASRec, in turns: one user's top 10, and every user's.

    python benchmarks/inference/speed.py EVENTS.csv PEER_PYTHON RUN...

Both sides start with the model and the histories in memory, and end with raw ids. `to_parquet` is
all of `recommend_all`: it also loads the model and the dataset, and writes the file.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.data.requests import Slot
from pipeline.recommend import recommend_all
from pipeline.runtime import load_tensorflow
from preprocessing.dataset import FIRST_INDEX, Dataset
from serving.manifest import read_manifest
from serving.session import Session
from serving.versions import newest_version

ROUNDS = 3


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Run:
    """A run folder with its newest export loaded."""

    def __init__(self, path: str) -> None:
        load_tensorflow()
        from pipeline.batch.scoring import LoadedExport

        self.path, self.dataset = path, Dataset(Path(path, "dataset"))
        self.version = newest_version(Path(path, "export"))
        self.manifest, self.session = read_manifest(self.version), Session(self.version)
        self.export = LoadedExport(self.version, self.dataset)  # As `recommend_all` has it.
        self.histories = self.export.histories
        self.users = self.dataset.users["id"].to_pylist()[FIRST_INDEX:]

    def requests(self, count: int) -> list[dict[str, list]]:
        """Return `serving_default` inputs for users drawn at random."""
        items = self.dataset.items["id"].to_numpy()
        return [
            {
                "user": [self.users[user]],
                "history": items[
                    self.histories.padded(np.array([user + FIRST_INDEX]))["items"]
                ].tolist(),
            }
            for user in np.random.default_rng(0).choice(len(self.users), count, replace=False)
        ]

    def time_round(self, requests: list[dict[str, list]]) -> dict[str, float]:
        calls = [partial(self.session.run, "serving_default", request) for request in requests]
        tables = self.export.recommend_to_all(Slot(10))
        with tempfile.TemporaryDirectory() as folder:
            return {
                "one_user": statistics.median(map(seconds, calls)),
                "all_users": seconds(lambda: list(tables)),
                "to_parquet": seconds(lambda: recommend_all(self.path, f"{folder}/all.parquet")),
            }


def main(events: str, peer_python: str, paths: list[str]) -> None:
    runs = [Run(path) for path in paths]
    model, requests = runs[0].manifest.settings["model"], runs[0].requests(300)
    shape = [str(model[key]) for key in ("width", "blocks", "heads", "max_length")]
    command = [peer_python, Path(__file__).with_name("peer.py"), events, *shape]
    rounds = defaultdict(list)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as peer:

        def ask(users: list[str]) -> float:
            print(json.dumps(users), file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        ask(runs[0].users[:300])
        for run in runs:
            run.session.run("serving_default", requests[0])
            list(run.export.recommend_to_all(Slot(10)))
        for _ in range(ROUNDS):
            one_user = statistics.median(ask(request["user"]) for request in requests[:40])
            rounds["RecTools"].append({"one_user": one_user, "all_users": ask(runs[0].users)})
            for run in runs:
                rounds[run.path].append(run.time_round(requests))
    for name, timings in rounds.items():
        for key in timings[0]:
            values = np.array([timing[key] for timing in timings])
            theirs = [t.get(key, t["all_users"]) for t in rounds["RecTools"]]
            shown = 1000 * values if key == "one_user" else len(runs[0].users) / values
            unit = "ms" if key == "one_user" else "users/s"
            ratio = np.median(theirs / values)
            print(
                f"{name} {key}: {np.median(shown):.2f} {unit} {shown.round(2)}, {ratio:.1f} times"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events")
    parser.add_argument("peer_python")
    parser.add_argument("paths", nargs="+", metavar="RUN")
    main(**vars(parser.parse_args()))
