"""Fits the few numbers of models/blend.py on validation events, and applies them to a period."""

import dataclasses
from typing import cast

import numpy as np
import tensorflow as tf
from scipy import optimize, special

from models.blend import EVIDENCE, Blend, Blender, locate
from models.recommender import Recommender
from models.scoring import NEVER, Catalogue, Scorer, top_k
from pipeline.arrays import Array
from pipeline.cases import Cases
from pipeline.period import Period

Numbers = dict[str, float]

PRIORS = ("popular", "recent", "new")
REPEAT_PRIORS = ("seen", "seen_popular", "seen_loyal")
# With no evidence from validation, the network decides alone, and new items rank low.
NEUTRAL = {"intent_scale": 1.0, "scale": 1.0}
NEUTRAL |= dict.fromkeys([*PRIORS, *REPEAT_PRIORS, *EVIDENCE], 0.0) | {"new": -3.0}
# Generous to every source, so that the candidates of the fit include each one's favourites.
GENEROUS = NEUTRAL | {"scale": 0.6, "recent": 0.5, "near": 3.0, "follows": 2.0, "count": 2.0}
CANDIDATES, NEW_CANDIDATES = 180, 20
RIDGE = 1.0
TYPICAL_BEST_LOGIT = -4.0  # Low enough that log σ(r^v) ≈ r^v, as the fit assumes.


def catalogue_of(period: Period, exclude_seen: bool, numbers: Numbers | None) -> Catalogue:
    """Return what scoring needs: the period's counts, blended in by `numbers` if there are any."""
    if not numbers:
        return period.catalogue(exclude_seen)
    priors, repeat_priors, weights = (
        np.array([numbers[name] for name in names], np.float32)
        for names in (PRIORS, REPEAT_PRIORS, EVIDENCE)
    )
    always, when_seen = _traits(period)
    blend = Blend(
        numbers["scale"],
        numbers["intent_scale"],
        always @ priors + numbers["shift"],
        when_seen @ repeat_priors,
        weights,
        *period.neighbours,
    )
    return dataclasses.replace(period.catalogue(exclude_seen, new_items=True), blend=blend)


def fit_blend(model: Recommender, period: Period, exclude_seen: bool, cases: Cases) -> Numbers:
    """Return the numbers under which each case's target is likeliest among its candidates."""
    if not len(cases):
        return NEUTRAL | {"shift": 0.0}
    if not period.dataset.summary["ordered"]:  # The rest of a basket is evidence at no cost.
        cases = cases.with_ties(period.histories.span("validation")[1])
    coarse, features, valid, hits = _observe(model, period, exclude_seen, cases)
    if not len(hits):
        return NEUTRAL | {"shift": 0.0}
    start, shares = np.array([*NEUTRAL.values()]), hits / hits.sum(axis=1, keepdims=True)

    def loss(numbers: Array) -> tuple[float, Array]:
        single = numbers.astype(np.float32)
        logits = special.log_expit(single[0] * coarse) + features @ single[1:]
        logits = special.log_softmax(np.where(valid, logits, -1e9), axis=1)
        errors = (np.exp(logits) - shares).astype(np.float32)
        by_intent = np.vdot(errors, coarse * special.expit(-single[0] * coarse))
        gradient = np.append(by_intent, np.tensordot(errors, features, 2))
        distance = numbers - start
        return RIDGE * distance @ distance / 2 - np.vdot(
            shares, logits
        ), gradient + RIDGE * distance

    # The scales stay positive: however little the network learned, it is never turned around.
    bounds = [(0.05, None)] * 2 + [(None, None)] * (len(start) - 2)
    found = optimize.minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-6}).x
    best = np.where(valid, features @ found[1:], -np.inf).max(axis=1)
    numbers = dict(zip(NEUTRAL, found.tolist(), strict=True))
    return numbers | {"shift": TYPICAL_BEST_LOGIT - float(np.median(best))}


def _traits(period: Period) -> tuple[Array, Array]:
    """Return what PRIORS and REPEAT_PRIORS multiply, each [items, 3]."""
    popular, buyers = np.log1p(period.counts), period.counts - period.repeat_counts
    loyal = np.log1p(period.repeat_counts / (buyers + 5))
    always = [popular, np.log1p(period.recent_counts), period.counts == 0]
    when_seen = [np.ones_like(popular), popular, loyal]
    return np.stack(always, axis=1, dtype=np.float32), np.stack(when_seen, axis=1, dtype=np.float32)


def _observe(model: Recommender, period: Period, exclude_seen: bool, cases: Cases) -> list[Array]:
    """For the cases with a target among their candidates, return [cases, candidates, ...] arrays:

    r^c, what the other numbers multiply, which candidates are real, and which are targets.
    """
    scorer = Scorer(model, catalogue_of(period, exclude_seen, GENEROUS | {"shift": -10.0}))
    blender = cast(Blender, scorer.blender)
    new = period.counts == 0
    signature = [tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, None], tf.int32)]

    @tf.function(input_signature=signature, autograph=False)
    def observe(users: tf.Tensor, history: tf.Tensor) -> list[tf.Tensor]:
        encoded = scorer.encode(users, history)
        scores = scorer.log_scores(encoded)
        groups = (
            (tf.where(new, NEVER, 0.0), CANDIDATES),
            (tf.where(new, 0.0, NEVER), NEW_CANDIDATES),
        )
        items = tf.concat([top_k(scores + only, min(k, len(new)))[0] for only, k in groups], axis=1)
        sources, evidence = blender.evidence(scorer.known_history(history))
        places, found = locate(sources, items)
        evidence = tf.gather(tf.reshape(evidence, (-1, evidence.shape[2])), places)
        evidence *= tf.cast(found, tf.float32)[..., None]
        evidence = tf.pad(evidence, [[0, 0], [0, 0], [0, len(EVIDENCE) - evidence.shape[2]]])
        network, coarse = model.item_logits(encoded.query, items), scorer.logits(encoded, items)[0]
        return [tf.where(encoded.fallback[:, None], 0, items), coarse, network, evidence]

    (always, when_seen), parts = _traits(period), []
    for block in cases.blocks(period.sizes.items):
        items, coarse, network, evidence = map(np.asarray, observe(block.users, block.history()))
        rows, targets = block.targets()
        hits = np.isin(np.arange(len(items))[:, None] << 32 | items, rows << 32 | targets)
        seen = evidence[..., EVIDENCE.index("count"), None] > 0
        features = np.dstack([network, always[items], seen * when_seen[items], evidence])
        parts.append([part[hits.any(axis=1)] for part in (coarse, features, items > 0, hits)])
    return [np.concatenate(part) for part in zip(*parts, strict=True)]
