"""Carries weights into a model of the same structure whose items, users and intents differ."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from models.content.content import Content
from models.layers.item_encoder import ItemTable
from models.layers.table import Table
from models.ranking.statistics import Statistics
from models.recommender import Recommender
from models.settings import UNKNOWN
from models.types import Array


def carry_over(
    old: Recommender,
    new: Recommender,
    places: Mapping[str, Array],
    attributes: Mapping[str, Array],
    sold: Array,
) -> None:
    """Give `new` the weights of `old`, which is folded. An id that both have keeps its vector.

    `places` maps each kind of id to the old index of each new one, or −1. A new item starts from
    what the `sold` items with its `attributes` and words have in common, a new user from the
    unknown user, and a new intent from the random row that it has.
    """
    old.fold()
    for source, target in zip(_outside_tables(old), _outside_tables(new), strict=True):
        target.assign(source.numpy())
    for name, target in vars(new).items():
        # A table that `old` lacks, such as that of types, adds nothing until it is trained.
        if not isinstance(target, Table) or not hasattr(old, name):
            continue
        earlier = getattr(old, name).rows.numpy()
        own_places = places.get(target.of, np.arange(len(earlier)))
        kept, rows = own_places >= 0, earlier[own_places]
        if target.of == "items":
            _carry_items(target, rows, kept, attributes, kept & sold)
        else:
            fresh = earlier[UNKNOWN] if target.of == "users" else target.rows.numpy()
            target.rows.assign(np.where(kept[:, None], rows, fresh))


def with_new_items(
    model: Recommender, today: Statistics, intents: int, content: Content | None
) -> Recommender:
    """Return a model that is not folded yet, for a catalogue that has grown at its end.

    Every item with no events is encoded from today's labels. `content` gave the model its words.
    """
    config = model.get_config()
    config["sizes"][1:3] = len(today.counts), intents
    grown = model.from_config(config)
    for old, new in zip(model.weights, grown.weights, strict=True):
        added = [(0, size - had) for size, had in zip(new.shape, old.shape, strict=True)]
        new.assign(np.pad(old.numpy(), added))
    items = np.flatnonzero(today.new)
    words = content.words_of(today.content, items) if content and today.content else None
    for table in grown.item_tables:
        table.relabel(items, {name: x[items] for name, x in today.attributes.items()}, words)
    return grown


def _outside_tables(model: Recommender) -> list[Any]:
    inside = {id(w) for layer in model.layers if isinstance(layer, Table) for w in layer.weights}
    return [weight for weight in model.weights if id(weight) not in inside]


def _carry_items(
    table: Table, rows: Array, kept: Array, attributes: Mapping[str, Array], typical: Array
) -> None:
    """Split each vector into means for its attributes and its words, and a remainder of its own."""
    means, shared = [], np.zeros_like(rows)
    for values in attributes.values():
        members = _membership(values[:, None], np.ones((len(rows), 1)), values.max() + 1)
        means.append(_means(members, rows - shared, typical))
        shared += members @ means[-1]
    parts = isinstance(table, ItemTable) and not table.folded
    if isinstance(table, ItemTable) and table.first_rows:
        table.attribute_rows.assign(np.concatenate(means))
    if isinstance(table, ItemTable) and table.has_words:
        words = table.words.numpy(), table.word_weights.numpy(), table.word_rows.shape[0]
        members = _membership(*words)
        table.word_rows.assign(_means(members, rows - shared, typical))
        shared += members @ table.word_rows.numpy()
    rows = np.where(kept[:, None], rows, shared)
    table.rows.assign(rows - shared if parts else rows)


def _membership(groups: Array, weights: Array, count: int) -> sparse.csr_array:
    """Return [items, count] weights, given each item's [items, n] groups and weights."""
    starts = np.arange(0, groups.size + 1, groups.shape[1])
    cells = weights.astype(np.float32).ravel(), groups.ravel(), starts
    return sparse.csr_array(cells, shape=(len(groups), count))


def _means(members: sparse.csr_array, vectors: Array, counted: Array) -> Array:
    """Return each group's weighted mean of the `counted` items' vectors."""
    groups = members[counted].T
    return groups @ vectors[counted] / np.maximum(abs(groups).sum(axis=1), 1)[:, None]
