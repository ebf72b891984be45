"""The time of a step with 100,000 and 1,000,000 items.

python benchmarks/catalogue_size.py
"""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import Trainer

from pipeline import stages
from preprocessing.dataset import Dataset

EVENTS, EVENTS_PER_USER, INTENTS, WORDS = 2_000_000, 20, 1_000, 50_000


def prepare(items: int, folder: Path) -> Path:
    """Every item occurs at least once. The other events follow Zipf's law, as do titles' words."""
    random = np.random.default_rng(0)
    popular = (items ** random.random(EVENTS - items)).astype(int) - 1
    ids = random.permutation(np.concatenate([np.arange(items), popular]))
    order = np.arange(EVENTS)
    columns = {"user_id": order // EVENTS_PER_USER, "item_id": ids, "category": ids % INTENTS}
    words = pa.array((WORDS ** random.random((items, 6))).astype(int).astype(str).tolist())
    columns["title"] = pc.binary_join(words, " ").take(ids)
    log, run = folder / f"{items}.parquet", folder / str(items)
    pq.write_table(pa.table(columns | {"timestamp": 1_700_000_000 + order}), log)
    stages.prepare(log, run, settings={"split.method": "leave-one-out"})
    return run


def main(folder: Path) -> None:
    runs = {items: prepare(items, folder) for items in (100_000, 1_000_000)}
    trainers = {items: Trainer(Dataset(run / "dataset"), {}) for items, run in runs.items()}
    rounds = [{n: trainer.step_seconds(4) for n, trainer in trainers.items()} for _ in range(3)]
    for items in runs:
        print(f"{items:,} items: {1e3 * statistics.median(r[items] for r in rounds):.1f} ms a step")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
