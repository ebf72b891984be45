"""The question that each kind of placement is asked, as cases from a held-out split."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from models.placements.baskets import visits
from models.settings import Kind
from pipeline.data.cases import CaseLimit, Cases, choose_cases, sample_cases, step_starts
from pipeline.data.period import Period
from preprocessing.arrays import ranges, runs

ANCHORS_TESTED = 3  # Of a basket's items. It gives one fewer than it has, if that is less.
# A ranker learns from carts of these sizes, several from each basket, and some from guests.
_ANCHORS_TRAINED, _MAX_DRAWS, _GUEST_SHARE = (1, 1, 2, 3, 3, 5, 10), 4, 0.3


def kind_cases(period: Period, kind: Kind, split: str, limit: CaseLimit) -> Cases:
    """Return the cases on which a kind is tested. docs/placements.md states each question."""
    if kind == "cart":
        return _carts(_baskets(period, split, limit), [ANCHORS_TESTED])
    if kind == "similar":
        pages = _carts(_baskets(period, split, limit), [1])
        return replace(pages.without_history(np.ones(len(pages), bool)), kind=kind)
    cases = choose_cases(period.histories, split, limit, cold=kind == "trending")
    if kind in ("discover", "again"):
        cases = cases.with_targets(cases.repeats() == (kind == "again"))
    return replace(cases, kind=kind)


def training_cases(period: Period, kind: Kind, limit: CaseLimit) -> Cases:
    """Return the validation cases from which a kind's ranker learns."""
    if kind != "cart":
        return kind_cases(period, kind, "validation", limit)
    baskets = _baskets(period, "validation", limit)
    draws = int(np.clip(limit.cases // max(len(baskets), 1), 1, _MAX_DRAWS))
    carts = _carts(baskets[np.repeat(np.arange(len(baskets)), draws)], _ANCHORS_TRAINED)
    carts = carts.without_history(np.random.default_rng(1).random(len(carts)) < _GUEST_SHARE)
    return carts[np.argsort(carts.lengths, kind="stable")]


def _baskets(period: Period, split: str, limit: CaseLimit) -> Cases:
    """Return cases for some baskets or visits of several items, which are their targets."""
    histories = period.histories
    users, places = histories.select(*histories.span(split), only_targets=True)
    if period.has_baskets:
        baskets = step_starts(histories, users, places)
    else:
        baskets = visits(users, histories.events["times"][places])
    keys = baskets.astype(np.int64) << 32 | histories.events["items"][places]
    distinct = np.sort(np.unique(keys, return_index=True)[1])
    users, places = users[distinct], places[distinct]
    firsts, counts = runs(baskets[distinct])
    ends = step_starts(histories, users[firsts], places[firsts])
    cases = Cases(histories, users[firsts], ends, firsts, counts, places, kind="cart")
    return sample_cases(cases[counts > 1], limit)


def _carts(baskets: Cases, sizes: Sequence[int]) -> Cases:
    """Put each basket's first targets in the cart, as many as one of `sizes`, and hide the rest."""
    random, events = np.random.default_rng(0), baskets.histories.events
    owners = np.repeat(np.arange(len(baskets)), baskets.counts)
    places = baskets.target_places[ranges(baskets.firsts, baskets.counts)]
    places = places[np.lexsort((random.random(len(places)), events["steps"][places], owners))]
    given = np.minimum(random.choice(sizes, len(baskets)), baskets.counts - 1)
    turns = ranges(0, baskets.counts)
    in_cart = turns < given[owners]
    anchors = np.zeros((len(baskets), max(sizes)), np.int32)
    anchors[owners[in_cart], turns[in_cart]] = events["items"][places[in_cart]]
    firsts, counts = baskets.counts.cumsum() - baskets.counts + given, baskets.counts - given
    return replace(baskets, firsts=firsts, counts=counts, target_places=places, anchors=anchors)
