"""Requests for every signature, and the check of an answer against the NumPy reference."""

import numpy as np
from scipy.special import expit

from tests.serving.shop import ITEMS, LONG_ID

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
