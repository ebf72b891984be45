"""Causal self-attention over rows that hold several histories."""

from typing import Any

import keras
from keras import ops

from models.indexing import extent
from models.layers.dropout import dropout, fork
from models.types import Tensor

SPAN = 100  # Queries attended at once. Two spans of a row of 200 skip a quarter of its products.


def visibility(positions: Tensor) -> Tensor:
    """Return [R, L, L]: whether slot j is slot i or an earlier one of the same history."""
    slots = ops.arange(extent(positions, 1), dtype="int32")
    distance = slots[:, None] - slots[None, :]
    return ops.logical_and(distance >= 0, distance <= positions[:, :, None])


def by_distance(values: Tensor, length: Tensor) -> Tensor:
    """Return [H, L, L] with values[h, i − j] at (h, i, j), for j ≤ i.

    L + 1 values are repeated L times, and read back in lines of L. So each line starts one place
    later in the values than the line before. A gather would do the same, but its gradient is slow.
    """
    heads = values.shape[0]
    line = ops.concatenate([values[:, :length], ops.zeros_like(values[:, :1])], axis=1)
    copies = ops.reshape(ops.tile(line[:, None, :], (1, length, 1)), (heads, -1))
    return ops.swapaxes(ops.reshape(copies[:, : length * length], (heads, length, length)), 1, 2)


def _spans(length: int | None) -> list[slice]:
    """Cut a long row's queries into runs, each of which can skip the keys that come after it."""
    if length is None or length <= SPAN:
        return [slice(None)]
    return [slice(start, start + SPAN) for start in range(0, length, SPAN)]


class SelfAttention(keras.layers.Layer):
    """Multi-head attention, with CaFe's locality term as an option.

    The term is ln θ_ij = (Q_i + K_j + d_ij) · W_L + b_L. Q_i · W_L and b_L cancel in the softmax,
    K_j · W_L is the same as adding W_L to the query, and d_ij · W_L is one number per distance.
    """

    def __init__(
        self, width: int, heads: int, max_length: int, locality: bool, rate: float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.heads, self.head_width = heads, width // heads
        self.locality, self.rate = locality, rate
        self.query_key_value = keras.layers.Dense(3 * width, use_bias=False)
        # One head needs no mixing, and SASRec as published has none.
        self.mix = keras.layers.Dense(width) if heads > 1 else keras.layers.Identity()
        if locality:
            self.locality_weights = self.add_weight(
                name="locality_weights",
                shape=(heads, 1, self.head_width),
                initializer=keras.initializers.RandomNormal(stddev=self.head_width**-0.5),
            )
            self.distances = self.add_weight(
                name="distances", shape=(heads, max_length, self.head_width), initializer="zeros"
            )

    def build(self) -> None:
        """Its layers build themselves when called. Keras would first trace `call` to build them."""

    def call(self, states: Tensor, visible: Tensor, seeds: Tensor | None = None) -> Tensor:
        """Map [R · L, d] states to the same shape."""
        length = extent(visible, 1)
        queries, keys, values = (
            ops.swapaxes(ops.reshape(part, (-1, length, self.heads, self.head_width)), 1, 2)
            for part in ops.split(self.query_key_value(states), 3, axis=-1)
        )
        queries *= self.head_width**-0.5
        if self.locality:
            queries += self.locality_weights
            biases = by_distance(ops.sum(self.distances * self.locality_weights, axis=-1), length)
        parts = []
        for site, span in enumerate(_spans(visible.shape[1])):
            earlier = slice(span.stop)
            logits = ops.matmul(queries[:, :, span], ops.swapaxes(keys[:, :, earlier], 2, 3))
            if self.locality:
                logits += biases[:, span, earlier]
            shares = ops.softmax(ops.where(visible[:, None, span, earlier], logits, float("-inf")))
            shares = dropout(shares, self.rate, fork(seeds, site))
            parts.append(ops.matmul(shares, values[:, :, earlier]))
        mixed = ops.concatenate(parts, axis=2)
        return self.mix(ops.reshape(ops.swapaxes(mixed, 1, 2), (-1, self.heads * self.head_width)))
