"""A few test users' lists, with the reason for each item. No user's id is kept."""

from typing import Any

import numpy as np

from models.ranking.reasons import reasons
from models.ranking.scorer import Scorer
from models.settings import PADDING
from pipeline.data.cases import Cases
from pipeline.data.period import Period
from pipeline.evaluation.rankers import Ranking
from pipeline.report.contents import name_items
from pipeline.report.outcomes import LIST_LENGTH
from preprocessing.arrays import Array

SAMPLE_USERS, EVENTS_SHOWN, INTENTS_SHOWN = 3, 5, 3


def sample_lists(scorer: Scorer, period: Period, ranking: Ranking) -> list[dict[str, Any]]:
    dataset, chosen = period.dataset, _draw(ranking.cases)
    cases, lists = ranking.cases[chosen], ranking.top[chosen, :LIST_LENGTH].astype(np.int32)
    history, (owners, targets) = cases.history(), cases.targets()
    encoded = scorer.encode(cases.users, history)
    because = np.asarray(reasons(scorer, encoded, lists))
    intents = np.zeros((len(cases), 0), np.int32)
    if dataset.summary.intents:
        count = min(INTENTS_SHOWN, period.sizes.intents)
        intents = np.asarray(scorer.top_intents(encoded, count)[0])
    samples = []
    for row, items in enumerate(history["items"]):
        wanted, likeliest = np.unique(targets[owners == row]), intents[row][intents[row] != PADDING]
        samples.append(
            {
                "events": int(cases.lengths[row]),
                "history": name_items(dataset, items[items != PADDING][-EVENTS_SHOWN:]),
                "target_count": len(wanted),
                "targets": name_items(dataset, wanted[:EVENTS_SHOWN]),
                "listed": _explain(period, lists[row], because[row], wanted),
                "intents": dataset.intents["id"].take(likeliest).to_pylist(),
                "fallback": bool(encoded.fallback[row]),
            }
        )
    return samples


def _draw(cases: Cases) -> Array:
    """Return one case each of a few users. Every user is as likely, whatever the lists found."""
    random = np.random.default_rng(len(cases.kind))  # So that each kind shows other users.
    users = random.permutation(np.unique(cases.users))[:SAMPLE_USERS]
    return np.array([random.choice(np.flatnonzero(cases.users == user)) for user in users])


def _explain(period: Period, items: Array, because: Array, targets: Array) -> list[dict[str, Any]]:
    """Name each listed item, with its reason or None, and whether it is a hit."""
    rows = []
    for place in np.flatnonzero(items != PADDING):
        item, *reason = name_items(period.dataset, np.array([items[place], because[place]]))
        hit = bool(items[place] in targets)
        rows.append(item | {"because": reason[0] if reason else None, "hit": hit})
    return rows
