"""The model, the baselines and an export, behind one way of ranking the whole catalogue."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
from tensorflow.python.eager import context

from models.baselines import Baseline, baselines
from models.catalogue import Catalogue
from models.events import TARGET, Events
from models.placements.placements import Asked, Placements
from models.ranking.scorer import Scorer
from models.ranking.top_k import top_k
from models.settings import KINDS, PADDING
from pipeline.batch.scoring import LoadedExport
from pipeline.data.cases import Cases
from pipeline.data.period import Period
from pipeline.data.requests import Slot
from pipeline.evaluation.baseline_ranker import BaselineRanker
from pipeline.evaluation.metrics import per_user, rank_targets
from pipeline.threads import in_threads
from preprocessing.arrays import Array


@dataclass(frozen=True)
class Ranking:
    """How one ranker did on some cases."""

    cases: Cases
    ranks: Array  # Of each of their targets.
    top: Array  # [cases, k] The items that it recommends.

    @classmethod
    def of_lists(cls, cases: Cases, top: Array) -> "Ranking":
        """A target that is not in its case's list has the rank ∞."""
        owners, targets = cases.targets()
        found = top[owners] == targets[:, None]
        return cls(cases, np.where(found.any(axis=1), found.argmax(axis=1) + 1, np.inf), top)

    def per_user(self, cutoffs: Sequence[int] = (10,)) -> dict[str, Array]:
        users = self.cases.users[self.cases.targets()[0]]
        return per_user(users, self.ranks, cutoffs, self.cases.as_sets)

    def means(self, cutoffs: Sequence[int] = (10,)) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.per_user(cutoffs).items()}

    def coverage(self, cutoffs: Sequence[int], items: int) -> dict[str, float]:
        shown = {k: np.setdiff1d(self.top[:, :k], PADDING) for k in cutoffs}
        return {f"coverage@{k}": len(distinct) / items for k, distinct in shown.items()}


class Ranker(Protocol):
    def __call__(self, cases: Cases, k: int = 0) -> Ranking:
        """Rank the cases' targets, and keep the top `k` items of each case."""


def rank_with_all(rankers: Mapping[str, Ranker], cases: Cases, k: int) -> dict[str, Ranking]:
    """Return each one's ranking. The baselines, which run Python, work beside the model."""
    rankings = in_threads(lambda ranker: ranker(cases, k), rankers.values(), threads=2)
    return dict(zip(rankers, rankings, strict=True))


def traced(function: Callable[[Asked], Any]) -> Callable[..., Any]:
    """Turn a function of requests into one of cases and a k, traced once for all threads."""

    @functools.cache
    def graph(*fields: tuple[str, np.dtype[Any]]) -> Any:
        row, rows = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, None], tf.int32)
        history = {name: tf.TensorSpec([None, None], dtype) for name, dtype in fields}
        signature = Asked(row, row, history, rows, rows, row)
        return tf.function(function, [signature], autograph=False).get_concrete_function()

    tracing = threading.Lock()

    def call(cases: Cases, k: int = 0) -> Any:
        history, none = dict(cases.history()), np.zeros((len(cases), 0), np.int32)
        kinds, ks = (np.full(len(cases), x, np.int32) for x in (KINDS.index(cases.kind), k))
        anchors = none if cases.anchors is None else cases.anchors
        asked = Asked(kinds, cases.users.astype(np.int32), history, anchors, none, ks)
        with tracing:
            concrete = graph(*((name, x.dtype) for name, x in history.items()))
        with _without_memory_optimizer():
            return concrete(tf.nest.map_structure(tf.constant, asked))

    return call


@contextlib.contextmanager
def _without_memory_optimizer() -> Iterator[None]:
    """Keep a large graph safe to call from several threads.

    TensorFlow's memory optimizer moves such a graph's sums into a temporary variable, which calls
    that overlap would share. No public option turns it off.
    """
    eager = context.context()
    original = eager.function_call_options  # This thread's own.
    config = tf.compat.v1.ConfigProto.FromString(original.config_proto_serialized)
    rewrites = config.graph_options.rewrite_options
    rewrites.memory_optimization = rewrites.NO_MEM_OPT
    eager.function_call_options = context.FunctionCallOptions(original.executor_type, config)
    try:
        yield
    finally:
        eager.function_call_options = original


def model_ranker(scorer: Scorer) -> Ranker:
    items = scorer.model.item_count

    @traced
    def score(asked: Asked) -> tuple[tf.Tensor, tf.Tensor]:
        scores = scorer.served_order(scorer.encode(asked.users, asked.history))
        k, none = asked.k[0], asked.exclude
        return scores, tf.cond(k > 0, lambda: top_k(scores, k)[0], lambda: none)

    def rank(cases: Cases, k: int = 0) -> Ranking:
        def rank_block(block: Cases) -> tuple[Array, Array]:
            scores, top = score(block, min(k, items))
            return rank_targets(np.asarray(memoryview(scores)), *block.targets()), np.asarray(top)

        return Ranking(cases, *cases.in_blocks(rank_block, items))

    return rank


def placement_ranker(placements: Placements) -> Ranker:
    """`placements` has one of each kind, in the order of `KINDS`."""
    answer, items = traced(lambda asked: placements(asked).items), placements.item_count

    def rank(cases: Cases, k: int = 0) -> Ranking:
        [lists] = cases.in_blocks(lambda block: [answer(block, min(k, items))], items)
        return Ranking.of_lists(cases, lists)

    return rank


def baseline_rankers(
    period: Period, exclude_seen: bool, chosen: Mapping[str, Baseline] | None = None
) -> dict[str, Ranker]:
    """Return a ranker for each of the `chosen` baselines, or for those of the next item."""

    def rank(baseline: Baseline, cases: Cases, k: int = 0) -> Ranking:
        catalogue = period.catalogue(exclude_seen, baseline.finds_new_items)
        ranker = BaselineRanker(baseline, catalogue)

        def rank_block(block: Cases) -> tuple[Array, Array]:
            events = block.history(["items", "signals", "steps"])
            left_out = _left_out(block, events, catalogue)
            if baseline.reads_anchors or block.kind == "similar":
                events = Events(items=block.anchors)
            return ranker(events, left_out, *block.targets(), k)

        return Ranking(cases, *cases.in_blocks(rank_block, period.sizes.items))

    return {
        name: functools.partial(rank, own) for name, own in (chosen or baselines(period)).items()
    }


def _left_out(cases: Cases, history: Events, catalogue: Catalogue) -> Array:
    """Return the [B, n] items that the cases' placement does not recommend."""
    if cases.kind == "discover":
        return history["items"] * (history["signals"] == TARGET)
    if cases.kind == "again":  # The baselines for it put the user's own items first.
        return history["items"][:, :0]
    seen = np.asarray(catalogue.seen(history))
    return seen if cases.anchors is None else np.hstack([seen, cases.anchors])


def export_ranker(export: LoadedExport, has_learned: bool = False) -> Ranker:
    """An export that `has_learned` the cases is not told whose they are, if it stores histories."""
    named = not (has_learned and export.manifest.stores_histories)

    def rank(cases: Cases, k: int = 0) -> Ranking:
        ids = export.recommend(cases.histories, cases.users, cases.ends, Slot(k), named)["items"]
        top = pc.index_in(pa.array(ids.ravel(), pa.string()), export.dataset.items["id"])
        top = top.fill_null(PADDING).to_numpy().reshape(ids.shape)
        return Ranking.of_lists(cases, top)

    return rank
