"""The `prepare` stage: the dataset, and the model that training will start from."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pipeline import terminal
from pipeline.config import DATASET_SECTIONS, Config, Values, build_config, flatten
from pipeline.defaults import resolve
from pipeline.files import PathLike
from pipeline.runs import lineage, model_folder
from pipeline.runs.folder import VERSION, RunFolder, digest
from pipeline.runs.learned import LogChanges, compare, fingerprints
from pipeline.runs.lineage import Start
from pipeline.runs.prepared import Prepared, histories_of
from preprocessing.dataset import SUMMARY, Dataset
from preprocessing.errors import InputError, NoNewEventsError
from preprocessing.logs import sources
from preprocessing.logs.sources import Inputs
from serving.manifest import Manifest
from serving.publishing import BasePath

# A model from nothing fits its rankers on validation, which needs this many events or this share.
MIN_VALIDATION_EVENTS, MIN_VALIDATION_SHARE = 20_000, 0.05


class Guard(Protocol):
    """Looks at a new dataset before anything is trained on it, and may refuse it."""

    base: BasePath

    def check_days(self, dataset: Dataset, config: Config) -> None:
        """The quick checks."""

    def check_log(self, job: Prepared) -> None:
        """The others, once the folder is ready for training."""


class Plan(NamedTuple):
    source: Path | None  # The model to start from.
    after: str | None  # `split.after`


def prepare_folder(
    folder: RunFolder,
    logs: Inputs,
    items: Inputs,
    given: Values,
    beam_options: Sequence[str],
    warm_start: PathLike | None,
    guard: Guard | None = None,
) -> dict[str, Any]:
    """Return the dataset's summary. A failure or a refusal leaves the folder as it was."""
    config, base = build_config(given), guard.base if guard else None
    if config.split.method != "time" and (warm_start is not None or base is not None):
        raise InputError("--warm-start and --publish need split.method=time, which is the default.")
    with ExitStack() as stack:
        if beam_options:  # They may hold what it takes to list the log, such as an endpoint.
            from preprocessing.execution.runner import using_beam

            stack.enter_context(using_beam(beam_options))
        stamp = digest(VERSION, sources.stamp(logs, items), config.since_microseconds())
    request = digest(stamp, config.section(*DATASET_SECTIONS, "model", "train"), warm_start is None)
    live = lineage.live_manifest(base)[1] if base else None
    with (
        folder.writing(folder.dataset),
        lineage.starting_model(warm_start, folder, base) as start,
        folder.undone_on_failure() if guard or start.model else nullcontext(),
    ):
        inherited = lineage.inherit(start.record, given)

        @functools.lru_cache(maxsize=1)  # The folder holds one dataset.
        def build(plan: Plan) -> Dataset:
            config = build_config(_with_split(inherited, plan))
            _update_dataset(folder, logs, items, config, beam_options, stamp)
            dataset = Dataset(folder.dataset)
            if guard:
                guard.check_days(dataset, config)
            return dataset

        if repeated := _repeated(folder, request, start, live):
            plan, changes = repeated, stored_changes(folder)
        else:
            plan, changes = _choose_plan(folder, build, config, start, live)
        dataset = build(plan)
        lineage.adopt(plan.source, folder)
        folder.remember("request", {"key": request, "after": plan.after, "changes": changes})
        # Later stages read the structure from the starting model, where there is one.
        values, warm = _with_split(inherited, plan), model_folder.read_key(folder.start)
        structure = {k for k in values.keys() - given if warm and k.startswith("model.")}
        chosen = {key: value for key, value in values.items() if key not in structure}
        folder.write_config(resolve(values, dataset), chosen)
        if guard:
            guard.check_log(Prepared(folder))
    return dataset.summary.to_dict()


def stored_changes(folder: RunFolder) -> LogChanges:
    """Return how the folder's log differed from that of the model before it."""
    return LogChanges(*(folder.recall("request") or {}).get("changes", ()))


def _repeated(folder: RunFolder, request: str, start: Start, live: Manifest | None) -> Plan | None:
    """Return the earlier plan of a command that finds its own result as its predecessor."""
    last, own = folder.recall("request") or {}, model_folder.read_key(folder.model)
    if own and last.get("key") == request:
        if (start.model and start.record and own == start.record.key) or own in start.rolled_back:
            return Plan(folder.start, last["after"])
        if live and own == live.model_key:
            return Plan(start.model, last["after"])
    return None


def _choose_plan(
    folder: RunFolder,
    build: Callable[[Plan], Dataset],
    config: Config,
    start: Start,
    live: Manifest | None,
) -> tuple[Plan, LogChanges]:
    """Start from the newest model that has seen neither the held-out events nor any lost ones."""
    earlier = start.record if start.model else None
    parent = model_folder.read_record(start.parent) if start.parent else None
    back = Plan(start.parent, lineage.held_out_after(config, parent))
    afresh = Plan(None, lineage.held_out_after(config))
    onward = Plan(start.model, lineage.held_out_after(config, earlier, live))
    plan, dataset, nothing_new = _first_with_events(build, [onward, back, afresh])

    is_live = live and model_folder.read_key(folder.model) == live.model_key
    changes = _changes(start.model or (folder.model if is_live else None), folder, dataset, config)
    if nothing_new and earlier and not changes.any:
        raise nothing_new
    if earlier and changes.first_lost is not None:
        plan = back if parent and lineage.last_seen(parent) < changes.first_lost else afresh
    enough = min(MIN_VALIDATION_EVENTS, MIN_VALIDATION_SHARE * dataset.summary.rows_kept)
    if not plan.source and dataset.summary.events["validation"] < enough:
        plan = afresh

    for sentence in changes.describe():
        terminal.say(sentence)
    if plan.source != start.model:
        terminal.say("Starting from the model before." if plan.source else "Training from nothing.")
    return plan, changes


def _first_with_events(
    build: Callable[[Plan], Dataset], plans: list[Plan]
) -> tuple[Plan, Dataset, NoNewEventsError | None]:
    """Return the first plan that has events to hold out, its dataset, and the first failure."""
    first_error = None
    for plan in plans[:-1]:
        try:
            return plan, build(plan), first_error
        except NoNewEventsError as error:
            first_error = first_error or error
    return plans[-1], build(plans[-1]), first_error


def _changes(model: Path | None, folder: RunFolder, dataset: Dataset, config: Config) -> LogChanges:
    """Compare the dataset with what the model has seen. Release 0.1.0 did not note that."""
    record = model_folder.read_record(model) if model else None
    if not model or not record or "events" not in record.files:
        return LogChanges()
    now = fingerprints(dataset, histories_of(folder, dataset))
    path, seen = model / record.files["events"], lineage.last_seen(record)
    return compare(path, seen, now, config.filter.min_user_events)


def _with_split(values: Values, plan: Plan) -> Values:
    """Return the settings with the plan's split, and with windows that are long enough."""
    values = values | ({"split.after": plan.after} if plan.after else {})
    config = build_config(values)
    length = config.model.max_length
    return {"windows.length": length} | values if length > config.windows.length else values


def _update_dataset(
    folder: RunFolder,
    logs: Inputs,
    items: Inputs,
    config: Config,
    options: Sequence[str],
    stamp: str,
) -> None:
    key = digest(stamp, config.section(*DATASET_SECTIONS))
    if folder.recall("prepare") != key or not (folder.dataset / SUMMARY).exists():
        folder.remember("prepare", None)
        _write_dataset(folder, logs, items, config, options)
        folder.remember("dataset-settings", flatten(config.section(*DATASET_SECTIONS)))
        folder.remember("prepare", key)
    else:
        terminal.say("The dataset is up to date.")


def _write_dataset(
    folder: RunFolder, logs: Inputs, items: Inputs, config: Config, options: Sequence[str]
) -> None:
    from preprocessing.prepare import prepare

    # A cluster's workers cannot reach the local copy of a folder that is in an object store.
    mirror = folder.mirror if options else None
    out = folder.shown(folder.dataset) if mirror else str(folder.dataset)
    prepare(logs, out, config, items=items, beam_options=options, report=terminal.say)
    if mirror:
        mirror.pull(("dataset/",))
