import keras
import numpy as np
import pytest
import tensorflow as tf

from models.training.optimizer import RowwiseAdam


def test_row_updates_equal_dense_updates_of_every_row():
    random = np.random.default_rng(0)
    expected, moment = random.normal(size=(9, 4)), np.zeros((9, 1))
    table = keras.Variable(expected, dtype="float32")
    optimizer = RowwiseAdam(0.1, [table], decay=0.5)
    optimizer.build([table])
    for step in range(1, 13):
        ids, gradient = random.choice(8, 2, replace=False), np.zeros((9, 4))
        gradient[ids] = random.normal(size=(2, 4))
        optimizer.apply([tf.IndexedSlices(tf.constant(gradient[ids], "float32"), ids)], [table])
        moment = 0.999 * moment + 0.001 * np.mean(gradient**2, axis=1, keepdims=True)
        expected *= np.exp(-0.1 * 0.5)
        expected -= 0.1 * gradient / (np.sqrt(moment / (1 - 0.999**step)) + 1e-8)
    optimizer.settle([table])
    np.testing.assert_allclose(table.numpy(), expected, atol=1e-4)


def test_small_weights_follow_keras_adamw_with_clipping():
    random = np.random.default_rng(0)
    ours, theirs = (keras.Variable(np.ones((3, 2), "float32")) for _ in range(2))
    optimizer = RowwiseAdam(0.1, decay=0.5, global_clipnorm=1.0)
    optimizer.build([ours])
    reference = keras.optimizers.AdamW(0.1, weight_decay=0.5, epsilon=1e-8, global_clipnorm=1.0)
    for _ in range(5):
        gradient = tf.constant(random.normal(size=(3, 2)), "float32")
        optimizer.apply([gradient], [ours])
        reference.apply([gradient], [theirs])
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5)


@pytest.mark.parametrize("now", [200, 700])
def test_finishing_early_falls_from_the_present_rate_to_zero(now):
    optimizer = RowwiseAdam(0.1, anneal=True)
    optimizer.plan(10, 100)
    optimizer.step.assign(now)
    before = float(optimizer.rate())
    optimizer.finish_within(50)
    assert optimizer.progress() == (now, now + 50)
    assert float(optimizer.rate()) == pytest.approx(before)
    optimizer.step.assign(now + 25)
    assert float(optimizer.rate()) == pytest.approx(before / 2)
