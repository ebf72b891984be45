"""What each kind of placement is asked, and what is counted over baskets."""

import numpy as np
import pyarrow as pa
import pytest

from models.baselines import placement_baselines
from models.events import Events
from models.placements import baskets
from pipeline import stages
from pipeline.data.cases import CaseLimit
from pipeline.data.questions import kind_cases
from pipeline.runs.folder import RunFolder
from pipeline.runs.prepared import Prepared

DAY, START = 86_400, 1_700_000_000
# By day. Validation is on day 3, and the test on day 4.
ORDERS = {
    "u": ["AB", "ABC", "CD", "E", "ABFGH"],
    "v": ["BC", "", "DEF", "GH", "CA"],
    "w": ["", "", "", "", "H"],
}


def period_of(folder, seconds_apart):
    rows = [
        {"user_id": user, "item_id": item, "timestamp": START + DAY * day + seconds_apart * n}
        for user, days in ORDERS.items()
        for day, items in enumerate(days)
        for n, item in enumerate(items)
    ]
    dates = {"split.validation_start": START + 3 * DAY, "split.test_start": START + 4 * DAY}
    stages.prepare(pa.Table.from_pylist(rows), folder, settings=dates)
    return Prepared(RunFolder(folder)).period("evaluated")


@pytest.fixture(scope="module")
def period(tmp_path_factory):
    return period_of(tmp_path_factory.mktemp("shop"), 0)


def asked(period, kind):
    """Return each case's history, anchors and targets, by user."""
    cases, ids = kind_cases(period, kind, "test", CaseLimit(9, 9)), period.dataset.items["id"]
    owners, targets = cases.targets()
    anchors = np.zeros((len(cases), 0), int) if cases.anchors is None else cases.anchors
    return {
        period.dataset.users["id"][user].as_py(): tuple(
            "".join(sorted(ids.take(x).to_pylist()))
            for x in (cases.history()["items"][n], anchors[n], targets[owners == n])
        )
        for n, user in enumerate(cases.users)
    }


def test_first_purchases_repeats_and_first_visits_are_told_apart(period):
    assert asked(period, "discover") == {"u": ("AABBCCDE", "", "FGH"), "v": ("BCDEFGH", "", "A")}
    assert asked(period, "again") == {"u": ("AABBCCDE", "", "AB"), "v": ("BCDEFGH", "", "C")}
    assert asked(period, "trending") == {"w": ("", "", "H")}


@pytest.mark.parametrize(("kind", "given"), [("cart", 3), ("similar", 1)])
def test_a_basket_is_parted_into_anchors_and_hidden_items(period, kind, given):
    found = asked(period, kind)
    assert {user: len(anchors) for user, (_, anchors, _) in found.items()} == {"u": given, "v": 1}
    assert ["".join(sorted(found[u][1] + found[u][2])) for u in "uv"] == ["ABFGH", "AC"]
    assert found["u"][0] == ("AABBCCDE" if kind == "cart" else "")


def test_a_visit_stands_in_for_a_basket_and_its_first_items_are_the_cart(tmp_path):
    period = period_of(tmp_path, 60)
    assert asked(period, "cart") == {"u": ("AABBCCDE", "ABF", "GH"), "v": ("BCDEFGH", "C", "A")}
    assert period.basket_table.shape[0] == 5


def test_companions_and_the_baseline_are_cosines_over_the_training_baskets(period, monkeypatch):
    table = np.array([[x in own for x in "..ABCDEFGH"] for own in ("AB", "ABC", "CD", "BC", "DEF")])
    unit = table / np.sqrt(np.maximum(table.sum(axis=0), 1))
    cosines, cart = unit.T @ unit, Events(items=np.array([[2, 0, 5]]))
    found = placement_baselines(period)["basket_cosine"].personal(cart).toarray()
    np.testing.assert_allclose(found[0], cosines[2] + cosines[5], rtol=1e-6)

    for name, value in (
        ("HALF_LIFE", 1e9),
        ("DAMPING", 0.0),
        ("SHRINKAGE", 1e-9),
        ("_BLOCK_PAIRS", 5),
    ):
        monkeypatch.setattr(baskets, name, value)
    items, values = baskets.find_companions(period.basket_table)
    dense = np.zeros_like(cosines)
    np.put_along_axis(dense, items, values, axis=1)
    np.testing.assert_allclose(dense, cosines * (1 - np.eye(10)), rtol=1e-5)


def test_a_wide_basket_is_cut_up_and_only_the_newest_events_count(monkeypatch):
    monkeypatch.setattr(baskets, "MAX_EVENTS", 900)
    events = Events(items=np.arange(2, 1002))
    table = baskets.basket_table(np.zeros(1000, int), events, np.linspace(1, 0, 1000), 1002)
    assert table.shape[0] == 5
    assert sorted(table.indices) == [*range(101, 1002)]
