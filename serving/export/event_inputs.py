"""A request's types and times, as the fields of its events."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from models.events import INPUT_ONLY, NEGATIVE, TARGET
from models.settings import PADDING, UNKNOWN
from models.types import Tensor
from serving.export.vocabularies import Vocabulary

_MAX_SECONDS = 10**11  # A later time is in milliseconds, or nonsense.


class RequestEvents(NamedTuple):
    """Arrays of one shape. A type or a time of 0 is unknown."""

    items: Tensor
    types: Tensor  # Indices from 1, in the order of the signals.
    seconds: Tensor


class EventInputs:
    """`signals` has what each type of event means, by its name, in the order of the indices."""

    def __init__(self, signals: Mapping[str, int]) -> None:
        self.types = Vocabulary("types", ["", "", *signals])
        # Where some types are only inputs, an event of unknown type may be one of them.
        unknown = INPUT_ONLY if INPUT_ONLY in signals.values() else TARGET
        self._signals = np.array([unknown, *signals.values()], np.int32)

    def read(self, items: Tensor, types: Tensor, times: Tensor) -> RequestEvents:
        """Return a request's [B, n] events. Impossible times become unknown."""
        indices = tf.maximum(self.types.indices(tf.strings.lower(types, "utf-8")) - UNKNOWN, 0)
        seconds = times * tf.cast((times > 0) & (times < _MAX_SECONDS), tf.int64)
        return RequestEvents(
            items, _as_wide_as(items, indices, "types"), _as_wide_as(items, seconds, "times")
        )

    def fields(self, events: RequestEvents) -> dict[str, Tensor]:
        """Return the history that the scorer reads. Negative events become padding."""
        signals = tf.gather(self._signals, events.types)
        return {
            "items": tf.where(signals == NEGATIVE, PADDING, events.items),
            "types": events.types,
            "signals": signals,
            "times": events.seconds * 10**6,
        }


def _as_wide_as(items: Tensor, values: Tensor, name: str) -> Tensor:
    """Return zeros for an input with no columns. Refuse any other width but the history's."""
    width, given = tf.shape(items)[1], tf.shape(values)[1]
    message = f"{name} needs as many columns as history, or none. Theirs are:"
    check = tf.raw_ops.Assert(
        condition=(given == width) | (given == 0), data=[tf.constant(message), given, width]
    )
    with tf.control_dependencies([check]):
        return tf.pad(values, ((0, 0), (0, width - given)))
