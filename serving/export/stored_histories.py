"""Users' events inside an export, so that an id alone is enough for `placement`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from models.ranking.filters import among
from models.settings import PADDING, UNKNOWN
from models.types import Array, Tensor
from serving.export.event_inputs import RequestEvents
from serving.export.vocabularies import Vocabulary


class UserEvents(NamedTuple):
    """The users' events end to end, each user's oldest first."""

    users: Sequence[str]
    lengths: Array  # [users]
    events: RequestEvents  # [events] each.


class StoredHistories:
    """An event takes ten bytes: its item, its type, and its time, which may be up to 2106."""

    def __init__(self, stored: UserEvents) -> None:
        self.users = Vocabulary("stored_users", ["", "", *stored.users])
        items, types, seconds = stored.events
        seconds = np.where((seconds > 0) & (seconds < 2**32), seconds, 0)
        columns = items.astype(np.int32), types.astype(np.int16), seconds.astype(np.uint32)
        with tf.device("CPU"):  # Place 0 is padding, and users 0 and 1 have no events.
            self._columns = [tf.Variable(np.pad(x, (1, 0)), trainable=False) for x in columns]
            bounds = 1 + np.pad(np.cumsum(stored.lengths, dtype=np.int64), (UNKNOWN + 2, 0))
            self._bounds = tf.Variable(bounds, trainable=False)

    def longest(self, users: Tensor) -> Tensor:
        """Return the most events that one of the [B] `users`, given as indices, has."""
        return tf.reduce_max(tf.gather(self._bounds, users + 1) - tf.gather(self._bounds, users))

    def before(self, users: Tensor, sent: RequestEvents) -> RequestEvents:
        """Return each user's stored events, and then the `sent` ones.

        One that is sent again, with the same item and time, counts once.
        """
        starts, ends = (tf.gather(self._bounds, users + n)[:, None] for n in (0, 1))
        places = ends - tf.range(self.longest(users), 0, -1, tf.int64)
        places = tf.where(places >= starts, places, 0)
        stored = (tf.gather(column, places) for column in self._columns)
        items, types, seconds = (
            tf.concat([tf.cast(old, new.dtype), new], axis=1)
            for old, new in zip(stored, sent, strict=True)
        )
        # A time is under 2³⁷ seconds. Keys of events with an unknown time match nothing.
        keys = tf.cast(items, tf.int64) * 2**37 + seconds
        numbers = tf.reshape(tf.unique(tf.reshape(keys, [-1])).idx, tf.shape(keys)) + UNKNOWN + 1
        numbers, width = tf.where(seconds > 0, numbers, PADDING), tf.shape(places)[1]
        resent = among(numbers, numbers[:, width:]) & (tf.range(tf.shape(keys)[1]) < width)
        return RequestEvents(tf.where(resent, PADDING, items), types, seconds)
