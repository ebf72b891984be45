"""Each kind of placement on its own question, beside the baselines for that question."""

from collections.abc import Mapping

import numpy as np

from models.baselines import Baseline, placement_baselines
from models.placements.placements import Placements
from models.ranking.scorer import Scorer
from models.settings import KINDS, Kind
from pipeline.config import EvaluateSettings
from pipeline.data.cases import CaseLimit
from pipeline.data.period import Period
from pipeline.data.questions import kind_cases
from pipeline.evaluation.rankers import Ranking, baseline_rankers, placement_ranker
from pipeline.evaluation.records import METRIC, PlacementMetrics
from pipeline.evaluation.significance import summarise

MAX_CASES = 2000  # For each kind but `next`, which has those of the main evaluation.
RIVALS: dict[Kind, tuple[str, ...]] = {
    "discover": ("popular", "recently_popular", "cooccurrence", "title_neighbours"),
    "again": ("own_frequent", "own_latest"),
    "cart": ("recently_popular", "basket_cosine", "own_frequent"),
    "similar": ("recently_popular", "title_neighbours", "same_intent"),
    "trending": ("popular", "recently_popular"),
}
Rankings = dict[str, Ranking]  # By the ranker's name.


def rank_placements(
    scorer: Scorer,
    period: Period,
    baselines: Mapping[str, Baseline],
    settings: EvaluateSettings,
    k: int,
) -> dict[str, Rankings]:
    """Return the test rankings of each kind but `next`, if the log has cases for it."""
    model = placement_ranker(Placements(scorer))
    baselines = {**baselines, **placement_baselines(period)}
    rivals = baseline_rankers(period, scorer.catalogue.exclude_seen, baselines)
    most = min(MAX_CASES, CaseLimit.for_evaluation(settings, period.sizes.items).cases)
    limit = CaseLimit(min(most, settings.max_users), most)
    found: dict[str, Rankings] = {}
    for kind in KINDS:
        if kind in RIVALS and len(cases := kind_cases(period, kind, "test", limit)):
            found[kind] = {"model": model(cases, k)}
            found[kind] |= {name: rivals[name](cases) for name in RIVALS[kind] if name in rivals}
    return found


def measure(rankings: Rankings, cutoffs: list[int]) -> PlacementMetrics:
    values = {name: ranking.per_user(cutoffs) for name, ranking in rankings.items()}
    return PlacementMetrics(
        cases=len(rankings["model"].cases),
        # A placement gives only its top items, so metrics over the whole ranking are left out.
        means={
            name: {metric: float(np.mean(x)) for metric, x in own.items() if "@" in metric}
            for name, own in values.items()
        },
        comparison=summarise({name: own[METRIC] for name, own in values.items()}),
    )
