"""Two days of a shop: publish, warm start in the same folder, refuse, and roll back."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import urllib3

from pipeline import stages, weights
from pipeline.cli import main
from pipeline.errors import RefusedError
from pipeline.recommend import recommend
from pipeline.release.gate import Gate
from pipeline.release.nights import status
from pipeline.runs import model_folder
from pipeline.runs.folder import RunFolder
from pipeline.runs.prepared import Prepared
from pipeline.training.trainer import Training
from preprocessing.errors import InputError
from serving.client import Client
from serving.manifest import Publication
from serving.publishing import open_base_path, rollback
from tests.end_to_end.support import assignments, files_in
from tests.logs import markov, write_log
from tests.serving.running import eventually, running

pytestmark = pytest.mark.outside

SETTINGS = {"train.epochs": 2, "train.batch_size": 512, "model.ranker": False}
STRUCTURE = {"model.name": "sasrec", "model.width": 16, "model.blocks": 1}
HISTORIES = markov(length=13)
# On the second day item 100 takes the place of item 0.
SECOND = [[*h[:10], *(item or 100 for item in h[10:])] for h in HISTORIES]


def second_day(folder, histories=SECOND):
    return write_log(folder / "second.csv", histories)


def nightly(folder, *more):
    run, live = str(folder / "run"), str(folder / "live")
    places = ["--out", run, "--warm-start", run, "--publish", live]
    return main(["run", str(folder / "second.csv"), *places, *assignments(SETTINGS), *more])


def failures(folder):
    verdict = json.loads((folder / "run" / "verdict.json").read_text())
    return {check["name"] for check in verdict["checks"] if not check["passed"]}


@pytest.fixture(scope="module")
def first_day(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    log = write_log(folder / "first.csv", [history[:10] for history in HISTORIES])
    places = {"warm_start": folder / "run", "publish": folder / "live"}
    metrics = stages.run(log, folder / "run", settings=SETTINGS | STRUCTURE, **places)
    assert metrics["verdict"]["version"] == 1
    return folder


@pytest.fixture
def shop(first_day, tmp_path):
    return shutil.copytree(first_day, tmp_path / "shop")


def test_a_server_follows_an_ordinary_day_and_its_rollback(shop, capfd):
    done = threading.Event()
    second_day(shop)
    with running(shop / "live", shop / "log") as server, ThreadPoolExecutor() as pool:

        def keep_asking():
            while not done.wait(0.1):
                assert Client(server.rest).recommend([["i3"]])[0]["items"][0] == "i22"

        def serves(version):
            answer = urllib3.request("GET", f"{server.rest}/v1/models/nextitem").json()
            return answer["model_version_status"][0]["version"] == version

        def knows_the_new_item():
            return not Client(server.rest).recommend([["i100"]])[0]["fallback"]

        client = pool.submit(keep_asking)
        try:
            assert nightly(shop) == 0
            eventually(lambda: serves("2"))
            assert knows_the_new_item()
            assert nightly(shop) == 0
            assert open_base_path(shop / "live").live() == 2
            assert main(["rollback", str(shop / "live")]) == 0
            eventually(lambda: serves("3"))
            assert not knows_the_new_item()
        finally:
            done.set()
        client.result()
    assert "Version 3, a copy of 1, is live in place of 2." in capfd.readouterr().out
    metrics = stages.evaluate(shop / "run")
    assert metrics["training"]["warm_start"]["items"] == {"kept": 60, "new": 1, "gone": 0}
    assert len(metrics["training"]["epochs"]) == 1
    assert nightly(shop) == 3
    assert "replaced or rolled back" in capfd.readouterr().err


def test_after_a_rollback_the_live_model_answers_and_is_built_on(shop, capfd):
    def key_of(folder):
        return model_folder.read_key(shop / "run" / folder)

    def prepare_third_day():
        log = second_day(shop, [[*history, 1, 8, 57] for history in SECOND])
        stages.prepare(log, shop / "run", warm_start=shop / "run", settings=SETTINGS)

    first = key_of("model")
    second_day(shop)
    assert nightly(shop) == 0
    assert not recommend(shop / "live", history=["i100"])["fallback"]
    child = shop / "child"
    stages.prepare(
        write_log(shop / "3.csv", [[*h, 1, 8, 57] for h in SECOND]), child, warm_start=shop / "run"
    )
    rollback(shop / "live")
    for directory in ("live", "run", "live/3"):
        answer = recommend(shop / directory, history=["i100"])
        assert (answer["fallback"], answer["export"]) == (True, str(shop / "live" / "3"))
    assert "model was rolled back" in capfd.readouterr().err
    assert not recommend(shop / "run" / "export" / "2", history=["i100"])["fallback"]
    with pytest.raises(InputError, match="no users' histories"):
        recommend(shop / "live", user="u1")

    stages.train(child, SETTINGS)
    with pytest.raises(RefusedError, match="started from one that was rolled back"):
        stages.publish(child, shop / "live")
    prepare_third_day()
    assert key_of(".nextitem/start") == first
    stages.prepare(shop / "3.csv", shop / "next", warm_start=child)
    job = Prepared(RunFolder(shop / "next"))
    assert (job.start, job.config.model.width) == (None, 16)


def test_short_sessions_are_evidence_for_the_gate(tmp_path):
    sessions = markov(users=2500, length=2)
    times = [[2 * number, 2 * number + 1] for number in range(len(sessions))]
    log = write_log(tmp_path / "log.csv", sessions, times)
    settings = SETTINGS | STRUCTURE | {"publish.tolerance": 0.5}
    metrics = stages.run(log, tmp_path / "run", settings=settings, publish=tmp_path / "live")
    assert metrics["verdict"]["comparison"]["users"] == metrics["protocol"]["test"]["users"] == 250


def test_a_warm_start_begins_with_each_ids_vector_and_holds_out_only_new_events(
    first_day, tmp_path
):
    summary = stages.prepare(second_day(tmp_path), tmp_path / "new", warm_start=first_day / "run")
    assert summary["events"] == {"train": 3300, "validation": 300, "test": 300}
    job = Prepared(RunFolder(tmp_path / "new"))
    model = Training(
        job.period("evaluated"), job.config, tmp_path / "c.npz", "key", job.folder.start
    ).model
    folder = first_day / "run" / "model"
    old, new = (
        dict(zip(ids.to_pylist(), np.asarray(own.output_items()), strict=True))
        for ids, own in (
            (
                model_folder.read_ids(folder, model_folder.read_record(folder))["items"],
                weights.load(folder),
            ),
            (job.dataset.items["id"], model),
        )
    )
    for item in range(60):
        np.testing.assert_allclose(new[f"i{item}"], old[f"i{item}"], atol=1e-6)
    np.testing.assert_allclose(new["i100"], (old["i0"] + old["i20"] + old["i40"]) / 3, atol=1e-6)


def verdict_of(shop):
    return json.loads((shop / "run" / "verdict.json").read_text())


def test_a_scrambled_day_is_refused_before_training_and_every_night_until_it_is_settled(
    shop, capfd
):
    def results():
        return (
            files_in(shop / "live" / "1")
            | files_in(shop / "run" / "dataset")
            | files_in(shop / "run" / "model")
        )

    before, scrambled = results(), np.array(SECOND)
    scrambled[:, 10:] = np.random.default_rng(0).permuted(scrambled[:, 10:], axis=0)
    times = [[*range(10), 30, 31, 32, 60, 61, 62]] * len(SECOND)
    for histories in (scrambled, [[*h, 1, 8, 57] for h in scrambled]):
        write_log(shop / "second.csv", histories, times)
        assert nightly(shop, "--json") == 3
        out, error = capfd.readouterr()
        assert json.loads(out) == {"verdict": verdict_of(shop)}
        assert (verdict_of(shop)["outcome"], failures(shop)) == ("bad_data", {"prediction"})
        assert "bad data" in (shop / "run" / "report.html").read_text()
        assert "On 2023-11-16" in error
        assert "--set filter.skip_days=2023-11-16;" in error
        assert results() == before

    assert (
        stages.refresh(shop / "run", settings={"export.k": 3}, publish=shop / "live")["version"]
        == 2
    )
    assert nightly(shop, "--set", "filter.skip_days=2023-11-16") == 0
    found = status(shop / "live")
    assert [night["outcome"] for night in found["nights"]] == [
        "published",
        *["bad_data"] * 2,
        "published",
    ]
    assert (found["live"], found["reference"]) == (3, 1)


def test_an_accepted_day_is_learned_and_a_worse_model_is_not_built_on(shop):
    first, shuffled = model_folder.read_key(shop / "run" / "model"), np.array(HISTORIES)
    shuffled[:, 10:12] = np.random.default_rng(0).permuted(shuffled[:, 10:12], axis=0)
    shuffled[:100, 12] = (7 * shuffled[:100, 11] + 1) % 60  # A third of the test events make sense.
    second_day(shop, shuffled)
    damage = {"publish.accept_days": "2023-11-15"}
    damage |= {"train.learning_rate": 40, "model.blend": "false", "train.refit": "false"}
    assert nightly(shop, *assignments(damage)) == 3
    assert (verdict_of(shop)["outcome"], failures(shop)) == ("worse_model", {"live", "baseline"})
    assert "accepts it" in str(verdict_of(shop)["checks"])
    stages.prepare(second_day(shop), shop / "third", warm_start=shop / "run")
    assert Prepared(RunFolder(shop / "third")).start.key == first


def test_a_model_that_falls_behind_the_reference_is_followed_by_one_from_nothing(shop):
    open_base_path(shop / "live").add(shop / "live" / "1", Publication(previous=1, reference=1), 5)
    second_day(shop)
    damage = {"train.learning_rate": 40, "model.blend": "false", "train.refit": "false"}
    assert nightly(shop, *assignments(damage)) == 3
    assert "reference" in failures(shop)
    stages.prepare(second_day(shop), shop / "run", warm_start=shop / "run")
    assert Prepared(RunFolder(shop / "run")).start is None


def test_a_derived_setting_that_changes_is_reported_and_must_keep_the_lists(shop):
    file = shop / "live" / "1" / "assets.extra" / "manifest.json"
    manifest = json.loads(file.read_text())
    manifest["derived"]["train.exclude_seen"] = True
    file.write_text(json.dumps(manifest))
    second_day(shop)
    assert nightly(shop, "--set=publish.min_overlap=1") == 3
    assert failures(shop) == {"settings"}
    assert verdict_of(shop)["notes"] == ["train.exclude_seen was True, and is now False."]


def test_late_events_a_repair_and_an_erasure_are_published_at_once(shop):
    def start_after(histories):
        second_day(shop, histories)
        assert nightly(shop) == 0
        return model_folder.read_key(shop / "run" / ".nextitem" / "start")

    first = model_folder.read_key(shop / "run" / "model")
    assert start_after([h[: 13 if n % 9 else 10] for n, h in enumerate(SECOND)]) == first
    assert start_after(SECOND) == first
    assert "Events have been added to the time that was learned: 102." in verdict_of(shop)["notes"]
    repaired = [[*h[:12], h[12] if n % 3 else 5] for n, h in enumerate(SECOND)]
    assert start_after(repaired) == first
    assert start_after(repaired[:-1]) is None  # Every earlier model has seen that user.
    assert "Users have been erased from the log: 1." in verdict_of(shop)["notes"]
    assert not [path for path, data in files_in(shop / "run").items() if b"u299" in data]
    assert status(shop / "live")["reference"] == 5


def test_a_first_log_of_noise_is_refused_and_not_built_on(tmp_path, capfd):
    second_day(tmp_path, markov(follows=0))
    assert nightly(tmp_path, *assignments(STRUCTURE)) == 3
    assert (verdict_of(tmp_path)["outcome"], failures(tmp_path)) == ("bad_data", {"learned"})
    stages.prepare(second_day(tmp_path), tmp_path / "run", warm_start=tmp_path / "run")
    assert Prepared(RunFolder(tmp_path / "run")).start is None


def test_a_log_cut_to_a_tenth_is_refused(shop):
    second_day(shop, SECOND[:30])
    assert nightly(shop) == 3
    assert (verdict_of(shop)["outcome"], failures(shop)) == ("bad_data", {"rows"})


def test_a_quiet_day_and_a_failure_change_nothing_but_the_verdict(shop, capfd):
    before = files_in(shop / "run" / "dataset") | files_in(shop / "run" / "model")
    log = second_day(shop, [history[:10] for history in HISTORIES])
    assert nightly(shop) == 3
    assert "too few events after 2023-11-15T07:13:20" in capfd.readouterr().err
    assert verdict_of(shop)["outcome"] == "quiet"
    with pytest.raises(InputError, match="too few events"):
        stages.run(log, shop / "other", warm_start=shop / "run")
    log.write_text("user_id,item_id,timestamp\n")
    assert nightly(shop) == 2
    assert verdict_of(shop)["outcome"] == "failed"
    assert "is empty" in verdict_of(shop)["notes"][0]
    assert files_in(shop / "run" / "dataset") | files_in(shop / "run" / "model") == before


def test_a_publisher_who_is_overtaken_is_judged_again(shop, monkeypatch):
    rival, checks = open_base_path(shop / "other"), Gate.check_export

    def overtake(self, version):
        monkeypatch.undo()
        copy = shutil.copytree(version, shop / "copy")
        manifest = copy / "assets.extra" / "manifest.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"model_key": "rival"}))
        rival.add(copy, Publication(), 2)
        return checks(self, version)

    monkeypatch.setattr(Gate, "check_export", overtake)
    verdict = stages.publish(shop / "run", rival.path)
    assert (verdict["live"], verdict["version"]) == (1, 2)
    assert {"rows", "catalogue"} < {check["name"] for check in verdict["checks"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--warm-start run --set model.width=32", "the warm start need 16"),
        ("--warm-start run --set model.name=caser", "model.name is 'caser'"),
        ("--warm-start run --set split.method=ratio", "split.method=time"),
        ("--warm-start absent", "absent holds no trained model"),
        ("--publish new/export", "belongs to the run"),
        ("--publish first.csv/live", "Cannot write in first.csv/live"),
        ("--publish ftp://host/live", "s3://BUCKET"),
    ],
)
def test_bad_input_is_refused_before_any_work(shop, monkeypatch, capfd, arguments, message):
    monkeypatch.chdir(shop)
    assert main(["run", str(second_day(shop)), "--out", "new", *arguments.split()]) == 2
    assert message in capfd.readouterr().err
    assert not (shop / "new").exists()


@pytest.mark.parametrize(
    ("file", "command", "message"),
    [
        ("run/dataset/summary.json", "train run", "dataset format 99"),
        ("run/model/training.json", "run second.csv --out new --warm-start run", "model format 99"),
        ("run/export/1/assets.extra/manifest.json", "recommend run --user u1", "export format 99"),
        ("live/1/assets.extra/manifest.json", "evaluate live second.csv", "export format 99"),
        ("live/1/assets.extra/manifest.json", "publish run live", "export format 99"),
        ("run/metrics.json", "evaluate run", "metrics format 99"),
        ("run/verdict.json", "run second.csv --out new --warm-start run", "verdict format 99"),
    ],
)
def test_an_unknown_format_is_refused_by_name(shop, monkeypatch, capfd, file, command, message):
    monkeypatch.chdir(second_day(shop).parent)
    (shop / file).write_text(
        json.dumps(json.loads((shop / file).read_text()) | {"format_version": 99})
    )
    assert main(command.split()) == 2
    assert message in capfd.readouterr().err


def test_an_export_is_scored_on_the_events_that_it_has_not_seen(first_day, tmp_path):
    # The last three events of the first 150 users are ones that the rule does not lead to.
    histories = [[*h[:10], 200, 201, 202] if n < 150 else h for n, h in enumerate(HISTORIES)]
    metrics = stages.evaluate_export(first_day / "live", second_day(tmp_path, histories))
    assert metrics["protocol"]["test"]["users"] == 300
    assert metrics["test"]["model"]["hr@1"] == pytest.approx(0.45, abs=0.04)
    assert metrics["test"]["popular"]["hr@1"] < 0.05
    times = [[10, 11, 12]] * 300
    only_new = write_log(tmp_path / "new.csv", [h[10:] for h in HISTORIES], times)
    assert list(stages.evaluate_export(first_day / "run", only_new)["test"]) == ["model"]
    with pytest.raises(InputError, match="Use a newer log"):
        stages.evaluate_export(first_day / "live" / "1", first_day / "first.csv")
