"""The public functions behind `run`, `prepare`, `train`, `evaluate`, `export` and `tune`.

`settings` maps dotted keys to values, as `--set` does. A stage whose inputs and settings have not
changed returns its earlier result. Frameworks are imported only once a stage has work to do.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import tomli_w

from pipeline import console, devices, weights
from pipeline.config import DATASET_SECTIONS, Config, Values, build_config, flatten
from pipeline.defaults import resolve
from pipeline.files import read_json, write_json, write_text
from pipeline.frameworks import load_tensorflow
from pipeline.run_folder import RunFolder, digest
from preprocessing import sources
from preprocessing.dataset import Dataset
from preprocessing.errors import InputError

if TYPE_CHECKING:
    from pipeline.period import Period

PathLike = str | os.PathLike[str]
Overrides = Mapping[str, Any] | None


def run(
    logs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    items: PathLike | None = None,
    settings: Overrides = None,
    beam_options: Sequence[str] = (),
) -> dict[str, Any]:
    """Prepare, train, evaluate and export. Return the metrics."""
    if not devices.role()[1]:
        return train(out)
    folder = RunFolder(out)
    folder.check_ours(folder.model, folder.logs, folder.metrics, folder.export)
    prepare(logs, out, items=items, settings=settings, beam_options=beam_options)
    train(out)
    metrics = evaluate(out)
    export(out)
    return metrics


def prepare(
    logs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    items: PathLike | None = None,
    settings: Overrides = None,
    beam_options: Sequence[str] = (),
) -> dict[str, Any]:
    """Turn logs into `out`/dataset. Return its summary."""
    given, folder = flatten(settings or {}), RunFolder(out)
    config = build_config(given)
    if config.model.max_length > config.windows.length and "windows.length" not in given:
        config = build_config(given := given | {"windows.length": config.model.max_length})
    paths = [os.fspath(log) for log in ([logs] if isinstance(logs, str | os.PathLike) else logs)]
    catalogue = None if items is None else os.fspath(items)
    key = digest(
        version("nextitem"), sources.stamp(paths, catalogue), config.section(*DATASET_SECTIONS)
    )
    with folder.writing(folder.dataset):
        if folder.recall("prepare") == key and folder.dataset.exists():
            console.say("The dataset is up to date.")
        else:
            from preprocessing.prepare import prepare as prepare_dataset

            folder.remember("prepare", None)
            prepare_dataset(
                paths,
                str(folder.dataset),
                config,
                items=catalogue,
                beam_options=beam_options,
                report=console.say,
            )
            folder.remember("dataset-settings", flatten(config.section(*DATASET_SECTIONS)))
            folder.remember("prepare", key)
        dataset = Dataset(folder.dataset)
        folder.write_config(resolve(given, dataset), given)
    return dataset.summary


def train(directory: PathLike, settings: Overrides = None) -> dict[str, Any]:
    """Train on a prepared folder, resuming if a run was cut short. Return the training record."""
    folder, (workers, chief) = RunFolder(directory), devices.role()
    if workers > 1:
        devices.strategy()  # The others wait here while the chief prepares.
    dataset, config, given = _open(folder, settings)
    key = _training_key(dataset, config)
    with folder.writing(folder.model, folder.logs, folder.metrics) if chief else nullcontext():
        if (record := weights.read_record(folder.model)).get("key") == key:
            console.say("The model is up to date.")
        else:
            named = dataset.summary["intents"] or "model.name" in given
            console.say(
                f"Model: {config.model.name}{'' if named else ', as items have no intent'}."
            )
            load_tensorflow()
            from pipeline.training import Training

            logs = folder.logs / f"{config.model.name}-{key[:8]}"
            trained = Training(dataset, config, folder.checkpoint, key).run(logs)
            record = trained.facts
            if chief:
                weights.save(folder.model, trained, key)
                folder.metrics.unlink(missing_ok=True)  # They describe weights that are gone.
                folder.checkpoint.unlink(missing_ok=True)
        if chief:
            folder.write_config(config, given)
    return record["training"]


def evaluate(directory: PathLike, settings: Overrides = None) -> dict[str, Any]:
    """Score the weights from before the refit, and the baselines. Return the metrics."""
    folder = RunFolder(directory)
    dataset, config, given = _open(folder, settings)
    record = _trained(folder, dataset, config)
    key = digest(record["key"], config.section("evaluate"))
    with folder.writing(folder.metrics):
        if folder.recall("evaluate") == key and _metrics(folder, record):
            console.say("The metrics are up to date.")
        else:
            period = _period(dataset, "train")
            from pipeline.blending import catalogue_of
            from pipeline.evaluation import evaluate_model

            model = weights.load(folder.model, "evaluated")
            catalogue = catalogue_of(period, record["exclude_seen"], record["blend"])
            metrics = evaluate_model(model, catalogue, period, config.evaluate)
            metrics["weights"] = {
                "file": f"model/{record['files']['evaluated']}",
                "trained_through": record["trained_through"]["evaluated"],
            }
            folder.remember("evaluate", None)
            write_json(folder.metrics, metrics | {"training": record["training"]})
            folder.remember("evaluate", key)
        folder.write_config(config, given)
    return read_json(folder.metrics)


def export(directory: PathLike, settings: Overrides = None) -> str:
    """Write the newest weights as a SavedModel. Return the folder of its version."""
    folder = RunFolder(directory)
    dataset, config, given = _open(folder, settings)
    record = _trained(folder, dataset, config)
    key = digest(record["key"], config.section("export"))
    with folder.writing(folder.export):
        last = folder.recall("export") or {}
        if last.get("key") == key and (folder.export / last["version"]).exists():
            console.say("The export is up to date.")
        else:
            name = "refitted" if config.train.refit else "evaluated"
            period = _period(dataset, "test" if config.train.refit else "train")
            from pipeline.exporting import export_weights

            path = export_weights(folder, period, config, record, name, _metrics(folder, record))
            console.say(f"Exported {path}.")
            folder.remember("export", last := {"key": key, "version": os.path.basename(path)})
        folder.write_config(config, given)
    return str(folder.export / last["version"])


def tune(directory: PathLike, settings: Overrides = None, *, minutes: float = 60) -> dict[str, Any]:
    """Search for better settings, going on from earlier trials. Write `directory`/tuned.toml."""
    folder = RunFolder(directory)
    dataset, _, given = _open(folder, settings)
    with folder.writing(folder.tuned):
        load_tensorflow()
        from pipeline.tuning import search

        study = search(
            dataset, given, folder.trials, digest(dataset.summary["digest"], given), 60 * minutes
        )
        if not (finished := [trial for trial in study.trials if trial.state.name == "COMPLETE"]):
            raise InputError("No trial ended in time. Allow more --minutes, or fewer train.epochs.")
        values = study.best_trial.user_attrs["values"]
        write_text(folder.tuned, tomli_w.dumps(resolve(given | values, dataset).section()))
    return {
        "config": str(folder.tuned),
        "trials": len(finished),
        "validation_ndcg@10": study.best_value,
        "settings": values,
    }


def _open(folder: RunFolder, settings: Overrides) -> tuple[Dataset, Config, Values]:
    """Return a prepared folder's dataset, its configuration, and the values that the user chose."""
    overrides = flatten(settings or {})
    build_config(overrides)
    dataset, given = Dataset(folder.dataset), folder.given_values() | overrides
    prepared = folder.recall("dataset-settings") or {}
    for key, value in flatten(build_config(given).section(*DATASET_SECTIONS)).items():
        if key in given and value != prepared.get(key):
            raise InputError(f"{key} changes the dataset. Pass it to `nextitem prepare` or `run`.")
    return dataset, resolve(given, dataset), given


def _training_key(dataset: Dataset, config: Config) -> str:
    return digest(dataset.summary["digest"], config.section("model", "train"))


def _trained(folder: RunFolder, dataset: Dataset, config: Config) -> dict[str, Any]:
    record = weights.read_record(folder.model)
    if record.get("key") != _training_key(dataset, config):
        problem = "a model of other data or settings" if record else "no trained model"
        raise InputError(f"{folder.path} holds {problem}. Run `nextitem train` first.")
    return record


def _metrics(folder: RunFolder, record: dict[str, Any]) -> dict[str, Any]:
    """Return the stored metrics, if they describe the stored weights."""
    metrics = read_json(folder.metrics) if folder.metrics.exists() else {}
    current = metrics.get("weights", {}).get("file") == f"model/{record['files']['evaluated']}"
    return metrics if current else {}


def _period(dataset: Dataset, through: str) -> "Period":
    load_tensorflow()
    from pipeline.histories import Histories
    from pipeline.period import Period

    return Period(dataset, Histories.load(dataset), through)
