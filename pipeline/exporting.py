"""Hands a run's weights, vocabularies and facts to the SavedModel writer."""

from typing import Any

import numpy as np

from pipeline import weights
from pipeline.blending import catalogue_of
from pipeline.config import Config
from pipeline.period import Period
from pipeline.run_folder import RunFolder
from preprocessing.dataset import FIRST_INDEX
from serving.export import Vocabularies, export_model

SAMPLE_USERS = 1024


def export_weights(
    folder: RunFolder,
    period: Period,
    config: Config,
    record: dict[str, Any],
    name: str,
    metrics: dict[str, Any],
) -> str:
    """Export the weights called `name`, which were fitted on `period`. Return the new folder."""
    dataset = period.dataset
    tables = dataset.users, dataset.items, dataset.intents
    users = np.arange(period.sizes.users, dtype=np.int32)[FIRST_INDEX:][:SAMPLE_USERS]
    manifest = {
        "settings": config.section(),
        "fingerprint": dataset.summary["fingerprint"],
        "weights": name,
        "trained_through": record["trained_through"][name],
        "metrics": {key: value for key, value in metrics.items() if key != "training"},
    }
    return export_model(
        weights.load(folder.model, name),
        catalogue_of(period, record["exclude_seen"], record["blend"]),
        Vocabularies(*(table["id"].to_pylist() for table in tables)),
        str(folder.export),
        config.export,
        manifest=manifest,
        sample=(users, period.histories.padded(users)),
    )
