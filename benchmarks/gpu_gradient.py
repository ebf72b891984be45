"""Each network's loss and gradient with Keras on JAX, beside those of TensorFlow on the CPU.

    python benchmarks/gpu_gradient.py record FILE --data BEAUTY
    KERAS_BACKEND=jax PYTHONPATH=. python benchmarks/gpu_gradient.py replay FILE

`record` trains each model briefly, and stores its weights, a batch of each size, and their losses
and gradients. `replay` needs no TensorFlow. Replay only your own files: they are pickles.
"""

import argparse
import gzip
import pickle
import pkgutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from models.settings import MODELS

BATCH_SIZES = 1_600, 12_800  # The defaults for a CPU and for a GPU.
TRAINING_SECONDS, ROUNDS, STEPS = 10, 3, 100


def record(file: Path, data: Path, scratch: Path) -> None:
    from harness import PUBLISHED_PROTOCOL, Trainer, prepare

    from pipeline.defaults import resolve

    dataset, recorded = prepare(data, scratch, PUBLISHED_PROTOCOL), {}
    for name in MODELS:
        trainer = Trainer(dataset, {"model.name": name})
        trainer.step_seconds(TRAINING_SECONDS)
        model, steps = trainer.model, {}
        for size in BATCH_SIZES:
            config = resolve({"model.name": name, "train.batch_size": size}, dataset)
            steps[size] = on_tensorflow(model, trainer.period, config.train)
        recorded[name] = model.get_config(), model.excludes_seen, model.get_weights(), steps
    file.write_bytes(gzip.compress(pickle.dumps(recorded), 1))


def on_tensorflow(model: Any, period: Any, settings: Any) -> tuple[Any, float, list[np.ndarray]]:
    """Return the first batch, its loss, and the gradient of each weight."""
    import tensorflow as tf

    from pipeline.training.batches import Batches

    batch = tf.nest.map_structure(
        lambda x: x[0, 0], next(Batches(period, model, settings).chunks())
    )
    rows, tasks = tf.nest.map_structure(tf.constant, batch)
    with tf.GradientTape() as tape:
        loss = model.compute_loss(rows, tasks, model(rows, training=True))
    gradients = tape.gradient(loss, [weight.value for weight in model.trainable_weights])
    return batch, float(loss), [tf.convert_to_tensor(own).numpy() for own in gradients]


def replay(file: Path) -> None:
    import jax
    import keras

    print(jax.devices()[0].device_kind, "JAX", jax.__version__)
    recorded = pickle.loads(gzip.decompress(file.read_bytes()))
    for name, (config, excludes_seen, weights, steps) in recorded.items():
        for precision in ("float32", "mixed_bfloat16"):
            keras.config.set_dtype_policy(precision)
            model = pkgutil.resolve_name(MODELS[name]).from_config(config)
            model.set_weights(weights)
            model.excludes_seen = excludes_seen
            for size, step in steps.items():
                print(f"{name}, {precision}, batch {size:,}: {on_jax(model, *step)}", flush=True)


def on_jax(model: Any, batch: Any, loss: float, gradients: list[np.ndarray]) -> str:
    """Return how far the loss and the gradient are from TensorFlow's, and how long they take."""
    import jax
    import keras

    def loss_of(values: list[Any], rows: Any, tasks: Any) -> Any:
        with keras.StatelessScope(list(zip(model.trainable_weights, values, strict=True))):
            return model.compute_loss(rows, tasks, model(rows, training=True))

    differentiate = jax.jit(jax.value_and_grad(loss_of))
    arguments = [weight.value for weight in model.trainable_weights], *jax.device_put(batch)
    own_loss, own = differentiate(*arguments)
    found, expected = (np.concatenate([np.ravel(x) for x in side]) for side in (own, gradients))
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)

    def step_seconds() -> float:
        start = time.perf_counter()
        jax.block_until_ready([differentiate(*arguments) for _ in range(STEPS)])
        return (time.perf_counter() - start) / STEPS

    seconds = statistics.median(step_seconds() for _ in range(ROUNDS))
    targets = np.count_nonzero(batch[1]["item"]["weights"])
    return (
        f"loss off by {abs(own_loss / loss - 1):.1e}, gradient by {error:.1e}; "
        f"{1e3 * seconds:.2f} ms, {targets / seconds:,.0f} targets a second"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=["record", "replay"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--data", type=Path)
    given = parser.parse_args()
    if given.action == "replay":
        replay(given.file)
    else:
        with tempfile.TemporaryDirectory() as folder:
            record(given.file, given.data, Path(folder))
