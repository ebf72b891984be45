"""Targets a second through `model.fit`, alternating with a peer.

python benchmarks/train_speed.py DATA --peer 'COMMAND'

DATA holds beauty/ and ml-1m/. COMMAND trains the peer's SASRec (width 64, 2 blocks, 2 heads,
dropout 0.2, 256 negatives) and ends by printing a line of JSON with `targets_per_second`. It is
given --events, --max-length and --seconds, and on Beauty also BEAUTY_OPTIONS.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import PUBLISHED_PROTOCOL, Trainer, prepare, timed

BEAUTY_OPTIONS = ["--batch-size", "1024", "--bucket-size", "128"]  # RePlay's best there.
EQUAL = {
    "model.width": 64,
    "model.blocks": 2,
    "model.heads": 2,
    "model.dropout": 0.2,
    "model.attention_dropout": 0.2,
    # The peer has item ids only.
    "model.attributes": False,
    "model.titles": False,
    "model.events": False,
    "train.negatives": 256,
}


def peer_rate(command: list[str], seconds: float) -> float:
    output = subprocess.run([*command, f"--seconds={seconds}"], capture_output=True, check=True)
    return json.loads(output.stdout.splitlines()[-1])["targets_per_second"]


def evaluate_caser(trainer: Trainer) -> None:
    from pipeline.data.cases import CaseLimit, choose_cases
    from pipeline.evaluation.rankers import model_ranker

    period = trainer.period
    for _ in range(3):
        with timed("Caser, all users of ML-1M with MAP, tracing included"):
            cases = choose_cases(
                period.histories, "test", CaseLimit(period.sizes.users, period.sizes.users)
            )
            ranker = model_ranker(period.scorer(trainer.model, exclude_seen=True))
            ranker(cases, 10).means([1, 5, 10])


def main(data: Path, peer: str | None, seconds: float, rounds: int, scratch: Path) -> None:
    contestants: dict[str, Callable[[float], float]] = {}
    for name, length, options in (("beauty", 50, BEAUTY_OPTIONS), ("ml-1m", 200, [])):
        dataset = prepare(data / name, scratch / name, PUBLISHED_PROTOCOL)
        if peer:
            events = [f"--events={data / name / 'events.csv.gz'}", f"--max-length={length}"]
            contestants[f"{name}, peer"] = partial(
                peer_rate, [*shlex.split(peer), *events, *options]
            )
        for model in ("sasrec", "cafe"):
            trainer = Trainer(dataset, EQUAL | {"model.name": model, "model.max_length": length})
            contestants[f"{name}, {model}"] = trainer.targets_per_second
    protocol = PUBLISHED_PROTOCOL | {"split.method": "ratio", "filter.min_item_events": 5}
    dataset = prepare(data / "ml-1m", scratch / "caser", protocol)
    caser = Trainer(dataset, {"model.name": "caser", "model.preset": "paper"})
    contestants["ml-1m, caser as published"] = caser.targets_per_second

    rates = [{name: rate(seconds) for name, rate in contestants.items()} for _ in range(rounds)]
    for name in contestants:
        values = [round(one[name]) for one in rates]
        print(f"{name}: median {statistics.median(values):,} a second, of {values}")
    evaluate_caser(caser)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer")
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        main(**vars(parser.parse_args()), scratch=Path(folder))
