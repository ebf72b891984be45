"""The model beside the baselines, on a dataset's validation and test events."""

from typing import Any

import numpy as np

from models.baselines import baselines
from models.ranking.scorer import Scorer
from pipeline import terminal
from pipeline.config import EvaluateSettings
from pipeline.data.cases import CaseLimit, Cases, choose_cases
from pipeline.data.period import Period
from pipeline.evaluation.placements import Rankings, measure, rank_placements
from pipeline.evaluation.rankers import baseline_rankers, model_ranker, rank_with_all
from pipeline.evaluation.records import METRIC, Metrics
from pipeline.evaluation.significance import compare_slices
from preprocessing.dataset import SPLITS


def evaluate_model(
    scorer: Scorer, period: Period, settings: EvaluateSettings
) -> tuple[Metrics, dict[str, Rankings]]:
    """Rank the held-out events with the scorer, and with baselines that count the same period.

    Return the metrics, and the test rankings by kind of placement.
    """
    summary, exclude_seen = period.dataset.summary, scorer.catalogue.exclude_seen
    counted = baselines(period)
    rankers = {"model": model_ranker(scorer)} | baseline_rankers(period, exclude_seen, counted)
    limit = CaseLimit.for_evaluation(settings, period.sizes.items)
    logged = sum(period.dataset.items[split].to_numpy() for split in SPLITS) > 0
    coverable = int(np.sum(logged | scorer.catalogue.recommendable))
    cutoffs = sorted({10, *settings.cutoffs})
    protocol = {
        "split": summary.split.to_dict(),
        "ranking": "whole catalogue",
        "history": "earlier in order" if summary.ordered else "strictly earlier in time",
        "exclude_seen": exclude_seen,
        "repeat_share": period.repeat_share,
    }
    results: dict[str, Any] = {"validation": {}, "test": {}, "cold_start": {}, "slices": {}}
    with terminal.progress("Evaluating") as update:
        for number, split in enumerate(("validation", "test")):
            cases = choose_cases(period.histories, split, limit)
            targets = cases.targets()[1]
            protocol[split] = count_users(cases, split) | {
                "targets": len(targets),
                "targets_never_trained": int(np.sum(period.counts[targets] == 0)),
            }
            update(number, 3, f"the {split} events")
            rankings = rank_with_all(rankers, cases, cutoffs[-1]) if len(cases) else {}
            for name, ranking in rankings.items():
                results[split][name] = ranking.means(cutoffs) | ranking.coverage(cutoffs, coverable)
            ranks = {name: ranking.ranks for name, ranking in rankings.items()}
            results["slices"][split] = compare_slices(cases, period, ranks) if ranks else {}
            if len(cold := choose_cases(period.histories, split, limit, cold=True)):
                results["cold_start"][split] = rankers["model"](cold).means(cutoffs)
        update(2, 3, "the other placements")
        by_kind = {"next": rankings} if rankings else {}
        by_kind |= rank_placements(scorer, period, counted, settings, cutoffs[-1])
    placements = {kind: measure(own, cutoffs) for kind, own in by_kind.items()}
    return Metrics(protocol=protocol, placements=placements, **results), by_kind


def user_scores(rankings: Rankings) -> dict[str, list[float]]:
    """Return each ranker's NDCG@10 for each user, in order of user."""
    return {name: own.per_user()[METRIC].round(6).tolist() for name, own in rankings.items()}


def count_users(cases: Cases, split: str) -> dict[str, int]:
    """Of the users with a target in a split, count those with a history, scored, and without."""
    users, _ = cases.histories.select(*cases.histories.span(split), only_targets=True)
    return {
        "users": cases.population,
        "users_scored": cases.user_count,
        "users_without_history": len(np.unique(users)) - cases.population,
    }
