import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline import stages
from pipeline.compilation_cache import use_compilation_cache
from tests.logs import markov, write_log


def cache_folder():
    flags = dict(flag.split("=", 1) for flag in shlex.split(os.environ.get("TF_XLA_FLAGS", "")))
    return Path(flags["--tf_xla_persistent_cache_directory"]) if flags else None


def start_with(monkeypatch, home):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    monkeypatch.setenv("TF_XLA_FLAGS", "")
    use_compilation_cache()
    return cache_folder()


@pytest.mark.outside
def test_the_next_night_needs_no_new_code_although_it_has_more_items(tmp_path):
    settings = {"model.width": 6, "model.blocks": 1, "model.max_length": 3, "model.blend": False}
    settings |= {"train.epochs": 1, "train.batch_size": 21, "train.negatives": 7}
    settings |= {"model.dropout": 0.1, "model.attention_dropout": 0.1, "model.attributes": False}
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "TF_XLA_FLAGS": ""}
    program, files = Path(sys.executable).with_name("nextitem"), []
    for night, new in enumerate(([], [[900, 901] * 4])):
        log = write_log(tmp_path / f"{night}.csv", [*markov(users=20), *new])
        stages.prepare(log, tmp_path / str(night), settings=settings)
        subprocess.run([program, "train", tmp_path / str(night)], env=environment, check=True)
        files.append([*tmp_path.glob("nextitem/xla-*/*")])
    assert len(files[0]) == 1
    assert files[1] == files[0]


def test_old_code_is_deleted(tmp_path, monkeypatch):
    folder = start_with(monkeypatch, tmp_path / "my cache")
    for name in ("old", "new"):
        (folder / name).touch()
    os.utime(folder / "old", (0, 0))
    assert start_with(monkeypatch, tmp_path / "my cache") == folder
    assert [path.name for path in folder.iterdir()] == ["new"]


@pytest.mark.parametrize("fault", ["a file", "writable by others"])
def test_there_is_no_cache_without_a_folder_of_ones_own(tmp_path, monkeypatch, fault):
    if fault == "a file":
        (tmp_path / "nextitem").touch()
    else:
        start_with(monkeypatch, tmp_path).chmod(0o777)
    assert start_with(monkeypatch, tmp_path) is None
