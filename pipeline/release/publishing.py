"""One night at the gate: the checks before and after training, publishing, and the verdict."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from pipeline import terminal
from pipeline.config import Config
from pipeline.errors import RefusedError
from pipeline.files import PathLike, explaining_storage, write_text
from pipeline.release.checks import check
from pipeline.release.days import DayChecks
from pipeline.release.export import export_run
from pipeline.release.nights import add_night
from pipeline.release.verdict import Check, Verdict
from pipeline.report.page import write_report
from pipeline.runs import lineage
from pipeline.runs.folder import RunFolder
from pipeline.runs.prepared import Prepared
from pipeline.runs.preparing import stored_changes
from pipeline.runtime import load_tensorflow
from preprocessing.dataset import Dataset, find_dataset
from preprocessing.errors import InputError, NoNewEventsError
from preprocessing.logs.times import format_time
from preprocessing.storage import is_url
from serving.errors import ServingError
from serving.publishing import BasePath, open_base_path

if TYPE_CHECKING:
    from pipeline.release.gate import Gate


def open_destination(path: PathLike, folder: RunFolder) -> BasePath:
    """Open a base path, and find out before any training whether it can be written."""
    own = os.path.realpath(folder.name)
    if os.path.realpath(path) in (own, os.path.join(own, folder.export.name)):
        raise InputError(f"{path} belongs to the run. Publish to a folder of its own.")
    base = open_base_path(path)
    with base.locked():
        return base


class Night:
    """Takes a run folder through the gate of a base path. A failed check raises `RefusedError`."""

    def __init__(self, folder: RunFolder, base: BasePath) -> None:
        self.base, self._folder = base, folder
        self._verdict = Verdict(outcome="running", base_path=base.path, live=base.live())
        self._checks: dict[tuple[str, str | None], Check] = {}
        self._gate: Gate | None = None
        self._config = Config()

    @contextlib.contextmanager
    def recorded(self) -> Iterator[None]:
        """Record how the block ends. Until then, verdict.json says that it is running."""
        self._store(self._verdict.ended("running"))
        try:
            try:
                yield
            except NoNewEventsError as error:
                self._require([check("new_events", False, str(error), "quiet")])
        except RefusedError:
            self._record()
            raise
        except Exception as error:
            self._verdict = self._with_findings().ended("failed", notes=[str(error)])
            with contextlib.suppress(InputError, ServingError, OSError):  # The first error matters.
                self._record()
            raise
        self._record()

    def check_days(self, dataset: Dataset, config: Config, rewritten: Iterable[int] = ()) -> None:
        """Compare the new and the `rewritten` days with earlier ones."""
        self._config, last_time = config, dataset.summary.last_time
        self._verdict = self._verdict.replace(data_through=format_time(last_time))
        if days := self._days(dataset):
            until, now = config.filter.until, time.time_ns() // 1000
            now = min(now, config.input.microseconds(until)) if until else now
            rows, rise = days.to_check(last_time, [*rewritten]), config.publish.max_rejected_rise
            self._require(own for row in rows for own in days.checks(row, now, rise))

    def check_log(self, job: Prepared) -> None:
        """Make the remaining checks that need no new model, unless this one is live already."""
        self._verdict, self._gate = self._verdict.replace(live=self.base.live()), None
        changes = stored_changes(self._folder)
        if self._is_live(job):
            self.check_days(job.dataset, job.config)
            return
        self._verdict = self._verdict.replace(notes=changes.describe())
        self._require(self._check_history(job))
        self.check_days(job.dataset, job.config, changes.rewritten)
        load_tensorflow()
        from pipeline.release.gate import Gate

        self._gate = Gate(job, self.base, self._verdict.live, changes)
        self._require(self._gate.check_log(self._days(job.dataset)))

    def publish(self, job: Prepared) -> Verdict:
        """Judge the trained model of a job whose log was checked, and put it live."""
        while gate := self._gate:
            terminal.say("Checking the model for publication.")
            self._verdict = self._verdict.replace(model_key=job.key)
            self._require(gate.check_model())
            self._require(gate.check_export(version := export_run(job)))
            with explaining_storage(self.base.path):
                if number := self.base.add(version, gate.publication(), job.config.publish.keep):
                    open_base_path(job.folder.shown(job.folder.export)).prune(
                        job.config.publish.keep
                    )
                    self._verdict = self._with_findings().ended("published", version=number)
                    return self._verdict
            self._checks.clear()  # Another publisher came between, so it is judged again.
            self.check_log(job)
        self._verdict = self._verdict.ended(
            "unchanged", version=self._verdict.live, model_key=job.key
        )
        return self._verdict

    def _days(self, dataset: Dataset) -> DayChecks | None:
        if (live := self._verdict.live) is None or dataset.days is None:
            return None
        seen = lineage.last_seen(self.base.manifest(live))
        return DayChecks(dataset.days, [*dataset.summary.event_types], seen)

    def _is_live(self, job: Prepared) -> bool:
        live = self._verdict.live
        return live is not None and self.base.manifest(live).model_key == job.key

    def _check_history(self, job: Prepared) -> Iterator[Check]:
        """A model goes live once. Running its command again must not undo a rollback."""
        live, manifests = self._verdict.live or 0, self.base.manifests()
        if older := [n for n, own in manifests.items() if own.model_key == job.key and n < live]:
            text = f"This model was version {max(older)}, which has been replaced or rolled back."
            yield check("new", False, text)
        elif job.start and job.start.key in self.base.rolled_back():
            text = "This model started from one that was rolled back. Run `nextitem run` again."
            yield check("new", False, text)

    def _require(self, checks: Iterable[Check]) -> None:
        """Note the checks, and refuse if one fails on a day that the user has not accepted."""
        accepted = set(map(str, self._config.publish.accept_days or ()))
        for own in checks:
            if own.day in accepted and not own.passed:
                own = own.replace(passed=True, text=f"{own.text} publish.accept_days accepts it.")
            self._checks[own.name, own.day] = own
        verdict = self._with_findings()
        if failures := verdict.failures:
            advice = self._advice(sorted({own.day for own in failures if own.day}))
            self._verdict = verdict.ended(failures[0].refusal, notes=[*verdict.notes, *advice])
            reasons = [f"{own.name}: {own.text}" for own in failures]
            raise RefusedError(
                *reasons, *advice, headline=self._verdict.headline, verdict=self._verdict.to_dict()
            )

    def _advice(self, days: list[str]) -> list[str]:
        skipped, accepted = (
            ",".join([*map(str, earlier or ()), *days])
            for earlier in (self._config.filter.skip_days, self._config.publish.accept_days)
        )
        advice = (
            f"Nothing more is learned until this is settled. Repair the log; or leave it out from "
            f"now on with --set filter.skip_days={skipped}; or, if it is real, such as a sale, "
            f"accept it with --set publish.accept_days={accepted}."
        )
        return [advice] if days else []

    def _with_findings(self) -> Verdict:
        verdict, gate = self._verdict.replace(checks=[*self._checks.values()]), self._gate
        if not gate:
            return verdict
        notes = [*verdict.notes, *gate.notes]
        return verdict.replace(figures=gate.figures, comparison=gate.comparison, notes=notes)

    def _record(self) -> None:
        """Write the verdict to the run folder, then to the history, and then to the report."""
        self._store(self._verdict)
        with explaining_storage(self.base.path):
            nights = add_night(self.base, self._verdict)
        if find_dataset(self._folder.dataset):
            with self._folder.writing(self._folder.report):
                self._folder.remember("nights", nights)
                write_report(Prepared(self._folder))

    def _store(self, verdict: Verdict) -> None:
        """A folder with no dataset gets none, so that a first command that fails leaves nothing."""
        folder, path = self._folder, self.base.path
        if not find_dataset(folder.dataset):
            return
        with folder.writing(folder.verdict):
            gated = lineage.last_gated(folder)
            if verdict.model_key and verdict.outcome != "failed":
                decayed = any(own.name == "reference" for own in verdict.failures)
                published = bool(verdict.version)
                gated = lineage.Gated(
                    model_key=verdict.model_key, published=published, decayed=decayed
                )
            folder.remember("gated", gated and gated.to_dict())
            folder.remember("published", path if is_url(path) else os.path.abspath(path))
            write_text(folder.verdict, verdict.to_json())
