"""Assembling the dataset: shards under their names, vocabularies, metadata and the summary."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from preprocessing import storage
from preprocessing.arrays import to_numpy, whole
from preprocessing.dataset import (
    FIRST_INDEX,
    REJECTED,
    SPLITS,
    SUMMARY,
    UNKNOWN,
    SplitSummary,
    Summary,
    history_file,
    window_file,
)
from preprocessing.execution.job import Job, load
from preprocessing.logs.times import format_time
from preprocessing.meaning.event_types import missing_targets
from preprocessing.meaning.guests import is_anonymous
from preprocessing.records.tfds_metadata import write_metadata
from preprocessing.settings import WindowSettings
from preprocessing.shards.days import days_table
from preprocessing.shards.digest import dataset_digest
from preprocessing.shards.tally import Tally
from preprocessing.steps.write_records import Written


def finish(written: list[Written], job: Job) -> Iterator[str]:
    written = sorted(written, key=lambda part: part.shard.index)
    vocabulary = written[0].census.vocabulary
    tally = Tally.total(part.shard.tally for part in written)
    items, intents = _with_filtered_at(_count_items(written), tally), load(vocabulary.intents)
    tables = {"items": items, "intents": intents, "brands": load(vocabulary.brands)}
    optional = {"catalogue": vocabulary.catalogue, "vectors": vocabulary.vectors}
    tables |= {name: load(path) for name, path in optional.items() if path}
    for name, table in tables.items():
        _write_table(job, f"{name}.parquet", table)
    reserved = pa.table({"id": [""] * FIRST_INDEX, "anonymous": [False] * FIRST_INDEX})
    _write_table(job, "users.parquet", reserved, (_users(part, job) for part in written))
    if "timestamp" in job.columns:
        _write_table(job, "days.parquet", _days(written, tally, items, job))
    _place_records(written, job)

    with storage.create(storage.join(job.out, REJECTED)) as file:
        for row in tally.rejects():
            file.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
    summary = _summarise(written, tally, items, job)
    summary = summary.replace(digest=dataset_digest(summary, tables))
    storage.write(storage.join(job.out, SUMMARY), summary.to_json().encode())
    yield job.out


def _users(part: Written, job: Job) -> pa.Table:
    ids = part.shard.column("user_ids")
    return pa.table({"id": ids, "anonymous": is_anonymous(ids, job.columns)})


def _days(written: list[Written], tally: Tally, items: pa.Table, job: Job) -> pa.Table:
    has_type = written[0].census.type_counts > 0
    has_type[0] = False  # The events with no type.
    shards = [part.days for part in written if part.days]
    return days_table(shards, tally, whole(items["id"]), has_type, job)


def _count_items(written: list[Written]) -> pa.Table:
    items = load(written[0].census.vocabulary.items)
    totals = {split: np.zeros(len(items), np.int64) for split in SPLITS}
    for part in written:
        counts = load(part.counts)
        for split in SPLITS:
            totals[split][to_numpy(counts["item"])] += to_numpy(counts[split])
    return pa.table(dict(zip(items.column_names, items.columns, strict=True)) | totals)


def _with_filtered_at(items: pa.Table, tally: Tally) -> pa.Table:
    filtered = tally.earliest_filtered()
    rows = pc.index_in(items["id"], whole(filtered["item"]))
    return items.append_column("filtered_at", filtered["time"].take(rows))


def _write_table(job: Job, name: str, table: pa.Table, more: Iterable[pa.Table] = ()) -> None:
    with (
        storage.create(storage.join(job.out, name)) as file,
        pq.ParquetWriter(file, table.schema, use_dictionary=False) as writer,
    ):
        writer.write_table(table)
        for part in more:
            writer.write_table(part)


def _place_records(written: list[Written], job: Job) -> None:
    files = {name: file for part in written for name, file in part.files.items()}
    for name, file in files.items():
        # A runner may retry this step after some files have moved.
        if storage.exists(file.path):
            storage.move(file.path, storage.join(job.out, name))
    count = len(written)
    write_metadata(
        job.out,
        "windows",
        scalars=["user", "offset"],
        lists=["items", "intents", "targets", "target_intents", "contexts"],
        splits={s: [files[window_file(s, i, count)] for i in range(count)] for s in SPLITS},
    )
    write_metadata(
        storage.join(job.out, "histories"),
        "histories",
        scalars=["user", "validation_start", "test_start"],
        lists=written[0].census.fields,
        splits={"users": [files[history_file(i, count)] for i in range(count)]},
    )


def _summarise(written: list[Written], tally: Tally, items: pa.Table, job: Job) -> Summary:
    census = written[0].census
    events = {split: sum(part.events[split] for part in written) for split in SPLITS}
    logged = np.zeros(len(items), bool)
    for part in written:
        logged[to_numpy(load(part.counts)["item"])] = True
    intents = to_numpy(items["intent"])[logged]
    names = census.types.names
    types = {
        name: n for name, n in zip(names, census.type_counts.tolist(), strict=True) if name and n
    }
    signals = dict(zip(names, census.types.signals.tolist(), strict=True))
    notes = [*tally.describe_guest_ids(), *census.vocabulary.notes]
    for name in missing_targets(types, job.settings.events):
        notes.append(f"events.targets names {name!r}, but no kept event has that type.")
    spans = [part.shard.span for part in written if part.shard.users]
    cuts: dict[str, Any] = census.cuts._asdict() if census.cuts else {}
    return Summary(
        rows_read=tally.read,
        rows_kept=sum(events.values()),
        rejected=dict(sorted(tally.rejected.items())),
        filtered=dict(sorted(tally.filtered.items())),
        users=sum(part.shard.users for part in written),
        anonymous_users=sum(int(to_numpy(_users(p, job)["anonymous"]).sum()) for p in written),
        items=len(intents),
        items_unavailable=int((~to_numpy(items["available"])).sum()),
        intents=len(np.unique(intents[intents != UNKNOWN])),
        items_without_events=len(items) - FIRST_INDEX - len(intents),
        items_without_intent=int((intents == UNKNOWN).sum()),
        items_with_conflicting_intents=census.vocabulary.conflicts,
        columns=job.columns | job.catalogue_columns,
        ordered="order" in job.columns,
        timed="timestamp" in job.columns,
        first_time=min(span[0] for span in spans),
        last_time=max(span[1] for span in spans),
        split=SplitSummary(
            method=job.settings.split.method,
            **cuts,
            **{f"{name}_utc": format_time(time) for name, time in cuts.items()},
        ),
        events=events,
        event_types=types,
        event_signals={name: signals[name] for name in types},
        event_fields=census.fields,
        windows=WindowSettings(**job.settings.windows.model_dump()),
        shards=census.shards,
        fingerprint=f"{sum(part.checksum for part in written) % 2**64:016x}",
        notes=tuple(notes),
    )
