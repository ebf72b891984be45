"""Every kind under random rules, through the C++ loader, against a few lines of NumPy."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from models.placements.placements import PLAIN, Asked, Placements
from models.ranking.scorer import Scorer
from models.ranking.search import Cells, FastSearch
from models.settings import KINDS, Cap, ItemRules, Placement
from serving.export.event_inputs import RequestEvents
from serving.export.signatures import Signatures, Site
from serving.export.stored_histories import UserEvents
from serving.export.vocabularies import Vocabularies
from serving.session import Session
from serving.settings import ExportSettings
from tests.models.ranked import ITEMS, ranked_scorer
from tests.serving.shop import columns

IDS = ["", "", *map(str, range(2, ITEMS))]
RANDOM = np.random.default_rng(0)
# Most items are in one group of "skewed", so that a shortlist often holds too few of the others.
GROUPS = {
    "few": RANDOM.integers(4, size=ITEMS) + (RANDOM.random(ITEMS) < 0.97),
    "skewed": np.where(RANDOM.random(ITEMS) < 0.95, 1, RANDOM.integers(2, 12, size=ITEMS)),
    "many": RANDOM.integers(60, size=ITEMS),
}


def random_rules():
    factors = RANDOM.choice([0.01, 1, 1, 1, 1.5, 1000], ITEMS)
    factors *= RANDOM.random(ITEMS) < RANDOM.choice([0.02, 0.5, 1])
    names = [name for name in GROUPS if RANDOM.random() < 0.5]
    caps = {name: Cap(GROUPS[name], int(RANDOM.integers(1, 4))) for name in names}
    return ItemRules(factors if RANDOM.random() < 0.7 else None, caps)


RULED = {f"{kind}{n}": Placement(kind, random_rules()) for kind in KINDS for n in range(6)}
# Item, type (a view, a purchase) and time.
STORED = {"ann": [(7, 1, 100), (30, 2, 100), (41, 2, 90_000)], "none": [], "bob": [(9, 2, 5)]}


def scorer_for(ranker):
    scorer = ranked_scorer("cafe" if ranker else "sasrec", title=3.0)
    blend, available = scorer.catalogue.blend, np.arange(ITEMS) % 17 > 0
    ranked = blend.ranker.model_copy(update={"output": blend.ranker.output[::-1]})
    blend = blend._replace(kind_rankers={"cart": ranked}) if ranker else blend._replace(ranker=None)
    return Scorer(scorer.model, replace(scorer.catalogue, blend=blend, available=available))


@pytest.fixture(scope="module", params=[False, True], ids=["one pass", "ranker"])
def shop(request, tmp_path_factory):
    scorer, folder = scorer_for(request.param), tmp_path_factory.mktemp("export")
    events = RequestEvents(*np.array([e for own in STORED.values() for e in own]).T)
    stored = UserEvents([*STORED], np.array([*map(len, STORED.values())]), events)
    ids, site = Vocabularies(["", ""], IDS, ["", "", *"abcd"]), Site("m", PLAIN | RULED, stored)
    Signatures(scorer, scorer, ids, ExportSettings(), site).save(str(folder))
    return Session(folder), request.param


def ask(session, *rows):
    """Return each row's lists, without their padding."""
    blank = dict.fromkeys(("history", "types", "times", "anchors", "exclude"), ())
    rows = [{"user": "", "k": 10} | {key: [*x] for key, x in blank.items()} | row for row in rows]
    inputs = columns(rows)
    inputs["times"] = [[time or 0 for time in row] for row in inputs["times"]]
    answer = session.run("placement", inputs)
    return [
        {key: answer[key][n][items != ""].tolist() for key in ("items", "scores", "because")}
        | {"fallback": answer["fallback"][n]}
        for n, items in enumerate(answer["items"])
    ]


def random_rows(seed):
    random = np.random.default_rng(seed)

    def ids(most):
        return random.choice([*IDS, "?"], random.integers(most + 1)).tolist()

    return [
        {"name": name, "history": (history := ids(40)), "anchors": ids(3), "exclude": ids(30)}
        | {"types": random.choice(["view", "purchase", ""], len(history)).tolist()}
        | {"k": int(random.choice([0, 1, 10, 10, 30, 200]))}
        for name in RULED
    ]


def best_list(scores, rules, k):
    """Go down all items by score, and take each one whose groups have room."""
    taken, counts = [], Counter()
    for item in sorted(scores, key=scores.get, reverse=True):
        groups = {(n, cap.groups[int(item)]): cap.most for n, cap in rules.caps.items()}
        if all(counts[group] < most for group, most in groups.items() if group[1]):
            taken.append(item)
            counts.update(groups.keys())
    return taken[:k]


@pytest.mark.parametrize("seed", range(3))
def test_no_rule_is_broken_and_no_better_item_is_left_out(shop, seed):
    (session, has_ranker), rows = shop, random_rows(seed)
    plain = ask(session, *(row | {"name": RULED[row["name"]].kind, "k": ITEMS} for row in rows))
    for row, answer, everything in zip(rows, ask(session, *rows), plain, strict=True):
        rules, items = RULED[row["name"]].rules, answer["items"]
        factors = np.ones(ITEMS) if rules.factors is None else rules.factors
        pairs = zip(everything["items"], everything["scores"], strict=True)
        scores = {item: score * factors[int(item)] for item, score in pairs if factors[int(item)]}
        assert answer["scores"] == pytest.approx([scores[item] for item in items], rel=2e-4)
        assert answer["scores"] == sorted(answer["scores"], reverse=True)
        if has_ranker:  # It orders a shortlist, so the list's own items are put first.
            scores |= {item: 1e9 - place for place, item in enumerate(items)}
        best = best_list(scores, rules, row["k"])
        assert [scores[i] for i in items] == pytest.approx([scores[i] for i in best], rel=2e-4)


def test_a_rows_answer_is_the_same_alone_and_in_a_batch(shop):
    rows = random_rows(3)
    rows += [row | {"name": RULED[row["name"]].kind, "user": "ann"} for row in rows[::3]]
    for row, together in zip(rows, ask(shop[0], *rows), strict=True):
        alone = ask(shop[0], row)[0]
        assert alone == together | {"scores": pytest.approx(together["scores"], rel=2e-4)}


def test_each_kind_draws_from_its_own_items(shop):
    row = {"history": ["7", "30", "34", "41"], "types": ["view", "purchase", "purchase", ""]}
    row |= {"anchors": ["50", "?", "51"], "exclude": ["60"], "k": ITEMS}
    answers = dict(zip(KINDS, ask(shop[0], *(row | {"name": k} for k in KINDS)), strict=True))
    offered = {item for item in IDS[2:] if int(item) % 17} - {"60"}
    assert {kind: set(answer["items"]) for kind, answer in answers.items()} == {
        "next": offered,
        "discover": offered - {"30", "41"},
        "again": {"30", "41"},  # 34 is unavailable.
        "cart": offered - {"50"},
        "similar": offered - {"50"},
        "trending": offered,
    }
    assert not any(answer["fallback"] for answer in answers.values())
    assert answers["again"]["because"] == answers["again"]["items"]
    assert set(answers["similar"]["because"]) == {"50", "51"}
    assert {"50", "51"} <= set(answers["cart"]["because"])
    assert set(answers["trending"]["because"]) == {""}


def test_what_stands_in_for_missing_anchors_and_histories(shop):
    def answer(name, **inputs):
        return ask(shop[0], {"name": name} | inputs)[0]

    assert answer("again")["items"] == []
    assert answer("cart", history=["7"], anchors=["?"]) == answer("next", history=["7"])
    assert answer("cart", anchors=["7", "9"]) == answer("cart", anchors=["9", "", "7", "9"])
    assert not answer("cart", anchors=["7"])["fallback"]
    assert answer("similar", history=["9", "7", "?"]) == answer("similar", anchors=["7"])
    assert answer("similar", anchors=["?"]) == answer("trending") | {"fallback": True}
    assert answer("trending", history=["7"], anchors=["9"]) == answer("trending")


def test_a_stored_users_id_is_enough_and_a_history_adds_to_it(shop):
    def sent(events):
        items, types, times = zip(*events, strict=True)
        names = [["", "view", "purchase"][kind] for kind in types]
        return {"history": [*map(str, items)], "types": names, "times": [*times]}

    def same(first, second):
        first, second = ask(shop[0], {"name": "next"} | first, {"name": "next"} | second)
        return first == second | {"scores": pytest.approx(second["scores"], rel=2e-4)}

    ann, since = STORED["ann"], [(12, 2, 200_000)]
    assert same({"user": "ann"}, sent(ann))
    assert same({"user": "ann"} | sent(since), sent(ann + since))
    assert same({"user": "ann"} | sent(ann[2:] + since), sent(ann + since))  # One is sent again.
    assert same(
        {"user": "bob", "history": ["9"], "types": [""], "times": [0]}, sent([(9, 2, 5), (9, 0, 0)])
    )
    assert same({"user": "none"}, {})
    assert same({"user": "stranger"} | sent(since), sent(since))
    assert not same({"user": "ann"}, {})


@pytest.mark.parametrize("ranker", [False, True])
def test_the_fast_search_keeps_the_rules_too(ranker):
    scorer, count = scorer_for(ranker), len(RULED)
    cells = Cells(np.arange(ITEMS).reshape(-1, 50), np.zeros((8, 8)), np.zeros(8))
    history, anchors = (RANDOM.integers(ITEMS, size=(count, n), dtype=np.int32) for n in (9, 2))
    numbers, k = np.arange(count, dtype=np.int32), np.full(count, 5, np.int32)
    asked = Asked(numbers, 0 * numbers, {"items": history}, anchors, anchors[:, :0], k)
    fast, exact = (
        Placements(scorer, search, [*RULED.values()])(asked).items.numpy()
        for search in (FastSearch(scorer, cells, 8, 150 if ranker else 20), scorer)
    )
    for items, best, placement in zip(fast, exact, RULED.values(), strict=True):
        factors, listed = placement.rules.factors, items[items > 0]
        assert len(listed) == np.count_nonzero(best)
        assert factors is None or factors[listed].all()
        assert best_list(dict.fromkeys(listed, 1), placement.rules, 5) == [*listed]
        assert ranker or (items == best).all()
