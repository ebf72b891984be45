"""A base path, on a disk and in an object store."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from preprocessing import object_store, storage
from preprocessing.object_store import Store
from serving.errors import ServingError
from serving.manifest import GRAPH, MANIFEST, Publication, read_manifest
from serving.publishing import open_base_path, rollback


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.outside)])
def base(request, tmp_path):
    parent = tmp_path if request.param == "disk" else request.getfixturevalue("bucket")
    return open_base_path(f"{parent}/{tmp_path.name} [1]/models")


@pytest.fixture
def source(exported):
    return exported("sasrec")


def add(base, source, label, keep=9, reference=None):
    return base.add(
        source,
        Publication(previous=base.live(), comparison={"label": label}, reference=reference),
        keep,
    )


def labels(base):
    return {number: m.published.comparison["label"] for number, m in base.manifests().items()}


def write(base, name, data):
    storage.write(storage.join(base.path, name), data)


def test_rollbacks_walk_back_and_never_return_to_a_bad_version(base, source):
    with pytest.raises(ServingError, match="holds no exported model"):
        rollback(base.path)
    for label in "abc":
        add(base, source, label)
    assert rollback(base.path) == {"version": 4, "restores": 2, "replaces": 3}
    add(base, source, "d")
    assert [rollback(base.path)["version"] for _ in range(2)] == [6, 7]
    assert "".join(label for _, label in sorted(labels(base).items())) == "abcbdba"
    with pytest.raises(ServingError, match="nothing from before version 7"):
        rollback(base.path)


def test_pruning_keeps_what_a_rollback_needs_and_what_is_not_ours(base, source):
    write(base, "1/notes.txt", b"mine")
    for label in "abc":
        add(base, source, label, keep=3)
    rollback(base.path)
    add(base, source, "d", keep=3)
    assert labels(base) == {2: "a", 5: "b", 6: "d"}
    with base.fetched(1) as foreign:
        assert (foreign / "notes.txt").read_bytes() == b"mine"


def test_the_reference_outlives_pruning(base, source):
    add(base, source, "a")
    for label in "bcd":
        add(base, source, label, keep=2, reference=1)
    assert (labels(base), base.reference()) == ({1: "a", 3: "c", 4: "d"}, 1)
    add(base, source, "e", keep=2)
    assert (labels(base), base.reference()) == ({4: "d", 5: "e"}, 5)


def test_of_publishers_who_judged_the_same_live_version_one_wins(base, source):
    live = add(base, source, "a")

    def publish(label):
        return open_base_path(base.path).add(
            source, Publication(previous=live, comparison={"label": label}), 2
        )

    with ThreadPoolExecutor(4) as pool:
        numbers = dict(zip(pool.map(publish, "wxyz"), "wxyz", strict=True))
    assert labels(base) == {1: "a", 2: numbers[2]}
    assert set(numbers) == {None, 2}
    with base.fetched(2) as version:
        assert read_manifest(version).fingerprint == "abc"


def test_a_damaged_version_can_be_rolled_back_from_but_not_to(base, source):
    for label in "abc":
        add(base, source, label)
    write(base, f"3/{MANIFEST}", b"{")
    write(base, "1/variables/variables.index", b"")
    assert rollback(base.path)["restores"] == 2
    with pytest.raises(ServingError, match="Cannot load"):
        rollback(base.path)
    assert base.live() == 4


def test_a_version_without_its_graph_is_not_live_and_is_cleared_away(base, source):
    add(base, source, "a")
    write(base, f"2/{MANIFEST}", (source / MANIFEST).read_bytes())
    assert base.live() == 1
    add(base, source, "b")
    assert labels(base) == {1: "a", 3: "b"}


@pytest.mark.outside
def test_the_graph_is_uploaded_last_and_a_failed_upload_leaves_nothing(bucket, source, monkeypatch):
    base, upload, seen = open_base_path(f"{bucket}/failing"), Store.upload, []

    def fail_at_the_graph(self, names, *places):
        if GRAPH in names:
            seen.extend(self.list("1/"))
            raise OSError("The bucket is full.")
        upload(self, names, *places)

    monkeypatch.setattr(Store, "upload", fail_at_the_graph)
    with pytest.raises(OSError, match="full"):
        add(base, source, "a")
    assert len(seen) == sum(path.is_file() for path in source.rglob("*")) - 1
    assert not Store(base.path).list()


@pytest.mark.outside
def test_the_lock_of_a_killed_publisher_lapses(bucket, source, monkeypatch):
    base = open_base_path(f"{bucket}/lapsing")
    write(base, ".nextitem-lock-killed", b"")
    monkeypatch.setattr(object_store, "LEASE", timedelta(seconds=1))
    assert add(base, source, "a") == 1
    assert all(name.startswith("1/") for name in Store(base.path).list())


def test_a_plain_export_folder_can_be_rolled_back(source, tmp_path):
    for name in ("3", "10"):
        shutil.copytree(source, tmp_path / name)
    assert rollback(tmp_path) == {"version": 11, "restores": 3, "replaces": 10}
