"""CaFe (Li et al., "Coarse-to-Fine Sparse Sequential Recommendation", SIGIR 2022)."""

from typing import Any

import keras
from keras import ops

from models.layers.dropout import fork
from models.layers.encoder import Encoder
from models.layers.item_encoder import ItemTable
from models.layers.table import Table
from models.recommender import Recommender
from models.settings import ModelSettings, Sizes
from models.training.objectives import Head
from models.types import Candidates, Query, Rows, Tensor

_LEAST_TOTAL = 1e-30  # A user may have seen every negative, and the gradient must stay finite.


@keras.saving.register_keras_serializable("nextitem")
class CaFe(Recommender):
    """One encoder over intents and one over items. An item scores σ(r^c) · σ(r^v)."""

    has_intent_head = True

    def __init__(self, settings: ModelSettings, sizes: Sizes, **kwargs: Any) -> None:
        super().__init__(settings, sizes, **kwargs)
        self.output_items = ItemTable(sizes, settings.width, 0.02, unit=self.by_cosine)  # E^v
        self.intents = Table(sizes, "intents", settings.width, deviation=0.02)  # E^c
        self.item_encoder = Encoder(settings, settings.blocks, settings.locality)
        self.intent_encoder = Encoder(settings, settings.intent_blocks, locality=False)

    def encode(self, rows: Rows, seeds: Tensor | None) -> Query:
        layout = rows["positions"], rows["slots"]
        intents = self.event_vectors(self.intents(rows["intents"]), rows)
        items = self.event_vectors(self.output_items(rows["items"]), rows)
        coarse = self.intent_encoder(intents, *layout, seeds=fork(seeds, 0))
        fine = self.item_encoder(items, *layout, seeds=fork(seeds, 1))
        return Query(item=fine + coarse, intent=coarse)  # R = R^v + R^c, and R^c

    def intent_logits(self, query: Query, intents: Tensor | None = None) -> Tensor:
        return self.intents.dot(query["intent"], intents)  # r^c = R^c · E^c

    def item_head(self, query: Query) -> Head:
        """Train the score that is served.

        The published binary loss trains each head alone. A softmax on r^v alone would make the
        product useless, so the softmax losses take log σ(r^c) + log σ(r^v) as their logit.
        """

        def both(items: Candidates) -> tuple[Tensor, Tensor]:
            coarse = self.intent_logits(query, items["intents"])
            return coarse, self.item_logits(query, items["ids"])

        if self.settings.loss == "binary":
            return super().item_head(query)
        return Head(
            lambda items: sum(map(ops.log_sigmoid, both(items))),
            lambda negatives: log_total_score(*both(negatives), negatives),
        )


def log_total_score(coarse: Tensor, fine: Tensor, negatives: Candidates) -> Tensor:
    """Return log Σ σ(r^c) · σ(r^v) / Q, for [N, G] intents that repeat over [N, K] negatives.

    A score is at most 1, so the sum needs no logarithm of each, and takes each σ(r^c) once.
    """
    fine = ops.sigmoid(fine) * ops.exp(negatives.get("corrections", 0.0))
    if "seen" in negatives:
        fine = ops.where(negatives["seen"], 0.0, fine)
    by_intent = sum(ops.split(fine, fine.shape[1] // coarse.shape[1], axis=1))
    return ops.log(ops.sum(ops.sigmoid(coarse) * by_intent, axis=1, keepdims=True) + _LEAST_TOTAL)
