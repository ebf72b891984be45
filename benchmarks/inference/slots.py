"""What rules and stored histories cost, through the C++ session. Linux only.

    python benchmarks/inference/slots.py rules BEAUTY_RUN
    python benchmarks/inference/slots.py stored FOLDER

`rules` refreshes a copy of the run with a placement that has all three rules, and times every
placement in turns. `stored` exports an untrained model with a million users' events, and without.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from memory import in_fresh_process, resident_megabytes

from pipeline import stages
from pipeline.data.requests import Slot
from pipeline.runtime import load_tensorflow
from serving.manifest import read_manifest
from serving.session import Session, load_library
from serving.versions import STORED_USERS

RULED = {
    "kind": "next",
    "where": "title NOT ILIKE '%nail%'",
    "max_per": {"intent": 2, "brand": 1},
    "boost": [{"where": "title ILIKE '%organic%'", "factor": 1.5}],
}
USERS, EVENTS_EACH, ITEMS = 1_000_000, 20, 50_000


def median_times(version: Path, names: list[str], anchors: list[str]) -> dict[str, float]:
    """Return each placement's milliseconds for one stored user."""
    session, manifest = Session(version), read_manifest(version)
    users = pq.read_table(version / STORED_USERS)["id"].to_numpy()
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for user in np.random.default_rng(0).choice(users, 500):
        for name in names:
            call, start = Slot(10, name, anchors).call(manifest, [user]), time.perf_counter()
            session.run(*call)
            seconds[name].append(time.perf_counter() - start)
    return {name: round(1000 * float(np.median(own)), 2) for name, own in seconds.items()}


def rules(run: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copy, stored = shutil.copytree(run, f"{scratch}/run"), {"export.store_histories": True}
        plain = Path(stages.refresh(copy, settings=stored)["export"])
        ruled = Path(stages.refresh(copy, settings={"placements.ruled": RULED})["export"])
        anchors = pq.read_table(run / "dataset/items.parquet")["id"][2:5].to_pylist()
        for version in (plain, ruled) * 3:
            print(median_times(version, [*read_manifest(version).placements], anchors))


def export(folder: Path, with_users: bool) -> None:
    load_tensorflow()
    from models.catalogue import Catalogue
    from models.ranking.scorer import Scorer
    from models.recommender import create_model
    from models.settings import ModelSettings, Sizes
    from serving.export.event_inputs import RequestEvents
    from serving.export.saved_model import export_model
    from serving.export.signatures import Site
    from serving.export.stored_histories import UserEvents
    from serving.export.vocabularies import Vocabularies
    from serving.settings import ExportSettings

    random, known = np.random.default_rng(0), np.arange(ITEMS) >= 2
    model = create_model(ModelSettings(name="sasrec"), Sizes(2, ITEMS, 3))
    catalogue = Catalogue(np.int32(known), known, known[:2], np.float32(known / ITEMS), False)
    items = random.integers(2, ITEMS, USERS * EVENTS_EACH)
    events = RequestEvents(items, 0 * items, 1_700_000_000 + np.arange(len(items)))
    users = [f"{n:016x}" for n in random.integers(2**63, size=USERS)]
    site = Site(histories=UserEvents(users, np.full(USERS, EVENTS_EACH), events))
    ids = Vocabularies(["", ""], ["", "", *map(str, range(2, ITEMS))], ["", "", "a"])
    arguments = Scorer(model, catalogue), ids, str(folder), ExportSettings()
    export_model(*arguments, run_facts={}, sample=([1], [[2]]), site=site if with_users else Site())


def loaded_megabytes(version: Path) -> float:
    load_library()
    before, session = resident_megabytes("VmRSS"), Session(version)
    session.run(*Slot(10).call(read_manifest(version), [""]))
    return resident_megabytes("VmRSS") - before


def stored(folder: Path) -> None:
    for name in ("without", "with"):
        in_fresh_process(export, folder / name, name == "with")
        size = sum(path.stat().st_size for path in (folder / name).rglob("*")) / 1e6
        memory = in_fresh_process(loaded_megabytes, folder / name / "1")
        print(f"{name} users: {size:.0f} MB on disk, {memory:.0f} MB in memory")
    print(median_times(folder / "with" / "1", ["next"], []), "ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["rules", "stored"])
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    {"rules": rules, "stored": stored}[given.name](given.folder)
