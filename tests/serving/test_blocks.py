"""Requests are answered in blocks. benchmarks/inference/memory.py measures the memory itself."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from models.catalogue import Catalogue
from models.settings import Sizes
from serving.export.signatures import INPUTS
from serving.export.vocabularies import Vocabularies
from serving.session import Session
from serving.settings import MAX_IDS
from tests.models.support import random_blend
from tests.serving.cases import ROWS, assert_all_right
from tests.serving.shop import columns, eager_signatures, make_shop, random_model

SIZES = Sizes(users=3, items=200_000, intents=100_000)
MOST_NUMBERS = 2**24  # In one tensor: 64 MB.


@pytest.fixture(scope="module")
def signatures():
    known = np.arange(SIZES.items) >= 2
    intents = np.int32(2 + np.arange(SIZES.items) % (SIZES.intents - 2))
    catalogue = Catalogue(intents, known, known[:3], np.float32(known / known.sum()), False)
    catalogue = replace(catalogue, blend=random_blend(SIZES.items))
    ids = Vocabularies(*(["", "", *map(str, range(2, size))] for size in SIZES[:3]))
    return eager_signatures(random_model("cafe", SIZES, width=32), catalogue, ids)


@pytest.mark.parametrize(
    ("name", "rows", "width"),
    [*((name, 128, 2) for name in INPUTS if name != "score"), ("score", 1, MAX_IDS)],
)
def test_no_tensor_grows_with_the_request(signatures, monkeypatch, name, rows, width):
    sizes = []

    def noting_sizes(function):
        def call(*arguments, **options):
            result = function(*arguments, **options)
            if tf.executing_eagerly():
                sizes.append(np.prod(result.shape))
            return result

        return call

    for module, function in ((tf, "matmul"), (tf.raw_ops, "GatherV2"), (tf.linalg, "matmul")):
        monkeypatch.setattr(module, function, noting_sizes(getattr(module, function)))
    one, nothing = tf.fill([rows], "2"), tf.fill([rows, 0], "")
    inputs = {"user": one, "item": one, "history": one[:, None], "k": tf.fill([rows], 50)}
    inputs |= {"name": tf.fill([rows], "next"), "times": tf.zeros([rows, 0], tf.int64)}
    inputs |= dict.fromkeys(("candidates", "allow_intents"), tf.fill([rows, width], "2"))
    answer = getattr(signatures, name)(**{key: inputs.get(key, nothing) for key in INPUTS[name]})
    assert answer["scores"].shape[0] == rows
    assert SIZES.intents <= max(sizes) <= MOST_NUMBERS


@pytest.mark.parametrize(("name", "numbers"), [("cafe", 1), ("caser", 12_000)])
def test_small_blocks_give_the_same_answers(tmp_path, monkeypatch, name, numbers):
    monkeypatch.setattr("serving.export.blocks.BLOCK_NUMBERS", numbers)
    shop = make_shop(name)
    session = Session(shop.export(tmp_path))
    for signature, rows in ROWS.items():
        assert_all_right(shop, signature, rows, session.run(signature, columns(rows)))
    nothing = {"user": ["", ""], "history": [["7"], ["0"]], "candidates": [[], []]}
    assert session.run("score", nothing)["scores"].shape == (2, 0)
