"""The placements of an export, asked about events that are later than its whole run.

python benchmarks/placements.py online-retail|groceries|refresh DATA --out FOLDER

docs/benchmarks.md says what DATA holds, and what each one measures.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from accuracy import GROCERIES, files

from pipeline import stages
from pipeline.runtime import load_tensorflow
from preprocessing.dataset import Dataset
from serving.publishing import find_version

LAST_MONTH = {"online-retail": "2011-06-01", "groceries": "2017-12-01"}
BEAUTY_UNTIL = "2014-05-13"  # Where its default split starts the test.


def later_events(log: Path, catalogue: Path | None, settings: dict, day: str, out: Path):
    """Return the period before a day, in a dataset whose test split is everything from then on."""
    stages.prepare(log, out, items=catalogue, settings=settings)
    load_tensorflow()
    from pipeline.data.histories import Histories
    from pipeline.data.period import Period

    dataset, start = Dataset(out / "dataset"), np.datetime64(day, "us").astype(np.int64)
    return Period(dataset, Histories.load(dataset).cut_at(start - 1), "train")


def ask(run: Path, period, cases):
    """Return how the run's newest export ranks the cases, through the C++ session."""
    from pipeline.batch.scoring import LoadedExport
    from pipeline.data.requests import FIELDS, Requests, Slot
    from pipeline.evaluation.rankers import Ranking

    base, number = find_version(run)
    export, ids = LoadedExport(Path(base.name(number)), period.dataset), period.dataset.items["id"]
    requests = Requests(export.manifest, period.dataset)

    def call(rows):
        block = cases[rows]
        name, inputs = requests([""] * len(rows), block.history(FIELDS), Slot(10, cases.kind))
        if block.anchors is not None:
            inputs["anchors"] = ids.to_numpy()[block.anchors]
        return export.session.run(name, inputs)

    lists = export.in_batches(call, cases.lengths)["items"]
    top = pc.index_in(pa.array(lists.ravel(), pa.string()), ids).to_numpy().reshape(lists.shape)
    return Ranking.of_lists(cases, top)


def slots(name: str, data: Path, out: Path) -> None:
    (log, catalogue), settings = files(name, data), GROCERIES if name == "groceries" else {}
    until = {"filter.until": LAST_MONTH[name]}
    stages.run(log, out / name, items=catalogue, settings=settings | until)
    period = later_events(log, catalogue, settings, LAST_MONTH[name], out / f"{name}-whole")
    from models.baselines import baselines, placement_baselines
    from pipeline.data.cases import CaseLimit
    from pipeline.data.questions import ANCHORS_TESTED, kind_cases
    from pipeline.evaluation.placements import RIVALS, measure
    from pipeline.evaluation.rankers import baseline_rankers

    rivals = baseline_rankers(period, False, baselines(period) | placement_baselines(period))
    questions = {kind: kind_cases(period, kind, "test", CaseLimit(5000, 5000)) for kind in RIVALS}
    carts = questions.pop("cart")
    carts = carts[np.count_nonzero(carts.anchors, axis=1) == ANCHORS_TESTED]
    questions["cart, guest"] = carts.without_history(np.ones(len(carts), bool))
    questions["cart, known customer"] = carts[carts.lengths > 0]
    for title, cases in questions.items():
        if len(cases):
            rankings = {n: rivals[n](cases) for n in RIVALS[cases.kind] if n in rivals}
            found = measure({"model": ask(out / name, period, cases)} | rankings, [10])
            print(f"{title}: {found.cases:,} cases of {found.comparison.users:,} users")
            for ranker, means in found.means.items():
                lead = found.comparison.lead.get(ranker)
                interval = " lead {:+.4f} to {:+.4f}".format(*lead.interval) if lead else ""
                print(
                    f"  {ranker:18} HR {means['hr@10']:.4f} NDCG {means['ndcg@10']:.4f}{interval}"
                )


def refresh(data: Path, out: Path) -> None:
    """Withhold a tenth of Beauty's items, and add them by the run's catalogue or by `refresh`."""
    log, catalogue = files("beauty", data)
    text = pyarrow.csv.ConvertOptions(column_types={"item_id": pa.string()})
    events, items = (pyarrow.csv.read_csv(path, convert_options=text) for path in (log, catalogue))
    withheld = items["item_id"].filter(np.random.default_rng(0).random(len(items)) < 0.1)
    for name, table in (("events", events), ("items", items)):
        kept = table.filter(pc.invert(pc.is_in(table["item_id"], withheld.combine_chunks())))
        pyarrow.csv.write_csv(kept, out / f"{name}.csv")
    settings = {"filter.until": BEAUTY_UNTIL}
    stages.run(out / "events.csv", out / "listed", items=catalogue, settings=settings)
    stages.run(out / "events.csv", out / "refreshed", items=out / "items.csv", settings=settings)
    stages.refresh(out / "refreshed", catalogue)

    period = later_events(log, catalogue, {}, BEAUTY_UNTIL, out / "whole")
    from pipeline.data.cases import CaseLimit, choose_cases

    cases = choose_cases(period.histories, "test", CaseLimit(50_000, 100_000))
    added = pc.is_in(period.dataset.items["id"], withheld.combine_chunks()).to_numpy()
    cases = cases.with_targets(added[cases.targets()[1]])
    for name in ("listed", "refreshed"):
        ndcg = ask(out / name, period, cases).means()["ndcg@10"]
        print(f"{name}: NDCG@10 {ndcg:.4f} for {cases.user_count:,} users")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("name", choices=[*LAST_MONTH, "refresh"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    if given.name == "refresh":
        refresh(given.data, given.out)
    else:
        slots(given.name, given.data, given.out)
