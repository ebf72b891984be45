"""The one scoring function: encode, score every item, filter, and rank a shortlist of the best.

Evaluation, batch scoring and the exported signatures all go through `Scorer`.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from keras import ops

from models.catalogue import Catalogue
from models.events import Events
from models.indexing import extent, pick, row_numbers, take
from models.layers.table import constant
from models.placements.cart import CartTerms, with_cart
from models.placements.rules import RowRules
from models.ranking.features import NETWORK_WEIGHTS, Features
from models.ranking.filters import Filters, exclude, put
from models.ranking.history import known_history
from models.ranking.ranker import RankerLayer
from models.ranking.ranker_features import Description, RankerFeatures
from models.ranking.sparse import ItemValues, Lookup
from models.ranking.top_k import NEVER, RESERVED, best_items, largest, ranked, spread, top_k
from models.recommender import Recommender
from models.settings import PADDING, UNKNOWN
from models.tracing import traced_once
from models.types import Query, Tensor

NO_INTENT_LOGIT = 30.0  # σ of it is exactly 1.
UNKNOWN_LOGIT = -10_000.0  # σ of it is exactly 0, and JSON can carry it.
_KNEE = 8.0  # Above about twice this, a float32 σ is 1.
_FEW_INTENTS = 1024  # Scoring all of these is quicker than gathering a shortlist's.
SHORTLIST = 150  # The items that the ranker sees, unless more are asked for.
# Always among them: this many of the latest items, where seen items may be recommended, and for a
# few of the latest, the nearest by title: as many new ones as others.
_OWN_ITEMS, _TITLE_SOURCES, _NEAREST_TITLES = 25, 4, 5


class Question(NamedTuple):
    """What a placement asks, beyond the next item."""

    kinds: Tensor  # [B] Indices into `KINDS`.
    anchors: Tensor  # [B, m] A cart's items, as `read_anchors` returns them.


class Encoded(NamedTuple):
    """A batch of histories, ready to be scored."""

    query: Query
    seen: Tensor  # [B, n] The items to leave out as seen, however old. n may be 0.
    fallback: Tensor  # [B] Whether the history holds no known item, so that popularity answers.
    history: dict[str, Tensor]  # What `known_history` returns.
    bonus: ItemValues | None = None  # The linear terms that depend on the history.
    question: Question | None = None


def below_saturation(logits: Tensor) -> Tensor:
    """Compress logits above 8, so that they keep their order through a float32 σ."""
    return ops.minimum(logits, _KNEE) + ops.log1p(ops.relu(logits - _KNEE))


class Scorer:
    """Scores items for users [B] and histories of [B, n] events, oldest first, as indices.

    A history may have any width, and padding or unknown items anywhere.
    """

    def __init__(self, model: Recommender, catalogue: Catalogue) -> None:
        self.model, self.catalogue = model, catalogue
        self.features = catalogue.blend and Features(*catalogue.blend[:2])
        self.weights = NETWORK_WEIGHTS | dict(catalogue.blend.weights if catalogue.blend else {})
        self.cart = catalogue.blend and CartTerms(catalogue.blend.statistics.companions)
        self.ranker, self._nearest_titles = None, None
        if catalogue.blend and catalogue.blend.ranker:
            statistics, ranker = catalogue.blend.statistics, catalogue.blend.ranker
            self.ranker_features = RankerFeatures(statistics, model)
            names = self.ranker_features.names
            self.ranker_names = Description(
                [*names.candidates, *CartTerms.names], [*names.history, *CartTerms.history_names]
            )
            self.ranker = RankerLayer(ranker, self.ranker_names, catalogue.blend.kind_rankers)
            if statistics.content:
                self._nearest_titles = constant(
                    statistics.content.alike.best(_NEAREST_TITLES), "int64"
                )
        offered = catalogue.recommendable
        self.item_intents = constant(catalogue.item_intents, "int64")  # A GPU holds no int32.
        self.known_items = constant(catalogue.known_items, "bool")
        self.known_users = constant(catalogue.known_users, "bool")
        with np.errstate(divide="ignore"):
            self.log_offered = constant(np.log(offered.astype(np.float32)), "float32")
            self.log_popularity = constant(np.log(catalogue.popularity * offered), "float32")

    @traced_once
    def encode(
        self, users: Tensor, history: Mapping[str, Tensor], question: Question | None = None
    ) -> Encoded:
        """Run the model over each history's latest known items, and over no more padding."""
        model, seen = self.model, self.catalogue.seen(history)
        known = self.known_history(with_cart(history, question.anchors) if question else history)
        start = -model.settings.max_length
        rows = {name: known[name][:, start:] for name in ("items", *model.event_fields)}
        items = rows["items"]
        if model.reads_users:
            rows["users"] = ops.where(take(self.known_users, users), users, UNKNOWN)
        rows["intents"] = self.intents_of(items)
        rows["positions"] = ops.maximum(ops.cumsum(ops.cast(items > 0, "int32"), axis=1) - 1, 0)
        rows["slots"] = (row_numbers(items)[:, 0] + 1) * extent(items, 1) - 1
        fallback, bonus = items[:, -1] == PADDING, self._bonus(known, question)
        return Encoded(model.infer(rows), seen, fallback, dict(known), bonus, question)

    def known_history(self, history: Mapping[str, Tensor]) -> Events:
        return known_history(history, self.known_items, self.catalogue.ordered)

    def item_vectors(self) -> tuple[Tensor, Tensor]:
        """Return vectors and biases: r^v is query · vector + bias + the bonus."""
        vectors = self.model.output_items() * self.weights["scale"]
        return vectors, ops.broadcast_to(self._item_biases(), vectors.shape[:1])

    def intents_of(self, items: Tensor) -> Tensor:
        return ops.cast(take(self.item_intents, items), "int32")

    def item_logits(self, encoded: Encoded, items: Tensor | None = None) -> Tensor:
        """Return the first pass's r^v for [B, K] items, or for all; −∞ if not recommendable."""
        offered = self.log_offered if items is None else take(self.log_offered, items)
        # All that is the same for every user is summed first, to spare passes over [B, items].
        logits = self.model.output_items.dot(encoded.query["item"] * self.weights["scale"], items)
        logits += self._item_biases(items) + offered
        if (bonus := encoded.bonus) is None:
            return logits
        return bonus.add_to_all(logits) if items is None else logits + bonus.of(items)[..., 0]

    def intent_logits(self, encoded: Encoded, intents: Tensor | None = None) -> Tensor:
        """Return r^c for [B, K] intents, or for all. Only for models with an intent head."""
        scaled = encoded.query["intent"] * self.weights["intent_scale"]
        return self.model.intent_logits({**encoded.query, "intent": scaled}, intents)

    @traced_once
    def logits(self, encoded: Encoded, items: Tensor) -> tuple[Tensor, Tensor]:
        """Return finite r^c and r^v for [B, K] items. An item's score is σ(r^c) · σ(r^v)."""
        fallback = encoded.fallback[:, None]
        log_share = take(self.log_popularity, items)
        popular = log_share - ops.log(ops.maximum(-ops.expm1(log_share), 1e-7))  # σ is the share.
        if self.ranker:
            coarse, fine, description = self.describe(encoded, items)
            fine += self.ranker(description, encoded.question and encoded.question.kinds)
        else:
            coarse, fine = self._coarse_logits(encoded, items), self.item_logits(encoded, items)
        fine = ops.where(fallback, popular, below_saturation(fine))
        fine = ops.where(log_share > NEVER, fine, UNKNOWN_LOGIT)
        return ops.where(fallback, NO_INTENT_LOGIT, coarse), fine

    def describe(self, encoded: Encoded, items: Tensor) -> tuple[Tensor, Tensor, Description]:
        """Return the first pass's r^c and r^v for [B, K] items, and the ranker's input."""
        assert encoded.bonus is not None
        lookup = Lookup(items, self.model.item_count)
        coarse, bonus = self._coarse_logits(encoded, items), lookup(encoded.bonus)[..., 0]
        fine = self.item_logits(encoded._replace(bonus=None), items) + bonus
        history = Events(encoded.history)
        description = self.ranker_features(history, encoded.query, lookup, coarse, bonus)
        if encoded.question and self.cart:
            parts = zip(
                description, self.cart.features(encoded.question.anchors, lookup), strict=True
            )
            description = Description(*(ops.concatenate(pair, axis=-1) for pair in parts))
        return coarse, fine, description

    def log_scores(self, encoded: Encoded) -> Tensor:
        """Return the first pass's [B, items] log scores, with seen items ruled out."""
        return self._with_fallback_and_seen(encoded, self.to_log_scores(self.sort_keys(encoded)))

    def served_order(self, encoded: Encoded) -> Tensor:
        """Return [B, items] values that rank as served: the shortlist, and then the rest."""
        scores = self.log_scores(encoded)
        if not self.ranker:
            return scores
        depth = min(SHORTLIST, self.model.item_count)
        items = best_items(self._with_reserved(encoded, scores), depth)
        # A log score that matters is above −100, and float32 still tells the others apart.
        return put(scores - 100.0, items, self.ranked_log_scores(encoded, items))

    def top(
        self,
        encoded: Encoded,
        k: Tensor,
        filters: Filters | None = None,
        rules: RowRules | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the best items and their scores.

        `k` is one number, or one for each row. Every row is as wide as the largest.
        `rules` need one for each row.
        """
        depth = ops.minimum(ops.maximum(k, SHORTLIST), self.model.item_count)
        if rules:
            keys = self._with_reserved(encoded, self._filtered(self.log_scores(encoded), filters))
            return ranked(*rules.top(keys, partial(self.ranked_log_scores, encoded), depth, k))
        if self.ranker:
            items = self.shortlist(encoded, depth, filters)
            best, columns = ops.top_k(self.ranked_log_scores(encoded, items), ops.max(k))
            return ranked(pick(items, columns), best)
        best, items = largest(self._keys(encoded, filters), ops.max(k))
        return ranked(items, ops.where(encoded.fallback[:, None], best, self.to_log_scores(best)))

    def shortlist(self, encoded: Encoded, depth: Tensor, filters: Filters | None = None) -> Tensor:
        """Return the `reserved` items, and the first pass's best up to each row's `depth`."""
        return best_items(self._with_reserved(encoded, self._keys(encoded, filters)), depth)

    def reserved(self, encoded: Encoded) -> Tensor | None:
        """Return the [B, n] items that are in the shortlist if they may be recommended at all."""
        if not self.ranker:
            return None
        latest, parts = encoded.history["items"], []
        if self.catalogue.has_inputs or not self.catalogue.exclude_seen:
            parts.append(latest[:, -_OWN_ITEMS:])
        if self._nearest_titles is not None:
            nearest = take(self._nearest_titles, latest[:, -_TITLE_SOURCES:])
            parts.append(ops.cast(ops.reshape(nearest, (extent(latest, 0), -1)), "int32"))
        return ops.concatenate(parts, axis=1) if parts else None

    def ranked_log_scores(self, encoded: Encoded, items: Tensor) -> Tensor:
        """Return the log scores of a [B, K] shortlist, and −∞ for its padding."""
        coarse, fine = self.logits(encoded, items)
        return ops.where(items > 0, ops.log_sigmoid(coarse) + ops.log_sigmoid(fine), NEVER)

    def top_intents(self, encoded: Encoded, k: Tensor) -> tuple[Tensor, Tensor]:
        """Return the best intents by σ(r^c), or without it by the sum of their items' scores."""
        count = self.model.intent_count

        def by_intent(log_scores: Tensor) -> Tensor:
            scores = ops.transpose(ops.exp(log_scores))
            return ops.log(ops.transpose(ops.segment_sum(scores, self.item_intents, count)))

        if self.model.has_intent_head:
            popular = by_intent(self.log_popularity[None])
            learned = ops.log_sigmoid(self.intent_logits(encoded))
            scores = ops.where(encoded.fallback[:, None], popular, learned)
            scores = ops.where(popular > NEVER, scores, NEVER)
        else:
            scores = by_intent(self.log_scores(encoded))
        return top_k(ops.where(ops.arange(count, dtype="int32") > UNKNOWN, scores, NEVER), k)

    def sort_keys(self, encoded: Encoded, items: Tensor | None = None) -> Tensor:
        """Return the cheapest values that order [B, K] items, or all, as their scores do.

        For a shortlist, r^v stands in for log σ(r^v), from which it differs only where it is high.
        """
        keys = self.item_logits(encoded, items)
        if self.model.has_intent_head:
            coarse = ops.log_sigmoid(self.intent_logits(encoded))
            keys = keys if self.ranker else log_factor(keys)
            if items is None:
                return keys + spread(coarse, self.item_intents)
            return keys + pick(coarse, self.intents_of(items))
        return keys

    def to_log_scores(self, keys: Tensor) -> Tensor:
        return keys if self.model.has_intent_head else log_factor(keys)

    def _item_biases(self, items: Tensor | None = None) -> Tensor:
        """Return the part of r^v that is the same for every history."""
        biases = self.model.item_shifts(items) * self.weights["scale"] + self.weights["shift"]
        return biases + ops.squeeze(self.features.of_items(items), -1) if self.features else biases

    def _coarse_logits(self, encoded: Encoded, items: Tensor) -> Tensor:
        if not self.model.has_intent_head:
            return ops.full_like(items, NO_INTENT_LOGIT, "float32")
        if self.model.intent_count <= _FEW_INTENTS:
            return pick(self.intent_logits(encoded), self.intents_of(items))
        return self.intent_logits(encoded, self.intents_of(items))

    def _with_reserved(self, encoded: Encoded, keys: Tensor) -> Tensor:
        reserved = self.reserved(encoded)
        return keys if reserved is None else put(keys, reserved, pick(keys, reserved) + RESERVED)

    def _keys(self, encoded: Encoded, filters: Filters | None) -> Tensor:
        """Return [B, items] sort keys, without the items that are seen or filtered out."""
        keys = self._with_fallback_and_seen(encoded, self.sort_keys(encoded))
        return self._filtered(keys, filters)

    def _filtered(self, keys: Tensor, filters: Filters | None) -> Tensor:
        if filters is None:
            return keys
        return filters.apply(keys, self.item_intents, self.model.intent_count)

    def _bonus(self, known: Events, question: Question | None) -> ItemValues | None:
        if not self.features:
            return None
        parts = self.features.of_neighbours(known)
        if self.catalogue.has_inputs or not self.catalogue.exclude_seen:
            parts.append(self.features.of_repeats(known))
        if question and self.cart:
            parts.append(self.cart.bonus(question.anchors))
        return ItemValues(*(ops.concatenate(x, axis=1) for x in zip(*parts, strict=True)))

    def _with_fallback_and_seen(self, encoded: Encoded, learned: Tensor) -> Tensor:
        """Let popularity answer where it must, and rule out seen items."""
        rows = ops.nonzero(encoded.fallback)[0][:, None]
        popular = ops.broadcast_to(self.log_popularity, (extent(rows, 0), learned.shape[1]))
        scores = ops.scatter_update(learned, rows, popular)
        return exclude(scores, encoded.seen) if self.catalogue.exclude_seen else scores


def log_factor(logits: Tensor) -> Tensor:
    """Return log σ(below_saturation(logits)). Logits are usually low, which allows a cheap form."""
    return ops.cond(
        ops.any(ops.max(logits, axis=-1) > _KNEE / 2),
        lambda: ops.log_sigmoid(below_saturation(logits)),
        lambda: logits - ops.log(1 + ops.exp(logits)),
    )
