"""The rules of the publishing gate. Each takes measurements, and says in words how it came out.

days.py has those for a single day's rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.config import PublishSettings
from pipeline.evaluation.records import Comparison
from pipeline.release.days import MIN_EVENTS, day_check
from pipeline.release.evidence import Paired, Sums, worst_loss
from pipeline.release.verdict import Check, Refusal
from preprocessing.arrays import Array
from preprocessing.dataset import UNKNOWN, Dataset
from serving.manifest import DataSize

POPULARITY = ("popular", "recently_popular")
MIN_LEAD_KEPT = 0.3  # On any day. An ordinary one in a small shop can lose half.
_RIVALS = {
    "live": "the live version",
    "reference": "the reference version",
    "baseline": "the best baseline",
    "export": "the weights from before the refit, on events that the export has learned",
}


def check(name: str, passed: bool, text: str, refusal: Refusal = "worse_model") -> Check:
    return Check(name=name, passed=bool(passed), text=text, refusal=refusal)


def describe_data(dataset: Dataset, recommendable: Array) -> DataSize:
    summary = dataset.summary
    share = sum(summary.rejected.values()) / summary.rows_read
    undated = None
    if dataset.days is not None:
        undated = sum(summary.rejected.values()) - int(dataset.days["rejected"].to_numpy().sum())
    return DataSize(
        rows=summary.rows_kept,
        rejected_share=share,
        items=int(recommendable.sum()),
        undated_rejects=undated,
    )


def log_checks(
    new: DataSize, live: DataSize, new_events: int, bounds: PublishSettings
) -> Iterator[Check]:
    """Compare two whole logs."""
    change = new.rows / live.rows - 1
    yield check(
        "rows",
        -bounds.max_rows_lost <= change <= bounds.max_rows_gained,
        f"The log has {new.rows:,} rows, {change:+.1%} on the live version's {live.rows:,}. "
        f"The bounds are −{bounds.max_rows_lost:.0%} (publish.max_rows_lost) and "
        f"+{bounds.max_rows_gained:.0%} (publish.max_rows_gained).",
        "bad_data",
    )
    if new.undated_rejects is not None and live.undated_rejects is not None:
        added = max(new.undated_rejects - live.undated_rejects, 0)
        share = added / max(added + new_events, 1)
        bound = live.undated_rejects / (live.undated_rejects + live.rows) + bounds.max_rejected_rise
        yield check(
            "rejects",
            share <= bound or added < MIN_EVENTS,
            f"{added:,} more rows with no usable time were rejected, which is {share:.1%} of the "
            f"new ones. It may be {bound:.1%} (publish.max_rejected_rise). `nextitem prepare` into "
            "another folder lists them.",
            "bad_data",
        )


def catalogue_check(new: DataSize, live: DataSize, shared: int, bounds: PublishSettings) -> Check:
    """Compare two models' items, of which they have `shared` in common."""
    lost, gained = ((side.items - shared) / live.items for side in (live, new))
    return check(
        "catalogue",
        lost <= bounds.max_items_lost and gained <= bounds.max_items_gained,
        f"Of the live version's {live.items:,} items {lost:.1%} are gone, and new ones add "
        f"{gained:.1%}. The bounds are {bounds.max_items_lost:.0%} (publish.max_items_lost) and "
        f"{bounds.max_items_gained:.0%} (publish.max_items_gained).",
        "bad_data",
    )


def prediction_check(day: date, found: Sums, usual: Sums, by_chance: float) -> Check:
    """Catch a scrambled day, whose counts are as usual but which nothing can predict.

    `by_chance` is what the same lists score when each is given to another of the day's users.
    """
    least = by_chance + MIN_LEAD_KEPT * (usual.mean - by_chance)
    least = min(least, usual.mean - usual.margin(found.count))
    return day_check(
        "prediction",
        day,
        found.mean >= least,
        f"the live version's NDCG@10 for {found.count:,} users is {found.mean:.4f}. Usually it is "
        f"{usual.mean:.4f}, and it may be {max(least, 0):.4f}. Scrambled ids would lower it so.",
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


def is_ample(scores: Mapping[str, Array], bounds: PublishSettings) -> bool:
    """Return whether each ranker's per-user `scores` are enough to judge a model by alone."""
    hits = np.any([*scores.values()] or [np.zeros(0)], axis=0)
    return hits.size >= bounds.min_users and int(hits.sum()) >= bounds.min_hits


def learned_check(tested: Comparison | None, ample: bool, bounds: PublishSettings) -> Check:
    """A model from nothing must clearly beat popularity, which is all that noise can teach."""
    if not tested:
        text = "No test event has an earlier event of the same user, so nothing can be measured."
        return check("learned", False, text, "quiet")
    lead = min((tested.lead[name] for name in POPULARITY), key=lambda own: own.interval[0])
    text = (
        f"For {tested.users:,} test users, the lead over recommending popular items is "
        f"{lead.mean:+.4f} ({lead.interval[0]:+.4f} to {lead.interval[1]:+.4f}), and must be clear "
        "(publish.require_lead)."
    )
    if lead.interval[0] > 0 or not bounds.require_lead:
        return check("learned", True, text)
    if not ample:
        return check("learned", False, f"{text} Wait for more events.", "quiet")
    popular = max(tested.ndcg[name].interval[1] for name in POPULARITY)
    if any(own.interval[0] > popular for own in tested.ndcg.values()):
        return check("learned", False, text)
    advice = "No baseline finds a pattern either: check that users and items are not scrambled."
    return check("learned", False, f"{text} {advice}", "bad_data")


def signal_check(tested: Comparison, earlier: float, bounds: PublishSettings) -> Check:
    """For a model from nothing that cannot meet the live version. `earlier` is the last one's."""
    most = min(tested.lead[name].interval[1] for name in POPULARITY)
    return check(
        "signal",
        most >= (1 - bounds.max_lead_lost) * earlier,
        f"The lead over recommending popular items is at most {most:+.4f}. That of the last model "
        f"from nothing was at least {earlier:+.4f}, and {bounds.max_lead_lost:.0%} of it may be "
        "lost (publish.max_lead_lost).",
    )


def loss_check(rival: str, nights: Sequence[Paired], bounds: PublishSettings) -> Check:
    """`nights` end with tonight's. Only a loss that is both large and clear fails."""
    loss = worst_loss(nights, bounds.tolerance)
    span = f" over {loss.nights} nights" if loss.nights > 1 else ""
    return check(
        rival,
        not loss.is_clear(bounds.tolerance),
        f"NDCG@10 is {-loss.share:+.1%} on that of {_RIVALS[rival]}, for {loss.users:,} users"
        f"{span}. It may be {bounds.tolerance:.0%} lower (publish.tolerance), or as much as chance "
        f"explains: {min(loss.margin, 1):.0%}.",
    )


def lists_check(
    overlap: float, users: int, changes: Sequence[str], bounds: PublishSettings
) -> Check:
    """`changes` are the derived settings that may have moved the lists."""
    advice = " To confirm a change of a derived setting, set it yourself." if changes else ""
    return check(
        "settings" if changes else "lists",
        overlap >= bounds.min_overlap,
        f"{''.join(f'{change} ' for change in changes)}For {users:,} users, {overlap:.0%} of the "
        f"top 10 is as in the live version. It must be {bounds.min_overlap:.0%} "
        f"(publish.min_overlap).{advice}",
    )


def changed_settings(then: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    """Return a sentence for each key that both have, with different values."""
    return {
        key: f"{key} was {then[key]!r}, and is now {now[key]!r}."
        for key in sorted(then.keys() & now.keys())
        if then[key] != now[key]
    }
