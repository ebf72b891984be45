"""Returns, views, guests and stock, from the log to the lists."""

import csv
import shutil
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

import nextitem
from pipeline.data.cases import CaseLimit, choose_cases
from pipeline.runs.folder import RunFolder
from pipeline.runs.prepared import Prepared
from pipeline.training.batches import Batches
from pipeline.training.trainer import new_model
from tests.end_to_end.support import files_in

pytestmark = pytest.mark.whole_stages

SMALL = {"model.width": 16, "model.blocks": 1, "train.epochs": 4}
HEADER = "user_id", "order_id", "item_id", "timestamp", "event_type"


def write(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def at(day, hour=0):
    return 1_700_000_000 + 86_400 * day + 3600 * hour


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Each day a user views an item and buys it. All of them return OOPS, and guests buy P0."""
    folder, rows = tmp_path_factory.mktemp("shop"), []
    for user in range(60):
        items = np.random.default_rng(user).permutation(
            [*map("P{}".format, range(20)), "OLD", "OUT"]
        )
        for day, item in enumerate(items[:10]):
            rows += [(f"u{user}", "", item, at(day), "view")]
            rows += [(f"u{user}", f"o{user}-{day}", item, at(day, 1), "purchase")]
        rows += [(f"u{user}", f"o{user}", "OOPS", at(2, 2), "purchase")]
        rows += [(f"u{user}", f"r{user}", "OOPS", at(3, 2), "refund")]
        rows += [(f"u{user}", "", items[10], at(10), "view")]
    rows += [("", f"g{guest}", "P0", at(1), "purchase") for guest in range(5)]
    stock = [(f"P{n}", f"c{n % 3}", "in_stock") for n in range(20)]
    stock += [("OOPS", "c0", "in_stock"), ("OUT", "c0", "out_of_stock")]
    items = write(folder / "items.csv", ("item_id", "category", "availability"), stock)
    log, settings = write(folder / "log.csv", HEADER, rows), SMALL | {"events.targets": "purchase"}
    nextitem.run(log, folder / "run", items=items, settings=settings)
    return folder / "run"


def test_only_purchases_are_tested_and_a_viewed_item_is_not_seen(run):
    metrics = nextitem.evaluate(run)
    assert metrics["protocol"]["exclude_seen"]
    assert metrics["protocol"]["test"]["targets"] == 120  # The purchases of the last two days.
    assert "repeat" not in metrics["slices"]["test"]
    # The item that was just viewed is bought, unless it is one of the two that are unavailable.
    assert metrics["test"]["model"]["hr@1"] > 0.8
    assert metrics["test"]["own_frequent"]["hr@1"] > 0.8


def test_a_stored_user_gets_what_they_viewed_and_nothing_that_they_bought(run, tmp_path):
    nextitem.recommend_all(run, tmp_path / "all.parquet", k=30)
    rows = pq.read_table(tmp_path / "all.parquet").to_pylist()
    assert {row["user"] for row in rows} == {f"u{user}" for user in range(60)}
    answer = nextitem.recommend(run, user="u1", k=30)
    *bought, viewed = answer["history"]
    assert answer["items"] == [row["item"] for row in rows if row["user"] == "u1"]
    assert answer["items"][0] == viewed
    assert set(answer["items"]) == {f"P{n}" for n in range(20)} - set(bought)
    assert "OOPS" not in answer["history"]


def test_an_unavailable_item_is_learned_from_but_never_recommended(run):
    offered = {f"P{n}" for n in range(20)}
    for history in ([], ["OLD"], ["P1", "OUT"]):
        answer = nextitem.recommend(run, history=history, k=99)
        assert (set(answer["items"]), answer["fallback"]) == (offered, not history)
    session = nextitem.Session(run / "export" / "1")
    similar = session.run("similar", {"item": ["OUT", "P1"], "k": [99, 99]})["items"]
    assert [set(row) - {""} for row in similar] == [offered, offered - {"P1"}]
    inputs = {"user": [""], "history": [["P1"]], "candidates": [["OUT", "OLD", "P2"]]}
    assert (session.run("score", inputs)["scores"] > 0).tolist() == [[False, False, True]]


def test_a_return_takes_back_its_purchase_only_once_it_has_happened(tmp_path):
    # A is returned in the training period, and B in the test period.
    events = [("X", 0), ("A", 1), ("B", 2), ("A", -3), ("C", 4), ("D", 5), ("B", -6), ("E", 7)]
    rows = [("u", item, at(abs(day)), 1 if day >= 0 else -1) for item, day in events]
    log = write(tmp_path / "log.csv", ("user_id", "item_id", "timestamp", "quantity"), rows)
    dates = {"split.validation_start": at(5), "split.test_start": at(6)}
    nextitem.prepare(log, tmp_path / "run", settings=SMALL | dates | {"model.targets": 2})
    job = Prepared(RunFolder(tmp_path / "run"))

    def ids(indices):
        return "".join(job.dataset.items["id"].take(np.ravel(indices)).to_pylist())

    for name, counted in (("evaluated", "XBC"), ("refitted", "XCDE")):
        period = job.period(name)
        _, tasks = next(Batches(period, new_model(period, job.config), job.config.train).chunks())
        trained = tasks["item"]["targets"]["ids"][tasks["item"]["weights"] > 0]
        assert (ids(period.items), set(ids(trained))) == (counted, set(counted[1:]))
    cases = choose_cases(period.histories, "test", CaseLimit(9, 9))
    assert (ids(cases.history()["items"]), ids(cases.targets()[1])) == ("XCD", "E")


def test_each_kind_that_the_log_has_a_question_for_is_measured(run):
    placements = nextitem.evaluate(run)["placements"]
    assert list(placements) == ["next", "discover"]  # No one repeats, or buys two things at once.
    assert placements["next"]["means"]["model"]["hr@1"] > 0.8
    assert "own_frequent" not in placements["discover"]["means"]


def test_without_stored_histories_an_export_holds_nothing_of_users(run):
    assert not [path for path, data in files_in(run / "export").items() if b"u17" in data]
    with pytest.raises(nextitem.InputError, match=r"export\.store_histories"):
        nextitem.recommend(run / "export", user="u1")


def test_an_audience_has_viewed_the_item_and_not_bought_it(run):
    last_viewed = [np.random.default_rng(user).permutation(22)[10] for user in range(60)]
    item = Counter(n for n in last_viewed if n < 20).most_common(1)[0][0]
    viewers = {f"u{user}" for user in range(60) if last_viewed[user] == item}
    found = nextitem.audience(run, f"P{item}", k=99)
    assert set(found["users"][: len(viewers)]) == viewers
    buyers = {f"u{u}" for u in range(60) if item in np.random.default_rng(u).permutation(22)[:10]}
    assert set(found["users"]) == {f"u{user}" for user in range(60)} - buyers
    with pytest.raises(nextitem.InputError, match="unknown or unavailable"):
        nextitem.audience(run, "OUT")


def test_vectors_come_with_raw_ids_and_rank_as_the_network_does(run):
    items, users = nextitem.item_vectors(run), nextitem.user_vectors(run, ["u7", "u1"])
    assert users["id"].to_pylist() == ["u7", "u1"]
    job = Prepared(RunFolder(run))
    scorer, ids = job.scorer("refitted"), job.dataset.items["id"].to_pylist()
    user = np.int32([job.dataset.users["id"].to_pylist().index("u1")])
    query = scorer.encode(user, job.period("refitted").histories.padded(user)).query
    logits = scorer.model.output_items.dot(query["item"])[0].numpy()
    products = np.array(items["vector"].to_pylist()) @ users["vector"][1].as_py()
    expected = logits[[ids.index(item) for item in items["id"].to_pylist()]]
    np.testing.assert_allclose(products, expected, atol=1e-5)
    assert len(items) == 22
    everyone = {row["id"]: row["vector"] for row in nextitem.user_vectors(run).to_pylist()}
    assert everyone.keys() == {f"u{user}" for user in range(60)}
    np.testing.assert_allclose(everyone["u1"], users["vector"][1].as_py(), atol=1e-5)
    with pytest.raises(nextitem.InputError, match="no user 'u99'"):
        nextitem.user_vectors(run, ["u1", "u99"])


def todays_catalogue(folder, sold_out, category="c{}"):
    stock = [(f"P{n}", category.format(n % 3), n not in sold_out) for n in range(20)]
    stock += [("OUT", "c0", True), ("FRESH", "c1", True), ("ODD", "brand new", True)]
    return write(folder / "today.csv", ("item_id", "category", "availability"), stock)


def test_a_refresh_takes_todays_stock_products_and_placements(run, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    mugs = {"kind": "trending", "where": "category <> 'c0'", "max_per": {"intent": 2}}
    settings = {"export.store_histories": True, "placements": {"mugs": mugs}}
    done = nextitem.refresh(run, todays_catalogue(tmp_path, {3}), settings=settings)
    assert (done["added"], done["withdrawn"], done["items"]) == (2, 2, 22)
    assert nextitem.export(run) == done["export"]

    version, rows = done["export"], tmp_path / "all.parquet"
    session = nextitem.Session(version)
    nextitem.recommend_all(version, rows, k=30, placement="discover")
    listed = [row["item"] for row in pq.read_table(rows).to_pylist() if row["user"] == "u1"]
    inputs = dict.fromkeys(("history", "types", "times", "anchors", "exclude"), ([], []))
    inputs |= {"name": ["discover", "mugs"], "user": ["u1", ""], "k": [30, 30]}
    served = session.run("placement", inputs)
    assert [item for item in served["items"][0] if item] == listed
    bought = {f"P{n}" for n in np.random.default_rng(1).permutation(22)[:10]}
    assert (
        {"FRESH", "ODD"}
        <= set(listed)
        <= {*map("P{}".format, range(20)), "OUT", "FRESH", "ODD"} - bought - {"P3"}
    )
    assert Counter(filter(None, served["intents"][1])) == {"c1": 2, "c2": 2, "brand new": 1}
    assert "FRESH" in nextitem.item_vectors(run)["id"].to_pylist()


@pytest.mark.parametrize(
    ("changes", "settings", "error", "message"),
    [
        ({"sold_out": range(12)}, {}, nextitem.RefusedError, "now unavailable or not listed"),
        ({"sold_out": (), "category": "x{}"}, {}, nextitem.RefusedError, "in another category"),
        ({"sold_out": ()}, {"placements.cart.where": "id = 1"}, nextitem.InputError, "cart.where"),
    ],
)
def test_a_refused_refresh_changes_nothing(run, tmp_path, changes, settings, error, message):
    before = files_in(run)
    with pytest.raises(error, match=message):
        nextitem.refresh(run, todays_catalogue(tmp_path, **changes), settings=settings)
    assert files_in(run) == before
    with pytest.raises(nextitem.RefusedError, match="not the live one"):
        nextitem.refresh(run, publish=tmp_path / "live")
