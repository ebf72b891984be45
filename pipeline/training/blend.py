"""Fits the weights of models/ranking/features.py on validation cases, after the network."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import optimize, special

from models.events import Events
from models.placements.placements import Asked
from models.ranking.features import NETWORK_WEIGHTS, Features, Weights
from models.ranking.scorer import Scorer
from models.ranking.top_k import NEVER, top_k
from models.recommender import Recommender
from models.settings import PADDING
from pipeline.data.cases import Cases
from pipeline.data.period import Period
from pipeline.evaluation.rankers import traced
from preprocessing.arrays import Array

# With no evidence from validation, the network decides alone, and new items rank low.
NEUTRAL = NETWORK_WEIGHTS | {"new": -3.0}
# Large on every kind of feature, so that the fit's candidates include each one's favourites.
GENEROUS = NEUTRAL | {"scale": 0.6, "recent": 0.5, "count": 2.0, "same_brand": 1.0}
GENEROUS |= {
    "after_root": 2.0,
    "before_root": 1.0,
    "together_root": 1.0,
    "title": 4.0,
    "shift": -10.0,
}
CANDIDATES = 180, 20  # For each case: trained items, and new ones.
RIDGE, WARM_RIDGE = 1.0, 30.0  # How firmly weights are held to NEUTRAL, and to earlier ones.
MIN_SCALE = 0.05  # However little the network learned, its order is never reversed.
TYPICAL_BEST_LOGIT = -4.0  # Low enough that log σ(r^v) ≈ r^v, as the fit assumes.


class Shortlists(NamedTuple):
    """[cases, candidates, ...] arrays, for the cases that have a target among their candidates."""

    intent_logits: Array  # The network's own r^c.
    features: Array  # The network's own r^v, and then each feature.
    real: Array  # False for padding.
    hits: Array  # Whether it is a target.

    def logits(self, weights: Array) -> Array:
        """Return log scores. `weights` has intent_scale first, and then one for each feature."""
        single = weights.astype(np.float32)
        logits = special.log_expit(single[0] * self.intent_logits) + np.tensordot(
            self.features, single[1:], 1
        )
        return np.where(self.real, logits, -1e9)

    def ndcg(self, weights: Array) -> float:
        """Return the sum of the cases' NDCG@10, each averaged over its targets."""
        best_first = np.argsort(-self.logits(weights), axis=1)[:, :10]
        discounts = 1 / np.log2(2 + np.arange(best_first.shape[1]))
        gains = np.take_along_axis(self.hits, best_first, axis=1) @ discounts
        return float(np.sum(gains / self.hits.sum(axis=1)))


def fit_blend(
    model: Recommender,
    period: Period,
    exclude_seen: bool,
    cases: Cases,
    earlier: Weights | None = None,
) -> dict[str, float]:
    """Return the weights under which the cases' targets are likeliest among their candidates.

    With little evidence, they stay close to the `earlier` weights of a warm start.
    """
    features = Features(period)
    names = ["intent_scale", "scale", *features.names]
    prior = dict.fromkeys(names, 0.0) | dict(earlier or NEUTRAL)

    if not len(cases):
        return prior
    scorer = period.scorer(model, exclude_seen, earlier or GENEROUS)
    shortlists = shortlist(scorer, features, cases, period.counts == 0)
    if not len(shortlists.hits):
        return prior
    start = np.array([prior[name] for name in names])
    found = _maximise(shortlists, start, WARM_RIDGE if earlier else RIDGE)
    if earlier:  # A better likelihood does not always rank better.
        found = max(found, start, key=shortlists.ndcg)
    item_logits = shortlists.features @ found[1:].astype(np.float32)
    best = np.where(shortlists.real, item_logits, -np.inf).max(axis=1)
    shift = TYPICAL_BEST_LOGIT - float(np.median(best))
    return dict(zip(names, found.tolist(), strict=True)) | {"shift": shift}


def shortlist(scorer: Scorer, features: Features, cases: Cases, new: Array) -> Shortlists:
    """Describe the scorer's best trained items and its best `new` ones, `CANDIDATES` of each."""
    model = scorer.model

    @traced
    def describe(asked: Asked) -> list[tf.Tensor]:
        encoded = scorer.encode(asked.users, asked.history)
        scores = scorer.log_scores(encoded)
        groups = zip(
            (tf.where(new, NEVER, 0.0), tf.where(new, 0.0, NEVER)), CANDIDATES, strict=True
        )
        items = tf.concat([top_k(scores + only, min(k, len(new)))[0] for only, k in groups], axis=1)
        items = tf.where(encoded.fallback[:, None], PADDING, items)
        item_logits = model.item_logits(encoded.query, items)
        intent_logits = tf.zeros_like(item_logits)
        if model.has_intent_head:
            intent_logits = model.intent_logits(encoded.query, scorer.intents_of(items))
        columns = item_logits[..., None], features(Events(encoded.history), items)
        return [items, intent_logits, tf.concat(columns, axis=2)]

    def with_a_hit(block: Cases) -> list[Array]:
        items, intent_logits, columns = map(np.asarray, describe(block))
        hits = hits_among(items, block)
        return [x[hits.any(axis=1)] for x in (intent_logits, columns, items > 0, hits)]

    return Shortlists(*cases.in_blocks(with_a_hit, model.item_count))


def hits_among(items: Array, cases: Cases) -> Array:
    """Return which of [cases, K] items are their case's targets."""
    rows, targets = cases.targets()
    return np.isin(np.arange(len(cases))[:, None] << 32 | items, rows << 32 | targets)


def _maximise(shortlists: Shortlists, start: Array, ridge: float) -> Array:
    """Return the weights with the best likelihood, less a ridge penalty for leaving `start`."""
    intent_logits, features, _, hits = shortlists
    shares = (hits / hits.sum(axis=1, keepdims=True)).astype(np.float32)

    def predict(weights: Array) -> tuple[Array, Array]:
        """Return each candidate's log probability, and its logit's slope in intent_scale."""
        slope = intent_logits * special.expit(-float(weights[0]) * intent_logits)
        return special.log_softmax(shortlists.logits(weights), axis=1), slope

    # The features are strongly correlated. Along axes that make the Hessian at the start the
    # identity, the optimizer needs a dozen steps.
    log_chances, slope = predict(start)
    slopes, chances = np.dstack([slope, features]), np.exp(log_chances)
    slopes -= chances[:, None] @ slopes
    slopes = (slopes * np.sqrt(chances)[..., None]).reshape(-1, len(start))
    axes = np.linalg.inv(np.linalg.cholesky(slopes.T @ slopes + ridge * np.eye(len(start)))).T

    def loss(step: Array) -> tuple[float, Array]:
        moved = axes @ step
        log_chances, slope = predict(start + moved)
        errors = np.exp(log_chances) - shares
        gradient = np.append(np.vdot(errors, slope), np.tensordot(errors, features, 2))
        value = ridge * moved @ moved / 2 - np.sum(shares * log_chances, dtype=np.float64)
        return float(value), (gradient + ridge * moved) @ axes

    scales = optimize.LinearConstraint(axes[:2], MIN_SCALE - start[:2])
    found = optimize.minimize(loss, 0 * start, (), "SLSQP", True, constraints=scales, tol=1e-3)
    return start + axes @ found.x
