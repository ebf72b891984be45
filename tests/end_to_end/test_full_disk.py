"""A disk that fills up, or may not be written, at each stage."""

import shutil
import subprocess

import pytest

from pipeline import stages
from serving.manifest import Publication
from serving.publishing import open_base_path
from tests.end_to_end.support import COMMAND, files_in
from tests.end_to_end.test_daily import HISTORIES, SETTINGS, STRUCTURE
from tests.logs import write_log

pytestmark = pytest.mark.outside

# Runs a command on a small disk of its own that has $1 KB left, and copies back what it then holds.
ON_A_SMALL_DISK = """
free=$1; shift
mount -t tmpfs -o size=16m tmpfs disk && cp -r before/. disk || exit 99
if [ "$free" = none ]; then mount -o remount,ro disk
else fallocate -l $(($(df -k --output=avail disk | tail -1) - free))K disk/filler; fi
cd disk; "$@"; status=$?
cp -r . ../after; exit $status
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    log = write_log(folder / "log.csv", HISTORIES)
    stages.run(log, folder / "run", settings=SETTINGS | STRUCTURE, publish=folder / "live")
    open_base_path(folder / "live").add(folder / "live" / "1", Publication(previous=1), 2)
    return folder


@pytest.mark.parametrize(
    ("free", "command"),
    [
        (100, "prepare log.csv --out run --set split.method=ratio"),
        (4, "train run --set train.seed=1"),
        (60, "train run --set train.seed=1"),
        (4, "evaluate run --set evaluate.cutoffs=[3]"),
        (200, "export run --set export.k=3"),
        (200, "publish run other"),
        (200, "rollback live"),
        (4, "recommend run --all-users --out all.csv"),
        ("none", "train run --set train.seed=1"),
        ("none", "rollback live"),
    ],
)
def test_one_message_and_earlier_results_are_whole(shop, tmp_path, free, command):
    shutil.copytree(shop, tmp_path / "before")
    (tmp_path / "disk").mkdir()
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_SMALL_DISK, "sh", str(free)]
    done = subprocess.run(
        [*shell, COMMAND, *command.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode in (1, 2), done.stderr
    assert "Traceback" not in done.stderr
    cause = "Read-only file system" if free == "none" else "No space left on device"
    assert cause in done.stderr.partition("Error: Cannot write")[2]
    before, after = (
        {
            path.relative_to(tmp_path / side): data
            for path, data in files_in(tmp_path / side).items()
        }
        for side in ("before", "after")
    )
    results = [path for path in before if ".nextitem" not in path.parts]
    if command.startswith("publish"):  # These tell of the failure, if there is room.
        results = [path for path in results if path.name not in ("verdict.json", "report.html")]
    assert [path for path in results if after.get(path) != before[path]] == []
    assert not [path for path in after.keys() - before.keys() if path.name == "saved_model.pb"]
