"""A real S3 server, SeaweedFS, on loopback."""

import contextlib
import json
import shutil
import socket
import subprocess

import pytest
import urllib3

from tests.serving.running import eventually

KEY, SECRET = "test-key", "test-secret"


@contextlib.contextmanager
def s3_server(folder):
    """Start the server, point every AWS client at it alone, and give the URL of a bucket."""
    assert shutil.which("weed"), "Install SeaweedFS, for instance from conda-forge."
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    with contextlib.ExitStack() as stack:
        sockets = {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names
        }
        ports = {name: listener.getsockname()[1] for name, listener in sockets.items()}
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))
    command = ["weed", "server", "-ip=127.0.0.1", f"-dir={folder}", "-master.telemetry=false"]
    command += ["-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-volume.max=64"]
    command += ["-master.volumeSizeLimitMB=64", "-master.raftHashicorp"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(folder / "absent"),
        "AWS_SHARED_CREDENTIALS_FILE": str(folder / "absent"),
        "NO_PROXY": "127.0.0.1",
    }
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            for name, value in environment.items():
                patch.setenv(name, value)
            eventually(lambda: _answers(endpoint) or server.poll() is not None)
            assert server.poll() is None, (folder / "log").read_text()
            import s3fs

            s3fs.S3FileSystem(skip_instance_cache=True).mkdir("shop")
            yield "s3://shop"
        finally:
            server.kill()


def _answers(endpoint):
    with contextlib.suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", endpoint, retries=False).status
    return None
