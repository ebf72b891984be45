"""What each release stored still opens, and gives the answers that it gave. See make.py."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from pipeline import stages, weights
from pipeline.recommend import recommend
from serving.publishing import rollback
from serving.session import Session

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def expected(request, tmp_path, monkeypatch):
    """Work in a fresh copy of a release's folders, and return what the release answered."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def assert_answers_as(version, released, expected):
    session = Session(version)
    for signature, inputs in expected["requests"].items():
        found = session.run(signature, inputs)
        for name, values in expected["answers"][released][signature].items():
            if found[name].dtype.kind == "f":
                np.testing.assert_allclose(found[name], values, rtol=2e-3, err_msg=signature)
            else:
                assert found[name].tolist() == values, signature


def test_every_stored_version_answers_as_it_did(expected):
    for version in expected["answers"]:
        assert_answers_as(version, version, expected)
    answer = recommend("cafe", user="u1", history=["i3", "i22", "i3"])
    assert answer["items"] == expected["answers"]["cafe/export/2"]["serving_default"]["items"][0]
    assert answer["history_titles"] == ["Thing 3", "Thing 22", "Thing 3"]
    assert len(recommend("caser", user="u1")["history"]) == 12


@pytest.mark.parametrize("version", ["cafe/export/2", "caser/export/1"])
def test_a_stored_model_is_evaluated_and_exported_again_without_training(expected, version):
    run = Path(version).parents[1]
    stored = json.loads((run / "metrics.json").read_text())
    assert stages.train(run)["epochs"] == stored["training"]["epochs"]
    metrics = stages.evaluate(run, {"evaluate.cutoffs": [10]})
    assert metrics["weights"] == stored["weights"]
    assert metrics["training"]["best_epoch"] == stored["training"]["best_epoch"]
    assert metrics["test"]["model"]["hr@10"] > metrics["test"]["popular"]["hr@10"]
    assert weights.load(run / "model", "evaluated").settings.name == run.name
    shutil.rmtree(run / "export")
    assert_answers_as(stages.export(run), version, expected)


def test_an_interrupted_run_resumes(expected, capsys):
    losses = [epoch["loss"] for epoch in stages.train("interrupted")["epochs"]]
    assert "Resuming from the checkpoint." in capsys.readouterr().err
    assert losses[:6] == pytest.approx(expected["losses"][:6], rel=1e-4)
    assert losses == pytest.approx(expected["losses"], rel=0.03)  # Rounding errors grow.


def test_a_base_path_is_scored_and_rolled_back(expected):
    assert stages.evaluate_export("live", "18-days.csv")["protocol"]["test"]["users"] == 60
    assert rollback("live") == {"version": 3, "restores": 1, "replaces": 2}
    assert_answers_as("live/3", "live/1", expected)


@pytest.mark.outside
def test_the_next_night_starts_from_a_stored_run_and_meets_a_stored_version(expected):
    nightly = {"items": "items.csv", "warm_start": "cafe", "publish": "live"}
    metrics = stages.run("18-days.csv", "cafe", **nightly)
    assert metrics["training"]["warm_start"]["items"] == {"kept": 32, "new": 0, "gone": 0}
    assert (metrics["verdict"]["live"], metrics["verdict"]["version"]) == (2, 3)
