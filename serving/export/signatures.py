"""The six signatures: raw ids around the one scoring function."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from models.placements.cart import MAX_ANCHORS
from models.placements.placements import PLAIN, Asked, Placements
from models.ranking.filters import Filters
from models.ranking.scorer import SHORTLIST, Encoded, Scorer
from models.ranking.search import FastSearch
from models.ranking.sparse import table_width
from models.settings import PADDING, UNKNOWN, Placement
from models.types import Tensor
from serving.export import blocks
from serving.export.event_inputs import EventInputs, RequestEvents
from serving.export.similar import SimilarItems
from serving.export.stored_histories import StoredHistories, UserEvents
from serving.export.vocabularies import Vocabularies, Vocabulary
from serving.settings import MAX_IDS, MODEL_NAME, PLAIN_NEXT, ExportSettings, max_rows

Outputs = dict[str, Tensor]

_ID, _LIST, _COUNT = ([None], tf.string), ([None, None], tf.string), ([None], tf.int32)
_RANKED = tf.int32, tf.float32  # A list's indices, and its scores.
_HISTORY = {"user": _ID, "history": _LIST}
_FILTERS = dict.fromkeys(Filters._fields, _LIST)
INPUTS: dict[str, dict[str, Any]] = {
    "serving_default": _HISTORY,
    "score": _HISTORY | {"candidates": _LIST},
    "recommend": _HISTORY | {"k": _COUNT} | _FILTERS,
    "similar": {"item": _ID, "k": _COUNT},
    "next_intents": _HISTORY | {"k": _COUNT},
    "placement": {"name": _ID, **_HISTORY, "types": _LIST, "times": ([None, None], tf.int64)}
    | {"anchors": _LIST, "k": _COUNT, "exclude": _LIST},
}


class Site(NamedTuple):
    """What the `placement` signature serves, beside the model."""

    name: str = MODEL_NAME  # Its output `model`.
    placements: Mapping[str, Placement] = PLAIN
    histories: UserEvents | None = None


class Signatures:
    """Each public method is the signature of the same name. docs/serving.md describes them."""

    def __init__(
        self,
        scorer: Scorer,
        search: Scorer | FastSearch,
        vocabularies: Vocabularies,
        settings: ExportSettings,
        site: Site = Site(),  # noqa: B008
    ) -> None:
        self._model_name, self._events = site.name, EventInputs(scorer.catalogue.signals)
        model, catalogue = scorer.model, scorer.catalogue
        self._scorer, self._search, self._settings = scorer, search, settings
        gathered = search.gathered if isinstance(search, FastSearch) else 0
        self.max_rows = max_rows(max(model.item_count, gathered))
        self._item_count = int(catalogue.recommendable.sum())
        self._users = Vocabulary("users", vocabularies.users)
        self._items = Vocabulary("items", vocabularies.items)
        self._intents = Vocabulary("intents", vocabularies.intents)
        placements = {**site.placements, PLAIN_NEXT: Placement("next")}
        self._placements = Placements(scorer, search, [*placements.values()])
        self._names = Vocabulary("placements", ["", "", *placements])
        self._stored = site.histories and StoredHistories(site.histories)
        self.vocabularies = [self._users, self._items, self._intents, self._events.types]
        self.vocabularies += [self._names, *([self._stored.users] if self._stored else [])]
        self._similar = SimilarItems(model, catalogue)
        self._numbers_to_look_up = table_width(model.item_count) + model.intent_count
        # Any row of the fast search may need exact search too, once its candidates are scored.
        self._numbers_to_rank = max(
            blocks.numbers_to_rank(model.item_count + model.intent_count), 2 * gathered
        )

    def serving_default(self, user: Tensor, history: Tensor) -> Outputs:
        k = min(self._settings.k, self._item_count)

        def best(encoded: Encoded) -> Sequence[Tensor]:
            return *self._search.top(encoded, k), encoded.fallback

        items, scores, fallback = self._answer(best, (*_RANKED, tf.bool), user, history, width=k)
        return {"items": self._items.ids(items), "scores": scores, "fallback": fallback}

    def score(self, user: Tensor, history: Tensor, candidates: Tensor) -> Outputs:
        model, dtypes = self._scorer.model, (tf.float32, tf.float32)
        length = tf.shape(history)[1]
        numbers = blocks.numbers_per_candidate(self._scorer, length)

        def logits(users: Tensor, history: Tensor, items: Tensor) -> Sequence[Tensor]:
            of_items = partial(self._scorer.logits, self._scorer.encode(users, {"items": history}))
            return blocks.in_column_blocks(of_items, items, dtypes, numbers)

        inputs = [self._users.indices(user), *map(self._items.indices, (history, candidates))]
        per_row = blocks.numbers_to_encode(model, length) + self._numbers_to_look_up
        coarse, fine = blocks.in_blocks(logits, inputs, dtypes, per_row)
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
        k, width = self._clamp(k, self._item_count)

        def best(encoded: Encoded, k: Tensor, *filters: Tensor) -> Sequence[Tensor]:
            found = self._search.top(encoded, k, Filters(*filters))
            return *_cut(*found, k, width), encoded.fallback

        filters = Filters(
            self._items.indices(exclude),
            self._items.indices(allow_items),
            self._intents.indices(allow_intents),
        )
        items, scores, fallback = self._answer(
            best, (*_RANKED, tf.bool), user, history, k, *filters, width=width
        )
        return {
            "items": self._items.ids(items),
            "scores": scores,
            "intents": self._intents.ids(self._scorer.intents_of(items)),
            "fallback": fallback,
        }

    def similar(self, item: Tensor, k: Tensor) -> Outputs:
        k, width = self._clamp(k, self._similar.most_matches)

        def nearest(items: Tensor, k: Tensor) -> Sequence[Tensor]:
            return _cut(*self._similar.top(items, tf.reduce_max(k)), k, width)

        numbers = blocks.numbers_to_rank(self._scorer.model.item_count)
        inputs = self._items.indices(item), k
        items, scores = blocks.in_blocks(nearest, inputs, _RANKED, numbers, width)
        return {"items": self._items.ids(items), "scores": scores}

    def next_intents(self, user: Tensor, history: Tensor, k: Tensor) -> Outputs:
        k, width = self._clamp(k, self._scorer.model.intent_count - UNKNOWN - 1)

        def best(encoded: Encoded, k: Tensor) -> Sequence[Tensor]:
            return _cut(*self._scorer.top_intents(encoded, tf.reduce_max(k)), k, width)

        intents, scores = self._answer(best, _RANKED, user, history, k, width=width)
        return {"intents": self._intents.ids(intents), "scores": scores}

    def placement(
        self,
        name: Tensor,
        user: Tensor,
        history: Tensor,
        types: Tensor,
        times: Tensor,
        anchors: Tensor,
        k: Tensor,
        exclude: Tensor,
    ) -> Outputs:
        numbers, stored = self._names.indices(name) - (UNKNOWN + 1), self._stored
        known = numbers >= 0
        k, width = self._clamp(k, self._item_count)

        def answer(asked: Asked, owners: Tensor, sent: RequestEvents) -> Sequence[Tensor]:
            events = stored.before(owners, sent) if stored else sent
            found = self._placements(asked._replace(history=self._events.fields(events)))
            items, scores = _cut(found.items, found.scores, asked.k, width)
            because, _ = _cut(found.because, found.scores, asked.k, width)
            return items, scores, because, found.fallback

        sent = self._events.read(self._items.indices(history), types, times)
        users = self._users.indices(user)
        anchors, exclude = self._items.indices(anchors), self._items.indices(exclude)
        asked = Asked(tf.maximum(numbers, 0), users, {}, anchors, exclude, tf.where(known, k, 0))
        owners = stored.users.indices(user) if stored else users
        length = tf.shape(history)[1] + (tf.cast(stored.longest(owners), tf.int32) if stored else 0)
        per_row = self._numbers_to_place(length, asked, width)
        items, scores, because, fallback = blocks.in_blocks(
            answer, (asked, owners, sent), (*_RANKED, tf.int32, tf.bool), per_row, width
        )
        return {
            "items": self._items.ids(items),
            "scores": scores,
            "intents": self._intents.ids(self._scorer.intents_of(items)),
            "because": self._items.ids(because),
            "fallback": fallback | ~known,
            "model": tf.where(known, self._model_name, ""),
        }

    def save(self, folder: str) -> None:
        """Write the SavedModel."""
        functions = {name: self._trace(name) for name in INPUTS}
        # The C++ loader finds only variables that are tracked directly, not through Keras.
        root = tf.Module()
        root.vocabularies = self.vocabularies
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

    def _answer(
        self,
        rank: Callable[..., Sequence[Tensor]],
        dtypes: Sequence[tf.DType],
        user: Tensor,
        history: Tensor,
        *others: Tensor,
        width: Tensor,
    ) -> list[Tensor]:
        """Return `rank(encoded, *others)`, which may score every item, in blocks of rows."""

        def encode_and_rank(users: Tensor, items: Tensor, *others: Tensor) -> Sequence[Tensor]:
            return rank(self._scorer.encode(users, {"items": items}), *others)

        listed = sum(tf.shape(x)[1] for x in others if x.shape.rank == 2)
        numbers = self._numbers_per_row(tf.shape(history)[1], listed, width)
        inputs = [self._users.indices(user), self._items.indices(history), *others]
        return blocks.in_blocks(encode_and_rank, inputs, dtypes, numbers, width)

    def _numbers_per_row(self, length: Tensor, other_ids: Tensor, width: Tensor) -> Tensor:
        """Return what one row holds, given the lengths of its history, other lists and answer."""
        scorer = self._scorer
        numbers = blocks.numbers_to_encode(scorer.model, length, other_ids) + self._numbers_to_rank
        listed = tf.cast(tf.maximum(width, SHORTLIST), "float32")
        numbers += listed * blocks.numbers_per_candidate(scorer, length)
        if isinstance(self._search, FastSearch):  # It also gathers the user's own items.
            own = tf.minimum(length, self._search.most_favoured)
            numbers += tf.cast(own * blocks.numbers_per_vector(scorer.model), "float32")
        return numbers

    def _numbers_to_place(self, length: Tensor, asked: Asked, width: Tensor) -> Tensor:
        """Return the same for a row of `placement`."""
        anchors, excluded = tf.shape(asked.anchors)[1], tf.shape(asked.exclude)[1]
        cart = tf.minimum(anchors, MAX_ANCHORS)
        # A history has three more fields, and its items serve twice as filters.
        numbers = self._numbers_per_row(length + cart, 5 * length + anchors + excluded, width)
        numbers += self._numbers_to_rank * self._placements.has_rules  # They copy the scores.
        return numbers + blocks.numbers_for_anchors(cart, tf.maximum(width, SHORTLIST))

    def _clamp(self, k: Tensor, available: int) -> tuple[Tensor, Tensor]:
        """Return each row's k, and the largest, which is the width of the answer."""
        k = tf.clip_by_value(k, 0, min(self._settings.max_k, available))
        return k, tf.reduce_max(k)


def _cut(ids: Tensor, scores: Tensor, k: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
    """End each row after its own k, and pad it to `width`."""
    wanted = tf.range(width) < k[:, None]
    missing = (0, 0), (0, width - tf.shape(ids)[1])
    ids, scores = tf.pad(ids, missing), tf.pad(scores, missing)
    return tf.where(wanted, ids, PADDING), tf.where(wanted, scores, 0.0)


def _checked(inputs: dict[str, Tensor], row_limit: int) -> dict[str, Tensor]:
    """Refuse shapes that would give wrong answers or take too long.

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
