"""Answers a batch whose rows ask for different placements."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from models.events import TARGET, Events
from models.indexing import extent, pick, take
from models.layers.table import constant
from models.placements.cart import read_anchors
from models.placements.lookalikes import Lookalikes
from models.placements.rules import RowRules, RuleTables
from models.ranking.filters import Filters, exclude
from models.ranking.reasons import reasons
from models.ranking.scorer import SHORTLIST, Encoded, Question, Scorer
from models.ranking.search import FastSearch
from models.ranking.top_k import NEVER, for_rows, ranked, take_rows, top_k
from models.settings import KINDS, PADDING, UNKNOWN, Kind, Placement
from models.types import Tensor

PLAIN: dict[str, Placement] = {kind: Placement(kind) for kind in KINDS}  # With no rules.


class Asked(NamedTuple):
    """A batch of requests, as indices."""

    placements: Tensor  # [B] Their numbers.
    users: Tensor  # [B]
    history: dict[str, Tensor]  # [B, n] events, oldest first.
    anchors: Tensor  # [B, m]
    exclude: Tensor  # [B, any]
    k: Tensor  # [B]


class Answer(NamedTuple):
    """The lists are as wide as the largest k. A row may go on beyond its own."""

    items: Tensor
    scores: Tensor
    because: Tensor
    fallback: Tensor  # [B]


def pose(scorer: Scorer, kinds: Tensor, asked: Asked) -> tuple[Encoded, Filters]:
    """Turn rows of the kinds `next`, `discover`, `again` and `cart` into the scorer's terms."""
    history = Events(asked.history)
    is_discover, is_again, is_cart = (_is(kinds, x)[:, None] for x in ("discover", "again", "cart"))
    cart = _only_in(is_cart, asked.anchors)
    anchors = read_anchors(cart, scorer.known_items)
    is_empty = ops.logical_and(is_cart[:, 0], ops.all(anchors == PADDING, axis=1))
    question = Question(ops.where(is_empty, KINDS.index("next"), kinds), anchors)
    encoded = scorer.encode(asked.users, history, question)

    # An event of unknown type may have been a purchase.
    counts = ops.logical_or(history["signals"] == TARGET, history["types"] == 0)
    had = ops.where(counts, history["items"], PADDING)
    left_out = ops.concatenate([asked.exclude, cart, _only_in(is_discover, had)], axis=1)
    # With the unknown index among them, a row with no items allows nothing, and not everything.
    own = _only_in(is_again, ops.pad(had, ((0, 0), (1, 0)), constant_values=UNKNOWN))
    encoded = encoded._replace(seen=ops.where(is_again, PADDING, encoded.seen))
    return encoded, Filters(left_out, own, own[:, :0])


class Placements:
    """`placements` are numbered in their order. `search` is the scorer, or its fast search."""

    def __init__(
        self,
        scorer: Scorer,
        search: Scorer | FastSearch | None = None,
        placements: Sequence[Placement] = (*PLAIN.values(),),
    ) -> None:
        self._scorer, self._search, catalogue = scorer, search or scorer, scorer.catalogue
        self.item_count = scorer.model.item_count
        self._kinds = np.array([KINDS.index(own.kind) for own in placements], np.int32)
        rules = [own.rules for own in placements]
        self.has_rules = any(own.any for own in rules)
        self._tables = RuleTables(rules, self.item_count) if self.has_rules else None
        self._lookalikes = Lookalikes(scorer.model, catalogue)
        trend = catalogue.popularity if catalogue.trend is None else catalogue.trend
        with np.errstate(divide="ignore"):
            self._log_trend = constant(np.log(trend * catalogue.recommendable), "float32")

    def __call__(self, asked: Asked) -> Answer:
        kinds = take(self._kinds, asked.placements)
        for_anyone = ops.logical_or(_is(kinds, "similar"), _is(kinds, "trending"))
        nothing = ops.zeros((extent(kinds, 0), ops.max(asked.k)), "int32")
        parts = [nothing, ops.cast(nothing, "float32"), nothing, for_anyone]
        personal = ops.logical_not(for_anyone)
        parts = for_rows(personal, lambda rows: self._personal(take_rows(asked, rows)), parts)
        parts = for_rows(for_anyone, lambda rows: self._for_anyone(take_rows(asked, rows)), parts)
        return Answer(*parts)

    def _personal(self, asked: Asked) -> Answer:
        kinds = take(self._kinds, asked.placements)
        encoded, filters = pose(self._scorer, kinds, asked)
        items, scores = self._search.top(encoded, asked.k, filters, self._rules(asked))
        return Answer(items, scores, reasons(self._scorer, encoded, items), encoded.fallback)

    def _for_anyone(self, asked: Asked) -> Answer:
        """Answer `similar`, and `trending`, which also stands in where no anchor is known."""
        is_similar = _is(take(self._kinds, asked.placements), "similar")
        given = ops.where(is_similar[:, None], _anchors_or_latest(asked), PADDING)
        anchors = read_anchors(given, self._lookalikes.comparable)
        anchored = ops.any(anchors != PADDING, axis=1)
        keys = ops.where(anchored[:, None], self._lookalikes.log_scores(anchors), self._log_trend)
        keys = exclude(keys, ops.concatenate([asked.exclude, given], axis=1))
        if rules := self._rules(asked):
            depth = ops.minimum(ops.maximum(asked.k, SHORTLIST), self.item_count)

            def score(items: Tensor) -> Tensor:
                return ops.where(items != PADDING, pick(keys, items), NEVER)

            items, scores = ranked(*rules.top(keys, score, depth, asked.k))
        else:
            items, scores = top_k(keys, ops.max(asked.k))
        fallback = ops.logical_and(is_similar, ops.logical_not(anchored))
        return Answer(items, scores, self._lookalikes.nearest_anchor(anchors, items), fallback)

    def _rules(self, asked: Asked) -> RowRules | None:
        return RowRules(self._tables, asked.placements) if self._tables else None


def _is(kinds: Tensor, kind: Kind) -> Tensor:
    return kinds == KINDS.index(kind)


def _only_in(rows: Tensor, items: Tensor) -> Tensor:
    """Return [B, n] items with padding outside the [B, 1] `rows`. With none, n becomes 0."""
    width = extent(items, 1) * ops.cast(ops.any(rows), "int32")
    return ops.where(rows, items[:, :width], PADDING)


def _anchors_or_latest(asked: Asked) -> Tensor:
    """Return the anchors, and for a row that has none, the last known item of its history."""
    items = ops.pad(asked.history["items"], ((0, 0), (1, 0)))
    columns = ops.where(items > UNKNOWN, ops.arange(extent(items, 1), dtype="int32"), 0)
    latest = pick(items, ops.max(columns, axis=1, keepdims=True))
    has_anchors = ops.any(asked.anchors != PADDING, axis=1, keepdims=True)
    return ops.concatenate([asked.anchors, ops.where(has_anchors, PADDING, latest)], axis=1)
