"""Losses. Each is a weighted sum, so the sum over replicas is the mean over the whole batch."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from models.indexing import take
from models.settings import PADDING
from models.types import Candidates, Rows, Task, Tensor

_WORD = 31  # The columns of a row whose flags fit in one positive int32.


class Head(NamedTuple):
    """What a loss asks of a model, for its N queries."""

    logits: Callable[[Candidates], Tensor]
    log_total: Callable[[Candidates], Tensor]  # [N, 1] What `log_total` below gives for them.

    @classmethod
    def of(cls, logits: Callable[[Candidates], Tensor]) -> "Head":
        return cls(logits, lambda negatives: log_total(logits(negatives), negatives))


def log_total(logits: Tensor, negatives: Candidates) -> Tensor:
    """Return log Σ exp(logit + correction), over the negatives that a query has not seen."""
    logits += negatives.get("corrections", 0.0)
    if "seen" in negatives:
        # Not −∞: a user may have seen every negative, and the gradient must stay finite.
        logits = ops.where(negatives["seen"], -1e9, logits)
    return ops.logsumexp(logits, axis=1, keepdims=True)


def binary(head: Head, task: Task) -> Tensor:
    """Cross-entropy: the mean over targets plus the mean over each query's own negatives."""
    positive = -ops.log_sigmoid(head.logits(task["targets"]))
    drawn = ops.cast(task["negatives"]["ids"] != PADDING, "float32")
    negative = -ops.log_sigmoid(-head.logits(task["negatives"])) * drawn
    count = ops.maximum(ops.sum(drawn, axis=1, keepdims=True), 1.0)
    return ops.sum(task["weights"] * (positive + ops.sum(negative, axis=1, keepdims=True) / count))


def softmax(head: Head, task: Task) -> Tensor:
    """Cross-entropy over the negatives, which are every id, the target's among them."""
    total = head.log_total(task["negatives"])
    return ops.sum(task["weights"] * (total - head.logits(task["targets"])))


def sampled_softmax(head: Head, task: Task) -> Tensor:
    """Cross-entropy of each target against shared negatives, all corrected by −log Q.

    A negative that happens to be the target stays in. With the target corrected too, that makes
    the best logits those of the full softmax; removing it would favour popular items.
    """
    positive = head.logits(task["targets"]) + task["targets"]["corrections"]
    return ops.sum(task["weights"] * ops.softplus(head.log_total(task["negatives"]) - positive))


def without_seen(task: Task, rows: Rows) -> Task:
    """Mark the shared negatives that are in a query's own history.

    Serving leaves out seen items anyway, so the model need not learn to rank them low.
    The rows must have equally many queries, in order.
    """
    (count, length), negatives = rows["items"].shape, task["negatives"]
    words = -(-length // _WORD)
    # Bit b of word w stands for column w · _WORD + b. First, the columns that hold each negative.
    items = ops.pad(rows["items"], ((0, 0), (0, words * _WORD - length)))
    items = ops.reshape(items, (count, words, _WORD, 1))
    bits = (2 ** np.arange(_WORD, dtype=np.int32))[:, None]
    holding = ops.sum(ops.where(items == negatives["ids"], bits, 0), axis=2)  # [R, words, K]
    # Then the columns of each query's history.
    last = ops.reshape(rows["slots"] % length, (count, 1, -1))
    first = last - ops.reshape(take(ops.ravel(rows["positions"]), rows["slots"]), (count, 1, -1))
    history = _bits_below(last + 1, words) - _bits_below(first, words)  # [R, words, Q]
    shared = (ops.bitwise_and(history[:, w, :, None], holding[:, w, None]) for w in range(words))
    seen = ops.reshape(functools.reduce(ops.bitwise_or, shared) != 0, (-1, holding.shape[2]))
    return {**task, "negatives": {**negatives, "seen": seen}}


def _bits_below(columns: Tensor, words: int) -> Tensor:
    """Return [R, words, Q] words, with the bits of all columns before [R, 1, Q] `columns` set."""
    counts = ops.clip(columns - _WORD * np.arange(words, dtype=np.int32)[:, None], 0, _WORD)
    return take(np.int32(2 ** np.arange(_WORD + 1) - 1), counts)


OBJECTIVES = {"binary": binary, "softmax": softmax, "sampled": sampled_softmax}
