"""Gathers by indices that are never negative.

Keras's own allow for negative ones. On TensorFlow that takes seven operations in place of one, and
scoring one user is mostly the overhead of operations.
"""

import keras
from keras import ops

from models.types import Tensor

_ON_TENSORFLOW = keras.config.backend() == "tensorflow"
if _ON_TENSORFLOW:
    import tensorflow as tf


def take(values: Tensor, rows: Tensor) -> Tensor:
    """Return `values[rows]`."""
    if not _ON_TENSORFLOW:
        return ops.take(values, rows, axis=0)
    return tf.raw_ops.GatherV2(params=ops.convert_to_tensor(values), indices=rows, axis=0)


def pick(values: Tensor, columns: Tensor) -> Tensor:
    """Return the [B, K] values in each row's own `columns`."""
    if not _ON_TENSORFLOW:
        return ops.take_along_axis(values, columns, axis=1)
    return tf.raw_ops.GatherV2(params=values, indices=columns, axis=1, batch_dims=1)


def extent(values: Tensor, axis: int) -> Tensor:
    """Return the length of one axis. `ops.shape` would trace operations for every axis."""
    if (known := values.shape[axis]) is not None:
        return known
    return take(tf.raw_ops.Shape(input=values), axis)


def row_numbers(values: Tensor) -> Tensor:
    """Return [B, 1]."""
    return ops.expand_dims(ops.arange(extent(values, 0), dtype="int32"), 1)


def flat_places(columns: Tensor, width: int) -> Tensor:
    """Return the places of each row's `columns` in a flattened [B, width] table."""
    return columns + row_numbers(columns) * width
