"""Starts TensorFlow without its noise. That takes seconds, so only stages that need it do so."""

import contextlib
import ctypes
import functools
import importlib.metadata
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from preprocessing.execution.memory import importing_for_good


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Discard what C++ writes to standard error. No setting covers TensorFlow's first lines."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


@functools.cache
def load_tensorflow() -> None:
    """Import TensorFlow and Keras. Set TF_CPP_MIN_LOG_LEVEL=0 to see their messages."""
    verbose = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0"
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ["TF_USE_LEGACY_KERAS"] = "1"  # See models/tfrs.py.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # A pool of buffers. Without it, every step faults its pages in again: a third of its time.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    from pipeline.compilation_cache import use_compilation_cache

    use_compilation_cache()
    with contextlib.nullcontext() if verbose else silenced(), importing_for_good():
        _load_cusolver()
        import keras  # noqa: F401
        import tensorflow as tf

        tf.config.list_physical_devices()
    # Attention over a history of one item is meant.
    warnings.filterwarnings("ignore", "You are using a softmax")
    if not verbose:
        tf.get_logger().setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)


def untuned(dataset: Any) -> Any:
    """Return a `tf.data.Dataset` without autotuning.

    Closing an iterator can wait for its tuning thread, which sleeps for up to a minute.
    """
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def _load_cusolver() -> None:
    """TensorFlow 2.21 does not look where pip puts cuSOLVER, and without it uses no GPU.

    If it cannot be loaded, `devices.check_gpus` says so where that matters.
    """
    with contextlib.suppress(importlib.metadata.PackageNotFoundError, OSError):
        package = importlib.metadata.distribution("nvidia-cusolver-cu12")
        ctypes.CDLL(str(package.locate_file("nvidia/cusolver/lib/libcusolver.so.11")))
