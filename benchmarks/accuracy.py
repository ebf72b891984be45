"""Test NDCG@10 with default settings and no refit.

python benchmarks/accuracy.py published|models|batch|time DATA --out FOLDER [--only RUN]

docs/benchmarks.md says what DATA holds. A run that FOLDER already holds is not repeated.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

from harness import PUBLISHED_PROTOCOL

from pipeline import demo, stages
from pipeline.config import Values
from pipeline.runs.folder import RunFolder
from pipeline.runs.prepared import Prepared

LOO = PUBLISHED_PROTOCOL
SLICES = "all", "new_item", "first_time"
GROCERIES = {key: value for key, value in demo.SETTINGS.items() if key.startswith("columns.")}
# For each table, from a run's name to its data and settings.
TABLES: dict[str, dict[str, tuple[str, Values]]] = {
    "published": {
        "beauty": ("beauty", LOO),
        "sports": ("sports", LOO),
        "ml-1m": ("ml-1m", LOO | {"filter.min_item_events": 5}),
    },
    "models": {
        "beauty-sasrec": ("beauty", LOO | {"model.name": "sasrec"}),
        "beauty-caser": ("beauty", LOO | {"model.name": "caser"}),
    },
    "batch": {"beauty-batch": ("beauty", LOO | {"train.batch_size": 12_800})},
    "time": {
        "beauty-time": ("beauty", {}),
        "sports-time": ("sports", {}),
        "taobao": ("taobao", {"events.targets": "purchase"}),
        "online-retail": ("online-retail", {}),
        "groceries": ("groceries", GROCERIES),
    },
}


def files(name: str, data: Path) -> tuple[Path, Path | None]:
    """Return the log, and the catalogue if there is one."""
    if name == "groceries":
        return demo.data_folder() / "transactions.parquet", demo.data_folder() / "products.parquet"
    log, catalogue = data / name / "events.csv.gz", data / name / "items.csv"
    return log if log.exists() else data / name, catalogue if catalogue.exists() else None


def latest_without_types(run: Path) -> float:
    """Return the test NDCG@10 of `own_latest` if it cannot tell which items were bought already."""
    job = Prepared(RunFolder(run))
    period = job.period("evaluated")
    from pipeline.data.cases import CaseLimit, choose_cases
    from pipeline.evaluation.rankers import baseline_rankers

    limit = CaseLimit.for_evaluation(job.config.evaluate, period.sizes.items)
    ranker = baseline_rankers(period, exclude_seen=False)["own_latest"]
    return ranker(choose_cases(period.histories, "test", limit)).means()["ndcg@10"]


def measure(log: Path, catalogue: Path | None, run: Path, settings: Values) -> dict[str, Any]:
    start = time.perf_counter()
    metrics = stages.run(log, run, items=catalogue, settings=settings | {"train.refit": False})
    seconds, slices = time.perf_counter() - start, metrics["slices"]["test"]
    best = slices["all"]["best_baseline"]
    return {
        "model": metrics["training"]["model"],
        "seconds": round(seconds),
        **{name: means["ndcg@10"] for name, means in metrics["test"].items() if name != "model"},
        **{name: slices[name]["ndcg@10"]["model"]["mean"] for name in SLICES if name in slices},
        f"lead over {best}": slices["all"]["lead"][best],
    } | (
        {"own_latest, blind to types": latest_without_types(run)}
        if "events.targets" in settings
        else {}
    )


def main(table: str, data: Path, out: Path, only: list[str] | None) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name in only or TABLES[table]:
        source, settings = TABLES[table][name]
        if not (result := out / f"{name}.json").exists():
            result.write_text(json.dumps(measure(*files(source, data), out / name, settings)))
        print(
            name,
            json.loads(result.read_text(), parse_float=lambda x: round(float(x), 4)),
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", action="append")
    main(**vars(parser.parse_args()))
