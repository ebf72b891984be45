"""The measurements of the publishing gate. checks.py has its rules."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pipeline import terminal
from pipeline.batch.scoring import LoadedExport
from pipeline.data.cases import CaseLimit, choose_cases
from pipeline.evaluation.rankers import Ranker, baseline_rankers, export_ranker, model_ranker
from pipeline.evaluation.records import METRIC, Comparison
from pipeline.evaluation.significance import summarise
from pipeline.release import checks
from pipeline.release.verdict import Check
from pipeline.runs import lineage
from pipeline.runs.prepared import Prepared
from preprocessing.arrays import Array
from serving.manifest import Manifest
from serving.publishing import BasePath


class Gate:
    """Compares the weights from before the refit with the live version and the baselines.

    All meet the same test events, which are later than anything that the live version has seen.
    """

    def __init__(self, job: Prepared, base: BasePath, live: int | None) -> None:
        self._job, self._bounds, self._period = job, job.config.publish, job.period("evaluated")
        last_seen = (job.dataset.summary.split.test_start or 0) - 1
        self._live: tuple[LoadedExport, Manifest] | None = None
        if live is not None:
            manifest = base.manifest(live)
            last_seen = max(last_seen, lineage.last_seen(manifest))
            with base.fetched(live) as version:
                self._live = LoadedExport(version, job.dataset, base.name(live)), manifest
        limit = CaseLimit.for_evaluation(job.config.evaluate, self._period.sizes.items)
        self._cases = choose_cases(self._period.histories.cut_at(last_seen), "test", limit)
        self.comparison: Comparison | None = None

    def check_model(self) -> Iterator[Check]:
        """Yield every check that can be made before the export."""
        terminal.say("Checking the model for publication.")
        job, bounds = self._job, self._bounds
        yield checks.clock_check(job.dataset.summary.last_time, bounds)
        if self._live:
            yield from self._check_data(*self._live)
        if not len(self._cases):
            yield checks.evidence_check(0, 0, bounds)
            return
        rankers = {"model": model_ranker(job.scorer("evaluated"))}
        rankers |= baseline_rankers(self._period, job.trained().exclude_seen)
        rankers |= {"live": export_ranker(self._live[0])} if self._live else {}
        values = {name: self._ndcg(ranker) for name, ranker in rankers.items()}
        self.comparison = summarise(values)
        users_with_hits = int(np.count_nonzero(sum(values.values())))
        yield (evidence := checks.evidence_check(self._cases.user_count, users_with_hits, bounds))
        if evidence.passed:
            yield from checks.accuracy_checks(self.comparison, bounds)
            if self._live and (earlier := _comparison_of(self._live[1])):
                yield from checks.signal_checks(self.comparison, earlier, bounds)

    def check_export(self, version: Path) -> Check:
        assert self.comparison
        export = LoadedExport(version, self._job.dataset)
        exported = self._ndcg(export_ranker(export, has_learned=True)).mean()
        return checks.export_check(exported, self.comparison.ndcg["model"].mean, self._bounds)

    def _check_data(self, live: LoadedExport, manifest: Manifest) -> Iterator[Check]:
        assert manifest.data
        record = self._job.trained()
        catalogue = self._job.period(record.newest).catalogue(False, bool(record.blend))
        data = checks.describe_data(self._job.dataset, catalogue.recommendable)
        shared = live.count_known(np.flatnonzero(catalogue.recommendable))
        return checks.data_checks(data, manifest.data, shared, self._bounds)

    def _ndcg(self, ranker: Ranker) -> Array:
        """Return each user's NDCG@10."""
        return ranker(self._cases, 10).per_user()[METRIC]


def _comparison_of(manifest: Manifest) -> Comparison | None:
    """Return how a version did at the gate, or else on its own test events."""
    tested = manifest.metrics.get("slices", {}).get("test", {}).get("all")
    found = (manifest.published and manifest.published.comparison) or tested
    return Comparison.model_validate(found) if found else None
