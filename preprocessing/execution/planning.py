"""What is settled before any worker starts: the columns, the time format and the catalogue."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa

from preprocessing import storage
from preprocessing.errors import InputError
from preprocessing.execution.job import Job, WorkSizes, save
from preprocessing.logs.catalogue import read_catalogue
from preprocessing.logs.columns import Mapping
from preprocessing.logs.fields import RoleColumns, read_cells
from preprocessing.logs.formats import open_source
from preprocessing.logs.formats.base import Source
from preprocessing.logs.formats.json_lines import JsonLines
from preprocessing.logs.formats.text import Spelling
from preprocessing.logs.roles.mapping import map_columns
from preprocessing.logs.roles.names import known_names
from preprocessing.logs.roles.sample import BLOCK_BYTES, Sample
from preprocessing.logs.times import detect_format
from preprocessing.settings import Settings
from preprocessing.storage import File

_MAX_BUCKETS = 2**14
# Each block of JSON starts DuckDB, which takes longer than parsing a small block does.
_JSON_BLOCK_BYTES = 2**23


class CatalogueFiles:
    """A catalogue's plain files, opened."""

    def __init__(self, files: list[File], spelling: Spelling, scratch: str) -> None:
        self.sample = Sample(files, spelling, scratch)
        if not self.sample.headers:
            raise InputError(f"The catalogue {files[0].path} is empty. Check --items.")
        self._sources = list(_open(files, self.sample.spelling))
        self._scan = partial(_scan_whole, scratch=scratch)

    def scan(self, mapping: Mapping) -> Iterator[RoleColumns]:
        return self._scan(iter(self._sources), mapping)

    def read(self, mapping: Mapping, settings: Settings, report: Callable[[str], None]) -> pa.Table:
        return read_catalogue(self._sources, mapping, self._scan, settings, report)


def plan(
    logs: list[File],
    catalogues: list[File],
    origins: dict[str, str],
    settings: Settings,
    sizes: WorkSizes,
    folders: tuple[str, str],
    report: Callable[[str], None],
) -> Job:
    """`origins` has what the user calls each of the files that are copies."""
    scratch = folders[0]
    spelling, catalogue_spelling = (s._replace(origins=origins) for s in spellings(settings))
    log = Sample(logs, spelling, scratch)
    if not log.headers:
        raise InputError(f"{logs[0].path} is empty. Check the path and the export.")
    items = CatalogueFiles(catalogues, catalogue_spelling, scratch) if catalogues else None
    spelling = log.spelling
    sample, scan = (items.sample, items.scan) if items else (None, None)
    columns, catalogue_columns = map_columns(log, sample, scan, settings, report)
    report_columns("Columns", columns, report)
    report_columns("Catalogue columns", catalogue_columns, report)

    if not any(
        len(part.lines) or part.malformed for part in _scan(_open(logs, spelling), columns, scratch)
    ):
        raise InputError(f"{log.header.path} is empty: it has no rows. Check the export.")
    time_format = None
    if "timestamp" in columns:
        cells = _scan(_open(logs, spelling), {"timestamp": columns["timestamp"]}, scratch)
        times = (part.columns["timestamp"] for part in cells if len(part.lines))
        time_format = detect_format(times, settings.input.time_format, log.header.path)
    catalogue = None
    if items:
        table = items.read(catalogue_columns, settings, report)
        catalogue = save(storage.join(scratch, "catalogue"), table)
    now = datetime.now(UTC)
    return Job(
        settings,
        spelling,
        columns,
        catalogue_columns,
        time_format,
        settings.input.microseconds(now),
        settings.since_microseconds(now),
        catalogue,
        _count_buckets(logs, sizes),
        sizes,
        *folders,
    )


def report_columns(title: str, mapping: Mapping, report: Callable[[str], None]) -> None:
    if mapping:
        report(f"{title}: {', '.join(f'{role}={name}' for role, name in mapping.items())}")


def spellings(settings: Settings) -> tuple[Spelling, Spelling]:
    """How the log is spelled, and how the catalogue is."""
    columns, given = settings.columns, settings.input
    positions = {role for role, column in columns if isinstance(column, int)}
    log = Spelling(
        given.encoding,
        given.delimiter,
        frozenset(known_names(settings)),
        by_position=bool(positions & {"user", "item"}),
        quoted_line_breaks=given.quoted_line_breaks,
    )
    catalogue = log._replace(
        encoding=given.catalogue_encoding or given.encoding,
        delimiter=given.catalogue_delimiter,
        by_position=bool(positions),
        quoted_line_breaks=given.catalogue_quoted_line_breaks,
    )
    return log, catalogue


def _open(files: list[File], spelling: Spelling) -> Iterator[Source]:
    return filter(None, (open_source(file.path, spelling) for file in files))


def _scan(
    sources: Iterator[Source], mapping: Mapping, scratch: str, block_bytes: int = BLOCK_BYTES
) -> Iterator[RoleColumns]:
    for source in sources:
        for block in source.blocks(storage.join(scratch, "samples"), block_bytes):
            yield from read_cells(source, block, mapping)


def _scan_whole(sources: Iterator[Source], mapping: Mapping, scratch: str) -> Iterator[RoleColumns]:
    """`_scan` for a caller that reads to the end."""
    for source in sources:
        block_bytes = _JSON_BLOCK_BYTES if isinstance(source, JsonLines) else BLOCK_BYTES
        yield from _scan(iter([source]), mapping, scratch, block_bytes)


def _count_buckets(logs: list[File], sizes: WorkSizes) -> int:
    """A power of two that is at least the number of shards, judged from the files' sizes."""
    most_events = sum(
        file.size // (8 if file.path.endswith((".csv", ".tsv", ".jsonl")) else 1) for file in logs
    )
    return min(2 ** (most_events // sizes.shard_events).bit_length(), _MAX_BUCKETS)
