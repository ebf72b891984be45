"""Times loading a prepared run's histories, and counting over them, with the peak memory so far.

python benchmarks/counting.py RUN [-- BEAM OPTIONS]
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from models.spreading import spreading
from pipeline.runtime import load_tensorflow
from preprocessing.dataset import Dataset
from preprocessing.execution.runner import cluster_map


def timed(what: str, function: Callable[[], Any]) -> Any:
    start = time.perf_counter()
    result = function()
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    print(f"{what}: {time.perf_counter() - start:.1f} s, peak {peak:.1f} GB", flush=True)
    return result


def count(dataset: Dataset) -> None:
    load_tensorflow()
    from pipeline.data.histories import Histories
    from pipeline.data.period import Period

    histories = timed("Histories", lambda: Histories.load(dataset))
    period = timed("Period", lambda: Period(dataset, histories, "train"))
    timed("Pairs", lambda: period.neighbours)
    timed("Title neighbours", lambda: period.content and period.content.alike)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("beam", nargs="*")
    arguments = parser.parse_args()
    with spreading(cluster_map(arguments.beam, print)):
        count(Dataset(arguments.run / "dataset"))
