"""How sure the metrics are, how the model compares with the baselines, and for whom."""

from collections.abc import Mapping

import numpy as np

from models.ranking.statistics import Statistics
from pipeline.data.cases import Cases
from pipeline.evaluation.metrics import per_user
from pipeline.evaluation.records import METRIC, Comparison, Estimate
from preprocessing.arrays import Array

RESAMPLES = 2000  # Fifty then lie beyond each end of an interval.
BINS = 64  # The spread within one is too small to change an interval.
HEAD_SHARE = 0.2  # Of the trained items, as is usual in studies of the long tail.
MAX_TYPES = 10  # The commonest types of target, which get a slice each.


def interval(values: Array) -> tuple[float, float]:
    """Return the mean's 95% bootstrap interval. For speed, it draws the counts of narrow bins."""
    values = values.astype(np.float64)
    bins = np.rint((values - values.min()) / (np.ptp(values) or 1) * BINS)
    _, places, counts = np.unique(bins, return_inverse=True, return_counts=True)
    means = np.bincount(places, values) / counts
    draws = np.random.default_rng(0).multinomial(len(values), counts / len(values), RESAMPLES)
    return tuple(np.quantile(draws @ means / len(values), [0.025, 0.975]).tolist())


def compare(users: Array, ranks: Mapping[str, Array], as_sets: bool = False) -> Comparison:
    """Given each ranker's ranks of the same targets, return means and the model's paired leads."""
    return summarise({name: per_user(users, r, [10], as_sets)[METRIC] for name, r in ranks.items()})


def summarise(values: Mapping[str, Array]) -> Comparison:
    """Given each ranker's NDCG for the same users, return means and the model's paired leads."""
    leads = {name: values["model"] - own for name, own in values.items() if name != "model"}

    def estimates(samples: Mapping[str, Array]) -> dict[str, Estimate]:
        return {n: Estimate(mean=v.mean(), interval=interval(v)) for n, v in samples.items()}

    best = min(
        leads.keys() - {"live", "reference"},
        key=lambda name: (leads[name].mean(), name),
        default=None,
    )
    return Comparison(
        users=len(values["model"]),
        ndcg=estimates(values),
        lead=estimates(leads),
        best_baseline=best,
    )


def slices(cases: Cases, period: Statistics) -> dict[str, Array]:
    """Return which targets belong to each slice. `period` is what the model was trained on."""
    (owners, items), counts, types = cases.targets(), period.counts, cases.target_types()
    kinds = [kind for kind in np.argsort(-np.bincount(types), stable=True)[:MAX_TYPES] if kind]
    by_type = {f"type:{period.type_names[kind]}": types == kind for kind in kinds}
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
    } | {name: chosen for name, chosen in by_type.items() if not chosen.all()}


def compare_slices(
    cases: Cases, period: Statistics, ranks: Mapping[str, Array]
) -> dict[str, Comparison]:
    """Return `compare` for each slice that has targets."""
    users = cases.users[cases.targets()[0]]
    return {
        name: compare(users[chosen], {n: own[chosen] for n, own in ranks.items()}, cases.as_sets)
        for name, chosen in slices(cases, period).items()
        if chosen.any()
    }
