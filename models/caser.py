"""Caser (Tang and Wang, "Personalized Top-N Sequential Recommendation via Convolutional Sequence
Embedding", WSDM 2018)."""

from typing import Any

import keras
from keras import ops

from models.indexing import take
from models.layers.dropout import dropout, fork, keep_mask
from models.layers.item_encoder import ItemTable
from models.layers.table import Table
from models.recommender import Recommender
from models.settings import PADDING, UNKNOWN, ModelSettings, Sizes
from models.types import Query, Rows, Tensor


@keras.saving.register_keras_serializable("nextitem")
class Caser(Recommender):
    """Horizontal and vertical convolutions over the last L items, beside a user vector."""

    packs_rows = False

    def __init__(self, settings: ModelSettings, sizes: Sizes, **kwargs: Any) -> None:
        super().__init__(settings, sizes, **kwargs)
        width = settings.width
        self.input_items = ItemTable(sizes, width, deviation=1 / width)  # Q
        self.users = Table(sizes, "users", width, deviation=1 / width)  # P
        self.output_items = ItemTable(sizes, 2 * width, 1 / (2 * width), unit=self.by_cosine)  # W′
        self.item_biases = Table(sizes, "items", 1, deviation=0.0)  # b′
        heights = settings.max_length if settings.horizontal_filters else 0
        self.horizontal = [keras.layers.Dense(settings.horizontal_filters) for _ in range(heights)]
        if settings.vertical_filters:
            shape = settings.vertical_filters, settings.max_length
            self.vertical = self.add_weight(name="vertical", shape=shape)
        self.dense = keras.layers.Dense(width, activation="relu")  # W, b

    def encode(self, rows: Rows, seeds: Tensor | None) -> Query:
        image = ops.cast(self._image(rows), self.compute_dtype)  # E: [L, N, d]
        features = ops.concatenate([*self._horizontal(image), *self._vertical(image)], axis=1)
        z = self.dense(dropout(features, self.settings.dropout, fork(seeds, 0)))
        user = self.users(self._some_unknown(rows["users"], fork(seeds, 1)))
        return Query(item=ops.concatenate([z, ops.cast(user, z.dtype)], axis=1))  # [z; P]

    def item_shifts(self, items: Tensor | None = None) -> Tensor:
        return self.item_biases(items)[..., 0] + self.offset

    def _image(self, rows: Rows) -> Tensor:
        """Return [L, N, d]: the vectors of each query's last L events, padded at the start."""
        back = ops.arange(self.settings.max_length - 1, -1, -1, dtype="int32")[:, None]
        places = ops.maximum(rows["slots"] - back, 0)
        real = back <= take(ops.ravel(rows["positions"]), rows["slots"])
        windows = {
            name: ops.where(real, take(ops.ravel(rows[name]), places), PADDING)
            for name in ("items", "positions", *self.event_fields)
        }
        image = self.input_items(windows["items"])
        if not self.settings.events:
            return image
        by_query = {name: ops.transpose(values) for name, values in windows.items()}
        return ops.swapaxes(self.event_vectors(ops.swapaxes(image, 0, 1), by_query), 0, 1)

    def _horizontal(self, image: Tensor) -> list[Tensor]:
        """Slide the filters of each height h down the image, and keep each one's maximum."""
        length, width = self.settings.max_length, self.settings.width
        pooled = []
        for height, filters in enumerate(self.horizontal, start=1):
            places = length - height + 1
            patches = ops.concatenate([image[top : top + places] for top in range(height)], axis=2)
            outputs = filters(ops.reshape(patches, (-1, height * width)))
            outputs = ops.reshape(outputs, (places, -1, filters.units))
            pooled.append(ops.relu(ops.max(outputs, axis=0)))
        return pooled

    def _vertical(self, image: Tensor) -> list[Tensor]:
        """Return each filter's weighted sum of the L item vectors."""
        if not self.settings.vertical_filters:
            return []
        sums = ops.matmul(self.vertical, ops.reshape(image, (self.settings.max_length, -1)))
        return ops.unstack(ops.reshape(sums, (self.vertical.shape[0], -1, self.settings.width)))

    def _some_unknown(self, users: Tensor, seeds: Tensor | None) -> Tensor:
        """Hide users at random in training, so that the unknown user's vector is learned."""
        if self.settings.user_dropout == 1:
            return ops.full_like(users, UNKNOWN)
        if seeds is None:
            return users
        keep = keep_mask(seeds, tuple(users.shape), self.settings.user_dropout)
        return ops.where(keep, users, UNKNOWN)
