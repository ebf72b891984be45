"""The gate's measurements that need a version loaded. checks.py has its rules."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from models.baselines import Baseline
from pipeline.batch.scoring import LoadedExport
from pipeline.data.cases import CaseLimit, Cases, choose_cases, latest_users
from pipeline.data.period import Period
from pipeline.data.requests import Slot
from pipeline.evaluation.rankers import Ranking, baseline_rankers, export_ranker
from pipeline.evaluation.records import METRIC, Comparison
from pipeline.evaluation.significance import summarise
from pipeline.release import checks
from pipeline.release.days import DayChecks
from pipeline.release.evidence import Paired, Sums, TrackRecord
from pipeline.release.verdict import Check
from pipeline.report.outcomes import outcome
from pipeline.runs import lineage
from pipeline.runs.learned import LogChanges
from pipeline.runs.prepared import Prepared
from preprocessing.arrays import Array
from serving.manifest import Publication
from serving.publishing import BasePath

LIST_USERS = 300  # The latest users, whose lists are compared with the live version's.


class Gate:
    """Judges a job's log, and then its model, against the version `live` of a base path.

    Args:
        changes: How the log differs from the one that the live version learned.
    """

    def __init__(
        self, job: Prepared, base: BasePath, live: int | None, changes: LogChanges
    ) -> None:
        self.live, self._job, self._base, self._changes = live, job, base, changes
        self._bounds, self._histories = job.config.publish, job.period("evaluated").histories
        self._limit = CaseLimit.for_evaluation(job.config.evaluate, len(job.dataset.items))
        self._manifest = None if live is None else base.manifest(live)
        self._track = TrackRecord.of(self._manifest) if self._manifest else TrackRecord()
        self._reference, self._version = base.reference(), cache(self._load)
        self._scores: dict[str, Array] = {}  # Each ranker's NDCG@10, for each test user.
        self.figures: dict[str, float] = {}
        self.notes: list[str] = []
        self.comparison: Comparison | None = None

    def check_log(self, days: DayChecks | None) -> Iterator[Check]:
        """Yield the checks of the whole log, and of how well the live version predicts each day."""
        job, manifest, bounds = self._job, self._manifest, self._bounds
        if not manifest:
            return
        assert manifest.data
        histories = self._histories.cut_at(lineage.last_seen(manifest))
        self.figures["new_events"] = new_events = int(np.ptp(histories.span("test"), axis=0).sum())
        period = job.period("refitted" if job.config.train.refit else "evaluated")
        recommendable = period.catalogue(False, job.config.model.blend).recommendable
        data = checks.describe_data(job.dataset, recommendable)
        yield from checks.log_checks(data, manifest.data, new_events, bounds)
        if days and len(cases := choose_cases(histories, "test", self._limit)):
            yield from self._check_predictions(cases, days)
        if not self._changes.rewritten:  # A repair takes away the ids that a fault brought.
            shared = self._version(self.live).count_known(np.flatnonzero(recommendable))
            yield checks.catalogue_check(data, manifest.data, shared, bounds)

    def check_model(self) -> Iterator[Check]:
        """Yield the checks of the weights from before the refit, on the test events."""
        job, bounds = self._job, self._bounds
        scores = {name: np.array(x) for name, x in job.folder.recall("scores").items()}
        self._scores, self._cases = scores, choose_cases(self._histories, "test", self._limit)
        for name, number in (("live", self.live), ("reference", self._reference)):
            if scores and self._is_fair_rival(number):
                same = name == "reference" and number == self.live
                scores[name] = scores["live"] if same else self._ndcg(self._version(number))
        self.comparison = tested = summarise(scores) if scores else None
        if not (job.start and self._manifest):
            yield checks.learned_check(tested, checks.is_ample(scores, bounds), bounds)
            if tested and "live" not in scores and self._track.popular_lead > 0:
                yield checks.signal_check(tested, self._track.popular_lead, bounds)
        if not tested:
            return
        rivals = {"baseline": tested.best_baseline, "reference": "reference"}
        tonight = {
            n: Paired.of(scores["model"], scores[x]) for n, x in rivals.items() if x in scores
        }
        self._track = (self._track if job.start else self._track.replace(nights={})).with_night(
            tonight
        )
        if "live" in scores and self._reference != self.live:  # Else the next check is the same.
            yield checks.loss_check("live", [Paired.of(scores["model"], scores["live"])], bounds)
        for rival in tonight:
            name = "live" if rival == "reference" and self._reference == self.live else rival
            yield checks.loss_check(name, self._track.nights[rival], bounds)

    def check_export(self, version: Path) -> Iterator[Check]:
        """Yield the checks of what would be served."""
        job, bounds, export = self._job, self._bounds, LoadedExport(version, self._job.dataset)
        if self._scores:
            paired = Paired.of(self._ndcg(export, has_learned=True), self._scores["model"])
            yield checks.loss_check("export", [paired], bounds)
        if not self._manifest:
            return
        earlier = self._manifest.derived or {"train.exclude_seen": self._manifest.exclude_seen}
        changed = checks.changed_settings(earlier, job.derived_settings())
        self.notes += changed.values()
        unasked = [text for key, text in changed.items() if key.split()[0] not in job.given]
        is_thin = "live" not in self._scores or not checks.is_ample(self._scores, bounds)
        # Lists should change with a repair, or with a setting that the user has changed.
        is_meant = self._changes.rewritten or len(unasked) < len(changed)
        if unasked or (job.start and is_thin and not is_meant):
            self.figures["overlap"], users = self._overlap(export)
            yield checks.lists_check(self.figures["overlap"], users, unasked, bounds)

    def publication(self) -> Publication:
        """Return what the new version carries. A model from nothing becomes the reference."""
        track, reference = self._track, self._reference
        if not (self._job.start and self._manifest):
            assert self.comparison
            track, reference = TrackRecord.after_training(self.comparison), None
        elif track.earns_reference or self._changes.first_lost is not None:
            track, reference = track.replace(nights=track.nights | {"reference": []}), None
        comparison = self.comparison.to_dict() if self.comparison else None
        return Publication(
            previous=self.live, comparison=comparison, reference=reference, track=track.model_dump()
        )

    def _check_predictions(self, cases: Cases, days: DayChecks) -> Iterator[Check]:
        ranking = export_ranker(self._version(self.live))(cases, 10)
        self.figures |= {"new_users": cases.user_count, f"live_{METRIC}": ranking.means()[METRIC]}
        self._note_outcomes(ranking)
        rows = days.row_of(cases.histories.events["times"][cases.target_places[cases.firsts]])
        usual, found = Sums.pooled(self._track.predicted), []
        for row in np.unique(rows):
            day, lists = cases[rows == row], ranking.top[rows == row]
            found.append(Sums.of(Ranking.of_lists(day, lists).per_user()[METRIC]))
            swapped = Ranking.of_lists(day, np.random.default_rng(0).permutation(lists))
            yield checks.prediction_check(
                days.dates[row], found[-1], usual, swapped.means()[METRIC]
            )
        self._track = self._track.with_predictions(found)

    def _note_outcomes(self, live: Ranking) -> None:
        """Note what the live version's lists held, and what bestsellers would have."""
        assert self._manifest
        earlier = Period(self._job.dataset, live.cases.histories, "train")
        if not len(earlier.items):
            return
        rival = {"popular": Baseline(earlier.recent_shares)}
        popular = baseline_rankers(earlier, self._manifest.exclude_seen, rival)["popular"]
        for name, ranking in (("live", live), ("popular", popular(live.cases, 10))):
            shares = outcome(ranking).items()
            self.figures |= {f"{name}_{key}": share for key, share in shares if share is not None}

    def _is_fair_rival(self, number: int | None) -> bool:
        """Return whether there is such a version, and it has seen none of the test events."""
        start = self._job.dataset.summary.split.test_start or 0
        return number is not None and lineage.last_seen(self._base.manifest(number)) < start

    def _load(self, number: int) -> LoadedExport:
        with self._base.fetched(number) as version:
            return LoadedExport(version, self._job.dataset, self._base.name(number))

    def _ndcg(self, export: LoadedExport, has_learned: bool = False) -> Array:
        """Return each test user's NDCG@10. What has sold out since counts for no one."""
        top = export_ranker(export, has_learned)(self._cases, 10).top
        available = self._job.dataset.items["available"].to_numpy()
        return Ranking.of_lists(self._cases, top * available[top]).per_user()[METRIC]

    def _overlap(self, export: LoadedExport) -> tuple[float, int]:
        """Return the share of the latest users' top 10 that the live version has too."""
        latest = latest_users(self._histories, LIST_USERS)
        users, ends = latest.users, latest.ends
        new, old = (
            own.recommend(self._histories, users, ends, Slot(10), named=False)["items"]
            for own in (export, self._version(self.live))
        )
        shared = [len(set(a) & set(b) - {""}) for a, b in zip(new, old, strict=True)]
        return sum(shared) / max(int(np.sum(new != "")), 1), len(users)
