"""Exit 2, one message with the cause and the fix, and nothing written."""

import filelock
import pytest

from pipeline.cli import main
from tests.end_to_end.support import files_in, nextitem
from tests.logs import markov, write_log

RUN = "run log.csv --out new/run"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write_log(tmp_path / "log.csv", markov(users=20), intents=False)
    (tmp_path / "empty.csv").touch()
    (tmp_path / "header.csv").write_text("user_id,item_id,timestamp\n")
    (tmp_path / "broken.toml").write_text("[model\n")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "metrics.json").write_text("mine")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run absent.csv --out new/run", "absent.csv"),
        ("run empty.csv --out new/run", "empty.csv"),
        ("run header.csv --out new/run", "no "),
        ("run log.csv --out header.csv", "is a file"),
        ("run log.csv --out mine", "not written by nextitem"),
        ("run log.csv", "--out"),
        (f"{RUN} --items absent.csv", "absent.csv"),
        (f"{RUN} --config absent.toml", "absent.toml"),
        (f"{RUN} --config broken.toml", "line 1"),
        (f"{RUN} --set columns.user=usr_id", "user_id"),
        (f"{RUN} --set model.widht=8", "model.width"),
        (f"{RUN} --set model.width", "KEY=VALUE"),
        (f"{RUN} --set filter.min_user_events=99", "filter.min_user_events"),
        ("train new", "nextitem prepare"),
        ("recommend new --all-users", "--out"),
        ("recommend new --history 1", "new"),
    ],
)
def test_bad_input(folder, capfd, command, message):
    before = files_in(folder)
    assert main(command.split()) == 2
    out, err = capfd.readouterr()
    assert not out
    assert err.count("Error: ") == 1
    assert message in err.partition("Error: ")[2]
    assert files_in(folder) == before
    assert not (folder / "new").exists()


def test_stages_out_of_order_or_at_odds_with_the_dataset(folder, capfd):
    assert main(["prepare", "log.csv", "--out", "run"]) == 0
    for command, message in [
        ("evaluate run", "Run `nextitem train` first"),
        ("export run", "Run `nextitem train` first"),
        ("train run --set split.method=ratio", "split.method changes the dataset"),
        ("train run --set model.name=cafe", "CaFe needs each item's intent"),
    ]:
        assert main(command.split()) == 2
        assert message in capfd.readouterr().err
    config = folder / "run" / "config.toml"
    original = config.read_text()
    config.write_text(original.replace("min_user_events = 1", "min_user_events = 2"))
    assert main(["train", "run"]) == 2
    assert "filter.min_user_events changes the dataset" in capfd.readouterr().err
    config.write_text(original)
    with filelock.FileLock("run/.nextitem/lock"):
        assert "Another nextitem" in nextitem("train", "run").stderr


def test_a_failure_inside_beam_is_one_message(folder):
    result = nextitem(*RUN.split(), "--set", "filter.since=2030-01-01")
    assert result.returncode == 2
    assert "filter.since" in result.stderr
    assert "Traceback" not in result.stderr
