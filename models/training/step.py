"""The step that `model.fit` runs with `RowwiseAdam`, under any mirrored strategy.

Keras's own step turns XLA off under a strategy, clips each replica's gradient before the sum, and
makes a table's gradient dense. This one compiles only the network's gradient, over excerpts of the
tables. It then sums over replicas, and updates.
"""

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import keras
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import concrete_function

from models.layers.table import Table, reading_excerpts
from models.training.excerpts import Excerpt, renumber
from models.types import Tensor

STEPS_PER_CALL = 16  # Keras and the callbacks take about a millisecond between calls.
_NUMBERS = itertools.count()


def make_train_function(model: keras.Model) -> Callable[[Any], dict[str, Tensor]]:
    """Return a function that takes a few steps, and never passes the end of an epoch."""
    strategy, optimizer = model.distribute_strategy, model.optimizer
    tables = [x for x in model.layers if isinstance(x, Table) and optimizer.by_row(x.rows)]
    dense = [weight for weight in model.trainable_weights if not optimizer.by_row(weight)]
    weights = [*dense, *(weight for table in tables for weight in table.tables)]

    @tf.function(jit_compile=True, autograph=False)
    def differentiate(rows: Any, tasks: Any, vectors: list[Tensor]) -> tuple[Tensor, Any]:
        with tf.GradientTape() as tape, reading_excerpts(tables, vectors):
            tape.watch(vectors)
            loss = model.compute_loss(rows, tasks, model(rows, training=True))
        gradients = tape.gradient(loss, ([weight.value for weight in dense], vectors))
        return loss, tf.nest.map_structure(tf.convert_to_tensor, gradients)

    @tf.function(autograph=False)
    def loss_and_gradients(rows: Any, tasks: Any) -> list[Any]:
        """Return the loss, and a gradient for each of `weights`."""
        rows, tasks, ids = renumber(rows, tasks, tables)
        excerpts = [Excerpt(table, ids[table.of]) for table in tables]
        with _repeatable_names():
            loss, (of_dense, of_vectors) = differentiate(rows, tasks, [x.vectors for x in excerpts])
        # A gather over replicas needs the same shapes in every step.
        fixed_shapes = strategy.num_replicas_in_sync > 1
        by_table = [x.gradients(g, fixed_shapes) for x, g in zip(excerpts, of_vectors, strict=True)]
        return [loss, *of_dense, *(gradient for own in by_table for gradient in own)]

    @tf.function(autograph=False)
    def update(gradients: list[Any]) -> None:
        slices = [tf.IndexedSlices(g[1], g[0]) if isinstance(g, tuple) else g for g in gradients]
        optimizer.apply(slices, weights)

    def replica_step(batch: Any) -> Tensor:
        loss, *gradients = _sum_over_replicas(loss_and_gradients(*batch))
        update(gradients)
        return loss

    @tf.function(autograph=False)
    def train_function(iterator: Any) -> dict[str, Tensor]:
        def step(taken: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
            losses = strategy.run(replica_step, (next(iterator),))
            return taken + 1, total + strategy.experimental_local_results(losses)[0]

        steps = tf.cast(tf.minimum(optimizer.steps_left_in_epoch(), STEPS_PER_CALL), "int32")
        _, total = tf.while_loop(
            lambda taken, _: taken < steps, step, (0, 0.0), parallel_iterations=1
        )
        return {"loss": total / tf.cast(steps, "float32"), "steps": steps}

    return train_function


def _repeatable_names() -> AbstractContextManager[Any]:
    """Number the functions that are traced inside by a count of their own.

    The compilation cache knows a function by its name. TensorFlow's own number counts every tensor
    that the process has made, so no two nights would share a name.
    """
    return mock.patch.object(
        concrete_function, "_inference_name", lambda name: f"__{name}_{next(_NUMBERS)}"
    )


def _sum_over_replicas(values: list[Any]) -> list[Any]:
    """Sum dense tensors, and (ids, rows) pairs."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return values
    sums = iter(context.all_reduce("SUM", [v for v in values if not isinstance(v, tuple)]))
    return [
        _merge_rows(*context.all_gather([*v], axis=0)) if isinstance(v, tuple) else next(sums)
        for v in values
    ]


def _merge_rows(ids: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Add up the rows that share an id."""
    distinct, places = tf.unique(ids)
    return distinct, tf.math.unsorted_segment_sum(rows, places, tf.size(distinct))
