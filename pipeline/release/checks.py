"""The rules of the publishing gate. Each takes measurements, and says in words how it came out."""

import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline.config import PublishSettings
from pipeline.evaluation.records import Comparison
from pipeline.release.verdict import Check
from preprocessing.arrays import Array
from preprocessing.dataset import UNKNOWN, Dataset
from serving.manifest import DataSize


def check(name: str, passed: bool, text: str) -> Check:
    return Check(name=name, passed=bool(passed), text=text)


def describe_data(dataset: Dataset, recommendable: Array) -> DataSize:
    summary = dataset.summary
    share = sum(summary.rejected.values()) / summary.rows_read
    return DataSize(rows=summary.rows_kept, rejected_share=share, items=int(recommendable.sum()))


def data_checks(
    new: DataSize, live: DataSize, shared_items: int, bounds: PublishSettings
) -> Iterator[Check]:
    """Compare two logs, whose models have `shared_items` in common."""
    change = new.rows / live.rows - 1
    yield check(
        "rows",
        -bounds.max_rows_lost <= change <= bounds.max_rows_gained,
        f"The log has {new.rows:,} rows, {change:+.1%} on the live version's {live.rows:,}. "
        f"The bounds are −{bounds.max_rows_lost:.0%} (publish.max_rows_lost) and "
        f"+{bounds.max_rows_gained:.0%} (publish.max_rows_gained).",
    )
    yield check(
        "rejects",
        new.rejected_share - live.rejected_share <= bounds.max_rejected_rise,
        f"{new.rejected_share:.2%} of rows were rejected, against {live.rejected_share:.2%}. "
        f"That may rise by {bounds.max_rejected_rise:.2%} (publish.max_rejected_rise).",
    )
    lost, gained = ((side.items - shared_items) / live.items for side in (live, new))
    yield check(
        "catalogue",
        lost <= bounds.max_items_lost and gained <= bounds.max_items_gained,
        f"Of the live version's {live.items:,} items {lost:.1%} are gone, and new ones add "
        f"{gained:.1%}. The bounds are {bounds.max_items_lost:.0%} (publish.max_items_lost) and "
        f"{bounds.max_items_gained:.0%} (publish.max_items_gained).",
    )


def refresh_checks(trained: pa.Table, today: pa.Table, bounds: PublishSettings) -> Iterator[Check]:
    """Compare today's items with a dataset's, which are their first rows, by what sold lately."""
    today, bound = today.slice(0, len(trained)), bounds.max_sales_lost
    # The test split has the newest events. Older ones count a little, in case it has none.
    sales = trained["test"].to_numpy() + 1e-3 * trained["train"].to_numpy()
    sales *= trained["available"].to_numpy()
    was, now = trained["intent"].to_numpy(), today["intent"].to_numpy()
    for name, affected, text, advice in (
        ("stock", ~today["available"].to_numpy(), "unavailable or not listed", "Check the file."),
        ("intents", (was > UNKNOWN) & (was != now), "in another category", "Train again."),
    ):
        share = sales[affected].sum() / max(sales.sum(), 1e-9)
        yield check(
            name,
            share <= bound,
            f"Items with {share:.1%} of the latest sales are now {text}. That may be "
            f"{bound:.0%} (publish.max_sales_lost). {advice}",
        )


def clock_check(last_time: int, bounds: PublishSettings) -> Check:
    """Later models are tested on events after this one's last, so that may not lie far ahead."""
    passed = last_time / 1e6 <= time.time() + 3600 * bounds.max_hours_ahead
    advice = "" if passed else " Leave out such events with filter.until."
    return check(
        "clock",
        passed,
        f"The last event is at {np.datetime64(last_time // 10**6, 's')}Z. It may be "
        f"{bounds.max_hours_ahead:g} hours ahead of now (publish.max_hours_ahead).{advice}",
    )


def evidence_check(users: int, hits: int, bounds: PublishSettings) -> Check:
    """`hits` counts the users for whom any ranker had a target in its top 10."""
    enough = users >= bounds.min_users and hits >= bounds.min_hits
    return check(
        "evidence",
        enough,
        f"There are {'enough' if enough else 'too few'} new events: {users:,} users have "
        f"one, and some ranker found it for {hits:,}. It takes {bounds.min_users:,} "
        f"(publish.min_users) and {bounds.min_hits:,} (publish.min_hits).",
    )


def accuracy_checks(comparison: Comparison, bounds: PublishSettings) -> Iterator[Check]:
    means = {name: estimate.mean for name, estimate in comparison.ndcg.items()}
    best = comparison.best_baseline or ""
    for name, rival, label in (
        ("live", "live", "the live version"),
        ("baseline", best, f"the best baseline, {best}"),
    ):
        if rival in means:
            yield check(
                name,
                means["model"] >= (1 - bounds.tolerance) * means[rival],
                f"NDCG@10 is {means['model']:.4f}, against {means[rival]:.4f} for {label}. "
                f"It may be {bounds.tolerance:.0%} lower (publish.tolerance).",
            )


def signal_checks(now: Comparison, then: Comparison, bounds: PublishSettings) -> Iterator[Check]:
    """Catch a scrambled log, on which every ranker fails alike, so that none looks worse.

    It shows in the lead over popularity, if the live version had a clear one at its own gate.
    """
    lead, earlier = (
        min((side.lead[n] for n in ("popular", "recently_popular")), key=lambda x: x.mean)
        for side in (now, then)
    )
    if (surely := earlier.interval[0]) > 0:
        yield check(
            "signal",
            lead.mean >= (1 - bounds.max_lead_lost) * surely,
            f"The lead over recommending popular items is {lead.mean:+.4f}, where the live "
            f"version's was at least {surely:+.4f}. It may lose {bounds.max_lead_lost:.0%} "
            "(publish.max_lead_lost); a scrambled log loses all of it.",
        )


def export_check(exported: float, evaluated: float, bounds: PublishSettings) -> Check:
    return check(
        "export",
        exported >= (1 - bounds.tolerance) * evaluated,
        f"The export's NDCG@10 on the same events, which a refit has learned, is {exported:.4f}. "
        f"It may be {bounds.tolerance:.0%} below the evaluated weights' {evaluated:.4f}.",
    )
