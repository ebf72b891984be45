"""Preparing in S3 and in GCS: the local dataset, for few more bytes than it needs."""

import os
import socket
from collections import Counter

import fsspec
import pytest

from preprocessing import storage
from preprocessing.execution.job import WorkSizes
from preprocessing.object_store import Store
from preprocessing.shards import spills
from tests.preprocessing.support import START, prepared, write_csv

pytestmark = pytest.mark.outside
SIZES = WorkSizes(block_bytes=2**18, shard_events=2**14)


@pytest.fixture
def gcs_bucket(monkeypatch):
    """GCS's emulator, on loopback. The client is anonymous, so it looks for no credentials."""
    from gcp_storage_emulator.server import create_server

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    for protocol in ("gs", "gcs"):
        monkeypatch.setitem(fsspec.config.conf, protocol, {"token": "anon", "project": "test"})
    with create_server("127.0.0.1", port, in_memory=True, default_bucket="shop"):
        yield "gs://shop"
    storage.use_beam_options(None)


@pytest.fixture(params=["bucket", "gcs_bucket"])
def folder(request):
    return f"{request.getfixturevalue(request.param)}/{request.node.originalname}"


@pytest.fixture
def fetched(monkeypatch):
    """The bytes that the stores send, by the first part of the object's name. Only loopback may."""
    import aiohttp

    counts, request = Counter(), aiohttp.ClientSession._request

    async def counting(session, method, url, **options):
        assert str(url).startswith("http://127.0.0.1:")
        response = await request(session, method, url, **options)
        if method.upper() == "GET" and response.ok:
            counts[response.url.path.rpartition("/")[2].partition(".")[0]] += (
                response.content_length or 0
            )
        return response

    monkeypatch.setattr(aiohttp.ClientSession, "_request", counting)
    return counts


def test_the_shuffle_reads_what_it_needs_through_one_client(folder, fetched, tmp_path, monkeypatch):
    rows = [(f"u{n**2 % 9001}", f"i{n**3 % 7919}", START + n) for n in range(80_000)]
    log = write_csv(tmp_path / "log.csv", rows)
    local = prepared(log, sizes=SIZES).summary
    storage.write(f"{folder}/log.csv", log.read_bytes())

    clients, spilled, connect, spill = [], [], fsspec.url_to_fs, spills.Spill

    def count_client(*arguments, **options):
        clients.append(arguments)
        return connect(*arguments, **options)

    def count_spill(*arguments):
        spilled.append((made := spill(*arguments)).byte_offsets[-1])
        return made

    monkeypatch.setattr(fsspec, "url_to_fs", count_client)
    monkeypatch.setattr(spills, "Spill", count_spill)
    storage.use_beam_options(None)
    remote = prepared(f"{folder}/log.csv", f"{folder}/dataset", sizes=SIZES).summary

    assert (remote, remote.shards) == (local, 8)
    assert sum(spilled) <= fetched["events"] <= 1.2 * sum(spilled)
    assert len(clients) <= 2  # One for the job, and one to open its dataset.
    assert {name.partition("/")[0] for name in storage.files_under(folder)} == {
        "dataset",
        "log.csv",
    }


def test_files_in_a_store_behave_like_those_on_a_disk(folder, fetched):
    inner, contents = f"{folder}/a [1]", {"empty": b"", "in/large": os.urandom(9 * 2**20)}
    for name, data in contents.items():
        storage.write(f"{inner}/{name}", memoryview(data))
    storage.write(f"{inner} beside", b"x")
    storage.move(f"{inner}/in/large", large := f"{inner}/out/large")
    assert storage.files_under(inner) == ["empty", "out/large"]
    assert storage.read(f"{inner}/empty", size=4) == b""
    assert storage.read(large, 2**23, 5) == contents["in/large"][2**23 :][:5]
    with storage.open_file(large) as file:
        file.seek(100)
        assert file.read(2**20) == contents["in/large"][100:][: 2**20]
    assert fetched["large"] <= 1.2 * 2**20
    assert [file[:2] for file in storage.match(f"{folder}/a*/**/l*")] == [(large, 9 * 2**20)]
    storage.remove_folder(inner)
    assert (storage.exists(large), storage.exists(f"{inner} beside")) == (False, True)


def test_a_folder_can_be_locked_uploaded_and_downloaded(folder, fetched, tmp_path):
    store = Store(folder)
    (tmp_path / "up").write_bytes(b"first")
    with storage.lock(f"{folder}/lock"):
        store.upload(["up"], tmp_path)
        assert len(first := store.list()) == 2
    (tmp_path / "up").write_bytes(b"later")
    store.upload(["up"], tmp_path)
    assert store.list().keys() == {"up"}
    assert store.list()["up"] != first["up"]
    store.download(["up"], tmp_path / "down")
    assert (tmp_path / "down" / "up").read_bytes() == b"later"
