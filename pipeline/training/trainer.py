"""Fits a model on the training period, then refits it on every event."""

import functools
import gc
import math
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from models.recommender import Recommender, create_model
from models.settings import ModelSettings
from models.training.optimizer import RowwiseAdam
from pipeline import terminal
from pipeline.config import Config
from pipeline.data.cases import CaseLimit, choose_cases
from pipeline.data.period import Period
from pipeline.evaluation.rankers import model_ranker
from pipeline.evaluation.records import METRIC
from pipeline.runs.model_folder import TrainingLog, TrainingRecord, read_record
from pipeline.training import devices
from pipeline.training.batches import Batches
from pipeline.training.callbacks import TrainingMonitor, Validation
from pipeline.training.checkpoints import Checkpoint
from pipeline.training.scoring import Scoring, fit_scoring
from pipeline.training.warm_start import WarmStart
from preprocessing.arrays import Array
from preprocessing.execution.memory import release_memory

# Of the epochs that led to the best weights. The held-out events are a fifth of all.
REFIT_SHARE = 0.2


def new_model(period: Period, config: Config) -> Recommender:
    attributes = period.known_attributes if config.model.attributes else {}
    sizes = tuple((name, int(values.max()) + 1) for name, values in attributes.items())
    words = period.content.words if config.model.titles and period.content else None
    word_sizes = (words.table_size, words.ids.shape[1]) if words else (0, 0)
    keras.utils.set_random_seed(config.train.seed)
    model = create_model(config.model, period.sizes._replace(attributes=sizes, words=word_sizes))
    for table in model.item_tables:
        table.set_parts(attributes, words, trained=period.counts > 0)
    # Where a history also holds views, most of its items can still be recommended.
    model.excludes_seen = period.excludes_seen(config.train.exclude_seen) and not period.has_inputs
    return model


def compile_model(period: Period, config: Config) -> Recommender:
    """Return a new model with its optimizer, mirrored over the devices."""
    settings, policy = config.train, keras.config.dtype_policy()
    keras.config.set_dtype_policy(devices.precision(settings.precision))
    try:
        with devices.strategy().scope():
            model = new_model(period, config)
            optimizer = RowwiseAdam(
                settings.learning_rate,
                model.tables if settings.row_updates and config.model.loss != "softmax" else (),
                decay=settings.weight_decay,
                l2=settings.l2,
                anneal=settings.anneal,
                global_clipnorm=settings.clip_norm or None,
            )
            optimizer.build(model.trainable_weights)
            model.compile(optimizer=optimizer)
    finally:
        keras.config.set_dtype_policy(policy)
    return model


class Stop(keras.callbacks.Callback):
    """Ends `fit` at the optimizer's last step, which early stopping may move."""

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step, last_step = self.model.optimizer.progress()
        self.model.stop_training |= step >= last_step


def fit(model: Recommender, batches: Batches, *callbacks: keras.callbacks.Callback) -> None:
    """Train from the optimizer's step to its last step."""
    step, last_step = model.optimizer.progress()
    if step < last_step:
        dataset = model.distribute_strategy.distribute_datasets_from_function(
            functools.partial(batches.dataset, step)
        )
        # To Keras this is one long epoch, so that a run can resume in the middle of one of ours.
        model.fit(
            dataset,
            steps_per_epoch=last_step - step,  # More than enough calls: `Stop` ends it.
            callbacks=[*callbacks, Stop()],
            shuffle=False,
            verbose=0,
        )
        gc.collect()  # Stops the input's threads now: they call Python, which they cannot at exit.


class Training:
    """One run, which resumes from `checkpoint` if that was written for the same `key`.

    `period` is the training split's. `start` is a model folder whose weights it begins with.
    """

    def __init__(
        self,
        period: Period,
        config: Config,
        checkpoint: Path,
        key: str,
        start: Path | None = None,
    ) -> None:
        record = start and read_record(start)
        self.warm = WarmStart(start, record, period.dataset, config) if start and record else None
        config = self.warm.config if self.warm else config
        self.settings, self.chief, self.key = config.train, devices.role()[1], key
        self.period = period
        self.model = compile_model(self.period, config)
        self.exclude_seen = self.period.excludes_seen(config.train.exclude_seen)
        self.carried = self.warm.carry(self.model, self.period) if self.warm else None
        # In float32 and on one device, for validation and for saving.
        self.copy = self.model.from_config(self.model.get_config()).fold()
        limit = CaseLimit.for_training(self.period.sizes.items)
        self.cases = choose_cases(self.period.histories, "validation", limit)
        variables = [*self.model.weights, *self.model.optimizer.variables]
        self.checkpoint = Checkpoint(checkpoint, key, variables, self.chief)
        self.state = self.checkpoint.restore()

    def run(
        self, logs: Path, *callbacks: keras.callbacks.Callback
    ) -> tuple[TrainingRecord, dict[str, list[Array]]]:
        """Train, with TensorBoard's files in `logs`. Return the record, and weights by name.

        Afterwards only the `copy` of the model is left.
        """
        state, period, settings = self.state, self.period, self.model.settings
        self.logs, self.callbacks = logs, callbacks
        terminal.say(f"Training on {devices.describe()}, in {self.model.dtype_policy.name}.")
        targets_per_epoch = self._fit()
        weights, through = {"evaluated": state.best_weights}, {"evaluated": period.last_time}
        # Validation events choose the epoch and the blend, so the model has seen them too.
        seen = Period(
            period.dataset, period.histories, "test" if self.settings.refit else "validation"
        )
        seen_through = seen.last_time
        if self.settings.refit:
            weights["refitted"], through["refitted"] = self._refit(seen), seen_through
        log, scoring = self._log(targets_per_epoch), Scoring()
        del seen, self.model, self.checkpoint  # Fitting the scoring needs their memory.
        release_memory()
        if settings.blend:
            network, earlier = (
                self.folded(state.best_weights),
                self.warm.record if self.warm else None,
            )
            scoring = fit_scoring(network, period, self.exclude_seen, earlier)
        files = {name: f"{name}-{self.key[:8]}.keras" for name in weights}
        record = TrainingRecord(
            key=self.key,
            files=files | {name: f"{name}-{self.key[:8]}.parquet" for name in ("ids", "events")},
            exclude_seen=self.exclude_seen,
            **scoring._asdict(),
            settings=ModelSettings(**settings.model_dump()),
            trained_through=through,
            seen_through=seen_through,
            training=log,
        )
        return record, weights

    def folded(self, weights: list[Array]) -> Recommender:
        """Return the copy of the model, with these weights, ready to score."""
        self.copy.set_weights(weights)
        return self.copy.fold()

    def _fit(self) -> int:
        """Learn the training split, unless that is done. Return an epoch's number of targets."""
        state, batches = self.state, self._batches(self.period)
        if state.phase == "fit":
            self._phase("Training", batches, self.settings.epochs, self._validation(batches))
            if not state.best_weights:
                state.best_weights, state.best_epoch = self.model.get_weights(), len(state.epochs)
        return batches.targets_per_epoch

    def _refit(self, whole: Period) -> list[Array]:
        """Go on from the best weights over all events, and return the weights."""
        if self.state.phase == "fit":
            self.state.phase = "refit"
            self.model.set_weights(self.state.best_weights)
            self.model.optimizer.reset()
        epochs = math.ceil(REFIT_SHARE * self.state.best_epoch)
        self._phase("Refitting", self._batches(whole), epochs, None)
        return self.model.get_weights()

    def _log(self, targets_per_epoch: int) -> TrainingLog:
        model, state = self.model, self.state
        return TrainingLog(
            model=model.settings.name,
            seconds=sum(state.seconds.values()),
            refit_seconds=state.seconds.get("refit", 0.0),
            targets_per_second=targets_per_epoch * len(state.epochs) / state.seconds["fit"],
            replicas=model.distribute_strategy.num_replicas_in_sync,
            devices=devices.names(),
            precision=model.dtype_policy.name,
            best_epoch=state.best_epoch,
            epochs=state.epochs,
            warm_start=self.carried,
        )

    def _batches(self, period: Period) -> Batches:
        focus = self.warm.focus(period) if self.warm else None
        return Batches(period, self.model, self.settings, focus)

    def _phase(
        self, title: str, batches: Batches, epochs: int, validation: Validation | None
    ) -> None:
        if not self.model.optimizer.progress()[0]:
            self.model.optimizer.plan(epochs, batches.steps_per_epoch)
        writer = (
            tf.summary.create_file_writer(str(self.logs))
            if self.chief
            else tf.summary.create_noop_writer()
        )
        with terminal.progress(title) as update:
            monitor = TrainingMonitor(
                self.state, self.checkpoint, batches.steps_per_epoch, validation, writer, update
            )
            with monitor.saving_on_signals():
                fit(self.model, batches, monitor, *self.callbacks)
        writer.close()

    def _validation(self, batches: Batches) -> Validation | None:
        """Validate on a fixed sample, seldom enough to take about a tenth of the time."""
        period, strategy = self.period, self.model.distribute_strategy
        items, cases = period.sizes.items, self.cases
        if not len(cases):
            terminal.say("No validation event has a history, so training will not stop early.")
            return None
        ranker = model_ranker(period.scorer(self.copy, self.exclude_seen))

        def ndcg() -> float:
            self.folded(self.model.get_weights())
            value = ranker(cases).means()[METRIC]
            # Workers must agree to the last bit, or one would stop and the others wait for it.
            return float(strategy.reduce("MEAN", strategy.run(tf.identity, (value,)), axis=None))

        # Training on one target costs about as much as 3,000 scores, or encoding 3 items.
        encoded = cases.lengths.clip(max=self.model.settings.max_length).sum()
        cost = len(cases) * items / 3000 + encoded / 3
        every = min(math.ceil(10 * cost / batches.targets_per_epoch), self.settings.epochs // 5)
        return Validation(ndcg, max(every, 1), self.settings.patience)
