"""Writes a synthetic log: Zipf items, string ids, and times in no order.

python benchmarks/generate_log.py ROWS FILE [--items 200000] [--catalogue FILE]
"""

import argparse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

EVENTS_PER_USER = 20
ITEMS = 200_000
YEAR = 365 * 86_400
CATEGORIES, BRANDS, WORDS, TITLE_WORDS = 500, 5_000, 50_000, 6
_CHUNK = 1_000_000
_CSV = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")


def generate(rows: int, path: str, seed: int = 0, items: int = ITEMS) -> None:
    random = np.random.default_rng(seed)
    item_by_rank = random.permutation(items)
    with open(path, "wb") as file:
        file.write(b"user_id,item_id,timestamp\n")
        for start in range(0, rows, _CHUNK):
            size = min(_CHUNK, rows - start)
            ranks = _zipf(random, items, size)
            chunk = {
                "user_id": _ids("user-", random.integers(0, -(-rows // EVENTS_PER_USER), size)),
                "item_id": _ids("sku-", item_by_rank[ranks]),
                "timestamp": 1_700_000_000 + random.integers(0, YEAR, size),
            }
            pyarrow.csv.write_csv(pa.table(chunk), file, _CSV)


def generate_catalogue(path: str, seed: int = 0, items: int = ITEMS) -> None:
    """Give every item a category, a brand, and a title of Zipf words."""
    random = np.random.default_rng(seed)
    words = [_ids("w", _zipf(random, WORDS, items)) for _ in range(TITLE_WORDS)]
    catalogue = {
        "item_id": _ids("sku-", np.arange(items)),
        "category": _ids("category-", _zipf(random, CATEGORIES, items)),
        "brand": _ids("brand-", _zipf(random, BRANDS, items)),
        "title": pc.binary_join_element_wise(*words, " "),
    }
    with open(path, "wb") as file:
        file.write(",".join(catalogue).encode() + b"\n")
        pyarrow.csv.write_csv(pa.table(catalogue), file, _CSV)


def _zipf(random: np.random.Generator, count: int, size: int) -> np.ndarray:
    popularity = np.cumsum(1 / np.arange(1, count + 1))
    return np.searchsorted(popularity, random.random(size) * popularity[-1])


def _ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("file")
    parser.add_argument("--items", type=int, default=ITEMS)
    parser.add_argument("--catalogue", help="also write the items to this file")
    arguments = parser.parse_args()
    generate(arguments.rows, arguments.file, items=arguments.items)
    if arguments.catalogue:
        generate_catalogue(arguments.catalogue, items=arguments.items)
