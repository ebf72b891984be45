"""`recommend` and `recommend_all`, on a prepared log and an untrained model."""

import csv
import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from models.catalogue import Catalogue
from models.ranking.scorer import Scorer
from models.settings import Sizes
from pipeline import stages
from pipeline.batch import scoring
from pipeline.batch.writers import SCHEMA, write_tables
from pipeline.recommend import recommend, recommend_all
from preprocessing.dataset import Dataset
from preprocessing.errors import InputError
from serving.export.saved_model import Vocabularies, export_model
from serving.settings import ExportSettings
from tests.serving.shop import random_model

ITEMS = ["007", "7", "0", "café", "=1+1", "'=1", 'a,"b"', "-5", "@x", "1234567890123456789"]
HISTORIES = {
    user: [ITEMS[(start + step) % 10] for step in range(length)]
    for start, (user, length) in enumerate({"007": 9, "7": 3, "+44": 10, "ü": 4, "u": 5}.items())
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    events = [
        {"user_id": user, "item_id": item, "timestamp": 1_700_000_000 + step}
        for user, history in HISTORIES.items()
        for step, item in enumerate(history)
    ]
    pq.write_table(pa.Table.from_pylist(events), log := folder / "log.parquet")
    titles = {"item_id": ITEMS, "title": [f"Title of {item}" for item in ITEMS]}
    pq.write_table(pa.table(titles), items := folder / "items.parquet")
    stages.prepare(log, folder / "run", items=items, settings={"split.method": "leave-one-out"})

    dataset = Dataset(folder / "run/dataset")
    ids = Vocabularies(*(getattr(dataset, name)["id"].to_pylist() for name in Vocabularies._fields))
    known_users, known, _ = (np.array(vocabulary) != "" for vocabulary in ids)
    catalogue = Catalogue(np.int32(known), known, known_users, np.float32(known / 10), True)
    model, sample = random_model("caser", Sizes(*map(len, ids))), (np.array([2]), np.array([[2]]))
    base_path = str(folder / "run/export")
    export_model(
        Scorer(model, catalogue), ids, base_path, ExportSettings(), run_facts={}, sample=sample
    )
    return folder / "run"


@pytest.fixture(scope="module")
def expected(run):
    answers = {user: recommend(run, user=user, history=h, k=3) for user, h in HISTORIES.items()}
    return sorted(
        (user, rank, item, pytest.approx(score, rel=1e-4), False, "")
        for user, answer in answers.items()
        for rank, (item, score) in enumerate(zip(answer["items"], answer["scores"], strict=True), 1)
    )


def test_a_user_alone_gets_their_stored_history_and_titles(run):
    answer = recommend(run, user="7", k=20)
    assert answer == recommend(run, user="7", history=HISTORIES["7"], k=20)
    assert sorted(answer["items"]) == sorted(set(ITEMS) - set(HISTORIES["7"]))
    assert answer["titles"] == [f"Title of {item}" for item in answer["items"]]
    assert answer["history_titles"] == [f"Title of {item}" for item in HISTORIES["7"]]
    assert json.loads(json.dumps(answer)) == answer


def test_a_history_needs_no_dataset_and_may_be_unknown(run, tmp_path):
    shutil.copytree(run / "export", tmp_path / "export")
    answer = recommend(tmp_path, history=["?"], k=2)
    assert (answer["fallback"], answer["scores"]) == (True, pytest.approx([0.1, 0.1]))
    assert "titles" not in answer
    assert recommend(run, history=["?", "7"], k=0)["history_titles"] == ["", "Title of 7"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"user": "07"}, "no user '07'"),
        ({"user": 7}, "Ids are text"),
        ({"history": "007"}, "must be a list"),
        ({"history": ["\udcff"]}, "not valid UTF-8"),
        ({"placement": "hom"}, "no placement 'hom'. It has next, discover"),
        ({"anchors": "7"}, "anchors must be a list"),
        ({"k": -1}, "from 0 to 1000"),
        ({"k": 1001}, "export.max_k"),
    ],
)
def test_bad_arguments_are_named(run, arguments, message):
    with pytest.raises(InputError, match=message):
        recommend(run, **arguments)


def test_a_folder_without_an_export_is_named(tmp_path):
    with pytest.raises(InputError, match="nextitem export"):
        recommend(tmp_path, history=["7"])


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))[1:]
    assert not [cell for row in rows for cell in row if cell.startswith((*"=+-@",))]
    rows = [[re.sub(r"^'('*\s*[=+\-@\t\r])", r"\1", cell) for cell in row] for row in rows]
    return [
        (u, int(rank), i, float(score), flag == "true", why)
        for u, rank, i, score, flag, why in rows
    ]


READERS = {
    "csv": read_csv,
    "jsonl": lambda path: [tuple(json.loads(x).values()) for x in path.read_bytes().splitlines()],
    "parquet": lambda path: [tuple(row.values()) for row in pq.read_table(path).to_pylist()],
}


@pytest.mark.parametrize("suffix", READERS)
def test_all_users_get_what_each_gets_alone(run, expected, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(scoring, "ROWS_IN_MEMORY", 9)  # Three users at a time.
    monkeypatch.setattr(scoring, "_BATCH_EVENTS", 9)
    out = tmp_path / f"all.{suffix}"
    write_tables(out, [])  # An earlier result is replaced.
    assert recommend_all(run, out, k=3) == len(expected) == 10
    assert sorted(READERS[suffix](out)) == expected


@pytest.mark.parametrize("suffix", READERS)
def test_no_file_is_lost(run, tmp_path, suffix):
    def failing():
        yield SCHEMA.empty_table()
        raise KeyboardInterrupt

    out = tmp_path / f"all.{suffix}"
    columns = [ITEMS, range(10), ITEMS, [0.5] * 10, [False] * 10, ITEMS]
    write_tables(out, [pa.table(columns, schema=SCHEMA)])
    before = out.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        write_tables(out, failing())
    assert (out.read_bytes(), list(tmp_path.iterdir())) == (before, [out])
    assert [row[0] for row in READERS[suffix](out)] == ITEMS

    out.write_text("user,item\n1,2\n")
    with pytest.raises(InputError, match="not written by nextitem"):
        recommend_all(run, out)
    assert out.read_text() == "user,item\n1,2\n"


@pytest.mark.parametrize(
    ("out", "message"), [("all.xlsx", "End it in"), ("dataset/summary.json/a.csv", "Cannot write")]
)
def test_a_bad_destination_is_named(run, out, message):
    with pytest.raises(InputError, match=message):
        recommend_all(run, run / out)
