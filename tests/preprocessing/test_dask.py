"""Two Dask worker processes prepare and count what one machine does, even if one is killed."""

import os
import signal
import sys
import threading
import time

import numpy as np
import pyarrow as pa
import pytest

from models.content import nearest as search
from models.content.titles import word_weights
from models.ranking import cooccurrence
from models.ranking.neighbours import find_neighbours
from models.spreading import spreading
from preprocessing import storage
from preprocessing.errors import InputError
from preprocessing.execution.job import WorkSizes
from preprocessing.execution.runner import cluster_map
from tests.preprocessing.dask_workers import DaskWorkers
from tests.preprocessing.support import START, content, prepared, write_csv
from tests.s3 import KEY, SECRET

pytestmark = pytest.mark.outside
CORE = {"min_user_events": 5, "min_item_events": 5}
FINELY = {"sizes": WorkSizes(block_bytes=2**16, shard_events=2**12), "filter": CORE}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DaskWorkers(tmp_path_factory.mktemp("dask")) as started:
        yield started


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    rows = [(f"u{n**2 % 3001}", f"i{n**3 % 7919}", START + n % 9973) for n in range(40_000)]
    return write_csv(tmp_path_factory.mktemp("log") / "log.csv", [*rows, ("", "i", START)])


@pytest.fixture(scope="module")
def local(log):
    return prepared(log, **FINELY)


def once_ordering(folder, action):
    """Start a thread that acts when a job in `folder` has ordered its first shard."""

    def watch():
        while not any(folder.glob(".*/scratch/ordered-times.*")):
            time.sleep(0.01)
        action()

    threading.Thread(target=watch, daemon=True).start()


def test_one_file_is_spread_over_both_workers(cluster, log, local, tmp_path):
    said = []
    with cluster.recording() as tasks:
        remote = prepared(log, tmp_path / "out", beam=cluster.options, report=said.append, **FINELY)
    assert (remote.summary, content(remote)) == (local.summary, content(local))
    first, second = map(len, tasks.values())
    assert min(first, second) > local.summary.shards == 16
    assert any(line.startswith("Job Client-") and line.endswith("workers: 2") for line in said)


def test_the_workers_reach_s3_as_the_options_say(cluster, bucket, tmp_path):
    storage.write(url := f"{bucket}/dask/log.csv", write_csv(tmp_path / "log.csv").read_bytes())
    options = [f"--s3_access_key_id={KEY}", f"--s3_secret_access_key={SECRET}"]
    options += [f"--s3_endpoint_url={os.environ['AWS_ENDPOINT_URL']}", *cluster.options]
    remote = prepared(url, f"{bucket}/dask/dataset", beam=options)
    assert remote.summary == prepared(tmp_path / "log.csv").summary


def test_bad_input_is_one_message_and_leaves_nothing(cluster, log, tmp_path):
    with pytest.raises(InputError, match=r"^The filters leave none"):
        prepared(log, tmp_path / "out", beam=cluster.options, filter={"min_user_events": 10**6})
    assert os.listdir(tmp_path) == []


def test_ctrl_c_cancels_the_tasks_and_leaves_nothing(cluster, log, tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    once_ordering(
        tmp_path, lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        prepared(log, tmp_path / "out", beam=cluster.options, **FINELY)
    assert not any(cluster.client.processing().values())
    assert os.listdir(tmp_path) == []


def counted():
    """Return neighbours by co-occurrence, and by title both exactly and in windows."""
    random, size = np.random.default_rng(0), 4000
    users, items = np.sort(random.integers(900, size=20_000)), random.integers(2, size, size=20_000)
    steps = np.cumsum((np.diff(users, prepend=-1) > 0) | (items % 2 == 0), dtype=np.int32) - 1
    brands = random.integers(50, size=size)
    words = random.integers(700, size=(size, 4))
    vectors = word_weights(pa.array([" ".join(map(str, row)) for row in words]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cooccurrence, "BLOCK_EVENTS", 2000)
        found = [*find_neighbours(users, items, brands, 1.0 * brands, brands < 0, steps)]
        found += search.nearest(vectors, np.arange(size), 5)
        patch.setattr(search, "MAX_PAIRS", 0)
        return [*found, *search.nearest(vectors, np.arange(size), 5)]


def test_counting_is_spread_and_needs_no_tensorflow(cluster):
    said = []
    with cluster.recording() as tasks, spreading(cluster_map(cluster.options, said.append)):
        remote = counted()
    np.testing.assert_equal(remote, counted())
    assert (said, len(tasks)) == ([], 2)
    assert sum(map(len, tasks.values())) >= 10 + 2 + search.ROUNDS
    loaded = cluster.client.run(lambda: "tensorflow" in sys.modules)
    assert list(loaded.values()) == [False, False]


def test_killing_a_worker_midway_changes_nothing(tmp_path, cluster, log, local):
    """This comes last, since it leaves one worker."""
    outcomes = cluster_map(cluster.options, print)(abs, range(0, -40, -1))
    assert next(outcomes) == 0  # A count is under way too.
    once_ordering(tmp_path, cluster.kill_one)
    remote = prepared(log, tmp_path / "out", beam=cluster.options, **FINELY)
    assert len(cluster.client.nthreads()) == 1
    assert (remote.summary, content(remote)) == (local.summary, content(local))
    assert list(outcomes) == list(range(1, 40))
