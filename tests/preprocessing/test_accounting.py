"""Rejects, filters, splits and intents. No row vanishes."""

from datetime import UTC, datetime

import pytest

from preprocessing.errors import InputError
from preprocessing.execution.job import WorkSizes
from tests.preprocessing.support import (
    HEADER,
    ROWS,
    START,
    expected_histories,
    histories,
    intents,
    prepared,
    rejects,
    write_csv,
)


def moment(row):
    return datetime.fromtimestamp(ROWS[row][2], UTC)


def test_each_rejected_row_is_counted_and_listed(tmp_path):
    faults = [
        (("", "i1", START), "no_user"),
        (("NULL", "i1", START), "no_user"),
        (("u1", " ", START), "no_item"),
        (("u1", "2.10381E+18", START), "rounded_id"),
        (("u1", "i1", "yesterday"), "unreadable_time"),
        (("u1", "i1"), "wrong_field_count"),
        (("u1", "i1", START, "more"), "wrong_field_count"),
        (("u1", "i1", 15), "outlying_time"),
        (("u1", "i1", "2099-01-01"), "future_time"),
    ]
    log = write_csv(tmp_path / "log.csv", ROWS + [row for row, _ in faults] + ROWS[:3])
    dataset = prepared(log, sizes=WorkSizes(3000, 200))
    found = sorted((row["line"], row["reason"], row["source"]) for row in rejects(dataset))
    assert found == [(602 + n, reason, str(log)) for n, (_, reason) in enumerate(faults)]
    assert histories(dataset) == expected_histories()
    summary = dataset.summary
    assert (summary.rows_read, summary.rows_kept) == (612, 600)
    assert (sum(summary.rejected.values()), summary.filtered) == (9, {"duplicate": 3})


def test_too_many_rejects_stop_the_run_with_examples(tmp_path):
    log = write_csv(tmp_path / "log.csv", ROWS + [("u1", "i1", "soon")] * 40)
    with pytest.raises(
        InputError, match=r"(?s)40 of 640.*line 602: unreadable_time.*soon.*time_format"
    ):
        prepared(log)
    assert prepared(log, input={"max_rejected_share": 0.1}).summary.rows_kept == 600


def test_filters_of_type_period_and_rating(tmp_path):
    rows = [(*row, ["view", "Buy"][n % 2], ["1", "4,5", ""][n % 3]) for n, row in enumerate(ROWS)]
    dataset = prepared(
        write_csv(tmp_path / "log.csv", rows, (*HEADER, "event_type", "rating")),
        filter={"events": "buy", "since": moment(61), "until": moment(541), "min_rating": 4.5},
    )
    assert histories(dataset) == expected_histories(ROWS[61:541:6])
    assert dataset.summary.filtered == {"event_type": 300, "period": 60, "rating": 160}


def test_filters_that_leave_nothing_are_named(tmp_path):
    log = write_csv(tmp_path / "log.csv", [(*row, "view") for row in ROWS], (*HEADER, "event"))
    with pytest.raises(InputError, match=r"filter\.events dropped 600.*'view'"):
        prepared(log, filter={"events": "veiw"})
    with pytest.raises(InputError, match=r"filter\.min_item_events dropped 600"):
        prepared(log, filter={"min_item_events": 1000})


def test_events_of_two_types_are_not_duplicates(tmp_path):
    rows = [(*row, kind) for row in ROWS for kind in ("view", "buy", "buy")]
    log = write_csv(tmp_path / "log.csv", rows, (*HEADER, "event"))
    assert prepared(log).summary.rows_kept == 1200
    assert prepared(log, filter={"drop_duplicates": False}).summary.rows_kept == 1800


@pytest.mark.parametrize("sizes", [None, WorkSizes(2000, 100)])
def test_a_robot_keeps_its_newest_events(tmp_path, sizes):
    robot = [("robot", "i1", START + n * 7 % 2000) for n in range(2000)]
    log = write_csv(tmp_path / "log.csv", robot + ROWS)
    dataset = prepared(log, filter={"max_user_events": 90}, sizes=sizes)
    assert histories(dataset) == expected_histories(sorted(robot)[-90:] + ROWS)
    assert dataset.summary.filtered == {"over_user_cap": 1910}


@pytest.mark.parametrize(
    ("split", "events"),
    [
        ({}, [480, 60, 60]),
        ({"validation_start": moment(100), "test_start": moment(350)}, [100, 250, 250]),
        ({"validation_start": moment(100)}, [100, 250, 250]),
        ({"test_start": moment(450)}, [400, 50, 150]),
    ],
)
def test_the_time_split_cuts_at_quantiles_or_dates(tmp_path, split, events):
    dataset = prepared(
        write_csv(tmp_path / "log.csv"), split=split, sizes=WorkSizes(shard_events=100)
    )
    assert list(dataset.summary.events.values()) == events


@pytest.mark.parametrize("counts", [[98, 1, 1], [1, 98, 1], [1, 1, 98]])
def test_large_ties_leave_no_split_empty(tmp_path, counts):
    rows = [(user, "i", START + day) for day, count in enumerate(counts) for user in range(count)]
    assert list(prepared(write_csv(tmp_path / "log.csv", rows)).summary.events.values()) == counts


def test_a_time_split_that_cannot_be_made_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"leave a split empty: the log runs from 2023-11-14"):
        prepared(write_csv(tmp_path / "log.csv"), split={"test_start": "2030-01-01"})
    with pytest.raises(InputError, match="fewer than three distinct times"):
        prepared(write_csv(tmp_path / "log.csv", ROWS[:8:7]))


def test_intents_come_from_the_catalogue_and_then_from_the_earliest_event(tmp_path):
    events = [("a", "x"), ("b", "old"), ("b", "new"), ("b", "new"), ("c", "NULL"), ("d", "y|z")]
    rows = [("u", item, START + n, intent) for n, (item, intent) in enumerate(events)]
    catalogue = [("a", "Tea", 'Green, 12"', "Z"), ("d", "", "", "Y"), ("unsold", "Pots", "Pot", "")]
    dataset = prepared(
        write_csv(tmp_path / "log.csv", rows, (*HEADER, "category")),
        items=write_csv(tmp_path / "items.csv", catalogue, ("id", "Category", "name", "Brand")),
    )
    assert intents(dataset) == {"a": "Tea", "b": "old", "c": "", "d": "y", "unsold": "Pots"}
    assert dataset.items["title"].to_pylist() == [None, None, 'Green, 12"', None, None, None, "Pot"]
    assert dataset.items["intent"].to_pylist()[:2] == [0, 1]
    assert dataset.items["brand"].to_pylist() == [0, 1, 3, 1, 1, 2, 1]
    assert dataset.items.filter(dataset.items["listed"])["id"].to_pylist() == ["a", "unsold"]
    keys = [
        "items",
        "intents",
        "items_without_events",
        "items_without_intent",
        "items_with_conflicting_intents",
    ]
    assert [getattr(dataset.summary, key) for key in keys] == [4, 3, 1, 1, 2]


def test_a_catalogue_with_no_header_and_its_own_spelling(tmp_path):
    (tmp_path / "items").write_bytes("i1|Café|drinks\ni4|Tea|drinks\n".encode("latin-1"))
    dataset = prepared(
        write_csv(tmp_path / "log.csv", header=None),
        items=tmp_path / "items",
        columns={"user": 0, "item": 1, "timestamp": 2, "title": 1, "intent": 2},
        input={"catalogue_encoding": "latin-1"},
    )
    described = [row for row in dataset.items.to_pylist() if row["title"]]
    assert [(row["id"], row["title"], row["intent"]) for row in described] == [
        ("i1", "Café", 2),
        ("i4", "Tea", 2),
    ]


def test_a_catalogue_of_other_ids_is_refused(tmp_path):
    items = write_csv(tmp_path / "items.csv", [("1", "tea")], ("item_id", "category"))
    with pytest.raises(InputError, match=r"No item of the log.*columns\.catalogue_item"):
        prepared(write_csv(tmp_path / "log.csv"), items=items)


def test_the_digest_follows_all_that_training_reads(tmp_path):
    log = write_csv(tmp_path / "log.csv")

    def catalogue(*rows):
        return {"items": write_csv(tmp_path / "items.csv", rows, ("item_id", "category"))}

    summaries = [
        prepared(log).summary,
        prepared(log, split={"method": "ratio"}).summary,
        prepared(log, windows={"overlap": 3}).summary,
        prepared(log, **catalogue(("i1", "a"))).summary,
        prepared(log, **catalogue(("i1", "b"))).summary,
        prepared(log, **catalogue(("i1", "b"), ("new", "b"))).summary,
        prepared(write_csv(log, ROWS[1:])).summary,
    ]
    assert len({summary.digest for summary in summaries}) == 7
    assert len({summary.fingerprint for summary in summaries}) == 2
