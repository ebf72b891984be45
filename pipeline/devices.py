"""Where training runs: every visible GPU, else the CPU, on one machine or those in TF_CONFIG."""

import functools
import json
import os
from typing import Any

from pipeline.frameworks import load_tensorflow, silenced
from preprocessing.errors import InputError


def role() -> tuple[int, bool]:
    """Return the number of workers, and whether this one is the chief, which alone writes."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        jobs = config.get("cluster", {})
        workers = len(jobs.get("chief", [])) + len(jobs.get("worker", []))
        if workers < 2:
            return 1, True
        first = "chief" if "chief" in jobs else "worker"
        return workers, (config["task"]["type"], int(config["task"]["index"])) == (first, 0)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f'TF_CONFIG cannot be read ({error!r}). It needs "cluster" and "task", as JSON.'
        ) from None


@functools.cache
def strategy() -> Any:
    """Return the strategy. With several workers, this waits until all have called it."""
    load_tensorflow()
    import tensorflow as tf

    if role()[0] > 1:
        with silenced():
            cluster = tf.distribute.MultiWorkerMirroredStrategy()
        # Our batches are never partial. Allowing for that would hide their shapes from XLA.
        cluster.extended.experimental_enable_get_next_as_optional = False
        return cluster
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy([device.name for device in devices])


def precision(setting: str) -> str:
    """Return the Keras policy. bfloat16 needs no loss scaling, and Ampere or newer to be fast."""
    import tensorflow as tf

    if setting != "auto":
        return setting
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    oldest = min((gpu.get("compute_capability", (0, 0)) for gpu in details), default=(0, 0))
    return "mixed_bfloat16" if oldest >= (8, 0) else "float32"
