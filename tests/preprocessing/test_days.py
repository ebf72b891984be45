"""The table of days, against a few lines of plain Python."""

import random
from collections import Counter
from datetime import date, datetime, time
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from preprocessing.dataset import Dataset
from preprocessing.execution.job import WorkSizes
from tests.preprocessing.support import HEADER, ROWS, START, prepared, write_csv

# Each log starts a few days before its zone's clocks change. The last two change at midnight.
ZONES = [
    ("UTC", date(2023, 12, 28)),
    ("Asia/Kathmandu", date(2023, 12, 28)),
    ("Europe/Paris", date(2023, 10, 26)),
    ("America/Sao_Paulo", date(2017, 10, 12)),
    ("America/St_Johns", date(2006, 10, 26)),
]
LISTED = {f"i{n}" for n in range(20)}


def midnight(day, zone):
    return int(datetime.combine(day, time(), zone).timestamp())


def random_rows(rng, start):
    """Rows of user, item, seconds, type and order. One user is a robot, and some are guests."""
    rows = []
    for _ in range(900):
        seconds = start + rng.choice([0, 1, 3, 3, 4, 7]) * 86_400 + rng.randrange(-4, 70) * 900
        user = rng.choice(["robot", "robot", "", f"u{rng.randrange(90)}"])
        order = "" if user else rng.choice(["", f"o{rng.randrange(30)}", f"o{rng.randrange(30)}"])
        rows.append(
            (user, f"i{rng.randrange(150)}", seconds, rng.choice(["view", "buy", ""]), order)
        )
    return [*rows, *rng.choices(rows, k=200), ("", "i1", start + 40 * 86_400, "buy", "")]


def expected_days(rows, zone, drop_duplicates, listed):
    def local(row):
        return datetime.fromtimestamp(row[2], zone)

    valid = [(row[0] or f" {row[4]}", *row[1:]) for row in rows if row[0] or row[4]]
    rejected = Counter(local(row).date() for row in rows if not (row[0] or row[4]))
    duplicates = Counter(
        local(row).date() for row in (Counter(valid) - Counter({*valid})).elements()
    )
    kept, seen = set(valid) if drop_duplicates else valid, set()
    for day in sorted({local(row).date() for row in rows}):
        today = [row for row in kept if local(row).date() == day]
        named = [row for row in today if not row[0].startswith(" ")]
        yield {
            "day": day,
            "start": midnight(day, zone) * 10**6,
            "events": len(today),
            "hours": [sum(local(row).hour == hour for row in today) for hour in range(24)],
            "users": len({row[0] for row in today}),
            "duplicates": duplicates[day],
            "rejected": rejected[day],
            "new_items": sum(row[1] not in seen and row[1] not in listed for row in today),
            "named": len(named),
            "new_users": sum(row[0] not in seen for row in named),
            "types": [sum(row[3] == name for row in today) for name in ("buy", "view")],
        }
        seen |= {name for row in today for name in row[:2]}


@pytest.mark.parametrize("seed", range(10))
def test_days_are_those_of_plain_python(tmp_path, seed):
    rng, (name, first_day) = random.Random(seed), ZONES[seed % 5]
    zone, drop, listed = ZoneInfo(name), seed % 2 == 0, LISTED if seed % 3 else set()
    rows = random_rows(rng, midnight(first_day, zone))
    rng.shuffle(rows)
    header = (*HEADER, "event_type", "order_id")
    logs = [write_csv(tmp_path / f"{n}.csv", rows[n::2], header) for n in range(2)]
    items = write_csv(
        tmp_path / "items.csv", [(item, "mugs") for item in listed], ("id", "category")
    )
    dataset = prepared(
        logs,
        items=items if listed else None,
        sizes=WorkSizes(3000, 100) if seed < 7 else None,
        beam=seed == 0,
        columns={"user": "user_id", "basket": "order_id"},
        input={"timezone": name, "max_rejected_share": 0.5},
        filter={"drop_duplicates": drop},
    )
    assert dataset.days.to_pylist() == list(expected_days(rows, zone, drop, listed))


def test_duplicates_among_a_robots_dropped_events_count_however_the_work_is_cut(tmp_path):
    robot = [("robot", "i1", START + 600 * n) for n in range(700)]
    log = write_csv(tmp_path / "log.csv", robot + ROWS + robot)
    whole = prepared(log, filter={"max_user_events": 90}).days
    assert sum(whole["duplicates"].to_pylist()) == 700
    assert prepared(log, filter={"max_user_events": 90}, sizes=WorkSizes(2000, 50)).days == whole


def test_rows_with_bad_times_have_no_day(tmp_path):
    clean = prepared(write_csv(tmp_path / "clean.csv")).days
    bad = [(user, "i1", when) for user in ("u1", "") for when in ("soon", 15, "2999-01-01")]
    dataset = prepared(write_csv(tmp_path / "log.csv", [*ROWS, *bad, ("u1", "i1")]))
    assert sum(dataset.summary.rejected.values()) == 7
    assert dataset.days == clean


def test_the_columns_types_and_datasets_without_days(tmp_path):
    log = write_csv(tmp_path / "log.csv")
    dataset = prepared(log)
    types = {field.name: field.type for field in dataset.days.schema if field.type != pa.int64()}
    lists = {"hours": pa.list_(pa.int64(), 24), "types": pa.list_(pa.int64())}
    assert types == {"day": pa.date32()} | lists
    assert not any(dataset.days["types"].to_pylist())
    Path(dataset.path, "days.parquet").unlink()
    assert Dataset(dataset.path).days is None
    untimed = {"timestamp": "", "order": "timestamp"}
    assert prepared(log, columns=untimed, split={"method": "ratio"}).days is None
