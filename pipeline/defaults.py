"""The settings that the user left out: the papers' own, or rules over the data's statistics."""

from typing import NamedTuple, Self

import numpy as np

from pipeline.config import Config, Values, build_config
from pipeline.training import devices
from preprocessing.dataset import Dataset
from preprocessing.errors import InputError
from preprocessing.settings import WindowSettings

CPU_BATCH, GPU_BATCH = 1600, 12_800  # Targets in a step, on the CPU and on each GPU.

_PAPERS = {
    "model.loss": "binary",
    "model.attributes": False,
    "model.blend": False,
    "train.learning_rate": 1e-3,
    "train.anneal": False,
    "train.weight_decay": 0.0,
    "train.row_updates": False,
    "train.negatives": 1,
    "train.patience": 10,
    "train.epochs": 200,
}
PAPER: dict[str, Values] = {
    "caser": _PAPERS
    | {
        "model.width": 50,
        "model.max_length": 5,
        "model.targets": 3,
        "model.dropout": 0.5,
        "model.user_dropout": 0.01,
        "train.negatives": 3,
        "train.l2": 1e-6,
        "train.batch_size": 512,
        "train.epochs": 50,
    },
    "sasrec": _PAPERS
    | {
        "model.width": 50,
        "model.heads": 1,
        "model.locality": False,
    },
    "cafe": _PAPERS
    | {
        "model.width": 128,
        "model.max_length": 50,
        "model.dropout": 0.3,
        "model.attention_dropout": 0.3,
        "model.intent_blocks": 2,
        "model.intent_weight": 1.0,
    },
}


class TrainingSize(NamedTuple):
    """Of the training period."""

    events: int
    users: int
    items: int
    intents: int

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        counts, summary = dataset.items["train"].to_numpy(), dataset.summary
        return cls(int(counts.sum()), summary.users, int((counts > 0).sum()), summary.intents)


def resolve(given: Values, dataset: Dataset) -> Config:
    """Return the configuration: `given`, over the preset, over the rules."""
    data = TrainingSize.of(dataset)
    given = {"model.name": "cafe" if data.intents > 1 else "sasrec"} | given
    model = build_config(given).model
    if model.name == "cafe" and not data.intents:
        raise InputError(
            "CaFe needs each item's intent, and this dataset has none. Name a category column "
            "with columns.intent or pass a catalogue with --items, or set model.name=sasrec."
        )
    if model.preset == "paper":
        defaults = _paper(model.name, data)
    else:
        defaults = _rules(model.name, data)
        fitting = {"train.batch_size": _batch_size(data, devices.gpu_count())}
        defaults |= _for_batch(defaults, build_config(fitting | given).train.batch_size, data)
    window = dataset.summary.windows.length
    defaults["model.max_length"] = min(defaults["model.max_length"], window)
    if given.get("model.width", 0) % 2:
        defaults["model.heads"] = 1
    config = build_config(defaults | given)
    _check_windows(config, dataset.summary.windows)
    return config


def _is_dense(data: TrainingSize) -> bool:
    return data.events > 50 * data.users


def _has_sessions(data: TrainingSize) -> bool:
    return data.events < 5 * data.users


def _paper(name: str, data: TrainingSize) -> Values:
    if name != "sasrec":
        return dict(PAPER.get(name, _PAPERS | {"model.max_length": 50}))
    # The paper has one length and rate for its dense data set, and another for its sparse ones.
    length, rate = (200, 0.2) if _is_dense(data) else (50, 0.5)
    return PAPER[name] | {
        "model.max_length": length,
        "model.dropout": rate,
        "model.attention_dropout": rate,
        "train.batch_size": 128 * min(length, max(1, data.events // data.users)),
    }


def _rules(name: str, data: TrainingSize) -> Values:
    """Rules chosen on validation data. docs/configuration.md states them."""
    # 1 with up to 16 events an item, falling with their logarithm to 0 at 250.
    sparsity = float(np.interp(np.log10(data.events / max(data.items, 1) + 1), [1.2, 2.4], [1, 0]))
    affordable = int(np.clip((18_000 - 6_000 * sparsity) / np.sqrt(data.events + 1), 3, 60))
    # More epochs would need more dropout, and end no better.
    epochs = min(affordable, round(30 - 15 * sparsity))
    # In few epochs, dropout only slows learning.
    overfitting = sparsity * min(1, affordable / 30) * min(1, epochs / 30)
    batch_size = _batch_size(data, gpus=0)
    values = {
        "model.titles": True,
        "model.events": True,
        "model.ranker": True,
        "model.max_length": 200 if _is_dense(data) else 50,
        "model.cosine_scale": 12.0 if _has_sessions(data) else 0.0,
        "model.dropout": round(0.1 + 0.6 * overfitting, 2),
        "model.attention_dropout": round(0.4 * overfitting, 2),
        "train.epochs": epochs,
        # Decay acts at every step, so at a fixed rate a long run would forget most of its data.
        "train.weight_decay": round(min(0.2, 600 * batch_size / (epochs * data.events + 1)), 4),
    }
    if name == "caser":
        values |= {"model.max_length": 5}
    return values


def _batch_size(data: TrainingSize, gpus: int) -> int:
    """An epoch has 64 steps, or as few as 12 where that is what it takes to fill one GPU."""
    on_cpu = int(np.clip(data.events // 64, 128, CPU_BATCH))
    if not gpus or on_cpu < CPU_BATCH:
        return on_cpu
    return max(min(GPU_BATCH, data.events // 12), min(gpus * GPU_BATCH, data.events // 64))


def _for_batch(rules: Values, batch_size: int, data: TrainingSize) -> Values:
    """Return the rules for a batch. A larger one takes fewer steps, so each must do more."""
    growth = max(1, batch_size / CPU_BATCH)
    per_step = min(growth, GPU_BATCH / CPU_BATCH) ** (2 / 3)  # No higher rate has been tried.
    return {
        "train.batch_size": batch_size,
        "train.epochs": round(rules["train.epochs"] * growth ** (1 / 3)),
        "train.learning_rate": round(Config().train.learning_rate * per_step, 5),
        "train.negatives": int(np.clip(data.items, 16, 4 * round(128 * per_step))),
        # The decay of the whole run, which is rate · decay · steps, stays the same.
        "train.weight_decay": round(rules["train.weight_decay"] * growth ** (2 / 3) / per_step, 4),
    }


def _check_windows(config: Config, windows: WindowSettings) -> None:
    for key, needed, window_key in (
        ("max_length", config.model.max_length, "length"),
        ("targets", config.model.targets - 1, "lookahead"),
    ):
        if needed > getattr(windows, window_key):
            raise InputError(
                f"model.{key} = {getattr(config.model, key)} needs longer windows than the "
                f"dataset has. Prepare it with --set windows.{window_key}={needed}."
            )
