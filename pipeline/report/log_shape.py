"""What the report says about the log itself."""

from typing import Any

import numpy as np

from pipeline.data.period import Period
from preprocessing.arrays import Array, runs


def describe_log(period: Period) -> dict[str, Any]:
    """The statistics cover every event, and not only those of the period."""
    log = Period(period.dataset, period.histories, "test")
    lengths, counts = runs(log.users)[1], np.sort(log.counts[log.counts > 0])
    pairs = log.users[1:] == log.users[:-1]
    same_time = np.sum(pairs & (log.times[1:] == log.times[:-1])) / max(pairs.sum(), 1)
    return {
        "history_lengths": _histogram(lengths),
        "median_history": float(np.median(lengths)),
        "item_counts": _histogram(counts),
        "top_tenth_share": float(counts[len(counts) * 9 // 10 :].sum() / counts.sum()),
        "tie_share": float(same_time) if period.dataset.summary.timed else None,
        "repeat_share": log.repeat_share,
    }


def _histogram(values: Array) -> list[tuple[str, int]]:
    """Count positive numbers in bins that double in width."""
    counts = np.bincount(np.log2(values).astype(int)).tolist()
    bins = [(f"{2**n:,}–{2 ** (n + 1) - 1:,}" if n else "1", c) for n, c in enumerate(counts)]
    return bins[int(np.log2(values.min())) :]
