import numpy as np

from pipeline import stages
from tests.logs import prepared, write_log

SMALL = {"model.name": "sasrec", "model.width": 8, "model.blocks": 1, "train.refit": False}


def test_repeats_are_found_however_long_ago_they_were(tmp_path):
    random = np.random.default_rng(0)
    favourites = random.integers(200, size=200)
    histories = [
        [own] * 4 + random.integers(200, size=12).tolist() + [own] * 2 for own in favourites
    ]
    prepared(tmp_path, histories)
    stages.train(tmp_path / "run", SMALL | {"model.max_length": 2, "train.epochs": 1})
    metrics = stages.evaluate(tmp_path / "run")
    assert not metrics["protocol"]["exclude_seen"]
    # When the validation target is asked for, the favourite is 12 items beyond the network's sight.
    assert metrics["validation"]["model"]["hr@1"] > 0.9


def test_a_catalogue_item_with_an_intent_and_no_events_is_recommended(tmp_path):
    # Each user keeps to one of 20 intents, and ends with that intent's two unreleased items.
    random = np.random.default_rng(0)
    histories = [
        (user % 20 + 20 * np.append(random.permutation(12)[:6], [12, 13])).tolist()
        for user in range(400)
    ]
    log, catalogue = write_log(tmp_path / "log.csv", histories), tmp_path / "items.csv"
    listed = range(
        20 * 13
    )  # Validation's items, but not the test's, whose intent only the log has.
    catalogue.write_text(
        "item_id,category\n" + "".join(f"i{item},c{item % 20}\n" for item in listed)
    )
    settings = SMALL | {"split.method": "leave-one-out", "model.width": 32, "train.epochs": 10}
    stages.prepare(log, tmp_path / "run", items=catalogue, settings=settings)
    stages.train(tmp_path / "run")
    metrics = stages.evaluate(tmp_path / "run")
    assert metrics["validation"]["model"]["hr@10"] > 0.9
    assert metrics["slices"]["validation"]["new_item"]["users"] == 400
    assert metrics["test"]["model"]["map"] == 0
