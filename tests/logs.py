"""Synthetic logs whose predictability is known."""

import csv

import numpy as np

from pipeline import stages
from preprocessing.dataset import Dataset

ITEMS = 60


def markov(users=300, length=12, follows=0.9, seed=0):
    """Return histories in which item i is followed by item 7i + 1, or by a random one."""
    random = np.random.default_rng(seed)
    items = random.integers(ITEMS, size=(users, length))
    for step in range(1, length):
        obeys = random.random(users) < follows
        items[obeys, step] = (7 * items[obeys, step - 1] + 1) % ITEMS
    return items.tolist()


def write_log(path, histories, times=None, intents=True):
    """Write histories as CSV. Unless `times` are given, each event is an hour after the last."""
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["user_id", "item_id", "timestamp", "category"][: 3 + intents])
        for user, history in enumerate(histories):
            for step, item in enumerate(history):
                hour = step if times is None else times[user][step]
                row = [f"u{user}", f"i{item}", 1_700_000_000 + 3600 * hour, f"c{item % 20}"]
                writer.writerow(row[: 3 + intents])
    return path


def prepared(folder, histories, settings=None, times=None):
    """Prepare histories in `folder`/run, by leave-one-out unless `settings` say otherwise."""
    settings = {"split.method": "leave-one-out"} | (settings or {})
    stages.prepare(
        write_log(folder / "log.csv", histories, times), folder / "run", settings=settings
    )
    return Dataset(folder / "run" / "dataset")
