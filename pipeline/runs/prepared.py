"""A prepared folder with its settings resolved: what every stage after `prepare` starts from."""

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from models.settings import LATER_SETTINGS
from pipeline import weights
from pipeline.config import DATASET_SECTIONS, Config, Values, build_config, flatten
from pipeline.defaults import resolve
from pipeline.evaluation.records import Metrics
from pipeline.runs import lineage, model_folder
from pipeline.runs.folder import RunFolder, digest
from pipeline.runtime import load_tensorflow
from pipeline.training import checkpoints
from preprocessing.dataset import Dataset
from preprocessing.errors import InputError
from preprocessing.events import TARGET
from preprocessing.execution.memory import release_memory
from preprocessing.settings import Columns

if TYPE_CHECKING:
    from models.ranking.scorer import Scorer
    from models.recommender import Recommender
    from pipeline.data.histories import Histories
    from pipeline.data.period import Period

Overrides = Mapping[str, Any] | None


def histories_of(folder: RunFolder, dataset: Dataset) -> "Histories":
    """Return the dataset's events, which the stages of one command load once."""
    load_tensorflow()
    from pipeline.data.histories import Histories

    counted = folder.counted(dataset.summary.digest)
    if "histories" not in counted:
        counted["histories"] = Histories.load(dataset)
    return counted["histories"]


class Prepared:
    """`given` holds the settings that the user chose. `key` is a digest of the model's inputs.

    `todays` is the dataset with the catalogue that an export takes.
    """

    def __init__(
        self, folder: RunFolder, settings: Overrides = None, keep_placements: bool = True
    ) -> None:
        overrides = flatten(settings or {})
        build_config(overrides)
        self.folder, self.dataset = folder, Dataset(folder.dataset)
        self.todays = folder.todays(self.dataset)
        stored = folder.given_values().items()
        kept = {k: v for k, v in stored if keep_placements or not k.startswith("placements.")}
        self.given = given = kept | overrides
        prepared = folder.recall("dataset-settings") or {}
        for key, value in flatten(build_config(given).section(*DATASET_SECTIONS)).items():
            if key in given and value != prepared.get(key):
                raise InputError(
                    f"{key} changes the dataset. Pass it to `nextitem prepare` or `run`."
                )
        self.start = model_folder.read_record(folder.start)
        values = lineage.inherit(self.start, given)
        self.config = resolve(values, self.dataset)
        self.config = self._stored_config(values) or self.config
        self.key = self._key(self.config)

    def _stored_config(self, values: Values) -> Config | None:
        """Return the settings of the folder's model or checkpoint, if `values` still ask for it.

        Another release's rules may have chosen them, and what they began must stay usable.
        """
        chosen = self.folder.recall("defaults") or {}
        chosen = {key: v for key, v in chosen.items() if key.startswith(("model.", "train."))}
        today, later = flatten(self.config.section()), {f"model.{name}" for name in LATER_SETTINGS}
        if not later & chosen.keys():  # Release 0.1.0 chose them.
            today = {key: value for key, value in today.items() if key not in later}
        keys = (
            model_folder.read_key(self.folder.model),
            checkpoints.read_key(self.folder.checkpoint),
        )
        with contextlib.suppress(InputError):  # They may not suit what is now given.
            if self._key(config := build_config(today | chosen | values)) in keys:
                return config
        return None

    def _key(self, config: Config) -> str:
        sections = config.section("model", "train")
        for name in LATER_SETTINGS:  # Keys from before they existed stay the same.
            if not sections["model"][name]:
                del sections["model"][name]
        return digest(self.dataset.summary.digest, sections, self.start and self.start.key)

    def trained(self) -> model_folder.TrainingRecord:
        """Return the record of the stored model, which must be the one asked for."""
        record = model_folder.read_record(self.folder.model)
        if not record or record.key != self.key:
            problem = "a model of other data or settings" if record else "no trained model"
            raise InputError(f"{self.folder.name} holds {problem}. Run `nextitem train` first.")
        return record

    def metrics(self) -> Metrics | None:
        """Return the stored metrics, if they describe the stored weights."""
        metrics, file = Metrics.read(self.folder.metrics), self.trained().files["evaluated"]
        return metrics if metrics and metrics.weights["file"] == f"model/{file}" else None

    def period(self, name: str) -> "Period":
        """Return the period that the "evaluated" or the "refitted" weights learn from."""
        histories = histories_of(self.folder, self.dataset)
        from pipeline.data.period import Period

        counted = self.folder.counted(self.dataset.summary.digest)
        if name not in counted:
            counted[name] = Period(
                self.dataset, histories, "test" if name == "refitted" else "train"
            )
        return counted[name]

    def scorer(self, name: str) -> "Scorer":
        """Return the stored "evaluated" or "refitted" model, as it would be served."""
        return self._scorer(weights.load(self.folder.model, name).fold(), self.period(name))

    def todays_scorer(self) -> "Scorer":
        return self._scorer(*self.todays_model())

    def todays_model(self) -> tuple["Recommender", "Period"]:
        """Return the newest network, folded, and its period, both over today's catalogue."""
        name = self.trained().newest
        if name != "evaluated" and not self.todays.catalogue_digest:
            self.folder.counted(self.dataset.summary.digest).pop("evaluated", None)
            release_memory()
        model, period = weights.load(self.folder.model, name), self.period(name)
        if self.todays.catalogue_digest:
            from models.training.transfer import with_new_items
            from pipeline.data.period import Period

            period = Period(self.todays, period.histories, period.splits[-1])
            # A model's words are those that its training period knew.
            content = self.period("evaluated").content if model.settings.titles else None
            model = with_new_items(model, period, period.sizes.intents, content)
        return model.fold(), period

    def _scorer(self, model: "Recommender", period: "Period") -> "Scorer":
        record = self.trained()
        period = period if record.counts_baskets else period.without_baskets()
        scoring = record.blend, record.ranker, record.kind_rankers
        return period.scorer(model, record.exclude_seen, *scoring)

    def derived_settings(self) -> Values:
        """Return what the data may decide, by the key of the setting that would fix it."""
        summary = self.dataset.summary
        signals = summary.event_signals.items()
        return (
            {
                "train.exclude_seen": self.trained().exclude_seen,
                "model.name": self.config.model.name,
            }
            | {f"columns.{role}": summary.columns.get(role, "") for role in Columns.model_fields}
            | {f"events.targets ({name})": signal == TARGET for name, signal in signals}
        )

    def write_config(self) -> None:
        self.folder.write_config(self.config, self.given)
