"""Skipped days, a relative `filter.since`, and stray rows after the log's end."""

import time
from datetime import UTC, date, datetime

import pytest
from pydantic import ValidationError

from preprocessing.errors import InputError
from preprocessing.settings import Filter, Settings
from tests.preprocessing.support import HEADER, ROWS, START, by_item, prepared, write_csv

DAY = 86_400


def microseconds(text):
    return int(datetime.fromisoformat(text).timestamp()) * 10**6


def test_a_skipped_day_is_as_if_the_log_lacked_it(tmp_path):
    start = microseconds("2023-11-20T00:00+09:00") // 10**6
    others = [(*row, "buy") for row in ROWS if not start <= row[2] < start + DAY]
    day = [("u1", "new", start, "buy"), ("u1", "new", start + DAY - 1, "view")]
    day += [("", "i1", start + 5, "buy")] * 100
    items = [(item, "mugs") for item in ["new", *{row[1] for row in ROWS}]]
    shared = {
        "items": write_csv(tmp_path / "items.csv", items, ("item_id", "category")),
        "input": {"timezone": "Asia/Tokyo"},
    }
    header = (*HEADER, "event_type")
    lacking = prepared(write_csv(tmp_path / "a.csv", others, header), tmp_path / "a", **shared)
    log = write_csv(tmp_path / "b.csv", others + day, header)
    dataset = prepared(log, filter={"skip_days": "2023-11-20", "events": "buy"}, **shared)
    assert (dataset.summary.filtered, dataset.summary.rejected) == ({"skipped_day": 102}, {})
    assert by_item(dataset, "filtered_at")["new"] is None
    assert (dataset.summary.digest, dataset.days) == (lacking.summary.digest, lacking.days)


def test_skipped_rows_hide_no_rejects_and_may_leave_nothing(tmp_path):
    day = [("u1", "i1", START - 2 * DAY)] * 2000
    skip = {"skip_days": "2023-11-12"}
    with pytest.raises(InputError, match="40 of 640"):
        prepared(write_csv(tmp_path / "a.csv", ROWS + day + [("u1", "i1", "x")] * 40), filter=skip)
    with pytest.raises(InputError, match=r"filter\.skip_days dropped 2,000"):
        prepared(write_csv(tmp_path / "b.csv", day), filter=skip)


def test_the_spellings_of_skipped_days():
    days = (date(2024, 3, 1), date(2024, 3, 4))
    for value in (days, ["2024-03-04", days[0], "2024-03-01"], "2024-03-01, 2024-03-04"):
        assert Filter(skip_days=value).skip_days == days
    assert Filter(skip_days=days[0]).skip_days == days[:1]
    assert Filter(skip_days=[]).skip_days is Filter().skip_days is None
    for value in ("monday", "2024-02-30", datetime(2024, 3, 1, 12), 5):
        with pytest.raises(ValidationError, match="is not a date"):
            Filter(skip_days=value)


def test_rows_from_the_future_are_rejected(tmp_path):
    now = int(time.time())
    rows = [(user, item, now - (seconds - START)) for user, item, seconds in ROWS]
    ahead = [("u1", "i1", now + hours * 3600) for hours in (23, 25)]
    log = write_csv(tmp_path / "log.csv", rows + ahead)
    assert prepared(log).summary.rejected == {"future_time": 1}
    assert prepared(log, input={"max_hours_ahead": 26}).summary.rejected == {}
    with pytest.raises(InputError, match=r"(?s)future_time.*clock.*input\.max_hours_ahead"):
        prepared(write_csv(log, rows + ahead * 50))


@pytest.mark.parametrize(
    ("later_days", "strays"),
    [([61], 0), ([62], 1), ([62, 200], 2), ([62] * 3, 0), ([62, 62, 200], 1)],
)
def test_a_few_rows_long_after_the_end_are_outliers(tmp_path, later_days, strays):
    rows = [(f"u{n % 7}", f"i{n % 23}", START - 600 * n) for n in range(2000)]
    rows += [(f"u{n}", "i1", START + days * DAY) for n, days in enumerate(later_days)]
    dataset = prepared(write_csv(tmp_path / "log.csv", rows))
    assert dataset.summary.rejected == ({"outlying_time": strays} if strays else {})


def test_a_span_counts_back_in_calendar_days():
    def since(now=None, **keep):
        return Settings(input={"timezone": "Europe/Paris"}, filter=keep).since_microseconds(now)

    expected = microseconds("2024-03-27T00:00+01:00")  # The clocks changed on the 31st.
    assert since(datetime(2024, 4, 2, 22, tzinfo=UTC), since="7d") == expected
    assert since(datetime(2024, 4, 3, 21, 59, tzinfo=UTC), since="1w") == expected
    assert since(since="1w", until="2024-04-03") == expected
    assert since(since="1w", until="2024-04-02T22:00Z") == expected
    assert since(since="2024-03-27") == since(since=20240327) == expected
    assert since() is None
    assert Filter(since="180d").model_dump(mode="json")["since"] == "180d"


def test_a_span_filters_the_log(tmp_path):
    log = write_csv(tmp_path / "log.csv")
    days = prepared(log, filter={"since": "1w", "until": "2023-12-01"}).days["day"].to_pylist()
    assert days == [date(2023, 11, day) for day in range(24, 31)]


@pytest.mark.parametrize("span", ["0d", "-3d", "6m", "1.5w", "2 weeks", "9999999d", 0, -3])
def test_other_spans_are_refused(span):
    with pytest.raises(ValidationError, match="such as 180d or 26w"):
        Filter(since=span)
