"""Recommendations as a Parquet, CSV or JSON Lines file."""

import contextlib
import io
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from preprocessing import storage
from preprocessing.errors import InputError

SCHEMA = pa.schema(
    {
        "user": pa.string(),
        "rank": pa.int32(),
        "item": pa.string(),
        "score": pa.float32(),
        "fallback": pa.bool_(),
        "because": pa.string(),
    }
)
_OWN_COLUMNS = SCHEMA.names, SCHEMA.names[:-1]  # Release 0.1.0 wrote no reasons.
# What a spreadsheet would run as a formula. An id that already has apostrophes before such a
# character gets one more too, so that a reader can always take exactly one off.
_FORMULA = r"^('*\s*[=+\-@\t\r])"
_LINE_BYTES = 2**16  # Far more than a header or a row takes.

Write = Callable[[pa.Table], object]


def write_tables(out: str | os.PathLike[str], tables: Iterable[pa.Table]) -> int:
    """Write tables one by one to a file that appears only when it is whole. Return the rows."""
    path, rows = str(out) if storage.is_url(out) else os.path.realpath(out), 0
    suffix = Path(out).suffix.lower()
    if suffix not in _WRITERS:
        raise InputError(f"Cannot tell the format of {out}. End it in {', '.join(_WRITERS)}.")
    if storage.exists(path) and not _holds_recommendations(path, suffix):
        raise InputError(
            f"{out} was not written by nextitem, and would be overwritten. "
            "Move it, or choose another --out."
        )
    try:
        with (
            storage.replacing(path, f"partial-{uuid.uuid4().hex}") as partial,
            partial.open("wb") as file,
            _WRITERS[suffix](file) as write,
        ):
            for table in tables:
                write(table)
                rows += len(table)
    except OSError as error:
        if storage.is_url(path) and not error.strerror:  # The store has explained it.
            raise
        raise InputError(f"Cannot write {out}: {error.strerror or error}.") from None
    return rows


def _holds_recommendations(path: str, suffix: str) -> bool:
    try:
        with storage.open_file(path) as file:
            if suffix == ".parquet":
                return pq.read_schema(file).names in _OWN_COLUMNS
            line = io.BytesIO(file.read(_LINE_BYTES)).readline()
        if suffix == ".csv":
            return line.decode().rstrip("\n") in (
                '"{}"'.format('","'.join(n)) for n in _OWN_COLUMNS
            )
        return not line or list(orjson.loads(line)) in _OWN_COLUMNS
    except (OSError, TypeError, ValueError):
        return False


@contextlib.contextmanager
def _parquet(file: BinaryIO) -> Iterator[Write]:
    with pq.ParquetWriter(file, SCHEMA) as writer:
        yield writer.write_table


@contextlib.contextmanager
def _csv(file: BinaryIO) -> Iterator[Write]:
    def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
        is_text = column.type == pa.string()
        return pc.replace_substring_regex(column, _FORMULA, r"'\1") if is_text else column

    with pyarrow.csv.CSVWriter(file, SCHEMA) as writer:
        yield lambda table: writer.write(pa.table(list(map(as_text, table.columns)), schema=SCHEMA))


@contextlib.contextmanager
def _json_lines(file: BinaryIO) -> Iterator[Write]:
    yield lambda table: file.writelines(
        orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)
        for batch in table.to_batches(8192)  # Bounds the Python objects that are held at once.
        for row in batch.to_pylist()
    )


_WRITERS = {".parquet": _parquet, ".csv": _csv, ".jsonl": _json_lines}
