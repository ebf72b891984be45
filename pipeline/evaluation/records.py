"""metrics.json, and the comparisons in it. docs/evaluation.md describes each key."""

from typing import Any

from pydantic import Field

from pipeline.runs.model_folder import TrainingLog
from preprocessing.stored import Record, VersionedRecord

METRIC = "ndcg@10"  # What chooses the epoch, compares rankers and decides the gate.
Means = dict[str, float]  # By the metric's name.


class Estimate(Record):
    """A mean over users, and its 95% interval."""

    mean: float
    interval: tuple[float, float]


class Comparison(Record):
    """Each ranker's NDCG@10 for the same users, and the model's lead over each of the others."""

    users: int
    ndcg: dict[str, Estimate] = Field(validation_alias=METRIC, serialization_alias=METRIC)
    lead: dict[str, Estimate]
    best_baseline: str | None


class PlacementMetrics(Record):
    """One kind of placement on the test cases of its own question."""

    cases: int
    means: dict[str, Means]  # By the ranker's name.
    comparison: Comparison


class Metrics(VersionedRecord):
    KIND = "metrics"
    REMEDY = "Delete it, and run `nextitem evaluate` again."

    protocol: dict[str, Any]
    validation: dict[str, Means]  # By the ranker's name.
    test: dict[str, Means]
    cold_start: dict[str, Means]  # By split.
    slices: dict[str, dict[str, Comparison]]  # By split, and then by the slice's name.
    placements: dict[str, PlacementMetrics] = Field(default_factory=dict)  # By kind.
    weights: dict[str, str | None] = Field(default_factory=dict)
    training: TrainingLog | None = None
