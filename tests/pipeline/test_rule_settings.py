"""From the `placements` settings to each item's factor and groups."""

import re

import pyarrow as pa
import pytest

from pipeline import stages
from pipeline.config import build_config, read_values
from pipeline.release.export import placements_of
from pipeline.runs.folder import RunFolder
from pipeline.runs.prepared import Prepared
from preprocessing.errors import InputError

CATALOGUE = {
    "sku": ["A", "B", "C", "D"],
    "category": ["tea", "tea", "mugs", None],
    "brand": ["Acme", "O'Neil", "Acme", None],
    "Shelf Life": ["10", "", "300", "7"],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    log = {"user_id": [*"uuuvvv"], "item_id": [*"ABCAAD"], "timestamp": range(10**9, 10**9 + 6)}
    log["price"] = [5, 60, 8, 5.5, 500, None]
    stages.prepare(pa.table(log), folder, items=pa.table(CATALOGUE))
    return RunFolder(folder)


def rules(run, *assignments):
    values = read_values(None, [f"placements.next.{own}" for own in assignments])
    return placements_of(Prepared(run, values))["next"].rules


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("price < 50", "AC"),  # The log's median price. D has none.
        ("brand = 'O''Neil' OR intent IS NULL", "BD"),
        ("CATEGORY = 'tea' AND sku <> 'A' -- a comment", "B"),
        ("price > 50 AND current_date > DATE '2020-01-01'", "B"),
        ("item_id IN ('A', 'D')", "AD"),
        ("id NOT LIKE 'A%' AND \"Shelf Life\" > 5", "CD"),
    ],
)
def test_where_reads_the_catalogues_columns_under_either_name(run, condition, expected):
    factors = rules(run, f"where={condition}").factors
    assert factors.tolist() == [0, 0, *(item in expected for item in "ABCD")]


def test_boosts_multiply_and_an_item_with_no_value_is_in_no_group(run):
    boosts = """[{where = "brand = 'Acme'", factor = 2}, {where = "id > 'B'", factor = 0.25}]"""
    found = rules(run, f"boost={boosts}", "max_per={intent = 2}", "max_per.brand=1")
    assert found.factors[2:].tolist() == [2, 1, 0.5, 0.25]
    groups = {name: (cap.groups[2:].tolist(), cap.most) for name, cap in found.caps.items()}
    assert groups == {"intent": ([1, 1, 2, 0], 2), "brand": ([1, 2, 1, 0], 1)}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("where=prise < 5", "no column 'prise'. It has price, "),
        ('where=brand = "Acme"', "Put text in 'single quotes'"),
        ("where=brand = 'acme'", "no item matches"),
        ("where=price", "not true or false for each item"),
        ("where=max(price) > 1", "not true or false for each item"),
        ("where=price <", "no valid SQL condition"),
        ("where=brand > 5", "no valid SQL condition"),
        ("where=", "no valid SQL condition"),
        ('boost=[{where = "price > 999", factor = 2}]', "next.boost is 'price > 999', which no"),
        ('boost=[{where = "price > 1", factor = 0}]', "greater than or equal"),
        ('boost=[{where = "price > 1"}]', "Field required (factor)"),
        ("max_per.colour=1", "no column 'colour'"),
        ("max_per.title=1", "no column 'title'"),
        ("max_per.brand=0", "max_per.brand cannot be 0"),
        ("max_per=2", "no setting placements.next.max_per"),
        ("wehre=price < 5", "no setting placements.next.wehre"),
        ("kind=cart", "always of the kind next"),
    ],
)
def test_a_rule_that_cannot_be_meant_is_refused(run, assignment, message):
    with pytest.raises(InputError, match=re.escape(message)):
        rules(run, assignment)


@pytest.mark.parametrize(
    "condition",
    [
        "id IN (SELECT item FROM '{file}')",
        "id IN (FROM read_csv('{file}'))",
        "read_text('{file}') IS NOT NULL",
        "id > '') FROM rows; COPY rows TO '{file}'; SELECT (true",
        "id > '' FROM '{file}'",
        "id > ''; COPY rows TO '{file}'",
        "id > '' AND current_setting('home_directory') = ''",
    ],
)
def test_a_condition_reaches_nothing_but_the_catalogue(run, tmp_path, condition):
    (file := tmp_path / "own.csv").write_text("item\nA\n")
    with pytest.raises(InputError):
        rules(run, "where=" + condition.format(file=file))
    assert file.read_text() == "item\nA\n"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"placements.home.where": "price < 5"}, "placements.home needs a kind"),
        ({"placements.home.kind": "popular"}, "placements.home.kind cannot be 'popular'"),
        ({"placements.a/b.kind": "next"}, "only letters, digits"),
        ({"placements": 1}, "names no placement"),
    ],
)
def test_a_placement_needs_a_plain_name_and_a_kind(values, message):
    with pytest.raises(InputError, match=message):
        build_config(values)
