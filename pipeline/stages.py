"""The public functions behind the commands. docs/python.md describes them.

`directory` is a run's folder, as a path or a URL. `settings` maps dotted keys to values, as `--set`
does, and overrides the folder's own.
A stage whose inputs and settings have not changed returns its
earlier result. Frameworks are imported only once a stage has work to do.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import tomli_w

from models.spreading import spreading
from pipeline import terminal
from pipeline.config import build_config, flatten
from pipeline.defaults import resolve
from pipeline.files import PathLike, write_text
from pipeline.release.export import export_run, placements_of
from pipeline.release.publishing import Night, open_destination
from pipeline.release.refresh import refresh_run
from pipeline.report.page import write_report
from pipeline.runs import model_folder
from pipeline.runs.folder import VERSION, digest, open_folder
from pipeline.runs.learned import fingerprints
from pipeline.runs.prepared import Overrides, Prepared
from pipeline.runs.preparing import prepare_folder
from pipeline.runtime import load_tensorflow
from pipeline.training import devices
from preprocessing.errors import InputError
from preprocessing.execution.memory import release_memory
from preprocessing.execution.runner import cluster_map
from preprocessing.logs.sources import Inputs
from serving.manifest import read_manifest
from serving.publishing import find_version


def run(
    logs: Inputs,
    out: PathLike,
    *,
    items: Inputs = None,
    settings: Overrides = None,
    warm_start: PathLike | None = None,
    publish: PathLike | None = None,
    beam_options: Sequence[str] = (),
) -> dict[str, Any]:
    """Prepare, train, evaluate and export. Return the metrics.

    Args:
        logs: Files, folders, globs or URLs of events, or a pandas or Polars frame or Arrow table.
        out: The run's folder, as a path or a URL.
        items: A catalogue with each item's intent, brand and title, given in the same ways.
        settings: Values by dotted key, such as `{"model.name": "sasrec"}`.
        warm_start: An earlier run, whose weights to start from. It may be `out`.
        publish: A base path. If the model passes the gate it goes live there, and the metrics
            include the `verdict`. Otherwise `RefusedError` is raised.
        beam_options: Beam's command-line options, such as `--runner=FlinkRunner`.
    """
    if not devices.role()[1]:
        return train(out)
    given = flatten(settings or {})
    build_config(given)
    with open_folder(out) as folder, spreading(cluster_map(beam_options, terminal.say)):
        results = folder.model, folder.logs, folder.metrics, folder.report, folder.verdict
        folder.check_ours(*results, folder.export)
        night = None if publish is None else Night(folder, open_destination(publish, folder))
        with night.recorded() if night else nullcontext():
            prepare_folder(folder, logs, items, given, beam_options, warm_start, night)
            placements_of(Prepared(folder))  # A wrong rule stops the run before any training.
            train(folder)
            release_memory()
            metrics = evaluate(folder)
            release_memory()
            if night:
                return metrics | {"verdict": night.publish(Prepared(folder)).to_dict()}
        export(folder)
        return metrics


def prepare(
    logs: Inputs,
    out: PathLike,
    *,
    items: Inputs = None,
    settings: Overrides = None,
    warm_start: PathLike | None = None,
    beam_options: Sequence[str] = (),
) -> dict[str, Any]:
    """Turn logs into `out`/dataset. Return its summary. The arguments are those of `run`."""
    with open_folder(out) as folder:
        return prepare_folder(
            folder, logs, items, flatten(settings or {}), beam_options, warm_start
        )


def train(directory: PathLike, settings: Overrides = None) -> dict[str, Any]:
    """Train on a prepared folder, resuming if a run was cut short. Return the training record."""
    workers, chief = devices.role()
    if workers > 1:
        devices.strategy()  # The others wait here while the chief prepares.
    with open_folder(directory) as folder:
        job, described = Prepared(folder, settings), (folder.metrics, folder.report, folder.verdict)
        with folder.writing(folder.model, folder.logs, *described) if chief else nullcontext():
            if (record := model_folder.read_record(folder.model)) and record.key == job.key:
                terminal.say("The model is up to date.")
            else:
                name = job.config.model.name
                named = job.dataset.summary.intents or "model.name" in job.given or job.start
                terminal.say(f"Model: {name}{'' if named else ', as items have no intent'}.")
                period = job.period("evaluated")
                from pipeline.training.trainer import Training

                training = Training(period, job.config, folder.checkpoint, job.key, folder.start)
                record, weights = training.run(folder.logs / f"{name}-{job.key[:8]}")
                if chief:
                    events = fingerprints(job.dataset, period.histories)
                    model_folder.save(
                        folder.model, record, training.copy, weights, job.dataset, events
                    )
                    for path in (*described, folder.checkpoint):  # Of weights that are gone.
                        path.unlink(missing_ok=True)
            if chief:
                job.write_config()
    return record.training.to_dict()


def evaluate(directory: PathLike, settings: Overrides = None) -> dict[str, Any]:
    """Score the weights from before the refit, and the baselines. Write the report."""
    with open_folder(directory) as folder:
        job = Prepared(folder, settings)
        record = job.trained()
        key = digest(VERSION, record.key, job.config.section("evaluate"))
        with folder.writing(folder.metrics, folder.report):
            if folder.recall("evaluate") == key and (metrics := job.metrics()):
                terminal.say("The metrics are up to date.")
            else:
                scorer, period = job.scorer("evaluated"), job.period("evaluated")
                from pipeline.evaluation.held_out import evaluate_model, user_scores
                from pipeline.report.statistics import describe_run

                weights = {
                    "file": f"model/{record.files['evaluated']}",
                    "trained_through": record.trained_through["evaluated"],
                }
                metrics, rankings = evaluate_model(scorer, period, job.config.evaluate)
                metrics = metrics.replace(weights=weights, training=record.training)
                folder.remember("evaluate", None)
                folder.remember("findings", describe_run(scorer, period, rankings))
                folder.remember("scores", user_scores(rankings.get("next", {})))  # For the gate.
                write_text(folder.metrics, metrics.to_json())
                folder.remember("evaluate", key)
            job.write_config()
            write_report(job)
            terminal.say(f"The report is {folder.shown(folder.report)}.")
        return metrics.to_dict()


def evaluate_export(
    directory: PathLike, logs: Inputs, settings: Overrides = None
) -> dict[str, Any]:
    """Score a version, or the newest of a run or a base path, on events that it has not seen."""
    overrides = flatten(settings or {})
    build_config(overrides)
    base, number = find_version(directory)
    with base.fetched(number) as version:
        manifest = read_manifest(version, base.name(number))
        load_tensorflow()
        from pipeline.evaluation.newer_log import evaluate_on_log

        metrics = evaluate_on_log(version, manifest, logs, overrides)
    return metrics | {"export": base.name(number)}


def export(directory: PathLike, settings: Overrides = None) -> str:
    """Write the newest weights as a SavedModel. Return the folder of its version."""
    with open_folder(directory) as folder:
        return folder.shown(export_run(Prepared(folder, settings)))


def publish(directory: PathLike, base_path: PathLike, settings: Overrides = None) -> dict[str, Any]:
    """Put a trained model live if it passes the gate. Return the verdict, or raise RefusedError."""
    with open_folder(directory) as folder:
        job = Prepared(folder, settings)
        job.trained()
        if job.dataset.summary.split.method != "time":
            raise InputError("Publishing needs split.method=time, which is the default.")
        night = Night(folder, open_destination(base_path, folder))
        with night.recorded():
            night.check_log(job)
            evaluate(folder, settings)
            return night.publish(Prepared(folder)).to_dict()


def refresh(
    directory: PathLike,
    items: Inputs = None,
    *,
    settings: Overrides = None,
    keep_placements: bool = True,
    publish: PathLike | None = None,
) -> dict[str, Any]:
    """Export a trained model with today's catalogue and placements. Return what changed.

    Args:
        directory: A run.
        items: Today's catalogue, given as to `run`. By default, the last one.
        settings: Values by dotted key. Those of `columns` and `input` say how to read `items`.
        keep_placements: Whether the run's placements stay, beside those in `settings`.
        publish: The base path in which this model is live. The export goes live there too.
    """
    with open_folder(directory) as folder:
        base = None if publish is None else open_destination(publish, folder)
        return refresh_run(folder, items, flatten(settings or {}), keep_placements, base)


def tune(directory: PathLike, settings: Overrides = None, *, minutes: float = 60) -> dict[str, Any]:
    """Search for better settings, going on from earlier trials. Write `directory`/tuned.toml."""
    with open_folder(directory) as folder:
        job = Prepared(folder, settings)
        with folder.writing(folder.tuned):
            period = job.period("evaluated")
            from pipeline.training.tuning import search

            name = digest(job.dataset.summary.digest, job.given)
            study = search(period, job.given, folder.trials, name, 60 * minutes)
            if not (done := [trial for trial in study.trials if trial.state.name == "COMPLETE"]):
                raise InputError(
                    "No trial ended in time. Allow more --minutes, or fewer train.epochs."
                )
            values = study.best_trial.user_attrs["values"]
            write_text(
                folder.tuned, tomli_w.dumps(resolve(job.given | values, job.dataset).section())
            )
    return {
        "config": folder.shown(folder.tuned),
        "trials": len(done),
        "validation_ndcg@10": study.best_value,
        "settings": values,
    }
