"""What training sees, against what the whole histories say that it should."""

import gc
import itertools
import weakref
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from models.recommender import create_model
from models.settings import ModelSettings
from pipeline.config import TrainSettings
from pipeline.data.histories import Histories
from pipeline.data.period import Period
from pipeline.training.batches import Batches
from pipeline.training.negatives import Sampled, Unseen
from pipeline.training.packing import pack
from pipeline.training.windows import Focus, Windows
from tests.logs import markov, prepared


@pytest.fixture(scope="module", params=["distinct times", "baskets"])
def dataset(request, tmp_path_factory):
    random = np.random.default_rng(0)
    histories = [random.permutation(500)[:n].tolist() for n in random.integers(1, 60, 40)]
    times = [np.cumsum(random.random(len(history)) < 0.2).tolist() for history in histories]
    return prepared(
        tmp_path_factory.mktemp("batches"),
        histories,
        {"windows.length": 16, "windows.overlap": 4},
        times if request.param == "baskets" else None,
    )


def make(dataset, through="train", seed=0, **model):
    period = Period(dataset, Histories.load(dataset), through)
    model = create_model(ModelSettings(width=4, **model), period.sizes)
    return period, Batches(period, model, TrainSettings(batch_size=24, negatives=5, seed=seed))


def steps(batches, count, first=0, replicas=1):
    each = (
        tf.nest.map_structure(lambda values, step=step: values[step], chunk)
        for chunk in batches.chunks(first, replicas)
        for step in range(len(chunk[0]["items"]))
    )
    return list(itertools.islice(each, count))


def examples(batches, replicas=1):
    """Yield (user, history, targets) for one epoch."""
    for step in steps(batches, batches.steps_per_epoch, replicas=replicas):
        assert step[1]["item"]["weights"].sum() == pytest.approx(1)
        for replica in range(replicas):
            rows, tasks = tf.nest.map_structure(lambda values, r=replica: values[r], step)
            items, positions = rows["items"].ravel(), rows["positions"].ravel()
            targets, weights = tasks["item"]["targets"]["ids"], tasks["item"]["weights"]
            for query in np.flatnonzero(weights[:, 0]):
                slot = rows["slots"][query]
                history = tuple(items[slot - positions[slot] : slot + 1])
                yield rows["users"][query], history, tuple(targets[query][weights[query] > 0])


def whole_history_examples(period, count):
    for user in np.unique(period.users):
        items, times = (a[period.users == user] for a in (period.items, period.times))
        for step, time in enumerate(times):
            if earlier := tuple(items[times < time]):
                yield user, earlier, tuple(items[step : step + count])


def test_casers_examples_are_stride_one_windows_over_whole_histories(dataset):
    period, batches = make(dataset, name="caser", max_length=5, targets=3)
    expected = [(u, history[-5:], t) for u, history, t in whole_history_examples(period, 3)]
    assert Counter(examples(batches)) == Counter(expected)


@pytest.mark.parametrize(
    ("length", "through", "replicas"), [(1, "train", 1), (6, "train", 3), (16, "test", 1)]
)
def test_an_epoch_trains_every_pair_once_on_its_latest_items(dataset, length, through, replicas):
    period, batches = make(dataset, through, name="sasrec", max_length=length)
    expected = {(u, target): history for u, history, target in whole_history_examples(period, 1)}
    seen = list(examples(batches, replicas))
    assert sorted((user, target) for user, _, target in seen) == sorted(expected)
    assert len(seen) == batches.targets_per_epoch
    for user, history, target in seen:
        assert history == expected[user, target][-len(history) :]


def test_the_refit_encodes_a_short_history_once(tmp_path):
    dataset = prepared(tmp_path, markov(users=20, length=9))
    period, batches = make(dataset, "test", name="sasrec", max_length=9)
    assert Counter(examples(batches)) == Counter(whole_history_examples(period, 1))
    epoch = steps(batches, batches.steps_per_epoch)
    assert sum(np.count_nonzero(rows["items"]) for rows, _ in epoch) == 20 * 8


def test_a_batch_depends_only_on_the_seed_and_the_step(dataset):
    batches = make(dataset, max_length=6)[1]
    start = batches.steps_per_epoch + 35
    unbroken = steps(batches, start + 3)
    np.testing.assert_equal(steps(make(dataset, max_length=6)[1], 3, start), unbroken[start:])
    for other in (
        unbroken[batches.steps_per_epoch],
        *steps(make(dataset, seed=1, max_length=6)[1], 1),
    ):
        assert not np.array_equal(other[0]["items"], unbroken[0][0]["items"])


def test_replicas_share_negatives_but_not_dropout(dataset):
    [(rows, tasks)] = steps(make(dataset, max_length=6)[1], 1, replicas=2)
    np.testing.assert_array_equal(*tasks["item"]["negatives"]["ids"])
    assert not set(rows["seeds"][0]) & set(rows["seeds"][1])


@pytest.mark.parametrize("loss", ["sampled", "softmax", "binary"])
def test_held_out_items_are_never_negatives(dataset, loss):
    period, batches = make(dataset, loss=loss, max_length=6)
    drawn = np.concatenate([t["item"]["negatives"]["ids"].ravel() for _, t in steps(batches, 50)])
    assert (period.counts[2:] == 0).any()
    assert period.counts[drawn].all()


def test_corrections_undo_the_sampling_even_for_rare_items():
    counts = np.array([0, 0, 1, 4, 0, 100])
    sampler = Sampled(counts, 50, 0.5)
    drawn = sampler.draw(np.random.default_rng(0), np.zeros((400, 1)))
    corrected = np.bincount(drawn.ravel(), np.exp(sampler.corrections[drawn.ravel()]))[[2, 3, 5]]
    np.testing.assert_allclose(corrected, corrected.mean(), rtol=0.02)
    large = Sampled(np.tile([1, 100], 1_000_000), 50, 1.0).corrections
    assert large[0] - large[1] == pytest.approx(np.log(100))


def test_negatives_in_groups_repeat_their_intents_and_keep_each_items_chance():
    random = np.random.default_rng(0)
    counts, intents = random.integers(0, 30, 200), random.zipf(1.5, 200) % 40
    sampler = Sampled(counts, 256, 0.5, intents)
    drawn = sampler.draw(random, np.zeros((2000, 1)))
    np.testing.assert_array_equal(intents[drawn], np.tile(intents[drawn[:, : sampler.groups]], 4))
    shares = np.bincount(drawn.ravel(), minlength=200) / drawn.size
    np.testing.assert_allclose(shares, counts**0.5 / np.sum(counts**0.5), rtol=0.15)


def test_unseen_negatives_end_when_a_user_has_seen_everything():
    users, ids = np.array([2, 2, 2, 3]), np.array([2, 3, 4, 3])
    sampler = Unseen(np.bincount(ids), 20, users, ids)
    [[everything, some]] = sampler.draw(np.random.default_rng(0), np.array([[2, 3]]))
    assert set(everything) == {0}
    assert set(some) == {2, 4}


@given(st.lists(st.integers(1, 12), max_size=80))
@settings(derandomize=True, deadline=None)
def test_packed_pieces_neither_overlap_nor_cross_rows(sizes):
    sizes = np.sort(np.array(sizes, int))
    rows, places = pack(np.bincount(sizes, minlength=13))
    cells = [
        cell for place, n in zip(places, sizes, strict=True) for cell in range(place, place + n)
    ]
    assert len(set(cells)) == sizes.sum()
    assert (places // 12 == (places + sizes - 1) // 12).all()
    assert max(cells, default=-1) < rows * 12 <= 2 * sizes.sum() + 12


def test_a_focus_keeps_every_new_event_and_a_share_of_the_other_windows(dataset):
    histories, files = Histories.load(dataset), dataset.window_files("train")
    starts, ends = histories.span("train")

    def pairs(focus):
        windows = Windows.read(files, Period(dataset, histories, "train"), focus=focus)
        return set(zip(windows.users[windows.pairs], windows.targets[windows.pairs], strict=True))

    # The last event of every other user is new.
    first_new = ends - np.arange(len(starts)) % 2
    new = {(u, histories.events["items"][ends[u] - 1]) for u in range(3, len(starts), 2)} & pairs(
        None
    )
    fewest, more = (pairs(Focus(first_new, share, 0)) for share in (1e-9, 0.5))
    assert new < fewest < more < pairs(None) == pairs(Focus(first_new, 1, 0))


def test_a_model_gets_the_event_fields_that_it_names(tmp_path):
    # Each event's hour is its item's number.
    histories = [sorted(set(history)) for history in markov(users=20)]
    dataset = prepared(tmp_path, histories, {"windows.length": 4}, times=histories)
    period = Period(dataset, Histories.load(dataset), "train")
    model = create_model(ModelSettings(name="sasrec", width=4, max_length=4), period.sizes)
    model.event_fields = ("times", "not stored")
    rows, _ = next(Batches(period, model, TrainSettings()).chunks())
    hours = np.array([int(item[1:] or 0) for item in dataset.items["id"].to_pylist()])
    expected = (1_700_000_000 + 3600 * hours[rows["items"]]) * 10**6 * (rows["items"] > 0)
    np.testing.assert_array_equal(rows["times"], expected)
    assert rows["items"].any()
    assert not rows["not stored"].any()


def test_a_dataset_keeps_its_events_for_as_long_as_it_is_used_and_no_longer(dataset):
    period, batches = make(dataset)
    expected = [rows["items"][0] for rows, _ in steps(batches, 3)]
    iterator = iter(batches.dataset(0, tf.distribute.InputContext()).take(3))
    kept = weakref.ref(period)
    del period, batches
    gc.collect()
    np.testing.assert_array_equal([rows["items"] for rows, _ in iterator], expected)
    del iterator
    gc.collect()
    assert kept() is None
