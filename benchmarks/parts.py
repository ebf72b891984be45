"""What each part of the score is worth: test NDCG@10 of finished runs, with one part taken out.

python benchmarks/parts.py RUN...

Without the network, the counts or the titles, the linear terms and the ranker are fitted again.
The network is not trained again, so it keeps the words of titles.
"""

import sys
from dataclasses import replace

import numpy as np

from pipeline import weights
from pipeline.runs.folder import RunFolder
from pipeline.runs.prepared import Prepared
from pipeline.runtime import load_tensorflow

CASES = 25_000


def measure(run: str) -> dict[str, float]:
    from pipeline.data.cases import CaseLimit, choose_cases
    from pipeline.data.period import Period
    from pipeline.evaluation.rankers import Ranker, model_ranker
    from pipeline.training.scoring import fit_scoring

    job = Prepared(RunFolder(run))
    record, period = job.trained(), job.period("evaluated")
    model = weights.load(job.folder.model, "evaluated").fold()
    cases = choose_cases(period.histories, "test", CaseLimit(CASES, CASES))

    def ndcg(ranker: Ranker, bare_share: float = 0.0) -> float:
        return round(ranker(replace(cases, bare_share=bare_share)).means()["ndcg@10"], 4)

    def refitted(counted: Period) -> float:
        fitted = fit_scoring(model, counted, record.exclude_seen)
        return ndcg(model_ranker(counted.scorer(model, record.exclude_seen, *fitted)))

    whole = model_ranker(job.scorer("evaluated"))
    results = {"whole": ndcg(whole)}
    results["no ranker"] = ndcg(
        model_ranker(period.scorer(model, record.exclude_seen, record.blend))
    )
    if period.has_gaps or len(period.type_names) > 2:
        results["no types and times"] = ndcg(whole, bare_share=1.0)
    if period.content:
        untitled = Period(period.dataset, period.histories, "train")
        untitled.content = None
        results["no titles"] = refitted(untitled)

    # Events dealt out evenly among the trained items leave nothing to count.
    uncounted, trained = (
        Period(period.dataset, period.histories, "train"),
        np.flatnonzero(period.counts),
    )
    dealt = np.random.default_rng(0).permutation(len(period.items)) % len(trained)
    uncounted.items[:] = trained[dealt]
    uncounted.counts = np.bincount(uncounted.items, minlength=len(period.counts))
    results["no counts"] = refitted(uncounted)

    for table in model.tables:
        table.assign(np.zeros(table.shape))
    return results | {"no network": refitted(period)}


if __name__ == "__main__":
    load_tensorflow()
    for folder in sys.argv[1:]:
        print(folder, measure(folder), flush=True)
