import numpy as np
import pyarrow as pa
import pytest

from models.baselines import baselines
from models.catalogue import Catalogue
from models.content.content import Content
from models.events import Events
from models.ranking.statistics import Statistics
from pipeline.evaluation.baseline_ranker import BaselineRanker
from pipeline.evaluation.metrics import rank_targets

ITEMS, ROWS = 40, 50


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("k", [0, 1, 3, 50])
@pytest.mark.parametrize("exclude_seen", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_ranks_and_best_items_equal_those_of_dense_scores(
    seed, exclude_seen, k, dense, monkeypatch
):
    random = np.random.default_rng(seed)
    events = random.integers(2, ITEMS - 5, 90)  # Many counts tie, and some items are unknown.
    counts = np.bincount(events, minlength=ITEMS)
    catalogue = Catalogue(None, counts > 0, None, None, exclude_seen)
    history = np.sort(random.integers(-9, ITEMS, (ROWS, 12)).clip(0), axis=1)
    cases, targets = np.nonzero((random.random((ROWS, ITEMS)) < 0.05) | (np.arange(ITEMS) == 7))
    statistics = Statistics(np.arange(90) // 6, Events(items=events), {}, counts < 0)
    titles = pa.array([f"w{item % 5} v{item % 7}" for item in range(ITEMS)])
    statistics.content = Content(titles, statistics.sales, statistics.new)
    found = baselines(statistics)
    added = {name: own.added(Events(items=history)).toarray() for name, own in found.items()}
    if dense:
        monkeypatch.setattr("models.baselines.DENSE_TERMS", 0)
        assert isinstance(found["cooccurrence"].added(Events(items=history)), np.ndarray)
    for name, baseline in found.items():
        scores = np.where(counts > 0, baseline.common + added[name], -np.inf)
        if exclude_seen:
            np.put_along_axis(scores, history, -np.inf, axis=1)
        ranker = BaselineRanker(baseline, catalogue)
        ranks, top = ranker(Events(items=history), history * exclude_seen, cases, targets, k)
        np.testing.assert_array_equal(ranks, rank_targets(scores, cases, targets))
        best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
        best *= np.take_along_axis(scores, best, axis=1) > -np.inf
        np.testing.assert_array_equal(top[:, :ITEMS], best)


def test_the_latest_items_come_first_and_a_basket_is_level():
    statistics = Statistics(np.zeros(5, int), Events(items=np.arange(2, 7)), {}, np.zeros(7, bool))
    history = Events(
        items=np.array([[0, 5, 2, 0, 3, 5, 4]]), steps=np.array([[0, 1, 2, 0, 2, 3, 4]])
    )
    scores = baselines(statistics)["own_latest"].personal(history).toarray()[0]
    assert scores[4] > scores[5] > scores[2] == scores[3] > scores[6] == 0
