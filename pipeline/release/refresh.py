"""The `refresh` stage: a trained model with today's catalogue and placements, as a new version."""

import shutil
from pathlib import Path
from typing import Any

from pipeline import terminal
from pipeline.config import Values, build_config
from pipeline.errors import RefusedError
from pipeline.files import explaining_storage
from pipeline.release.checks import refresh_checks
from pipeline.release.export import update_export
from pipeline.runs.folder import RunFolder
from pipeline.runs.prepared import Prepared
from preprocessing.logs.sources import Inputs
from preprocessing.refresh import write_catalogue
from serving.manifest import Publication, read_manifest
from serving.publishing import BasePath, open_base_path


def refresh_run(
    folder: RunFolder, items: Inputs, settings: Values, keep_placements: bool, base: BasePath | None
) -> dict[str, Any]:
    """Export, and publish if there is a `base`. After a refusal, nothing has changed."""
    reading = {k: v for k, v in settings.items() if k.startswith(("columns.", "input."))}
    others = {key: value for key, value in settings.items() if key not in reading}
    job = Prepared(folder, others, keep_placements)
    job.trained()
    live = _live_version(job, base) if base else None
    with folder.writing(folder.export):
        try:
            if items is not None:
                _read_catalogue(job, items, reading)
            version = update_export(job)
            folder.remember("catalogue", job.todays.catalogue_digest)
            changes = _count_changes(job)
        finally:
            for unused in set(folder.catalogues.glob("*")):
                if unused.name != folder.recall("catalogue"):
                    shutil.rmtree(unused)
    manifest = read_manifest(version)
    assert manifest.data
    done = changes | {
        "export": folder.shown(version),
        "items": manifest.data.items,
        "version": None,
    }
    if base and live:
        done |= {"version": _publish(job, version, base, live), "base_path": base.path}
        open_base_path(folder.shown(folder.export)).prune(job.config.publish.keep)
    return done


def _live_version(job: Prepared, base: BasePath) -> int:
    """Only the gate puts a model live, so a refresh goes where this one is live already."""
    live = base.live()
    if live is None or base.manifest(live).model_key != job.key:
        raise RefusedError(
            f"The model in {job.folder.name} is not the live one in {base.path}. Put it through "
            "the gate with `nextitem publish`, or refresh the run whose model is live."
        )
    return live


def _read_catalogue(job: Prepared, items: Inputs, reading: Values) -> None:
    """Make it the job's catalogue, if it passes the checks."""
    staged = job.folder.catalogues / "new"
    shutil.rmtree(staged, ignore_errors=True)
    staged.parent.mkdir(exist_ok=True)
    write_catalogue(
        job.dataset, items, build_config(job.given | reading), str(staged), terminal.say
    )
    today = job.dataset.with_catalogue(staged)
    checks = refresh_checks(job.dataset.items, today.items, job.config.publish)
    if reasons := [check.text for check in checks if not check.passed]:
        raise RefusedError(*reasons)
    if today.catalogue_digest != job.todays.catalogue_digest:
        kept = staged.with_name(today.catalogue_digest)
        shutil.rmtree(kept, ignore_errors=True)  # Of a command that was killed.
        job.todays = job.dataset.with_catalogue(staged.rename(kept))


def _count_changes(job: Prepared) -> dict[str, Any]:
    was, now = (own.items["available"].to_numpy() for own in (job.dataset, job.todays))
    return {"added": len(now) - len(was), "withdrawn": int((was & ~now[: len(was)]).sum())}


def _publish(job: Prepared, version: Path, base: BasePath, live: int) -> int:
    """Return the number of the version that is then live."""
    while (earlier := base.manifest(live)).name != read_manifest(version).name:
        carried = {"previous": live, "restores": None, "reference": base.reference()}
        published = (earlier.published or Publication()).replace(**carried)
        with explaining_storage(base.path):
            if number := base.add(version, published, job.config.publish.keep):
                return number
        live = _live_version(job, base)  # Another publisher came between.
    return live
