"""Build the fast search's cells, tune it, and measure its recall."""

import math
from typing import Any

import numpy as np
from keras import ops

from models.events import Events
from models.ranking.scorer import SHORTLIST, Encoded, Scorer
from models.ranking.search import MAX_GATHERED, Cells, FastSearch
from models.ranking.top_k import take_rows
from models.settings import PADDING
from models.types import Array

CELL_SIZE = 64  # Rating the cells then costs a 64th of scoring every item.
MIN_HISTORIES = 200  # Half of them give a thousand items, enough to measure a recall of 0.99.
MAX_SHARE = 0.1  # Of the catalogue. Beyond it, gathering candidates costs as much as exact search.
_CELLS_IN_CLUSTER = 8  # k-means makes coarse clusters, and the cheaper bisection cuts them up.
_MIN_PROBES = 32  # These cost little, and leave a margin for histories unlike the sample.
# A cell is rated by its mean logit plus one of these multiples of its radius.
_RADIUS_FACTORS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0)
_BLOCK = 2**24  # Scores held at once.


def choose_search(
    scorer: Scorer, users: Array, histories: Events, k: int, min_recall: float
) -> tuple[FastSearch | None, dict[str, Any]]:
    """Return a fast search if it reaches `min_recall`, and a report of what was measured.

    Half of the histories tune it, and the other half measure it.
    """
    encoded = scorer.encode(users, histories)
    usable = np.flatnonzero(~ops.convert_to_numpy(encoded.fallback))
    known = np.flatnonzero(scorer.catalogue.recommendable)
    depth = max(2 * k, SHORTLIST) if scorer.ranker else 2 * k
    if len(usable) < MIN_HISTORIES or len(known) * MAX_SHARE < max(depth, CELL_SIZE):
        return None, {"method": "exact", "reason": "too few histories or items to measure recall"}
    tuning, trial = (_batches(encoded, usable[half::2], len(known)) for half in (0, 1))
    search = _tune(scorer, known, tuning, 2 * k, depth, 1 - (1 - min_recall) / 3)
    best = np.concatenate([scorer.top(batch, 2 * k)[0] for batch in trial])
    found = np.concatenate([search.top(batch, 2 * k)[0] for batch in trial])
    recall, deep_recall = (_recall(best[:, :n], found[:, :n]) for n in (k, 2 * k))
    report = {"recall": recall, "deep_recall": deep_recall, "k": k, "depth": 2 * k}
    report |= {"histories": len(best), "candidates": search.probes * CELL_SIZE}
    if min(recall, deep_recall) < min_recall:
        return None, {"method": "exact", "reason": "the fast search's recall is too low", **report}
    return search, {"method": "fast", **report}


def _tune(
    scorer: Scorer, known: Array, batches: list[Encoded], count: int, depth: int, recall: float
) -> FastSearch:
    """Return the search that finds a share `recall` of the `count` best in the fewest cells."""
    queries = np.concatenate([batch.query["item"] for batch in batches]).astype(np.float32)
    best = np.concatenate([_best_without_bonus(scorer, batch, count) for batch in batches])
    vectors, biases = map(ops.convert_to_numpy, scorer.item_vectors())
    cells, radii = _build_cells(vectors, biases, known, queries)
    homes = np.zeros(len(vectors), np.int32)
    homes[cells.members] = np.arange(len(cells.members))[:, None]
    means = queries @ cells.centres.T + cells.biases

    def probes_needed(factor: float) -> int:
        cell_scores = means + factor * radii
        wanted = np.take_along_axis(cell_scores, homes[best], axis=1)
        ranks = np.stack(
            [(cell_scores >= column[:, None]).sum(axis=1) for column in wanted.T], axis=1
        )
        return int(np.quantile(np.where(best == PADDING, 0, ranks), recall, method="higher"))

    probes, factor = min((probes_needed(factor), factor) for factor in _RADIUS_FACTORS)
    probes = max(probes, _MIN_PROBES, 2 * math.ceil(depth / CELL_SIZE))
    probes = min(probes, math.ceil(len(known) * MAX_SHARE / CELL_SIZE))
    probes = min(probes, MAX_GATHERED // (CELL_SIZE * vectors.shape[1]))
    return FastSearch(scorer, cells._replace(biases=cells.biases + factor * radii), probes, depth)


def _best_without_bonus(scorer: Scorer, batch: Encoded, depth: int) -> Array:
    """Return the best items that only a cell can supply, with padding in place of the others."""
    best = scorer.top(batch, depth)[0]
    if batch.bonus is None:
        return best
    return np.where(ops.convert_to_numpy(batch.bonus.of(best))[..., 0] == 0, best, PADDING)


def _build_cells(
    vectors: Array, biases: Array, known: Array, queries: Array
) -> tuple[Cells, Array]:
    """Return cells, and how far each one's items stray from its centre, in units of a logit."""
    # In this space, a squared distance is the mean squared difference of two items' logits.
    extended = np.column_stack([queries, np.ones(len(queries))])
    spreads, axes = np.linalg.eigh(extended.T @ extended / len(queries))
    transform = (axes * np.sqrt(spreads.clip(0))).astype(np.float32)
    points = vectors @ transform[:-1] + biases[:, None] * transform[-1]
    clusters = _k_means(points[known], math.ceil(len(known) / CELL_SIZE / _CELLS_IN_CLUSTER))
    order = np.argsort(clusters, kind="stable")
    groups = np.split(known[order], np.flatnonzero(np.diff(clusters[order])) + 1)
    parts = [part for group in groups for part in _bisect(group, points)]
    members = np.full((len(parts), CELL_SIZE), PADDING, np.int32)
    for cell, part in zip(members, parts, strict=True):
        cell[: len(part)] = part
    centres, offsets = (
        np.stack([x[part].mean(axis=0) for part in parts]) for x in (vectors, biases)
    )
    radii = [np.linalg.norm(points[p] - points[p].mean(axis=0), axis=1).max() for p in parts]
    return Cells(members, centres, offsets), np.array(radii)


def _bisect(items: Array, points: Array) -> list[Array]:
    """Halve items across the direction in which they differ most, until each part fits a cell."""
    if len(items) <= CELL_SIZE:
        return [items]
    offsets = points[items] - points[items].mean(axis=0)
    farthest = offsets[np.square(offsets).sum(axis=1).argmax()]
    items = items[np.argsort(-offsets @ (offsets @ farthest @ offsets))]
    half = math.ceil(len(items) / CELL_SIZE) // 2 * CELL_SIZE
    return _bisect(items[:half], points) + _bisect(items[half:], points)


def _k_means(points: Array, count: int, rounds: int = 6) -> Array:
    """Return each point's cluster."""
    sample = points[np.random.default_rng(0).permutation(len(points))[: 64 * count]]
    centres = sample[:count].copy()
    for _ in range(rounds):
        clusters = _nearest(sample, centres)
        sizes = np.bincount(clusters, minlength=count)[:, None]
        sums = ops.convert_to_numpy(ops.segment_sum(sample, clusters, count))
        np.divide(sums, sizes, out=centres, where=sizes > 0)
    return _nearest(points, centres)


def _nearest(points: Array, centres: Array) -> Array:
    """Return the centre with the highest point · centre − |centre|² / 2, for each point."""
    weights = np.vstack([centres.T, -np.square(centres).sum(axis=1) / 2])
    nearest = []
    for block in np.array_split(points, math.ceil(len(points) / 2048)):
        closeness = ops.matmul(np.pad(block, ((0, 0), (0, 1)), constant_values=1), weights)
        nearest.append(np.asarray(closeness).argmax(axis=1))
    return np.concatenate(nearest)


def _batches(encoded: Encoded, rows: Array, items: int) -> list[Encoded]:
    parts = np.array_split(rows, min(len(rows), math.ceil(len(rows) * items / _BLOCK)))
    return [take_rows(encoded, part) for part in parts]


def _recall(best: Array, found: Array) -> float:
    return float((best[:, :, None] == found[:, None, :]).any(axis=2)[best != PADDING].mean())
