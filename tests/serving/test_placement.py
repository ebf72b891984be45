"""The `placement` signature of a model with a ranker, through the C++ loader."""

import numpy as np
import pytest

from models.settings import KINDS
from serving.errors import ServingError
from serving.export.saved_model import Vocabularies, export_model
from serving.export.signatures import Site
from serving.manifest import read_manifest
from serving.session import Session, unfiltered
from serving.settings import ExportSettings
from tests.models.ranked import ITEMS, ranked_scorer
from tests.serving.shop import columns

IDS = ["", "", *map(str, range(2, ITEMS))]
ROW = {"name": "next", "user": "", "anchors": [], "k": 10, "exclude": []}
# A basket of two, and then one that is wider than the network's window.
EVENTS = [("7", "view", 1), ("30", "purchase", 1), *((f"4{n}", "view", 900_000) for n in range(5))]


@pytest.fixture(scope="module")
def scorer():
    return ranked_scorer("cafe", exclude_seen=True, title=3.0)


@pytest.fixture(scope="module")
def version(scorer, tmp_path_factory):
    ids = Vocabularies(["", "", "u"], IDS, ["", "", *"abcd"])
    arguments = scorer, ids, str(tmp_path_factory.mktemp("export")), ExportSettings()
    return export_model(*arguments, run_facts={}, sample=([2], [[5, 6]]), site=Site("01234567"))


@pytest.fixture(scope="module")
def session(version):
    return Session(version)


def row_of(events, **others):
    history, types, times = map(list, zip(*events, strict=True))
    return ROW | {"history": history, "types": types, "times": times} | others


def ask(session, *rows):
    inputs = columns(rows)
    inputs["times"] = [[time or 0 for time in row] for row in inputs["times"]]
    return session.run("placement", inputs)


def assert_same(first, second, row=0):
    assert first["items"][0].tolist() == second["items"][row].tolist()
    np.testing.assert_allclose(first["scores"][0], second["scores"][row], rtol=1e-4)


def test_it_answers_as_the_scorer_does_and_names_its_model(scorer, session, version):
    answer, (items, _, times) = ask(session, row_of(EVENTS)), zip(*EVENTS, strict=True)
    history = {"items": np.int32([items]), "types": np.int32([[1, 2, 1, 1, 1, 1, 1]])}
    history |= {"times": np.int64([times]) * 10**6, "signals": 2 - history["types"]}
    best, scores = scorer.top(scorer.encode(np.int32([1]), history), 10)
    assert_same(answer, {"items": best.numpy().astype(str), "scores": scores})
    assert (answer["model"][0], answer["fallback"][0]) == ("01234567", False)
    assert read_manifest(version).placements == KINDS


def test_the_order_of_a_basket_and_padding_mean_nothing(session):
    shuffled = [EVENTS[n] for n in (1, 0, 6, 3, 5, 2, 4)]
    untidy = [("", "", 0), *shuffled[:3], ("?", "view", 5), ("8", "Return", 7), *shuffled[3:]]
    shouted = [(item, kind.upper(), time) for item, kind, time in EVENTS]
    answers = ask(session, *map(row_of, (shuffled, untidy, shouted)))
    for row in range(3):
        assert_same(ask(session, row_of(EVENTS)), answers, row)


def test_types_and_times_count_and_may_be_left_out(session):
    history = [item for item, *_ in EVENTS]
    bare = session.run("recommend", unfiltered([""], [history], 10))
    for unknown in ({"types": [], "times": []}, {"types": ["?"] * 7, "times": [-1, *[2**62] * 6]}):
        assert_same(bare, ask(session, row_of(EVENTS, **unknown)))
    for half in ({"types": []}, {"times": []}):
        assert not np.allclose(
            ask(session, row_of(EVENTS, **half))["scores"], bare["scores"], atol=0
        )
    with pytest.raises(ServingError, match="times needs as many columns as history"):
        ask(session, row_of(EVENTS, times=[1, 2]))


def test_score_agrees_with_recommend(session):
    inputs = unfiltered(["", ""], [["7", "30"], ["", "?"]], 20)
    listed = session.run("recommend", inputs)
    scored = session.run("score", inputs | {"candidates": listed["items"][:, ::-1]})
    np.testing.assert_allclose(scored["scores"][:, ::-1], listed["scores"], rtol=1e-4)


def test_a_purchase_is_seen_and_each_item_has_its_reason(scorer, session):
    answer = ask(session, row_of(EVENTS[:2], k=ITEMS, exclude=["9"]))
    because = dict(zip(answer["items"][0], answer["because"][0], strict=True))
    assert set(IDS) - because.keys() == {"30", "9"}
    nearest = scorer.catalogue.blend.statistics.content.alike.items[30, 0]
    assert (because["7"], because[str(nearest)], because[""]) == ("7", "30", "")


def test_an_unknown_name_gets_an_empty_list_and_fails_no_other_row(session):
    answers = ask(session, row_of(EVENTS), row_of(EVENTS, name="nxet"))
    assert_same(ask(session, row_of(EVENTS)), answers)
    assert (set(answers["items"][1]), answers["fallback"][1], answers["model"][1]) == (
        {""},
        True,
        "",
    )
