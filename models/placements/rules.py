"""A placement's rules, and the best list that keeps them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from models.indexing import extent, pick, row_numbers, take
from models.layers.table import constant
from models.ranking.filters import exclude
from models.ranking.top_k import NEVER, RESERVED, best_items, spread
from models.settings import PADDING, ItemRules
from models.types import Tensor

_NO_CAP = 2**30


class RuleTables:
    """The rules of all placements, by their number."""

    def __init__(self, rules: Sequence[ItemRules], items: int) -> None:
        given = [own.factors for own in rules if own.factors is not None]
        with np.errstate(divide="ignore"):
            log_factors = np.log(np.stack([np.ones(items), *given]), dtype=np.float32)
        has_factors = np.array([own.factors is not None for own in rules])
        self.factor_rows = np.int32(has_factors.cumsum() * has_factors)
        self.log_factors = constant(log_factors, "float32")
        self.highest = log_factors.max(axis=1)
        groups = {name: cap.groups for own in rules for name, cap in own.caps.items()}
        self.groups = [constant(values, "int64") for values in groups.values()]
        self.group_counts = [int(values.max()) + 1 for values in groups.values()]
        caps = [[own.caps[n].most if n in own.caps else _NO_CAP for n in groups] for own in rules]
        self.caps = np.minimum(caps, _NO_CAP).astype(np.int32)


class RowRules:
    """The rules for a batch whose rows ask for the placements with these [B] `numbers`."""

    def __init__(self, tables: RuleTables, numbers: Tensor) -> None:
        self._tables, self._numbers = tables, numbers
        self._rows = take(tables.factor_rows, numbers)

    def of_rows(self, rows: Tensor) -> "RowRules":
        return RowRules(self._tables, take(self._numbers, rows))

    def log_factors(self, items: Tensor) -> Tensor:
        """Return what is added to the log scores of [B, K] items. It is −∞ where one may not be."""
        table = self._tables.log_factors
        return take(ops.ravel(table), items + self._rows[:, None] * table.shape[1])

    def highest_log_factor(self) -> Tensor:
        return take(self._tables.highest, self._rows)

    def top(
        self, keys: Tensor, score: Callable[[Tensor], Tensor], depth: Tensor, k: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the best items that keep the rules, and their log scores.

        Args:
            keys: [B, items] log scores, which choose the shortlist.
            score: From a [B, K] shortlist to its final log scores.
            depth, k: [B] The lengths of each row's shortlist, and of its list.
        """
        keys += take(self._tables.log_factors, self._rows)
        if not self._tables.groups:
            items = best_items(keys, depth)
            return self.cut(items, score(items) + self.log_factors(items), k)

        def add_a_shortlist(keys: Tensor, items: Tensor, scores: Tensor, _: Tensor) -> Any:
            fresh = best_items(keys, depth)
            fresh_scores = score(fresh) + self.log_factors(fresh)
            # What was chosen stays, or a group that was ruled out as full could have room again.
            order = ops.concatenate([scores + RESERVED, fresh_scores], axis=1)
            items, scores = self.cut(
                ops.concatenate([items, fresh], axis=1),
                ops.concatenate([scores, fresh_scores], axis=1),
                k,
                order,
            )
            short = ops.logical_and(_count(items) < k, _count(fresh) == depth)
            keys = ops.cond(
                ops.any(short),
                lambda: ops.where(short[:, None], self._without_full_groups(keys, items), NEVER),
                lambda: keys,
            )
            return keys, items, scores, ops.any(short)

        nothing = ops.zeros((extent(keys, 0), ops.max(k)), "int32")
        start = keys, nothing, ops.full_like(nothing, NEVER, "float32"), ops.convert_to_tensor(True)
        return ops.while_loop(lambda *state: state[-1], add_a_shortlist, start)[1:3]

    def cut(
        self, items: Tensor, log_scores: Tensor, k: Tensor, order: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the best of [B, K] items that the caps allow, taken by `order` or by score."""
        if self._tables.groups:
            kept = self._within_caps(items, log_scores if order is None else order, k)
            log_scores = ops.where(kept, log_scores, NEVER)
        best, columns = ops.top_k(log_scores, ops.max(k))
        return ops.where(best > NEVER, pick(items, columns), PADDING), best

    def _within_caps(self, items: Tensor, order: Tensor, k: Tensor) -> Tensor:
        """Go down the order, pass over items whose group is full, and return which k are taken."""
        caps = take(self._tables.caps, self._numbers)
        capped = ops.any(caps < _NO_CAP, axis=1)
        groups = ops.stack([take(table, items) for table in self._tables.groups], axis=1)
        groups = ops.cast(groups, "int32")  # [B, columns, K]
        columns = ops.arange(extent(items, 1), dtype="int32")
        steps = ops.max(ops.where(capped, k, 0))

        def take_the_best(step: Tensor, order: Tensor, room: Tensor, taken: Tensor) -> Any:
            value, column = ops.top_k(order, 1)
            best = ops.logical_and(columns == column, value > NEVER)
            group = ops.sum(groups * ops.cast(best, "int32")[:, None], axis=2, keepdims=True)
            room -= ops.cast(groups == group, "int32")
            closed = ops.logical_or(best, ops.any(room <= 0, axis=1))
            return step + 1, ops.where(closed, NEVER, order), room, ops.where(best, step, taken)

        room = ops.where(groups > 0, caps[..., None], _NO_CAP)
        start = ops.convert_to_tensor(0), order, room, ops.full_like(items, _NO_CAP)
        taken = ops.while_loop(lambda step, *_: step < steps, take_the_best, start)[3]
        return ops.logical_or(taken < k[:, None], ops.logical_not(capped)[:, None])

    def _without_full_groups(self, keys: Tensor, chosen: Tensor) -> Tensor:
        """Return [B, items] keys without the `chosen` items, and the groups that those fill."""
        tables, rows = self._tables, extent(keys, 0)
        caps = take(tables.caps, self._numbers)
        for column, table in enumerate(tables.groups):
            count = tables.group_counts[column]
            groups = ops.where(chosen != PADDING, ops.cast(take(table, chosen), "int32"), 0)
            places = ops.ravel(groups + row_numbers(groups) * count)
            sizes = ops.segment_sum(ops.ravel(ops.cast(groups > 0, "int32")), places, rows * count)
            full = ops.reshape(sizes, (rows, count)) >= caps[:, column, None]
            keys = ops.where(spread(full, table), NEVER, keys)
        return exclude(keys, chosen)


def _count(items: Tensor) -> Tensor:
    return ops.sum(ops.cast(items != PADDING, "int32"), axis=1)
