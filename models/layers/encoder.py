"""The stack of self-attention blocks that SASRec has once and CaFe twice."""

from typing import Any

import keras
from keras import ops

from models.indexing import take
from models.layers.attention import SelfAttention, visibility
from models.layers.dropout import dropout, fork
from models.settings import ModelSettings
from models.types import Tensor

NORM_EPSILON = 1e-6


class Block(keras.layers.Layer):
    """x + Dropout(g(LayerNorm(x))), with attention as g, then with a feed-forward network."""

    def __init__(self, settings: ModelSettings, locality: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate = settings.dropout
        self.attention_norm = keras.layers.LayerNormalization(epsilon=NORM_EPSILON)
        self.attention = SelfAttention(
            settings.width,
            settings.heads,
            settings.max_length,
            locality,
            settings.attention_dropout,
        )
        self.forward_norm = keras.layers.LayerNormalization(epsilon=NORM_EPSILON)
        self.forward_in = keras.layers.Dense(settings.width, activation="relu")
        self.forward_out = keras.layers.Dense(settings.width)

    def build(self) -> None:
        """Its layers build themselves when called. Keras would first trace `call` to build them."""

    def call(self, states: Tensor, visible: Tensor, seeds: Tensor | None = None) -> Tensor:
        attended = self.attention(self.attention_norm(states), visible, seeds=fork(seeds, 0))
        states += dropout(attended, self.rate, fork(seeds, 1))
        hidden = self.forward_in(self.forward_norm(states))
        return states + dropout(self.forward_out(hidden), self.rate, fork(seeds, 2))


class Encoder(keras.layers.Layer):
    """Adds position vectors to a sequence's vectors, and runs the blocks over them."""

    def __init__(self, settings: ModelSettings, blocks: int, locality: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.rate = settings.width, settings.dropout
        self.positions = self.add_weight(
            name="positions",
            shape=(settings.max_length, settings.width),
            initializer=keras.initializers.RandomNormal(stddev=0.02),
        )
        self.blocks = [Block(settings, locality) for _ in range(blocks)]
        self.norm = keras.layers.LayerNormalization(epsilon=NORM_EPSILON)

    def build(self) -> None:
        """Its layers build themselves when called. Keras would first trace `call` to build them."""

    def call(
        self, vectors: Tensor, positions: Tensor, slots: Tensor, seeds: Tensor | None = None
    ) -> Tensor:
        """Map [R, L, d] vectors to the [N, d] states at `slots`."""
        states = vectors * self.width**0.5 + take(self.positions, positions)
        # Two dimensions make each dense layer, and its gradient, a single matrix product.
        states = dropout(ops.reshape(states, (-1, self.width)), self.rate, fork(seeds, 0))
        visible = visibility(positions)
        for site, block in enumerate(self.blocks, start=1):
            states = block(states, visible, seeds=fork(seeds, site))
        return self.norm(take(states, slots))
