import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.events import INPUT_ONLY, NEGATIVE, TARGET, Events
from pipeline import stages
from pipeline.data.histories import Histories
from pipeline.data.period import Period
from preprocessing.dataset import Dataset

DAY = 86_400
# Each of 8 users has another item every day.
EVENTS = [(user, user + day, day * DAY + user, "click") for user in range(8) for day in range(10)]


def period_of(folder, events, through="train", **options):
    rows = [f"u{user},i{item},{1_700_000_000 + time},{kind}\n" for user, item, time, kind in events]
    (folder / "log.csv").write_text("user_id,item_id,timestamp,event_type\n" + "".join(rows))
    stages.prepare(folder / "log.csv", folder / "run", **options)
    dataset = Dataset(folder / "run" / "dataset")
    return Period(dataset, Histories.load(dataset), through)


@pytest.mark.parametrize(
    "more",
    [
        [(user, item, time, "watch") for user, item, time, _ in EVENTS],
        [(user, item, time + 1, kind) for user, item, time, kind in EVENTS if time // DAY == 3],
        [("robot", step % 3, 1000 * step, "click") for step in range(500)],
    ],
    ids=["a click and a watch at one time", "a day delivered twice", "one heavy user"],
)
def test_seen_items_are_excluded_where_users_do_not_return_to_them(tmp_path, more):
    period = period_of(tmp_path, EVENTS + more)
    assert (period.repeat_share, period.excludes_seen("auto")) == (0, True)


@pytest.mark.parametrize("gap", [1, DAY])
def test_a_return_to_an_item_is_a_repeat_however_soon(tmp_path, gap):
    items = [1, 2, 1, 3, 3, 3]
    events = [(user, i, n * gap, "click") for user in range(5) for n, i in enumerate(items)]
    period = period_of(tmp_path, events, settings={"split.method": "leave-one-out"})
    assert (period.repeat_share, period.excludes_seen("auto")) == (1 / 4, False)


@pytest.mark.parametrize(
    ("settings", "more", "new_in_training"),
    [
        ({"filter.min_item_events": 2}, [(0, 90, 9 * DAY, "click")], ["i91"]),
        ({"filter.since": "2023-11-14"}, [(0, 90, -9 * DAY, "click")], ["i91"]),
        ({"filter.events": "click"}, [(0, 90, DAY, "view")], ["i91"]),
        # What happens in the test period may not change what the evaluated model can recommend.
        ({"filter.events": "click"}, [(0, 90, 10 * DAY, "view")], ["i90", "i91"]),
    ],
)
def test_an_item_that_a_filter_removed_is_not_new(tmp_path, settings, more, new_in_training):
    (tmp_path / "items.csv").write_text("item_id,category\ni1,a\ni90,a\ni91,a\n")
    for through, expected in (("train", new_in_training), ("test", ["i91"])):
        period = period_of(
            tmp_path, EVENTS + more, through, items=tmp_path / "items.csv", settings=settings
        )
        offered = period.catalogue(True, new_items=True).known_items & (period.counts == 0)
        assert period.dataset.items["id"].filter(offered).to_pylist() == expected


@given(st.lists(st.sampled_from([TARGET, INPUT_ONLY, NEGATIVE]), min_size=1))
def test_events_that_are_not_negative_are_numbered_in_order(signals):
    signals = np.array(signals)
    histories = Histories(Events(items=np.ones_like(signals), signals=signals), np.zeros((0, 4)))
    places = np.flatnonzero(signals != NEGATIVE)
    assert histories.positive(np.arange(len(places))).tolist() == places.tolist()
    counted = histories.positives_before(np.arange(len(signals) + 1))
    assert counted.tolist() == [0, *np.cumsum(signals != NEGATIVE)]
