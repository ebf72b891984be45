import numpy as np
import pytest

from models.baselines import baselines
from models.events import Events
from models.ranking.scorer import Scorer
from models.ranking.statistics import Statistics
from models.recommender import create_model
from models.settings import ModelSettings
from pipeline import stages
from pipeline.config import EvaluateSettings
from pipeline.data.cases import CaseLimit, choose_cases
from pipeline.data.histories import Histories
from pipeline.data.period import Period
from pipeline.evaluation.held_out import evaluate_model
from preprocessing.dataset import Dataset
from tests.logs import markov, prepared, write_log


def period_of(dataset):
    return Period(dataset, Histories.load(dataset), "train")


def cases_of(dataset, users=999, cases=9999, cold=False):
    return choose_cases(Histories.load(dataset), "test", CaseLimit(users, cases), cold)


def raw(dataset, indices):
    return [dataset.items["id"][int(index)].as_py() for index in indices if index]


def test_a_history_holds_only_strictly_earlier_events(tmp_path):
    dataset = prepared(tmp_path, [[1, 2, 3, 4, 5], [6, 7, 8]], times=[[0, 1, 2, 2, 2], [2, 2, 2]])
    assert [raw(dataset, row) for row in cases_of(dataset).history()["items"]] == [["i1", "i2"]]
    assert cases_of(dataset, cold=True).history()["items"].shape == (1, 0)


def test_the_ratio_split_ranks_all_held_out_items_at_once(tmp_path):
    dataset = prepared(tmp_path, [list(range(10))], {"split.method": "ratio"})
    cases = cases_of(dataset)
    assert raw(dataset, cases.history()["items"][0]) == [f"i{item}" for item in range(8)]
    assert raw(dataset, cases.targets()[1]) == ["i8", "i9"]


def test_the_time_split_scores_every_held_out_event_and_averages_by_user(tmp_path):
    # Training makes item 1 the most popular. In the test period, the first user has it once in four
    # events, two of which are one basket. The second user's session has it after their first event.
    histories = [[1, 2, 3, 4, 1, 5, 6], [7, 1], [1, 1, 8]]
    times = [[0, 1, 5, 10, 11, 11, 12], [10, 11], [0, 1, 2]]
    dates = {"validation_start": "2023-11-15T02:00", "test_start": "2023-11-15T07:00"}
    settings = {"split.method": "time"} | {f"split.{key}": date for key, date in dates.items()}
    period = period_of(prepared(tmp_path, histories, settings, times))
    model = create_model(ModelSettings(name="sasrec", width=4), period.sizes)
    metrics = evaluate_model(Scorer(model, period.catalogue(False)), period, EvaluateSettings())[
        0
    ].to_dict()
    assert metrics["test"]["popular"]["hr@1"] == pytest.approx((1 / 4 + 1) / 2)
    assert metrics["slices"]["test"]["all"]["ndcg@10"]["popular"]["mean"] == pytest.approx(5 / 8)
    counts = {"users": 2, "users_scored": 2, "users_without_history": 0, "targets": 5}
    assert counts.items() <= metrics["protocol"]["test"].items()


def test_a_sample_is_bounded_and_owes_nothing_to_the_order_of_users(tmp_path):
    histories = markov(users=200, length=40) + markov(users=1, length=900)
    times = [range(900 - len(history), 900) for history in histories]
    settings = {"split.method": "time", "split.test_start": "2023-12-21"}
    dataset = prepared(tmp_path, histories, settings, times)
    assert set(np.unique(cases_of(dataset).users, return_counts=True)[1]) == {20}
    few = cases_of(dataset, 50, 170)
    assert (few.user_count, len(few)) == (50, 150)
    assert 15 < len(set(few.users[few.users > 100])) < 35


def test_coverage_counts_the_new_items_that_can_be_recommended(tmp_path):
    (tmp_path / "items.csv").write_text(
        "item_id,category\n" + "".join(f"i{n},c\n" for n in range(20))
    )
    log = write_log(tmp_path / "log.csv", [[0, 1, 2, 3, 4]] * 3)
    stages.prepare(log, tmp_path, items=tmp_path / "items.csv", settings={"split.method": "ratio"})
    period = period_of(Dataset(tmp_path / "dataset"))
    model = create_model(ModelSettings(name="sasrec", width=4), period.sizes)
    metrics = evaluate_model(
        Scorer(model, period.catalogue(False, True)), period, EvaluateSettings()
    )[0].to_dict()
    assert metrics["test"]["model"]["coverage@20"] == 1
    assert metrics["test"]["popular"]["coverage@20"] == 4 / 20


def test_a_constant_model_gets_no_hits_and_new_items_are_misses(tmp_path):
    histories = [[*history, 1000] for history in markov(users=100)]
    period = period_of(prepared(tmp_path, histories))
    model = create_model(ModelSettings(name="sasrec", width=4), period.sizes)
    model.set_weights([0 * weight for weight in model.get_weights()])
    metrics = evaluate_model(Scorer(model, period.catalogue(False)), period, EvaluateSettings())[
        0
    ].to_dict()
    assert metrics["validation"]["model"]["hr@20"] == 0
    assert metrics["validation"]["cooccurrence"]["hr@10"] > 0.8
    # Everyone's test item is one that training never saw. Counting it would be a leak.
    assert metrics["protocol"]["test"]["targets_never_trained"] == 100
    assert {values["map"] for values in metrics["test"].values()} == {0}


def test_each_baseline_ranks_by_what_it_counts():
    users, items = np.array([2, 2, 3, 3, 4, 5, 6]), np.array([2, 3, 2, 3, 4, 4, 4])
    statistics = Statistics(users, Events(items=items), {}, np.zeros(6, bool))
    statistics.recent_counts = np.array([0, 0, 1, 1, 1, 7])
    history = Events(items=np.array([[0, 5, 5, 2]]))
    best = {
        name: int((own.common + own.added(history).toarray()).argmax())
        for name, own in baselines(statistics).items()
    }
    assert best == {
        "popular": 4,
        "recently_popular": 5,
        "cooccurrence": 3,
        "own_frequent": 5,
        "own_latest": 2,
    }
