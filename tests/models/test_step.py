"""The step over excerpts of the tables gives the gradients of the plain model."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from models.content.content import Words
from models.recommender import create_model
from models.settings import ModelSettings
from models.training.optimizer import RowwiseAdam
from pipeline.training import devices
from tests.models.support import INTENTS, SIZES, packed


class Recording(RowwiseAdam):
    """Stores each gradient in its weight."""

    def apply(self, grads, trainable_variables):
        for gradient, weight in zip(grads, trainable_variables, strict=True):
            if isinstance(gradient, tf.IndexedSlices):
                gradient = tf.scatter_nd(gradient.indices[:, None], gradient.values, weight.shape)
            weight.assign(gradient)


def task(targets, negatives):
    def candidates(ids):
        return {"ids": ids, "intents": INTENTS[ids], "corrections": np.float32(ids / 10)}

    weights = np.full(targets.shape, 1 / len(targets), np.float32)
    return {"targets": candidates(targets), "negatives": candidates(negatives), "weights": weights}


@pytest.mark.parametrize(("name", "cosine_scale"), [("cafe", 0), ("caser", 3)])
def test_gradients_equal_those_of_the_whole_tables(name, cosine_scale):
    random = np.random.default_rng(0)
    settings = ModelSettings(
        name=name, width=4, blocks=1, max_length=3, events=True, cosine_scale=cosine_scale
    )
    model = create_model(settings, SIZES._replace(attributes=(("intent", 6),), words=(9, 2)))
    model.set_weights([random.normal(0, 0.4, w.shape) for w in model.get_weights()])
    words = Words(random.integers(9, size=(30, 2)), random.random((30, 2), np.float32))
    for table in model.item_tables:
        table.set_parts({"intent": INTENTS}, words, trained=np.ones(30, bool))
    model.excludes_seen = True
    rows = packed([25, 9, 25], [3], types=[3, 0, 1, 3]) | {"seeds": np.int32([7])}
    targets = np.int32([[9], [25], [12], [9]])
    tasks = {"item": task(targets, np.int32([25, 4, 4, 17]))}
    if model.has_intent_head:
        tasks["intent"] = task(INTENTS[targets], np.int32([5, 2]))
    batch = tf.nest.map_structure(tf.constant, (rows, tasks))
    with tf.GradientTape() as tape:
        loss = model.compute_loss(*batch, model(batch[0], training=True))
    expected = tape.gradient(loss, [weight.value for weight in model.trainable_weights])

    model.compile(optimizer=Recording(0.1, model.tables))
    model.optimizer.plan(1, 1)
    model.make_train_function()
    logs = model.train_function(iter(tf.data.Dataset.from_tensors(batch)))
    assert float(logs["loss"]) == pytest.approx(float(loss), rel=1e-5)
    for weight, gradient in zip(model.trainable_weights, expected, strict=True):
        np.testing.assert_allclose(
            weight.numpy(), keras.ops.convert_to_numpy(gradient), atol=1e-5, err_msg=weight.path
        )


def test_no_devices_iterator_is_autotuned():
    """Closing one that is waits for its tuning thread, which sleeps for up to a minute."""
    batches = devices.strategy().distribute_datasets_from_function(
        lambda _: tf.data.Dataset.range(3)
    )
    [worker] = iter(batches)._iterators
    [device] = worker._iterator._device_iterators
    assert device._dataset.options().autotune.enabled is False
