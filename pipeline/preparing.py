"""The `prepare` stage: the dataset, and the model that training will start from."""

import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pipeline import console, predecessors, weights
from pipeline.config import DATASET_SECTIONS, Config, Values, build_config, flatten
from pipeline.defaults import resolve
from pipeline.files import PathLike
from pipeline.predecessors import Facts
from pipeline.run_folder import RunFolder, digest
from preprocessing import sources
from preprocessing.dataset import SUMMARY, Dataset
from preprocessing.errors import InputError

Logs = PathLike | Sequence[PathLike]


def as_paths(logs: Logs) -> list[str]:
    return [os.fspath(log) for log in ([logs] if isinstance(logs, str | os.PathLike) else logs)]


def prepare_folder(
    folder: RunFolder,
    logs: Logs,
    items: PathLike | None,
    given: Values,
    beam_options: Sequence[str],
    warm_start: PathLike | None,
    live: Facts | None = None,
) -> dict[str, Any]:
    """Return the dataset's summary. `live` is None unless the model is meant to be published."""
    config, paths = build_config(given), as_paths(logs)
    if config.split.method != "time" and (warm_start is not None or live is not None):
        raise InputError("--warm-start and --publish need split.method=time, which is the default.")
    catalogue = None if items is None else os.fspath(items)
    if beam_options:  # They may hold what it takes to list the log, such as an endpoint.
        from preprocessing.runner import load_beam, quiet_beam

        with quiet_beam():
            load_beam(beam_options)
    stamp = digest(version("nextitem"), sources.stamp(paths, catalogue))
    request = digest(stamp, config.section(*DATASET_SECTIONS, "model", "train"), warm_start is None)
    with folder.writing(folder.dataset), predecessors.starting_model(warm_start, folder) as source:
        source, after = _predecessors(folder, request, config, source, live or {})
        values = predecessors.inherit(weights.read_record(source) if source else {}, given)
        values |= {"split.after": after} if after else {}
        if (length := build_config(values).model.max_length) > config.windows.length:
            values = {"windows.length": length} | values
        config = build_config(values)
        key = digest(stamp, config.section(*DATASET_SECTIONS))
        if folder.recall("prepare") == key and (folder.dataset / SUMMARY).exists():
            console.say("The dataset is up to date.")
        else:
            folder.remember("prepare", None)
            _write_dataset(folder, paths, catalogue, config, beam_options)
            folder.remember("dataset-settings", flatten(config.section(*DATASET_SECTIONS)))
            folder.remember("prepare", key)
        predecessors.adopt(source, folder)
        folder.remember("request", {"key": request, "after": after})
        dataset = Dataset(folder.dataset)
        chosen = {k: v for k, v in values.items() if k in given or not k.startswith("model.")}
        folder.write_config(resolve(values, dataset), chosen)
    return dataset.summary


def _predecessors(
    folder: RunFolder, request: str, config: Config, source: Path | None, live: Facts
) -> tuple[Path | None, str | None]:
    """Return the model to start from, and `split.after`.

    A command that is repeated may find its own result as its predecessor. It then goes on as it
    did the first time.
    """
    start, last = weights.read_record(source) if source else {}, folder.recall("request") or {}
    own = weights.read_record(folder.model).get("key")
    if own and last.get("key") == request and own in (start.get("key"), live.get("model_key")):
        if own == start.get("key"):
            source = folder.start
        return source, last["after"]
    return source, predecessors.held_out_after(config, start, live)


def _write_dataset(
    folder: RunFolder, logs: list[str], items: str | None, config: Config, options: Sequence[str]
) -> None:
    from preprocessing.prepare import prepare

    # A cluster's workers cannot reach the local copy of a folder that is in an object store.
    mirror = folder.mirror if options else None
    out = folder.shown(folder.dataset) if mirror else str(folder.dataset)
    prepare(logs, out, config, items=items, beam_options=options, report=console.say)
    if mirror:
        mirror.pull(("dataset/",))
