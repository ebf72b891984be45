"""Trains the ranker on validation cases, by a softmax over each one's shortlist."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from scipy import special

from models.placements.placements import Asked, pose
from models.ranking.ranker import RankerLayer, correction, kernel_of
from models.ranking.ranker_features import Description
from models.ranking.scorer import SHORTLIST, Scorer
from models.settings import RankerWeights
from pipeline.data.cases import Cases
from pipeline.evaluation.rankers import traced
from pipeline.runtime import untuned
from pipeline.training.blend import TYPICAL_BEST_LOGIT, hits_among
from preprocessing.arrays import Array

UNTRAINED = RankerWeights(hidden={}, bias=[0.0], output=[0.0])
UNITS = 64
MIN_CASES = 300  # With a target in their shortlist. Fewer could not show that a ranker helps.
TRIAL_SHARE = 0.1  # Of the users. They are kept from training, and judge its result.
EPOCHS, BATCH_CASES, LEARNING_RATE, WEIGHT_DECAY = 8, 64, 0.01, 0.5
# A ranker that learned from this many cases makes half its correction. From few, much is noise.
HALF_TRUST_CASES = 800
# Items from outside the shortlist teach the ranker to keep such items low when `score` asks.
OUTSIDERS = 10
_SAMPLE = 2000  # Cases, enough for a mean.
_PADDING_TERM = -(2.0**30)


class Examples(NamedTuple):
    """[cases, ...] arrays, for the cases that have a target among their candidates."""

    candidates: Array  # [cases, K, F] float16
    history: Array  # [cases, H] float16
    intent_terms: Array  # [cases, K] log σ(r^c), or _PADDING_TERM.
    item_logits: Array  # [cases, K] The first pass's r^v.
    targets: Array  # [cases, K] They add up to 1 over all of a user's cases.
    users: Array

    def take(self, rows: Array) -> "Examples":
        return Examples(*(part[rows] for part in self))

    def sample(self) -> "Examples":
        """Return some from all over, since they are in order of their histories' lengths."""
        return self.take(np.arange(0, len(self.users), math.ceil(len(self.users) / _SAMPLE)))

    @property
    def real(self) -> Array:
        return self.intent_terms > _PADDING_TERM


def fit_ranker(
    describe: "Describer", cases: Cases, earlier: RankerWeights | None = None
) -> RankerWeights | None:
    """Return the ranker, or None if the linear terms should serve alone.

    Args:
        describe: What turns cases into examples.
        cases: From validation.
        earlier: A ranker from which training goes on. With too few cases it is kept.
    """
    names = describe.names
    if earlier:  # A type of event, or the titles, may have left the log.
        known = {*names.candidates, *names.history}
        hidden = {name: row for name, row in earlier.hidden.items() if name in known}
        earlier = earlier.model_copy(update={"hidden": hidden})
    if len(cases) < MIN_CASES or len((examples := describe(cases)).users) < MIN_CASES:
        return earlier
    if earlier:  # It has seen none of these cases, so any of them can judge it.
        earlier = _better(None, earlier, examples.sample(), names)
    users = np.random.default_rng(0).permutation(np.unique(examples.users))
    judging = np.isin(examples.users, users[: math.ceil(TRIAL_SHARE * len(users))])
    trial = examples.take(judging)
    trained = None if judging.all() else _train(examples, np.flatnonzero(~judging), names, earlier)
    if (best := _better(earlier, trained or earlier, trial, names)) is None:
        return None
    logits = _item_logits(best, trial, names)
    typical = float(np.median(np.where(trial.real, logits, -np.inf).max(axis=1)))
    return best.model_copy(update={"shift": best.shift + TYPICAL_BEST_LOGIT - typical})


class Describer:
    """Gives the features of each case's shortlist, as serving would compute them.

    `scorer` has the network and the linear terms, with the ranker `UNTRAINED`.
    """

    def __init__(self, scorer: Scorer) -> None:
        self.names, self._scorer = scorer.ranker_names, scorer
        self._offered = np.flatnonzero(scorer.catalogue.recommendable).astype(np.int32)
        self._describe = traced(self._shortlist)

    def __call__(self, cases: Cases) -> Examples:
        case_counts = np.bincount(cases.users)

        def with_a_hit(block: Cases) -> list[Array]:
            items, *described = map(np.asarray, self._describe(block))
            hits = hits_among(items, block)
            targets = hits / (block.counts * case_counts[block.users])[:, None]
            found = hits.any(axis=1)
            return [x[found] for x in (*described, targets.astype(np.float32), block.users)]

        return Examples(*cases.in_blocks(with_a_hit, self._scorer.model.item_count))

    def _shortlist(self, asked: Asked) -> list[tf.Tensor]:
        scorer, offered = self._scorer, self._offered
        encoded, filters = pose(scorer, asked.placements, asked)
        items = scorer.shortlist(encoded, min(SHORTLIST, len(offered)), filters)
        shape, seed = (tf.shape(items)[0], OUTSIDERS), (asked.users[0], 0)
        places = tf.random.stateless_uniform(shape, seed, 0, len(offered), "int32")
        drawn = tf.gather(offered, places)
        taken = tf.concat([items, encoded.seen, filters.exclude], axis=1)
        drawn *= tf.cast(tf.reduce_all(drawn[..., None] != taken[:, None], axis=2), "int32")
        items = tf.concat([items, drawn], axis=1) * tf.cast(~encoded.fallback[:, None], "int32")
        coarse, fine, description = scorer.describe(encoded, items)
        halved = (tf.cast(part, "float16") for part in description)
        return [
            items,
            *halved,
            tf.where(items > 0, tf.math.log_sigmoid(coarse), _PADDING_TERM),
            tf.where(items > 0, fine, 0.0),
        ]


class TrainableRanker(keras.Model):
    """The ranker over standardised features. Its input is the numbers of some examples."""

    def __init__(self, examples: Examples, names: Description, start: RankerWeights | None) -> None:
        super().__init__(dtype="float32")
        sample = examples.sample()
        samples = sample.candidates[sample.real], examples.history
        self._names, self._examples = names, Examples(*map(tf.constant, examples))
        self._means = [x.mean(axis=0, dtype=np.float64).astype(np.float32) for x in samples]
        deviations = (x.std(axis=0, dtype=np.float64).astype(np.float32) for x in samples)
        # A feature that never varied gets no weight. A rare one is not blown up.
        self._scales = [(d > 1e-3) / np.maximum(d, 0.05) for d in deviations]
        random, count = np.random.default_rng(0), sum(map(len, names))
        kernels = [random.normal(0, count**-0.5, (len(n), UNITS)) for n in names]
        bias, output = np.zeros(UNITS), np.zeros(UNITS)
        if start:
            raw = [kernel_of(start, n) for n in names]
            kernels = [
                k / np.where(s > 0, s, np.inf)[:, None]
                for k, s in zip(raw, self._scales, strict=True)
            ]
            bias = np.array(start.bias) + sum(m @ k for m, k in zip(self._means, raw, strict=True))
            output = np.array(start.output)
        self.values = [
            keras.Variable(x, dtype="float32") for x in (*kernels, bias, output[:, None])
        ]
        self.built = True

    def call(self, rows: Any) -> Any:
        batch = Examples(*(ops.take(part, rows, axis=0) for part in self._examples))
        scaled = zip(batch[:2], self._means, self._scales, strict=True)
        features = Description(*((ops.cast(x, "float32") - m) * s for x, m, s in scaled))
        *kernels, bias, output = self.values
        logits = batch.intent_terms + batch.item_logits
        logits += correction(features, Description(*kernels), bias, output)
        return -ops.sum(batch.targets * ops.log_softmax(logits), axis=1)

    def compute_loss(self, x: Any, y: Any, y_pred: Any, *_: Any, **__: Any) -> Any:
        return ops.mean(y_pred)

    def stored(self, trust: float) -> RankerWeights:
        """Return the weights for features as they come, with the correction scaled by `trust`."""
        *kernels, bias, output = (value.numpy() for value in self.values)
        hidden: dict[str, list[float]] = {}
        for names, kernel, mean, scale in zip(
            self._names, kernels, self._means, self._scales, strict=True
        ):
            raw = kernel * scale[:, None]
            bias = bias - mean @ raw
            hidden |= {
                name: row.tolist() for name, row in zip(names, raw, strict=True) if row.any()
            }
        return RankerWeights(
            hidden=hidden, bias=bias.tolist(), output=(trust * output).ravel().tolist()
        )


def _train(
    examples: Examples, rows: Array, names: Description, start: RankerWeights | None
) -> RankerWeights:
    model, random = TrainableRanker(examples, names, start), np.random.default_rng(0)
    order = np.concatenate([random.permutation(rows) for _ in range(EPOCHS)])
    size = min(BATCH_CASES, len(order))
    steps = len(order) // size
    rate = keras.optimizers.schedules.CosineDecay(LEARNING_RATE / (5 if start else 1), steps)
    # Compiling would take longer than it saves in so few steps.
    model.compile(optimizer=keras.optimizers.AdamW(rate, WEIGHT_DECAY), jit_compile=False)
    batches = tf.data.Dataset.from_tensor_slices(order[: steps * size].reshape(steps, size))
    model.fit(untuned(batches), shuffle=False, verbose=0)
    return model.stored(1.0 if start else len(rows) / (len(rows) + HALF_TRUST_CASES))


def _item_logits(ranker: RankerWeights | None, examples: Examples, names: Description) -> Array:
    if ranker is None:
        return examples.item_logits
    features = Description(*(part.astype(np.float32) for part in examples[:2]))
    return examples.item_logits + np.asarray(RankerLayer(ranker, names)(features))


def _better(
    first: RankerWeights | None,
    second: RankerWeights | None,
    examples: Examples,
    names: Description,
) -> RankerWeights | None:
    return min(first, second, key=lambda ranker: _loss(ranker, examples, names))


def _loss(ranker: RankerWeights | None, examples: Examples, names: Description) -> float:
    logits = examples.intent_terms + _item_logits(ranker, examples, names)
    return -float(np.sum(examples.targets * special.log_softmax(logits, axis=1), dtype=np.float64))
