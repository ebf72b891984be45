"""The installed command, in a folder that holds the user's own `models.py` and `pipeline.py`."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from pipeline import stages
from pipeline.recommend import recommend
from pipeline.runs import model_folder
from pipeline.runs.folder import RunFolder
from pipeline.runs.prepared import Prepared
from tests.end_to_end.support import assignments, files_in, nextitem
from tests.logs import markov, write_log

SETTINGS = {"model.width": 32, "model.blocks": 1, "train.epochs": 10}
NEW = 100  # An item that only the last events have.


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    for name in ("models", "pipeline", "preprocessing", "serving"):
        (folder / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    histories = [[*h[:-1], NEW] if user % 3 == 0 else h for user, h in enumerate(markov())]
    write_log(folder / "log.csv", histories, intents=False)
    return folder


@pytest.fixture(scope="module")
def first(home):
    result = nextitem("run", "log.csv", "--out", "run", *assignments(SETTINGS), cwd=home)
    assert result.returncode == 0, result.stderr
    return result


def test_results_go_to_standard_output_and_no_framework_is_heard(first):
    assert re.search(r"model \(sasrec\).*\n.*popular", first.stdout)
    assert "Model: sasrec, as items have no intent." in first.stderr
    assert re.search(r"Training on .+, in (float32|mixed_bfloat16)\.", first.stderr)
    assert not re.search(r"(?im)warning|cuda|absl|tensorflow|beam|^[IWE]\d{4}", first.stderr)


def test_the_folder_holds_every_result(home, first):
    metrics = json.loads((home / "run" / "metrics.json").read_text())
    assert set(metrics["test"]) == {
        "model",
        "popular",
        "recently_popular",
        "cooccurrence",
        "own_frequent",
        "own_latest",
    }
    assert metrics["validation"]["model"]["hr@10"] > 0.7
    assert metrics["training"]["targets_per_second"] > 0
    assert "Training on {devices[0]}, in {precision}".format(**metrics["training"]) in (
        first.stderr.replace("the CPU", "CPU").replace("1 × ", "")
    )
    assert (home / "run" / metrics["weights"]["file"]).exists()
    assert list((home / "run" / "tensorboard").glob("*/events.out.tfevents.*"))


def test_the_export_knows_the_held_out_events(home, first):
    result = nextitem("recommend", "run", "--history", "i3", "-k", "99", "--json", cwd=home)
    answer = json.loads(result.stdout)
    assert not result.stderr
    assert "i22" in answer["items"][:3]
    assert f"i{NEW}" in answer["items"]
    through = model_folder.read_record(home / "run" / "model").trained_through
    assert through["evaluated"] < through["refitted"] == "2023-11-15T09:13:20.000000Z"


def test_the_export_ranks_as_the_evaluator_does(home, first):
    job, user = Prepared(RunFolder(home / "run")), np.array([7], np.int32)
    dataset, scorer = job.dataset, job.scorer("refitted")
    encoded = scorer.encode(user, job.period("refitted").histories.padded(user))
    items, scores = scorer.top(encoded, 10)
    answer = recommend(home / "run", user=dataset.users["id"][7].as_py())
    assert answer["items"] == dataset.items["id"].take(items.numpy()[0]).to_pylist()
    np.testing.assert_allclose(answer["scores"], scores[0], rtol=1e-4)


def test_running_the_resolved_settings_again_changes_nothing(home, first):
    before = files_in(home / "run" / "export") | files_in(home / "run" / "model")
    result = nextitem("run", "log.csv", "--out", "run", "--config", "run/config.toml", cwd=home)
    assert (result.stderr.count("up to date"), result.stdout) == (4, first.stdout)
    assert files_in(home / "run" / "export") | files_in(home / "run" / "model") == before


def test_a_moved_folder_redoes_only_the_stage_whose_settings_changed(home, first, tmp_path):
    moved = shutil.copytree(home / "run", tmp_path / "moved")
    assert "hr@3" in stages.evaluate(moved, {"evaluate.cutoffs": [3]})["test"]["model"]
    assert stages.export(moved) == str(next((moved / "export").glob("[0-9]*")))


LEFT_IN_MEMORY = """
import gc, sys
import nextitem
settings = {"train.epochs": 1, "model.blocks": 1, "model.ranker": False}
nextitem.run(*sys.argv[1:], settings=settings)
from models.recommender import Recommender
from pipeline.data.histories import Histories
gc.collect()
gc.unfreeze()
print([x for x in map(type, gc.get_objects()) if issubclass(x, Recommender | Histories)])
"""


def test_a_run_from_python_leaves_no_model_and_no_events_in_memory(home, tmp_path):
    """In a process of its own, since importing the frameworks is part of it."""
    command = [sys.executable, "-c", LEFT_IN_MEMORY, home / "log.csv", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"
