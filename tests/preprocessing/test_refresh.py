"""Today's catalogue on top of a prepared dataset."""

import itertools
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from preprocessing.dataset import Dataset
from preprocessing.errors import InputError
from preprocessing.refresh import write_catalogue
from preprocessing.settings import Settings
from tests.preprocessing.support import HEADER, START, by_item, intents, prepared, write_csv

IDS = [f"p{n:02}" for n in range(40)]
# Each item sells for a week, and a new one comes every two days.
LOG = [
    (f"u{day % 3}", id_, START + 86_400 * (2 * n + day))
    for n, id_ in enumerate(IDS)
    for day in range(7)
]
UNSOLD = ["a1", "p20x", "z1", "z2"]
PRODUCTS = [
    {
        "item_id": id_,
        "title": f"Thing {id_}",
        "description": f"All about {id_}",
        "category": f"Top{n % 2} > Middle{n % 4} > Leaf{n}",
        "brand": f"Brand{n // 6}",
        "price": f"{n}.50",
        "in_stock": str(int(id_ != "p05")),
        "embedding": f"[1, {n}, 2]",
    }
    for n, id_ in enumerate(IDS + UNSOLD)
]
TABLES = ("items", "intents", "brands", "catalogue")


class Shop:
    """Prepares and refreshes in one folder. A catalogue is a list of rows, or any input."""

    def __init__(self, folder):
        self.folder, self.lines = folder, []
        self._names = (folder / f"file{n}" for n in itertools.count())

    def write(self, rows):
        if not isinstance(rows, list):
            return rows
        path = next(self._names).with_suffix(".csv")
        return write_csv(path, [list(row.values()) for row in rows], list(rows[0]))

    def prepare(self, rows=PRODUCTS, log=LOG, header=HEADER, **sections):
        log = write_csv(self.folder / "log.csv", log, header)
        return prepared(log, next(self._names), items=self.write(rows), **sections)

    def refresh(self, dataset, rows, **sections):
        self.out, self.lines = next(self._names), []
        settings = Settings(**sections)
        write_catalogue(dataset, self.write(rows), settings, str(self.out), self.lines.append)
        return dataset.with_catalogue(self.out)

    def said(self, text):
        return any(text in line for line in self.lines)


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def only(*names, rows=PRODUCTS):
    return [{name: row[name] for name in ("item_id", *names)} for row in rows]


def unavailable(dataset):
    return [id_ for id_, available in by_item(dataset, "available").items() if not available]


def described(dataset):
    """{item id: all that is known of it}, with names in place of indices."""
    rows = dataset.items.to_pylist()
    for n, row in enumerate(rows):
        row["intent"] = dataset.intents["id"][row["intent"]].as_py()
        row["brand"] = dataset.brands["id"][row["brand"]].as_py()
        row["vector"] = None if dataset.vectors is None else dataset.vectors[n].tolist()
        row |= {name: dataset.catalogue[name][n].as_py() for name in dataset.catalogue.column_names}
    return {row["id"]: row for row in rows[2:]}


def assert_same_tables(one, other):
    for name in TABLES:
        assert getattr(one, name).equals(getattr(other, name)), name
    np.testing.assert_array_equal(one.vectors, other.vectors)


def with_categories(pattern):
    return [
        {"item_id": id_, "category": pattern.format(n % 2, n % 4, n, n % 3)}
        for n, id_ in enumerate(IDS + UNSOLD)
    ]


VARIANTS = [
    {"sku": id_, "handle": f"h{n // 4}", "title": "" if n % 4 else f"Shirt {n}", "status": status}
    for n, (id_, status) in enumerate(zip(IDS, ["draft", *[""] * 39], strict=True))
]
CATEGORIES = ["t{0}.m{1}.l{2}", "T{3}/L{2}", "T{0} > M{1}", "C{1}, Sale", "C{1}, Gels & Co{1}"]


@pytest.mark.parametrize(
    ("rows", "sections"),
    [
        (PRODUCTS, {}),
        (PRODUCTS[30:], {}),
        (PRODUCTS[1::4], {}),
        # Partial by the log's last days, though it has most items of the test split.
        (PRODUCTS[29:37], {"split": {"test_start": "2024-01-16"}}),
        (PRODUCTS[30:], {"split": {"method": "leave-one-out"}}),
        (PRODUCTS, {"columns": {"title": "description", "brand": "", "available": ""}}),
        (PRODUCTS, {"columns": {"catalogue_item": 0, "title": 2}}),
        (VARIANTS, {}),
        *((with_categories(pattern), {}) for pattern in CATEGORIES),
    ],
)
def test_the_datasets_own_catalogue_changes_nothing(shop, rows, sections):
    dataset = shop.prepare(rows, **sections)
    assert_same_tables(shop.refresh(dataset, rows, **sections), dataset)


@pytest.mark.parametrize("rows", [PRODUCTS, *map(with_categories, CATEGORIES)])
def test_new_items_are_as_if_they_had_been_prepared(shop, rows):
    dataset = shop.prepare(rows[:40])
    refreshed = shop.refresh(dataset, rows[::-1])
    assert described(refreshed) == described(shop.prepare(rows))
    assert refreshed.items["id"].to_pylist() == ["", "", *IDS, *UNSOLD]
    for name in TABLES:
        old = getattr(dataset, name)
        assert getattr(refreshed, name)[: len(old)].equals(old) or not old.num_columns


def test_new_labels_follow_the_old_and_an_empty_cell_keeps_the_old(shop):
    dataset, rows = shop.prepare(), [dict(row) for row in PRODUCTS]
    rows[0] |= {"category": "Art > Ink > Red", "brand": "Zed", "title": "", "embedding": ""}
    rows[1] |= {"category": "", "brand": "Acme", "title": "Mug", "embedding": "[0, 0, 3]"}
    refreshed = shop.refresh(dataset, rows)
    assert refreshed.brands["id"].to_pylist() == [*dataset.brands["id"].to_pylist(), "Acme", "Zed"]
    expected = described(dataset)
    expected["p00"] |= {"intent": "Art > Ink", "brand": "Zed"}
    expected["p01"] |= {"brand": "Acme", "title": "Mug", "vector": [0, 0, 1]}
    assert described(refreshed) == expected


@pytest.mark.parametrize(
    ("pattern", "label", "intent"),
    [
        ("T{0} > M{1} > L{2}", "T1 > M1 > New", "T1 > M1"),
        ("T{0} > M{1}", "T1 > M1 > New", "T1 > M1"),
        ("T{3}/L{2}", "T1/New", "T1"),
        ("C{1}, Sale", "C1, New", "C1"),
        ("C{1}", "C1/C2", "C1/C2"),
    ],
)
def test_a_short_file_is_cut_to_the_datasets_level(shop, pattern, label, intent):
    rows = with_categories(pattern)
    dataset = shop.prepare(rows)
    refreshed = shop.refresh(dataset, [rows[0], {"item_id": "new", "category": label}])
    assert intents(refreshed) == intents(dataset) | {"new": intent}


@pytest.mark.parametrize("columns", [{}, {"title": "title", "catalogue_item": "item_id"}])
def test_a_stock_file_changes_only_the_stock(shop, columns):
    dataset = shop.prepare(columns=columns)
    rows = [{"id": id_, "in_stock": int(id_ != "p07")} for id_ in [*IDS, *UNSOLD, "new"]]
    found, expected = described(shop.refresh(dataset, rows, columns=columns)), described(dataset)
    expected["p05"] |= {"available": True, "in_stock": 1}
    expected["p07"] |= {"available": False, "in_stock": 0}
    new = found.pop("new")
    assert found == expected
    assert (new["available"], new["price"], new["train"], new["intent"]) == (True, None, 0, "")


def test_a_column_replaces_the_datasets_whatever_its_case(shop):
    refreshed = shop.refresh(shop.prepare(), [{"item_id": id_, "Price": 3} for id_ in IDS])
    assert refreshed.catalogue.column_names == ["Price", "description", "in_stock"]


def test_a_column_that_the_dataset_passed_over_gives_no_labels(shop):
    dataset = shop.prepare()
    assert_same_tables(shop.refresh(dataset, only("description")), dataset)
    assert shop.said("Not using 'description' as the title")


def test_the_logs_column_for_titles_is_not_sought_in_the_catalogue(shop):
    rows = [{"item_id": id_, "description": "Very long. " * 20} for id_ in IDS]
    dataset = shop.prepare(rows, [(*row, row[1].upper()) for row in LOG], (*HEADER, "description"))
    assert by_item(dataset, "title")["p00"] == "P00"
    assert_same_tables(shop.refresh(dataset, rows), dataset)


def test_after_a_full_catalogue_even_a_short_one_removes_what_it_lacks(shop):
    refreshed = shop.refresh(shop.prepare(PRODUCTS[:40]), PRODUCTS[:3])
    assert unavailable(refreshed) == IDS[3:]
    assert shop.said("lists only 3 of the log's 40 items. The dataset's was a full one")


def test_after_a_partial_catalogue_only_a_full_one_removes_what_it_lacks(shop):
    dataset = shop.prepare(PRODUCTS[1::4])
    assert unavailable(shop.refresh(dataset, PRODUCTS[:3])) == ["p05"]
    assert shop.said("counts as partial")
    assert unavailable(shop.refresh(dataset, PRODUCTS[25:])) == IDS[:25]


def test_only_a_column_brings_back_what_a_column_removed(shop):
    dataset = shop.prepare(PRODUCTS[1:])
    assert unavailable(dataset) == ["p00", "p05"]
    assert unavailable(shop.refresh(dataset, only("title"))) == ["p05"]
    assert shop.said("no availability column, so 1 of its items stay unavailable")
    assert unavailable(shop.refresh(dataset, only("title"), columns={"available": ""})) == []


def test_a_dataset_with_no_catalogue_takes_one(shop):
    log, header = [(*row, row[1].upper()) for row in LOG], (*HEADER, "title")
    dataset = shop.prepare(None, log, header)
    rows = [{"id": n, "sku": row["item_id"]} | row for n, row in enumerate(PRODUCTS[1:])]
    rows = [{name: cell for name, cell in row.items() if name != "item_id"} for row in rows]
    refreshed = shop.refresh(dataset, rows)
    assert shop.said("catalogue_item=sku")
    assert shop.said("The dataset has no vectors")
    expected = shop.prepare(rows, log, header, columns={"vector": ""})
    assert described(refreshed) == described(expected)
    assert (by_item(refreshed, "title")["p00"], unavailable(refreshed)) == ("P00", ["p00", "p05"])


def test_format_1_gets_its_brands_names_from_their_items(shop):
    with tarfile.open(Path(__file__).parents[1] / "released" / "0.1.0.tar.xz") as archive:
        archive.extractall(shop.folder, filter="data")
    dataset = Dataset(shop.folder / "cafe" / "dataset")
    assert shop.refresh(dataset, shop.folder / "items.csv").items.equals(dataset.items)

    brands = {"i0": "b0", "i7": "b0", "i14": "Zed", "n1": "b0", "n2": "Zed"}
    refreshed = shop.refresh(dataset, [{"item_id": i, "brand": b} for i, b in brands.items()])
    old = by_item(dataset, "brand")
    assert by_item(refreshed, "brand") == old | {"n1": old["i0"], "n2": len(dataset.brands)}
    assert described(refreshed)["n1"]["brand"] == "b0"
    assert unavailable(refreshed) == []


def test_the_digest_follows_the_content_alone(shop):
    dataset = shop.prepare(PRODUCTS[:40])
    with zipfile.ZipFile(archive := shop.folder / "items.zip", "w") as packed:
        packed.write(shop.write(PRODUCTS), "items.csv")
    same = [PRODUCTS, PRODUCTS[::-1], pa.Table.from_pylist(PRODUCTS), archive]
    digests = {shop.refresh(dataset, rows).catalogue_digest for rows in same}
    assert len(digests) == 1
    changes = {"price": "1.25", "in_stock": "0", "title": "x", "embedding": "[3, 2, 1]"}
    for name, cell in changes.items():
        rows = [PRODUCTS[0] | {name: cell}, *PRODUCTS[1:]]
        digests.add(shop.refresh(dataset, rows).catalogue_digest)
    assert len(digests | {dataset.catalogue_digest}) == 2 + len(changes)


def test_a_refresh_holds_only_for_its_own_dataset(shop):
    dataset, other = shop.prepare(PRODUCTS[:40]), shop.prepare()
    refreshed = shop.refresh(dataset, PRODUCTS)
    assert (len(dataset.items), len(refreshed.items), dataset.catalogue_digest) == (42, 46, "")
    assert (refreshed.summary, refreshed.users) == (dataset.summary, dataset.users)
    assert refreshed.history_files() == dataset.history_files()
    assert other.with_catalogue(shop.out) is other
    assert dataset.with_catalogue(shop.folder / "absent") is dataset
    (shop.out / "catalogue.json").write_text("{")
    with pytest.raises(InputError, match=r"catalogue\.json is damaged.*nextitem refresh"):
        dataset.with_catalogue(shop.out)


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        (None, {}, "No catalogue was given"),
        ("absent.csv", {}, "No file matches absent.csv"),
        ([{"item_id": n} for n in range(9)], {}, r"No item of the dataset .*'a1'.*'0'"),
        ([{"price": 1, "brand": "Acme"}], {}, "No item id in"),
        ([row | {"in_stock": "0"} for row in PRODUCTS], {}, "none of the log's items is available"),
        ([row | {"embedding": "[1, 2]"} for row in PRODUCTS], {}, "have 2 .* have 3. Train again"),
        (PRODUCTS, {"title": "titel"}, "no column 'titel'.*Did you mean 'title'"),
    ],
)
def test_a_catalogue_that_cannot_be_right_writes_nothing(shop, rows, columns, message):
    dataset = shop.prepare()
    with pytest.raises(InputError, match=message):
        shop.refresh(dataset, rows, columns=columns)
    assert not shop.out.exists()


def test_a_refresh_needs_neither_beam_nor_tensorflow(shop):
    code = """import sys
from preprocessing.refresh import Dataset, Settings, write_catalogue
write_catalogue(Dataset(sys.argv[1]), sys.argv[2], Settings(), sys.argv[3], print)
assert not {"apache_beam", "tensorflow"} & set(sys.modules)"""
    paths = [shop.prepare().path, shop.write(PRODUCTS), shop.folder / "out"]
    subprocess.run([sys.executable, "-c", code, *paths], check=True, cwd=Path(__file__).parents[2])
