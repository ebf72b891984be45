"""The gate's rules for a model, and for a whole log."""

from datetime import date

import numpy as np
import pytest

from pipeline.config import PublishSettings, build_config
from pipeline.evaluation.significance import summarise
from pipeline.release import checks
from pipeline.release.evidence import Paired, Sums, TrackRecord, pooled_loss
from serving.manifest import DataSize

BOUNDS = PublishSettings()
LIVE = DataSize(rows=10_000, rejected_share=0.01, items=100, undated_rejects=100)


def failed(results):
    return [check.name for check in results if not check.passed]


def scores(random, users, quality=1.0):
    """Return a model's and a rival's scores. They agree for most users, as real ones do."""
    shared = random.random(users) * (random.random(users) < 0.4)
    model, rival = shared * random.uniform(0.7, 1.3, (2, users))
    return model * (random.random(users) < quality), rival


@pytest.mark.parametrize(
    ("changes", "shared", "expected"),
    [
        ({"rows": 8100, "undated_rejects": 129, "items": 130}, 81, []),
        ({"rows": 7900}, 100, ["rows"]),
        ({"rows": 20_100}, 100, ["rows"]),
        ({"undated_rejects": 140}, 100, ["rejects"]),  # Few in the log, but 4% of the new rows.
        ({"items": 151}, 100, ["catalogue"]),
        ({}, 79, ["catalogue"]),  # As many items as before, but with other ids.
    ],
)
def test_each_shift_of_the_log_has_its_bound(changes, shared, expected):
    new = LIVE.replace(**changes)
    found = [*checks.log_checks(new, LIVE, 960, BOUNDS)]
    assert failed([*found, checks.catalogue_check(new, LIVE, shared, BOUNDS)]) == expected


def test_pooled_sums_give_what_the_scores_themselves_would():
    random = np.random.default_rng(0)
    nights = [scores(random, users, 0.8) for users in (400, 1, 5000)]
    model, rival = map(np.concatenate, zip(*nights, strict=True))
    loss = pooled_loss([Paired.of(*night) for night in nights])
    assert loss.share == pytest.approx(1 - model.sum() / rival.sum())
    error = np.std(model - rival, ddof=1) / np.sqrt(len(model)) / rival.mean()
    assert loss.margin == pytest.approx(2.054 * error, rel=0.01)


@pytest.mark.parametrize("users", [1, 5, 30, 500])
def test_an_equal_model_is_seldom_refused_however_small_the_shop(users):
    random, track, refusals = np.random.default_rng(0), TrackRecord(), 0
    for _ in range(300):
        tonight = track.with_night({"reference": Paired.of(*scores(random, users))})
        passed = checks.loss_check("reference", tonight.nights["reference"], BOUNDS).passed
        track, refusals = tonight if passed else track, refusals + (not passed)
    assert refusals <= 15


@pytest.mark.parametrize(("users", "passed"), [(2, True), (5, True), (6, False)])
def test_a_few_users_who_all_lose_alike_refuse_no_model(users, passed):
    night = Paired.of(np.full(users, 0.63), np.ones(users))  # Each target is second, not first.
    assert checks.loss_check("reference", [night], BOUNDS).passed == passed


def test_a_loss_must_be_large_as_well_as_clear():
    random = np.random.default_rng(0)
    found = [
        checks.loss_check("live", [Paired.of(*scores(random, 50_000, quality))], BOUNDS).passed
        for quality in (0.97, 0.93)
    ]
    assert found == [True, False]


def test_a_loss_that_no_night_shows_alone_shows_when_they_are_pooled():
    model, rival = np.array([0.0, *[1.0] * 9]), np.ones(10)
    nights = [Paired.of(model, rival)] * 7
    assert checks.loss_check("reference", nights[:1], BOUNDS).passed
    assert "-10.0%" in (check := checks.loss_check("reference", nights, BOUNDS)).text
    assert not check.passed


def test_only_a_week_without_loss_earns_the_reference():
    def after(nights, lead):
        track = TrackRecord()
        for _ in range(nights):
            track = track.with_night({"reference": Paired.of(np.ones(9) + lead, np.ones(9))})
        return track.earns_reference

    assert [after(6, 0.1), after(7, 0.1), after(30, -0.01)] == [False, True, False]


@pytest.mark.parametrize(
    ("users", "means", "refusal"),
    [
        (300, {"model": 0.1}, None),
        (300, {"model": 0.02}, "worse_model"),
        (300, {"model": 0.02, "cooccurrence": 0.02}, "bad_data"),
        (30, {"model": 0.02}, "quiet"),
    ],
)
def test_a_first_model_must_beat_popularity_and_a_refusal_says_why(users, means, refusal):
    means = {"popular": 0.02, "recently_popular": 0.01, "cooccurrence": 0.05} | means
    values = {name: np.full(users, mean) for name, mean in means.items()}
    tested = summarise(values)
    check = checks.learned_check(tested, checks.is_ample(values, BOUNDS), BOUNDS)
    assert (None if check.passed else check.refusal) == refusal
    assert checks.signal_check(tested, 0.1, BOUNDS).passed == (refusal is None)


def test_a_day_that_cannot_be_predicted_fails_only_with_enough_users():
    usual = Sums.of(scores(np.random.default_rng(0), 1000)[0])
    found = [
        checks.prediction_check(date(2026, 5, 1), Sums.of(np.full(users, mean)), usual, chance)
        for users, mean, chance in ((3, 0, 0), (50, 0.02, 0), (5000, 0.12, 0), (5000, 0.12, 0.12))
    ]
    assert [check.passed for check in found] == [True, False, True, False]


def test_the_released_key_for_the_clock_still_sets_it():
    assert build_config({"publish.max_hours_ahead": 48}).input.max_hours_ahead == 48
