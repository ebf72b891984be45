"""The models that a run follows: the one it starts from, and the one that is live.

What either has learned cannot be held out, so they decide where the new run's validation starts.
"""

import contextlib
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from models.settings import STRUCTURE
from pipeline import console, weights
from pipeline.config import Config, Values
from pipeline.files import PathLike, read_json
from pipeline.run_folder import RunFolder, open_folder
from preprocessing.errors import InputError
from preprocessing.settings import Input
from serving.publishing import BasePath

Facts = dict[str, Any]  # A model's record, or an export's manifest.


@contextlib.contextmanager
def starting_model(old: PathLike | None, folder: RunFolder) -> Iterator[Path | None]:
    """Give the model folder that a warm start from the run `old` begins with."""
    if old is None:
        yield None
        return
    needed = "model/", ".nextitem/start/", "verdict.json"
    with open_folder(folder if str(old) == folder.name else old, needed) as earlier:
        record = weights.read_record(earlier.model)
        verdict = read_json(earlier.verdict) if earlier.verdict.exists() else {}
        refused = verdict.get("model_key") == record.get("key") and not verdict.get("version")
        if refused and weights.read_record(earlier.start):
            console.say(
                f"{earlier.name} was not published. Starting from the model that it started from."
            )
            yield earlier.start
        elif record:
            yield earlier.model
        else:
            raise InputError(f"{earlier.name} holds no trained model. Leave out --warm-start.")


def adopt(source: Path | None, folder: RunFolder) -> None:
    """Make a model the one that the folder's training starts from, or let it start from nothing."""
    if source is None:
        shutil.rmtree(folder.start, ignore_errors=True)
    elif weights.read_record(source)["key"] != weights.read_record(folder.start).get("key"):
        weights.copy(source, folder.start)


def inherit(start: Facts, given: Values) -> Values:
    """Return `given` with the structure of the starting model, which it may not contradict."""
    structure = {f"model.{name}": start["settings"][name] for name in STRUCTURE} if start else {}
    for key, value in structure.items():
        if given.get(key, value) != value:
            raise InputError(
                f"{key} is {given[key]!r}, but the weights of the warm start need {value!r}. "
                f"Leave out {key}, or train from nothing by leaving out --warm-start."
            )
    return structure | given


def live_manifest(base: BasePath) -> tuple[int | None, Facts]:
    """Return the live version's number and manifest, if there is one."""
    number = base.live()
    return number, {} if number is None else base.manifest(number)


def seen_microseconds(facts: Facts) -> int:
    """Return the time of the last event that had any part in a model."""
    if not facts.get("seen_through"):
        raise InputError(
            "The earlier model was made from a log without times, so new events cannot be told "
            "from those that it has learned. Train from nothing, and publish to a new base path."
        )
    return microseconds(facts["seen_through"])


def microseconds(time: str) -> int:
    return Input().microseconds(datetime.fromisoformat(time))


def held_out_after(config: Config, *earlier: Facts) -> str | None:
    """Return `split.after`: the latest of the user's, and of what the earlier models have seen."""
    times = [seen_microseconds(facts) for facts in earlier if facts]
    if config.split.after:
        times.append(config.input.microseconds(config.split.after))
    epoch = datetime.fromtimestamp(0, UTC)
    return (epoch + max(times) * datetime.resolution).isoformat() if times else None
