"""Loads `nextitem serve` with 32 clients while three versions are published, one of them corrupt.

    python benchmarks/inference/load.py RUN OTHER_RUN

The runs hold different models of one dataset. Half of the clients use REST and half gRPC, and each
sends one user at a time, without a pause. Every answer is compared with the models' own.
"""

import argparse
import asyncio
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import grpc
import numpy as np
import orjson
import psutil
from speed import Run
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from serving import versions
from serving.warmup import predict_request

CLIENTS = 32
MODEL_OF_VERSION = {1: 0, 2: 1, 3: 1, 4: 0}
CORRUPT = 3


def publish(run: Run, base_path: str, corrupt: bool) -> None:
    with versions.staging(base_path) as folder:
        shutil.copytree(run.version, folder)
        if corrupt:
            weights = next(folder.glob("variables/*.data-*"))
            weights.write_bytes(weights.read_bytes()[::-1])
        versions.publish(folder, base_path)


class Load:
    def __init__(self, runs: list[Run], seconds: float) -> None:
        self.runs, self.seconds = runs, seconds
        self.requests = runs[0].requests(500)
        self.messages = [predict_request("", request) for request in self.requests]
        self.expected = [
            [run.session.run("serving_default", request)["items"][0].tolist() for run in runs]
            for request in self.requests
        ]
        self.outcomes: Counter[str] = Counter()
        self.times: dict[str, list[float]] = {"rest": [], "grpc": []}

    async def rest(self, number: int) -> str:
        async with self.http.post(
            self.url, data=orjson.dumps({"inputs": self.requests[number]})
        ) as r:
            items = orjson.loads(await r.read())["outputs"]["items"][0]
        return "right by REST" if items in self.expected[number] else "WRONG"

    async def grpc(self, number: int) -> str:
        response = await self.stub.Predict(self.messages[number], timeout=30)
        version = response.model_spec.version.value
        items = [item.decode() for item in response.outputs["items"].string_val]
        right = version != CORRUPT and items == self.expected[number][MODEL_OF_VERSION[version]]
        return f"right by gRPC from version {version}" if right else "WRONG"

    async def client(self, index: int, end: float) -> None:
        protocol, random = ("rest", "grpc")[index % 2], np.random.default_rng(index)
        while (start := time.perf_counter()) < end:
            try:
                outcome = await getattr(self, protocol)(random.integers(len(self.requests)))
            except (aiohttp.ClientError, grpc.RpcError, KeyError, ValueError) as error:
                outcome = f"FAILED with {type(error).__name__}"
            self.outcomes[outcome] += 1
            self.times[protocol].append(1000 * (time.perf_counter() - start))

    async def publisher(self, base_path: str, server: psutil.Process) -> None:
        memory = []
        for tick in range(12):
            if tick in (2, 5, 8):
                version = tick // 3 + 2
                run = self.runs[MODEL_OF_VERSION[version]]
                await asyncio.to_thread(publish, run, base_path, version == CORRUPT)
            await asyncio.sleep(self.seconds / 12)
            memory.append(server.memory_info().rss >> 20)
        print(f"The server's memory in MiB, every {self.seconds / 12:.0f} s: {memory}")

    async def run(self, url: str, address: str, base_path: str, server: psutil.Process) -> None:
        async with aiohttp.ClientSession() as self.http, grpc.aio.insecure_channel(address) as rpc:
            self.url, self.stub = f"{url}:predict", PredictionServiceStub(rpc)
            for clients, seconds in ((1, 3), (CLIENTS, self.seconds)):
                end = time.perf_counter() + seconds
                tasks = [self.client(index, end) for index in range(clients)]
                if clients > 1:
                    tasks.append(self.publisher(base_path, server))
                await asyncio.gather(*tasks)
                self.report(clients, seconds)

    def report(self, clients: int, seconds: float) -> None:
        print(f"{clients} clients: {self.outcomes.total() / seconds:.0f}/s, {dict(self.outcomes)}")
        for protocol, times in self.times.items():
            if times:
                print(
                    f"  {protocol} p50, p99, max: {np.quantile(times, [0.5, 0.99, 1]).round(1)} ms"
                )
            times.clear()
        self.outcomes.clear()


def main(paths: list[str], seconds: float) -> None:
    load = Load([Run(path) for path in paths], seconds)
    with tempfile.TemporaryDirectory() as base_path:
        publish(load.runs[0], base_path, corrupt=False)
        command = [Path(sys.executable).with_name("nextitem"), "serve", base_path]
        command += ["--rest-port=0", "--grpc-port=0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                lines = (re.search(r"REST at (\S+) and gRPC at (\S+)", x) for x in server.stderr)
                addresses = next(filter(None, lines)).groups()
                asyncio.run(load.run(*addresses, base_path, psutil.Process(server.pid)))
            finally:
                server.terminate()
            print(server.stderr.read())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs=2, metavar="RUN")
    parser.add_argument("--seconds", type=float, default=60)
    main(**vars(parser.parse_args()))
