"""Adam whose step does not grow with the number of items or users. TensorFlow only."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from models.types import Tensor

WARMUP_STEPS = 100  # Until then Adam's second moments rest on too few gradients.
COOLDOWN_SHARE = 0.5  # Of the steps. A longer cooldown gained nothing on Beauty's validation.


class RowwiseAdam(keras.optimizers.Adam):
    """AdamW for small weights, and its equivalent for the few rows of a table that a step reads.

    A table keeps no momentum, and one second moment for each row. A row that is read first
    catches up on the decay of its moment and of its weights over the steps that it missed, so
    rare rows are regularised as they would be by dense updates.

    With `anneal`, the rate warms up, stays level, and falls to 0 over the steps given to `plan`.
    `l2` is added to the gradient, as the papers do; `decay` is decoupled.
    Gradients must already be summed over replicas: each replica updates its own copy.
    """

    def __init__(
        self,
        learning_rate: float,
        tables: Sequence[keras.Variable] = (),
        decay: float = 0.0,
        l2: float = 0.0,
        anneal: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, epsilon=1e-8, **kwargs)
        self.decay, self.l2, self.anneal = decay, l2, anneal
        self._table_numbers = {id(table): number for number, table in enumerate(tables)}
        self.step = self.add_variable((), dtype="int64", name="step")
        self.last_step = self.add_variable((), dtype="int64", name="last_step")
        self.epoch_steps = self.add_variable((), dtype="int64", name="epoch_steps")
        self.warmup = self.add_variable((), dtype="float32", name="warmup")
        self.cooldown = self.add_variable((), dtype="float32", name="cooldown")
        self.decayed = self.add_variable((), dtype="float32", name="decayed")  # Σ rate · decay
        # For each row: its second moment, and `step` and `decayed` when it was last updated.
        self.row_states = [self.add_variable((table.shape[0], 3)) for table in tables]

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build([variable for variable in variables if not self.by_row(variable)])

    def by_row(self, variable: keras.Variable) -> bool:
        return id(variable) in self._table_numbers

    @property
    def iterations(self) -> keras.Variable:
        return self.step

    def plan(self, epochs: int, epoch_steps: int) -> None:
        """Set how long training will be. Call it before `fit`."""
        steps = epochs * epoch_steps
        self.epoch_steps.assign(epoch_steps)
        self.last_step.assign(steps)
        self.warmup.assign(min(WARMUP_STEPS, steps / 10))
        self.cooldown.assign(COOLDOWN_SHARE * steps)

    def finish_within(self, steps: int) -> None:
        """End early: at once at a constant rate, else falling from the present rate."""
        step, last = self.progress()
        if not self.anneal:
            self.last_step.assign(step)
        elif step + steps < last:
            self.cooldown.assign(steps * max(1.0, float(self.cooldown.numpy()) / (last - step)))
            self.last_step.assign(step + steps)

    def progress(self) -> tuple[int, int]:
        """Return the steps taken, and the steps planned."""
        return int(self.step.numpy()), int(self.last_step.numpy())

    def steps_left_in_epoch(self) -> Tensor:
        """Return the steps left in this epoch."""
        return self.epoch_steps - self.step % self.epoch_steps

    def reset(self) -> None:
        """Forget the moments and the schedule."""
        for variable in self.variables:
            if variable is not self._learning_rate:
                variable.assign(tf.zeros_like(variable))

    def rate(self) -> Tensor:
        """Return the learning rate of the next step."""
        if not self.anneal:
            return tf.convert_to_tensor(self.learning_rate)
        rising = tf.cast(self.step + 1, "float32") / self.warmup
        falling = tf.cast(self.last_step - self.step, "float32") / self.cooldown
        return self.learning_rate * tf.clip_by_value(tf.minimum(rising, falling), 0.0, 1.0)

    def apply(self, grads: Sequence[Tensor], trainable_variables: Sequence[keras.Variable]) -> None:
        """Take one step. A table's gradient is `IndexedSlices` with no row twice."""
        rate = self.rate()
        if self.global_clipnorm:
            grads, _ = tf.clip_by_global_norm(grads, self.global_clipnorm)
        self.decayed.assign_add(rate * self.decay)
        now = tf.cast(self.step + 1, "float32")
        adam = {"beta1": self.beta_1, "beta2": self.beta_2, "epsilon": self.epsilon, "lr": rate}
        adam |= {"beta1_power": self.beta_1**now, "beta2_power": self.beta_2**now}
        adam, kept = tf.nest.map_structure(tf.convert_to_tensor, adam), 1 - rate * self.decay
        for gradient, variable in zip(grads, trainable_variables, strict=True):
            if self.by_row(variable):
                self._update_rows(gradient, variable, rate, now)
                continue
            if self.decay and len(variable.shape) == 2:  # Not biases, norms or the locality term.
                variable.value.assign(variable.value * kept)
            if self.l2:
                gradient += self.l2 * variable.value
            index = self._get_variable_index(variable)
            states = variable, self._momentums[index], self._velocities[index]
            # One kernel for a weight's whole update, which needs no compiling.
            var, m, v = (state.value.handle for state in states)
            tf.raw_ops.ResourceApplyAdam(var=var, m=m, v=v, grad=gradient, **adam)
        self.step.assign_add(1)

    def settle(self, tables: Sequence[keras.Variable]) -> None:
        """Apply the weight decay that rows have missed. Call it before reading the whole model."""
        for table in filter(self.by_row, tables):
            states = self.row_states[self._table_numbers[id(table)]]
            moment, step, decayed = tf.split(states, 3, axis=1)
            table.assign(table * tf.exp(decayed - self.decayed))
            states.assign(tf.concat([moment, step, tf.zeros_like(step) + self.decayed], axis=1))

    def _update_rows(
        self, slices: tf.IndexedSlices, table: keras.Variable, rate: Tensor, now: Tensor
    ) -> None:
        states, ids = self.row_states[self._table_numbers[id(table)]], slices.indices
        moment, step, decayed = tf.unstack(read_rows(states, ids), axis=1)
        rows = read_rows(table, ids) * tf.exp(decayed - self.decayed)[:, None]
        gradient = slices.values + self.l2 * rows if self.l2 else slices.values
        moment *= self.beta_2 ** (now - step)
        moment += (1 - self.beta_2) * tf.reduce_mean(tf.square(gradient), axis=1)
        rates = rate / (tf.sqrt(moment / (1 - self.beta_2**now)) + self.epsilon)
        stamps = (tf.fill(tf.shape(ids), value) for value in (now, self.decayed.value))
        for variable, values in (
            (table, rows - rates[:, None] * gradient),
            (states, tf.stack([moment, *stamps], axis=1)),
        ):
            handle = variable.value.handle
            tf.raw_ops.ResourceScatterUpdate(resource=handle, indices=ids, updates=values)


def read_rows(table: keras.Variable, ids: Tensor) -> Tensor:
    """Return some rows. `tf.gather` would first copy the whole of a mirrored table."""
    rows = tf.raw_ops.ResourceGather(resource=table.value.handle, indices=ids, dtype=table.dtype)
    return tf.ensure_shape(rows, (None, table.shape[1]))
