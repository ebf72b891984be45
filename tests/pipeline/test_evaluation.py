import numpy as np
import pytest

from models.baselines import baselines
from models.recommender import create_model
from models.settings import ModelSettings
from pipeline.cases import Cases
from pipeline.config import EvaluateSettings
from pipeline.evaluation import evaluate_model
from pipeline.histories import Histories
from pipeline.period import Period
from tests.logs import markov, prepared


def period_of(dataset):
    return Period(dataset, Histories.load(dataset), "train")


def raw(dataset, indices):
    return [dataset.items["id"][int(index)].as_py() for index in indices if index]


def test_a_history_holds_only_strictly_earlier_events(tmp_path):
    dataset = prepared(tmp_path, [[1, 2, 3, 4, 5], [6, 7, 8]], times=[[0, 1, 2, 2, 2], [2, 2, 2]])
    cases = Cases.of(dataset, Histories.load(dataset), "test")
    assert sorted(raw(dataset, history) for history in cases.history()) == [[], ["i1", "i2"]]


def test_the_ratio_split_ranks_all_held_out_items_at_once(tmp_path):
    dataset = prepared(tmp_path, [list(range(10))], {"split.method": "ratio"})
    cases = Cases.of(dataset, Histories.load(dataset), "test")
    assert raw(dataset, cases.history()[0]) == [f"i{item}" for item in range(8)]
    assert raw(dataset, cases.targets()[1]) == ["i8", "i9"]


def test_the_time_split_draws_one_held_out_event_for_each_user(tmp_path):
    dataset = prepared(tmp_path, markov(users=50, length=40), {"split.method": "time"})
    cases = Cases.of(dataset, Histories.load(dataset), "test")
    assert (len(cases), set(cases.counts), set(cases.lengths)) == (50, {1}, {36, 37, 38, 39})


def test_a_constant_model_gets_no_hits_and_new_items_are_misses(tmp_path):
    histories = [[*history, 1000] for history in markov(users=100)]
    period = period_of(prepared(tmp_path, histories))
    model = create_model(ModelSettings(name="sasrec", width=4), period.sizes)
    model.set_weights([0 * weight for weight in model.get_weights()])
    metrics = evaluate_model(model, period.catalogue(False), period, EvaluateSettings())
    assert metrics["validation"]["model"]["hr@20"] == 0
    assert metrics["validation"]["cooccurrence"]["hr@10"] > 0.8
    # Everyone's test item is one that training never saw. Counting it would be a leak.
    assert metrics["protocol"]["test"]["targets_never_trained"] == 100
    assert {values["map"] for values in metrics["test"].values()} == {0}


def test_repeats_are_counted_in_the_fitted_period(tmp_path):
    assert period_of(prepared(tmp_path, [[1, 2, 1, 3, 3, 3]])).repeat_share == pytest.approx(1 / 4)


def test_each_baseline_ranks_by_what_it_counts():
    users, items = np.array([2, 2, 3, 3, 4, 5, 6]), np.array([2, 3, 2, 3, 4, 4, 4])
    recent = np.array([0, 0, 0.1, 0.1, 0.1, 0.7], np.float32)
    history = np.array([[0, 5, 5, 2]])
    best = {
        name: int((own.common + own.personal(history).toarray()).argmax())
        for name, own in baselines(users, items, recent).items()
    }
    assert best == {"popular": 4, "recently_popular": 5, "cooccurrence": 3, "own_frequent": 5}
