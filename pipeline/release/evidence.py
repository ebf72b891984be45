"""Per-user scores as sums that can be pooled over nights, and the tests that read them."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy import special

from pipeline.evaluation.records import Comparison
from preprocessing.arrays import Array
from preprocessing.stored import Record
from serving.manifest import Manifest

POOLED_NIGHTS = 7  # Of comparisons. After as many, a model that is no worse becomes the reference.
USUAL_NIGHTS = 14  # Whose new events show how well a live version usually predicts.
CHANCE = 0.02  # That one test takes noise for a loss. A night makes several, which overlap.
# With fewer users than this, an equal model loses for every one of them more often than `CHANCE`.
MIN_COMPARED = math.ceil(-math.log2(CHANCE))


class Sums(Record):
    """Of one value for each user."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(count=len(values), total=values.sum(), squares=np.square(values).sum())

    @classmethod
    def pooled(cls, parts: Sequence["Sums"]) -> Self:
        return cls(**{name: sum(getattr(x, name) for x in parts) for name in cls.model_fields})

    @property
    def mean(self) -> float:
        return self.total / max(self.count, 1)

    @property
    def deviation(self) -> float:
        return math.sqrt(max(self.squares - self.total * self.mean, 0) / max(self.count - 1, 1))

    def margin(self, count: int | None = None) -> float:
        """Return how far a mean of `count` such values falls short only by `CHANCE`."""
        if self.count < 2:
            return math.inf
        spreads = special.stdtrit(self.count - 1, 1 - CHANCE)
        return float(spreads * self.deviation / math.sqrt(count or self.count))


class Paired(Record):
    """One night's comparison with a rival, for the same users."""

    lead: Sums
    rival: float  # The sum of its scores.

    @classmethod
    def of(cls, model: Array, rival: Array) -> Self:
        return cls(lead=Sums.of(model - rival), rival=rival.sum())


class Loss(NamedTuple):
    """How far a model is below a rival, as a share of the rival's score."""

    share: float
    margin: float  # What chance alone could give.
    nights: int
    users: int

    def is_clear(self, tolerance: float) -> bool:
        return self.share > max(tolerance, self.margin)


def pooled_loss(nights: Sequence[Paired]) -> Loss:
    lead, rival = Sums.pooled([x.lead for x in nights]), sum(x.rival for x in nights)
    if not rival:
        return Loss(0.0, math.inf, len(nights), lead.count)
    margin = lead.margin() if lead.count >= MIN_COMPARED else math.inf
    return Loss(-lead.total / rival, margin * lead.count / rival, len(nights), lead.count)


def worst_loss(nights: Sequence[Paired], tolerance: float) -> Loss:
    """Pool the last night with ever more before it. Return a clear loss, or else that over all."""
    losses = [pooled_loss(nights[-count:]) for count in range(1, len(nights) + 1)]
    return next((loss for loss in losses if loss.is_clear(tolerance)), losses[-1])


class TrackRecord(Record):
    """What a version carries of the nights before it. A rollback brings back the earlier one."""

    # By rival, the nights since the reference was set, oldest first.
    nights: dict[str, list[Paired]] = Field(default_factory=dict)
    predicted: list[Sums] = Field(default_factory=list)  # How live versions did on new events.
    popular_lead: float = 0.0  # The least by which the last model from nothing beat popularity.

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        published = manifest.published
        if published and published.track:
            return cls.model_validate(published.track)
        # The gate of release 0.1.0 kept only its comparison.
        tested = manifest.metrics.get("slices", {}).get("test", {}).get("all")
        found = tested or (published and published.comparison)
        return cls.after_training(Comparison.model_validate(found)) if found else cls()

    @classmethod
    def after_training(cls, tested: Comparison) -> Self:
        """Return the record of a model that has only been scored on its own test events."""
        own, count = tested.ndcg["model"], tested.users
        variance = count * ((own.interval[1] - own.interval[0]) / (2 * 1.96)) ** 2
        usual = Sums(count=count, total=count * own.mean, squares=count * (variance + own.mean**2))
        least = min(tested.lead[name].interval[0] for name in ("popular", "recently_popular"))
        return cls(predicted=[usual], popular_lead=least)

    def with_night(self, tonight: dict[str, Paired]) -> Self:
        nights = {rival: [*self.nights.get(rival, []), own] for rival, own in tonight.items()}
        return self.replace(nights=self.nights | {n: x[-POOLED_NIGHTS:] for n, x in nights.items()})

    def with_predictions(self, days: Sequence[Sums]) -> Self:
        return self.replace(predicted=[*self.predicted, *days][-USUAL_NIGHTS:])

    @property
    def earns_reference(self) -> bool:
        nights = self.nights.get("reference", [])
        return len(nights) >= POOLED_NIGHTS and pooled_loss(nights).share <= 0
