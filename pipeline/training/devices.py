"""Where training runs: every visible GPU, else the CPU, on one machine or those in TF_CONFIG."""

import functools
import glob
import importlib.metadata
import itertools
import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from pipeline import terminal
from pipeline.runtime import load_tensorflow, silenced, untuned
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

    check_gpus()
    _untune_device_iterators()
    if role()[0] > 1:
        # Unless it is asked for NCCL, TensorFlow sends gradients through the CPU and gRPC.
        options = tf.distribute.experimental.CommunicationOptions(
            implementation="NCCL" if tf.config.get_visible_devices("GPU") else "AUTO"
        )
        with silenced():
            cluster = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
        # Our batches are never partial. Allowing for that would hide their shapes from XLA.
        cluster.extended.experimental_enable_get_next_as_optional = False
        return cluster
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy([device.name for device in devices])


def _untune_device_iterators() -> None:
    """A strategy gives each device an iterator, which no option of the dataset reaches."""
    from tensorflow.python.data.ops import multi_device_iterator_ops as iterators

    create = iterators._create_device_dataset
    iterators._create_device_dataset = lambda *arguments: untuned(create(*arguments))


def gpu_count() -> int:
    """Return how many GPUs will train, on all machines, without starting TensorFlow."""
    count = len(glob.glob("/dev/nvidia[0-9]*") or glob.glob("/usr/lib/wsl/lib/libcuda.so"))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        named = itertools.takewhile(lambda name: name.strip()[:1] not in "-", visible.split(","))
        count = min(count, len([*named]))
    return count * role()[0] if count and _has_gpu_extra() else 0


def precision(setting: str) -> str:
    """Return the Keras policy. bfloat16 needs no loss scaling, and Ampere or newer to be fast."""
    import tensorflow as tf

    if setting != "auto":
        return setting
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    oldest = min((gpu.get("compute_capability", (0, 0)) for gpu in details), default=(0, 0))
    return "mixed_bfloat16" if oldest >= (8, 0) else "float32"


def names() -> list[str]:
    """Return the name of each device that trains on this machine, such as "NVIDIA H100"."""
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [gpu.get("device_name", "GPU") for gpu in details] or ["CPU"]


def describe() -> str:
    """Return the devices in words, such as "2 × NVIDIA H100 on each of 4 machines"."""
    kinds = " and ".join(f"{count} × {name}" for name, count in Counter(names()).items())
    workers = role()[0]
    machines = f" on each of {workers} machines" if workers > 1 else ""
    return ("the CPU" if names() == ["CPU"] else kinds) + machines


def check_gpus() -> None:
    """Never train on the CPU in silence beside an NVIDIA GPU, unless the user has hidden it."""
    import tensorflow as tf

    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()[:1] in ("", "-")
    if hidden or tf.config.list_physical_devices("GPU") or not _has_nvidia_gpu():
        return
    if _has_gpu_extra():
        raise InputError(
            f"TensorFlow cannot use this machine's NVIDIA GPU. It says:\n{_tensorflows_reason()}\n"
            "Check the driver with nvidia-smi; a container needs --gpus all. To train on the CPU, "
            "set CUDA_VISIBLE_DEVICES=-1."
        )
    terminal.say("The NVIDIA GPU is idle. To use it, install the gpu extra: pip install '.[gpu]'")


def _has_nvidia_gpu() -> bool:
    """Look for the driver's devices, on Linux and under WSL, and for a card that has no driver."""
    cards = (path.read_text() for path in Path("/sys/bus/pci/devices").glob("*/modalias"))
    on_the_bus = any(re.match(r"pci:v000010DE.*bc03", card) for card in cards)
    return on_the_bus or any(map(glob.glob, ("/dev/nvidia[0-9]*", "/usr/lib/wsl/lib/libcuda.so*")))


def _has_gpu_extra() -> bool:
    """PyTorch and JAX install some of the same libraries, so ask for all of them."""
    needs = [need for need in importlib.metadata.requires("tensorflow") or () if "and-cuda" in need]
    packages = (re.split(r"[^\w-]", need)[0] for need in needs)
    return all(any(importlib.metadata.distributions(name=package)) for package in packages)


def _tensorflows_reason() -> str:
    """TensorFlow gives it only while it starts, so start it again with its messages on."""
    script = f"import {load_tensorflow.__module__} as module; module.load_tensorflow()"
    verbose = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    started = subprocess.run(
        [sys.executable, "-P", "-c", script],
        env=os.environ | verbose,
        capture_output=True,
        text=True,
    )
    messages = dict.fromkeys(line.partition("] ")[2] for line in started.stderr.splitlines())
    failures = r"(?i)(could not|cannot|fail|ignoring|no ).*(cu[a-z]+|gpu|librar)"
    reasons = [f"  {message}" for message in messages if re.search(failures, message)]
    return "\n".join(reasons) or "  Nothing. Set TF_CPP_MIN_LOG_LEVEL=0 to see all its messages."
