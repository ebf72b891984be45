"""The configuration: every package's settings, read from TOML and `--set`."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt, ValidationError

from models.settings import KINDS, ModelSettings
from preprocessing.errors import InputError
from preprocessing.settings import Days, Section, Settings
from serving.settings import ExportSettings, PlacementSettings

# Values by dotted key, such as {"model.width": 64}.
Values = dict[str, Any]


class TrainSettings(Section):
    """The `train` section. docs/configuration.md describes each key."""

    epochs: int = Field(60, ge=1)
    batch_size: int = Field(1600, ge=1)
    negatives: int = Field(512, ge=1)
    negative_power: float = Field(0.5, ge=0, le=1)
    learning_rate: float = Field(4e-3, gt=0, allow_inf_nan=False)
    anneal: bool = True
    weight_decay: float = Field(0.2, ge=0, allow_inf_nan=False)
    l2: float = Field(0.0, ge=0, allow_inf_nan=False)
    clip_norm: float = Field(0.0, ge=0, allow_inf_nan=False)
    row_updates: bool = True
    patience: int = Field(4, ge=1)
    exclude_seen: bool | Literal["auto"] = "auto"
    precision: Literal["auto", "float32", "mixed_bfloat16"] = "auto"
    seed: int = Field(0, ge=0, lt=2**32)
    refit: bool = True
    warm_epochs_share: float = Field(0.15, gt=0, le=1)
    warm_replay_share: float = Field(0.2, gt=0, le=1)
    warm_rate_share: float = Field(0.25, gt=0, le=1)


class EvaluateSettings(Section):
    """The `evaluate` section."""

    cutoffs: tuple[PositiveInt, ...] = Field((1, 5, 10, 20), min_length=1)
    max_users: int = Field(50_000, ge=1)


class PublishSettings(Section):
    """The `publish` section. docs/daily.md describes each key."""

    tolerance: float = Field(0.05, ge=0, le=1)
    min_users: int = Field(200, ge=1)
    min_hits: int = Field(20, ge=0)
    max_lead_lost: float = Field(0.5, ge=0, le=1)
    max_rows_lost: float = Field(0.2, ge=0, le=1)
    max_rows_gained: float = Field(1.0, ge=0, allow_inf_nan=False)
    max_rejected_rise: float = Field(0.01, ge=0, le=1)
    max_items_lost: float = Field(0.2, ge=0, le=1)
    max_items_gained: float = Field(0.5, ge=0, allow_inf_nan=False)
    max_sales_lost: float = Field(0.3, ge=0, le=1)
    min_overlap: float = Field(0.3, ge=0, le=1)
    require_lead: bool = True
    accept_days: Days | None = None
    keep: int = Field(5, ge=2)


class Config(Settings):
    """All settings."""

    model: ModelSettings = Field(default_factory=ModelSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    evaluate: EvaluateSettings = Field(default_factory=EvaluateSettings)
    export: ExportSettings = Field(default_factory=ExportSettings)
    publish: PublishSettings = Field(default_factory=PublishSettings)
    placements: dict[str, PlacementSettings] = Field(default_factory=dict)

    @property
    def all_placements(self) -> dict[str, PlacementSettings]:
        """One of each kind under the kind's name, and those that the settings add."""
        return {str(kind): PlacementSettings(kind=kind) for kind in KINDS} | self.placements

    def section(self, *names: str) -> dict[str, Any]:
        """Return sections as plain data; all of them if none is named."""
        return self.model_dump(mode="json", exclude_none=True, include=set(names) or None)


# Each run folder of release 0.1.0 has these keys in its config.toml.
_MOVED = {"publish.max_hours_ahead": "input.max_hours_ahead"}
DATASET_SECTIONS = tuple(Settings.model_fields)


def flatten(sections: Mapping[str, Any]) -> Values:
    """Turn nested tables into dotted keys."""
    values: Values = {}
    for name, value in sections.items():
        if isinstance(value, Mapping):
            values |= {f"{name}.{key}": inner for key, inner in flatten(value).items()}
        else:
            values[name] = value
    return values


def read_values(file: str | Path | None, assignments: Iterable[str] = ()) -> Values:
    """Return the values of a TOML file, overridden by KEY=VALUE assignments."""
    values: Values = {}
    if file is not None:
        try:
            values = flatten(tomllib.loads(Path(file).read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
        except ValueError as error:
            raise InputError(f"{file} is not valid TOML in UTF-8: {error}.") from None
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write --set KEY=VALUE.")
        try:
            values[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key.strip()] = text
    return flatten(values)


def build_config(values: Values) -> Config:
    """Validate dotted values, and fill in the rest."""
    keys = list(flatten(Config().model_dump()))
    sections: dict[str, dict[str, Any]] = {}
    values = {_MOVED.get(key, key): value for key, value in values.items()}
    for key, value in values.items():
        if key.partition(".")[0] == "placements":
            _add_to_placement(sections.setdefault("placements", {}), key, value)
        elif key in keys:
            section, name = key.split(".")
            sections.setdefault(section, {})[name] = value
        else:
            raise InputError(f"There is no setting {key}. Did you mean {_nearest(key, keys)}?")
    for name, placement in sections.get("placements", {}).items():
        _check_kind(name, placement)
    try:
        return Config.model_validate(sections)
    except ValidationError as error:
        problem = error.errors()[0]
        path = list(map(str, problem["loc"]))
        key = next((k for n in (4, 3, 2) if (k := ".".join(path[:n])) in values), "")
        subject = f"{key} cannot be {values[key]!r}: " if key else ""
        inner = f" ({path[-1]})" if path[:1] == ["placements"] and len(path) > 4 else ""
        reason = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{subject}{reason}{inner}.") from None


def _add_to_placement(placements: dict[str, Any], key: str, value: Any) -> None:
    """`key` is placements.NAME.FIELD, or placements.NAME.max_per.COLUMN."""
    _, name, field, column = [*key.split(".", 3), "", "", ""][:4]
    if not re.fullmatch(r"[\w-]+", name):
        raise InputError(f"{key} names no placement. A name has only letters, digits, _ and -.")
    if field not in PlacementSettings.model_fields or bool(column) != (field == "max_per"):
        raise InputError(
            f"There is no setting {key}. A placement has kind, where, "
            'max_per = {intent = 2} and boost = [{where = "price > 50", factor = 1.5}].'
        )
    own = placements.setdefault(name, {})
    own[field] = own.get(field, {}) | {column: value} if column else value


def _check_kind(name: str, placement: dict[str, Any]) -> None:
    if name in KINDS and placement.setdefault("kind", name) != name:
        raise InputError(f"placements.{name} is always of the kind {name}. Choose another name.")
    if "kind" not in placement:
        raise InputError(f"placements.{name} needs a kind: one of {', '.join(KINDS)}.")


def _nearest(key: str, keys: list[str]) -> str:
    same_name = [known for known in keys if known.split(".")[1] == key.split(".")[-1]]
    return difflib.get_close_matches(key, same_name or keys, n=1, cutoff=0)[0]
