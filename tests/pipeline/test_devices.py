"""Training never uses the CPU in silence beside a GPU. None of this needs one."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys

import orjson
import pytest
import tensorflow as tf

from pipeline.training import devices
from preprocessing.errors import InputError

without_a_gpu = pytest.mark.skipif(
    bool(tf.config.list_physical_devices("GPU")), reason="TensorFlow can use this machine's GPU"
)


@pytest.fixture
def idle_gpu(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "_has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(devices, "_has_gpu_extra", lambda: True)


@without_a_gpu
def test_a_gpu_that_tensorflow_cannot_use_stops_the_run_with_its_reason(idle_gpu):
    with pytest.raises(InputError, match=r"(?s)It says:.*libcuda.*CUDA_VISIBLE_DEVICES=-1"):
        devices.strategy.__wrapped__()


@pytest.mark.parametrize("value", ["", "-1"])
def test_the_user_may_choose_the_cpu(idle_gpu, monkeypatch, capsys, value):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    devices.check_gpus()
    assert not capsys.readouterr().err


@without_a_gpu
def test_without_the_extra_one_line_says_that_the_gpu_is_idle(idle_gpu, monkeypatch, capsys):
    monkeypatch.setattr(devices, "_has_gpu_extra", lambda: False)
    devices.check_gpus()
    (line,) = capsys.readouterr().err.splitlines()
    assert "idle" in line
    assert "[gpu]" in line


@pytest.mark.parametrize(("missing", "expected"), [(None, True), ("nvidia-cuda-nvcc-cu12", False)])
def test_the_extra_is_all_of_its_libraries(monkeypatch, missing, expected):
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [name != missing])
    assert devices._has_gpu_extra() == expected


@pytest.mark.parametrize(("gpus", "expected"), [(["GPU:0", "GPU:1"], "NCCL"), ([], "AUTO")])
def test_several_machines_use_nccl_for_gpus(monkeypatch, gpus, expected):
    class Cluster:
        def __init__(self, communication_options):
            self.extended, self.options = self, communication_options

    cluster = {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(cluster))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda _: {"device_name": "T4"}
    )
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", Cluster)
    assert devices.strategy.__wrapped__().options.implementation.name == expected
    assert devices.describe() == f"{'2 × T4' if gpus else 'the CPU'} on each of 2 machines"


def test_cusolver_is_loaded_from_where_pip_puts_it(tmp_path):
    # Any library can stand in for it: the test is that the process has the file open.
    (tmp_path / "nvidia_cusolver_cu12-1.dist-info").mkdir()
    library = tmp_path / "nvidia/cusolver/lib/libcusolver.so.11"
    library.parent.mkdir(parents=True)
    shutil.copyfile(orjson.orjson.__file__, library)
    script = "from pipeline.runtime import load_tensorflow; load_tensorflow()\n"
    script += "print(open('/proc/self/maps').read())"
    path = os.pathsep.join([str(tmp_path), *sys.path])
    maps = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": path}
    )
    assert bytes(library) in maps


@pytest.mark.parametrize(
    ("visible", "count"), [(None, 3), ("0,2", 2), ("GPU-8f,-1,1", 1), ("-1", 0), ("", 0)]
)
def test_gpus_are_counted_without_tensorflow(idle_gpu, monkeypatch, visible, count):
    monkeypatch.setattr("glob.glob", lambda _: ["/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia2"])
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert devices.gpu_count() == count
    cluster = {"cluster": {"worker": ["a", "b"]}, "task": {"type": "worker", "index": 1}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(cluster))
    assert devices.gpu_count() == 2 * count
