"""What the ranker knows of a candidate and a history. The same code serves fitting and serving.

To add a feature, add a named column to one of the functions or tables here. A stored ranker has no
weights of that name, and ignores it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from models.content.content import Content
from models.events import TARGET, Events
from models.indexing import take
from models.layers.table import constant
from models.ranking.features import LATEST, NEIGHBOUR_DECAYS, Columns, fading, of_latest
from models.ranking.sparse import Lookup, roots
from models.ranking.statistics import Statistics
from models.recommender import Recommender
from models.settings import UNKNOWN
from models.types import Array, Query, Tensor

OWN_EVENTS = 512  # The events in which an item itself is sought. The linear terms count them all.
KIN_EVENTS = 64  # The same for its intent and its brand.
MAX_TYPES = 6  # The commonest types, which get features of their own.
_LATEST_DECAY = 0.6  # The last two or three items make up most of a faded mean.
_REFERENCE_ITEMS = 128  # Drawn by popularity. A network's logit is read against theirs.

# An event's weight in a faded count is exp(Σ coefficient · measure), over these measures of age.
_MEASURES = ("one", "events", "steps", "minutes", "log_events", "log_minutes")
_HOUR, _DAY = 60, 24 * 60
COUNTS: dict[str, dict[str, float]] = {
    "count": {},
    "ten_events": {"events": -0.1},
    "last_steps": {"steps": -0.7},
    # A high power lets one event rule the sum, so that its logarithm gives that event's age.
    "latest": {"one": 3 * math.log(1000), "log_events": -3},
}
OWN_COUNTS = COUNTS | {"twenty_steps": {"steps": -0.05}, "five_steps": {"steps": -0.2}}
TIMED_COUNTS: dict[str, dict[str, float]] = {
    "hour": {"minutes": -1 / _HOUR},
    "day": {"minutes": -1 / _DAY},
    "week": {"minutes": -1 / (7 * _DAY)},
    "month": {"minutes": -1 / (30 * _DAY)},
    "season": {"minutes": -1 / (120 * _DAY)},
    "latest_time": {"one": 2 * math.log(10**6), "log_minutes": -2},
    "first_time": {"log_minutes": 2},
}
TYPED_COUNTS: dict[str, dict[str, float]] = {"count": {}, "lately": {"events": -0.3}}
# A decay, and a power of the cosine. With a high power, the nearest title rules the sum.
TITLE_SUMS = {"last_title": (0.01, 1), "titles": (0.7, 2), "best_title": (0.5, 6)}


class Description(NamedTuple):
    """The ranker's input."""

    candidates: Tensor  # [B, K, F]
    history: Tensor  # [B, H]


class RankerFeatures:
    """Describes candidates. `names` has the columns of both parts of a `Description`."""

    def __init__(self, statistics: Statistics, model: Recommender) -> None:
        self._counts = _FadedCounts(statistics)
        self._parts: list[_Part] = [_Network(statistics, model), _Pairs(statistics)]
        if statistics.content:
            self._parts.append(_Titles(statistics.content))
        items = item_columns(statistics)
        self._item_table = constant(np.stack([*items.values()], 1, dtype=np.float32), "float32")
        candidates = ["intent_logit", "linear_terms", *items, *self._counts.names]
        self.names = Description(
            [*candidates, *(name for part in self._parts for name in part.names)],
            [*self._counts.history_names, *(f"latest_{name}" for name in items)],
        )

    def __call__(
        self, history: Events, query: Query, lookup: Lookup, intent_logits: Tensor, bonus: Tensor
    ) -> Description:
        """`intent_logits` and the linear terms' `bonus` are [B, K], like the `lookup`'s items."""
        items = lookup.items
        of_candidates, of_history = self._counts(history, items)
        columns = [
            ops.stack([intent_logits, bonus], axis=2),
            take(self._item_table, items),
            of_candidates,
            *(part(history, query, lookup) for part in self._parts),
        ]
        of_history = [of_history, self._latest_items(history)]
        return Description(ops.concatenate(columns, axis=2), ops.concatenate(of_history, axis=1))

    def _latest_items(self, history: Events) -> Tensor:
        """Return the faded mean of the latest items' own features.

        Someone who has just bought a new item is likely to buy another.
        """
        shares = fading(history, {"latest": _LATEST_DECAY}, LATEST)
        features = take(self._item_table, history["items"][:, -LATEST:])
        return ops.sum(shares * features, axis=1) / (ops.sum(shares, axis=1) + 1e-6)


def item_columns(statistics: Statistics) -> Columns:
    """[items] What an item has, whatever the history.

    Age is the share of all events that came later, so that it means the same in every log.
    """
    counts, items, ages = statistics.counts, statistics.items, statistics.event_ages

    def total(weights: Array) -> Array:
        return np.bincount(items, weights, len(counts))

    first, last = np.zeros(len(counts), np.float32), np.ones(len(counts), np.float32)
    np.maximum.at(first, items, ages)
    np.minimum.at(last, items, ages)
    targets = total(statistics.events["signals"] == TARGET)
    columns = {
        "popular": np.log1p(counts),
        **{f"popular_{h}": np.log1p(total(0.5 ** (ages / h))) for h in (0.01, 0.05, 0.2)},
        "new": counts == 0,
        "age": np.log(first + 0.01),
        "idle": np.log(last + 0.001),
        "repeat_rate": statistics.repeat_counts / (counts + 5),
        "target_rate": (targets + 5 * targets.sum() / counts.sum()) / (counts + 5),
    }
    for name, values in statistics.attributes.items():
        known, members = values > UNKNOWN, np.bincount(values, (counts > 0) | statistics.new)
        recent = np.bincount(values, statistics.recent_counts) / (members + 1)
        columns[f"{name}_size"] = known * np.log1p(members)[values]
        columns[f"{name}_popular"] = known * np.log1p(recent)[values]
    return columns


class _FadedCounts:
    """How often and how lately the history has the item, its intent and its brand."""

    def __init__(self, statistics: Statistics) -> None:
        types = np.bincount(statistics.events["types"], minlength=len(statistics.type_names))
        commonest = [t for t in np.argsort(-types, stable=True) if t and types[t]][:MAX_TYPES]
        timed = TIMED_COUNTS if statistics.has_gaps else {}
        counts = OWN_COUNTS | timed
        of_types: list[int] = []
        for kind in commonest if len(commonest) > 1 else ():
            counts |= {f"{n}:{statistics.type_names[kind]}": c for n, c in TYPED_COUNTS.items()}
            of_types += [kind] * len(TYPED_COUNTS)
        self._coefficients = np.array(
            [[c.get(m, 0) for c in counts.values()] for m in _MEASURES], np.float32
        )
        # For each type, without and with a time: the counts that such an event is in.
        counted = np.ones((len(types), 2, len(counts)), np.float32)
        counted[:, 0, len(OWN_COUNTS) : len(OWN_COUNTS) + len(timed)] = 0
        counted[..., len(counts) - len(of_types) :] = (
            np.arange(len(types))[:, None, None] == of_types
        )
        self._counted = counted.reshape(-1, len(counts))
        known = {n: v for n, v in statistics.attributes.items() if v.max() > UNKNOWN}
        self._attributes = [constant(values, "int64") for values in known.values()]
        self.names = [f"item_{n}" for n in counts] + [f"{a}_{n}" for a in known for n in COUNTS]
        self.history_names = [*(f"history_{name}" for name in counts), "history_repeats"]

    def __call__(self, history: Events, items: Tensor) -> tuple[Tensor, Tensor]:
        """Return the [B, K, F] counts of the candidates, and [B, H] those of all events."""
        history = history.map(lambda values: values[:, -OWN_EVENTS:])
        weights, latest = self._weights(history), history["items"][:, -KIN_EVENTS:]
        counts = [ops.matmul(_equal(items, history["items"]), weights)]
        for table in self._attributes:
            own, had = take(table, items), take(table, latest)
            same = _equal(own, ops.where(had > UNKNOWN, had, -1))
            counts.append(ops.matmul(same, weights[:, -KIN_EVENTS:, : len(COUNTS)]))
        real = weights[:, -KIN_EVENTS:, :1]
        copies = ops.sum(ops.matmul(_equal(latest, latest), real), axis=1) - ops.sum(real, axis=1)
        totals = [ops.sum(weights, axis=1), copies / (ops.sum(real, axis=1) + 1)]
        return ops.log(1 + ops.concatenate(counts, axis=2)), ops.log1p(ops.concatenate(totals, 1))

    def _weights(self, history: Events) -> Tensor:
        """Return [B, n, counts]: what each event adds to each count."""
        times = history["times"]
        events, steps = (ops.cast(history[name], "float32") for name in ("ages", "step_ages"))
        minutes = ops.cast(ops.max(times, axis=1, keepdims=True) - times, "float32") / 6e7
        measures = ops.ones_like(events), events, steps, minutes, *map(ops.log1p, (events, minutes))
        weights = ops.exp(ops.matmul(ops.stack(measures, axis=2), self._coefficients[None]))
        kinds = 2 * history["types"] + ops.cast(times != 0, "int32")
        real = ops.cast(history["items"] > 0, "float32")[..., None]
        return weights * take(self._counted, kinds) * real


class _Part:
    """Some columns of the candidates' features."""

    names: Sequence[str]

    def __call__(self, history: Events, query: Query, lookup: Lookup) -> Tensor:
        raise NotImplementedError


class _Network(_Part):
    """The network's logit, and the cosines of the item's vector with those of the latest items."""

    _DECAYS: Mapping[str, float] = {"last_cosine": 0.01, "recent_cosine": 0.8}
    names = ("network", *_DECAYS, "vector_length")

    def __init__(self, statistics: Statistics, model: Recommender) -> None:
        self._model = model
        self._reference = np.random.default_rng(0).choice(statistics.items, _REFERENCE_ITEMS)
        self._lengths = constant(np.linalg.norm(model.output_items(), axis=1) + 1e-6, "float32")

    def __call__(self, history: Events, query: Query, lookup: Lookup) -> Tensor:
        model, items, latest = self._model, lookup.items, history["items"][:, -LATEST:]
        shares = fading(history, self._DECAYS, LATEST)
        shares /= (ops.sum(shares, axis=1, keepdims=True) + 1e-6) * self._length(latest)
        tastes = ops.matmul(ops.swapaxes(model.output_items(latest), 1, 2), shares)
        probes = ops.concatenate([ops.cast(query["item"], "float32")[..., None], tastes], axis=2)
        products, lengths = ops.matmul(model.output_items(items), probes), self._length(items)
        usual = ops.logsumexp(model.item_logits(query, self._reference), axis=1, keepdims=True)
        logits = products[..., 0] + model.item_shifts(items) - usual
        return ops.concatenate([logits[..., None], products[..., 1:] / lengths, lengths], axis=2)

    def _length(self, items: Tensor) -> Tensor:
        return take(self._lengths, items)[..., None]


class _Pairs(_Part):
    """How often the item occurred near the latest items, in other users' histories."""

    def __init__(self, statistics: Statistics) -> None:
        counts = statistics.neighbours._asdict()
        self._items = constant(counts.pop("items"), "int64")
        counts = {name: values for name, values in counts.items() if values.any() or name == "next"}
        self._table = constant(np.stack([*counts.values()], axis=2), "float32")
        self.names = [prefix + name for prefix in NEIGHBOUR_DECAYS for name in counts]

    def __call__(self, history: Events, query: Query, lookup: Lookup) -> Tensor:
        tables = [self._table] * len(NEIGHBOUR_DECAYS)
        return ops.sqrt(lookup(of_latest(history, self._items, tables, NEIGHBOUR_DECAYS)))


class _Titles(_Part):
    """The item's cosines with the titles of the latest items, or with their catalogue vectors."""

    names = tuple(TITLE_SUMS)

    def __init__(self, content: Content) -> None:
        items, cosines, _ = content.alike
        self._decays = {name: decay for name, (decay, _) in TITLE_SUMS.items()}
        self._powers = [power for _, power in TITLE_SUMS.values()]
        self._items = constant(items, "int64")
        self._tables = [constant(cosines[..., None] ** p, "float32") for p in self._powers]

    def __call__(self, history: Events, query: Query, lookup: Lookup) -> Tensor:
        sums = lookup(of_latest(history, self._items, self._tables, self._decays))
        return roots(sums, self._powers)


def _equal(candidates: Tensor, events: Tensor) -> Tensor:
    """Return [B, K, n]: 1 where one of [B, K] ids is one of [B, n] ids."""
    return ops.cast(candidates[:, :, None] == events[:, None, :], "float32")
