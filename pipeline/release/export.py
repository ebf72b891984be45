"""The `export` stage: a run's newest weights, with the counts of their period, as a SavedModel."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from models.events import Events
from models.settings import Placement
from pipeline import terminal
from pipeline.data.requests import named_users, seconds
from pipeline.release.checks import describe_data
from pipeline.runs.folder import VERSION, digest
from pipeline.runs.prepared import Prepared
from preprocessing.arrays import Array, runs
from preprocessing.dataset import FIRST_INDEX
from preprocessing.execution.memory import release_memory
from preprocessing.meaning.amounts import PRICE_UNITS
from serving.manifest import read_manifest

if TYPE_CHECKING:
    from serving.export.stored_histories import UserEvents

SAMPLE_USERS = 1024  # Half tune the fast search, and half measure its recall.


def export_run(job: Prepared) -> Path:
    """Return the folder of the run's export, which is written unless it is up to date."""
    job.trained()
    with job.folder.writing(job.folder.export):
        return update_export(job)


def update_export(job: Prepared) -> Path:
    """The same, for a caller that holds the folder."""
    folder, model_key = job.folder, job.trained().key
    sections = job.config.section("export", "placements")
    key = digest(VERSION, model_key, sections, job.todays.catalogue_digest)
    last = folder.recall("export") or {}
    if last.get("key") == key and (version := folder.export / last["version"]).exists():
        read_manifest(version)
        terminal.say("The export is up to date.")
    else:
        version = _write(job, f"{model_key[:8]}-{key[:6]}")
        terminal.say(f"Exported {folder.shown(version)}.")
        folder.remember("export", {"key": key, "version": version.name})
    job.write_config()
    return version


def placements_of(job: Prepared) -> dict[str, Placement]:
    """Return the run's placements, with their rules worked out over today's catalogue."""
    settings = job.config.all_placements
    if not any(own.where is not None or own.max_per or own.boost for own in settings.values()):
        return {name: Placement(own.kind) for name, own in settings.items()}
    from pipeline.release.rules import apply_rules, rule_columns

    prices = None
    if "prices" in job.dataset.summary.event_fields:
        prices = _usual_prices(job.period("refitted").events, len(job.todays.items))
    return apply_rules(settings, rule_columns(job.todays, prices))


def _usual_prices(events: Events, size: int) -> Array:
    """Return each item's median price in the log, or 0."""
    items, prices = (events[name][events["prices"] > 0] for name in ("items", "prices"))
    order = np.lexsort((prices, items))
    (firsts, counts), usual = runs(items[order]), np.zeros(size)
    usual[items[order[firsts]]] = prices[order[firsts + counts // 2]] / PRICE_UNITS
    return usual


def _user_events(job: Prepared) -> "UserEvents":
    """Return every standing event of the users whom `--all-users` answers."""
    from serving.export.event_inputs import RequestEvents
    from serving.export.stored_histories import UserEvents

    whole, users = job.period("refitted"), named_users(job.dataset)
    kept = np.isin(whole.users, users)
    owners, events = whole.users[kept], whole.events.map(lambda column: column[kept])
    times = seconds(owners, events, job.dataset.summary.timed)
    return UserEvents(
        job.dataset.users["id"].take(users).to_pylist(),
        np.bincount(owners, minlength=whole.sizes.users)[users],
        RequestEvents(events["items"], events["types"], times),
    )


def _write(job: Prepared, name: str) -> Path:
    dataset, record, metrics, placements = (
        job.todays,
        job.trained(),
        job.metrics(),
        placements_of(job),
    )
    scorer, histories = job.todays_scorer(), job.period(record.newest).histories
    release_memory()  # Of the counting. Checking the export will take a second process.
    from serving.export.saved_model import export_model
    from serving.export.signatures import Site
    from serving.export.vocabularies import Vocabularies

    facts = {
        "settings": job.config.section(),
        "item_column": dataset.summary.columns["item"],
        "fingerprint": dataset.summary.fingerprint,
        "model_key": record.key,
        "catalogue": dataset.catalogue_digest,
        "weights": record.newest,
        "trained_through": record.trained_through[record.newest],
        "seen_through": record.seen_through,
        "exclude_seen": record.exclude_seen,
        "derived": job.derived_settings(),
        "data": describe_data(dataset, scorer.catalogue.recommendable),
        "metrics": {k: v for k, v in metrics.to_dict().items() if k != "training"}
        if metrics
        else {},
    }
    tables = dataset.users, dataset.items, dataset.intents
    ids = Vocabularies(*(table["id"].to_pylist() for table in tables))
    users = np.arange(len(ids.users), dtype=np.int32)[FIRST_INDEX:][:SAMPLE_USERS]
    sample = users, histories.padded(users, fields=["items"])["items"]
    base_path, settings = str(job.folder.export), job.config.export
    site = Site(name, placements, _user_events(job) if settings.store_histories else None)
    return Path(
        export_model(scorer, ids, base_path, settings, run_facts=facts, sample=sample, site=site)
    )
