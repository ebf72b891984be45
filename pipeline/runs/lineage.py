"""The models that a run follows: the one it starts from, and the one that is live.

What either has learned cannot be held out, so they decide where the new run's validation starts.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator, Set
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from models.settings import STRUCTURE
from pipeline import terminal
from pipeline.config import Config, Values
from pipeline.files import PathLike
from pipeline.release.verdict import Verdict
from pipeline.runs import model_folder
from pipeline.runs.folder import RunFolder, open_folder
from pipeline.runs.model_folder import TrainingRecord, read_key, read_record
from preprocessing.errors import InputError
from preprocessing.settings import Input
from preprocessing.storage import is_url
from preprocessing.stored import Record
from serving.manifest import Manifest
from serving.publishing import BasePath, open_base_path


class Start(NamedTuple):
    """What `--warm-start` leads to."""

    model: Path | None = None  # The folder of the weights to begin with.
    record: TrainingRecord | None = None  # Of the model whose structure the new one takes.
    rolled_back: Set[str] = frozenset()  # The keys of models that must not be built on.
    parent: Path | None = None  # The folder of the model that `model` itself started from.


class Gated(Record):
    """How the gate last judged a model of a run folder."""

    model_key: str
    published: bool
    decayed: bool = False  # Whether it fell behind the reference, as a new warm start would.


@contextlib.contextmanager
def starting_model(
    old: PathLike | None, folder: RunFolder, base: BasePath | None
) -> Iterator[Start]:
    """Give the newest model of the run `old` that was neither refused nor rolled back."""
    if old is None:
        yield Start()
        return
    needed = "model/", ".nextitem/start/", ".nextitem/published", ".nextitem/gated", "verdict.json"
    is_own = _normal(old) == _normal(folder.name)
    with open_folder(folder if is_own else old, needed) as earlier:
        if is_own and not read_record(earlier.model):
            terminal.say(f"{folder.name} holds no model yet. Training from nothing.")
            yield Start()
        else:
            yield _choose_start(earlier, base)


def _normal(folder: PathLike) -> str:
    return str(folder).rstrip("/") if is_url(folder) else os.path.realpath(folder)


def _choose_start(run: RunFolder, base: BasePath | None) -> Start:
    own, parent = read_record(run.model), read_record(run.start)
    if not own:
        raise InputError(f"{run.name} holds no trained model. Leave out --warm-start.")
    undone = {key for path in (base, published_to(run)) if path for key in path.rolled_back()}
    gated = last if (last := last_gated(run)) and last.model_key == own.key else None
    has_parent = bool(parent and parent.key not in undone)
    if own.key in undone:
        problem = "was rolled back"
    elif parent and not has_parent and not (gated and gated.published):
        problem = "comes from a rolled-back one"
    elif gated and gated.decayed:
        problem, has_parent = "fell behind the reference version", False
    elif gated and not gated.published:
        problem = "was not published"
    else:
        return Start(run.model, own, undone, run.start if has_parent else None)
    if has_parent:
        terminal.say(f"The model in {run.name} {problem}. Starting from the one before it.")
        return Start(run.start, parent, undone)
    terminal.say(f"The model in {run.name} {problem}. Training from nothing.")
    return Start(None, own, undone)


def last_gated(folder: RunFolder) -> Gated | None:
    # Release 0.1.0 noted it only in the verdict.
    verdict, noted = Verdict.read(folder.verdict), folder.recall("gated")
    if not noted and verdict and verdict.model_key:
        return Gated(model_key=verdict.model_key, published=bool(verdict.version))
    return Gated.model_validate(noted) if noted else None


def published_to(folder: RunFolder) -> BasePath | None:
    """Return the base path that a run last published to."""
    # Release 0.1.0 noted it only in the verdict, as the user spelled it.
    verdict = Verdict.read(folder.verdict)
    path = folder.recall("published") or (verdict and verdict.base_path)
    return open_base_path(path) if path else None


def adopt(source: Path | None, folder: RunFolder) -> None:
    """Make a model the one that the folder's training starts from, or let it start from nothing."""
    if source is None or not (record := read_record(source)):
        shutil.rmtree(folder.start, ignore_errors=True)
    elif record.key != read_key(folder.start):
        model_folder.copy(source, record, folder.start)


def inherit(start: TrainingRecord | None, given: Values) -> Values:
    """Return `given` with the structure of the starting model, which it may not contradict."""
    structure = {f"model.{n}": getattr(start.settings, n) for n in STRUCTURE} if start else {}
    for key, value in structure.items():
        if given.get(key, value) != value:
            raise InputError(
                f"{key} is {given[key]!r}, but the weights of the warm start need {value!r}. "
                f"Leave out {key}, or train from nothing by leaving out --warm-start."
            )
    return structure | given


def live_manifest(base: BasePath) -> tuple[int | None, Manifest | None]:
    """Return the live version's number and manifest, if there is one."""
    number = base.live()
    return number, None if number is None else base.manifest(number)


def last_seen(model: TrainingRecord | Manifest) -> int:
    """Return the time of the last event that had any part in a model, in microseconds."""
    return microseconds(model.seen_through)


def microseconds(time: str | None) -> int:
    if not time:
        raise InputError(
            "The earlier model was made from a log without times, so new events cannot be told "
            "from those that it has learned. Train from nothing, and publish to a new base path."
        )
    return Input().microseconds(datetime.fromisoformat(time))


def held_out_after(config: Config, *earlier: TrainingRecord | Manifest | None) -> str | None:
    """Return `split.after`: the latest of the user's, and of what the earlier models have seen."""
    times = [last_seen(model) for model in earlier if model]
    if config.split.after:
        times.append(config.input.microseconds(config.split.after))
    epoch = datetime.fromtimestamp(0, UTC)
    return (epoch + max(times) * datetime.resolution).isoformat() if times else None
