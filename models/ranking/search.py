"""Search in a large catalogue: gather a few candidates, then score those exactly."""

from typing import Any, NamedTuple

from keras import ops
from numpy.typing import NDArray

from models.indexing import extent, pick, take
from models.layers.table import constant
from models.placements.rules import RowRules
from models.ranking.filters import Filters, among
from models.ranking.scorer import Encoded, Scorer
from models.ranking.top_k import NEVER, RESERVED, for_rows, largest, ranked, take_rows
from models.types import Tensor

# The most numbers of item vectors that one row may gather: from its cells, and for its bonus.
MAX_GATHERED, _MAX_FAVOURED = 2**24, 2**20


class Cells(NamedTuple):
    """Items in small groups of like vectors. `query · centre + bias` rates a group's best item."""

    members: NDArray[Any]  # [cells, size] Padding fills a short cell.
    centres: NDArray[Any]  # [cells, D]
    biases: NDArray[Any]  # [cells]


class FastSearch:
    """Answers like `Scorer.top`, from the `probes` most promising cells.

    Recall is known only for each history's best `depth` items. A row that needs more of them,
    because of its k, filters or rules, gets exact search. So does one whose bonus favours more than
    `most_favoured` items, since each of them is a candidate. With a ranker, those `depth` items are
    the shortlist.
    """

    def __init__(self, scorer: Scorer, cells: Cells, probes: int, depth: int) -> None:
        self.scorer, self.probes, self.depth = scorer, probes, depth
        self.members = constant(cells.members, "int64")
        self.centres = constant(cells.centres.T, "float32")
        self.biases = constant(cells.biases, "float32")
        self.popular_scores, self.popular = ops.top_k(scorer.log_popularity, depth)
        self.gathered = probes * cells.members.shape[1] * cells.centres.shape[1]  # For one row.
        self.most_favoured = _MAX_FAVOURED // cells.centres.shape[1]

    def candidates(self, encoded: Encoded) -> tuple[Tensor, int]:
        """Return [B, C] items that may be among the best, and how many may be listed twice."""
        cell_scores = (
            ops.matmul(ops.cast(encoded.query["item"], "float32"), self.centres) + self.biases
        )
        members = take(self.members, largest(cell_scores, self.probes)[1])
        items = ops.cast(ops.reshape(members, (-1, self.probes * members.shape[2])), "int32")
        if encoded.bonus is None:
            return items, 0
        ascending, first, _ = encoded.bonus.add_up()
        favoured = ops.where(first, ascending, 0)[:, -self.most_favoured :]  # Padding is first.
        # Of the best `depth` items, each may be in a cell and have a bonus too.
        return ops.concatenate([items, favoured], axis=1), self.depth

    def shortlist(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """Return the best `depth` candidates that are not ruled out as seen, and their keys."""
        (items, repeats), seen = self.candidates(encoded), encoded.seen
        enough = ops.minimum(self.depth + repeats + extent(seen, 1), extent(items, 1))
        keys = self.scorer.sort_keys(encoded, items)
        if (reserved := self.scorer.reserved(encoded)) is not None:
            keys = ops.where(among(items, reserved), keys + RESERVED, keys)
        keys, columns = largest(keys, enough)
        # A stable sort by index puts each item's copies together, and a seen one first.
        items = ops.concatenate([seen, pick(items, columns)], axis=1)
        keys = ops.concatenate([ops.full_like(seen, NEVER, "float32"), keys], axis=1)
        negated, order = ops.top_k(-items, extent(items, 1))
        first = negated != ops.pad(negated, ((0, 0), (1, 0)))[:, :-1]
        keys, columns = ops.top_k(ops.where(first, pick(keys, order), NEVER), self.depth)
        return pick(-negated, columns), keys

    def top(
        self,
        encoded: Encoded,
        k: Tensor,
        filters: Filters | None = None,
        rules: RowRules | None = None,
    ) -> tuple[Tensor, Tensor]:
        (items, keys), width = self.shortlist(encoded), ops.max(k)
        keys = ops.where(keys > RESERVED / 2, keys - RESERVED, keys) if self.scorer.ranker else keys
        fallback = encoded.fallback[:, None]
        items = ops.where(fallback, self.popular, items)
        scores = ops.where(fallback, self.popular_scores, self.scorer.to_log_scores(keys))
        last = scores[:, -1]  # No item outside the shortlist has more.
        if filters is not None:
            intents, count = self.scorer.intents_of(items), self.scorer.model.item_count
            scores = ops.where(filters.admit(items, intents, count), scores, NEVER)
        log_factors = rules.log_factors(items) if rules else 0.0
        scores += log_factors
        # A ranker needs a choice, so filters may take no more than half of its shortlist.
        needed = ops.maximum(k, self.depth // 2) if self.scorer.ranker else k
        short = _count(scores > NEVER) < needed
        if rules:  # A boost could lift an item from outside into the list.
            unbeaten = scores >= (last + rules.highest_log_factor())[:, None]
            short = ops.logical_or(short, _count(unbeaten) < k)
        if encoded.bonus is not None:
            favoured = ops.count_nonzero(encoded.bonus.items, axis=1)
            short = ops.logical_or(short, favoured > self.most_favoured)
        if self.scorer.ranker:
            qualified = ops.where(scores > NEVER, items, 0)
            scores = self.scorer.ranked_log_scores(encoded, qualified) + log_factors
        items = ops.pad(items, ((0, 0), (0, width)))
        scores = ops.pad(scores, ((0, 0), (0, width)), constant_values=NEVER)
        if rules:
            items, scores = rules.cut(items, scores, k)
            short = ops.logical_or(short, _count(scores > NEVER) < k)
        else:
            scores, columns = ops.top_k(scores, width)
            items = pick(items, columns)

        def exact(rows: Tensor) -> tuple[Tensor, Tensor]:
            own_k = take(ops.broadcast_to(k, ops.shape(short)), rows)
            own_rules = rules and rules.of_rows(rows)
            return self.scorer.top(
                take_rows(encoded, rows), own_k, take_rows(filters, rows), own_rules
            )

        items, scores = for_rows(short, exact, ranked(items, scores))
        return items, scores


def _count(flags: Tensor) -> Tensor:
    return ops.sum(ops.cast(flags, "int32"), axis=1)
