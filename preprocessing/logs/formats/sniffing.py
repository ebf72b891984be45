"""Finding a delimited file's table: by the column names in it, or else by its regular width."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from preprocessing.logs.columns import simplify
from preprocessing.logs.formats.quoting import Quoting, Reading
from preprocessing.logs.formats.text import Spelling

_DELIMITERS = (",", "\t", ";", "|", "::", " ")
SAMPLE_LINES = 100


class TableLayout(NamedTuple):
    delimiter: str
    # The header's fields, or with no header the first row's.
    names: list[str]
    named: bool
    # The lines before the first row of data.
    preamble: list[str]


class _Row(NamedTuple):
    fields: list[str]
    start: int
    stop: int


def one_byte(delimiter: str) -> str:
    """Arrow and `csv` take a delimiter of one byte. A control character stands in for others."""
    return delimiter if len(delimiter.encode()) == 1 else "\x1f"


def find_table(head: str, spelling: Spelling) -> TableLayout:
    lines = list(islice(io.StringIO(head.removeprefix("\ufeff"), newline=""), SAMPLE_LINES))
    text = "".join(lines)
    present = [d for d in _DELIMITERS if d in text or d == _DELIMITERS[0]]
    candidates = [spelling.delimiter] if spelling.delimiter else present
    sample = head.removeprefix("\ufeff").encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    rows_by = cache(partial(_best_rows, sample + b"\n", line_breaks=spelling.quoted_line_breaks))
    # Spaces would find names among the words of a title.
    tables = {d: rows_by(d) for d in candidates if d != " " or spelling.delimiter}

    def first_row() -> tuple[str, _Row]:
        return _find_first_row({delimiter: rows_by(delimiter) for delimiter in candidates})

    delimiter, top = _find_header(tables, spelling) or first_row()
    if not spelling.delimiter and _is_spaced(top, delimiter):
        return find_table(head, spelling._replace(delimiter=f"{delimiter} "))
    rows = rows_by(delimiter)
    if spelling.by_position and (not _recognised(top, spelling) or _has_number(top)):
        delimiter, top = first_row()
        return TableLayout(delimiter, top.fields, False, lines[: top.start])

    # Sorting a file moves its header down among the rows, which must not pass for a title.
    start = top.stop
    for row in reversed([row for row in rows if row.start < top.start]):
        if not _is_data(row, top):
            break
        start = row.start
    below = [row for row in rows if row.start > top.start]
    return TableLayout(delimiter, _fit(top.fields, below), True, lines[:start])


def _best_rows(sample: bytes, delimiter: str, line_breaks: bool | None) -> list[_Row]:
    """The rows with quoted line breaks or without, whichever makes the more regular table."""
    rows = _split(sample, Quoting(delimiter, line_breaks))
    if line_breaks is None and any(row.stop - row.start > 1 for row in rows):
        return max(rows, _split(sample, Quoting(delimiter, False)), key=_regular_lines)
    return rows


def _regular_lines(rows: list[_Row]) -> int:
    width, count = _usual_width(rows)
    return sum(row.stop - row.start for row in rows if len(row.fields) == width and count > 1)


def _split(sample: bytes, quoting: Quoting) -> list[_Row]:
    """The rows among the first lines that are not blank."""
    delimiter = quoting.delimiter.decode()
    byte = one_byte(delimiter)
    rows, start = [], 0
    with suppress(csv.Error):
        for record in _records(sample, quoting):
            if (stop := start + record.count("\n")) > SAMPLE_LINES:
                break
            fields = next(csv.reader([record.replace(delimiter, byte)], delimiter=byte))
            if any(field.strip() for field in fields):
                rows.append(_Row(fields, start, stop))
            start = stop
    return rows


def _records(sample: bytes, quoting: Quoting) -> Iterator[str]:
    """Each record as valid CSV."""
    start = 0
    while line := sample[start : sample.find(b"\n", start) + 1]:
        record = quoting.record_at(sample, start)
        if record and (
            record == line
            or quoting.reading(record, len(quoting.split(record))) is Reading.ONE_RECORD
        ):
            yield record.decode()
            start += len(record)
        else:
            yield quoting.escape(line[:-1]).decode() + "\n"
            start += len(line)


def _find_header(tables: dict[str, list[_Row]], spelling: Spelling) -> tuple[str, _Row] | None:
    """The first row with the most known names, if it has two. A row that holds data comes last."""
    # The rows of a log repeat most of their cells, so each is judged once.
    cells = {field for table in tables.values() for row in table for field in row.fields}
    names = {cell for cell in cells if simplify(cell[:80]) in spelling.known_names}
    rows = [
        (delimiter, row)
        for delimiter, table in tables.items()
        for row in table
        if not names.isdisjoint(row.fields) and _recognised(row, spelling) > 1
    ]
    return max(
        rows,
        key=lambda found: (not _is_data(found[1], found[1]), _recognised(found[1], spelling)),
        default=None,
    )


def _find_first_row(tables: dict[str, list[_Row]]) -> tuple[str, _Row]:
    """The delimiter that gives the most rows of one width, and the first such row."""
    widths = {delimiter: _usual_width(rows) for delimiter, rows in tables.items()}
    delimiter = max(widths, key=lambda key: (widths[key][0] > 1) * widths[key][1])
    rows = (row for row in tables[delimiter] if len(row.fields) == widths[delimiter][0])
    return delimiter, next(rows, _Row([], 0, 0))


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """The commonest number of fields, and how many rows have it."""
    return Counter(len(row.fields) for row in rows).most_common(1)[0] if rows else (0, 0)


def _recognised(row: _Row, spelling: Spelling) -> int:
    return len({simplify(field[:80]) for field in row.fields} & spelling.known_names)


def _is_data(row: _Row, header: _Row) -> bool:
    """Every event has two ids, and a time or an order, which begins with a digit."""
    filled = [field.strip() for field in row.fields if field.strip()]
    return len(row.fields) == len(header.fields) and len(filled) >= 3 and _has_number(row)


def _has_number(row: _Row) -> bool:
    return any(re.match(r"\s*(\d[\d.:/ TZ-]*$|\d{4}-)", field) for field in row.fields)


def _is_spaced(row: _Row, delimiter: str) -> bool:
    """Whether a space belongs to the delimiter, so that a quote after it still opens a field."""
    return len(row.fields) > 1 and row.fields[1].startswith(' "')


def _fit(names: list[str], rows: list[_Row]) -> list[str]:
    """The names at the width of the rows, where only trailing delimiters make the difference."""
    width = _usual_width(rows)[0] or len(names)
    surplus = names[width:] + [
        field for row in rows if len(row.fields) == width for field in row.fields[len(names) :]
    ]
    return names if any(map(str.strip, surplus)) else (names + [""] * width)[:width]
