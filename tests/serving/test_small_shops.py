"""Catalogues of a few items, and items that the model has learned nothing about."""

from dataclasses import replace

import numpy as np
import pytest

from models.catalogue import Catalogue
from models.ranking.scorer import Scorer
from models.settings import Sizes
from pipeline import stages
from pipeline.data.requests import Slot
from serving.export.saved_model import Vocabularies, export_model
from serving.manifest import read_manifest
from serving.session import Session, unfiltered
from serving.settings import ExportSettings
from tests.models.support import random_blend
from tests.serving.shop import eager_signatures, random_model


def small_shop(name, item_count, intent_count):
    """Return a model, its catalogue and its ids. Later items are the more popular."""
    items = [f"i{number}" for number in range(item_count)]
    intents = [f"c{number}" for number in range(intent_count)]
    ids = Vocabularies(["", "", "u"], ["", "", *items], ["", "", *intents])
    item_intents = [2 + n % intent_count if intent_count else 1 for n in range(item_count)]
    counts = np.float32([0, 0, *range(1, item_count + 1)])
    catalogue = Catalogue(
        np.int32([0, 1, *item_intents]), counts > 0, counts[:3] > 0, counts / counts.sum(), False
    )
    return random_model(name, Sizes(*map(len, ids))), catalogue, ids


@pytest.mark.parametrize(
    ("name", "item_count", "intent_count"),
    [("cafe", 1, 1), ("cafe", 2, 0), ("sasrec", 17, 3), ("caser", 1, 0)],
)
def test_a_few_items_are_exported_and_recommended(tmp_path, name, item_count, intent_count):
    model, catalogue, ids = small_shop(name, item_count, intent_count)
    if item_count > 1:
        catalogue = replace(catalogue, blend=random_blend(len(ids.items)))
    arguments = Scorer(model, catalogue), ids, str(tmp_path), ExportSettings(search="fast")
    session = Session(export_model(*arguments, run_facts={}, sample=([2], [[2]])))
    inputs = unfiltered(["u"], [["i0"]], 99) | {"item": ["i0"]}
    assert sorted(session.run("recommend", inputs)["items"][0]) == sorted(ids.items[2:])
    assert sorted(session.run("similar", inputs)["items"][0]) == sorted(ids.items[3:])
    assert sorted(session.run("next_intents", inputs)["intents"][0]) == ids.intents[2:]
    for kind, expected in (("again", ids.items[2:3]), ("similar", ids.items[3:])):
        call = Slot(99, kind).call(read_manifest(tmp_path / "1"), ["u"], [["i0"]])
        assert sorted(filter(None, session.run(*call)["items"][0])) == sorted(expected)


def similar_to(items, model, catalogue, ids):
    signatures = eager_signatures(model, catalogue, ids)
    found = signatures.similar(np.array(items), np.int32([9] * len(items)))["items"].numpy()
    return [[item.decode() for item in row if item] for row in found]


def test_a_zero_vector_has_no_similar_items_and_ties_go_to_the_popular():
    model, catalogue, ids = small_shop("sasrec", 5, 1)
    vectors = np.zeros(model.output_items.rows.shape)
    vectors[[2, 4, 5, 6], 0] = 1, 1, -1, 2
    model.output_items.rows.assign(vectors)
    assert similar_to(["i0", "i1"], model, catalogue, ids) == [["i4", "i2", "i3"], []]
    model.output_items.rows.assign(0 * vectors)
    assert similar_to(["i0"], model, catalogue, ids) == [[]]


@pytest.mark.parametrize(("attributes", "described"), [(True, ["new mug"]), (False, [])])
@pytest.mark.outside
def test_a_run_on_six_items_and_some_that_never_sold(tmp_path, attributes, described):
    sold = {f"P{number}": ("Mugs", "Lamps", "Rugs")[number // 2] for number in range(6)}
    listed = sold | {"new mug": "Mugs", "new kind": "Kites", "no kind": ""}
    events = [
        f"u{user},P{(user + day) % 6},{1709287200 + 86400 * day + 60 * user}"
        for user in range(10)
        for day in range(4)
    ]
    log, items = tmp_path / "events.csv", tmp_path / "items.csv"
    log.write_text("\n".join(["user_id,item_id,timestamp", *events]))
    items.write_text("\n".join(["item_id,category", *map(",".join, listed.items())]))
    settings = {"train.epochs": 1, "model.blocks": 1, "model.attributes": attributes}
    stages.run(log, tmp_path / "run", items=items, settings=settings)

    session, learned = Session(tmp_path / "run/export/1"), {*sold, *described}
    answer = session.run("similar", {"item": [*listed], "k": [99] * len(listed)})
    for item, row in zip(listed, answer["items"], strict=True):
        assert set(row) - {""} == (learned - {item} if item in learned else set())
