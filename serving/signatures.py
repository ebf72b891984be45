"""The five signatures: raw ids around the one scoring function."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from models.filters import Filters, pick
from models.scoring import Catalogue, Encoded, Scorer
from models.search import FastSearch
from models.settings import PADDING, UNKNOWN
from models.tfrs import tfrs
from models.types import Tensor
from serving.settings import MAX_IDS, ExportSettings, max_rows
from serving.vocabulary import Vocabularies, Vocabulary

Outputs = dict[str, Tensor]

_ID, _LIST, _COUNT = ([None], tf.string), ([None, None], tf.string), ([None], tf.int32)
_HISTORY = {"user": _ID, "history": _LIST}
_FILTERS = dict.fromkeys(Filters._fields, _LIST)
INPUTS: dict[str, dict[str, Any]] = {
    "serving_default": _HISTORY,
    "score": _HISTORY | {"candidates": _LIST},
    "recommend": _HISTORY | {"k": _COUNT} | _FILTERS,
    "similar": {"item": _ID, "k": _COUNT},
    "next_intents": _HISTORY | {"k": _COUNT},
}


class Signatures:
    """Each public method is the signature of the same name. docs/serving.md describes them."""

    def __init__(
        self,
        scorer: Scorer,
        search: Scorer | FastSearch,
        catalogue: Catalogue,
        vocabularies: Vocabularies,
        settings: ExportSettings,
    ) -> None:
        model = scorer.model
        self._scorer, self._search, self._settings = scorer, search, settings
        gathered = search.gathered if isinstance(search, FastSearch) else 0
        self.max_rows = max_rows(max(model.item_count, gathered))
        self._known = np.flatnonzero(catalogue.known_items).astype(np.int32)
        self._users = Vocabulary("users", vocabularies.users)
        self._items = Vocabulary("items", vocabularies.items)
        self._intents = Vocabulary("intents", vocabularies.intents)
        self._neighbours = tfrs.layers.factorized_top_k.BruteForce().index(
            self._directions(self._known), tf.constant(self._known)
        )
        self._encode = tf.function(self._encode_ids, autograph=False)  # Traced once for all.

    def serving_default(self, user: Tensor, history: Tensor) -> Outputs:
        encoded = self._encode(user, history)
        items, scores = self._search.top(encoded, min(self._settings.k, len(self._known)))
        return {"items": self._items.ids(items), "scores": scores, "fallback": encoded.fallback}

    def score(self, user: Tensor, history: Tensor, candidates: Tensor) -> Outputs:
        coarse, fine = self._scorer.logits(
            self._encode(user, history), self._items.indices(candidates)
        )
        scores = tf.exp(tf.math.log_sigmoid(coarse) + tf.math.log_sigmoid(fine))
        return {"scores": scores, "intent_logits": coarse, "item_logits": fine}

    def recommend(
        self,
        user: Tensor,
        history: Tensor,
        k: Tensor,
        exclude: Tensor,
        allow_items: Tensor,
        allow_intents: Tensor,
    ) -> Outputs:
        encoded, k = self._encode(user, history), self._clamp(k, len(self._known))
        filters = Filters(
            self._items.indices(exclude),
            self._items.indices(allow_items),
            self._intents.indices(allow_intents),
        )
        items, scores = _cut(*self._search.top(encoded, k, filters), k)
        return {
            "items": self._items.ids(items),
            "scores": scores,
            "intents": self._intents.ids(self._scorer.intents_of(items)),
            "fallback": encoded.fallback,
        }

    def similar(self, item: Tensor, k: Tensor) -> Outputs:
        item, k = self._items.indices(item), self._clamp(k, len(self._known) - 1)
        width = tf.reduce_max(k)
        scores, items = self._neighbours(self._directions(item), k=width + 1)
        # The item itself need not come first, since another may have the same direction.
        others = tf.math.top_k(tf.cast(items != item[:, None], tf.int32), width).indices
        known = tf.gather(tf.convert_to_tensor(self._scorer.known_items), item)
        items, scores = _cut(pick(items, others), pick(scores, others), tf.where(known, k, 0))
        return {"items": self._items.ids(items), "scores": scores}

    def next_intents(self, user: Tensor, history: Tensor, k: Tensor) -> Outputs:
        k = self._clamp(k, self._scorer.model.intent_count - UNKNOWN - 1)
        best = self._scorer.top_intents(self._encode(user, history), tf.reduce_max(k))
        intents, scores = _cut(*best, k)
        return {"intents": self._intents.ids(intents), "scores": scores}

    def save(self, folder: str) -> None:
        """Write the SavedModel."""
        functions = {name: self._trace(name) for name in INPUTS}
        # The C++ loader finds only variables that are tracked directly, not through Keras.
        root = tf.Module()
        root.vocabularies = [self._users, self._items, self._intents]
        root.weights = list({id(v): v for f in functions.values() for v in f.variables}.values())
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, folder, functions, options)

    def _trace(self, name: str) -> Any:
        method: Callable[..., Outputs] = getattr(self, name)
        function = tf.function(
            lambda **inputs: method(**_checked(inputs, self.max_rows)), autograph=False
        )
        return function.get_concrete_function(
            **{key: tf.TensorSpec(*spec, name=key) for key, spec in INPUTS[name].items()}
        )

    def _encode_ids(self, user: Tensor, history: Tensor) -> Encoded:
        return self._scorer.encode(self._users.indices(user), self._items.indices(history))

    def _directions(self, items: Tensor) -> Tensor:
        return tf.math.l2_normalize(self._scorer.model.output_items(items), axis=1)

    def _clamp(self, k: Tensor, available: int) -> Tensor:
        return tf.clip_by_value(k, 0, min(self._settings.max_k, available))


def _cut(ids: Tensor, scores: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """End each row after its own k."""
    wanted = tf.range(tf.shape(ids)[1]) < k[:, None]
    return tf.where(wanted, ids, PADDING), tf.where(wanted, scores, 0.0)


def _checked(inputs: dict[str, Tensor], row_limit: int) -> dict[str, Tensor]:
    """Refuse shapes that would give wrong answers or use up the memory.

    No value is ever refused: that would fail the other requests of a batch that the server merged.
    """
    # A C++ session does not hold its inputs to the signature's ranks.
    inputs = {key: tf.ensure_shape(x, x.shape, f"{key}_rank") for key, x in inputs.items()}
    rows = tf.stack([tf.shape(tensor)[0] for tensor in inputs.values()])
    sizes = tf.stack([tf.size(tensor) for tensor in inputs.values()])
    valid = (rows == rows[0]) & (rows >= 1) & (rows <= row_limit) & (sizes <= MAX_IDS)
    message = (
        f"Every input needs the same number of rows, from 1 to {row_limit}, and may hold at most "
        f"{MAX_IDS} ids. Rows and sizes of {', '.join(inputs)}:"
    )
    check = tf.raw_ops.Assert(
        condition=tf.reduce_all(valid), data=[tf.constant(message), rows, sizes], summarize=8
    )
    with tf.control_dependencies([check]):
        return {key: tf.identity(tensor) for key, tensor in inputs.items()}
