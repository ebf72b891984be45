"""The users who are likeliest to want an item."""

import numpy as np
import pyarrow as pa

from pipeline.batch.scoring import LoadedExport
from pipeline.batch.writers import SCHEMA
from pipeline.data.requests import FIELDS, Requests, named_users
from preprocessing.arrays import Array
from preprocessing.errors import InputError
from serving.session import Arrays

RIVALS = 50  # Each user's best items, against which the item's score is read.


def find_audience(export: LoadedExport, item: str, k: int) -> pa.Table:
    """Return the k users for whom the item has the largest share of their best items' scores.

    A score alone ranks items for one user, and cannot be compared between users.
    """
    alone = {"user": [""], "history": [[]], "candidates": [[item]]}
    if not export.session.run("score", alone)["scores"].any():
        raise InputError(f"The export cannot recommend {item!r}: it is unknown or unavailable.")
    dataset, users = export.dataset, named_users(export.dataset)
    histories, requests = export.histories, Requests(export.manifest, dataset)
    ids = dataset.users["id"].take(users).to_numpy()

    def ask(rows: Array) -> Arrays:
        inputs = requests.without_types(
            ids[rows], histories.padded(users[rows], None, FIELDS), RIVALS
        )
        best = export.session.run("recommend", inputs)
        own = export.session.run("score", inputs | {"candidates": [[item]] * len(rows)})["scores"]
        others = np.sum(best["scores"] * (best["items"] != item), axis=1, dtype=np.float64)
        shares = own[:, 0] / np.maximum(own[:, 0] + others, np.finfo(np.float64).tiny)
        ruled_out = best["fallback"] | (np.asarray(inputs["exclude"], object) == item).any(axis=1)
        return {"shares": np.where(ruled_out, 0, shares)}

    shares = export.in_batches(ask, np.ptp(histories.bounds[users], axis=1))["shares"]
    best = np.argsort(-shares, kind="stable")[: min(k, np.count_nonzero(shares))]
    count = len(best)
    columns = ids[best], range(1, count + 1), [item] * count, shares[best].astype(np.float32)
    return pa.table([*columns, [False] * count, [""] * count], schema=SCHEMA)
