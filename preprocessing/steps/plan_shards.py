"""Deals the users into shards, and finds which times are outliers."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from preprocessing.execution.job import Job
from preprocessing.logs.times import DAY
from preprocessing.meaning.event_types import TypeMeanings, are_statuses, check_targets
from preprocessing.shards.histories import Shard
from preprocessing.shards.outliers import usual_times
from preprocessing.shards.spills import Piece, Spill, deal
from preprocessing.shards.tally import Tally


class ShardPlan(NamedTuple):
    shard: Shard
    pieces: list[Piece]
    schema: pa.Schema
    # The times that are not outliers: [start, stop).
    usual_times: tuple[int, int]
    types: TypeMeanings


def plan_shards(spills: list[Spill], job: Job) -> Iterator[ShardPlan]:
    """Deals the buckets into shards. The first shard carries the tally so far."""
    spills = sorted(spills, key=lambda spill: (spill.source, spill.first_line))
    tally = Tally.total(spill.tally for spill in spills)
    tally.check(job.settings.input.max_rejected_share)
    rows_by_day: Counter[int] = Counter()
    for spill in spills:
        rows_by_day.update(spill.days)
    usual = usual_times(rows_by_day, job.settings.input.max_gap_years)
    tally.rejected_by_day = _on_usual_days(tally.rejected_by_day, rows_by_day, usual, job)
    check_targets(tally.types, job.settings.events)
    types = TypeMeanings(tally.types, job.settings.events, are_statuses(job.columns))
    for index, pieces in enumerate(deal(spills, job)):
        shard = Shard(index, Tally() if index else tally)
        yield ShardPlan(shard, pieces, spills[0].schema, usual, types)


def _on_usual_days(
    rejected: Counter[int], valid: Counter[int], usual: tuple[int, int], job: Job
) -> Counter[int]:
    """A row that was rejected for another fault may have an outlying time too, and so no day."""
    with_rejected = usual_times(valid + rejected, job.settings.input.max_gap_years)
    # A local day may be the one before or after the day in UTC.
    first = min(usual[0], with_rejected[0]) // DAY - 1
    last = max(usual[1], with_rejected[1]) // DAY
    return Counter({day: rows for day, rows in rejected.items() if first <= day <= last})
