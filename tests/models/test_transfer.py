import numpy as np
import pyarrow as pa
import pytest

from models.content.content import Content, Words
from models.events import Events
from models.layers.table import Table
from models.ranking.statistics import Statistics
from models.recommender import create_model
from models.settings import MODELS, ModelSettings, Sizes
from models.training.transfer import carry_over, with_new_items
from tests.models.support import INTENTS, SIZES, item_logits, packed, random_model

# Items 2 to 9 are gone, the rest are in reverse order, and three are new.
ITEMS = np.array([0, 1, *range(29, 9, -1), -1, -1, -1])
PLACES = {"items": ITEMS, "users": np.array([0, 1, -1, 6, 2]), "intents": np.r_[:6, -1]}
NEW_INTENTS = np.array([*INTENTS[ITEMS[:-3]], 2, 3, 6], np.int32)


@pytest.mark.parametrize("sharing", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_ids_that_stay_keep_their_vectors_and_new_items_start_from_their_intent(name, sharing):
    old, attributes, sold = random_model(name), {"intent": NEW_INTENTS}, ITEMS > 1
    new = create_model(old.settings, Sizes(5, len(ITEMS), 7, (("intent", 7),) if sharing else ()))
    for table in new.item_tables:
        table.set_parts(attributes, None, sold)
    carry_over(old, new, PLACES, attributes, sold)

    for before, after in zip(old.layers, new.layers, strict=True):
        if isinstance(after, Table):
            places, earlier, rows = PLACES[after.of], np.asarray(before()), np.asarray(after())
            np.testing.assert_allclose(rows[places >= 0], earlier[places[places >= 0]], atol=1e-6)
            if after.of == "items":
                means = [rows[sold & (intent == NEW_INTENTS)].mean(axis=0) for intent in (2, 3)]
                np.testing.assert_allclose(rows[-3:], [*means, 0 * means[0]], atol=1e-6)
            if after.of == "users":
                np.testing.assert_array_equal(rows[2], earlier[1])
    history = np.array([5, 9, 20])
    rows = packed(history, user=3) | {"intents": NEW_INTENTS[history][None]}
    expected = item_logits(old, packed(ITEMS[history], user=6))[:, ITEMS[:-3]]
    np.testing.assert_allclose(item_logits(new, rows)[:, :-3], expected, atol=1e-4)


def test_words_and_types_can_join_a_model_that_had_none():
    old, same = random_model("sasrec"), {"items": np.arange(30), "intents": np.arange(6)}
    settings = old.settings.model_copy(update={"events": True})
    new = create_model(settings, SIZES._replace(words=(4, 1)))
    words, sold = Words(1 + np.arange(30)[:, None] % 3, np.ones((30, 1))), np.arange(30) < 29
    new.output_items.set_parts({}, words, sold)
    carry_over(old, new, same | {"items": np.where(sold, same["items"], -1)}, {}, sold)

    rows = packed([5, 9, 20], types=[1, 2, 3], gaps=[0, 4, 5])
    np.testing.assert_allclose(
        item_logits(new, rows)[:, sold], item_logits(old, rows)[:, sold], atol=1e-4
    )
    with_its_word = old.output_items().numpy()[2:29:3]
    np.testing.assert_allclose(new.output_items()[29], with_its_word.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("kind", ["titles", "vectors"])
def test_an_item_added_later_gets_the_vector_of_one_that_was_listed_with_its_labels(kind):
    titles = [None, None, *(f"a{item % 3} b{item % 4}" for item in range(2, 12))]
    vectors = np.float32(np.random.default_rng(0).normal(size=(12, 5)))

    def counted(order, intents):
        """Items 2 to 9 have events. `order` says whose labels each item has."""
        events, listed = Events(items=np.arange(2, 10)), np.arange(len(order)) > 1
        statistics = Statistics(np.zeros(8, int), events, {"intent": np.array(intents)}, listed)
        source = pa.chunked_array([titles]).take(order) if kind == "titles" else vectors[order]
        statistics.content = Content(source, statistics.sales, statistics.new)
        return statistics

    intents = [0, 1, *[2, 3] * 5]
    then, today = counted([*range(12)], intents), counted([*range(12), 11, 11], [*intents, 3, 4])
    words = then.content.words
    sizes = Sizes(3, 12, 4, (("intent", 4),), words=(words.table_size, words.ids.shape[1]))
    model = create_model(ModelSettings(name="cafe", width=8), sizes)
    table, random = model.output_items, np.random.default_rng(1)
    for rows in table.tables:
        rows.assign(random.normal(size=rows.shape) * (np.arange(rows.shape[0]) > 0)[:, None])
    table.set_parts(then.attributes, words, then.counts > 0)
    found = np.asarray(with_new_items(model, today, 5, then.content).fold().output_items())
    np.testing.assert_allclose(found[:13], np.asarray(table())[[*range(12), 11]], atol=1e-5)
    # An intent that training never saw adds nothing.
    np.testing.assert_allclose(found[13], found[11] - table.attribute_rows[3], atol=1e-5)
