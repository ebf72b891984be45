"""What the user is told of a cluster's job, and of options that cannot reach one."""

import logging
import sys

import pytest

from preprocessing.errors import InputError
from preprocessing.execution.remote_job import reporting_warnings
from preprocessing.execution.runner import cluster_map
from tests.preprocessing.dask_workers import free_address, options_for
from tests.preprocessing.support import prepared, write_csv


def test_a_runners_warnings_and_dataflows_console_are_reported_once():
    said, dataflow = [], logging.getLogger("apache_beam.runners.dataflow.internal.apiclient")
    with reporting_warnings(said.append):
        for _ in range(2):
            logging.warning("Quota of %d CPUs reached", 8)
        logging.error("A traceback")
        dataflow.info("Create job: with all its options")
        dataflow.info("To access the Dataflow monitoring console, go to %s", "ADDRESS")
    logging.warning("Later")
    assert said == [
        "Warning from the runner: Quota of 8 CPUs reached",
        "To access the Dataflow monitoring console, go to ADDRESS",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "needs --dask_client_address"),
        (["--dask_client_address=http://127.0.0.1:1"], "is not tcp://HOST:PORT"),
        (["--dask_scheduler_file=absent.json"], "absent.json is not a file"),
        (["--dask_client_address=tcp://127.0.0.1:1", "--dask_workers=2"], "--dask_workers is not"),
    ],
)
def test_bad_dask_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        cluster_map(["--runner=DaskRunner", *options], print)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed.comm.addressing", None)
    with pytest.raises(InputError, match=r"pip install 'nextitem\[dask\]'"):
        cluster_map(["--runner=DaskRunner"], print)


def test_without_a_scheduler_prepare_stops_and_counting_goes_on_here(tmp_path):
    options, said = [*options_for(free_address()), "--dask_connection_timeout=1"], []
    with pytest.raises(InputError, match=r"^Cannot reach a Dask scheduler at tcp://127\.0\.0\.1"):
        prepared(write_csv(tmp_path / "log.csv"), beam=options)
    assert not (tmp_path / "run").exists()
    assert list(cluster_map(options, said.append)(abs, [-1, -2])) == [1, 2]
    assert said[0].startswith("Counting on this machine. Cannot reach")
