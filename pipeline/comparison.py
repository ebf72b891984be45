"""How sure the metrics are, how the model compares with the baselines, and for whom."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline.arrays import Array
from pipeline.cases import Cases
from pipeline.metrics import per_case

METRIC = "ndcg@10"
RESAMPLES = 2000
HEAD_SHARE = 0.2


def interval(values: Array) -> list[float]:
    """Return the mean's 95% bootstrap interval. Few values are distinct, so draw their counts."""
    distinct, counts = np.unique(values, return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(values), counts / len(values), RESAMPLES)
    return np.quantile(draws @ distinct / len(values), [0.025, 0.975]).tolist()


def compare(cases: Array, ranks: Mapping[str, Array]) -> dict[str, Any]:
    """Given each ranker's ranks of the same targets, return means and the model's paired leads."""
    return summarise({name: per_case(cases, own, [10])[METRIC] for name, own in ranks.items()})


def summarise(values: Mapping[str, Array]) -> dict[str, Any]:
    """Given each ranker's NDCG for the same users, return means and the model's paired leads."""
    leads = {name: values["model"] - own for name, own in values.items() if name != "model"}

    def summary(samples: Mapping[str, Array]) -> dict[str, Any]:
        return {n: {"mean": float(v.mean()), "interval": interval(v)} for n, v in samples.items()}

    return {
        "users": len(values["model"]),
        METRIC: summary(values),
        "lead": summary(leads),
        "best_baseline": min(
            leads.keys() - {"live"}, key=lambda n: (leads[n].mean(), n), default=None
        ),
    }


def slices(cases: Cases, counts: Array) -> dict[str, Array]:
    """Return which targets belong to each slice. `counts` are the items' training events."""
    owners, items = cases.targets()
    short = (cases.lengths <= np.median(cases.lengths))[owners]
    trained = counts[counts > 0] if counts.any() else [1]
    head = counts[items] >= np.quantile(trained, 1 - HEAD_SHARE, method="higher")
    new, repeat = counts[items] == 0, cases.repeats()
    return {
        "all": np.ones(len(items), bool),
        "short_history": short,
        "long_history": ~short,
        "head_item": head,
        "tail_item": ~head & ~new,
        "new_item": new,
        "repeat": repeat,
        "first_time": ~repeat,
    }


def compare_slices(cases: Cases, counts: Array, ranks: Mapping[str, Array]) -> dict[str, Any]:
    """Return `compare` for each slice that has targets."""
    owners = cases.targets()[0]
    return {
        name: compare(owners[chosen], {ranker: own[chosen] for ranker, own in ranks.items()})
        for name, chosen in slices(cases, counts).items()
        if chosen.any()
    }
