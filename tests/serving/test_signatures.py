"""Every signature of every model, through the C++ loader, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from models.scoring import Scorer, top_k
from serving.check import run_in_fresh_process
from serving.errors import ServingError
from serving.session import Session
from serving.settings import MAX_IDS
from tests.serving.shop import INTENTS, ITEMS, LONG_ID, NAMES, USERS, columns, make_shop

VISITS = [
    {"user": "u1", "history": ["007"]},
    {"user": "007", "history": ["7"]},
    {"user": "ü", "history": ["0", "café ☕", "two\nlines", LONG_ID]},
    {"user": "u1", "history": [f"i{number}" for number in range(15)]},  # Longer than the window.
    {"user": "stranger", "history": ["i1", "?", "", "never sold", "i2", ""]},
    {"user": "never came", "history": ["i3", "i3"]},
    {"user": "", "history": []},
    {"user": "u1", "history": ["?", "never sold"]},
]
OPEN = {"k": 5, "exclude": [], "allow_items": [], "allow_intents": []}
FILTERS = [
    {"k": 0},
    {"k": -3},
    {"k": 1},
    {"k": 2**31 - 1},
    {"allow_items": ["0", "i17"]},
    {"allow_items": ["?"]},
    {"allow_items": ["", ""], "allow_intents": [""]},
    {"allow_intents": ["süß", "0"], "k": 30},
    {"allow_intents": ["?"]},
    {"allow_intents": ["tea"], "allow_items": ["7", "0", "i1"], "exclude": ["7"]},
    {"exclude": ITEMS},
    {"exclude": ["007", "?"], "k": 30},
]
CANDIDATES = ["007", "7", "0", "café ☕", "?", "", "never sold", "007"]
ROWS = {
    "serving_default": VISITS,
    "score": [visit | {"candidates": CANDIDATES[n:]} for n, visit in enumerate(VISITS)],
    "recommend": [visit | OPEN | extra for visit in VISITS[::2] for extra in FILTERS],
    "similar": [
        {"item": item, "k": k}
        for item in ("007", "7", "0", "café ☕", "?", "", "never sold")
        for k in (0, 1, 99)
    ],
    "next_intents": [visit | {"k": k} for visit in VISITS for k in (0, 1, 99)],
}


@pytest.fixture(scope="module", params=NAMES)
def shop(request):
    return make_shop(request.param)


@pytest.fixture(scope="module")
def session(shop, exported):
    return Session(exported(shop.model.settings.name))


def assert_right(shop, signature, row, answer):
    """`answer` maps each output to this row's part of it."""
    if signature == "score":
        scores = shop.scores(row["user"], row["history"])
        expected = [scores[ITEMS.index(item)] if item in ITEMS else 0 for item in row["candidates"]]
        product = expit(answer["intent_logits"]) * expit(answer["item_logits"])
        np.testing.assert_allclose(answer["scores"], product, rtol=1e-5)
    else:
        ids, expected = getattr(shop, signature.replace("serving_default", "recommend"))(**row)
        got = list(answer["intents" if signature == "next_intents" else "items"])
        assert got == ids + [""] * (len(got) - len(ids)), row
    padding = [0] * (len(answer["scores"]) - len(expected))
    np.testing.assert_allclose(
        answer["scores"], expected + padding, rtol=2e-4, atol=1e-6 * (signature == "similar")
    )
    if "fallback" in answer:
        assert answer["fallback"] == (not shop.known(row["history"]))
    if signature == "recommend":
        assert list(answer["intents"]) == [shop.intent_of(item) for item in answer["items"]]


def assert_all_right(shop, signature, rows, answers):
    for number, row in enumerate(rows):
        assert_right(shop, signature, row, {key: value[number] for key, value in answers.items()})


def test_every_signature_equals_numpy_in_a_fresh_process(shop, exported):
    requests = [(signature, columns(rows)) for signature, rows in ROWS.items()]
    answers = run_in_fresh_process(exported(shop.model.settings.name), requests)
    for (signature, rows), answer in zip(ROWS.items(), answers, strict=True):
        assert_all_right(shop, signature, rows, answer)
    assert [len([item for item in row if item]) for row in answers[0]["items"]] == [10] * 8

    users = [USERS.index(visit["user"]) if visit["user"] in USERS else 1 for visit in VISITS]
    histories = [
        [ITEMS.index(i) if i in ITEMS else 1 for i in r] for r in requests[0][1]["history"]
    ]
    scorer = Scorer(shop.model, shop.catalogue)
    evaluated, _ = top_k(scorer(np.int32(users), np.int32(histories))[0], 10)
    assert answers[0]["items"] == [[ITEMS[index] for index in row] for row in evaluated.numpy()]


@pytest.mark.parametrize("signature", ROWS)
def test_a_row_is_the_same_alone_and_padded_by_the_server(shop, session, signature):
    for row in ROWS[signature]:
        assert_all_right(shop, signature, [row], session.run(signature, columns([row])))
    # TF Serving pads a list with its first element, which the client makes "".
    rows = [
        {key: ["", *value] if isinstance(value, list) else value for key, value in row.items()}
        for row in ROWS[signature]
    ]
    answers = session.run(signature, columns(rows, pad=lambda row: row[0]))
    assert_all_right(shop, signature, rows, answers)


def lists_of(ids, most):
    return st.lists(st.sampled_from([*ids, "?"]), max_size=most)


REQUEST = st.fixed_dictionaries(
    {
        "user": st.sampled_from(USERS),
        "history": lists_of(ITEMS, 9),
        "k": st.integers(-1, 40),
        "exclude": lists_of(ITEMS, 9),
        "allow_items": st.just([]) | lists_of(ITEMS, 20),
        "allow_intents": lists_of(INTENTS, 2),
    }
)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(rows=st.lists(REQUEST, min_size=1, max_size=3))
def test_any_mix_of_filters(shop, session, rows):
    assert_all_right(shop, "recommend", rows, session.run("recommend", columns(rows)))


def test_two_allowed_items_make_a_short_list(session):
    row = VISITS[0] | OPEN | {"allow_items": ["7", "0"]}
    items = session.run("recommend", columns([row]))["items"][0].tolist()
    assert sorted(items[:2]) == ["0", "7"]
    assert items[2:] == [""] * 3


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"user": ["u1"], "history": [["7"], ["0"]]}, "same number of rows"),
        ({"user": [], "history": np.empty((0, 2))}, "from 1 to 1024"),
        ({"user": [""] * 1025, "history": [["7"]] * 1025}, "from 1 to 1024"),
        ({"user": [""], "history": np.full((1, MAX_IDS + 1), "", object)}, f"{MAX_IDS} ids"),
        ({"user": ["u1"], "history": ["7"]}, "not compatible with expected shape"),
        ({"user": "u1", "history": [["7"]]}, "not compatible with expected shape"),
        ({"user": ["u1"], "history": [[["7"]]]}, "not compatible with expected shape"),
    ],
)
def test_the_graph_refuses_bad_shapes(exported, inputs, message):
    with pytest.raises(ServingError, match=message):
        Session(exported("sasrec")).run("serving_default", inputs)
