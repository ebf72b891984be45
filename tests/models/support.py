import numpy as np

from models.catalogue import Blend
from models.events import Events
from models.layers.event_encoder import EVENT_FIELDS
from models.ranking.features import Features, item_features, pair_features, repeat_features
from models.ranking.statistics import Statistics
from models.recommender import create_model
from models.settings import ModelSettings, Sizes

SIZES = Sizes(users=7, items=30, intents=6, types=4)
INTENTS = (2 + np.arange(SIZES.items) % 4).astype(np.int32)


def random_model(name, **settings):
    """Return a small model in which no weight is 0 or 1, so that each one matters."""
    defaults = {"width": 8, "max_length": 6, "horizontal_filters": 3, "vertical_filters": 2}
    model = create_model(ModelSettings(name=name, **defaults | settings), SIZES)
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.4, w.shape) for w in model.get_weights()])
    return model


def packed(*histories, length=None, user=2, **fields):
    """Return one row with the histories side by side, and a query at each of their items."""
    items = np.concatenate(histories).astype(np.int32)
    positions = np.concatenate([np.arange(len(history)) for history in histories])
    padding = (0, (length or len(items)) - len(items))
    return {
        "items": np.pad(items, padding)[None],
        "intents": np.pad(INTENTS[items], padding)[None],
        "positions": np.pad(positions, padding).astype(np.int32)[None],
        "slots": np.arange(len(items), dtype=np.int32),
        **{name: np.int32([np.pad(fields.get(name, 0 * items), padding)]) for name in EVENT_FIELDS},
        "users": np.full(len(items), user, np.int32),
    }


def item_logits(model, rows):
    return np.asarray(model.item_logits(model(rows)))


def random_blend(items, item_size=0.2, pair_size=0.2):
    """Return counts over random visits of two events, and a random weight for every feature."""
    random = np.random.default_rng(0)
    happened = random.integers(2, max(3, items - 2), 4 * items)
    happened[1::8] = happened[::8]
    # Only a small catalogue has brands, which add many neighbours.
    brands = np.arange(items) % 5 + 1 if items < 100 else np.ones(items, int)
    attributes = {"intent": 2 + np.arange(items) % 4, "brand": brands}
    users = np.arange(len(happened)) // 2
    steps = np.where(users % 3, np.arange(len(users)), 1)  # Every third visit is a basket.
    statistics = Statistics(
        users, Events(items=happened, steps=steps), attributes, np.arange(items) > 1
    )
    sizes = dict.fromkeys(Features(statistics).names, pair_size)
    sizes |= dict.fromkeys(item_features(statistics), item_size)
    weights = {name: random.normal(size / 2, size) for name, size in sizes.items()}
    return Blend(statistics, weights | {"scale": 0.6, "intent_scale": 0.8, "shift": -0.5})


def blended(blend, logits, history, repeats):
    """Return r^v from the network's logits for all items, by the blend's definition."""
    statistics, weights = blend[:2]

    def weighed(columns, prefix=""):
        return sum(weights[prefix + name] * column for name, column in columns.items())

    pairs, counts = pair_features(statistics), np.zeros((3, len(logits)))
    total = weights["scale"] * logits + weights["shift"] + weighed(item_features(statistics))
    for age, item in enumerate(reversed(history)):
        counts[:, item] += [1, 0.99**age, 0.9**age] if repeats else 0
        values = weighed(pairs)[item] * 0.75**age + weighed(pairs, "last_")[item] * 0.3**age
        np.add.at(total, statistics.neighbours.items[item], values * (age < 10))
    faded = dict(zip(["count", "lately", "just_now"], np.log1p(counts), strict=True))
    return total + weighed(faded) + (counts[0] > 0) * weighed(repeat_features(statistics))
