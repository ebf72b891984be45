"""The findings: all that the page shows of a model beyond its metrics, as plain data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from models.ranking.scorer import Scorer
from pipeline.data.period import Period
from pipeline.evaluation.placements import Rankings
from pipeline.report.contents import LATEST_USERS, describe_lists, latest_lists, name_items
from pipeline.report.log_shape import describe_log
from pipeline.report.outcomes import compare_outcomes, targets_are_purchases, top_earner
from pipeline.report.samples import sample_lists
from pipeline.report.standing import MIN_USERS


def describe_run(
    scorer: Scorer, period: Period, rankings: Mapping[str, Rankings]
) -> dict[str, Any]:
    """`period` is the model's. `rankings` are those of the test, by kind of placement."""
    lists = {kind: own["model"] for kind, own in rankings.items()}
    # Where seen items are excluded, the lists of `discover` are much like those of `next`.
    sampled = ["next"] if scorer.catalogue.exclude_seen else ["next", "discover"]
    contents = {kind: describe_lists(own, period) for kind, own in lists.items()}
    if "next" in lists and len(lists["next"].cases) < LATEST_USERS:  # As on a small shop's night.
        contents["next"] = describe_lists(lists["next"], period, latest_lists(scorer, period))
    contents = {k: own for k, own in contents.items() if k == "next" or own["lists"] >= MIN_USERS}
    return describe_log(period) | {
        "purchases": targets_are_purchases(period.dataset.summary),
        "outcomes": compare_outcomes(rankings["next"]) if "next" in lists else [],
        "top_earner": _top_earner(period, rankings["next"]) if "next" in lists else None,
        "contents": contents,
        "sample_lists": {
            kind: sample_lists(scorer, period, lists[kind]) for kind in sampled if kind in lists
        },
    }


def _top_earner(period: Period, rankings: Rankings) -> dict[str, Any] | None:
    if not (found := top_earner(rankings["model"])):
        return None
    item, share = found
    return name_items(period.dataset, np.array([item]))[0] | {"share": share}
