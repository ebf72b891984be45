"""A new day against earlier ones, and today's log against what a model has seen."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.release.days import DayChecks
from pipeline.runs.learned import LogChanges, compare

HOUR = 3600 * 10**6
DAY, MONDAY, TOMORROW = 24 * HOUR, date(1970, 1, 5), 100 * 24 * HOUR


def day(number, hours=24, scale=1.0, **changes):
    """Saturdays are closed, and Sundays quiet. Purchases are 5% of the events."""
    each = round(scale * (30 if number % 7 == 6 else 100) * (1 + number % 3 / 20))
    events = each * hours
    row = {"day": MONDAY + timedelta(number), "start": (4 + number) * DAY, "events": events}
    row |= {"hours": [each] * hours + [0] * (24 - hours), "named": events, "users": events // 9}
    row |= dict.fromkeys(("duplicates", "rejected", "new_items", "new_users"), events // 100)
    return row | {"types": [events // 20, events - events // 20]} | changes


def failures(*new, last=27, seen_hour=23, now=TOMORROW):
    days = [day(number) for number in range(last + 1) if number % 7 != 5]
    days[-1] = day(last, seen_hour + 1) if not new or new[0]["day"] > days[-1]["day"] else None
    table = pa.Table.from_pylist([*filter(None, days), *new])
    checks = DayChecks(table, ["purchase", "view"], (4 + last) * DAY + seen_hour * HOUR)
    found = (own for row in checks.to_check(now) for own in checks.checks(row, now, 0.01))
    return [(own.name, own.day) for own in found if not own.passed]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"scale": 0.7}, None),
        ({"scale": 0.3}, "volume"),  # As many as on a Sunday.
        ({"scale": 2.2}, "volume"),
        ({"hours": 3}, "volume"),
        ({"new_items": 700}, "unknown_items"),
        ({"new_users": 1300}, "unknown_users"),
        ({"duplicates": 2400}, "duplicates"),
        ({"rejected": 90}, "rejects"),
        ({"types": [0, 2520]}, "event_types"),
        ({"types": [1000, 1520]}, "event_types"),
    ],
)
def test_each_fault_of_a_day_is_named_with_its_date(changes, expected):
    assert failures(day(28, **changes)) == [(expected, "1970-02-02")] * bool(expected)


def test_a_bad_day_is_found_behind_good_ones_and_closed_days_are_no_fault():
    later = [day(number) for number in (29, 31, 34)]  # A holiday, a Saturday, and so on.
    assert failures(day(28), *later) == []
    assert failures(day(28, scale=0.1), *later) == [("volume", "1970-02-02")]


def test_a_day_that_is_not_over_is_judged_by_the_hours_so_far():
    assert failures(day(28, hours=3), now=32 * DAY + 3 * HOUR) == []
    # Each night's export ends at 03:00, and is read a day later.
    assert failures(day(27), day(28, hours=3), seen_hour=2) == []
    assert failures(day(27, scale=0.1), day(28, hours=3), seen_hour=2) == [("volume", "1970-02-01")]


def test_a_few_odd_events_and_a_young_log_fail_nothing():
    assert failures(day(28, rejected=29)) == []
    assert failures(day(3, scale=0.1), last=2) == []


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda rows: rows, LogChanges()),
        (lambda rows: rows[150:], LogChanges()),  # The window rolls on.
        (lambda rows: [*rows, (9 * DAY, 999, 1)], LogChanges()),
        (lambda rows: rows[:250] + rows[251:], LogChanges()),
        (lambda rows: [*rows, (DAY + 5, 999, 1)], LogChanges(late=1)),
        (lambda rows: rows[:250] + rows[255:], LogChanges(0, 0, (2 * DAY + 50,), 2 * DAY + 50)),
        (lambda rows: rows[:120] + rows[121:], LogChanges(0, 1, (), DAY + 20)),
    ],
)
def test_repairs_erasures_and_late_events_are_told_from_ordinary_change(tmp_path, change, expected):
    def table(rows):
        return pa.table([*np.array(rows).T], ["time", "event", "user"])

    # Three days of 100 events. One user has only the event 120.
    rows = [(n // 100 * DAY + n % 100, n, 77 if n == 120 else n % 5) for n in range(300)]
    pq.write_table(table(rows), tmp_path / "events.parquet")
    assert compare(tmp_path / "events.parquet", 3 * DAY, table(change(rows)), 1) == expected
