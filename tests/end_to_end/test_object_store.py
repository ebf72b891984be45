"""A log, a run folder and a base path that are all in S3."""

import json
import os

import pytest

from pipeline import stages
from pipeline.cli import main
from pipeline.recommend import recommend, recommend_all
from pipeline.release.nights import status
from pipeline.runs.folder import open_folder
from preprocessing import storage
from preprocessing.errors import InputError
from preprocessing.object_store import Store
from tests.end_to_end.support import nextitem
from tests.end_to_end.test_daily import HISTORIES, SETTINGS, STRUCTURE
from tests.logs import write_log
from tests.s3 import KEY, SECRET

pytestmark = pytest.mark.outside


def test_two_days_and_a_rollback(bucket, tmp_path):
    run, live, store = f"{bucket}/runs/shop", f"{bucket}/live/", Store(bucket)
    for day, length in ((1, 10), (2, 13)):
        write_log(tmp_path / "log.csv", [history[:length] for history in HISTORIES])
        store.upload(["log.csv"], tmp_path)
        metrics = stages.run(
            f"{bucket}/log.csv", run, settings=SETTINGS | STRUCTURE, warm_start=run, publish=live
        )
        assert metrics["verdict"]["version"] == day
    names = Store(run).list()
    assert {"report.html", "dataset/summary.json", "export/1/saved_model.pb"} <= set(names)
    assert len([name for name in names if name.startswith("model/")]) == 5
    assert json.loads(Store(run).read("metrics.json"))["training"]["warm_start"]
    assert stages.export(run) == f"{run}/export/2"
    assert recommend(run, history=["i3"])["items"][0] == "i22"
    assert recommend_all(run, f"{bucket}/all.csv", k=2) == 600
    assert store.read("all.csv").count(b"\n") == 601
    with pytest.raises(InputError, match=r"shop/log\.csv was not written by nextitem"):
        recommend_all(run, f"{bucket}/log.csv")
    assert [night["version"] for night in status(live)["nights"]] == [1, 2]
    assert main(["rollback", live]) == 0
    assert stages.evaluate_export(live, tmp_path / "log.csv")["export"] == f"{live}3"


def test_a_fresh_process_reads_a_log_from_the_store(bucket, tmp_path):
    write_log(tmp_path / "day.csv", HISTORIES)
    Store(f"{bucket}/logs").upload(["day.csv"], tmp_path)
    done = nextitem("prepare", f"{bucket}/logs/", "--out", f"{bucket}/fresh")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["rows_kept"] == 3900


def test_with_beams_options_the_workers_write_the_dataset_to_the_store(bucket, tmp_path):
    log, options = write_log(tmp_path / "log.csv", HISTORIES), ["--direct_num_workers=1"]
    summary = stages.prepare(log, f"{bucket}/beam", beam_options=options)
    assert summary == stages.prepare(log, tmp_path / "run") == stages.prepare(log, f"{bucket}/beam")


def test_beams_s3_options_reach_the_log_and_end_with_the_command(bucket, tmp_path, monkeypatch):
    log = f"{bucket}/private/log.csv"
    storage.write(log, write_log(tmp_path / "log.csv", HISTORIES).read_bytes())
    options = [f"--s3_access_key_id={KEY}", f"--s3_secret_access_key={SECRET}"]
    options += [f"--s3_endpoint_url={os.environ['AWS_ENDPOINT_URL']}"]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    try:
        assert stages.prepare(log, tmp_path / "run", beam_options=options)["rows_kept"] == 3900
        with pytest.raises(InputError, match=r"Cannot list s3://shop/private.*credentials"):
            stages.prepare(log, tmp_path / "run")
    finally:
        storage.use_beam_options(None)  # Forgets the client that has the wrong key.


def test_nothing_is_overwritten_or_lost(bucket, tmp_path, monkeypatch):
    log, store = write_log(tmp_path / "log.csv", HISTORIES), Store(f"{bucket}/careful")
    (tmp_path / "config.toml").write_text("mine")
    store.upload(["config.toml"], tmp_path)
    with pytest.raises(InputError, match=r"s3://shop/careful/config\.toml was not written"):
        stages.prepare(log, store.url)
    store.remove(["config.toml"])
    with open_folder(store.url) as slower:
        stages.prepare(log, store.url)
        before = store.list()
        with pytest.raises(InputError, match="Something else wrote"):
            stages.prepare(log, slower, settings={"split.method": "ratio"})

    def upload_one(self, names, *places, upload=Store.upload):
        upload(self, list(names)[:1], *places)
        raise OSError("The bucket is full.")

    monkeypatch.setattr(Store, "upload", upload_one)
    with pytest.raises(OSError, match="full"):
        stages.prepare(log, store.url, settings={"split.method": "ratio"})
    assert store.list() == before


def test_wrong_credentials_are_one_message(bucket, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    log = write_log(tmp_path / "log.csv", HISTORIES)
    assert main(["run", str(log), "--out", str(tmp_path / "run"), "--publish", f"{bucket}/x"]) == 1
    assert "Cannot use s3://shop/x" in capfd.readouterr().err
    assert not (tmp_path / "run").exists()
