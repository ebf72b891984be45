"""The one scoring function: encode, score, filter, top-k.

Evaluation, batch scoring and the exported signatures all go through `Scorer`.
"""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from models.recommender import Recommender
from models.settings import PADDING, UNKNOWN
from models.types import Query, Rows, Tensor

NO_INTENT_LOGIT = 30.0  # σ of it is exactly 1.
NEVER = float("-inf")
_KNEE = 8.0


@dataclass(frozen=True)
class Catalogue:
    """What scoring needs to know about the period that a model was fitted on."""

    item_intents: NDArray[np.int32]  # [items]
    known_items: NDArray[np.bool_]  # [items] Others are never encoded or recommended.
    known_users: NDArray[np.bool_]  # [users]
    popularity: NDArray[np.float32]  # [items] Shares of recent events; above 0 if known.
    exclude_seen: bool


def exclude(scores: Tensor, items: Tensor) -> Tensor:
    """Return [B, items] scores with each row's [B, n] items ruled out."""
    rows = ops.zeros_like(items) + ops.arange(ops.shape(items)[0], dtype="int32")[:, None]
    places = ops.reshape(ops.stack([rows, items], axis=-1), (-1, 2))
    return ops.scatter_update(scores, places, ops.full_like(places[:, 0], NEVER, "float32"))


def top_k(log_scores: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best items and their scores. A short list ends in padding, which scores 0."""
    best, items = ops.top_k(log_scores, k)
    return ops.where(best > NEVER, items, PADDING), ops.exp(best)


def below_saturation(logits: Tensor) -> Tensor:
    """Compress logits above 8, so that they keep their order through a float32 σ."""
    return ops.minimum(logits, _KNEE) + ops.log1p(ops.relu(logits - _KNEE))


class Scorer(keras.layers.Layer):
    """Scores items for users [B] and histories [B, n] of indices, oldest first.

    A history may have any width, and padding or unknown items anywhere.
    """

    def __init__(self, model: Recommender, catalogue: Catalogue, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.model = model
        self.exclude_seen = catalogue.exclude_seen
        self.item_intents = ops.convert_to_tensor(catalogue.item_intents, "int32")
        self.known_items = ops.convert_to_tensor(catalogue.known_items)
        self.known_users = ops.convert_to_tensor(catalogue.known_users)
        self.log_known = ops.log(ops.cast(self.known_items, "float32"))
        self.log_popularity = ops.log(catalogue.popularity) + self.log_known
        self.built = True

    def encode(self, users: Tensor, history: Tensor) -> tuple[Query, Tensor]:
        """Return the queries, and [B] flags for the histories that hold no known item."""
        history = ops.pad(history, ((0, 0), (1, 0)))  # A width of 0 is valid too.
        known = ops.cast(ops.take(self.known_items, history), "int32")
        counts = ops.sum(known, axis=1)
        length = ops.clip(ops.max(counts, initial=0), 1, self.model.settings.max_length)
        columns = known * ops.arange(ops.shape(history)[1], dtype="int32")
        latest = ops.flip(ops.top_k(columns, length)[0], axis=1)  # Column 0 fills short rows.
        items = ops.take_along_axis(history, latest, axis=1)
        rows = Rows(
            items=items,
            intents=ops.take(self.item_intents, items),
            positions=ops.maximum(ops.cumsum(ops.cast(latest > 0, "int32"), axis=1) - 1, 0),
            slots=(ops.arange(ops.shape(items)[0], dtype="int32") + 1) * length - 1,
            users=ops.where(ops.take(self.known_users, users), users, UNKNOWN),
        )
        return self.model(rows), counts == 0

    def logits(self, query: Query, items: Tensor) -> tuple[Tensor, Tensor]:
        """Return r^c and r^v for [B, K] items. An item's score is σ(r^c) · σ(r^v)."""
        item_logits = below_saturation(self.model.item_logits(query, items))
        if not self.model.has_intent_head:
            return ops.full_like(item_logits, NO_INTENT_LOGIT), item_logits
        return self.model.intent_logits(query, ops.take(self.item_intents, items)), item_logits

    def log_scores(self, query: Query) -> Tensor:
        """Return the logarithm of every item's score, [B, items]."""
        scores = ops.log_sigmoid(below_saturation(self.model.item_logits(query)))
        if self.model.has_intent_head:
            by_intent = ops.log_sigmoid(self.model.intent_logits(query))
            scores += ops.take(by_intent, self.item_intents, axis=1)
        return scores + self.log_known

    def call(self, users: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
        """Return filtered log scores, [B, items], and whether popularity answered, [B]."""
        query, fallback = self.encode(users, history)
        learned = self.log_scores(query)
        scores = ops.cond(
            ops.any(fallback),
            lambda: ops.where(fallback[:, None], self.log_popularity, learned),
            lambda: learned,
        )
        return exclude(scores, history) if self.exclude_seen else scores, fallback
