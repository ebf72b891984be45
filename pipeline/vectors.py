"""The network's vectors for items and users, by their raw ids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.requests import named_users
from pipeline.files import PathLike
from pipeline.recommend import check_ids
from pipeline.runs.folder import open_folder
from pipeline.runs.prepared import Prepared
from preprocessing.arrays import Array, as_lists
from preprocessing.dataset import FIRST_INDEX
from preprocessing.errors import InputError


def item_vectors(directory: PathLike) -> pa.Table:
    """Return the `id` and the `vector` of each item that the newest model has learned or encoded.

    Args:
        directory: A trained run.
    """
    with open_folder(directory) as folder:
        job = Prepared(folder)
        model, period = job.todays_model()
        items = np.flatnonzero(((period.counts > 0) | period.new) & period.learned_items(model))
        return _table(job.todays.items["id"].take(items), np.asarray(model.output_items())[items])


def user_vectors(directory: PathLike, users: Sequence[str] | None = None) -> pa.Table:
    """Return each user's `id` and `vector`, whose product with an item's ranks as the network does.

    A user with no event that the model knows is left out.

    Args:
        directory: A trained run.
        users: Their ids. By default, all but guests.
    """
    check_ids(users, None, "users")
    with open_folder(directory) as folder:
        job = Prepared(folder)
        ids = job.dataset.users["id"]
        indices = named_users(job.dataset) if users is None else _find_users(ids, users)
        model, period = job.todays_model()
    from pipeline.data.cases import Cases
    from pipeline.evaluation.rankers import traced

    scorer, ends = period.scorer(model, False), period.histories.bounds[indices, -1]

    @traced
    def encode(asked: Any) -> tuple[Any, Any]:
        encoded = scorer.encode(asked.users, asked.history)
        return encoded.query["item"], ~encoded.fallback

    cases = Cases(period.histories, indices, ends, ends, 0 * ends, ends)
    order = np.argsort(cases.lengths, kind="stable")  # So that little padding is encoded.
    vectors = np.zeros((len(indices), model.output_items.rows.shape[1]), np.float32)
    known = np.zeros(len(indices), bool)
    if len(cases):
        vectors[order], known[order] = cases[order].in_blocks(encode, model.item_count)
    return _table(ids.take(indices[known]), vectors[known])


def _find_users(ids: pa.ChunkedArray, users: Sequence[str]) -> Array:
    indices = pc.index_in(pa.array(users, ids.type), ids).fill_null(0).to_numpy()
    if (indices < FIRST_INDEX).any():
        raise InputError(f"The dataset has no user {users[int(np.argmin(indices))]!r}.")
    return indices


def _table(ids: pa.ChunkedArray, vectors: Array) -> pa.Table:
    return pa.table({"id": ids, "vector": as_lists(vectors)})
