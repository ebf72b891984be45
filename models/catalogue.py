"""What a scorer is built from, beside its network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from keras import ops
from numpy.typing import NDArray

from models.events import INPUT_ONLY, TARGET
from models.ranking.features import Weights
from models.ranking.statistics import Statistics
from models.settings import PADDING, RankerWeights
from models.types import Tensor


class Blend(NamedTuple):
    """What the features are counted from, the linear terms' weights, and the ranker's."""

    statistics: Statistics
    weights: Weights
    ranker: RankerWeights | None = None
    kind_rankers: Mapping[
        str, RankerWeights
    ] = {}  # For the kinds of placement that have their own.


@dataclass(frozen=True)
class Catalogue:
    """What scoring needs to know about the period that a model was fitted on."""

    item_intents: NDArray[np.int32]  # [items]
    known_items: NDArray[np.bool_]  # [items] Others are never encoded or recommended.
    known_users: NDArray[np.bool_]  # [users]
    popularity: NDArray[np.float32]  # [items] Shares of recent events; above 0 if known.
    exclude_seen: bool
    blend: Blend | None = None
    # [items] Whose vectors say something about them. By default, those of all known items.
    learned_items: NDArray[np.bool_] | None = None
    available: NDArray[np.bool_] | bool = True  # [items] Others are encoded, but not recommended.
    # The signal of each type of event, by its name, in the order of the indices from 1.
    signals: Mapping[str, int] = field(default_factory=dict)
    ordered: bool = False  # Whether events with equal times are in order, and so no basket.
    # [items] The scores of `trending`; above 0 if known. By default, `popularity`.
    trend: NDArray[np.float32] | None = None

    @property
    def recommendable(self) -> NDArray[np.bool_]:
        return self.known_items & self.available

    @property
    def has_inputs(self) -> bool:
        """Whether some types of event, such as views, are only inputs, and so make no item seen."""
        return INPUT_ONLY in self.signals.values()

    def seen(self, history: Mapping[str, Tensor]) -> Tensor:
        """Return the [B, n] items to leave out of each history's list. n may be 0."""
        items = history["items"]
        # Where events may be views, a history that does not give their types shows nothing as seen.
        if not self.exclude_seen or (self.has_inputs and "signals" not in history):
            return items[:, :0]
        return ops.where(history["signals"] == TARGET, items, PADDING) if self.has_inputs else items
