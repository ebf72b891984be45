"""What is fitted after the network, on validation cases: the linear terms, then the rankers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from models.recommender import Recommender
from models.settings import Kind, RankerWeights
from pipeline.data.cases import CaseLimit, Cases, choose_cases
from pipeline.data.period import Period
from pipeline.data.questions import training_cases
from pipeline.runs.model_folder import TrainingRecord
from pipeline.training.batches import BARE_SHARE
from pipeline.training.blend import fit_blend
from pipeline.training.ranker import UNTRAINED, Describer, fit_ranker
from preprocessing.execution.memory import release_memory

MAX_KIND_CASES = 8000  # A kind's ranker starts from that of `next`, and so needs fewer.


class Scoring(NamedTuple):
    """The fields of the same names in a `TrainingRecord`."""

    blend: dict[str, float] | None = None
    ranker: RankerWeights | None = None
    kind_rankers: Mapping[str, RankerWeights] = {}


def fit_scoring(
    network: Recommender, period: Period, exclude_seen: bool, earlier: TrainingRecord | None = None
) -> Scoring:
    """Fit them for a folded network. A warm start goes on from the `earlier` ones."""
    start = Scoring(earlier.blend, earlier.ranker, earlier.kind_rankers) if earlier else Scoring()
    items = period.sizes.items
    cases = choose_cases(period.histories, "validation", CaseLimit.for_training(items))
    blend = fit_blend(network, period, exclude_seen, _some_bare(cases), start.blend)
    if not network.settings.ranker:
        return Scoring(blend)
    release_memory()  # Of the blend's tables.
    describe = Describer(period.scorer(network, exclude_seen, blend, UNTRAINED))
    limit = CaseLimit.for_ranker(items)
    cases = choose_cases(period.histories, "validation", limit)
    if not (ranker := fit_ranker(describe, _some_bare(cases), start.ranker)):
        return Scoring(blend)
    # Where seen items are excluded, `next` already asks what `discover` does.
    kinds: list[Kind] = ["cart"] if exclude_seen else ["discover", "cart"]
    limit = CaseLimit(*(min(most, MAX_KIND_CASES) for most in limit))
    kind_rankers: dict[str, RankerWeights] = {}
    for kind in kinds:
        cases = _some_bare(training_cases(period, kind, limit))
        own = fit_ranker(describe, cases, start.kind_rankers.get(kind, ranker))
        if own and own != ranker:
            kind_rankers[kind] = own
    return Scoring(blend, ranker, kind_rankers)


def _some_bare(cases: Cases) -> Cases:
    return replace(cases, bare_share=BARE_SHARE)
