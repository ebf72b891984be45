"""Publishing versions, and a server that follows them."""

import hashlib
import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import urllib3
from tensorflow.core.protobuf.config_pb2 import ConfigProto
from tensorflow_serving.apis.model_pb2 import ModelSpec

from models.settings import Sizes
from serving import versions
from serving.client import Client
from serving.errors import ServingError
from serving.export import saved_model
from serving.export.verification import verify
from serving.manifest import MANIFEST, Publication, read_manifest
from serving.publishing import open_base_path
from serving.server import serve
from serving.server.service import Service
from serving.session import Session, load_library
from serving.warmup import read_warmup
from tests.serving.cases import ROWS
from tests.serving.running import eventually, running
from tests.serving.shop import NAMES, VOCABULARIES, make_shop, random_model

WEIGHTS = "variables/variables.data-00000-of-00001"


def publish(source, base_path, damaged=None):
    with versions.staging(base_path) as folder:
        shutil.copytree(source, folder)
        if damaged:
            data = (folder / damaged).read_bytes()
            (folder / damaged).write_bytes(data[: len(data) // 2])
        return versions.publish(folder, base_path)


def test_a_version_holds_its_manifest_and_warms_up_every_signature(exported):
    folder = exported("sasrec")
    assert read_manifest(folder).to_dict() == {
        "format_version": 1,
        "graph_sha256": hashlib.sha256((folder / "saved_model.pb").read_bytes()).hexdigest(),
        "fingerprint": "abc",
        "search": {"method": "exact"},
        "name": "nextitem",
        "placements": ["next", "discover", "again", "cart", "similar", "trending"],
        "stores_histories": False,
        "limits": {"k": 1000, "rows": 1024, "ids": 2**20},
    }
    assert {request.model_spec.signature_name for request in read_warmup(folder)} == {
        *ROWS,
        "placement",
    }


def test_a_version_holds_user_ids_only_where_the_model_needs_them(exported):
    def holds(name, text):
        return any(text in p.read_bytes() for p in exported(name).rglob("*") if p.is_file())

    assert holds("caser", b"never came")
    assert not holds("sasrec", b"never came")
    assert {*next(read_warmup(exported("caser"))).inputs["user"].string_val} == {b""}


def test_the_warm_up_owes_nothing_to_real_histories(exported, tmp_path):
    other = make_shop("sasrec").export(tmp_path, sample=([4], [[7, 8, 9, 10]]))
    requests = list(read_warmup(Path(other)))
    assert len(requests[0].inputs["history"].string_val) > 0
    for name in NAMES:
        assert list(read_warmup(exported(name))) == requests


@pytest.mark.parametrize("parallel", [True, False])
def test_a_session_asks_for_no_gpu(exported, monkeypatch, parallel):
    configs, set_config = [], load_library().TF_SetConfig

    def noting(options, config, *others):
        configs.append(ConfigProto.FromString(config))
        set_config(options, config, *others)

    monkeypatch.setattr(load_library(), "TF_SetConfig", noting)
    Session(exported("sasrec"), parallel)
    assert [dict(config.device_count) for config in configs] == [{"GPU": 0}]


def test_the_server_does_not_start_the_eager_runtime_which_takes_gpus(exported):
    script = (
        "import sys, tensorflow as tf; from serving.server.service import Service\n"
        "Service(sys.argv[1])\n"
        "tf.config.threading.set_inter_op_parallelism_threads(3)"  # Refused once it has started.
    )
    command = [sys.executable, "-P", "-c", script, exported("sasrec").parent]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "deprecated" not in done.stderr


@pytest.fixture
def private_umask():
    earlier = os.umask(0o077)
    yield
    os.umask(earlier)


def modes_in(version):
    return {(p.is_dir(), stat.S_IMODE(p.stat().st_mode)) for p in (version, *version.rglob("*"))}


def private_copy(source, target):
    shutil.copytree(source, target)
    for path in (target, *target.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    return target


@pytest.mark.usefixtures("private_umask")
def test_an_export_can_be_read_by_the_base_path_s_readers(tmp_path):
    tmp_path.chmod(0o755)
    assert modes_in(Path(make_shop("sasrec").export(tmp_path))) == {(True, 0o755), (False, 0o644)}


@pytest.mark.usefixtures("private_umask")
@pytest.mark.parametrize(("folders", "files"), [(0o755, 0o644), (0o750, 0o640), (0o700, 0o600)])
def test_so_can_a_published_or_restored_version(exported, tmp_path, folders, files):
    source, live = private_copy(exported("sasrec"), tmp_path / "source"), tmp_path / "live"
    live.mkdir()
    live.chmod(folders)
    base = open_base_path(live)
    for earlier in (None, 1):
        base.add(source, Publication(previous=earlier), keep=3)
    base.roll_back()
    for number in "123":
        assert modes_in(live / number) == {(True, folders), (False, files)}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_so_can_a_version_in_a_base_path_of_the_server_s_own_user(exported, tmp_path):
    source, live = private_copy(exported("sasrec"), tmp_path / "source"), tmp_path / "live"
    live.mkdir(0o700)
    os.chown(live, 12345, 12345)
    assert modes_in(publish(source, live)) == {(True, 0o755), (False, 0o644)}


def test_an_unknown_format_is_refused_by_name(tmp_path):
    (tmp_path / "assets.extra").mkdir()
    (tmp_path / MANIFEST).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ServingError, match="export format 99"):
        read_manifest(tmp_path)


def test_weights_that_are_not_finite_are_not_exported(tmp_path):
    model = random_model("sasrec", Sizes(*map(len, VOCABULARIES)))
    model.tables[0].assign(np.full(model.tables[0].shape, np.nan))
    with pytest.raises(ServingError, match="not finite"):
        replace(make_shop("sasrec"), model=model).export(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_version_that_fails_its_check_is_not_published(exported, tmp_path, monkeypatch):
    def save_another_model(self, folder):
        shutil.copytree(exported("cafe"), folder)

    exported("cafe")
    monkeypatch.setattr(saved_model, "verify", verify)
    monkeypatch.setattr(saved_model.Signatures, "save", save_another_model)
    base_path = tmp_path / "export"
    for name in ("serving.py", "models.py", "numpy.py"):  # The user's own files.
        (tmp_path / name).write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RuntimeError, match="differ from the model's"):
        make_shop("sasrec").export(base_path)
    assert not list(base_path.iterdir())


def test_a_killed_export_leaves_no_number_and_the_next_one_tidies_up(exported, tmp_path):
    script = (
        "import shutil, sys; from serving.versions import staging\n"
        "with staging(sys.argv[2]) as folder:\n"
        "    shutil.copytree(sys.argv[1], folder); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, exported("sasrec"), tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        publish(exported("sasrec"), tmp_path)
        assert len(os.listdir(tmp_path)) == 2  # An export in progress is left alone.
        process.send_signal(signal.SIGKILL)
    assert list(versions.list_versions(tmp_path)) == [1]
    publish(exported("sasrec"), tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["1", "2"]


def test_publishers_get_new_numbers_and_overwrite_nothing(exported, tmp_path):
    (tmp_path / "9").mkdir()
    (tmp_path / "10").write_text("mine")
    source = exported("sasrec")
    with ThreadPoolExecutor(4) as pool:
        folders = list(pool.map(lambda _: publish(source, tmp_path), range(4)))
    assert sorted(folder.name for folder in folders) == ["11", "12", "13", "14"]
    assert (tmp_path / "10").read_text() == "mine"


@pytest.mark.parametrize(
    "damaged",
    [WEIGHTS, "variables/variables.index", "saved_model.pb", versions.WARMUP, MANIFEST],
)
def test_a_damaged_version_does_not_load(exported, tmp_path, damaged):
    publish(exported("sasrec"), tmp_path, damaged)
    with pytest.raises(ServingError, match="No version"):
        Service(str(tmp_path))


def test_a_graph_that_is_damaged_but_would_load_is_refused(exported, tmp_path):
    graph = publish(exported("sasrec"), tmp_path) / "saved_model.pb"
    graph.write_bytes(graph.read_bytes().replace(b"Log1p", b"Expm1"))
    with pytest.raises(ServingError, match="damaged graph"):
        read_manifest(graph.parent)


def test_a_version_without_weights_waits_until_its_copy_ends(exported, tmp_path):
    publish(exported("sasrec"), tmp_path)
    shutil.copytree(exported("caser"), tmp_path / "2", ignore=shutil.ignore_patterns("variables"))
    service, spec = Service(str(tmp_path)), ModelSpec(name="nextitem")
    assert service.find(spec).number == 1
    shutil.copytree(exported("caser"), tmp_path / "2", dirs_exist_ok=True)
    service.refresh()
    assert service.find(spec).number == 2


@pytest.mark.outside
def test_clients_get_right_answers_while_versions_come_and_go(exported, tmp_path):
    base_path, done = tmp_path / "export", threading.Event()
    old, new = (make_shop(name).recommend("", ["7"])[0] for name in ("sasrec", "caser"))
    publish(exported("sasrec"), base_path)
    newer = exported("caser")
    with running(base_path, tmp_path / "log") as server, ThreadPoolExecutor() as pool:

        def ask():
            return Client(server.rest).recommend([["7"]])[0]["items"]

        def keep_asking():
            while not done.wait(0.02):
                assert ask() in (old, new)

        def states():
            answer = urllib3.request("GET", f"{server.rest}/v1/models/nextitem").json()
            return {state["version"]: state["state"] for state in answer["model_version_status"]}

        clients = [pool.submit(keep_asking) for _ in range(4)]
        try:
            publish(newer, base_path, WEIGHTS)
            eventually(lambda: states() == {"2": "END", "1": "AVAILABLE"})
            assert ask() == old
            third = publish(newer, base_path)
            eventually(lambda: states() == {"3": "AVAILABLE"})
            assert ask() == new != old
            third.rename(tmp_path / "withdrawn")
            eventually(lambda: ask() == old)
        finally:
            done.set()
        for client in clients:
            client.result()


def test_a_busy_port_or_an_empty_folder_is_explained(exported, tmp_path):
    with pytest.raises(ServingError, match="holds no exported model"):
        serve(str(tmp_path))
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ServingError, match=f"Cannot listen on 127.0.0.1:{port}"):
            serve(str(Path(exported("sasrec")).parent), rest_port=0, grpc_port=port)
