"""What the lists would have done for the shop: the users that they served, and the revenue."""

from typing import Any

import numpy as np

from pipeline.evaluation.placements import Rankings
from pipeline.evaluation.rankers import Ranking
from preprocessing.arrays import Array
from preprocessing.dataset import Summary
from preprocessing.events import TARGET
from preprocessing.meaning.event_types import purchase_types

LIST_LENGTH = 10
BESTSELLERS = ("popular", "recently_popular")


def compare_outcomes(rankings: Rankings) -> list[dict[str, Any]]:
    """Return the outcomes of the model, the better list of bestsellers, and the best other rule."""
    found = {name: {"ranker": name} | outcome(own) for name, own in rankings.items()}
    personal = [name for name in found if name not in ("model", *BESTSELLERS)]
    return [
        max((found[name] for name in group), key=lambda own: own["served"])
        for group in (["model"], BESTSELLERS, personal)
    ]


def outcome(ranking: Ranking) -> dict[str, Any]:
    """Return two shares.

    "served" is that of users whose list held a target: the mean over users of their cases' mean.
    "revenue" is that of the targets' unit prices which the lists held, or None without prices.
    """
    cases, listed = ranking.cases, listed_targets(ranking)
    has_hit = np.bincount(cases.targets()[0], listed, len(cases)) > 0
    _, users, counts = np.unique(cases.users, return_inverse=True, return_counts=True)
    prices = cases.target_prices().astype(np.float64)
    return {
        "served": float(np.mean(np.bincount(users, has_hit) / counts)),
        "revenue": float(prices[listed].sum() / prices.sum()) if prices.any() else None,
    }


def top_earner(ranking: Ranking) -> tuple[int, float] | None:
    """Return the item that gives most of the revenue which the lists held, and its share of it."""
    cases = ranking.cases
    earned = np.bincount(cases.targets()[1], cases.target_prices() * listed_targets(ranking))
    return (int(earned.argmax()), float(earned.max() / earned.sum())) if earned.any() else None


def listed_targets(ranking: Ranking) -> Array:
    """Return whether each target is in its case's list."""
    owners, targets = ranking.cases.targets()
    return (ranking.top[owners, :LIST_LENGTH] == targets[:, None]).any(axis=1)


def targets_are_purchases(summary: Summary) -> bool:
    """Go by the names of the types, or where there are none by a column of orders or quantities."""
    if types := [name for name, signal in summary.event_signals.items() if signal == TARGET]:
        return purchase_types(types) == types
    return bool({"basket", "quantity"} & summary.columns.keys())
