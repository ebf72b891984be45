"""Seconds and peak memory of every command, and seconds of every function once Python is warm.

python benchmarks/commands.py LOG --until DATE --out FOLDER [OPTIONS OF `nextitem prepare`]

The first model learns the events before DATE, and a warm start learns the rest.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from harness import timed

from pipeline import stages, vectors, weights
from pipeline.recommend import audience, recommend, recommend_all
from pipeline.runtime import load_tensorflow
from pipeline.workbench import Workbench
from preprocessing.dataset import Dataset


def command(label: str, *arguments: object, until: str | None = None) -> None:
    """Run nextitem to its end, or until it says something."""
    start, program = time.perf_counter(), Path(sys.executable).with_name("nextitem")
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([program, *map(str, arguments)], **streams)
    said = ""
    for said in process.stderr:
        if until and until in said:
            break
    seconds = time.perf_counter() - start
    if until:
        process.send_signal(signal.SIGTERM)
    _, status, usage = os.wait4(process.pid, 0)
    note = f", exit {os.waitstatus_to_exitcode(status)}: {said[:150].strip()}" if status else ""
    print(f"{label}: {seconds:.2f} s, {usage.ru_maxrss / 2**20:.1f} GB{note}", flush=True)


def commands(log: str, until: str, out: Path, options: list[str]) -> None:
    run, live = out / "run", out / "live"
    command("--help", "--help")
    command("a bad key", "run", log, "--out", run, "--set", "model.widht=1")
    command("prepare", "prepare", log, "--out", run, *options, f"--set=filter.until={until}")
    for stage in ("train", "evaluate", "export"):
        command(stage, stage, run)
    command("publish", "publish", run, live)
    command("evaluate LOG", "evaluate", live, log)
    for label in ("run --warm-start --publish", "run, up to date"):
        command(label, "run", log, "--out", run, *options, "--warm-start", run, "--publish", live)
    command("status", "status", live)
    command("rollback", "rollback", live)
    user, item = sample(run)
    command("refresh", "refresh", run, "--set=placements.home.kind=discover")
    command("audience", "audience", run, "--item", item)
    command("recommend --placement cart", "recommend", run, "--placement=cart", "--anchors", item)
    command("recommend --history", "recommend", run, "--history", item)
    command("recommend --user", "recommend", run, "--user", user)
    command("recommend --all-users", "recommend", run, "--all-users", "--out", out / "all.parquet")
    command("serve", "serve", live, "--rest-port=0", "--grpc-port=0", until="Serving REST")
    command("tune, its first trial", "tune", run, until="Trial 0")


def functions(out: Path) -> None:
    run, (user, item) = out / "run", sample(out / "run")
    load_tensorflow()
    with timed("recommend(history)"):
        recommend(run, history=[item])
    with timed("recommend(user)"):
        recommend(run, user=user)
    with timed("recommend_all"):
        recommend_all(run, out / "all.parquet")
    with timed("audience"):
        audience(run, item)
    with timed("item_vectors"):
        vectors.item_vectors(run)
    with timed("user_vectors"):
        vectors.user_vectors(run)
    with timed("evaluate, up to date"):
        stages.evaluate(run)
    with timed("weights.load"):
        model = weights.load(run / "model")
    with timed("Workbench"):
        bench = Workbench(run)
    with timed("new_model and batches"):
        bench.batches(bench.new_model())
    with timed("Workbench.metrics"):
        bench.metrics(model)
    with timed("Workbench.recommend"):
        bench.recommend(model, [item])


def sample(run: Path) -> tuple[str, str]:
    dataset = Dataset(run / "dataset")
    item = dataset.items["train"].to_numpy().argmax()
    return dataset.users["id"][-1].as_py(), dataset.items["id"][item].as_py()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("log")
    parser.add_argument("--until", required=True)
    parser.add_argument("--out", type=Path, required=True)
    known, options = parser.parse_known_args()
    commands(known.log, known.until, known.out, options)
    functions(known.out)
