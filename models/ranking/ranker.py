"""The second pass: a small network that corrects r^v for the items of a shortlist."""

from collections.abc import Mapping

import numpy as np
from keras import ops

from models.indexing import take
from models.ranking.ranker_features import Description
from models.settings import KINDS, RankerWeights
from models.types import Array, Tensor


def correction(
    description: Description, kernels: Description, bias: Tensor, output: Tensor
) -> Tensor:
    """Return [B, K]: one hidden layer over each candidate's features and its history's."""
    of_history = ops.matmul(description.history[:, None], kernels.history) + bias
    hidden = ops.matmul(description.candidates, kernels.candidates) + of_history
    return ops.matmul(ops.relu(hidden), output)[..., 0]


def kernel_of(weights: RankerWeights, names: list[str]) -> Array:
    """Return the [names, units] weights. A feature that the ranker does not know has zeros."""
    unused = [0.0] * len(weights.bias)
    return np.array([weights.hidden.get(name, unused) for name in names], np.float32)


class RankerLayer:
    """Stored weights, lined up with the columns that `names` lists.

    `by_kind` has the kinds of placement that have weights of their own, with as many units.
    """

    def __init__(
        self, weights: RankerWeights, names: Description, by_kind: Mapping[str, RankerWeights] = {}
    ) -> None:
        rankers = [by_kind.get(kind, weights) for kind in KINDS]
        weighed = {name for own in rankers for name in own.hidden}
        if unknown := weighed - {*names.candidates, *names.history}:
            raise ValueError(f"The ranker weighs {min(unknown)!r}, which is no longer a feature.")
        layers = [
            (*(kernel_of(own, part) for part in names), [own.bias], np.c_[own.output], [own.shift])
            for own in rankers
        ]
        self._values = [np.array(part, np.float32) for part in zip(*layers, strict=True)]

    def __call__(self, description: Description, kinds: Tensor | None = None) -> Tensor:
        """Return the [B, K] corrections of r^v, for each row's kind or else for `next`.

        The description may lack the last of the columns.
        """
        *kernels, bias, output, shift = (
            x[[KINDS.index("next")]] if kinds is None else take(x, kinds) for x in self._values
        )
        used = (k[..., : x.shape[-1], :] for k, x in zip(kernels, description, strict=True))
        return correction(description, Description(*used), bias, output) + shift
