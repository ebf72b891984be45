"""Writes a synthetic log: Zipf items, string ids, and times in no order.

python benchmarks/generate_log.py ROWS FILE
"""

import argparse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

EVENTS_PER_USER = 20
ITEMS = 200_000
YEAR = 365 * 86_400
_CHUNK = 1_000_000


def generate(rows: int, path: str, seed: int = 0) -> None:
    random = np.random.default_rng(seed)
    popularity = np.cumsum(1 / np.arange(1, ITEMS + 1))
    item_by_rank = random.permutation(ITEMS)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with open(path, "wb") as file:
        file.write(b"user_id,item_id,timestamp\n")
        for start in range(0, rows, _CHUNK):
            size = min(_CHUNK, rows - start)
            ranks = np.searchsorted(popularity, random.random(size) * popularity[-1])
            chunk = {
                "user_id": _ids("user-", random.integers(0, -(-rows // EVENTS_PER_USER), size)),
                "item_id": _ids("sku-", item_by_rank[ranks]),
                "timestamp": 1_700_000_000 + random.integers(0, YEAR, size),
            }
            pyarrow.csv.write_csv(pa.table(chunk), file, options)


def _ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("file")
    arguments = parser.parse_args()
    generate(arguments.rows, arguments.file)
