from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_expit

from models.catalogue import Catalogue
from models.events import Events
from models.ranking import features as definitions
from models.ranking.features import Features, pair_features
from models.ranking.scorer import Scorer
from models.ranking.statistics import Statistics
from tests.models.ranked import random_statistics
from tests.models.support import INTENTS, SIZES, blended, packed, random_blend, random_model

BLEND = random_blend(SIZES.items)
KNOWN = (np.arange(SIZES.items) > 1) & (np.arange(SIZES.items) < 29)
# Longer than the network's window and than the neighbours' reach, with repeats.
HISTORY = [4, 7, 4, 20, 9, 11, 12, 13, 4, 15, 16, 9, 18, 3]
UNTIDY = [0, *HISTORY[:9], 1, 29, *HISTORY[9:], 0]
USERS, HISTORIES = np.int32([2, 2]), Events(items=np.int32([[5] * len(UNTIDY), UNTIDY]))
SOME = np.int32([[2, 5, 6, 7], [28, 4, 4, 10]])


def scorer_of(blend, repeats=True):
    popularity = np.float32(KNOWN / 27)
    catalogue = Catalogue(INTENTS, KNOWN, np.ones(7, bool), popularity, not repeats, blend)
    return Scorer(random_model("cafe"), catalogue)


@pytest.mark.parametrize("repeats", [False, True])
def test_the_blended_score_equals_numpy_for_all_items_and_for_some(repeats):
    scorer = scorer_of(BLEND, repeats)
    query = scorer.model(packed(HISTORY[-6:]))
    fine = blended(BLEND, np.asarray(scorer.model.item_logits(query))[-1], HISTORY, repeats)
    coarse = 0.8 * np.asarray(scorer.model.intent_logits(query))[-1, INTENTS]
    wanted = KNOWN & (repeats | ~np.isin(np.arange(SIZES.items), HISTORY))
    encoded = scorer.encode(USERS, HISTORIES)
    scores = np.asarray(scorer.log_scores(encoded))[1]
    np.testing.assert_allclose(
        scores[wanted], (log_expit(fine) + log_expit(coarse))[wanted], atol=1e-4
    )
    assert np.isneginf(scores[~wanted]).all()
    logits = np.asarray(scorer.logits(encoded, SOME))[:, 1]
    np.testing.assert_allclose(logits, [coarse[SOME[1]], fine[SOME[1]]], atol=1e-4)


def test_each_fitted_feature_is_the_served_one():
    features, items = Features(BLEND.statistics), np.tile(np.int32(np.flatnonzero(KNOWN)), (2, 1))
    scorer = scorer_of(BLEND)
    fitted = np.asarray(features(scorer.known_history(HISTORIES), items))
    assert fitted.shape == (2, 27, len(set(features.names)))
    for column, name in enumerate(features.names):
        blend = BLEND._replace(weights={"scale": 0, name: 1})
        alone = Scorer(scorer.model, replace(scorer.catalogue, blend=blend))
        served = np.asarray(alone.item_logits(alone.encode(USERS, HISTORIES)))[:, KNOWN]
        assert fitted[..., column].any(), name
        np.testing.assert_allclose(served, fitted[..., column], atol=1e-5, err_msg=name)


def test_a_new_feature_leaves_a_stored_model_alone_and_a_lost_one_is_named(monkeypatch):
    def scores(blend):
        scorer = scorer_of(blend)
        return scorer.log_scores(scorer.encode(USERS, HISTORIES))

    before, known = scores(BLEND), definitions.item_features
    monkeypatch.setattr(definitions, "item_features", lambda s: {"odd": s.counts % 2} | known(s))
    assert "odd" in Features(BLEND.statistics).names
    np.testing.assert_array_equal(scores(BLEND), before)
    with pytest.raises(ValueError, match="'gone', which is no longer a feature"):
        scores(BLEND._replace(weights={"gone": 1.0}))


def test_an_item_is_related_to_its_company_and_to_its_brand():
    # 2, 3 and 4 were bought in that order. 5 is new, and shares a brand and an intent with 3.
    attributes = {
        "intent": np.array([0, 1, 2, 3, 2, 3, 2]),
        "brand": np.array([0, 1, 1, 2, 1, 2, 3]),
    }
    events = Events(items=np.array([2, 3, 4]))
    statistics = Statistics(np.zeros(3, int), events, attributes, np.arange(7) > 4)
    neighbours, columns = statistics.neighbours.items, pair_features(statistics)

    def features_of(item, other):
        (place,) = np.flatnonzero(neighbours[item] == other)
        return {name: float(x[item, place]) for name, x in columns.items() if x[item, place]}

    assert features_of(3, 2) == {"before": 1, "before_root": 1, "related": 1}
    assert features_of(2, 4) == pytest.approx(
        {"after": 0.75, "after_root": 0.75**0.5, "same_intent": 1, "related": 1}
    )
    same = dict.fromkeys(["same_brand", "same_intent", "same_brand_and_intent", "related"], 1)
    assert (
        features_of(3, 5)
        == features_of(5, 3)
        == pytest.approx(same | {"same_small_brand": 0.5**0.5})
    )
    assert set(neighbours[6]) == {0, 6}


def test_counting_a_long_log_in_parts_changes_nothing(monkeypatch):
    names = "repeat_counts", "repeat_share", "event_ages", "has_gaps", "trend"

    def counted():
        statistics = random_statistics(100)
        statistics.items[1::5] = statistics.items[::5]
        return [getattr(statistics, name) for name in names]

    whole = counted()
    monkeypatch.setattr("models.ranking.statistics.PART_EVENTS", 4)
    for name, expected, found in zip(names, whole, counted(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, err_msg=name)
    assert whole[1] > 0
