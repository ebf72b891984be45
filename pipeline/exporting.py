"""Hands a run's weights, vocabularies and facts to the SavedModel writer."""

from typing import Any

import numpy as np

from pipeline import weights
from pipeline.blending import catalogue_of
from pipeline.gate import describe_data
from pipeline.prepared import Prepared
from preprocessing.dataset import FIRST_INDEX
from serving.export import Vocabularies, export_model

SAMPLE_USERS = 1024


def export_weights(job: Prepared, record: dict[str, Any], metrics: dict[str, Any]) -> str:
    """Export the newest weights, with the counts of their period. Return the new folder."""
    dataset, name = job.dataset, weights.newest(record)
    period = job.period("test" if name == "refitted" else "train")
    catalogue = catalogue_of(period, record["exclude_seen"], record["blend"])
    tables = dataset.users, dataset.items, dataset.intents
    users = np.arange(period.sizes.users, dtype=np.int32)[FIRST_INDEX:][:SAMPLE_USERS]
    manifest = {
        "settings": job.config.section(),
        "fingerprint": dataset.summary["fingerprint"],
        "model_key": record["key"],
        "weights": name,
        "trained_through": record["trained_through"][name],
        "seen_through": record["seen_through"],
        "exclude_seen": record["exclude_seen"],
        "data": describe_data(dataset, catalogue.known_items),
        "metrics": {key: value for key, value in metrics.items() if key != "training"},
    }
    return export_model(
        weights.load(job.folder.model, name),
        catalogue,
        Vocabularies(*(table["id"].to_pylist() for table in tables)),
        str(job.folder.export),
        job.config.export,
        manifest=manifest,
        sample=(users, period.histories.padded(users)),
    )
