"""`nextitem tune`: a search over models and settings that sees validation events only."""

import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import optuna
from optuna.storages.journal import JournalFileBackend

from models.settings import MODELS
from pipeline import terminal
from pipeline.config import Values
from pipeline.data.period import Period
from pipeline.defaults import resolve
from pipeline.evaluation.rankers import model_ranker
from pipeline.training.trainer import Training
from preprocessing.errors import InputError

Choice = optuna.distributions.CategoricalDistribution
Between = optuna.distributions.FloatDistribution

SHARED = {
    "model.width": Choice([32, 64, 128]),
    "model.dropout": Between(0.0, 0.7),
    "train.learning_rate": Between(5e-4, 1e-2, log=True),
    "train.weight_decay": Between(0.01, 1.0, log=True),
    "train.negative_power": Between(0.0, 1.0),
}
ATTENTION: Values = {
    "model.blocks": Choice([1, 2, 3]),
    "model.attention_dropout": Between(0.0, 0.5),
}
OWN: dict[str, Values] = {
    "sasrec": ATTENTION,
    "cafe": ATTENTION | {"model.intent_weight": Between(0.01, 1.0, log=True)},
    "caser": {"model.user_dropout": Between(0.0, 1.0)},
}


class Pruning(keras.callbacks.Callback):
    """Ends a trial that lags behind the others, or that the time has run out for."""

    def __init__(self, trial: optuna.Trial, training: Training, deadline: float) -> None:
        super().__init__()
        self.trial, self.training, self.deadline, self.tenth = trial, training, deadline, 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if time.monotonic() > self.deadline:
            raise TimeoutError
        state = self.training.state
        tenth = 10 * len(state.epochs) // self.training.settings.epochs
        if tenth > self.tenth and state.best_epoch:
            self.tenth = tenth
            self.trial.report(state.best_ndcg, tenth)
            if self.trial.should_prune():
                raise optuna.TrialPruned


def search(period: Period, fixed: Values, journal: Path, name: str, seconds: float) -> optuna.Study:
    """Add trials to the study `name` for about `seconds`. Keys in `fixed` are not searched."""
    deadline = time.monotonic() + seconds
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    backend = JournalFileBackend(str(journal))
    study = optuna.create_study(
        storage=optuna.storages.JournalStorage(backend),
        study_name=name,
        direction="maximize",
        load_if_exists=True,
        # While the rate is level, a high one looks worse than it will end, so wait past half-way.
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=6),
    )
    study.sampler = optuna.samplers.TPESampler(n_startup_trials=6, seed=len(study.trials))
    names = [name for name in MODELS if name != "cafe" or period.dataset.summary.intents]
    names = [fixed["model.name"]] if "model.name" in fixed else names
    while time.monotonic() < deadline:
        _one_trial(study, period, fixed, names, deadline)
    return study


def _one_trial(
    study: optuna.Study, period: Period, fixed: Values, names: list[str], deadline: float
) -> None:
    """Each model's defaults come first, so that the result is never worse than they are."""
    ended = [trial for trial in study.trials if "value" in trial.user_attrs]
    if untried := names[len(ended) :]:
        trial, values = study.ask(), {"model.name": untried[0]}
    else:
        trial = study.ask({"model.name": Choice(names)})
        space = SHARED | OWN.get(trial.params["model.name"], {})
        values = trial.params | {
            k: _suggest(trial, k, d) for k, d in space.items() if k not in fixed
        }
    trial.set_user_attr("values", values)
    try:
        ndcg = _train(trial, period, fixed | values, deadline)
    except TimeoutError:
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return
    except (optuna.TrialPruned, FloatingPointError):
        ndcg = None
    trial.set_user_attr("value", ndcg)
    study.tell(trial, ndcg, optuna.trial.TrialState.PRUNED if ndcg is None else None)
    outcome = "pruned" if ndcg is None else f"validation NDCG@10 {ndcg:.4f}"
    terminal.say(f"Trial {trial.number}, {values['model.name']}: {outcome}")


def _suggest(trial: optuna.Trial, key: str, values: Any) -> Any:
    if isinstance(values, Choice):
        return trial.suggest_categorical(key, values.choices)
    return round(trial.suggest_float(key, values.low, values.high, log=values.log), 5)


def _train(trial: optuna.Trial, period: Period, values: Values, deadline: float) -> float:
    keras.backend.clear_session()
    # A ranker trains on the validation events, so they could not judge it.
    config = resolve(values | {"train.refit": False, "model.ranker": False}, period.dataset)
    with tempfile.TemporaryDirectory() as scratch:
        training = Training(period, config, Path(scratch, "checkpoint.npz"), "trial")
        if not len(training.cases):
            raise InputError("Tuning needs validation events. Use a longer log or another split.")
        record, weights = training.run(Path(scratch), Pruning(trial, training, deadline))
    model = training.folded(weights["evaluated"])
    scorer = period.scorer(model, record.exclude_seen, record.blend)
    return model_ranker(scorer)(training.cases).means()["ndcg@10"]
