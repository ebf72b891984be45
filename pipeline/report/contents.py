"""What a placement's lists hold: which items most often, and how many repeats and new items."""

from typing import Any

import numpy as np

from models.ranking.scorer import Scorer
from models.settings import PADDING
from pipeline.data.cases import latest_users
from pipeline.data.period import Period
from pipeline.evaluation.rankers import Ranking
from pipeline.report.outcomes import LIST_LENGTH
from preprocessing.arrays import Array
from preprocessing.dataset import Dataset

COMMONEST_SHOWN, LEADERS_SHOWN = 10, 5
LATEST_USERS, _BLOCK = 200, 50  # Their lists stand in for a test's, where those are fewer.


def latest_lists(scorer: Scorer, period: Period) -> Ranking:
    """Return the lists of `next` for the last users to act, which need no held-out event."""
    cases, count = latest_users(period.histories, LATEST_USERS), period.sizes.items
    lists = [
        scorer.top(scorer.encode(block.users, block.history()), min(LIST_LENGTH, count))[0]
        for block in (cases[start : start + _BLOCK] for start in range(0, len(cases), _BLOCK))
    ]
    return Ranking.of_lists(cases, np.concatenate(lists))


def describe_lists(tested: Ranking, period: Period, shown: Ranking | None = None) -> dict[str, Any]:
    """Describe the test's targets, and its lists or the `shown` ones.

    The shares of repeats and of new items are of the lists' filled places.
    """
    cases, lists = (shown or tested).cases, (shown or tested).top[:, :LIST_LENGTH]
    filled = lists != PADDING
    places = max(filled.sum(), 1)
    return {
        "lists": len(lists),
        "distinct": len(np.unique(lists[filled])),
        "repeats": float(cases.had(np.nonzero(filled)[0], lists[filled]).sum() / places),
        "new": float(np.sum(period.counts[lists[filled]] == 0) / places),
        "target_repeats": float(tested.cases.repeats().mean()),
        "target_new": float(np.mean(period.counts[tested.cases.targets()[1]] == 0)),
        "commonest": most_recommended(period.dataset, lists),
    }


def most_recommended(dataset: Dataset, lists: Array) -> list[dict[str, Any]]:
    """Return the items that most lists hold, and those that most often come first.

    Postage is of the second sort: few users pay it, but it heads each of their lists.
    """
    held, first = (
        np.bincount(part[part != PADDING], minlength=len(dataset.items)) / len(lists)
        for part in (lists, lists[:, 0])
    )
    items = np.union1d(_largest(held, COMMONEST_SHOWN), _largest(first, LEADERS_SHOWN))
    items = items[np.argsort(-held[items], stable=True)]
    return [
        named | {"share": float(held[item]), "first": float(first[item])}
        for item, named in zip(items, name_items(dataset, items), strict=True)
    ]


def name_items(dataset: Dataset, items: Array) -> list[dict[str, Any]]:
    """Return the id, title and intent of each item but padding."""
    rows = dataset.items.select(["id", "title", "intent"]).take(items[items != PADDING])
    return [
        row | {"intent": dataset.intents["id"][row["intent"]].as_py()} for row in rows.to_pylist()
    ]


def _largest(shares: Array, count: int) -> Array:
    return np.argsort(-shares, stable=True)[: min(count, int(np.count_nonzero(shares)))]
