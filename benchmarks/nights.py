"""The nightly command over a real log, with faults, and the gate's tests in simulation.

    python benchmarks/nights.py online-retail|diginetica DATA --out FOLDER
    python benchmarks/nights.py simulate LOG --runs RUN RUN

docs/benchmarks.md says what DATA holds, and what each one does.
"""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np
import polars as pl

from pipeline import stages
from pipeline.config import PublishSettings
from pipeline.errors import RefusedError
from pipeline.release.checks import loss_check
from pipeline.release.evidence import Paired, TrackRecord

RETAIL_NIGHTS, RETAIL_UNTIL = 30, "2011-06-01"
SESSION_DAYS = np.arange("2018-01-05", "2018-01-16", dtype="datetime64[D]")
USERS, SHOPS, NIGHTS, DECAY = 500, 300, 30, 0.04


def shuffled(day: pl.DataFrame) -> pl.DataFrame:
    return day.with_columns(pl.col("StockCode", "Description").shuffle(seed=0))


def prefixed(day: pl.DataFrame) -> pl.DataFrame:
    late, code = pl.int_range(pl.len()) >= pl.len() // 2, pl.col("StockCode")
    return day.with_columns(pl.when(late).then("UK-" + code).otherwise(code).alias("StockCode"))


# By the number of the night whose day gets the fault. That night then runs again, repaired.
FAULTS = {
    3: ("ids prefixed for half the day", prefixed),
    9: ("items shuffled", shuffled),
    15: ("the day doubled", lambda day: pl.concat([day, day])),
    21: ("nine tenths missing", lambda day: day.head(len(day) // 10)),
}


def night(title: str, logs: object, out: Path, settings: dict | None = None) -> bool:
    """Run the nightly command, print its verdict, and return whether it published."""
    run, start = out / "run", time.perf_counter()
    try:
        done = stages.run(logs, run, settings=settings, warm_start=run, publish=out / "live")
        verdict = done["verdict"]
    except RefusedError as error:
        verdict = error.verdict
    figures = {name: round(value, 3) for name, value in verdict["figures"].items()}
    print(
        f"{title}: {verdict['outcome']} in {time.perf_counter() - start:.0f} s", figures, flush=True
    )
    for check in verdict["checks"]:
        if not check["passed"]:
            print(f"  {check['name']}: {check['text']}", flush=True)
    return verdict["outcome"] == "published"


def retail(data: Path, out: Path) -> None:
    days = [p for p in sorted((data / "online-retail").iterdir()) if p.name < RETAIL_UNTIL]
    (logs := out / "logs").mkdir(parents=True)
    for day in days[:-RETAIL_NIGHTS]:
        shutil.copy(day, logs)
    night("first", logs, out)
    published = 0
    for number, day in enumerate(days[-RETAIL_NIGHTS:], 1):
        if number in FAULTS:
            name, spoil = FAULTS[number]
            spoil(pl.read_csv(day, infer_schema=False)).write_csv(logs / "today.csv")
            night(f"{day.name[:10]}, {name}", logs, out)
            (logs / "today.csv").unlink()
        shutil.copy(day, logs)
        published += night(day.name[:10], logs, out)
    print(f"{published} of {RETAIL_NIGHTS} nights published")

    stages.run(logs, out / "from-nothing")
    for name in ("live", "from-nothing"):
        metrics = stages.evaluate_export(out / name, data / "online-retail")
        print(f"{name}: NDCG@10 {metrics['test']['model']['ndcg@10']:.4f} in June", flush=True)
    whole = pl.concat(pl.read_csv(day, infer_schema=False) for day in days)
    night("a first log with shuffled items", shuffled(whole), out / "shuffled")


def sessions(data: Path, out: Path) -> None:
    for day in map(str, SESSION_DAYS):
        settings = {"filter.until": day, "filter.since": "180d"}
        night(f"until {day}", data / "diginetica" / "events.csv.gz", out, settings)


def real_scores(log: Path, runs: list[Path], out: Path) -> np.ndarray:
    """Return [runs, users]: each export's NDCG@10 for the events that follow the first one's."""
    from placements import ask, later_events

    from serving.publishing import find_version

    base, number = find_version(runs[0])
    period = later_events(log, None, {}, base.manifest(number).seen_through[:-1], out)
    from pipeline.data.cases import CaseLimit, choose_cases

    cases = choose_cases(period.histories, "test", CaseLimit(20_000, 20_000))
    return np.stack([ask(run, period, cases).per_user()["ndcg@10"] for run in runs])


def simulate(scores: np.ndarray) -> None:
    """Each rival and the model take one of a user's two scores at random, so all are equal."""
    random, bounds = np.random.default_rng(0), PublishSettings()

    def gate(track: TrackRecord, qualities: dict[str, float]) -> TrackRecord | None:
        """Return the new record, or None for a refusal. A weaker model loses users' hits."""
        users, own = random.integers(scores.shape[1], size=USERS), random.integers(2, size=USERS)
        luck, model = random.random(USERS), qualities.pop("model")
        mine = scores[own, users] * (luck < model)
        tonight = {
            rival: Paired.of(mine, scores[1 - own, users] * (luck < quality))
            for rival, quality in qualities.items()
        }
        live = loss_check("live", [tonight.pop("live")], bounds)
        track = track.with_night(tonight)
        passed = live.passed and loss_check("reference", track.nights["reference"], bounds).passed
        return track if passed else None

    refusals, losses = 0, []
    for _ in range(SHOPS):
        track = TrackRecord()
        for _ in range(NIGHTS):
            passed = gate(track, {"model": 1, "live": 1, "reference": 1})
            refusals, track = refusals + (not passed), passed or track
        live = 1.0  # The decay sets in after a month of equal models.
        while track := gate(track, {"model": live * (1 - DECAY), "live": live, "reference": 1}):
            live *= 1 - DECAY
        losses.append(1 - live)
    noise = np.std(scores[0] - scores[1]) / scores.mean()
    print(f"{scores.shape[1]:,} users; NDCG@10 {scores.mean(axis=1)}; noise {noise:.2f} of that")
    print(f"An equal model is refused on {refusals / SHOPS / NIGHTS:.1%} of nights.")
    print(
        f"A decay is stopped before 15% in {np.mean(np.array(losses) < 0.15):.0%} of shops. "
        f"The live version has lost {np.median(losses):.1%} at the median, and "
        f"{max(losses):.1%} at most."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("name", choices=["online-retail", "diginetica", "simulate"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/nights"))
    parser.add_argument("--runs", type=Path, nargs=2)
    given = parser.parse_args()
    if given.name == "simulate":
        simulate(real_scores(given.data, given.runs, given.out / "simulation"))
    else:
        (retail if given.name == "online-retail" else sessions)(given.data, given.out / given.name)
