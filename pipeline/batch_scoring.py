"""Every user's stored history through the exported `recommend` signature."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from pipeline.arrays import Array
from pipeline.tables import SCHEMA
from preprocessing.dataset import FIRST_INDEX, Dataset
from serving.session import Session, unfiltered
from serving.settings import MAX_IDS

if TYPE_CHECKING:
    from pipeline.histories import Histories

ROWS_IN_MEMORY = 2**19
_BATCH_ROWS = 128
_BATCH_EVENTS = 8192
_THREADS = min(8, os.cpu_count() or 1)  # More would only wait for the interpreter's lock.


def score_all_users(
    session: Session, dataset: Dataset, histories: "Histories", k: int, max_rows: int
) -> Iterator[pa.Table]:
    """Yield tables of recommendations, in the dataset's order of users and then by rank."""
    item_ids = dataset.items["id"].to_numpy()
    user_ids = dataset.users["id"]
    lengths = histories.bounds[:, -1] - histories.bounds[:, 0]
    batch_rows = min(_BATCH_ROWS, max(1, max_rows // _THREADS))

    def score(users: Array) -> dict[str, Array]:
        history = item_ids[histories.padded(users)[:, -MAX_IDS:]]
        return session.run("recommend", unfiltered(user_ids.take(users).to_numpy(), history, k))

    step = max(1, ROWS_IN_MEMORY // max(k, 1))
    with ThreadPoolExecutor(_THREADS) as pool:
        for start in range(FIRST_INDEX, len(lengths), step):
            # Histories of like length share a batch, so that little padding is encoded.
            users = start + np.argsort(lengths[start : start + step], kind="stable")
            answers = list(pool.map(score, _batches(users, lengths[users], batch_rows)))
            order = np.argsort(users)
            items, scores, fallback = (
                np.concatenate([answer[key] for answer in answers])[order]
                for key in ("items", "scores", "fallback")
            )
            rows, ranks = np.nonzero(items != "")
            columns = user_ids.take(start + rows), ranks + 1, items[rows, ranks]
            yield pa.table([*columns, scores[rows, ranks], fallback[rows]], schema=SCHEMA)


def _batches(users: Array, lengths: Array, most: int) -> Iterator[Array]:
    """Cut users, who are sorted by length, into batches of few rows and few padded events."""
    start = 0
    while start < len(users):
        widths = lengths[start : start + most]
        size = max(1, int(np.sum(widths * np.arange(1, len(widths) + 1) <= _BATCH_EVENTS)))
        yield users[start : start + size]
        start += size
