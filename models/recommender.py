"""What every model has in common."""

import json
import pkgutil
from typing import Any, Self

import keras
from keras import ops

from models.layers.event_encoder import EVENT_FIELDS, pool_baskets
from models.layers.item_encoder import ItemTable, unit_length
from models.layers.table import Table
from models.settings import MODELS, ModelSettings, Sizes
from models.tracing import traced_once
from models.training.objectives import OBJECTIVES, Head, without_seen
from models.types import Query, Rows, Task, Tensor

# Softmax logits are large, and σ of a large logit is 1. Shifted this far down, σ(r) ≈ exp(r).
SOFTMAX_OFFSET = -15.0


class Recommender(keras.Model):
    """Encodes histories as queries, and scores items against them.

    A subclass defines `encode` and `output_items`. `fit` takes pairs of `Rows` and a map from
    head ("item", "intent") to `Task`.
    """

    output_items: Table
    has_intent_head = False
    # The fields of an event that `encode` reads from its rows, beside "items" and "intents".
    event_fields: tuple[str, ...] = ()
    # Whether one pass predicts at every position of a row, so that packing rows pays.
    packs_rows = True
    # Set it before `fit` if seen items will never be recommended.
    excludes_seen = False

    def __init__(self, settings: ModelSettings, sizes: Sizes, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings = settings
        self.user_count, self.item_count, self.intent_count = sizes[:3]
        self._sizes = json.dumps(sizes)  # As text, since Keras would search a tuple for weights.
        self.objective = OBJECTIVES[settings.loss]
        self.offset = 0.0 if settings.loss == "binary" else SOFTMAX_OFFSET
        self.by_cosine = settings.cosine_scale > 0  # Then `output_items` must have unit length.
        if settings.events:
            self.event_fields = (*self.event_fields, *EVENT_FIELDS)
            self.event_types = Table(sizes, "types", settings.width, deviation=0.0)
            self.event_gaps = Table(sizes, "gaps", settings.width, deviation=0.0)

    def encode(self, rows: Rows, seeds: Tensor | None) -> Query:
        """Return a query for each slot. `seeds` is None outside training."""
        raise NotImplementedError

    def event_vectors(self, vectors: Tensor, rows: Rows) -> Tensor:
        """Add each event's type and time gap to its [R, L, d] vector, and pool each basket."""
        if not self.settings.events:
            return vectors
        for table in (self.event_types, self.event_gaps):
            ids = rows[table.of]
            vectors += table(ids) * ops.cast(ids > 0, "float32")[..., None]  # 0 is unknown.
        return pool_baskets(vectors, rows)

    def call(self, rows: Rows, training: bool = False) -> Query:
        query = self.encode(rows, rows["seeds"] if training else None)
        if self.by_cosine:
            query["item"] = self.settings.cosine_scale * unit_length(
                ops.cast(query["item"], "float32")
            )
        return query

    @traced_once
    def infer(self, rows: Rows) -> Query:
        """Return `self(rows)`."""
        return self(rows)

    def item_logits(self, query: Query, items: Tensor | None = None) -> Tensor:
        """Return r^v, [N, K], for [K] or [N, K] items, or for all items."""
        return self.output_items.dot(query["item"], items) + self.item_shifts(items)

    def item_shifts(self, items: Tensor | None = None) -> Tensor:
        """Return the part of r^v that is the same for every query."""
        return self.offset

    def intent_logits(self, query: Query, intents: Tensor | None = None) -> Tensor:
        """Return r^c, shaped like `item_logits`. Only for models with an intent head."""
        raise NotImplementedError

    def compute_loss(
        self, x: Rows, y: dict[str, Task], y_pred: Query, *_: Any, **__: Any
    ) -> Tensor:
        task = y["item"]
        if self.excludes_seen and self.packs_rows and self.settings.loss == "sampled":
            task = without_seen(task, x)
        item_loss = self.objective(self.item_head(y_pred), task)
        if not self.has_intent_head:
            return item_loss
        intent_head = Head.of(lambda intents: self.intent_logits(y_pred, intents["ids"]))
        intent_loss = self.objective(intent_head, y["intent"])
        return item_loss + self.settings.intent_weight * intent_loss  # L_v + L_c

    def item_head(self, query: Query) -> Head:
        """Return what the item loss takes as the logits of items."""
        return Head.of(lambda items: self.item_logits(query, items["ids"]))

    @property
    def tables(self) -> list[keras.Variable]:
        """The weights with a row for each id, of which a step touches only a few."""
        return [t for layer in self.layers if isinstance(layer, Table) for t in layer.tables]

    @property
    def reads_users(self) -> bool:
        return any(isinstance(layer, Table) and layer.of == "users" for layer in self.layers)

    @property
    def item_tables(self) -> list[ItemTable]:
        return [layer for layer in self.layers if isinstance(layer, ItemTable)]

    def fold(self) -> Self:
        """Fold each item's parts into one row, in place. It scores the same, and faster."""
        for table in self.item_tables:
            table.fold()
        return self

    def build(self, input_shape: Any = None) -> None:
        """Create every weight, by encoding one short history."""
        row = ops.zeros((1, min(2, self.settings.max_length)), "int32")
        query = row[:, 0]
        fields = dict.fromkeys(["items", "intents", "positions", *self.event_fields], row)
        self.encode(fields | {"slots": query, "users": query}, None)

    def get_config(self) -> dict[str, Any]:
        return {"settings": self.settings.model_dump(), "sizes": json.loads(self._sizes)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        users, items, intents, attributes, *others = config["sizes"]
        # Release 0.1.0 stored the attributes' sizes without their names.
        named = (
            tuple(a) if isinstance(a, list) else (f"part{n}", a) for n, a in enumerate(attributes)
        )
        sizes = Sizes(users, items, intents, tuple(named), *others)
        model = cls(ModelSettings(**config["settings"]), sizes)
        model.build()
        return model

    def make_train_function(self, force: bool = False) -> None:
        if not hasattr(self.optimizer, "by_row"):
            super().make_train_function(force)
        elif force or self.train_function is None:  # type: ignore[has-type]
            from models.training.step import make_train_function

            self.train_function = make_train_function(self)

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        # Keras's trial batch fails under MultiWorkerMirroredStrategy, and our step needs none.
        if not hasattr(self.optimizer, "by_row"):
            super()._maybe_symbolic_build(*args, **kwargs)


def create_model(settings: ModelSettings, sizes: Sizes) -> Recommender:
    """Return the built model that `settings.name` names."""
    model = pkgutil.resolve_name(MODELS[settings.name])(settings, sizes)
    model.build()
    return model
