"""Many users through the signatures of an export."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from models.ranking.scorer import UNKNOWN_LOGIT
from pipeline.batch.writers import SCHEMA
from pipeline.data.histories import Histories
from pipeline.data.requests import FIELDS, Requests, Slot, named_users
from pipeline.threads import THREADS, in_threads
from preprocessing.arrays import Array
from preprocessing.dataset import Dataset
from serving.manifest import read_manifest
from serving.session import Arrays, Session
from serving.versions import STORED_USERS

ROWS_IN_MEMORY = 2**19
_BATCH_ROWS, _BATCH_EVENTS = 128, 8192  # In one call, so that every thread has work.
_CANDIDATES = 2**15  # In one call.


class LoadedExport:
    """A version, asked in the indices of a dataset that it need not have come from."""

    def __init__(self, version: Path, dataset: Dataset | None, name: str | None = None) -> None:
        self.manifest, self._dataset = read_manifest(version, name), dataset
        self._batch_rows = min(_BATCH_ROWS, max(1, self.manifest.limits.rows // THREADS))
        self._stored = None
        if self.manifest.stores_histories:
            self._stored = pq.ParquetFile(version / STORED_USERS).read()
        self.session = Session(version, parallel=False)

    @property
    def dataset(self) -> Dataset:
        assert self._dataset
        return self._dataset

    @cached_property
    def histories(self) -> Histories:
        return Histories.load(self.dataset)

    def recommend_to_all(self, slot: Slot) -> Iterator[pa.Table]:
        """Yield tables of lists by user: for the version's stored users, or else the dataset's."""
        step = max(1, ROWS_IN_MEMORY // max(slot.k, 1))
        if self._stored is not None:
            for start in range(0, len(self._stored), step):
                part = self._stored.slice(start, step)
                yield _as_rows(part["id"], self._by_id(part, slot))
            return
        histories, everyone = self.histories, named_users(self.dataset)
        for users in np.split(everyone, range(step, len(everyone), step)):
            answer = self.recommend(histories, users, histories.bounds[users, -1], slot)
            yield _as_rows(self.dataset.users["id"].take(users), answer)

    def recommend(
        self, histories: Histories, users: Array, ends: Array, slot: Slot, named: bool = True
    ) -> Arrays:
        """Return the answers to the users' events before the flat indices `ends`.

        Unless they are `named`, the version cannot add what it has stored of them.
        """
        ids = self.dataset.users["id"].take(users * named).to_numpy()
        requests = Requests(self.manifest, self.dataset)

        def ask(rows: Array) -> Arrays:
            events = histories.padded(users[rows], ends[rows], FIELDS)
            return self.session.run(*requests(ids[rows], events, slot))

        return self.in_batches(ask, ends - histories.bounds[users, 0])

    def in_batches(self, ask: Callable[[Array], Arrays], lengths: Array) -> Arrays:
        """Return `ask(rows)` for all rows, whose histories have these lengths."""
        # Histories of like length share a batch, so that little padding is encoded.
        order = np.argsort(lengths, kind="stable")
        answers = in_threads(ask, _batches(order, lengths[order], self._batch_rows))
        back = np.argsort(order)
        return {key: np.concatenate([part[key] for part in answers])[back] for key in answers[0]}

    def count_known(self, items: Array) -> int:
        """Return how many of the items it can recommend."""
        ids, known = self.dataset.items["id"].take(items).to_numpy(), 0
        for start in range(0, len(ids), _CANDIDATES):
            row = {"user": [""], "history": [[]], "candidates": [ids[start : start + _CANDIDATES]]}
            known += int(np.sum(self.session.run("score", row)["item_logits"] > UNKNOWN_LOGIT))
        return known

    def _by_id(self, users: pa.Table, slot: Slot) -> Arrays:
        ids = users["id"].to_numpy()
        return self.in_batches(
            lambda rows: self.session.run(*slot.call(self.manifest, ids[rows])),
            users["events"].to_numpy(),
        )


def _as_rows(users: pa.ChunkedArray, answer: Arrays) -> pa.Table:
    rows, ranks = places = np.nonzero(answer["items"] != "")
    because = answer["because"][places] if "because" in answer else [""] * len(rows)
    columns = users.take(rows), ranks + 1, answer["items"][places], answer["scores"][places]
    return pa.table([*columns, answer["fallback"][rows], because], schema=SCHEMA)


def _batches(users: Array, lengths: Array, most: int) -> Iterator[Array]:
    """Cut users, who are sorted by length, into batches of few rows and few padded events."""
    start = 0
    while start < len(users):
        widths = lengths[start : start + most]
        size = max(1, int(np.sum(widths * np.arange(1, len(widths) + 1) <= _BATCH_EVENTS)))
        yield users[start : start + size]
        start += size
