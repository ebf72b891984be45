"""Reads TFRecord shards through tf.data, into flat NumPy arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from pipeline.runtime import untuned
from preprocessing.arrays import Array
from preprocessing.errors import InputError


def read_records(
    files: Sequence[str], scalars: Sequence[str], lists: Mapping[str, type[np.integer]]
) -> dict[str, Array]:
    """Return each scalar feature, each list feature joined, and the lists' `lengths`."""
    features = {name: tf.io.FixedLenFeature((), tf.int64) for name in scalars}
    features |= {name: tf.io.RaggedFeature(tf.int64) for name in lists}
    dtypes = dict.fromkeys([*scalars, "lengths"], np.int64) | dict(lists)
    parts: dict[str, list[Array]] = {name: [np.zeros(0, dtype)] for name, dtype in dtypes.items()}
    try:
        for records in untuned(tf.data.TFRecordDataset(files).batch(16_384).prefetch(1)):
            parsed = tf.io.parse_example(records, features)
            parsed["lengths"] = parsed[next(iter(lists))].row_lengths()
            for name, dtype in dtypes.items():
                values = parsed[name].values if name in lists else parsed[name]
                parts[name].append(values.numpy().astype(dtype))
    except (tf.errors.DataLossError, tf.errors.NotFoundError) as error:
        raise InputError(
            f"The dataset is damaged ({error.message.rpartition('}} ')[2]}). "
            "Delete its folder, and run `nextitem prepare` again."
        ) from None
    return {name: np.concatenate(parts.pop(name)) for name in dtypes}
