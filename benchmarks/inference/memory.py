"""Measures how much memory the largest legal requests add, for each signature. Linux only.

    python benchmarks/inference/memory.py FOLDER

Each shop is an untrained model with the ranker and repeats on, and a cart with rules. It is
exported into FOLDER, unless it is there already, and a fresh process asks it through TensorFlow's
C++ session. A figure is the rise of that process's peak resident memory, with the answer and its
copy in Python.
"""

import argparse
import ctypes
import itertools
import json
import multiprocessing
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from serving.session import Session
from serving.settings import MAX_IDS, ExportSettings

NEIGHBOURS = 14
SIGNATURES = "serving_default", "recommend", "score", "similar", "next_intents", "placement"


class Shop(NamedTuple):
    model: str
    items: int
    intents: int
    max_length: int = 50
    fast_k: int = 0  # With the fast search at its widest, tuned for this k.


SHOPS = {
    "cafe-intents": Shop("cafe", 200_000, 100_000),
    "sasrec-intents-fast": Shop("sasrec", 200_000, 100_000, fast_k=1000),
    "cafe-million": Shop("cafe", 1_000_000, 1000),
    "caser-million-fast": Shop("caser", 1_000_000, 1000, max_length=5, fast_k=10),
    "cafe-long": Shop("cafe", 5000, 100, max_length=200),
    "caser-long": Shop("caser", 5000, 100, max_length=20),
}


def export(shop: Shop, folder: Path) -> None:
    from pipeline.runtime import load_tensorflow

    load_tensorflow()
    from models.catalogue import Blend, Catalogue
    from models.events import Events
    from models.ranking.neighbours import Neighbours
    from models.ranking.scorer import SHORTLIST, Scorer
    from models.ranking.search import Cells, FastSearch
    from models.ranking.search_index import CELL_SIZE, MAX_SHARE
    from models.ranking.statistics import Statistics
    from models.recommender import create_model
    from models.settings import Cap, ItemRules, ModelSettings, Placement, RankerWeights, Sizes
    from pipeline.training.ranker import UNITS
    from serving.export.signatures import Signatures, Site
    from serving.export.vocabularies import Vocabularies

    random, sizes = np.random.default_rng(0), Sizes(4, shop.items, shop.intents)
    model = create_model(
        ModelSettings(name=shop.model, max_length=shop.max_length, events=True), sizes
    )
    known, none = np.arange(shop.items) >= 2, np.ones(shop.items, int)
    neighbours = random.integers(2, shop.items, (shop.items, NEIGHBOURS), np.int32)
    items = np.flatnonzero(known)
    statistics = Statistics(items, Events(items=items), {"intent": none, "brand": none}, known)
    statistics.neighbours = Neighbours(
        neighbours, *random.random((4, *neighbours.shape), np.float32)
    )
    ranker = RankerWeights(hidden={}, bias=[0.0] * UNITS, output=[0.0] * UNITS)
    catalogue = Catalogue(
        item_intents=random.integers(2, shop.intents, shop.items, np.int32),
        known_items=known,
        known_users=np.arange(sizes.users) >= 2,
        popularity=np.float32(known / known.sum()),
        exclude_seen=False,
        blend=Blend(statistics, {"after": 1.0, "last_after": 1.0, "count": 1.0}, ranker),
    )
    scorer = Scorer(model, catalogue)
    search: Scorer | FastSearch = scorer
    if shop.fast_k:
        members = np.arange(shop.items // CELL_SIZE * CELL_SIZE).reshape(-1, CELL_SIZE)
        centres = model.output_items(members[:, 0]).numpy()
        cells = Cells(members, centres, np.zeros(len(members)))
        search = FastSearch(
            scorer, cells, int(len(members) * MAX_SHARE), max(2 * shop.fast_k, SHORTLIST)
        )
    vocabularies = Vocabularies(*(["", "", *map(str, range(2, size))] for size in sizes[:3]))
    settings = ExportSettings(k=shop.fast_k or 10)
    rules = ItemRules(random.random(shop.items), {"intent": Cap(catalogue.item_intents, 2)})
    site = Site(placements={"cart": Placement("cart", rules)})
    signatures = Signatures(scorer, search, vocabularies, settings, site)
    signatures.save(str(folder))
    (folder / "rows.json").write_text(json.dumps(signatures.max_rows))


def largest_inputs(shop: Shop, rows: int, width: int) -> dict[str, Any]:
    """Return every signature's inputs, with lists of this width."""
    random = np.random.default_rng(0)

    def ids(count: int) -> Any:
        numbers = random.integers(2, count, rows * width).tolist()
        return np.array([*map(str, numbers)], object).reshape(rows, width)

    items = ids(shop.items)
    lists = dict.fromkeys(("history", "candidates", "allow_items"), items)
    lists |= {"exclude": ids(shop.items), "allow_intents": ids(shop.intents)}
    lists |= {"types": items, "times": np.ones(items.shape, np.int64), "anchors": items}
    return lists | {
        "name": ["cart"] * rows,
        "user": ["2"] * rows,
        "item": items[:, 0],
        "k": [1000] * rows,
    }


def resident_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 976.6


def measure(shop: Shop, folder: Path, signature: str, rows: int) -> tuple[float, float]:
    """Return the megabytes and CPU seconds of one request, after a small one."""
    session, inputs = Session(folder), largest_inputs(shop, rows, MAX_IDS // rows)
    session.run(signature, largest_inputs(shop, 1, 3))
    ctypes.CDLL(None).malloc_trim(0)  # Or the request would reuse memory that is counted already.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = resident_megabytes("VmRSS"), time.process_time()
    session.run(signature, inputs)
    return resident_megabytes("VmHWM") - before, time.process_time() - start


def in_fresh_process(function: Any, *arguments: Any) -> Any:
    """TensorFlow keeps the memory that it has used, which would hide the next request's."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main(folder: Path, shops: list[str], signatures: list[str]) -> None:
    for name in shops:
        shop, version = SHOPS[name], folder / name
        if not version.exists():
            in_fresh_process(export, shop, version)
        most = json.loads((version / "rows.json").read_text())
        for signature, rows in itertools.product(signatures, (most, 1)):
            if (signature, rows) != ("similar", 1):  # It takes no list, so that row is small.
                added, seconds = in_fresh_process(measure, shop, version, signature, rows)
                request = f"{name:21}{signature:16}{rows:5} × {MAX_IDS // rows:<8}"
                print(f"{request}{added:6.0f} MB{seconds:6.1f} CPU s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shops", nargs="+", choices=SHOPS, default=SHOPS)
    parser.add_argument("--signatures", nargs="+", choices=SIGNATURES, default=SIGNATURES)
    main(**vars(parser.parse_args()))
