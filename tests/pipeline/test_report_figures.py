"""The report's figures, for lists that are written out by hand."""

import numpy as np
import pyarrow as pa
import pytest

from models.ranking.scorer import Scorer
from models.sasrec import SASRec
from models.settings import ModelSettings
from pipeline import stages
from pipeline.data.cases import CaseLimit, choose_cases
from pipeline.evaluation.rankers import Ranking
from pipeline.report import contents, outcomes, wording
from pipeline.report.samples import sample_lists
from pipeline.runs.folder import RunFolder
from pipeline.runs.prepared import Prepared

DAY, START = 86_400, 1_700_000_000
# By day. Validation is on day 2, and the test on days 3 and 4.
ORDERS = {
    "u": ["AB", "ABC", "D", "AE", "B"],
    "v": ["BC", "DE", "A", "CDN", ""],
    "w": ["FGH", "IJK", "L", "", ""],
}
PRICES = {"A": 1, "B": 2, "C": 4, "D": 8, "E": 16, "N": 32}
CASES = ["AE", "B", "CDN"]  # The test's orders, in the order in which lists are written below.


@pytest.fixture(scope="module")
def period(tmp_path_factory):
    rows = [
        {"user_id": user, "item_id": item, "timestamp": START + DAY * day}
        | {"order_id": f"{user}{day}", "price": PRICES.get(item, 1), "title": f"Thing {item}"}
        for user, days in ORDERS.items()
        for day, items in enumerate(days)
        for item in items
    ]
    dates = {"split.validation_start": START + 2 * DAY, "split.test_start": START + 3 * DAY}
    folder = tmp_path_factory.mktemp("shop")
    stages.prepare(pa.Table.from_pylist(rows), folder, settings=dates)
    return Prepared(RunFolder(folder)).period("evaluated")


def ranking(period, *lists):
    cases = choose_cases(period.histories, "test", CaseLimit(9, 9))
    ids, (owners, targets) = period.dataset.items["id"].to_pylist(), cases.targets()
    top = np.zeros((len(cases), 12), np.int32)
    for row in range(len(cases)):
        listed = lists[CASES.index("".join(sorted(ids[i] for i in targets[owners == row])))]
        top[row, : len(listed)] = [ids.index(item) for item in listed]
    return Ranking.of_lists(cases, top)


def test_an_order_is_served_by_one_hit_and_every_user_weighs_the_same(period):
    found = outcomes.outcome(ranking(period, "AC", "AC", "CD"))
    assert found["served"] == pytest.approx((1 / 2 + 1) / 2)
    assert found["revenue"] == pytest.approx((1 + 4 + 8) / 63)


def test_a_hit_in_eleventh_place_does_not_count(period):
    tenth, eleventh = (ranking(period, "", x, "") for x in ("ACDEFGHIJB", "ACDEFGHIJKB"))
    assert outcomes.outcome(tenth) == {"served": 1 / 4, "revenue": pytest.approx(2 / 63)}
    assert outcomes.outcome(eleventh) == {"served": 0, "revenue": 0}
    assert outcomes.top_earner(eleventh) is None


def test_the_item_that_gives_most_of_the_revenue_is_found(period):
    item, share = outcomes.top_earner(ranking(period, "AC", "AC", "CD"))
    assert (period.dataset.items["id"][item].as_py(), share) == ("D", pytest.approx(8 / 13))


def test_the_model_meets_the_better_bestsellers_and_the_best_other_rule(period):
    lists = {"model": "A", "popular": "F", "recently_popular": "B", "x": "F", "y": "ABC"}
    found = outcomes.compare_outcomes({n: ranking(period, *[x] * 3) for n, x in lists.items()})
    assert [(own["ranker"], own["served"]) for own in found] == [
        ("model", 1 / 4),
        ("recently_popular", 1 / 4),
        ("y", 1),
    ]


def test_repeats_are_of_each_lists_own_history_and_padding_is_no_item(period):
    found = contents.describe_lists(ranking(period, "AE", "EAN", "F"), period)
    assert (found["lists"], found["distinct"]) == (3, 4)
    assert (found["repeats"], found["new"]) == (3 / 6, 1 / 6)  # E only once u has had it.
    assert (found["target_repeats"], found["target_new"]) == (4 / 6, 1 / 6)
    assert {row["title"]: (row["share"], row["first"]) for row in found["commonest"]} == {
        "Thing A": (2 / 3, 1 / 3),
        "Thing E": (2 / 3, 1 / 3),
        "Thing F": (1 / 3, 1 / 3),
        "Thing N": (1 / 3, 0),
    }


def test_an_item_that_heads_a_few_lists_is_shown_beside_the_commonest(period):
    lists = ranking(period, "ABCDEFGHIJ", "ABCDEFGHIJ", "KL").top[:, :10]
    shown = [row["id"] for row in contents.most_recommended(period.dataset, lists)]
    assert (sorted(shown[:10]), shown[10:]) == (list("ABCDEFGHIJ"), ["K"])


def test_a_sample_shows_the_list_that_was_measured_with_its_hits_and_reasons(period):
    model = SASRec(ModelSettings(name="sasrec", width=8, blocks=1), period.sizes)
    scorer = Scorer(model, period.catalogue(exclude_seen=False))
    samples = sample_lists(scorer, period, ranking(period, "FA", "FA", "FCA"))
    assert len(samples) == 2
    sample = next(own for own in samples if own["target_count"] == 3)
    assert (sample["events"], sample["history"][-1]["id"]) == (5, "A")
    assert [
        (row["id"], row["hit"], row["because"] and row["because"]["id"]) for row in sample["listed"]
    ] == [("F", False, None), ("C", True, "C"), ("A", False, "A")]


@pytest.mark.parametrize(
    ("signals", "columns", "expected"),
    [
        ({"return": 2}, {"basket": "invoice"}, True),
        ({"view": 1, "purchase": 0}, {}, True),
        ({"view": 0, "purchase": 0}, {"basket": "order"}, False),
        ({}, {"session": "visit", "price": "price"}, False),
    ],
)
def test_only_purchases_are_called_so(period, signals, columns, expected):
    summary = period.dataset.summary.replace(event_signals=signals, columns=columns)
    assert outcomes.targets_are_purchases(summary) is expected


def test_rounding_turns_neither_some_into_none_nor_most_into_all():
    shown = [wording.of_100(share) for share in (0, 0.004, 0.236, 0.996, 1)]
    assert shown == ["0", "under 1", "24", "over 99", "100"]
